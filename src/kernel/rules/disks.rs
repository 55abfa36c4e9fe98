//! Disks that fail I/O, and their NVMe, SCSI and ATA controllers.

use std::time::Duration;

use super::{Clears, Reason, reason};
use crate::{
    kernel::wording::{Role::Harmless, after, driver, of, starts},
    model::{builtin_conditions::DISK_PROBLEM, finding::Attribution},
};

/// A partition's errors join the incident of its disk.
const DISK_KEY: &str = "$disk$other";
const BLOCK_ERROR: &str = concat!(
    "(?:print_req_error: |blk_update_request: )?",
    "(?:I/O|timeout|critical (?:medium|target|nexus|space allocation)|reservation conflict|recoverable transport|protection|device offline)",
);
/// With native multipath, an error names one path to a namespace.
const NVME_PATH: &str = r"(?<path>nvme(?<subsystem>\d+)c\d+n(?<namespace>\d+)), sector \d+";
const NVME_DISK: &str = "nvme${subsystem}n$namespace";
const SCSI_DEVICE: &str = r"(?:sd|scsi) (?<device>\d+:\d+:\d+:\d+)";
const ATA_PORT: &str = r"(?<device>ata\d+)(?:\.\d+)?";
const SAS_HOST: &str = r"(?<device>mpt[23]sas(?:_cm)?\d+|mpi3mr\d+)";

#[rustfmt::skip]
pub static REASONS: &[Reason] = &[
    // The sense and status lines before a block layer's error say the same, so they have no wording.
    reason("IOError", Attribution::IF_OWN_DISK, &[
        // Empty drives, and optional commands that a disk does not know.
        after(r"[\w:/ ]+", " error, dev ", r"(?:(?:fd|sr)\d+,|\S+ sector \d+ op \w+:\((?:DISCARD|WRITE_ZEROES|WRITE_SAME)\))").is(Harmless),
        starts("Buffer I/O error on dev ", r"(?:fd|sr)\d+,").is(Harmless),
        // These errors are the same on every path. Others are tried again on the next.
        after("(?:print_req_error: |blk_update_request: )?(?:critical (?:medium|target|space allocation)|protection)", " error, dev ", NVME_PATH).on(NVME_DISK),
        after(BLOCK_ERROR, " error, dev ", NVME_PATH).on("$path").from(Attribution::UNVERIFIED),
        after(BLOCK_ERROR, " error, dev ", r"{disk}, sector \d+").keyed(DISK_KEY),
        starts("Buffer I/O error on dev", "(?:ice)? {disk}, ").keyed(DISK_KEY),
        starts("XFS (", r"{disk}\): (?:log I/O error|metadata I/O error.* error 5\b)").keyed(DISK_KEY),
        starts("md/raid1", r"0?:(?<device>md\w+): \S+: unrecoverable I/O read error for block "),
    ]).raises(&DISK_PROBLEM, Clears::After(Duration::from_mins(30))),
    reason("NvmeReset", Attribution::NODE_EVENT, &[
        starts("nvme ", concat!(
            r"{device}: (?:I/O .* timeout, (?:reset|disable) controller|controller is down; will reset|(?:ANATT timeout, )?resetting controller",
            r"|(?:frozen state error detected|Fw activation timeout), reset controller|starting error recovery",
            r"|NVME-FC\{\d+\}: (?:resetting controller|controller connectivity lost))",
        )),
    ]),
    reason("NvmeTimeout", Attribution::NODE_EVENT, &[
        starts("nvme ", r"{device}: (?:I/O .*QID \d+ timeout|queue \d+: timeout |NVME-FC\{[\d.]+\}: io timeout)"),
    ]),
    reason("NvmeControllerFailed", Attribution::HARDWARE_IF_OWN_DISK, &[
        starts("nvme ", "{device}: (?:Disabling device after reset failure|Removing after probe failure)"),
    ]).raises(&DISK_PROBLEM, Clears::OnReboot),
    reason("ScsiDeviceOffline", Attribution::NODE_EVENT, &[
        of(SCSI_DEVICE, "Device offlined - not ready after error recovery", ""),
        of(SCSI_DEVICE, "rejecting I/O to ", "(?:offline|dead) device"),
    ]),
    reason("AtaError", Attribution::NODE_EVENT, &[
        of(ATA_PORT, "exception Emask 0x", r"\w+ SAct "),
        of(ATA_PORT, "failed command: ", "[A-Z]"),
        of(ATA_PORT, "SError: { ", r"(?:\w+ )+\}\s*$"),
        of(ATA_PORT, "reset failed, giving up", ""),
        of(ATA_PORT, "revalidation failed (errno=", ""),
        of(ATA_PORT, "NCQ disabled due to excessive errors", ""),
        of(ATA_PORT, "COMRESET failed (errno=", ""),
        of(ATA_PORT, "qc timeout ", r"(?:after \d+ msecs )?\(cmd "),
    ]),
    reason("StorageControllerFault", Attribution::NODE, &[
        starts("megaraid_sas ", concat!(
            r"(?<device>{pci}\.\d): (?:(?:SR-IOV )?(?:Found )?FW in FAULT state|resetting fusion adapter|Reset (?:failed|not supported), killing adapter",
            r"|\w+:\d+ killing adapter|cannot recover from previous reset failures|Controller is not operational)",
        )),
        of(SAS_HOST, "fault_state", r"\(0x"),
        of(SAS_HOST, "SAS host is non-operational", ""),
        of(SAS_HOST, "diag reset: FAILED", ""),
        of(SAS_HOST, "fault code(0x", ""),
        of(SAS_HOST, "controller ", "(?:is unrecoverable|requires system power cycle|reset is triggered by)"),
        // The host's reset at a failed command. `diag reset` alone comes at a healthy start too.
        of(SAS_HOST, "attempting host reset", ""),
        of(SAS_HOST, "Attempting host reset", ""),
        driver("Controller lockup detected", ""),
        driver("controller ", "(?:is )?offline"),
        starts("aacraid: Host ", "(?:adapter|bus) reset request"),
        starts("qla2xxx [", r"(?<device>{pci}\.\d)\]-\w+:\d*: (?:ISP System Error|Unrecoverable Hardware Error|LOOP DOWN detected|Disabling adapter)"),
        starts("lpfc ", r"(?<device>{pci}\.\d): [\d:]+ (?:(?:Deferred )?Adapter Hardware Error|Link Down Event x)"),
    ]),
];
