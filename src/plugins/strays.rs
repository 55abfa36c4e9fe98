//! Finds the processes of a run that have left its group, as `timeout` and `setsid` do.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::host::{self, processes};

/// Each run has a value of its own in this variable, which its orphans still bear.
pub const RUN_VARIABLE: &str = "NODEVIGIL_RUN";
/// A process can fork once more before it is stopped, so `/proc` is read again.
const MAX_SCANS: usize = 5;

#[derive(Clone, Debug)]
pub struct Run {
    pub leader: Pid,
    pub mark: String,
    /// The uptime before its start.
    pub began: Duration,
}

impl Run {
    /// Kills all that can be found of it, and returns the groups that those were in. It can hang.
    pub fn kill_all(&self) -> BTreeSet<Pid> {
        let proc = Path::new("/proc");
        // The numbers in another PID namespace's `/proc` would mean other processes.
        if fs::read_link(proc.join("self")).ok() != Some(std::process::id().to_string().into()) {
            return BTreeSet::new();
        }
        let mut groups = BTreeMap::new();
        for _ in 0..MAX_SCANS {
            let known = groups.len();
            let _ = processes::scan(proc, |process| {
                let is_its = process.pgrp == self.leader.as_raw()
                    || groups.contains_key(&process.ppid)
                    || (processes::started(process) + Duration::from_secs(1) >= self.began
                        && self.marks(&proc.join(process.pid.to_string())));
                if is_its && groups.insert(process.pid, process.pgrp).is_none() {
                    let _ = kill(Pid::from_raw(process.pid), Signal::SIGSTOP);
                }
            });
            if groups.len() == known {
                break;
            }
        }
        for pid in groups.keys() {
            let _ = kill(Pid::from_raw(*pid), Signal::SIGKILL);
        }
        groups.into_values().map(Pid::from_raw).collect()
    }

    fn marks(&self, process: &Path) -> bool {
        let environment = host::read_bytes(&process.join("environ"), 1 << 20).unwrap_or_default();
        let entry = format!("{RUN_VARIABLE}={}", self.mark);
        (environment.split(|byte| *byte == 0)).any(|it| it == entry.as_bytes())
    }
}
