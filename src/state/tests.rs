//! What pods, problems and the Node do for each other.

use std::path::Path;

use serde_json::json;

use super::*;
use crate::{
    config,
    host::fixture::Fixture,
    model::{
        finding::{ContainerRef, Finding, Match, Verdict},
        record::{Cursor, LogPosition},
    },
    pods::{decode, sources},
};

fn started(config: &str) -> State {
    let plan = config::parse(config, Path::new("test"), &config::Context::default());
    let context = RunContext {
        node_name: "node-a".to_owned(),
        boot: Boot {
            id: "first".to_owned(),
            began: Now::at(0).wall,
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
    Finding::new(&rule.unwrap().id, verdict, "it happened")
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
                state.problems.logs["kernel"].cursor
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
        assert_eq!(state.problems.logs["kernel"].cursor.unwrap().position, 2);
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
        (1000, backlog(1, Vec::new()), Some(true)),
        (1000, backlog(2, Vec::new()), None),
        (1001, Input::Tick, Some(false)),
        (1001, backlog(3, vec![hung]), Some(true)),
        (1001, backlog(4, Vec::new()), None),
        (1001, Input::Stopping, Some(false)),
        (1001, Input::Tick, None),
    ];
    for (at, (second, input, expected)) in steps.into_iter().enumerate() {
        state.step(input, Now::at(second));
        let saved = state.take_save(Now::at(second));
        assert_eq!(saved.map(|(_, condition)| condition), expected, "step {at}");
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
                sources::look_once(&state.plan.pods, "node-a", &host.host)
                    .await
                    .unwrap()
                    .remove(0),
            ),
            Input::Polled(vec![finding(&state, "KubeletUnhealthy", check)]),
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
        let mut absent = finding(&state, "KubeletUnhealthy", Verdict::NotApplicable);
        absent.subject.key = NO_KUBELET.to_owned();
        let node = json!({"status": {"nodeInfo": {"kubeletVersion": version}}});
        state.step(
            Input::Node(Some(Arc::new(serde_json::from_value(node).unwrap()))),
            Now::at(1000),
        );
        state.step(Input::Polled(vec![absent]), Now::at(1000));
        let check = Task::Check(Check::Kubelet {
            address: None,
            registered: is_expected,
        });
        assert!(state.probes().iter().any(|probe| probe.task == check));
    }
}
