//! The cap on how many nodes a continuous gate taints at once.

use std::collections::BTreeSet;

use super::{CONTINUOUS, SIGNAL, has_taint_in, wait_for_words};
use crate::support::{Agent, Cluster, Node, Signal, Value, json, text, wait_until};

/// Nodes whose agents share one gate. Its name is its own, since the slots are the cluster's.
struct Fleet {
    gate: &'static str,
    nodes: Vec<Node>,
    agents: Vec<Agent>,
}

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/nodevigil/leases";

fn config(name: &str, key: &str, cap: &str) -> String {
    format!("gates:\n- {{name: {name}, taint: {{key: {key}}}, {CONTINUOUS}, {SIGNAL}, {cap}}}")
}

impl Fleet {
    fn fail(&self, at: usize) {
        self.nodes[at].set_condition("Signal", "False");
    }

    /// Waits until that node has been refused, and has looked again.
    #[track_caller]
    fn assert_waits(&self, at: usize) {
        self.nodes[at].wait_for_event("GateOutOfSlots");
        self.wait_for_look(at);
        assert!(!self.nodes[at].has_taint(self.gate));
    }

    fn new(gate: &'static str, size: usize, cap: &str) -> Self {
        let config = config(gate, gate, cap);
        let nodes: Vec<_> = (0..size).map(|_| Node::new()).collect();
        let mut agents: Vec<_> = nodes.iter().map(|node| Agent::new(node, &config)).collect();
        for (node, agent) in nodes.iter().zip(&mut agents) {
            node.label("fleet", gate);
            agent.spawn();
        }
        for agent in &mut agents {
            agent.wait_for_route("/readyz");
        }
        Self {
            gate,
            nodes,
            agents,
        }
    }

    /// The first node has the one slot, and the second waits for it.
    fn with_one_waiting(gate: &'static str, cooldown: &str) -> Self {
        let fleet = Self::new(gate, 2, &format!("maxNodes: 1, cooldown: {cooldown}"));
        fleet.nodes[0].set_condition("Signal", "False");
        fleet.nodes[0].wait_for_taint(gate);
        fleet.nodes[1].set_condition("Signal", "False");
        fleet.nodes[1].wait_for_event("GateOutOfSlots");
        fleet
    }

    fn holders(&self) -> Vec<String> {
        let leases = Cluster::shared().api.list(&format!(
            "{LEASES}?labelSelector=nodevigil.io/gate={}",
            self.gate
        ));
        let holders = leases
            .iter()
            .filter_map(|lease| lease["spec"]["holderIdentity"].as_str());
        holders.map(str::to_owned).collect()
    }

    /// Waits until the agent of that node has read the slots from start to end once more.
    fn wait_for_look(&self, at: usize) {
        let looks = || {
            let is_look = |request: &&Value| {
                request["verb"] == "list" && request["objectRef"]["resource"] == "leases"
            };
            self.nodes[at]
                .agent_requests()
                .iter()
                .filter(is_look)
                .count()
        };
        let before = looks();
        wait_until("two more looks at the slots", || looks() >= before + 2);
    }
}

#[test]
fn racing_agents_never_pass_the_cap_and_each_gets_its_turn() {
    let mut fleet = Fleet::new("race", 6, "maxNodes: 2, cooldown: 0s");
    let api = &Cluster::shared().api;
    let nodes = "/api/v1/nodes?labelSelector=fleet=race";
    let start = api.get(nodes)["metadata"]["resourceVersion"].clone();
    // Held still, so that all find the fault at the same moment.
    for (node, agent) in fleet.nodes.iter().zip(&fleet.agents) {
        agent.signal(Signal::SIGSTOP);
        node.set_condition("Signal", "False");
    }
    for agent in &fleet.agents {
        agent.signal(Signal::SIGCONT);
    }
    let mut sick: Vec<_> = fleet.nodes.iter().collect();
    while !sick.is_empty() {
        wait_until("two to be tainted and the rest to have no slot", || {
            let reasons = sick
                .iter()
                .map(|node| node.condition("GateRaceClosed")["reason"].clone());
            let count = |wanted| reasons.clone().filter(|reason| reason == wanted).count();
            count("Waiting") == 2 && count("NoSlot") == sick.len() - 2
        });
        let tainted: Vec<_> = sick.extract_if(.., |node| node.has_taint("race")).collect();
        if sick.len() == 4 {
            fleet.agents.iter_mut().for_each(Agent::kill);
            fleet.agents.iter_mut().for_each(Agent::spawn);
        }
        for node in tainted {
            node.set_condition("Signal", "True");
        }
    }
    wait_until("all slots to be free", || fleet.holders().is_empty());

    fleet.nodes[0].label("last", "write");
    let history = api.watch(&format!("{nodes}&watch=1&resourceVersion={}", text(&start)));
    let (mut tainted, mut most) = (BTreeSet::new(), 0);
    for node in history.take_while(|node| node["metadata"]["labels"]["last"].is_null()) {
        let name = text(&node["metadata"]["name"]).to_owned();
        if has_taint_in(&node, "race") {
            tainted.insert(name);
        } else {
            tainted.remove(&name);
        }
        most = most.max(tainted.len());
    }
    assert_eq!((most, tainted.len()), (2, 0));
}

#[test]
fn a_slot_stays_with_its_node_while_the_agent_is_dead_and_after_its_restart() {
    let mut fleet = Fleet::with_one_waiting("crash", "0s");
    wait_for_words(
        &fleet.nodes[1],
        "GateCrashClosed",
        "no slot is free (maxNodes: 1)",
    );
    fleet.agents[0].kill();
    fleet.wait_for_look(1);
    fleet.agents[0].start();
    wait_until("the gate to be closed", || {
        fleet.agents[0].get("/gates")[0]["reason"] == "Waiting"
    });
    assert_eq!(fleet.holders(), [fleet.nodes[0].name.clone()]);
    assert!(!fleet.nodes[1].has_taint("crash"));

    fleet.agents[0].kill();
    fleet.agents[0].write_config("");
    fleet.agents[0].start();
    fleet.nodes[1].wait_for_taint("crash");
    assert!(!fleet.nodes[0].has_taint("crash"));
    wait_until("the claim to go", || {
        fleet.nodes[0].annotation("nodevigil.io/slots").is_none()
    });
}

#[test]
fn a_deleted_nodes_slot_passes_on_even_if_its_name_is_used_again() {
    let mut fleet = Fleet::with_one_waiting("deleted", "0s");
    fleet.agents[0].kill();
    fleet.nodes[0].delete();
    fleet.nodes[0].create();
    fleet.nodes[1].wait_for_taint("deleted");

    fleet.nodes[0].set_condition("Signal", "False");
    fleet.agents[0].start();
    wait_for_words(&fleet.nodes[0], "GateDeletedClosed", "NoSlot");
    fleet.nodes[1].delete();
    fleet.nodes[0].wait_for_taint("deleted");
    assert_eq!(fleet.holders(), [fleet.nodes[0].name.clone()]);
}

#[test]
fn a_freed_slot_rests_for_the_cooldown() {
    let fleet = Fleet::with_one_waiting("rest", "1h");
    fleet.nodes[0].set_condition("Signal", "True");
    wait_until("the slot to be free", || fleet.holders().is_empty());
    fleet.wait_for_look(1);
    assert!(!fleet.nodes[1].has_taint("rest"));

    let path = "/apis/coordination.k8s.io/v1/namespaces/nodevigil/leases/nodevigil-rest-0";
    let long_ago = json!({"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}});
    Cluster::shared().api.patch(path, &long_ago);
    fleet.nodes[1].wait_for_taint("rest");
    assert_eq!(fleet.holders(), [fleet.nodes[1].name.clone()]);
}

#[test]
fn a_slot_that_was_freed_in_the_future_rests_for_one_cooldown() {
    let fleet = Fleet::with_one_waiting("future", "1s");
    fleet.agents[0].signal(Signal::SIGSTOP);
    let path = "/apis/coordination.k8s.io/v1/namespaces/nodevigil/leases/nodevigil-future-0";
    let freed =
        json!({"spec": {"holderIdentity": null, "renewTime": "2100-01-01T00:00:00.000000Z"}});
    fleet.nodes[0].untaint("future");
    Cluster::shared().api.patch(path, &freed);
    fleet.nodes[1].wait_for_taint("future");
}

#[test]
fn a_node_whose_clock_is_ahead_or_behind_times_a_slot_by_the_api_servers_clock() {
    for (gate, offset) in [("ahead", "+3h"), ("behind", "-3h")] {
        let mut fleet = Fleet::new(gate, 1, "maxNodes: 1, cooldown: 1h");
        let (node, agent) = (&fleet.nodes[0], &mut fleet.agents[0]);
        agent.kill();
        agent.wrapper = ["faketime", "--exclude-monotonic", "-f", offset]
            .map(String::from)
            .into();
        agent.start();
        node.set_condition("Signal", "False");
        node.wait_for_taint(gate);
        node.set_condition("Signal", "True");
        wait_until("the slot to be free", || fleet.holders().is_empty());
        let path =
            format!("/apis/coordination.k8s.io/v1/namespaces/nodevigil/leases/nodevigil-{gate}-0");
        let lease = Cluster::shared().api.get(&path);
        let freed: jiff::Timestamp = text(&lease["spec"]["renewTime"]).parse().unwrap();
        assert_eq!(jiff::Timestamp::now().duration_since(freed).as_hours(), 0);
        node.set_condition("Signal", "False");
        node.wait_for_event("GateOutOfSlots");
    }
}

#[test]
fn deleting_the_leases_frees_no_slot_even_of_a_dead_agent() {
    let mut fleet = Fleet::new("purged", 2, "maxNodes: 1, cooldown: 0s");
    fleet.fail(0);
    fleet.nodes[0].wait_for_taint("purged");
    fleet.agents[0].kill();
    (Cluster::shared().api).delete(&format!("{LEASES}?labelSelector=nodevigil.io/gate=purged"));
    fleet.fail(1);
    fleet.assert_waits(1);
    fleet.nodes[0].set_condition("Signal", "True");
    fleet.agents[0].start();
    fleet.nodes[1].wait_for_taint("purged");
}

#[test]
fn a_cap_that_comes_down_from_unlimited_counts_the_nodes_that_are_tainted() {
    let fleet = Fleet::new("lowered", 4, "maxNodes: unlimited");
    for at in 0..3 {
        fleet.fail(at);
        fleet.nodes[at].wait_for_taint("lowered");
    }
    for agent in &fleet.agents {
        agent.write_config(&config("lowered", "lowered", "maxNodes: 2, cooldown: 0s"));
        agent.wait_for_log("reloaded the config");
    }
    wait_until("both slots to be held", || fleet.holders().len() == 2);
    let holder = fleet.holders().remove(0);
    let (repaired, mut rest): (Vec<_>, Vec<_>) =
        fleet.nodes[..3].iter().partition(|it| it.name == holder);
    repaired[0].set_condition("Signal", "True");
    repaired[0].wait_for_no_taint("lowered");
    fleet.fail(3);
    fleet.assert_waits(3);
    rest.remove(0).set_condition("Signal", "True");
    fleet.nodes[3].wait_for_taint("lowered");
}

#[test]
fn a_gate_that_is_renamed_keeps_its_cap() {
    let fleet = Fleet::with_one_waiting("renamed", "0s");
    for at in [1, 0] {
        fleet.agents[at].write_config(&config("newname", "renamed", "maxNodes: 1, cooldown: 0s"));
        fleet.agents[at].wait_for_log("reloaded the config");
        wait_for_words(&fleet.nodes[1], "GateNewnameClosed", "NoSlot");
        fleet.assert_waits(1);
    }
    assert!(fleet.nodes[0].has_taint("renamed"));
    fleet.nodes[0].set_condition("Signal", "True");
    fleet.nodes[1].wait_for_taint("renamed");
}
