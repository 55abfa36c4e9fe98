//! Many agents' real gates, cap and patches against a model of the API server, under seeded faults.
//!
//! Each read, and the sending and the landing of each write, is a step of its own, so that all else
//! can happen in between. A write lands even if its agent has died.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    leases::{Action, Lease, Look},
    tainted::TaintedNode,
};
use crate::{
    cluster::taints,
    gates::{Facts, Gates},
    model::{
        gate::Gate,
        node::{Node, Taint},
        slot::{Slot, SlotRequest},
        time::{Boot, Now},
    },
};

const NODES: usize = 8;
const KEY: &str = "example.com/sick";
/// The API server gives a write up after this many seconds.
const LONGEST_WRITE: u64 = 34;
const UNLIMITED: usize = usize::MAX;
const CAPS: [usize; 4] = [1, 2, 3, UNLIMITED];
const NAMES: [&str; 2] = ["old", "new"];

struct Agent {
    gates: Gates,
    cap: usize,
    /// The highest cap that any agent or write has had since this one took its slot.
    ceiling: usize,
    /// Whether, since it listed the Leases for its grant, one was deleted or a write without one landed.
    lost_lease: bool,
    view: Option<Node>,
    look: Option<(SlotRequest, Look)>,
    open: Vec<(String, SlotRequest)>,
    is_writing: [bool; 2],
}

/// The places in [`Agent::is_writing`].
const NODE_WRITE: usize = 0;
const LEASE_WRITE: usize = 1;

struct Write {
    node: usize,
    kind: usize,
    /// Whether the process that sent it still waits for it.
    is_awaited: bool,
    lands_at: u64,
    body: Value,
    /// For one that adds the taint: its agent's cap, ceiling and `lost_lease`.
    adds: Option<(usize, usize, bool)>,
}

struct Fleet {
    random: Rng,
    seconds: u64,
    version: u64,
    nodes: Vec<Option<Value>>,
    leases: BTreeMap<String, Value>,
    agents: Vec<Option<Agent>>,
    writes: Vec<Write>,
    /// The places in [`NAMES`] and [`CAPS`] of the config that is being rolled out.
    config: (usize, usize),
    configs: Vec<Vec<Gate>>,
    /// Each node's clock is this many hours ahead.
    skews: Vec<u64>,
    /// A cap that a write without its Lease has passed, and the second by which that must be undone.
    excess: Option<(usize, u64)>,
    seen: BTreeMap<&'static str, u32>,
}

impl Fleet {
    fn new(seed: u64, configs: Vec<Vec<Gate>>) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut fleet = Self {
            seconds: 0,
            version: 0,
            nodes: vec![None; NODES],
            leases: BTreeMap::new(),
            agents: (0..NODES).map(|_| None).collect(),
            writes: Vec::new(),
            config: (0, random.usize(..CAPS.len())),
            configs,
            skews: (0..NODES).map(|_| random.u64(..48)).collect(),
            excess: None,
            seen: BTreeMap::new(),
            random,
        };
        for at in 0..NODES {
            fleet.create_node(at);
            fleet.start(at);
        }
        fleet
    }

    fn note(&mut self, what: &'static str) {
        *self.seen.entry(what).or_default() += 1;
    }

    fn store_node(&mut self, at: usize, mut node: Value) {
        self.version += 1;
        node["metadata"]["resourceVersion"] = self.version.to_string().into();
        self.nodes[at] = Some(node);
    }

    fn create_node(&mut self, at: usize) {
        let metadata = json!({"name": at.to_string(), "uid": format!("uid-{}", self.version)});
        self.store_node(at, json!({"metadata": metadata, "spec": {}}));
    }

    fn set_healthy(&mut self, at: usize, is_healthy: bool) {
        if let Some(mut node) = self.nodes[at].clone() {
            let status = if is_healthy { "True" } else { "False" };
            node["status"] = json!({"conditions": [{"type": "Signal", "status": status}]});
            self.store_node(at, node);
        }
    }

    fn node(&self, at: usize) -> Option<Node> {
        Some(serde::Deserialize::deserialize(self.nodes[at].as_ref()?).unwrap())
    }

    fn tainted(&self) -> usize {
        let nodes = self.nodes.iter().flatten();
        nodes
            .filter(|node| node["spec"]["taints"][0]["key"] == KEY)
            .count()
    }

    fn kill(&mut self, at: usize) {
        self.agents[at] = None;
        for write in self.writes.iter_mut().filter(|write| write.node == at) {
            write.is_awaited = false;
        }
    }

    fn start(&mut self, at: usize) {
        self.kill(at);
        self.agents[at] = Some(Agent {
            gates: Gates::default(),
            cap: 0,
            ceiling: 0,
            lost_lease: false,
            view: self.node(at),
            look: None,
            open: Vec::new(),
            is_writing: [false; 2],
        });
        self.reload(at);
    }

    fn reload(&mut self, at: usize) {
        let (name, cap) = self.config;
        if let Some(agent) = &mut self.agents[at] {
            agent
                .gates
                .configure(&self.configs[name * CAPS.len() + cap]);
            agent.cap = CAPS[cap];
        }
        for agent in self.agents.iter_mut().flatten() {
            agent.ceiling = agent.ceiling.max(CAPS[cap]);
        }
        for (_, ceiling, _) in self
            .writes
            .iter_mut()
            .filter_map(|write| write.adds.as_mut())
        {
            *ceiling = CAPS[cap].max(*ceiling);
        }
        self.excess.take_if(|(limit, _)| CAPS[cap] > *limit);
        self.decide(at);
    }

    /// The highest cap that is in use anywhere.
    fn ceiling(&self) -> usize {
        let of_writes = self.writes.iter().filter_map(|write| Some(write.adds?.0));
        let of_agents = self.agents.iter().flatten().map(|agent| agent.cap);
        of_agents.chain(of_writes).max().unwrap_or(0)
    }

    fn decide(&mut self, at: usize) {
        let Some(agent) = &mut self.agents[at] else {
            return;
        };
        let now = Now {
            wall: Now::at(self.seconds + 3600 * self.skews[at]).wall,
            uptime: Duration::from_secs(self.seconds),
        };
        let facts = Facts {
            node: agent.view.as_ref(),
            pods: None,
            drivers: None,
            own_condition: &|_| None,
        };
        let before = agent.gates.cap.requests.clone();
        agent.gates.step(facts, &Boot::default(), now);
        if agent.gates.cap.requests != before {
            agent.open = agent.gates.cap.requests.clone().into_iter().collect();
        }
    }

    fn watch(&mut self, at: usize) {
        let node = self.node(at);
        if let Some(agent) = self.agents[at].as_mut().filter(|agent| agent.view != node) {
            agent.view = node;
            self.decide(at);
        }
    }

    fn send(&mut self, node: usize, kind: usize, body: Value, adds: Option<(usize, usize, bool)>) {
        let is_slow = kind == NODE_WRITE && adds.is_some() || self.random.u8(..16) == 0;
        let delay = self.random.u64(..=LONGEST_WRITE) * u64::from(is_slow && self.random.bool());
        // The bound of a minute is for a server that takes the undoing write at once.
        let lands_at = self.seconds + delay * u64::from(self.excess.is_none());
        self.writes.push(Write {
            node,
            kind,
            is_awaited: true,
            lands_at,
            body,
            adds,
        });
        self.agents[node].as_mut().unwrap().is_writing[kind] = true;
    }

    /// As `cluster::writer` does.
    fn write_node(&mut self, at: usize) {
        let Some(agent) = self.agents[at]
            .as_mut()
            .filter(|it| !it.is_writing[NODE_WRITE])
        else {
            return;
        };
        let change = &agent.gates.change;
        if (change.granted_until).is_some_and(|until| until.as_secs() < self.seconds) {
            agent.gates.cap.expire_grants();
            self.note("a grant has expired");
            return self.decide(at);
        }
        let adds = (!change.add.is_empty()).then_some((agent.cap, agent.ceiling, agent.lost_lease));
        if let Some(patch) = agent.view.as_ref().and_then(|it| taints::patch(it, change)) {
            self.send(at, NODE_WRITE, patch, adds);
        }
    }

    /// One request of `cluster::slots`.
    fn serve_slots(&mut self, at: usize) {
        let (ceiling, now) = (self.ceiling(), Now::at(self.seconds).wall);
        let Some(agent) = self.agents[at]
            .as_mut()
            .filter(|it| !it.is_writing[LEASE_WRITE])
        else {
            return;
        };
        let Some((request, mut look)) = agent.look.take() else {
            if let Some((gate, request)) = agent.open.first().cloned() {
                let leases = self.leases.values().map(serde::Deserialize::deserialize);
                let leases = leases.collect::<Result<_, _>>().unwrap();
                let look = Look {
                    gate,
                    node_name: at.to_string(),
                    leases,
                    now,
                    tainted: None,
                    nodes: None,
                };
                agent.open.rotate_left(1);
                if agent.gates.change.add.is_empty() {
                    (agent.ceiling, agent.lost_lease) = (ceiling, false);
                }
                agent.look = Some((request, look));
            }
            return;
        };
        let (slot, write) = match look.decide(&request, &mut self.random) {
            Action::Count(taint) => {
                look.tainted = Some(self.list_tainted(taint));
                return self.agents[at].as_mut().unwrap().look = Some((request, look));
            }
            Action::CountNodes => unreachable!("every cap here is a number"),
            Action::Answer(slot) => (Some(slot), None),
            Action::Take(lease, claim) => (
                None,
                Some(lease.written(Some((&look.node_name, claim)), now)),
            ),
            Action::Free(leases) => match leases.first() {
                Some(lease) => (None, Some(lease.written(None, now))),
                None => (Some(Slot::Freed), None),
            },
            Action::Wait { check_holders, .. } => {
                let gone = check_holders
                    .iter()
                    .find(|lease| self.has_lost_its_node(lease));
                (
                    Some(Slot::AllTaken),
                    gone.map(|lease| lease.written(None, now)),
                )
            }
        };
        if let Some(lease) = write {
            self.send(at, LEASE_WRITE, lease, None);
        }
        if let Some(slot) = slot {
            let agent = self.agents[at].as_mut().unwrap();
            let asked = (look.gate, request);
            agent
                .open
                .retain(|open| slot == Slot::AllTaken || *open != asked);
            (agent.gates.cap).answer(asked.0, &asked.1, slot, Duration::from_secs(self.seconds));
            self.decide(at);
        }
    }

    fn list_tainted(&self, taint: &Taint) -> Vec<TaintedNode> {
        let nodes = (0..NODES).filter_map(|at| self.node(at));
        nodes
            .filter_map(|node| TaintedNode::of(&node, taint))
            .collect()
    }

    fn has_lost_its_node(&self, lease: &Lease) -> bool {
        let node = self.node(lease.holder().unwrap().parse().unwrap());
        node.is_none_or(|node| !lease.is_held_by(&node.metadata.uid))
    }

    fn land(&mut self, at: usize) {
        let is_due = |write: &Write| write.node == at && write.lands_at <= self.seconds;
        let Some(place) = self.writes.iter().position(is_due) else {
            return;
        };
        let mut write = self.writes.remove(place);
        if write.kind == LEASE_WRITE {
            let name = write.body["metadata"]["name"].as_str().unwrap().to_owned();
            let stored = self
                .leases
                .get(&name)
                .map(|it| &it["metadata"]["resourceVersion"]);
            if stored.unwrap_or(&json!("")) == &write.body["metadata"]["resourceVersion"] {
                self.version += 1;
                write.body["metadata"]["resourceVersion"] = self.version.to_string().into();
                self.leases.insert(name, write.body);
            }
        } else if let Some(node) = self.nodes[at]
            .clone()
            .and_then(|it| patched(it, &write.body))
        {
            self.store_node(at, node);
            if let Some((_, ceiling, lost_lease)) = write.adds {
                self.check_new_taint(ceiling, lost_lease);
            }
        } else if write.adds.is_some() {
            self.note("a late taint has been fenced off");
        }
        if let Some(agent) = self.agents[at].as_mut().filter(|_| write.is_awaited) {
            agent.is_writing[write.kind] = false;
            self.watch(at);
        }
    }

    /// The invariant.
    fn check_new_taint(&mut self, ceiling: usize, lost_lease: bool) {
        self.note("a taint has been added");
        if lost_lease {
            // No count so far has seen this write, so the excess may show only when others land.
            self.excuse_open_grants();
        }
        let tainted = self.tainted();
        if tainted > ceiling {
            assert!(
                lost_lease,
                "{tainted} nodes are tainted under a cap of {ceiling}"
            );
            self.note("a write without its Lease has passed the cap");
            self.excess = Some((ceiling, self.seconds + 60));
        }
    }

    fn delete_leases(&mut self) {
        let all = self.random.bool();
        self.leases.retain(|_, _| !all && self.random.bool());
        self.excuse_open_grants();
    }

    fn excuse_open_grants(&mut self) {
        for agent in self.agents.iter_mut().flatten() {
            agent.lost_lease = true;
        }
        for (.., lost_lease) in self
            .writes
            .iter_mut()
            .filter_map(|write| write.adds.as_mut())
        {
            *lost_lease = true;
        }
    }

    fn fault(&mut self) {
        let at = self.random.usize(..NODES);
        match self.random.u8(..20) {
            0..6 => self.set_healthy(at, false),
            6..9 => self.set_healthy(at, true),
            9..11 => self.delete_leases(),
            11 => {
                self.config = (
                    self.random.usize(..NAMES.len()),
                    self.random.usize(..CAPS.len()),
                );
            }
            12 => (0..NODES).for_each(|at| self.reload(at)),
            13 => self.reload(at),
            14 => self.kill(at),
            15..18 => self.start(at),
            18 if self.nodes[at].is_some() && self.random.bool() => self.nodes[at] = None,
            _ => self.create_node(at),
        }
    }

    /// Every agent gets several turns, in any order.
    fn pass_second(&mut self) {
        self.seconds += 1;
        for at in 0..NODES {
            let deadline = self.agents[at]
                .as_ref()
                .and_then(|it| it.gates.next_deadline());
            if deadline.is_some_and(|at| at.as_secs() <= self.seconds) {
                self.decide(at);
            }
        }
        for _ in 0..NODES * 5 {
            let at = self.random.usize(..NODES);
            match self.random.u8(..4) {
                0 => self.watch(at),
                1 => self.write_node(at),
                2 => self.serve_slots(at),
                _ => self.land(at),
            }
        }
        if let Some((limit, due)) = self.excess {
            // Only a Node's own agent may write it, so the time runs while all are alive.
            if self.agents.iter().any(Option::is_none) {
                self.excess = Some((limit, self.seconds + 60));
            } else if self.tainted() <= limit {
                self.excess = None;
                self.note("an excess has been undone");
            } else {
                assert!(
                    self.seconds < due,
                    "the cap of {limit} has been passed for a minute"
                );
            }
        }
    }

    /// With the faults over, the cap fills up, and then all is given back.
    fn check_recovery(&mut self) {
        for is_healthy in [false, true] {
            for at in 0..NODES {
                if self.nodes[at].is_none() {
                    self.create_node(at);
                }
                self.set_healthy(at, is_healthy);
                self.start(at);
            }
            let wanted = CAPS[self.config.1].min(NODES);
            let is_done = |fleet: &Self| {
                let is_bare = |at| {
                    fleet.node(at).is_some_and(|it| {
                        it.metadata.annotations.is_empty() && it.metadata.labels.is_empty()
                    })
                };
                if is_healthy {
                    fleet.tainted() == 0 && (0..NODES).all(is_bare)
                } else {
                    fleet.tainted() >= wanted
                }
            };
            let due = self.seconds + 300;
            while !is_done(self) {
                assert!(
                    self.seconds < due,
                    "stuck with {} tainted: {:#?}",
                    self.tainted(),
                    self.leases
                );
                self.pass_second();
            }
        }
    }
}

/// A JSON patch as the API server applies it, where a missing value tests as null.
fn patched(mut node: Value, patch: &Value) -> Option<Value> {
    for step in patch.as_array().unwrap() {
        let (path, value) = (step["path"].as_str().unwrap(), step["value"].clone());
        let (parent, key) = path.rsplit_once('/').unwrap();
        let key = key.replace("~1", "/");
        match step["op"].as_str().unwrap() {
            "test" if node.pointer(path).unwrap_or(&Value::Null) == &value => {}
            "test" => return None,
            op => match (op, node.pointer_mut(parent)?) {
                ("add", Value::Array(taints)) if taints.is_empty() => taints.push(value),
                ("add", Value::Object(map)) => drop(map.insert(key, value)),
                ("remove", Value::Array(taints)) => drop(taints.pop()?),
                ("remove", Value::Object(map)) => drop(map.remove(&key)?),
                _ => return None,
            },
        }
    }
    for part in ["metadata", "spec"] {
        let fields = node[part].as_object_mut().unwrap();
        fields.retain(|_, value| *value != json!({}) && *value != json!([]));
    }
    Some(node)
}

fn configs() -> Vec<Vec<Gate>> {
    let config = |name, cap: usize| {
        let cap = if cap == UNLIMITED {
            "unlimited".to_owned()
        } else {
            cap.to_string()
        };
        let text = format!(
            "gates: [{{name: {name}, taint: {{key: {KEY}}}, mode: continuous, maxNodes: {cap}, \
             failingFor: 0s, stableFor: 0s, cooldown: 2s, requires: [{{condition: {{type: Signal, status: True}}}}]}}]"
        );
        crate::plan::of_text(&*text).unwrap().gates
    };
    NAMES
        .iter()
        .flat_map(|name| CAPS.map(|cap| config(name, cap)))
        .collect()
}

#[test]
fn no_fault_of_leases_configs_clocks_agents_or_nodes_passes_the_cap() {
    let (configs, mut seen) = (configs(), BTreeMap::<_, u32>::new());
    for seed in 0..40 {
        println!("seed {seed}");
        let mut fleet = Fleet::new(seed, configs.clone());
        for _ in 0..400 {
            if fleet.random.bool() {
                fleet.fault();
            }
            fleet.pass_second();
        }
        fleet.check_recovery();
        for (what, count) in fleet.seen {
            *seen.entry(what).or_default() += count;
        }
    }
    println!("{seen:#?}");
    assert_eq!(seen.len(), 5, "the faults should reach every path");
}
