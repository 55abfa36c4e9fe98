//! Other writers change the Node's taints at the worst moments, and neither side loses anything.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use super::{CLOSED, CONTINUOUS, SIGNAL, TAINT, assert_held, gate, tainted_node, wait_for_words};
use crate::support::{Agent, Node, Proxy, Value, items, json, wait_until};

const OTHER: &str = "example.com/other";

/// An agent at rest behind a proxy, whose gate has `keys` and waits for the signal.
fn behind_proxy(node: &Node, keys: &str) -> (Agent, Proxy) {
    let agent = Agent::new(node, &gate(&format!("{SIGNAL}, {keys}")));
    let proxy = Proxy::before(&agent, node);
    let agent = agent.started();
    wait_for_words(node, CLOSED, "the Node has no condition Signal");
    (agent, proxy)
}

/// Has another writer change the taints between the agent's read and its next write of them.
fn overtake(proxy: &Proxy, node: &Node, edit: fn(&mut Vec<Value>)) {
    let node = Node::unregistered(&node.cluster, &node.name);
    proxy.on_next_taint_write(move || {
        node.edit_taints(edit);
        None
    });
}

fn patches(agent: &Agent, code: u16) -> Option<f64> {
    agent.metric(&format!(
        r#"nodevigil_api_requests_total{{verb="patch",code="{code}"}}"#
    ))
}

#[test]
fn a_taint_that_another_remover_takes_first_does_not_come_back() {
    let node = Node::new();
    node.edit_taints(|taints| {
        taints.extend([OTHER, TAINT].map(|key| json!({"key": key, "effect": "NoExecute"})));
    });
    let (agent, proxy) = behind_proxy(&node, "");
    overtake(&proxy, &node, |taints| drop(taints.remove(0)));
    node.set_condition("Signal", "True");
    node.wait_for_no_taint(TAINT);
    assert!(node.taints().is_empty());
    assert_eq!(patches(&agent, 422), Some(1.0));
}

#[test]
fn after_a_422_and_a_409_only_our_taint_is_gone() {
    let node = tainted_node();
    let (agent, proxy) = behind_proxy(&node, "");
    overtake(&proxy, &node, |taints| {
        let time = "2026-01-02T03:04:05Z";
        taints.insert(0, json!({"key": "node.kubernetes.io/not-ready", "effect": "NoExecute", "timeAdded": time}));
    });
    proxy.on_next_taint_write(|| Some((409, json!({"message": "the object has been modified"}))));
    node.set_condition("Signal", "True");
    node.wait_for_no_taint(TAINT);
    assert_eq!(node.taints(), ["node.kubernetes.io/not-ready"]);
    assert_eq!(
        node.read()["spec"]["taints"][0]["timeAdded"],
        "2026-01-02T03:04:05Z"
    );
    assert_eq!(
        (patches(&agent, 422), patches(&agent, 409)),
        (Some(1.0), Some(1.0))
    );
    node.wait_for_event("GateOpened");
    assert!(node.events("RequestRefused").is_empty());
}

#[test]
fn adding_to_an_empty_list_keeps_a_taint_that_came_first() {
    let node = Node::new();
    let (_agent, proxy) = behind_proxy(&node, &format!("{CONTINUOUS}, maxNodes: unlimited"));
    overtake(&proxy, &node, |taints| {
        taints.push(json!({"key": OTHER, "effect": "NoSchedule"}));
    });
    node.set_condition("Signal", "False");
    node.wait_for_taint(TAINT);
    assert_eq!(node.taints(), [OTHER, TAINT]);
}

#[test]
fn a_taint_that_another_writer_adds_first_is_not_recorded_as_ours() {
    let node = Node::new();
    node.taint(OTHER);
    let (_agent, proxy) = behind_proxy(&node, &format!("{CONTINUOUS}, maxNodes: unlimited"));
    overtake(&proxy, &node, |taints| {
        taints.push(json!({"key": TAINT, "effect": "NoSchedule"}));
    });
    node.set_condition("Signal", "False");
    assert_held(&node, "Waiting");
    assert_eq!(node.taints(), [OTHER, TAINT]);
    assert_eq!(node.annotation("nodevigil.io/taints"), None);
}

#[test]
fn a_write_that_is_accepted_and_undone_is_reported_and_tried_again() {
    let node = tainted_node();
    let (_agent, proxy) = behind_proxy(&node, "");
    for _ in 0..3 {
        let node = Node::unregistered(&node.cluster, &node.name);
        proxy.on_next_taint_write(move || Some((200, node.read())));
    }
    node.set_condition("Signal", "True");
    let event = node.wait_for_event("RequestRefused");
    assert!(
        event["message"].to_string().contains("has no effect"),
        "{event}"
    );
    node.wait_for_no_taint(TAINT);
}

#[test]
fn a_taint_that_comes_late_or_returns_is_removed_each_time() {
    let node = Node::new();
    node.set_condition("Signal", "True");
    let mut agent = Agent::new(&node, &gate(&format!("{SIGNAL}, rearmOnReboot: true"))).started();
    wait_for_words(&node, CLOSED, "Open");
    for _ in 0..2 {
        node.taint(TAINT);
        node.wait_for_no_taint(TAINT);
    }
    // The Node now says that this boot is dealt with, which must not keep a taint on it.
    assert!(node.annotation("nodevigil.io/armed-boot-id").is_some());
    assert!(agent.stop().success());
    node.taint(TAINT);
    agent.start();
    node.wait_for_no_taint(TAINT);
}

#[test]
fn nothing_is_decided_on_what_was_seen_before_an_outage() {
    let node = tainted_node();
    let pod = node.pod("cni").label("app", "cni").create();
    pod.set_ready(true);
    let agent = Agent::new(
        &node,
        &gate("requires: [{pod: {namespace: default, selector: app=cni}}, {file: /up}]"),
    );
    let proxy = Proxy::before(&agent, &node);
    let agent = agent.started();
    let states = || {
        items(&agent.get("/gates")[0]["requirements"])
            .into_iter()
            .map(|it| it["state"].clone())
    };
    wait_until("the pod to count", || states().eq(["met", "unmet"]));
    proxy.fail_with(503);
    wait_until("the pod to be unknown", || {
        states().eq(["unknown", "unmet"])
    });
    pod.set_ready(false);
    agent.host.write("/up", "");
    wait_until("the file to count", || states().eq(["unknown", "met"]));
    proxy.heal();
    assert_held(&node, "is not Ready");
}

#[test]
fn a_second_writer_in_a_tight_loop_loses_nothing_in_200_rounds() {
    let node = Node::new();
    let _agent = Agent::new(
        &node,
        &gate(&format!("{CONTINUOUS}, maxNodes: unlimited, {SIGNAL}")),
    )
    .started();
    let is_over = AtomicBool::new(false);
    // It keeps its three latest taints, and puts each first or last so that ours keeps moving.
    let second_writer = || {
        let mut kept = Vec::<Value>::new();
        for turn in (0..).take_while(|_| !is_over.load(Relaxed)) {
            let new = json!({"key": format!("example.com/turn-{turn}"), "effect": "NoSchedule"});
            let old = (kept.len() == 3).then(|| kept[0].clone());
            node.edit_taints(|taints| {
                let theirs = taints.iter().filter(|taint| taint["key"] != TAINT);
                assert!(
                    theirs.count() == kept.len() && kept.iter().all(|taint| taints.contains(taint)),
                    "{taints:?}"
                );
                taints.retain(|taint| Some(taint) != old.as_ref());
                taints.insert(if turn % 2 == 0 { 0 } else { taints.len() }, new.clone());
            });
            kept.retain(|taint| Some(taint) != old.as_ref());
            kept.push(new);
        }
        kept.len()
    };
    thread::scope(|scope| {
        let writer = scope.spawn(second_writer);
        let rounds = scope.spawn(|| {
            for round in 0..200 {
                let closes = round % 2 == 0;
                node.set_condition("Signal", if closes { "False" } else { "True" });
                wait_until("the taint to follow", || node.has_taint(TAINT) == closes);
            }
        });
        let rounds = rounds.join();
        is_over.store(true, Relaxed);
        assert_eq!((writer.join().unwrap(), node.taints().len()), (3, 3));
        rounds.unwrap();
    });
}

#[test]
fn a_fight_over_the_taint_is_slowed_down_and_told_and_the_taint_goes_at_its_end() {
    let node = super::tainted_node();
    node.set_condition("Signal", "True");
    let _agent = Agent::new(&node, &gate(&format!("stableFor: 0s, {SIGNAL}"))).started();
    let mut rounds = 0;
    while node.events("GateContested").is_empty() {
        node.wait_for_no_taint(TAINT);
        node.taint(TAINT);
        rounds += 1;
        assert!(rounds < 8, "the agent does not back off");
    }
    node.wait_for_no_taint(TAINT);
}
