//! What pods, problems and the Node do for each other.

use serde_json::json;

use super::*;
use crate::{
    host::fixture::Fixture,
    model::{
        finding::{Attribution, ContainerRef, Finding, Match, Verdict},
        record::{Cursor, LogPosition},
    },
    pods::{decode, sources},
};

fn started(config: &str) -> State {
    let plan = crate::plan::of_text(config);
    let context = RunContext {
        node_name: "node-a".to_owned(),
        boot: Boot {
            id: "first".to_owned(),
            began: Now::at(0).wall,
            ..Boot::default()
        },
        reads_cluster: true,
        sends_events: true,
    };
    State::new(plan.unwrap().into(), context, None, Now::at(1000))
}

/// Steps at each deadline up to this second, and at no other moment.
fn wait_until(state: &mut State, second: u64) {
    while let Some(due) = state.next_deadline().filter(|due| due.as_secs() <= second) {
        let now = Now::at(due.as_secs());
        state.step(Input::Tick, now);
        state.take_save(now);
        assert_ne!(state.next_deadline(), Some(due));
    }
}

fn finding(state: &State, reason: &str, verdict: Verdict) -> Finding {
    let rule = state.plan.rules.iter().find(|rule| rule.reason == reason);
    Finding::new(&rule.unwrap().id, verdict, Attribution::NODE, "it happened")
}

/// The kernel log's backlog, which ends at `position`.
fn backlog(position: u64, findings: Vec<Finding>) -> Input {
    let cursor = Cursor {
        position,
        ..Cursor::default()
    };
    let position = LogPosition {
        cursor,
        time: Duration::ZERO,
        arrival: Arrival::Backlog {
            age: Duration::ZERO,
        },
    };
    Input::Log(LogBatch {
        log: "kernel".into(),
        matches: (findings
            .into_iter()
            .map(|finding| Match { finding, position }))
        .collect(),
        cursor: Some(cursor),
        caught_up: true,
        ..LogBatch::default()
    })
}

fn node(ready: &str) -> Input {
    let node = json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}});
    Input::Node(Some(Arc::new(serde_json::from_value(node).unwrap())))
}

fn listed_pod() -> Input {
    let pod = json!({"metadata": {"namespace": "shop", "name": "api", "uid": "u"}});
    Input::Pods(PodInput::ApiListed {
        pods: vec![decode(&pod.to_string()).unwrap()],
        undecodable: Vec::new(),
    })
}

#[test]
fn backlog_about_a_pod_waits_for_the_first_list_and_keeps_its_cursor_behind_it() {
    for (list_comes, place) in [(true, "in pod shop/api"), (false, "in the pod with UID u")] {
        let mut state = started("{}");
        let mut kill = finding(&state, "OOMKilling", Verdict::Raised);
        kill.subject.container = Some(ContainerRef {
            pod_uid: "u".to_owned(),
            container_id: None,
        });
        state.step(backlog(1, vec![kill]), Now::at(1000));
        state.step(backlog(2, Vec::new()), Now::at(1001));
        assert_eq!(
            (
                state.problems.outbox.next(),
                state.problems.logs["kernel"].assignment.cursor
            ),
            (None, None)
        );

        if list_comes {
            state.step(listed_pod(), Now::at(1001));
        } else {
            wait_until(&mut state, 1002);
        }
        assert!(
            state
                .problems
                .outbox
                .next()
                .unwrap()
                .message
                .contains(place)
        );
        assert_eq!(
            state.problems.logs["kernel"]
                .assignment
                .cursor
                .unwrap()
                .position,
            2
        );
    }
}

#[test]
fn no_condition_is_offered_before_the_node_and_the_backlog_are_read() {
    let mut state = started("pods: {api: false}");
    state.step(node("True"), Now::at(1000));
    assert!(state.desired().conditions.is_none() && !state.is_ready());
    state.step(backlog(1, Vec::new()), Now::at(1000));
    assert!(state.desired().conditions.is_some() && state.is_ready());
}

#[test]
fn progress_is_saved_once_a_second_and_a_condition_or_a_stop_at_once() {
    let mut state = started("pods: {api: false}");
    let hung = finding(&state, "TaskHung", Verdict::Raised);
    let steps = [
        (1000, backlog(1, Vec::new()), true),
        (1000, backlog(2, Vec::new()), false),
        (1001, Input::Tick, true),
        (1001, backlog(3, vec![hung]), true),
        (1001, backlog(4, Vec::new()), false),
        (1001, Input::Stopping, true),
        (1001, Input::Tick, false),
    ];
    for (at, (second, input, expected)) in steps.into_iter().enumerate() {
        state.step(input, Now::at(second));
        let saved = state.take_save(Now::at(second));
        assert_eq!(saved.is_some(), expected, "step {at}");
    }
}

#[tokio::test]
async fn a_missing_mirror_needs_a_healthy_kubelet_by_our_check_or_else_by_the_node() {
    let manifest = "{apiVersion: v1, kind: Pod, metadata: {name: demo}, \
                    spec: {hostNetwork: true, containers: [{name: c, image: a}]}}";
    let host = Fixture::with(&[("/pods/demo.yaml", &format!("---\n{manifest}"))]);
    for (check, ready, is_raised) in [
        (Verdict::Ok, "False", true),
        (Verdict::Unknown, "True", false),
        (Verdict::NotApplicable, "True", true),
        (Verdict::NotApplicable, "False", false),
    ] {
        let mut state = started("pods: {manifests: /pods}");
        for input in [
            Input::Pods(
                sources::look_once(&state.plan.settings.pods, "node-a", &host.host)
                    .await
                    .unwrap()
                    .remove(0),
            ),
            Input::Polled(Poll {
                findings: vec![finding(&state, "KubeletUnhealthy", check)],
                ..Poll::default()
            }),
            node(ready),
            listed_pod(),
        ] {
            state.step(input, Now::at(1000));
        }
        let raised = [1119, 1120].map(|second| {
            wait_until(&mut state, second);
            state
                .conditions()
                .any(|shown| shown.reason == "MirrorPodMissing")
        });
        assert_eq!(raised, [false, is_raised], "{check:?}, Ready={ready}");
    }
}

#[test]
fn a_kubelet_that_is_not_found_is_absent_unless_one_has_registered_the_node() {
    for (version, is_expected) in [("", false), ("v1.34.1", true)] {
        let mut state = started("{}");
        let findings = vec![finding(&state, "KubeletUnhealthy", Verdict::NotApplicable)];
        let node = json!({"status": {"nodeInfo": {"kubeletVersion": version}}});
        state.step(
            Input::Node(Some(Arc::new(serde_json::from_value(node).unwrap()))),
            Now::at(1000),
        );
        state.step(
            Input::Polled(Poll {
                findings,
                lacks_kubelet: true,
                ..Poll::default()
            }),
            Now::at(1000),
        );
        assert_eq!(
            state.problems.status("KubeletUnhealthy"),
            is_expected.then_some(Status::Unknown)
        );
    }
}

#[test]
fn what_a_check_has_seen_outlasts_a_restart_and_not_a_reboot() {
    let mut state = started("{}");
    let seen = vec!["default route".to_owned()];
    state.step(
        Input::Polled(Poll {
            marks: seen.into_iter().map(|mark| (mark, true)).collect(),
            ..Poll::default()
        }),
        Now::at(1001),
    );
    let saved = state.take_save(Now::at(1001));
    for (id, is_kept) in [("first", true), ("second", false)] {
        let boot = Boot {
            id: id.to_owned(),
            ..state.boot.clone()
        };
        let context = RunContext {
            node_name: "node-a".to_owned(),
            boot,
            reads_cluster: false,
            sends_events: false,
        };
        let next = State::new(state.plan.clone(), context, saved.clone(), Now::at(1002));
        assert_eq!(next.seen_this_boot.contains("default route"), is_kept);
    }
}

#[test]
fn a_poll_that_is_taken_without_a_step_would_have_changed_nothing() {
    use Verdict::{NotApplicable, Ok, Raised, Unknown};
    let results = [Ok, Raised, Unknown, NotApplicable].map(|verdict| (verdict, false));
    let results = [&results[..], &[(Ok, false); 3], &[(NotApplicable, true)]].concat();
    let (mut state, mut chance) = (started("{}"), fastrand::Rng::with_seed(1));
    state.step(node("True"), Now::at(1000));
    wait_until(&mut state, 1010);
    let mut spared = 0;
    for second in 1010..1310 {
        let (verdict, lacks_kubelet) = results[chance.usize(..results.len())];
        let poll = Input::Polled(Poll {
            findings: vec![finding(&state, "KubeletUnhealthy", verdict)],
            lacks_kubelet,
            ..Poll::default()
        });
        wait_until(&mut state, second);
        let before = state
            .take_if_known(&poll, Now::at(second))
            .then(|| format!("{state:?}"));
        state.step(poll, Now::at(second));
        if let Some(before) = before {
            assert_eq!(format!("{state:?}"), before);
            spared += 1;
        }
    }
    assert!(spared > 50, "{spared}");
}
