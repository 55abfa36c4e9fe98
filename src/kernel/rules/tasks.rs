//! Tasks that crash or hang, and the kernel's own bugs, lockups and panics.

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
const PANIC_CAUSE: &str = r"(?<cause>\w*(?::? \w+)?)";

#[rustfmt::skip]
pub static REASONS: &[Reason] = &[
    // First, since these lines begin with whatever a task calls itself.
    reason("ProcessCrashed", Attribution::IF_OWN_TASK, &[
        after(r"{process}\[{pid}", "]: segfault at ", r"(?<at>[[:xdigit:]]+) ip ").says(CRASHED, "segfault at $at"),
        after(r"{process}\[{pid}", "]: unhandled exception: ", "(?<trap>.*)").says(CRASHED, "$trap"),
        // A breakpoint is how some programs stop themselves.
        starts("traps: ", r"{process}\[{pid}\] trap int3 ip:").is(Harmless),
        starts("traps: ", r"{process}\[{pid}\] (?:trap )?(?<trap>[\w ]+) ip:").says(CRASHED, "$trap"),
    ]),
    reason("PageAllocationFailed", Attribution::UNVERIFIED, &[after("{process}", ": page allocation failure: order:", r"\d")]),
    reason("TaskHung", Attribution::IF_OWN_TASK, &[
        starts("INFO: task ", r"(?<process>.{0,64}):{pid} blocked(?: in I/O wait)? for more than (?<time>\d+) seconds\.?\s*$")
            .says("Task $process blocked for more than $time seconds", ""),
    ]).raises(&KERNEL_DEADLOCK, Clears::OnRecheck),
    reason("HungTaskReportsUsedUp", Attribution::UNVERIFIED, &[starts("Future hung task reports are suppressed", "")]),
    // The closing line repeats the cause, and may be all that a screen still shows.
    reason("KernelPanicked", Attribution::NODE, &[
        starts("Kernel panic - not syncing: ", PANIC_CAUSE).keyed("$cause"),
        starts("---[ end Kernel panic - not syncing: ", PANIC_CAUSE).keyed("$cause"),
    ]),
    reason("KernelOops", Attribution::NODE, &[
        starts("BUG: ", r"(?:kernel NULL pointer dereference|unable to handle (?:kernel|page fault)|(?:\S+ )?stack guard page was hit)").is(OopsHeadline),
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
    // These come with no oops. Other lines that begin so come at a healthy boot too.
    reason("KernelBug", Attribution::NODE_EVENT, &[
        starts("BUG: ", "(?:Bad rss-counter state|non-zero (?:pgtables_bytes|nr_p[a-z]+) on freeing mm)"),
        starts("BUG: ", concat!(
            r"(?<kind>scheduling (?:while atomic|in a non-blocking section)|sleeping function called from|workqueue leaked ",
            r"|(?:spinlock|rwlock) [\w -]+ on CPU#|using \S+ in preemptible|K(?:ASAN|FENCE): [\w -]+ in |mempool element poison|Dentry \w+\{i=)",
        )).keyed("$kind"),
        starts("BUG ", r"(?<cache>\S+) \((?:Not tainted|Tainted: [A-Z ]+)\): ").keyed("$cache"),
    ]),
    reason("KernelWarning", Attribution::NODE_EVENT, &[
        // Before 6.8 a transmit timeout came with a warning.
        starts("WARNING: CPU: ", r"\d+ PID: \d+ at net/sched/sch_generic\.c:\d+ dev_watchdog").is(Harmless),
        starts("WARNING: CPU: ", r"\d+ PID: {pid} at (?<at>\S+)").keyed("$pid $at").is(Report),
        starts("WARNING: ", r".*?at (?<at>\S+)(?: \[[\w ]+\])?, CPU#\d+: {process}/{pid}\s*$").keyed("$pid $at"),
    ]),
    reason("SoftLockup", Attribution::NODE_EVENT, &[
        starts("watchdog: BUG: soft lockup - CPU#", r"\d+ stuck for \d+s! \[{process}:{pid}\]\s*$"),
        starts("NMI watchdog: BUG: soft lockup - CPU#", r"\d+ stuck for \d+s! \[{process}:{pid}\]\s*$"),
    ]),
    reason("HardLockup", Attribution::NODE, &[
        starts("NMI watchdog: ", "Watchdog detected hard LOCKUP on cpu "),
        starts("watchdog: ", r"(?:CPU\d+: )?Watchdog detected hard LOCKUP on cpu "),
    ]),
    reason("WorkqueueLockup", Attribution::NODE_EVENT, &[starts("BUG: workqueue lockup - pool", "")]),
    reason("RcuStall", Attribution::NODE_EVENT, &[
        starts("rcu: INFO: rcu_", r"\w+ (?:self-detected stall|detected (?:expedited )?stalls) on "),
        starts("INFO: rcu_", r"\w+ (?:self-detected stall|detected (?:expedited )?stalls) on "),
    ]),
];
