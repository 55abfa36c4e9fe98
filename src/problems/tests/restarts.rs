use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::json;

use super::*;
use crate::model::node::{Node, annotation};

const VERSION_1: &[u8] = include_bytes!("../../../tests/data/state/version-1.json");
const FATAL_PCIE: &str =
    "nvme 0000:01:00.0: PCIe Bus Error: severity=Uncorrected (Fatal), type=Transaction Layer";

/// A Node with one condition, which this agent wrote in the boot `boot_id` unless that is empty.
fn node_with(kind: &str, status: &str, reason: &str, message: &str, boot_id: &str) -> Node {
    let time = Now::at(500).wall;
    let condition = json!({
        "type": kind, "status": status, "reason": reason, "message": message,
        "lastTransitionTime": time, "lastHeartbeatTime": time,
    });
    let ours = if boot_id.is_empty() { "" } else { kind };
    let annotations = json!({annotation::CONDITIONS: ours, annotation::BOOT_ID: boot_id});
    let node =
        json!({"metadata": {"annotations": annotations}, "status": {"conditions": [condition]}});
    serde_json::from_value(node).unwrap()
}

#[test]
fn a_restart_keeps_conditions_and_their_times_before_and_after_the_backlog() {
    let mut run = Run::new(&pool(""));
    run.log("pool empty");
    let before = ["Pool", "KernelDeadlock"].map(|kind| run.condition(kind));
    let mut run = run.restarted(&pool(""));
    run.wait(5);
    assert_eq!(
        before.each_ref().map(|old| run.condition(&old.kind)),
        before
    );
    run.catch_up();
    assert_eq!(
        before.each_ref().map(|old| run.condition(&old.kind)),
        before
    );
}

#[test]
fn a_condition_that_is_absent_by_default_keeps_its_time_over_a_restart() {
    let mut run = Run::new("{}");
    let all_fine = |run: &mut Run| {
        let rules = run
            .plan
            .rules
            .iter()
            .filter(|rule| &*rule.detector == "staticPods");
        let findings: Vec<_> = rules
            .map(|rule| Finding::new(&rule.id, Verdict::Ok, Attribution::NODE, ""))
            .collect();
        run.take(&findings);
    };
    all_fine(&mut run);
    let before = run.condition("StaticPodProblem");
    let mut run = run.restarted("{}");
    all_fine(&mut run);
    assert_eq!(run.condition("StaticPodProblem"), before);
}

#[test]
fn a_saved_true_stays_until_the_check_succeeds_and_gives_no_second_event() {
    let mut run = Run::new(PLUGIN);
    run.exits("Slow", "Storage", &[1, 1, 1]);
    run.events();
    let before = run.condition("Storage");
    let mut run = run.restarted(PLUGIN);
    run.wait(5);
    assert_eq!(run.exits("Slow", "Storage", &[2, 1]), [Some(True); 2]);
    assert_eq!((run.condition("Storage"), run.events()), (before, vec![]));
    assert_eq!(run.exits("Slow", "Storage", &[0]), [Some(False)]);
}

#[test]
fn counts_expiries_and_open_incidents_go_on_after_a_restart() {
    let config = pool("count: 2, within: 1h, clearAfter: 10m");
    let mut run = Run::new(&config);
    run.log("pool empty");
    run.log(READ_ONLY);
    let mut run = run.restarted(&config);
    run.catch_up();
    run.log("pool empty");
    run.log(READ_ONLY);
    assert_eq!(
        (run.status("Pool"), run.counted("FilesystemIsReadOnly")),
        (Some(True), 0)
    );

    let mut run = run.restarted(&config);
    run.catch_up();
    run.wait(590);
    assert_eq!(run.status("Pool"), Some(False));
}

#[test]
fn a_saved_cursor_overrides_lookback() {
    let mut run = Run::new(&pool(""));
    run.log("harmless");
    run.wait(3600);
    let mut run = run.restarted(&pool(""));
    assert_eq!(
        run.problems.logs["kernel"]
            .assignment
            .cursor
            .unwrap()
            .position,
        1
    );
    run.backlog(3000, "pool empty");
    assert_eq!(run.reasons(), ["Empty"]);
}

#[test]
fn undelivered_events_outlive_a_restart_and_a_reboot_folded_ones_too() {
    let mut run = Run::new(&pool(""));
    run.log("pool empty");
    run.events();
    for _ in 0..14 {
        run.log("pool empty");
    }
    for mut next in [run.restarted(&pool("")), run.rebooted(&pool(""))] {
        assert_eq!(
            next.events().iter().map(|event| event.count).sum::<u32>(),
            14
        );
    }
}

#[test]
fn a_new_boot_starts_clean_but_for_what_a_reboot_does_not_clear() {
    let config = pool("clearOnReboot: false, clearAfter: 1h");
    let mut run = Run::new(&config);
    for line in ["pool empty", READ_ONLY, FATAL_PCIE] {
        run.log(line);
    }
    let kept = ["Pool", "HardwareProblem"].map(|kind| run.condition(kind));
    let mut run = run.rebooted(&config);
    assert_eq!(run.problems.logs["kernel"].assignment.cursor, None);
    run.catch_up();
    assert_eq!(run.status("ReadonlyFilesystem"), Some(False));
    assert_eq!(kept.each_ref().map(|old| run.condition(&old.kind)), kept);
    run.wait(3600);
    assert_eq!(
        (run.status("Pool"), run.status("HardwareProblem")),
        (Some(False), Some(True))
    );
}

#[test]
fn the_state_of_another_node_or_of_a_removed_rule_is_not_taken() {
    let mut run = Run::new(&pool(""));
    run.log("pool empty");
    let other = Problems::new(
        &run.plan,
        "other",
        boot("first"),
        Some(run.saved()),
        true,
        run.now,
    );
    assert_eq!((other.conditions().count(), other.outbox.next()), (0, None));
    assert_eq!(run.restarted("{}").status("Pool"), None);
}

#[test]
fn a_changed_condition_is_saved_at_once_and_a_moved_cursor_can_wait() {
    let mut run = Run::new(&pool(""));
    let unsaved = ["harmless", "pool empty", "pool empty again"].map(|line| {
        run.problems.unsaved = Unsaved::Nothing;
        run.log(line);
        run.problems.unsaved
    });
    assert_eq!(
        unsaved,
        [Unsaved::Progress, Unsaved::Condition, Unsaved::Progress]
    );
}

#[test]
fn with_no_state_file_the_nodes_condition_of_this_boot_is_taken_over() {
    let mut run = Run::new(PLUGIN);
    let node = node_with("Storage", "True", "Slow", "exit 1", "first");
    run.problems.adopt(&node, run.now);
    assert_eq!(run.exits("Slow", "Storage", &[1]), [Some(True)]);
    assert_eq!(run.condition("Storage").transition, Now::at(500).wall);
    assert_eq!(run.events(), []);
    assert_eq!(run.exits("Slow", "Storage", &[0]), [Some(False)]);
}

#[test]
fn only_a_success_before_the_node_is_read_keeps_its_condition_from_being_taken_over() {
    let cases: [(&[usize], _); 3] = [(&[1], True), (&[2], True), (&[0, 1], False)];
    for (codes, expected) in cases {
        let mut run = Run::new(PLUGIN);
        run.exits("Slow", "Storage", codes);
        let node = node_with("Storage", "True", "Slow", "exit 1", "first");
        run.problems.adopt(&node, run.now);
        assert_eq!(run.status("Storage"), Some(expected), "{codes:?}");
    }
}

#[test]
fn a_condition_of_an_earlier_boot_or_another_program_is_not_taken_over() {
    for boot_id in ["earlier", ""] {
        let mut run = Run::new(&pool(""));
        run.problems
            .adopt(&node_with("Pool", "True", "Empty", "", boot_id), run.now);
        assert_eq!(run.status("Pool"), Some(False), "{boot_id:?}");
    }
}

#[test]
fn a_recovery_that_the_node_has_not_heard_of_is_not_undone() {
    let config = pool("clearPattern: refilled");
    let mut run = Run::new(&config);
    run.log("pool empty");
    run.log("refilled");
    let mut restarted = run.restarted(&config);
    restarted.catch_up();
    for mut run in [run, restarted] {
        run.problems
            .adopt(&node_with("Pool", "True", "Empty", "", "first"), run.now);
        assert_eq!(run.status("Pool"), Some(False));
    }
}

#[test]
fn a_hardware_fault_outlasts_a_reboot_that_wiped_the_state_and_logged_a_lesser_one() {
    let mut run = Run::new("{}");
    run.proves = false;
    run.backlog(900, &FATAL_PCIE.replace("Fatal", "Non-Fatal"));
    let node = node_with(
        "HardwareProblem",
        "True",
        "PcieErrorUncorrected",
        FATAL_PCIE,
        "earlier",
    );
    run.problems.adopt(&node, run.now);
    let condition = run.condition("HardwareProblem");
    assert_eq!(
        (condition.status, condition.transition),
        (True, Now::at(500).wall)
    );
}

#[test]
fn a_condition_that_was_taken_over_is_not_cleared_by_another_devices_recovery() {
    let mut run = Run::new("{}");
    let node = node_with(
        "ReadonlyFilesystem",
        "True",
        "FilesystemIsReadOnly",
        READ_ONLY,
        "first",
    );
    run.problems.adopt(&node, run.now);
    let statuses = ["vdc", "vda1"].map(|device| {
        run.log(&format!(
            "EXT4-fs ({device}): mounted filesystem with ordered data mode"
        ));
        run.status("ReadonlyFilesystem").unwrap()
    });
    assert_eq!(statuses, [True, False]);
}

#[test]
fn only_a_line_about_the_same_device_keeps_the_nodes_condition_from_being_taken_over() {
    let (mounted, read_only) = ("mounted filesystem", "Remounting filesystem read-only");
    for (device, line, status) in [
        ("vdc", mounted, True),
        ("dm-1", mounted, True),
        ("vdc", read_only, True),
        ("dm-10", mounted, False),
    ] {
        let message = format!("EXT4-fs (dm-10): {read_only}");
        let node = node_with(
            "ReadonlyFilesystem",
            "True",
            "FilesystemIsReadOnly",
            &message,
            "first",
        );
        for is_backlog in [true, false] {
            let mut run = Run::new("{}");
            run.proves = false;
            if is_backlog {
                run.backlog(900, &format!("EXT4-fs ({device}): {line}"));
            }
            run.problems.adopt(&node, run.now);
            run.log(&format!("EXT4-fs ({device}): {line}"));
            assert_eq!(
                run.status("ReadonlyFilesystem"),
                Some(status),
                "{device}: {line}"
            );
        }
    }
}

#[test]
fn a_state_file_of_version_1_is_read_and_written_as_ever() {
    let saved = Saved::parse(VERSION_1).unwrap();
    let file: serde_json::Value = serde_json::from_slice(VERSION_1).unwrap();
    assert_eq!(serde_json::to_value(&saved).unwrap(), file);

    let config = format!("{}\n{PLUGIN}", pool("count: 2, within: 1h"));
    let mut run = Run::start(&config, "first", Some(saved), Now::at(1010));
    assert_eq!(run.reasons(), ["Empty", "FilesystemIsReadOnly", "Slow"]);
    assert_eq!(run.problems.rechecks().count(), 1);
    assert_eq!(
        run.problems.logs["kernel"]
            .assignment
            .cursor
            .unwrap()
            .position,
        2
    );
    // The first record keeps its event's name and adds to its count, and the incident is still open.
    run.log("pool empty");
    run.log(READ_ONLY);
    let ids: Vec<_> = run.events().iter().map(|event| event.id).collect();
    assert_eq!(json!(ids), json!([file["events"][0]["id"]]));
    for kind in ["Pool", "ReadonlyFilesystem", "Storage"] {
        assert_eq!(run.status(kind), Some(True), "{kind}");
    }
}

#[test]
fn a_state_file_of_a_later_version_is_refused_by_its_number() {
    let error = Saved::parse(br#"{"version": 2, "shape": "new"}"#).unwrap_err();
    assert_eq!(error, "it has format 2, and this release reads 1");
}

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_state_file_that_is_cut_short_is_refused(length in 0..VERSION_1.len() - 1) {
        prop_assert!(Saved::parse(&VERSION_1[..length]).is_err());
    }

    #[test]
    fn restarts_change_no_condition_and_no_event(
        steps in prop::collection::vec((0..3_usize, 10..400_u64, any::<bool>()), 1..20),
    ) {
        let config = pool("count: 2, within: 5m, clearAfter: 6m, clearPattern: refilled");
        let history = |restarts: bool| {
            let mut run = Run::new(&config);
            let mut history = Vec::new();
            for (line, pause, restart) in &steps {
                if restarts && *restart {
                    run = run.restarted(&config);
                    run.catch_up();
                    run.wait(pause - 10);
                } else {
                    run.wait(*pause);
                }
                run.log(["pool empty", "pool empty", "refilled"][*line]);
                history.push((run.status("Pool"), run.events()));
            }
            history
        };
        prop_assert_eq!(history(true), history(false));
    }
}
