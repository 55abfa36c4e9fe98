//! Tasks that crash or hang, oopses and lockups.

use super::{Clears, Reason, reason};
use crate::{
    kernel::wording::{
        Role::{Harmless, OopsHeadline, OopsNumber, Report},
        Wording, after, starts,
    },
    model::{builtin_conditions::KERNEL_DEADLOCK, finding::Attribution},
};

/// The line of a stack dump that names the running task.
pub static COMM: Wording = starts(
    "CPU: ",
    r"\d+ (?:UID: \d+ )?PID: {pid} Comm: {process} (?:Kdump: loaded )?(?:Not tainted|Tainted:) ",
);
const CRASHED: &str = "Process $process crashed";

#[rustfmt::skip]
pub static REASONS: &[Reason] = &[
    // First, since these lines begin with whatever a task calls itself.
    reason("ProcessCrashed", Attribution::IF_OWN_TASK, &[
        after(r"{process}\[{pid}", "]: segfault at ", r"(?<at>[[:xdigit:]]+) ip ").says(CRASHED, "segfault at $at"),
        after(r"{process}\[{pid}", "]: unhandled exception: ", "(?<trap>.*)").says(CRASHED, "$trap"),
        starts("traps: ", r"{process}\[{pid}\] (?:trap )?(?<trap>[\w ]+) ip:").says(CRASHED, "$trap"),
    ]),
    reason("TaskHung", Attribution::IF_OWN_TASK, &[
        starts("INFO: task ", r"(?<process>.{0,64}):{pid} blocked(?: in I/O wait)? for more than (?<time>\d+) seconds\.?\s*$")
            .says("Task $process blocked for more than $time seconds", ""),
    ]).raises(&KERNEL_DEADLOCK, Clears::OnRecheck),
    reason("KernelOops", Attribution::NODE, &[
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
    reason("KernelWarning", Attribution::UNVERIFIED, &[
        // Before 6.8 a transmit timeout came with a warning.
        starts("WARNING: CPU: ", r"\d+ PID: \d+ at net/sched/sch_generic\.c:\d+ dev_watchdog").is(Harmless),
        starts("WARNING: CPU: ", r"\d+ PID: {pid} at (?<at>\S+)").keyed("$pid $at").is(Report),
        starts("WARNING: ", r".*?at (?<at>\S+)(?: \[[\w ]+\])?, CPU#\d+: {process}/{pid}\s*$").keyed("$pid $at"),
    ]),
    reason("SoftLockup", Attribution::UNVERIFIED, &[
        starts("watchdog: BUG: soft lockup - CPU#", r"\d+ stuck for \d+s! \[{process}:{pid}\]\s*$"),
        starts("NMI watchdog: BUG: soft lockup - CPU#", r"\d+ stuck for \d+s! \[{process}:{pid}\]\s*$"),
    ]),
    reason("HardLockup", Attribution::NODE, &[
        starts("NMI watchdog: ", "Watchdog detected hard LOCKUP on cpu "),
        starts("watchdog: ", r"(?:CPU\d+: )?Watchdog detected hard LOCKUP on cpu "),
    ]),
    reason("RcuStall", Attribution::UNVERIFIED, &[
        starts("rcu: INFO: rcu_", r"\w+ (?:self-detected stall|detected (?:expedited )?stalls) on "),
        starts("INFO: rcu_", r"\w+ (?:self-detected stall|detected (?:expedited )?stalls) on "),
    ]),
];
