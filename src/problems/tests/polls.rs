use super::*;
use crate::model::{input::Timing, rule::Counting};

const EVENT_ONLY: &str = "plugins: [{reason: Slow, command: [x]}]";

#[test]
fn only_enough_failures_in_a_row_raise_and_one_success_clears() {
    let mut run = Run::new(PLUGIN);
    run.wait(2);
    let expected = [Unknown, False, False, False, True, True, False];
    assert_eq!(
        run.exits("Slow", "Storage", &[1, 0, 1, 1, 1, 1, 0]),
        expected.map(Some)
    );
    assert_eq!(run.reasons(), ["Slow"]);
}

#[test]
fn status_and_message_follow_each_sample() {
    let mut run = Run::new(&PLUGIN.replace("failures: 3", "failures: 1"));
    run.poll("Slow", Verdict::Raised, "eth1 is down");
    let first = run.condition("Storage");
    run.poll("Slow", Verdict::Raised, "eth1 is still down");
    let second = run.condition("Storage");
    assert_eq!(
        (&*second.message, second.transition),
        ("eth1 is still down", first.transition)
    );
    run.poll("Slow", Verdict::Ok, "eth1 is up");
    let third = run.condition("Storage");
    assert_eq!((third.status, &*third.reason), (False, "NoProblem"));
}

#[test]
fn a_check_that_cannot_look_is_unknown_and_its_incident_goes_on() {
    let mut run = Run::new(PLUGIN);
    run.exits("Slow", "Storage", &[1, 1, 1]);
    assert_eq!(run.exits("Slow", "Storage", &[2]), [Some(Unknown)]);
    assert_eq!(run.problems.detectors()["plugin/Slow"], Some("exit 2"));
    assert_eq!(run.exits("Slow", "Storage", &[1]), [Some(True)]);
    assert_eq!(run.condition("Storage").transition, run.now.wall);
    assert_eq!(run.problems.detectors()["plugin/Slow"], None);
    assert_eq!(run.reasons(), ["Slow"]);
}

#[test]
fn rules_that_share_a_condition_do_not_overwrite_each_other() {
    let mut run = Run::new(
        "plugins: [{reason: A, condition: Storage, command: [x]},
                   {reason: B, condition: Storage, command: [x]},
                   {reason: Fine, condition: Storage, command: [x]}]",
    );
    run.poll("A", Verdict::Raised, "a");
    run.poll("B", Verdict::Raised, "b");
    let first = run.condition("Storage");
    assert_eq!((&*first.reason, &*first.message), ("B", "b; also A: a"));
    for _ in 0..3 {
        for (reason, verdict) in [
            ("Fine", Verdict::Ok),
            ("A", Verdict::Raised),
            ("B", Verdict::Raised),
        ] {
            run.poll(reason, verdict, &reason.to_lowercase());
            assert_eq!(run.condition("Storage"), first);
        }
    }
    assert_eq!(run.reasons(), ["A", "B"]);
}

#[test]
fn a_check_that_does_not_apply_leaves_no_condition_and_no_detector() {
    let mut run = Run::new(PLUGIN);
    run.exits("Slow", "Storage", &[1, 1, 1]);
    run.poll("Slow", Verdict::NotApplicable, "");
    assert_eq!(
        (run.status("Storage"), run.problems.status("Storage")),
        (None, None)
    );
    assert!(!run.problems.detectors().contains_key("plugin/Slow"));
    assert!(!run.problems.undecided().contains(&"Storage".to_owned()));
}

#[test]
fn without_a_condition_each_run_of_failures_is_one_event() {
    let mut run = Run::new(EVENT_ONLY);
    run.exits("Slow", "", &[1, 1, 0, 1, 2, 1]);
    assert_eq!(run.reasons(), ["Slow", "Slow"]);
}

#[test]
fn a_plugin_that_prints_nothing_is_named_in_the_message() {
    let mut run = Run::new(EVENT_ONLY);
    run.poll("Slow", Verdict::Raised, "");
    assert_eq!(
        run.events()[0].message,
        "plugin/Slow failed and printed nothing"
    );
}

#[test]
fn each_subject_is_an_incident_and_one_that_is_left_out_has_recovered() {
    let mut run = Run::new("{}");
    let refused = |run: &Run, file| {
        run.finding("ManifestRefused", Verdict::Raised, file)
            .about(file)
    };
    run.take(&[refused(&run, "a.yaml")]);
    run.take(&[refused(&run, "a.yaml"), refused(&run, "b.yaml")]);
    assert_eq!(
        run.condition("StaticPodProblem").message,
        "b.yaml; also ManifestRefused: a.yaml"
    );
    run.take(&[refused(&run, "a.yaml")]);
    assert_eq!(run.condition("StaticPodProblem").message, "a.yaml");
    assert_eq!(run.counted("ManifestRefused"), 2);
}

#[test]
fn a_failure_needs_as_many_proofs_in_a_row_to_become_a_condition() {
    let mut run = Run::new(PLUGIN);
    run.poll("Slow", Verdict::Ok, "");
    let statuses = [false, false, false, true, true, true, false].map(|proven| {
        let mut finding = run.finding("Slow", Verdict::Raised, "stalled");
        if !proven {
            finding.attribution = Attribution::UNVERIFIED;
        }
        run.take(&[finding]);
        run.status("Storage").unwrap()
    });
    assert_eq!(statuses, [False, False, False, False, False, True, False]);
    assert_eq!(run.counted("Slow"), 2);
}

#[test]
fn an_operator_cannot_clear_what_a_check_still_finds() {
    let mut run = Run::new(PLUGIN);
    run.exits("Slow", "Storage", &[1, 1, 1]);
    run.problems.clear("Storage", run.now);
    assert_eq!(run.status("Storage"), Some(True));
    let refusal = run.events().pop().unwrap();
    assert_eq!(refusal.reason, "AnnotationIgnored");
    assert!(refusal.message.ends_with("since its check still fails"));
}

#[test]
fn a_rule_that_counts_changes_describes_each_and_keeps_its_first_message() {
    let mut run = Run::new(&PLUGIN.replace("failures: 3", "failures: 1"));
    for rule in &mut run.plan.rules {
        rule.counting = Counting::OnChange { message_too: false };
    }
    run.problems.configure(&run.plan, run.now);
    run.poll("Slow", Verdict::Ok, "fine");
    run.poll("Slow", Verdict::Raised, "\"sda\" is slow");
    run.poll("Slow", Verdict::Raised, "slower");
    assert_eq!(run.condition("Storage").message, "\"sda\" is slow");
    run.poll("Slow", Verdict::Ok, "fine");

    let events = run.events();
    let told: Vec<_> = events
        .iter()
        .map(|event| (event.warning, &*event.message))
        .collect();
    assert_eq!(
        told,
        [
            (
                true,
                r#"Node condition Storage is now: True, reason: Slow, message: "\"sda\" is slow""#
            ),
            (
                false,
                r#"Node condition Storage is now: False, reason: NoProblem, message: "no problem is seen""#
            ),
        ]
    );
    assert_eq!(run.counted("Slow"), 1);
}

#[test]
fn each_subject_needs_its_own_failures_in_a_row() {
    let mut run = Run::new(PLUGIN);
    let mut poll = |disks: &[&str]| {
        let full = |disk: &&str| run.finding("Slow", Verdict::Raised, disk).about(*disk);
        run.take(&disks.iter().map(full).collect::<Vec<_>>());
        run.counted("Slow")
    };
    let (one, both) = (&["a"][..], &["a", "b"][..]);
    assert_eq!(
        [one, one, one, both, both, one, both, both, both].map(&mut poll),
        [0, 0, 1, 1, 1, 1, 1, 1, 2]
    );
}

#[test]
fn a_message_with_many_long_causes_still_names_every_reason() {
    let plugins = ["A", "B", "C", "D", "E", "F"];
    let config = plugins.map(|it| format!("{{reason: {it}, condition: Storage, command: [x]}}"));
    let mut run = Run::new(&format!("plugins: [{}]", config.join(", ")));
    for reason in plugins {
        run.poll(reason, Verdict::Raised, &reason.to_lowercase().repeat(900));
    }
    let message = run.condition("Storage").message;
    for part in ["; also E: e", "; also D: d", "; also C: c"] {
        assert!(message.contains(part), "{message}");
    }
    assert!(
        message.starts_with("fff") && message.ends_with("; also 2 more: B, A"),
        "{message}"
    );
}

#[test]
fn a_figure_just_below_its_threshold_keeps_a_problem_over_a_restart_and_raises_none() {
    let config = PLUGIN.replace("failures: 3", "failures: 1");
    let mut run = Run::new(&config);
    let near = Finding {
        keeps_problem: true,
        ..run.finding("Slow", Verdict::Ok, "89%")
    };
    run.take(std::slice::from_ref(&near));
    assert_eq!(run.status("Storage"), Some(False));
    run.poll("Slow", Verdict::Raised, "91%");
    assert_eq!(run.reasons(), ["Slow"]);
    let mut run = run.restarted(&config);
    run.take(&[near]);
    assert_eq!(run.status("Storage"), Some(True));
    run.poll("Slow", Verdict::Raised, "91%");
    run.poll("Slow", Verdict::Ok, "80%");
    assert_eq!(
        (run.status("Storage"), run.reasons()),
        (Some(False), vec![])
    );
}

#[test]
fn runs_before_their_time_do_not_shorten_the_configured_failures() {
    let mut run = Run::new(PLUGIN);
    run.poll("Slow", Verdict::Ok, "");
    for _ in 0..5 {
        let failure = [run.finding("Slow", Verdict::Raised, "down")];
        (run.problems).take_timed_poll(&failure, Timing::Early, &Pods::default(), run.now);
    }
    assert_eq!(
        run.exits("Slow", "Storage", &[1, 1]),
        [Some(False), Some(True)]
    );
}

#[test]
fn a_full_disk_is_an_event_at_once_and_a_condition_after_evictions_time_unless_the_config_says_when()
 {
    for (tuning, first_event, first_true) in
        [("", 1, 30), ("failures: 4", 4, 4), ("interval: 1s", 3, 3)]
    {
        let mut run = Run::new(&format!("checks: {{diskSpace: {{{tuning}}}}}"));
        let mut firsts = (None, None);
        for runs in 1..=30 {
            run.poll("DiskSpaceLow", Verdict::Raised, "/ is 100% full");
            let is_true = run.status("ResourceExhausted") == Some(True);
            firsts.0 = firsts.0.or((!run.events().is_empty()).then_some(runs));
            firsts.1 = firsts.1.or(is_true.then_some(runs));
        }
        assert_eq!(firsts, (Some(first_event), Some(first_true)), "{tuning}");
    }
}
