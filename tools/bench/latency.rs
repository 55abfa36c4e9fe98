//! How soon the Node shows a change. Each time ends when a watch on the Node reports it.

use std::{
    thread,
    time::{Duration, Instant},
};

use crate::{
    GATE, TAINT,
    support::{Agent, Node, Value, items, json},
};

const SAMPLES: usize = 50;
/// An agent's writes of conditions are paced once a burst is spent, so each gives only this many.
const SAMPLES_PER_AGENT: usize = 10;

pub fn run() {
    report("A write to the Node, with no agent", bare_write());
    report("Log line to condition", log_to_condition());
    report(
        "Pod Ready to taint gone, with the pod's write",
        ready_to_untainted(),
    );
}

/// Times from the start of `cause` until the Node shows the `effect`.
pub fn time(node: &Node, cause: impl FnOnce(), effect: impl Fn(&Value) -> bool) -> Duration {
    let mut watch = node.watch();
    watch.find(|node| !effect(node)).unwrap();
    // Each sample finds the agent and the server idle.
    thread::sleep(Duration::from_millis(100));
    let start = Instant::now();
    cause();
    watch.find(effect).unwrap();
    start.elapsed()
}

fn time_until_true(node: &Node, condition: &str, cause: impl FnOnce()) -> Duration {
    time(node, cause, |node| {
        Node::condition_in(node, condition)["status"] == "True"
    })
}

fn bare_write() -> Vec<Duration> {
    let node = Node::new();
    let sample = |_| {
        node.set_condition("Fault", "False");
        time_until_true(&node, "Fault", || node.set_condition("Fault", "True"))
    };
    (0..SAMPLES).map(sample).collect()
}

fn log_to_condition() -> Vec<Duration> {
    let faults: Vec<_> = (0..SAMPLES_PER_AGENT)
        .map(|n| format!("Fault{n}"))
        .collect();
    let rule = |name| json!({"reason": name, "condition": name, "pattern": format!("{name} seen")});
    let rules: Value = faults.iter().map(rule).collect();
    let config = format!("logs: [{{name: bench, kernel: true, rules: {rules}}}]");
    let mut samples = Vec::new();
    while samples.len() < SAMPLES {
        let node = Node::new();
        let agent = Agent::new(&node, &config).started();
        for fault in &faults {
            node.wait_for_condition(fault, "False");
            let log = || agent.kmsg.log(format!("{fault} seen"));
            samples.push(time_until_true(&node, fault, log));
        }
    }
    samples
}

fn ready_to_untainted() -> Vec<Duration> {
    let node = Node::new();
    let pod = node.cni_pod().create();
    let agent = Agent::new(&node, GATE).started();
    let sample = |_| {
        pod.set_ready(false);
        agent.wait_for_metric("nodevigil_gate_requirement_met", 0);
        node.taint(TAINT);
        let is_untainted = |node: &Value| items(&node["spec"]["taints"]).is_empty();
        time(&node, || pod.set_ready(true), is_untainted)
    };
    (0..SAMPLES).map(sample).collect()
}

fn report(what: &str, mut samples: Vec<Duration>) {
    samples.sort();
    let millis = |percent: usize| samples[samples.len() * percent / 100].as_secs_f64() * 1e3;
    println!(
        "{what:<46} median {:5.1} ms   90% {:5.1} ms",
        millis(50),
        millis(90)
    );
}
