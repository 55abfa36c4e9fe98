//! A gate through problems, restarts, reboots, reloads and an operator's orders.

use std::time::{Duration, Instant};

use super::{
    CLOSED, CONTINUOUS, SIGNAL, TAINT, assert_held, gate, has_taint_in, reboot, tainted_node,
    wait_for_words,
};
use crate::support::{Agent, Node, json, text, wait_until};

const RECORD: &str = "nodevigil.io/taints";

#[test]
fn a_continuous_gate_adds_on_true_holds_on_unknown_and_removes_on_false() {
    let node = Node::new();
    let requires = "requires: [{condition: {type: DiskReadonly, status: False}}]";
    let _agent = Agent::new(
        &node,
        &gate(&format!("{CONTINUOUS}, maxNodes: unlimited, {requires}")),
    )
    .started();
    let mut versions = node.watch();
    node.set_condition("DiskReadonly", "True");
    let first_tainted = versions.find(|node| has_taint_in(node, TAINT)).unwrap();
    assert_eq!(
        first_tainted["metadata"]["annotations"][RECORD],
        format!("{TAINT}:NoSchedule")
    );
    assert_eq!(node.wait_for_event("GateClosed")["type"], "Warning");

    node.set_condition("DiskReadonly", "Unknown");
    assert_held(&node, "DiskReadonly is Unknown");
    node.set_condition("DiskReadonly", "False");
    let first_untainted = versions.find(|node| !has_taint_in(node, TAINT)).unwrap();
    assert!(first_untainted["metadata"]["annotations"][RECORD].is_null());
}

#[test]
fn a_detected_problem_keeps_its_taint_through_a_crash() {
    let node = Node::new();
    let requires = "requires: [{condition: {type: KernelDeadlock, status: False}}]";
    let mut agent = Agent::new(
        &node,
        &gate(&format!("{CONTINUOUS}, maxNodes: unlimited, {requires}")),
    )
    .started();
    agent.hang_containerd();
    assert_held(&node, "Waiting");
    let mut versions = node.watch();
    agent.kill();
    // With its state lost too, the agent has only the Node to go by.
    std::fs::remove_dir_all(agent.file("state")).unwrap();
    agent.start();
    node.annotate("nodevigil.io/clear", "KernelDeadlock");
    let is_ordered = |node: &serde_json::Value| {
        node["metadata"]["annotations"]["nodevigil.io/clear"].is_string()
    };
    let first = versions
        .find(|node| is_ordered(node) || !has_taint_in(node, TAINT))
        .unwrap();
    assert!(has_taint_in(&first, TAINT), "{first}");
    node.wait_for_no_taint(TAINT);
}

#[test]
fn a_continuous_gate_follows_a_pod_that_crashes_and_recovers() {
    let node = tainted_node();
    let pod = node.pod("cni").label("app", "cni").create();
    let config = gate(&format!(
        "{CONTINUOUS}, maxNodes: unlimited, requires: [{{pod: {{namespace: default, selector: app=cni}}}}]"
    ));
    let _agent = Agent::new(&node, &config).started();
    for ready in [true, false, true] {
        pod.set_ready(ready);
        wait_until("the taint to follow the pod", || {
            node.has_taint(TAINT) != ready
        });
    }
}

#[test]
fn a_reboot_taints_again_though_the_pod_still_reads_ready() {
    let node = Node::new();
    let pod = node.pod("cni").label("app", "cni").create();
    let ready_since = |seconds| {
        let since = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(seconds);
        pod.patch_status(&json!({"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": since}]}));
    };
    ready_since(-60);
    let config =
        gate("rearmOnReboot: true, requires: [{pod: {namespace: default, selector: app=cni}}]");
    let mut agent = Agent::new(&node, &config).started();
    wait_for_words(&node, CLOSED, "Open");
    agent.restart();
    assert_eq!(agent.get("/gates")[0]["reason"], "Open");

    reboot(&mut agent);
    node.wait_for_taint(TAINT);
    assert_held(&node, "has not turned Ready since the node booted");
    // The API keeps whole seconds, and this boot is less than one old.
    ready_since(1);
    node.wait_for_no_taint(TAINT);
    assert_eq!(node.annotation(RECORD), None);
}

#[test]
fn the_taint_stays_for_stable_for_after_the_last_requirement_holds() {
    let node = tainted_node();
    node.pod("cni").label("app", "cni").create().set_ready(true);
    let mut probed = Agent::standalone("");
    let requires = format!(
        "requires: [{{pod: {{namespace: default, selector: app=cni}}}}, {{http: '{}/healthz'}}]",
        probed.port.url()
    );
    let _agent = Agent::new(&node, &gate(&format!("{requires}, stableFor: 2s"))).started();
    assert_held(&node, "Connection refused");
    let before = Instant::now();
    probed.start();
    node.wait_for_no_taint(TAINT);
    assert!(before.elapsed() >= Duration::from_secs(2));
}

#[test]
fn our_taint_goes_with_its_gate_or_its_label_and_one_from_registration_stays() {
    let node = Node::new();
    node.taint("example.com/registered");
    node.label("pool", "blue");
    node.set_condition("Signal", "False");
    let config =
        gate(&format!(
            "{CONTINUOUS}, maxNodes: unlimited, {SIGNAL}, nodeSelector: pool=blue"
        )) + &format!("- {{name: other, taint: {{key: example.com/registered}}, {SIGNAL}}}");
    let mut agent = Agent::new(&node, &config).started();
    node.wait_for_taint(TAINT);
    node.label("pool", "green");
    node.wait_for_no_taint(TAINT);
    wait_until("its condition to go", || node.condition(CLOSED).is_null());

    node.label("pool", "blue");
    node.wait_for_taint(TAINT);
    agent.write_config("");
    node.wait_for_no_taint(TAINT);

    agent.write_config(&config);
    node.wait_for_taint(TAINT);
    agent.kill();
    agent.write_config("");
    agent.start();
    node.wait_for_no_taint(TAINT);
    wait_until("the conditions to go", || {
        node.condition("GateOtherClosed").is_null()
    });
    assert_eq!(node.taints(), ["example.com/registered"]);
    assert_eq!(node.annotation(RECORD), None);
}

#[test]
fn an_operators_override_opens_and_closes_a_gate_and_shows() {
    let node = tainted_node();
    node.set_condition("Signal", "False");
    let _agent = Agent::new(&node, &gate(SIGNAL)).started();
    let order = |value| node.annotate("nodevigil.io/override", value);
    order("g=ajar");
    node.wait_for_event("AnnotationIgnored");
    assert_held(&node, "Waiting");
    order("g=open");
    wait_for_words(&node, CLOSED, "held open by the annotation");
    assert!(!node.has_taint(TAINT));

    node.set_condition("Signal", "True");
    order("g=closed");
    assert_held(&node, "held closed by the annotation");
    node.patch(&json!({"metadata": {"annotations": {"nodevigil.io/override": null}}}));
    node.wait_for_no_taint(TAINT);
}

#[test]
fn the_timeouts_clock_survives_a_restart_with_no_state() {
    let node = tainted_node();
    let config = gate(&format!("{SIGNAL}, timeout: {{after: 1h, action: open}}"));
    let mut agent = Agent::new(&node, &config).started();
    let mut restart_after_waiting = |minutes| {
        assert_held(&node, "Waiting");
        agent.kill();
        std::fs::remove_dir_all(agent.file("state")).ok();
        let since = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(minutes);
        node.patch_status(&json!({"conditions": [{"type": CLOSED, "lastTransitionTime": since}]}));
        agent.start();
        wait_until("the Node to be known", || {
            agent.get("/gates")[0]["open"].is_boolean()
        });
        agent.metric("nodevigil_gate_wait_seconds").unwrap()
    };
    assert!(restart_after_waiting(30) > 1790.0);
    restart_after_waiting(61);
    node.wait_for_no_taint(TAINT);
    node.wait_for_event("GateTimedOut");
    let opened = node.wait_for_event("GateOpened");
    assert!(text(&opened["message"]).contains("after 1h"), "{opened}");
}

#[test]
fn a_timeout_that_warns_leaves_the_taint() {
    let node = tainted_node();
    let agent = Agent::new(
        &node,
        &gate(&format!("{SIGNAL}, timeout: {{after: 200ms}}")),
    )
    .started();
    let event = node.wait_for_event("GateTimedOut");
    assert!(
        text(&event["message"]).contains("the Node has no condition Signal"),
        "{event}"
    );
    assert_held(&node, "TimedOut");
    assert_eq!(agent.metric("nodevigil_gate_timed_out"), Some(1.0));
}

#[test]
fn a_dry_run_tells_what_it_would_do_and_changes_no_taint() {
    let node = Node::new();
    node.taint("example.com/registered");
    node.set_condition("Signal", "False");
    let config = gate(&format!(
        "{CONTINUOUS}, maxNodes: 1, {SIGNAL}, dryRun: true"
    )) + "- {name: other, taint: {key: example.com/registered}, requires: [{file: /proc/uptime}], dryRun: true}";
    let mut agent = Agent::new(&node, &config).started();
    for reason in ["GateClosed", "GateOpened"] {
        let event = node.wait_for_event(reason);
        assert!(text(&event["message"]).starts_with("dry run: "), "{event}");
    }
    assert!(agent.stop().success());
    assert_eq!(node.taints(), ["example.com/registered"]);
    assert!(
        node.agent_requests()
            .iter()
            .all(|request| request["objectRef"]["resource"] != "leases")
    );
}
