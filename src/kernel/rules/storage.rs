//! Disks, filesystems and NFS.

use std::time::Duration;

use super::{Clears, Reason, reason};
use crate::{
    kernel::wording::{
        Role::{Harmless, Recovery},
        after, starts,
    },
    model::{
        builtin_conditions::{DISK_PROBLEM, READONLY_FILESYSTEM, XFS_SHUTDOWN},
        finding::Attribution,
    },
};

pub const READ_ONLY: &str = "FilesystemIsReadOnly";
pub const XFS_SHUT_DOWN: &str = "XfsHasShutdown";
/// A partition's errors join the incident of its disk.
const DISK_KEY: &str = "$disk$other";

#[rustfmt::skip]
pub static REASONS: &[Reason] = &[
    reason("IOError", Attribution::IF_OWN_DISK, &[
        // Empty drives, and optional commands that a disk does not know.
        after(r"[\w:/ ]+", " error, dev ", r"(?:(?:fd|sr)\d+,|\S+ sector \d+ op \w+:\((?:DISCARD|WRITE_ZEROES|WRITE_SAME)\))").is(Harmless),
        starts("Buffer I/O error on dev ", r"(?:fd|sr)\d+,").is(Harmless),
        after(
            concat!(
                "(?:print_req_error: |blk_update_request: )?",
                "(?:I/O|timeout|critical (?:medium|target|nexus|space allocation)|reservation conflict|recoverable transport|protection|device offline)",
            ),
            " error, dev ", r"{disk}, sector \d+",
        ).keyed(DISK_KEY),
        starts("Buffer I/O error on dev", "(?:ice)? {disk}, ").keyed(DISK_KEY),
        starts("XFS (", r"{disk}\): (?:log I/O error|metadata I/O error.* error 5\b)").keyed(DISK_KEY),
    ]).raises(&DISK_PROBLEM, Clears::After(Duration::from_mins(30))),
    reason("Ext4Error", Attribution::UNVERIFIED, &[starts("EXT4-fs error (device ", r"{device}\)")]),
    reason(READ_ONLY, Attribution::IF_OWN_FILESYSTEM, &[
        starts("EXT4-fs (", r"{device}\): Remounting filesystem read-only"),
        starts("EXT4-fs (", r"{device}\): (?:mounted|unmounting) filesystem").is(Recovery),
        starts("BTRFS info (", r"device {device}(?::? state \w+)?\): forced readonly"),
        starts("BTRFS info (", r"device {device}(?::? state \w+)?\): (?:first mount|last unmount) of filesystem").is(Recovery),
    ]).raises(&READONLY_FILESYSTEM, Clears::OnRecheck),
    reason(XFS_SHUT_DOWN, Attribution::IF_OWN_FILESYSTEM, &[
        starts("XFS (", r"{device}\): [a-zA-Z/ -]+ (?:\(0x\w+\) )?(?:[dD]etected|received).*Shutting down filesystem"),
        starts("XFS (", r"{device}\): Filesystem has been shut down due to log error"),
        starts("XFS (", r"{device}\): (?:Mounting V\d|Unmounting) Filesystem").is(Recovery),
    ]).raises(&XFS_SHUTDOWN, Clears::OnRecheck),
    reason("NvmeReset", Attribution::UNVERIFIED, &[
        starts("nvme ", r"{device}: (?:I/O .* timeout, (?:reset|disable) controller|controller is down; will reset)"),
        starts("nvme ", r"{device}: (?:resetting controller|(?:frozen state error detected|Fw activation timeout), reset controller)"),
    ]),
    reason("NvmeTimeout", Attribution::UNVERIFIED, &[
        starts("nvme ", r"{device}: (?:I/O .*QID \d+ timeout|queue \d+: timeout )"),
    ]),
    reason("NvmeControllerFailed", Attribution::IF_OWN_DISK, &[
        starts("nvme ", "{device}: (?:Disabling device after reset failure|Removing after probe failure)"),
    ]).raises(&DISK_PROBLEM, Clears::OnReboot),
    reason("NfsServerNotResponding", Attribution::UNVERIFIED, &[
        starts("nfs: server ", r"(?<server>\S+) not responding").keyed("$server"),
        starts("nfs: server ", r"(?<server>\S+) OK\s*$").keyed("$server").is(Recovery),
    ]),
];
