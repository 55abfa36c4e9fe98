//! A reason that repeats becomes a condition.

use super::*;

const LOCKUPS: &str =
    "promote: [{reason: SoftLockup, count: 3, within: 1h, condition: Unstable, clearAfter: 6h}]";
const KILL: &str = "Out of memory: Killed process 7 (hog) total-vm:1kB, anon-rss:1kB, file-rss:0kB, shmem-rss:0kB, UID:0 pgtables:1kB oom_score_adj:0";

fn lock_up(run: &mut Run, pid: u32) {
    run.log(&format!(
        "watchdog: BUG: soft lockup - CPU#1 stuck for 22s! [task{pid}:{pid}]"
    ));
}

fn thrice(reason: &str, more: &str) -> Run {
    Run::new(&format!(
        "promote: [{{reason: {reason}, count: 3, within: 1h, condition: Unstable, {more}}}]"
    ))
}

#[test]
fn three_incidents_of_any_subjects_raise_it_and_quiet_clears_it() {
    let mut run = Run::new(LOCKUPS);
    for pid in 1..=3 {
        assert_eq!(run.status("Unstable"), Some(False));
        run.wait(600);
        lock_up(&mut run, pid);
    }
    let condition = run.condition("Unstable");
    assert_eq!((condition.status, &*condition.reason), (True, "SoftLockup"));
    assert!(
        condition
            .message
            .starts_with("3 or more times within 1h; the last: watchdog")
    );
    assert_eq!((run.counted("SoftLockup"), run.reasons().len()), (3, 3));
    run.wait(5 * 3600);
    lock_up(&mut run, 4);
    run.wait(6 * 3600 - 1);
    assert_eq!(run.status("Unstable"), Some(True));
    run.wait(1);
    assert_eq!(run.status("Unstable"), Some(False));
}

#[test]
fn incidents_that_are_far_apart_or_one_that_goes_on_raise_nothing() {
    let mut run = Run::new(LOCKUPS);
    for pid in 1..=5 {
        run.wait(1801);
        for _ in 0..5 {
            lock_up(&mut run, pid);
        }
        assert_eq!(run.status("Unstable"), Some(False));
    }
}

#[test]
fn the_count_outlasts_a_restart_and_not_a_reboot() {
    let mut run = Run::new(LOCKUPS);
    lock_up(&mut run, 1);
    lock_up(&mut run, 2);
    for (mut next, status) in [
        (run.restarted(LOCKUPS), True),
        (run.rebooted(LOCKUPS), False),
    ] {
        next.catch_up();
        lock_up(&mut next, 3);
        assert_eq!(next.status("Unstable"), Some(status));
    }
}

#[test]
fn reboots_are_counted_over_reboots() {
    let config = "promote: [{reason: UncleanReboot, count: 3, within: 1h, condition: Unstable}]";
    let mut run = Run::new(config);
    for (boot, status) in [("b", False), ("c", False), ("d", True)] {
        let now = Now {
            wall: run.now.wall + Duration::from_mins(10),
            uptime: Duration::from_secs(30),
        };
        run = Run::start(config, boot, Some(run.saved()), now);
        let account = crate::history::Account {
            reason: "UncleanReboot",
            message: "it crashed".to_owned(),
            name: boot.to_owned(),
            span: (now.wall, now.wall),
            evidence: Vec::new(),
        };
        run.problems.tell(account, now);
        run.publish();
        assert_eq!(run.status("Unstable"), Some(status));
    }
}

#[test]
fn what_a_pod_can_cause_counts_only_where_the_config_opts_in() {
    let crash = |n| format!("app[{n}]: segfault at 0 ip 1 sp 2 error 4 in app[1+1]");
    let io_error = |n| {
        format!("I/O error, dev loop{n}, sector 0 op 0x0:(READ) flags 0x0 phys_seg 1 prio class 2")
    };
    let timeout = |n| format!("nvme nvme{n}: I/O 1 QID 1 timeout, aborting");
    let cases: [(_, &dyn Fn(u32) -> String, _, _); 5] = [
        ("ProcessCrashed", &crash, "", False),
        ("ProcessCrashed", &crash, "includeWorkloads: true", True),
        ("IOError", &io_error, "", False),
        (
            "OOMKilling",
            &|_| KILL.to_owned(),
            "includeWorkloads: true",
            True,
        ),
        ("NvmeTimeout", &timeout, "", True),
    ];
    for (reason, line, more, status) in cases {
        let mut run = thrice(reason, more);
        run.proves = false;
        for n in 1..=3 {
            run.wait(400);
            run.log(&line(n));
        }
        assert_eq!(
            (run.counted(reason), run.status("Unstable")),
            (3, Some(status)),
            "{reason} {more}"
        );
    }
}

#[test]
fn it_is_unknown_while_its_source_cannot_look() {
    let mut run = Run::new(LOCKUPS);
    run.problems
        .log_failed("kernel", 0, "no permission", run.now);
    run.publish();
    assert_eq!(run.status("Unstable"), Some(Unknown));
}

#[test]
fn a_check_that_still_fails_keeps_it_true() {
    let mut run =
        Run::new("promote: [{reason: UnitFailed, count: 1, within: 1m, condition: Unstable}]");
    for _ in 0..5 {
        run.wait(30);
        run.poll("UnitFailed", Verdict::Raised, "a.service has failed");
    }
    assert_eq!(run.condition("Unstable").message, "a.service has failed");
    run.poll("UnitFailed", Verdict::Ok, "");
    run.wait(60);
    assert_eq!(run.status("Unstable"), Some(False));
}

#[test]
fn a_check_that_still_fails_keeps_it_true_over_a_restart() {
    let config = "promote: [{reason: UnitFailed, count: 1, within: 1m, condition: Unstable}]";
    let mut run = Run::new(config);
    run.poll("UnitFailed", Verdict::Raised, "a.service has failed");
    let mut run = Run::start(config, "first", Some(run.saved()), Now::at(90_000));
    for (verdict, status) in [(Verdict::Raised, True), (Verdict::Ok, False)] {
        run.wait(40);
        run.poll("UnitFailed", verdict, "a.service has failed");
        run.wait(40);
        assert_eq!(run.status("Unstable"), Some(status));
    }
}

#[test]
fn an_operators_clear_starts_the_count_again() {
    let mut run = Run::new(LOCKUPS);
    (1..=3).for_each(|pid| lock_up(&mut run, pid));
    run.problems.clear("Unstable", run.now);
    lock_up(&mut run, 4);
    assert_eq!(run.status("Unstable"), Some(False));
}
