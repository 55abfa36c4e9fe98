//! ext4, XFS and Btrfs: damage, and filesystems that take no more writes.

use super::{Clears, Reason, reason};
use crate::{
    kernel::wording::{
        Role::{Harmless, Recovery},
        starts,
    },
    model::{
        builtin_conditions::{READONLY_FILESYSTEM, XFS_SHUTDOWN},
        finding::Attribution,
    },
};

/// A journal is named after its device and, unless it has a device of its own, its inode.
const JOURNAL: &str = r"(?<device>dm-\d+|[\w!/]+)(?:-\d+)?\.?\s*$";
const BTRFS_DAMAGE: &str = concat!(
    r"{device}(?::? state \w+)?\): (?:scrub: )?(?:csum (?:failed|mismatch on)|(?:\S+ )?checksum (?:error|verify failed)|(?:parent transid|level) verify failed",
    r"|bad (?:tree block|fsid|key order)|corrupt(?:ed)? |tree (?:first key|level) mismatch|tree block \d+ mirror \d+ has bad",
    r"|(?:block=\d+ )?(?:read|write) time tree block corruption|(?:unexpected )?super ?block corruption|unable to (?:fixup|find (?:logical|ref byte))",
    r"|fixed up error|bdev \S+ errs: |lost (?:page|super block) write|i/o error at logical|error writing primary super block",
    r"|btrfs device id \d+ has gone missing)",
);

#[rustfmt::skip]
pub static REASONS: &[Reason] = &[
    reason("FilesystemIsReadOnly", Attribution::IF_OWN_FILESYSTEM, &[
        // From 6.5 on, a disk that vanishes shuts ext4 down, and no line says "read-only".
        starts("EXT4-fs (", r"{device}\): (?:Remounting filesystem read-only|shut down requested \()"),
        starts("Aborting journal on device ", JOURNAL),
        starts("JBD2: I/O error when updating journal superblock for ", JOURNAL),
        starts("EXT4-fs (", r"{device}\): (?:mounted|unmounting) filesystem").is(Recovery),
        starts("BTRFS info (", r"device {device}(?::? state \w+)?\): forced readonly"),
        starts("BTRFS critical (", r"device {device}(?::? state \w+)?\): emergency shutdown"),
        starts("BTRFS info (", r"device {device}(?::? state \w+)?\): (?:first mount|last unmount) of filesystem").is(Recovery),
    ]).raises(&READONLY_FILESYSTEM, Clears::OnRecheck),
    reason("XfsHasShutdown", Attribution::IF_OWN_FILESYSTEM, &[
        starts("XFS (", concat!(
            r"{device}\): (?:[a-zA-Z/ -]+ (?:\(0x\w+\) )?(?:[dD]etected|received).*Shutting down filesystem",
            r"|Filesystem has been shut down due to log error)",
        )),
        starts("XFS (", r"{device}\): (?:Mounting V\d|Unmounting) Filesystem").is(Recovery),
    ]).raises(&XFS_SHUTDOWN, Clears::OnRecheck),
    reason("Ext4Error", Attribution::IF_OWN_FILESYSTEM, &[starts("EXT4-fs error (device ", r"{device}\)")]),
    reason("Ext4Warning", Attribution::IF_OWN_FILESYSTEM, &[
        // It repeats an `IOError`.
        starts("EXT4-fs warning (device ", r"{device}\): ext4_end_bio").is(Harmless),
        starts("EXT4-fs warning (device ", r"{device}\)"),
    ]),
    reason("XfsError", Attribution::IF_OWN_FILESYSTEM, &[
        starts("XFS (", concat!(
            r"{device}\): (?:Metadata (?:corruption|CRC error) detected|Internal error |Corruption (?:detected|warning|Alert|not fixed)",
            r"|corrupt(?:ed)? (?:d?inode|dquot|root inode)|dquot corrupt|[\w -]+ record corruption|AGF corruption|WARNING: Reset corrupted AGFL",
            r"|(?:AG \d+|Inode \d+ fork \d+): Corrupt |\w+: (?:detected corrupt incore|Bad inode \d+ magic)|metadata inode .* is corrupt",
            r"|metadata I/O error.* error (?:74|117)\b|Unmount and run xfs_repair|Uncorrected metadata errors|Filesystem needs repair)",
        )),
        starts("XFS: Internal error ", ""),
    ]),
    // At a mount, the counters of old errors have the level `info`.
    reason("BtrfsError", Attribution::IF_OWN_FILESYSTEM, &[
        starts("BTRFS error (device ", BTRFS_DAMAGE),
        starts("BTRFS warning (device ", BTRFS_DAMAGE),
        starts("BTRFS critical (device ", BTRFS_DAMAGE),
        starts("BTRFS: error (device ", r"{device}(?::? state \w+)?\) in "),
        starts("BTRFS info (", r"device {device}(?::? state \w+)?\): read error corrected: "),
    ]),
];
