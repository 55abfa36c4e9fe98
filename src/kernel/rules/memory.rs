//! Memory, PIDs and file handles that run out.

use super::{Reason, reason};
use crate::{kernel::wording::starts, model::finding::Attribution};

pub const OOM_KILLING: &str = "OOMKilling";

#[rustfmt::skip]
pub static REASONS: &[Reason] = &[
    // Its lines depend on each other, so `oom` reads them.
    reason(OOM_KILLING, Attribution::UNVERIFIED, &[]).counts_each(),
    // A pod's cgroup can cause it.
    reason("OOMWithNoVictim", Attribution::UNVERIFIED, &[starts("Out of memory and no killable processes", "")]),
    reason("BadPage", Attribution::NODE_EVENT, &[starts("BUG: Bad page ", r"(?:state|map|cache) in process {process} +p\w\w:")]),
    reason("PidLimitReached", Attribution::WORKLOAD, &[
        starts("cgroup: fork rejected by pids controller in ", "(?<cgroup>.*)")
            .says("A fork failed at the PID limit", "cgroup $cgroup").keyed("$cgroup"),
    ]),
    reason("FileHandlesExhausted", Attribution::UNVERIFIED, &[starts("VFS: file-max limit ", r"\d+ reached")]),
];
