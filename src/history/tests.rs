use std::time::Duration;

use serde_json::json;

use super::{Failing, Line, Readiness, Recorder, Sighting, VitalsLog};
use crate::model::{
    node::Node,
    time::{Boot, Now},
    vitals::Vitals,
};

fn recorder() -> Recorder {
    Recorder::new(Boot::default(), Vec::new(), Vec::new(), Now::at(0))
}

fn kill(workload: &str, seconds: u64) -> Sighting<'_> {
    Sighting {
        reason: "OOMKilling",
        time: Now::at(seconds).wall,
        victim: Some(["shop", workload]),
        ..Sighting::default()
    }
}

fn counts(recorder: &mut Recorder) -> Vec<u64> {
    let count = |line| match line {
        Line::Incident(stored) => Some(stored.entry.count),
        _ => None,
    };
    (recorder.take_lines(true).into_iter().filter_map(count)).collect()
}

#[test]
fn kills_fold_by_workload_until_they_pause() {
    let mut recorder = recorder();
    for (workload, seconds) in [
        ("web", 0),
        ("db", 1),
        ("web", 200),
        ("web", 400),
        ("web", 800),
    ] {
        recorder.reported(&kill(workload, seconds), Now::at(seconds));
    }
    assert_eq!(counts(&mut recorder), [3, 1, 1]);
}

#[test]
fn a_count_alone_is_no_reason_to_write() {
    let mut recorder = recorder();
    recorder.reported(&kill("web", 0), Now::at(0));
    assert!(!recorder.take_lines(false).is_empty());
    recorder.reported(&kill("web", 1), Now::at(1));
    assert!(recorder.take_lines(false).is_empty());
    assert_eq!(counts(&mut recorder), [2]);
}

#[test]
fn only_the_last_seven_days_count_as_repeats() {
    let (mut recorder, mut numbers) = (recorder(), Vec::new());
    for day in [0, 1, 6, 9, 30] {
        let now = Now::at(day * 24 * 3600);
        let seen = Sighting {
            reason: "TaskHung",
            condition: Some("KernelDeadlock"),
            time: now.wall,
            ..Sighting::default()
        };
        recorder.opened(&seen, now);
        numbers.push(recorder.nth("TaskHung"));
        recorder.ended(0, now.wall, false, now);
    }
    assert_eq!(numbers, [1, 2, 3, 2, 1]);
}

#[test]
fn vitals_are_saved_when_they_turn_bad_and_when_they_recover() {
    let mut log = VitalsLog::new(&[], "boot", Now::at(0));
    let saves = [(0, 1), (15, 5), (30, 80), (45, 90), (60, 0), (75, 0)].map(|(seconds, share)| {
        let vitals = Vitals {
            io_pressure: Some(share),
            ..Vitals::default()
        };
        (log.push(vitals, "boot", Duration::from_secs(seconds))).is_some()
    });
    assert_eq!(saves, [false, false, true, false, true, false]);
}

/// The Node is NotReady from 1000 s to 1100 s. `failing` fails in that span of seconds.
fn explanation(failing: Option<(Failing, u64, u64)>, blind_checks: &[&str]) -> String {
    explanation_among(&[], failing, blind_checks)
}

fn explanation_among(
    entries: &[super::Entry],
    failing: Option<(Failing, u64, u64)>,
    blind_checks: &[&str],
) -> String {
    let (mut readiness, mut outage) = (Readiness::new(None, Now::at(0)), None);
    for seconds in (0..=1100).step_by(10) {
        let fails = |what| {
            (
                what,
                failing.is_some_and(|it| it.0 == what && (it.1..it.2).contains(&seconds)),
            )
        };
        let all = [Failing::Kubelet, Failing::Runtime, Failing::ApiLink];
        readiness.note(all.map(fails), Duration::from_secs(seconds));
        let (status, since) = match seconds {
            ..1000 => ("True", 0),
            1000..1100 => ("Unknown", 1000),
            _ => ("True", 1100),
        };
        let ready =
            json!({"type": "Ready", "status": status, "lastTransitionTime": Now::at(since).wall});
        let node: Node =
            serde_json::from_value(json!({"status": {"conditions": [ready]}})).unwrap();
        outage = readiness.observe(&node, &Boot::default(), Now::at(seconds));
    }
    let vitals = VitalsLog::new(&[], "", Now::at(0));
    let account = readiness.account(
        &outage.unwrap(),
        entries.iter(),
        &vitals,
        blind_checks,
        Now::at(1100),
    );
    let (span, cause) = account.message.split_once("UTC: ").unwrap();
    assert!(
        span.starts_with("the node was NotReady for 1m40s"),
        "{span}"
    );
    cause.to_owned()
}

#[test]
fn not_ready_names_each_reason_once() {
    let entries = ["A", "B", "A", "C"].map(|reason| super::Entry {
        time: Now::at(1010).wall,
        reason: reason.to_owned(),
        message: "m".to_owned(),
        ..super::Entry::default()
    });
    assert_eq!(explanation_among(&entries, None, &[]), "A: m; B: m; C: m");
}

#[test]
fn not_ready_names_what_failed_in_it_and_nothing_that_was_long_over() {
    let nothing = "the agent saw nothing wrong on the node";
    for (failing, cause) in [
        (None, nothing),
        (Some((Failing::Kubelet, 100, 200)), nothing),
        (Some((Failing::Kubelet, 950, 1090)), "the kubelet was down"),
        (
            Some((Failing::Runtime, 950, 1090)),
            "the container runtime was hung or down",
        ),
        (
            Some((Failing::ApiLink, 960, 1090)),
            "the API server was out of reach for 2m10s",
        ),
    ] {
        assert_eq!(explanation(failing, &[]), cause);
    }
}

#[test]
fn an_agent_that_could_not_look_does_not_say_that_nothing_was_wrong() {
    assert!(explanation(None, &["kubelet"]).starts_with("the cause is not known"));
}
