use super::{super::conditions::NOT_CHECKED, *};
use crate::model::recheck::Recheck;

const IO_ERROR: &str = "Buffer I/O error on dev vda1, logical block 7, lost async page write";

#[test]
fn a_match_raises_its_condition_with_the_line_and_gives_one_event() {
    let mut run = Run::new(&pool(""));
    assert_eq!(run.status("Pool"), Some(False));
    run.wait(60);
    run.log("ipam: pool empty in zone a");

    let expected = Condition {
        kind: "Pool".to_owned(),
        status: True,
        transition: run.now.wall,
        reason: "Empty".to_owned(),
        message: "ipam: pool empty in zone a".to_owned(),
    };
    assert_eq!(run.condition("Pool"), expected);
    assert_eq!(run.reasons(), ["Empty"]);
    assert!(run.problems.gauges()[&["Pool", "Empty"]]);
    run.wait(1_000_000);
    assert_eq!(run.condition("Pool"), expected);
}

#[test]
fn each_match_is_an_incident_and_only_the_first_moves_the_transition_time() {
    let mut run = Run::new(&pool(""));
    run.log("pool empty 1");
    let raised = run.now.wall;
    run.wait(5);
    run.log("pool empty 2");
    let condition = run.condition("Pool");
    assert_eq!(
        (condition.transition, &*condition.message),
        (raised, "pool empty 2")
    );
    assert_eq!((run.events().len(), run.counted("Empty")), (2, 2));
}

#[test]
fn the_clear_pattern_clears_and_a_line_with_both_patterns_raises_nothing() {
    let mut run = Run::new(&pool("clearPattern: refilled"));
    run.log("pool empty");
    run.wait(5);
    run.log("pool refilled");
    let healthy = run.condition("Pool");
    assert_eq!((healthy.status, healthy.transition), (False, run.now.wall));
    assert!(!run.problems.gauges()[&["Pool", "Empty"]]);

    run.wait(5);
    run.log("pool empty, now refilled");
    assert_eq!(run.condition("Pool"), healthy);
    assert_eq!(run.reasons(), ["Empty"]);
}

#[test]
fn clear_after_counts_from_the_last_match() {
    let mut run = Run::new(&pool("clearAfter: 10m"));
    run.log("pool empty");
    run.wait(500);
    run.log("pool empty");
    run.wait(599);
    assert_eq!(run.status("Pool"), Some(True));
    run.wait(1);
    assert_eq!(run.status("Pool"), Some(False));
    assert_eq!(run.problems.next_deadline(), None);
}

#[test]
fn a_count_raises_only_on_enough_matches_within_the_span() {
    let mut run = Run::new(&pool("count: 3, within: 20m"));
    let statuses = [0, 700, 700, 400].map(|pause| {
        run.wait(pause);
        run.log("pool empty");
        run.status("Pool").unwrap()
    });
    assert_eq!(statuses, [False, False, False, True]);
    assert_eq!(run.counted("Empty"), 4);
}

#[test]
fn a_lone_match_keeps_a_counted_condition_up_but_does_not_bring_it_back() {
    let mut run = Run::new(&pool("count: 2, within: 1m, clearAfter: 10m"));
    run.log("pool empty");
    run.log("pool empty");
    run.wait(500);
    run.log("pool empty");
    run.wait(500);
    assert_eq!(run.status("Pool"), Some(True));
    run.wait(100);
    run.log("pool empty");
    assert_eq!(run.status("Pool"), Some(False));
}

#[test]
fn a_recovery_starts_the_count_again() {
    let mut run = Run::new(&pool("count: 2, within: 1h, clearPattern: refilled"));
    for line in ["pool empty", "refilled", "pool empty"] {
        run.log(line);
    }
    assert_eq!(run.status("Pool"), Some(False));
}

#[test]
fn without_a_condition_the_matches_before_the_count_give_no_event() {
    let mut run = Run::new(&pool("count: 3, within: 1m").replace("condition: Pool,", ""));
    let events = [(); 4].map(|()| {
        run.log("pool empty");
        run.events().len()
    });
    assert_eq!(events, [0, 0, 1, 1]);
}

#[test]
fn of_several_rules_the_one_raised_last_shows_until_all_have_cleared() {
    let mut run = Run::new(
        "logs: [{name: a, kernel: true, rules: [
           {reason: Fan, condition: Cooling, pattern: fan off, clearPattern: fan on},
           {reason: Pump, condition: Cooling, pattern: pump off, clearPattern: pump on}]}]",
    );
    let lines = ["pump off", "fan off", "pump off", "pump on", "fan on"];
    let shown = lines.map(|line| {
        run.wait(1);
        run.log(line);
        run.condition("Cooling")
    });
    let reasons = shown.each_ref().map(|shown| shown.reason.as_str());
    assert_eq!(reasons, ["Pump", "Fan", "Pump", "Fan", "NoProblem"]);
    assert_eq!(shown[3].transition, shown[0].transition);
}

#[test]
fn lines_of_one_subject_are_one_incident_until_five_quiet_minutes() {
    let mut run = Run::new("{}");
    let counts = [0, 299, 299, 300].map(|pause| {
        run.wait(pause);
        run.log(IO_ERROR);
        run.counted("IOError")
    });
    assert_eq!(counts, [1, 1, 1, 2]);
    run.log(&IO_ERROR.replace("vda1", "vdb1"));
    assert_eq!(run.counted("IOError"), 3);
}

#[test]
fn a_fault_that_returns_after_its_recovery_is_another_incident() {
    let mut run = Run::new("{}");
    for line in ["not responding", "not responding", "OK", "not responding"] {
        run.log(&format!("nfs: server filer {line}"));
    }
    assert_eq!(run.counted("NfsServerNotResponding"), 2);
}

#[test]
fn open_incidents_are_bounded_and_the_latest_are_kept() {
    let (mut episodes, rule) = (IncidentDedup::default(), &plan("{}").rules[0]);
    let mut begins = |pid: u64| episodes.begins(rule, &pid.to_string(), Duration::from_millis(pid));
    assert!((0..5000).all(&mut begins));
    assert!(!begins(4999) && begins(0));
}

#[test]
fn a_fault_that_may_be_a_pods_is_an_event_only() {
    let mut run = Run::new("{}");
    run.proves = false;
    run.log(READ_ONLY);
    assert_eq!(run.status("ReadonlyFilesystem"), Some(False));
    assert_eq!(run.reasons(), ["FilesystemIsReadOnly"]);
    let incident = &run.problems.tally.recent[0];
    assert_eq!(incident.condition, None);
    assert_eq!(
        incident.condition_if_own.as_deref(),
        Some("ReadonlyFilesystem")
    );
}

#[test]
fn a_fault_that_no_proof_would_make_a_condition_names_none() {
    let mut run = Run::new("{}");
    run.log("NVRM: Xid (PCI:0000:3b:00): 13, pid=7, Graphics Exception");
    run.log("nvme 0000:01:00.0: PCIe Bus Error: severity=Uncorrected (Non-Fatal), type=Transaction Layer");
    run.log("mce: [Hardware Error]: CPU 0: Machine Check: 0 Bank 6: ae00000000801136");
    let incidents = run.problems.tally.recent.iter();
    let named: Vec<_> = incidents
        .map(|it| (&it.condition, &it.condition_if_own))
        .collect();
    assert_eq!(named, [(&None, &None); 3]);
}

#[test]
fn each_subject_holds_the_condition_until_its_own_recheck_passes() {
    let mut run = Run::new("{}");
    run.log(READ_ONLY);
    run.log(&READ_ONLY.replace("vda1", "vdb1"));
    let rule = run.finding("FilesystemIsReadOnly", Verdict::Ok, "").rule;
    for mut problem in run.problems.ledger.of(&rule).to_vec() {
        problem.recheck = Some(Recheck::Mounted {
            mount_id: 21,
            other_mount_ids: Vec::new(),
            device: problem.key.clone(),
        });
        run.problems.ledger.raise(&rule, problem);
    }
    assert_eq!(run.problems.rechecks().count(), 2);

    run.problems.recover(&rule, "vdb1", run.now);
    assert_eq!(run.condition("ReadonlyFilesystem").message, READ_ONLY);
    run.problems.recover(&rule, "vda1", run.now);
    assert_eq!(run.status("ReadonlyFilesystem"), Some(False));
    assert_eq!(run.problems.rechecks().count(), 0);

    run.log(READ_ONLY);
    assert_eq!(run.reasons(), ["FilesystemIsReadOnly"; 3]);
}

#[test]
fn lookback_limits_the_backlogs_events_and_not_its_conditions() {
    let mut run = Run::start(&pool(""), "first", None, Now::at(1000));
    run.backlog(301, "pool empty");
    let condition = run.condition("Pool");
    assert_eq!(
        (condition.status, condition.transition),
        (True, Now::at(699).wall)
    );
    assert_eq!(run.counted("Empty"), 0);

    run.backlog(299, "pool empty");
    let times: Vec<_> = run.events().iter().map(|event| event.first).collect();
    assert_eq!(times, [Now::at(701).wall]);
}

#[test]
fn backlog_has_used_up_its_age_of_clear_after() {
    let mut run = Run::new(&pool("clearAfter: 10m"));
    run.backlog(980, "pool empty");
    assert_eq!(run.status("Pool"), Some(False));
    run.backlog(590, "pool empty");
    assert_eq!(run.status("Pool"), Some(True));
    run.wait(10);
    assert_eq!(run.status("Pool"), Some(False));
}

#[test]
fn a_live_record_counts_however_far_the_logs_clock_lags() {
    let mut run = Run::new("{}");
    run.wait(49_000);
    let time = Duration::from_secs(14_000);
    run.read("EXT4-fs error (device vdb): demo", time, Arrival::Live);
    assert_eq!(run.events()[0].first, run.now.wall);
}

#[test]
fn a_condition_is_never_healthy_before_its_backlog_is_read() {
    let mut run = Run::start(&pool(""), "first", None, Now::at(1000));
    assert_eq!(
        (run.status("Pool"), run.problems.status("Pool")),
        (None, Some(Unknown))
    );
    assert!(run.problems.undecided().contains(&"Pool".to_owned()));
    run.wait(2);
    assert_eq!(run.condition("Pool").reason, NOT_CHECKED);
    run.catch_up();
    assert_eq!(run.status("Pool"), Some(False));
}

#[test]
fn a_failing_log_turns_only_its_healthy_conditions_unknown() {
    let mut run = Run::new(&pool(""));
    run.log("pool empty");
    run.problems
        .log_failed("kernel", 0, "no such device", run.now);
    let blind = run.condition("KernelDeadlock");
    assert_eq!((blind.status, &*blind.message), (Unknown, "no such device"));
    assert_eq!(
        (run.status("Pool"), run.status("GpuProblem")),
        (Some(True), None)
    );
    assert_eq!(run.problems.detectors()["kernel"], Some("no such device"));

    run.catch_up();
    assert_eq!(run.status("KernelDeadlock"), Some(False));
    assert_eq!(run.problems.detectors()["kernel"], None);
}

#[test]
fn an_operator_clears_a_condition_and_the_next_match_raises_it_again() {
    let mut run = Run::new(&pool(""));
    run.log("pool empty");
    run.problems.clear("Pool", run.now);
    run.problems.clear("Ready", run.now);
    assert_eq!(
        (run.status("Pool"), run.status("Ready")),
        (Some(False), None)
    );
    assert_eq!(
        run.reasons(),
        ["Empty", "ConditionCleared", "AnnotationIgnored"]
    );
    run.log("pool empty");
    assert_eq!(run.status("Pool"), Some(True));
}

#[test]
fn a_reload_keeps_what_an_edited_rule_holds_and_retires_a_removed_one() {
    let mut run = Run::new(&pool(""));
    run.log("pool empty");
    let raised = run.condition("Pool");
    run.wait(60);
    run.reload(&pool("clearPattern: refilled").replace("pool empty", "pool dry"));
    assert_eq!((run.condition("Pool"), run.counted("Empty")), (raised, 1));

    run.reload("{}");
    assert_eq!(run.status("Pool"), None);
    assert!(!run.problems.tally.by_reason.contains_key("Empty"));
}

#[test]
fn a_new_prefix_takes_a_raised_condition_along() {
    let mut run = Run::new(&pool(""));
    run.log("pool empty");
    run.reload(&(pool("") + "\nconditionPrefix: Vigil"));
    assert_eq!(
        (run.status("Pool"), run.status("VigilPool")),
        (None, Some(True))
    );
}

#[test]
fn a_message_is_one_short_line() {
    let mut run = Run::new(&pool(""));
    run.log(&format!("pool empty\u{1b}[2J{}", "\u{e9}".repeat(30_000)));
    for message in [
        run.condition("Pool").message,
        run.events().remove(0).message,
    ] {
        assert!(message.starts_with(r"pool empty\u{1b}[2J") && message.ends_with("..."));
        assert!(message.len() <= 1000);
    }
}
