//! What is built of disks: md arrays, multipath devices and thin pools.

use super::{Clears, Reason, reason};
use crate::{
    kernel::wording::{
        Role::{ArrayFailed, MemberLost, Recovery},
        starts,
    },
    model::{builtin_conditions::DISK_PROBLEM, finding::Attribution},
};

#[rustfmt::skip]
pub static REASONS: &[Reason] = &[
    // RAID 0 and linear arrays have no colon before their name.
    reason("RaidFailed", Attribution::HARDWARE_IF_OWN_DISK, &[
        starts("md/raid", concat!(
            r"\d*:?(?<device>md\w+): (?:Disk failure on \S+ detected, failing array|Cannot continue operation ",
            r"|(?:Disk failure on \S+ disabling device\.(?:\\x0a|\s)+md/raid\d*:md\w+: )?Operation continuing on 0 devices)",
        )).is(ArrayFailed),
        starts("md/linear", r":?(?<device>md\w+): Disk failure on \S+ detected, failing array").is(ArrayFailed),
        starts("md: md", r"(?<number>\w+) stopped\.\s*$").on("md$number").is(Recovery),
    ]).raises(&DISK_PROBLEM, Clears::OnReboot),
    reason("RaidDegraded", Attribution::NODE_EVENT, &[
        starts("md/raid", r"\d*:?(?<device>md\w+): Disk failure on \S+ disabling device").is(MemberLost),
    ]),
    reason("MultipathDegraded", Attribution::NODE_EVENT, &[
        // Its key is not the check's, whose event adds the device's name.
        starts("device-mapper: multipath: ", r"\d+:(?<minor>\d+): Failing path ").on("dm-$minor").keyed("$minor"),
        starts("device-mapper: multipath: Failing path ", ""),
    ]),
    reason("MultipathFailed", Attribution::NODE_EVENT, &[
        starts("block nvme", r"(?<name>\w+): no (?:available path - failing|(?:usable path|path available) - requeuing|path - failing) I/O").on("nvme$name"),
        starts("device-mapper: multipath: queue_if_no_path timeout on ", r"\d+:(?<minor>\d+)").on("dm-$minor"),
    ]),
    reason("ThinPoolStopped", Attribution::UNVERIFIED, &[
        starts("device-mapper: thin: ", concat!(
            r"\d+:(?<minor>\d+): (?:switching pool to (?:out-of-(?:meta)?data-space|read-only|fail)",
            r"|metadata operation '\w+' failed|aborting current metadata transaction)",
        )).on("dm-$minor"),
        starts("device-mapper: thin: ", r"\d+:(?<minor>\d+): switching pool to write mode").on("dm-$minor").is(Recovery),
    ]),
];
