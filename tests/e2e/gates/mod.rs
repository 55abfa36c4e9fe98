//! Gates on a real API server, under the RBAC and the admission policy that we ship.

mod cleanup;
mod examples;
mod life;
mod races;
mod readiness_rules;
mod requirements;
mod slots;

use crate::support::{Agent, Node, Value, items, json, text, wait_for};

/// The taint key and the condition of the gate `g`.
const TAINT: &str = "example.com/not-ready";
const CLOSED: &str = "GateGClosed";
/// Another program's condition, by which a test moves a gate at once.
const SIGNAL: &str = "requires: [{condition: {type: Signal, status: True}}]";
/// With no delay either way.
const CONTINUOUS: &str = "mode: continuous, failingFor: 0s, stableFor: 0s";

/// A config with the gate `g`, which has these keys beside its name and taint.
fn gate(keys: &str) -> String {
    format!("gates:\n- {{name: g, taint: {{key: {TAINT}}}, {keys}}}\n")
}

fn tainted_node() -> Node {
    let node = Node::new();
    node.taint(TAINT);
    node
}

/// Waits until the reason or the message of the Node's condition holds `part`.
#[track_caller]
fn wait_for_words(node: &Node, kind: &str, part: &str) -> Value {
    wait_for(&format!("{kind} to say {part:?}"), || {
        let condition = node.condition(kind);
        (condition["reason"] == part || text(&condition["message"]).contains(part))
            .then_some(condition)
    })
}

/// Waits until the gate `g` says `part`, and asserts that its taint is still there.
#[track_caller]
fn assert_held(node: &Node, part: &str) {
    let condition = wait_for_words(node, CLOSED, part);
    assert!(node.has_taint(TAINT), "{condition}");
}

fn has_taint_in(node: &Value, key: &str) -> bool {
    items(&node["spec"]["taints"])
        .iter()
        .any(|taint| taint["key"] == key)
}

/// Writes the Node's CSINode, as the kubelet does when drivers register.
fn register_drivers(node: &Node, drivers: &[(&str, Option<u32>)]) {
    let drivers: Vec<_> = (drivers.iter())
        .map(|(name, limit)| json!({"name": name, "nodeID": "i-1", "allocatable": limit.map(|count| json!({"count": count}))}))
        .collect();
    let (api, path) = (&node.cluster.api, "/apis/storage.k8s.io/v1/csinodes");
    // A driver's entry cannot be edited.
    api.request("DELETE", &format!("{path}/{}", node.name), &Value::Null);
    api.create(
        path,
        &json!({"metadata": {"name": node.name}, "spec": {"drivers": drivers}}),
    );
}

/// A new boot ID, on a machine that has been up for no time.
fn reboot(agent: &mut Agent) {
    agent.kill();
    agent.host.new_boot_id();
    agent.host.write("/proc/uptime", "0.00 0.00\n");
    agent.start();
}
