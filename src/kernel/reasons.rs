//! Every built-in reason with the kernel's wordings of it, from Linux 4.19 on.
//!
//! The first wording that matches a line decides it.

use std::time::Duration;

use super::wording::{
    Role::{Harmless, MachineCheck, OopsHeadline, OopsNumber, Recovery, Report, Unproven},
    Wording, after, starts,
};
use crate::model::rule::Counting;

pub const OOM_KILLING: &str = "OOMKilling";
pub const TASK_HUNG: &str = "TaskHung";
pub const PROCESS_CRASHED: &str = "ProcessCrashed";
pub const IO_ERROR: &str = "IOError";
pub const READ_ONLY: &str = "FilesystemIsReadOnly";
pub const XFS_SHUT_DOWN: &str = "XfsHasShutdown";
pub const NVME_FAILED: &str = "NvmeControllerFailed";
pub const GPU_XID: &str = "GpuXid";

pub struct Reason {
    pub name: &'static str,
    pub raises: Option<(&'static Condition, Clears)>,
    pub counting: Counting,
    /// Whether its lines say what a machine check was.
    pub details_machine_check: bool,
    pub wordings: &'static [Wording],
}

pub struct Condition {
    pub kind: &'static str,
    pub healthy_reason: &'static str,
    pub healthy_message: &'static str,
}

/// A condition's way back. The `nodevigil.io/clear` annotation works for all.
#[derive(Clone, Copy)]
pub enum Clears {
    OnRecheck,
    After(Duration),
    OnReboot,
    ByHand,
}

const DEADLOCK: Condition = Condition {
    kind: "KernelDeadlock",
    healthy_reason: "KernelHasNoDeadlock",
    healthy_message: "kernel has no deadlock",
};
const READONLY: Condition = Condition {
    kind: "ReadonlyFilesystem",
    healthy_reason: "FilesystemIsNotReadOnly",
    healthy_message: "no filesystem of the node has turned read-only",
};
const XFS: Condition = Condition {
    kind: "XfsShutdown",
    healthy_reason: "XfsHasNotShutDown",
    healthy_message: "no XFS filesystem of the node has shut down",
};
const DISK: Condition = Condition {
    kind: "DiskProblem",
    healthy_reason: "DisksAreHealthy",
    healthy_message: "no disk of the node is failing",
};
const HARDWARE: Condition = Condition {
    kind: "HardwareProblem",
    healthy_reason: "HardwareIsHealthy",
    healthy_message: "no uncorrected hardware error",
};
const GPU: Condition = Condition {
    kind: "GpuProblem",
    healthy_reason: "GpusAreHealthy",
    healthy_message: "no fatal GPU error",
};

const fn reason(name: &'static str, wordings: &'static [Wording]) -> Reason {
    Reason {
        name,
        raises: None,
        counting: Counting::PerIncident,
        details_machine_check: false,
        wordings,
    }
}

impl Reason {
    const fn raises(mut self, condition: &'static Condition, clears: Clears) -> Self {
        self.raises = Some((condition, clears));
        self
    }

    const fn counts_each(mut self) -> Self {
        self.counting = Counting::EachMatch;
        self
    }

    const fn details_machine_check(mut self) -> Self {
        self.details_machine_check = true;
        self
    }
}

/// The line of a stack dump that names the running task.
pub static COMM: Wording = starts(
    "CPU: ",
    r"\d+ (?:UID: \d+ )?PID: {pid} Comm: {process} (?:Kdump: loaded )?(?:Not tainted|Tainted:) ",
);

/// A partition's errors join the incident of its disk.
const DISK_KEY: &str = "$disk$other";
const CRASHED: &str = "Process $process crashed";
const PCI_DEVICE: &str = r"[\w.-]+ (?<device>{pci}\.\d): +(?:AER: +)?";
const PCIE_ERROR: &str = "PCIe Bus Error: severity=";
const CPER_NUMBER: &str = r"(?:\{\d+\})?";
const CPER_SEVERITY: &str = "[Hardware Error]: event severity: ";
const MCE_BANK: &str = "mce: [Hardware Error]: CPU ";

#[rustfmt::skip]
pub static REASONS: &[Reason] = &[
    // First, since these lines begin with whatever a task calls itself.
    reason(PROCESS_CRASHED, &[
        after(r"{process}\[{pid}", "]: segfault at ", r"(?<at>[[:xdigit:]]+) ip ").says(CRASHED, "segfault at $at"),
        after(r"{process}\[{pid}", "]: unhandled exception: ", "(?<trap>.*)").says(CRASHED, "$trap"),
        starts("traps: ", r"{process}\[{pid}\] (?:trap )?(?<trap>[\w ]+) ip:").says(CRASHED, "$trap"),
    ]),
    // Its lines depend on each other, so `oom` reads them.
    reason(OOM_KILLING, &[]).counts_each(),
    reason(TASK_HUNG, &[
        starts("INFO: task ", r"(?<process>.{0,64}):{pid} blocked(?: in I/O wait)? for more than (?<time>\d+) seconds\.?\s*$")
            .says("Task $process blocked for more than $time seconds", "").is(Unproven),
    ]).raises(&DEADLOCK, Clears::OnRecheck),
    reason("PidLimitReached", &[
        starts("cgroup: fork rejected by pids controller in ", "(?<cgroup>.*)")
            .says("A fork failed at the PID limit", "cgroup $cgroup").keyed("$cgroup"),
    ]),
    reason("FileHandlesExhausted", &[starts("VFS: file-max limit ", r"\d+ reached")]),

    reason("KernelOops", &[
        starts("BUG: ", "(?:kernel NULL pointer dereference|unable to handle (?:kernel|page fault)) ?").is(OopsHeadline),
        starts("Unable to handle kernel ", "[a-zA-Z -]+ at virtual address ").is(OopsHeadline),
        starts("kernel BUG at ", r"\S+:\d+!\s*$").is(OopsHeadline),
        after(
            concat!(
                r"(?:Oops|Internal error|general protection fault|divide error|invalid (?:opcode|TSS)|int3|bounds",
                r"|overflow|stack (?:segment|guard page)|segment not present|double fault|alignment check",
                r"|(?:simd|fpu) exception|Bad pagetable)[^\[=]* [[:xdigit:]]+",
            ),
            " [#", r"\d+\][A-Z_ ]*$",
        ).is(OopsNumber),
    ]).counts_each(),
    reason("KernelWarning", &[
        // Before 6.8 a transmit timeout came with a warning.
        starts("WARNING: CPU: ", r"\d+ PID: \d+ at net/sched/sch_generic\.c:\d+ dev_watchdog").is(Harmless),
        starts("WARNING: CPU: ", r"\d+ PID: {pid} at (?<at>\S+)").keyed("$pid $at").is(Report),
        starts("WARNING: ", r".*?at (?<at>\S+)(?: \[[\w ]+\])?, CPU#\d+: {process}/{pid}\s*$").keyed("$pid $at"),
    ]),
    reason("SoftLockup", &[
        starts("watchdog: BUG: soft lockup - CPU#", r"\d+ stuck for \d+s! \[{process}:{pid}\]\s*$"),
        starts("NMI watchdog: BUG: soft lockup - CPU#", r"\d+ stuck for \d+s! \[{process}:{pid}\]\s*$"),
    ]),
    reason("HardLockup", &[
        starts("NMI watchdog: ", "Watchdog detected hard LOCKUP on cpu "),
        starts("watchdog: ", r"(?:CPU\d+: )?Watchdog detected hard LOCKUP on cpu "),
    ]),
    reason("RcuStall", &[
        starts("rcu: INFO: rcu_", r"\w+ (?:self-detected stall|detected (?:expedited )?stalls) on "),
        starts("INFO: rcu_", r"\w+ (?:self-detected stall|detected (?:expedited )?stalls) on "),
    ]),

    reason(IO_ERROR, &[
        // Empty drives, and optional commands that a disk does not know.
        after(r"[\w:/ ]+", " error, dev ", r"(?:(?:fd|sr)\d+,|\S+ sector \d+ op \w+:\((?:DISCARD|WRITE_ZEROES|WRITE_SAME)\))").is(Harmless),
        starts("Buffer I/O error on dev ", r"(?:fd|sr)\d+,").is(Harmless),
        after(
            concat!(
                "(?:print_req_error: |blk_update_request: )?",
                "(?:I/O|timeout|critical (?:medium|target|nexus|space allocation)|reservation conflict|recoverable transport|protection|device offline)",
            ),
            " error, dev ", r"{disk}, sector \d+",
        ).keyed(DISK_KEY).is(Unproven),
        starts("Buffer I/O error on dev", "(?:ice)? {disk}, ").keyed(DISK_KEY).is(Unproven),
        starts("XFS (", r"{disk}\): (?:log I/O error|metadata I/O error.* error 5\b)").keyed(DISK_KEY).is(Unproven),
    ]).raises(&DISK, Clears::After(Duration::from_mins(30))),
    reason("Ext4Error", &[starts("EXT4-fs error (device ", r"{device}\)")]),
    reason(READ_ONLY, &[
        starts("EXT4-fs (", r"{device}\): Remounting filesystem read-only").is(Unproven),
        starts("EXT4-fs (", r"{device}\): (?:mounted|unmounting) filesystem").is(Recovery),
        starts("BTRFS info (", r"device {device}(?::? state \w+)?\): forced readonly").is(Unproven),
        starts("BTRFS info (", r"device {device}(?::? state \w+)?\): (?:first mount|last unmount) of filesystem").is(Recovery),
    ]).raises(&READONLY, Clears::OnRecheck),
    reason(XFS_SHUT_DOWN, &[
        starts("XFS (", r"{device}\): [a-zA-Z/ -]+ (?:\(0x\w+\) )?(?:[dD]etected|received).*Shutting down filesystem").is(Unproven),
        starts("XFS (", r"{device}\): Filesystem has been shut down due to log error").is(Unproven),
        starts("XFS (", r"{device}\): (?:Mounting V\d|Unmounting) Filesystem").is(Recovery),
    ]).raises(&XFS, Clears::OnRecheck),
    reason("NvmeReset", &[
        starts("nvme ", r"{device}: (?:I/O .* timeout, (?:reset|disable) controller|controller is down; will reset)"),
        starts("nvme ", r"{device}: (?:resetting controller|(?:frozen state error detected|Fw activation timeout), reset controller)"),
    ]),
    reason("NvmeTimeout", &[
        starts("nvme ", r"{device}: (?:I/O .*QID \d+ timeout|queue \d+: timeout )"),
    ]),
    reason(NVME_FAILED, &[
        starts("nvme ", "{device}: (?:Disabling device after reset failure|Removing after probe failure)").is(Unproven),
    ]).raises(&DISK, Clears::OnReboot),
    reason("NfsServerNotResponding", &[
        starts("nfs: server ", r"(?<server>\S+) not responding").keyed("$server"),
        starts("nfs: server ", r"(?<server>\S+) OK\s*$").keyed("$server").is(Recovery),
    ]),

    reason("ConntrackFull", &[starts("nf_conntrack: ", r"(?:nf_conntrack: )?table full(?: in netns \d+)?, dropping packet")]),
    reason("NeighbourTableOverflow", &[starts("neighbour: ", r"\w+: neighbou?r table overflow")]),
    reason("TcpOutOfMemory", &[starts("TCP: out of memory -- consider tuning tcp_mem", "")]),
    reason("SynFlood", &[
        starts("TCP: ", r"\w+: Possible SYN flooding on port (?<port>\S+)\. ").keyed("$port"),
    ]),
    reason("NicTransmitTimeout", &[
        starts("NETDEV WATCHDOG: ", r"(?<device>\S+) \(.*\): transmit queue \d+ timed out"),
        after(r"(?:\S+ \S+ )?(?<device>[^\s\[]+): ", "NETDEV WATCHDOG: CPU: ", r"\d+: transmit queue \d+ timed out"),
    ]),
    reason("UnregisterNetDevice", &[starts("unregister_netdevice: waiting for ", r"(?<device>\S+) to become free")]),

    // A bank's status begins with the bits valid, overflow, uncorrected and enabled. Firmware
    // leaves errors that were never enabled in the banks of healthy machines.
    reason("MachineCheckUncorrected", &[
        starts(MCE_BANK, r"\d+: Machine Check(?: Exception)?: \w+ Bank \d+: [bf]"),
        starts(MCE_BANK, r"\d+: Machine Check(?: Exception)?: \w+ Bank \d+: [ae]").is(Unproven),
        starts("mce: Uncorrected hardware memory error in user-access", ""),
        starts("Memory failure: ", r"0x\w+: recovery action for "),
        starts("[Hardware Error]: ", "(?:Uncorrected, software|System Fatal error)"),
        starts("EDAC ", r"MC\d+: \d+ UE (?:\w[\w .,-]* )?on \S.*page:0x"),
    ]).raises(&HARDWARE, Clears::ByHand).details_machine_check(),
    reason("MachineCheckCorrected", &[
        starts("mce: [Hardware Error]: Machine check events logged", "").is(MachineCheck),
        starts(MCE_BANK, r"\d+: Machine Check(?: Exception)?: \w+ Bank \d+: [89cd]"),
        starts("[Hardware Error]: Corrected error", ""),
    ]).details_machine_check(),
    reason("MemoryReadError", &[
        starts("EDAC ", r"(?<controller>MC\d+): \d+ CE (?:\w[^:=]* )?on ").keyed("$controller"),
    ]).details_machine_check(),
    reason("CperHardwareErrorCorrected", &[after(CPER_NUMBER, CPER_SEVERITY, "corrected")]).details_machine_check(),
    reason("CperHardwareErrorRecoverable", &[after(CPER_NUMBER, CPER_SEVERITY, "recoverable")]).details_machine_check(),
    reason("CperHardwareErrorFatal", &[after(CPER_NUMBER, CPER_SEVERITY, "fatal")])
        .raises(&HARDWARE, Clears::ByHand).details_machine_check(),
    reason("PcieErrorCorrected", &[after(PCI_DEVICE, PCIE_ERROR, "Correct")]),
    reason("PcieErrorUncorrected", &[
        after(PCI_DEVICE, PCIE_ERROR, r"Uncorrect\w+ \(Fatal\)").keyed("$device fatal"),
        after(PCI_DEVICE, PCIE_ERROR, "Uncorrect").is(Unproven),
    ]).raises(&HARDWARE, Clears::ByHand),
    reason(GPU_XID, &[
        // The codes after which a GPU needs a reset or a repair. Most others are a program's fault.
        starts("NVRM: Xid (", concat!(
            r"{gpu}\): ",
            r"(?<code>46|48|54|62|63|64|74|79|95|109|110|119|120|136|140|142|143|151|155|156|158)\b",
        )).keyed("$device $code"),
        starts("NVRM: Xid (", r"{gpu}\): (?<code>\d+)").keyed("$device $code").is(Unproven),
        starts("NVRM: GPU ", r"(?:at )?(?<device>{pci})\.\d:? (?:GPU )?has fallen off the bus").keyed("$device 79"),
        // One record of three lines. Saved logs split it, and only its last line tells the fault.
        starts("NVRM: The NVIDIA GPU ", r"(?<device>{pci})\.\d.* fallen off the bus")
            .says("GPU $device has fallen off the bus", "").keyed("$device 79"),
        after(r"\s*", "NVRM: fallen off the bus and is not responding", "").says("A GPU has fallen off the bus", ""),
    ]).raises(&GPU, Clears::OnReboot),
];
