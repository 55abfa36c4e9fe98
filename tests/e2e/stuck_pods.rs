//! Pods that outlive their deletion deadline, as the API shows them.

use crate::support::{Agent, Node, Pod, Value, json, text};

const REASON: &str = "PodStuckTerminating";

fn delete_within(node: &Node, pod: &Pod, seconds: u32) {
    (node.cluster.api).delete(&format!("{}?gracePeriodSeconds={seconds}", pod.path()));
}

#[test]
fn a_pod_that_runs_past_its_deadline_is_one_event_with_no_wait_for_the_interval() {
    let node = Node::new();
    let running = |name| {
        let mut pod = node.pod(name).deployment(name);
        pod.object["metadata"]["finalizers"] = json!(["example.com/hold"]);
        let pod = pod.create();
        pod.set_container_id(name);
        pod
    };
    let [slow, held, stuck, next] = ["slow", "held", "stuck", "next"].map(running);
    let agent = Agent::new(&node, "checks: {stuckPods: {threshold: 1s, interval: 1h}}").started();
    agent.wait_for_metric(r#"nodevigil_detector_up{detector="stuckPods"}"#, 1);
    assert!(
        agent
            .metric(r#"nodevigil_check_duration_seconds{detector="stuckPods"}"#)
            .unwrap()
            > 0.0
    );

    let stopped = json!({"running": Value::Null, "terminated": {"exitCode": 0}});
    held.patch_status(
        &json!({"containerStatuses": [{"name": "main", "image": "app:1", "state": stopped}]}),
    );
    for (pod, seconds) in [(&slow, 3600), (&held, 1), (&stuck, 1)] {
        delete_within(&node, pod, seconds);
    }
    let message = stuck.wait_for_event(REASON)["message"].take();
    let place = format!(
        "in container main of pod default/{} (Deployment/stuck)",
        stuck.name()
    );
    assert!(text(&message).contains(&place), "{message}");
    delete_within(&node, &next, 1);
    next.wait_for_event(REASON);
    assert_eq!(
        agent.metric(r#"problem_counter{reason="PodStuckTerminating"}"#),
        Some(2.0)
    );
    assert_eq!(
        [&slow, &held, &stuck].map(|pod| pod.events(REASON).len()),
        [0, 0, 1]
    );
}
