//! NVIDIA's driver.

use super::{Clears, Reason, reason};
use crate::{
    kernel::wording::{after, starts},
    model::{builtin_conditions::GPU_PROBLEM, finding::Attribution},
};

pub const GPU_XID: &str = "GpuXid";

#[rustfmt::skip]
pub static REASONS: &[Reason] = &[
    reason(GPU_XID, Attribution::NODE, &[
        // The codes after which a GPU needs a reset or a repair. Most others are a program's fault.
        starts("NVRM: Xid (", concat!(
            r"{gpu}\): ",
            r"(?<code>46|48|54|62|63|64|74|79|95|109|110|119|120|136|140|142|143|151|155|156|158)\b",
        )).keyed("$device $code"),
        starts("NVRM: Xid (", r"{gpu}\): (?<code>\d+)").keyed("$device $code").from(Attribution::WORKLOAD),
        starts("NVRM: GPU ", r"(?:at )?(?<device>{pci})\.\d:? (?:GPU )?has fallen off the bus").keyed("$device 79"),
        // One record of three lines. Saved logs split it, and only its last line tells the fault.
        starts("NVRM: The NVIDIA GPU ", r"(?<device>{pci})\.\d.* fallen off the bus")
            .says("GPU $device has fallen off the bus", "").keyed("$device 79"),
        after(r"\s*", "NVRM: fallen off the bus and is not responding", "").says("A GPU has fallen off the bus", ""),
    ]).raises(&GPU_PROBLEM, Clears::OnReboot),
];
