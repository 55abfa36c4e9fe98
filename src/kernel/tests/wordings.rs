//! Lines as other kernels, architectures and drivers word them.

use super::*;

/// A log, with `|` for its line breaks, then its incidents. Each is a reason, its process or
/// device, and `!` if it raises a condition with no further proof.
const CASES: &str = r"
INFO: task java:12 blocked in I/O wait for more than 122 seconds. => TaskHung java
INFO: task java:12 is blocked on a mutex likely owned by task sh:3. =>
traps: app[7] general protection ip:401e4b sp:7ffd error:0 in app[401000+7b000] => ProcessCrashed app
traps: app[7] trap invalid opcode ip:401e4b sp:7ffd error:0 => ProcessCrashed app
app[7]: unhandled exception: DABT (lower EL), ESR 0x92000046, level 2 translation fault => ProcessCrashed app
BUG: unable to handle kernel NULL pointer dereference at 0000000000000008|PGD 0 P4D 0|Oops: 0000 [#1] SMP PTI|CPU: 3 PID: 9 Comm: my app Kdump: loaded Not tainted 4.19.0 #1 => KernelOops my app
BUG: unable to handle page fault for address: ffff8|Oops: Oops: 0002 [#1] SMP NOPTI|divide error: 0000 [#2] SMP => KernelOops, KernelOops
kernel BUG at mm/slub.c:305!|Oops: invalid opcode: 0000 [#1] PREEMPT SMP|CPU: 1 UID: 0 PID: 9 Comm: sh Tainted: G  W  6.12.0 => KernelOops sh
Unable to handle kernel paging request at virtual address ffff0000|Mem abort info:|Internal error: Oops: 0000000096000004 [#1]  SMP => KernelOops
Internal error: Oops - BUG: 00000000f2000800 [#1] SMP => KernelOops
general protection fault: 0000 [#1] SMP PTI => KernelOops
WARNING: mm/gup.c:1172 at __get_user_pages+0x1/0x2, CPU#3: kworker/3:1/88 => KernelWarning kworker/3:1
WARNING: CPU: 0 PID: 5 at fs/a.c:1 f+0x1/0x2|CPU: 1 PID: 6 Comm: other Not tainted 5.4.0|CPU: 0 PID: 5 Comm: own Not tainted 5.4.0 => KernelWarning own
NETDEV WATCHDOG: eth0 (ena): transmit queue 3 timed out|WARNING: CPU: 0 PID: 0 at net/sched/sch_generic.c:467 dev_watchdog+0x24f/0x260 => NicTransmitTimeout eth0
virtio_net virtio1 ens3: NETDEV WATCHDOG: CPU: 2: transmit queue 0 timed out 5120 ms => NicTransmitTimeout ens3
NMI watchdog: Watchdog detected hard LOCKUP on cpu 4|watchdog: CPU2: Watchdog detected hard LOCKUP on cpu 4 => HardLockup
rcu: INFO: rcu_sched self-detected stall on CPU|INFO: rcu_tasks detected stalls on tasks: => RcuStall
print_req_error: I/O error, dev sda, sector 2048|Buffer I/O error on dev sda1, logical block 0, async page read => IOError sda
blk_update_request: critical medium error, dev nvme0n1, sector 8 op 0x0:(READ) flags 0x0|Buffer I/O error on device nvme0n1p2, logical block 1 => IOError nvme0n1
blk_update_request: I/O error, dev fd0, sector 0 op 0x0:(READ) flags 0x0|Buffer I/O error on dev sr0, logical block 0, async page read =>
critical target error, dev sda, sector 8 op 0x3:(DISCARD) flags 0x800|operation not supported error, dev sda, sector 8 op 0x9:(WRITE_ZEROES) =>
BTRFS info (device sda3: state EA): forced readonly => FilesystemIsReadOnly sda3
XFS (sdb): Corruption of in-memory data detected.  Shutting down filesystem => XfsHasShutdown sdb
XFS (sdb1): metadata I/O error in xfs_imap_to_bp+0x1/0x2 [xfs] at daddr 0x80 len 32 error 5|I/O error, dev sdb, sector 2176 => IOError sdb1
XFS (sdb): Log I/O Error Detected. Shutting down filesystem => XfsHasShutdown sdb
XFS (dm-3): Metadata I/O Error (0x1) detected at xfs_trans_read_buf_map+0x1/0x2 [xfs] (fs/xfs/xfs_trans_buf.c:296).  Shutting down filesystem. => XfsHasShutdown dm-3
nvme nvme0: I/O 528 QID 10 timeout, aborting|nvme nvme0: I/O 528 QID 10 timeout, reset controller => NvmeTimeout nvme0, NvmeReset nvme0
nvme nvme1: I/O tag 192 (10c0) opcode 0x1 (I/O Cmd) QID 1 timeout, aborting req_op:WRITE(1) size:16384 => NvmeTimeout nvme1
nvme nvme0: controller is down; will reset: CSTS=0x3, PCI_STATUS=0x10|nvme nvme0: Disabling device after reset failure: -19 => NvmeReset nvme0, NvmeControllerFailed nvme0
nvme nvme0: Shutdown timeout set to 8 seconds =>
nfs: server 10.0.0.5 not responding, still trying|nfs: server 10.0.0.5 not responding, timed out => NfsServerNotResponding
nf_conntrack: nf_conntrack: table full in netns 4026532315, dropping packet => ConntrackFull
neighbour: ndisc_cache: neighbor table overflow! => NeighbourTableOverflow
TCP: request_sock_TCPv6: Possible SYN flooding on port [::]:443. Sending cookies. => SynFlood
unregister_netdevice: waiting for veth1a.5 to become free. Usage count = 1 => UnregisterNetDevice veth1a.5
mce: [Hardware Error]: Machine check events logged => MachineCheckCorrected
mce: [Hardware Error]: Machine check events logged|EDAC MC0: 1 CE memory read error on CPU_SrcID#0_Ha#0_Chan#1_DIMM#0 (channel:1) => MemoryReadError
mce: Uncorrected hardware memory error in user-access at 3f1000|mce: [Hardware Error]: Machine check events logged|Memory failure: 0x3f1: recovery action for dirty LRU page: Recovered => MachineCheckUncorrected!
mce: [Hardware Error]: CPU 4: Machine Check Exception: 5 Bank 1: bd80000000100134 => MachineCheckUncorrected!
mce: [Hardware Error]: CPU 0: Machine Check: 0 Bank 6: ee0000000040110a => MachineCheckUncorrected
EDAC MC1: 1 UE memory read error on DIMM_A1 (channel:0 page:0x1) => MachineCheckUncorrected!
{1}[Hardware Error]: event severity: corrected|{2}[Hardware Error]: event severity: recoverable => CperHardwareErrorCorrected, CperHardwareErrorRecoverable
[Hardware Error]: event severity: fatal => CperHardwareErrorFatal!
nvme 0000:04:00.0: AER: PCIe Bus Error: severity=Uncorrected (Fatal), type=Inaccessible => PcieErrorUncorrected 0000:04:00.0!
NVRM: Xid (PCI:0000:3b:00): 79, pid=1234, GPU has fallen off the bus.|NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus. => GpuXid 0000:3b:00!
NVRM: Xid (PCI:0000:3b:00): 13, pid=7, name=): 79, Graphics Exception|NVRM: Xid (PCI:0000:3b:00): 48, pid=7 => GpuXid 0000:3b:00, GpuXid 0000:3b:00!
NVRM: Xid (PCI:0000:01:00 GPU-I:05): 94, pid=7, Contained|NVRM: Xid (PCI:0000:01:00 GPU-I:01 GPU-CI:00): 48, pid=7 => GpuXid 0000:01:00, GpuXid 0000:01:00!
4,1,1,-;NVRM: The NVIDIA GPU 0000:b3:00.0\x0aNVRM: (PCI ID: 10de:26b5) installed in this system has\x0aNVRM: fallen off the bus and is not responding to commands. => GpuXid 0000:b3:00!
NVRM: The NVIDIA GPU 0000:b3:00.0|  NVRM: (PCI ID: 10de:26b5) installed in this system has|  NVRM: fallen off the bus and is not responding to commands. => GpuXid!
4,1,1,-;NVRM: The NVIDIA GPU 0000:b3:00.0 (PCI ID: 10de:26b5)\x0aNVRM: installed in this system is not supported =>
reservation conflict error, dev sdc, sector 8 op 0x1:(WRITE) flags 0x0 => IOError sdc
NVRM: Xid (PCI:0000:3b:00): 790, pid=7 => GpuXid 0000:3b:00
";

fn cases() -> impl Iterator<Item = (String, &'static str)> {
    let cases = CASES
        .lines()
        .chain(super::drivers::CASES.lines())
        .filter_map(|case| case.split_once(" =>"));
    cases.map(|(log, expected)| (log.replace('|', "\n"), expected.trim()))
}

pub fn summary(log: &str) -> String {
    let rules = builtin(true).rules;
    let describe = |finding: Finding| {
        let rule = rules.iter().find(|rule| rule.id == finding.rule).unwrap();
        let (can_raise, subject) = (finding.can_raise(), finding.subject);
        let name = subject.device.or(subject.process).unwrap_or_default();
        let mark = if rule.condition.is_some() && can_raise {
            "!"
        } else {
            ""
        };
        format!("{} {name}", rule.reason).trim().to_owned() + mark
    };
    incidents(log)
        .into_iter()
        .map(describe)
        .collect::<Vec<_>>()
        .join(", ")
}

#[test]
fn older_and_newer_wordings_give_their_incidents() {
    let differs = |(log, expected): (String, &str)| {
        let found = summary(&log);
        (found != expected).then(|| format!("{log}\n  gave `{found}`, not `{expected}`\n"))
    };
    let wrong: String = cases().filter_map(differs).collect();
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn every_wording_compiles_and_every_reason_has_a_case() {
    let all: String = cases()
        .flat_map(|(_, expected)| [", ", expected, " "])
        .collect();
    for reason in rules::all() {
        for wording in reason.wordings {
            assert!(!wording::Recognizer::new(wording).exact().is_match(b""));
        }
        let has_case = [" ", "!", ","]
            .iter()
            .any(|end| all.contains(&format!(", {}{end}", reason.name)));
        assert!(
            has_case || super::corpus::REASONS.iter().any(|it| it.1 == reason.name),
            "{}",
            reason.name
        );
    }
}

#[test]
fn a_rules_text_in_the_name_of_a_task_or_a_file_sets_nothing_off() {
    let mut matcher = Matcher::new(&builtin(true).logs[0].triggers);
    let short = "XFS (a): x detected Shutting down filesystem\nOops: 0000 [#1]\nKilled process 1 (a) anon-rss:1kB";
    let logs = cases().map(|(log, _)| log).chain([short.to_owned()]);
    for line in logs.collect::<Vec<_>>().join("\n").lines() {
        for (length, skipped) in (1..=line.len().min(15)).flat_map(|at| [(at, 0), (at, at)]) {
            let (name, file) = (&line[..length], line[skipped..].replace('/', ""));
            let log = format!(
                "6,1,1,-;{name}[7]: segfault at 0 ip 1 sp 2 error 6 in {file}[1+2]\n\
                 4,2,2,-;{name} invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0\n\
                 4,2,2,-;{name}: page allocation failure: order:4, cpuset={file}\n\
                 6,2,2,-;{name} (7): drop_caches: 3\n\
                 4,3,3,-;overlayfs: failed to resolve '{file}': -2\n\
                 4,4,4,-;process '{name}' launched '\\x0a{file}"
            );
            let (mut log, mut found) = (SavedLog::new(log.as_bytes()), Vec::new());
            while let Some(record) = log.next_record().unwrap() {
                matcher.feed(&record, &mut found);
            }
            matcher.flush(&mut found);
            let reasons: Vec<_> = found.iter().map(|found| reason(&found.finding)).collect();
            assert_eq!(
                reasons,
                ["ProcessCrashed", "PageAllocationFailed"],
                "{line}"
            );
        }
    }
}

#[test]
fn a_recovery_line_has_the_key_of_its_fault() {
    for log in [
        "nfs: server files not responding, still trying\nnfs: server files OK",
        "EXT4-fs (vdc): Remounting filesystem read-only\nEXT4-fs (vdc): mounted filesystem with ordered data mode.",
        "XFS (sdb): Filesystem has been shut down due to log error (0x2).\nXFS (sdb): Unmounting Filesystem",
    ] {
        let [fault, recovery] = &matches(log)[..] else {
            panic!("not two findings: {log}");
        };
        let (fault, recovery) = (&fault.finding, &recovery.finding);
        assert_eq!(
            (fault.verdict, recovery.verdict),
            (Verdict::Raised, Verdict::Ok)
        );
        assert_eq!(
            (&fault.rule, &fault.subject.key),
            (&recovery.rule, &recovery.subject.key)
        );
        assert_ne!(recovery.subject.key, "");
    }
}

#[test]
fn a_flush_amid_a_report_releases_what_was_held_and_adds_no_oops() {
    let triggers = builtin(true).logs.remove(0).triggers;
    let oopses = |found: &[Match]| {
        found
            .iter()
            .filter(|it| reason(&it.finding) == "KernelOops")
            .count()
    };
    for (text, _) in cases() {
        let (mut matcher, mut log) = (Matcher::new(&triggers), SavedLog::new(text.as_bytes()));
        let mut found = Vec::new();
        while let Some(record) = log.next_record().unwrap() {
            matcher.feed(&record, &mut found);
            let (was_holding, before) = (matcher.flush_after().is_some(), found.len());
            matcher.flush(&mut found);
            assert_eq!(found.len() - before, usize::from(was_holding), "{text}");
        }
        assert_eq!(oopses(&found), oopses(&matches(&text)), "{text}");
    }
}

#[test]
fn a_near_miss_says_what_is_in_the_way() {
    let matcher = Matcher::new(&builtin(true).logs[0].triggers);
    for (line, rule, why) in [
        (
            "4,1,1,-;kernel: BUG: unable to handle kernel NULL pointer dereference at TEST",
            "KernelOops",
            "`kernel:` comes first",
        ),
        (
            "test: Out of memory: Killed process 1 (a) anon-rss:1kB",
            "OOMKilling",
            "`test:` comes first",
        ),
        ("Killed process 1 (a)", "OOMKilling", "lacks the kernel's"),
        (
            "EXT4-fs (vda): remounting filesystem read-only",
            "FilesystemIsReadOnly",
            "upper and lower case",
        ),
        (
            "VFS: file-max limit reached",
            "FileHandlesExhausted",
            "begins with `VFS: file-max limit `",
        ),
    ] {
        let mut log = SavedLog::new(line.as_bytes());
        let misses = matcher.explain(&log.next_record().unwrap().unwrap());
        let fits =
            misses.len() == 1 && misses[0].rule.ends_with(rule) && misses[0].why.contains(why);
        assert!(fits, "{line}: {misses:?}");
    }
}
