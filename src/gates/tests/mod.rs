//! Gates against a model of the cluster, in which time, writes and slots move when a test says so.

mod continuous;
mod properties;
mod requirements;
mod startup;

use std::time::Duration;

use super::{Facts, GateView, Gates};
use crate::model::{
    condition::Status,
    gate::{Answer, Gate, Target},
    node::{CsiDriver, Node, NodeCondition, Taint},
    pod::Pod,
    slot::{Purpose, Slot, SlotRequest},
    time::{Boot, Now},
};

/// The taint key of the gate `g`.
const KEY: &str = "example.com/g";
/// Another program's condition, which `g` needs to be True unless a test says otherwise.
const SIGNAL: &str = "requires: [{condition: {type: Signal, status: True}}]";

struct World {
    config: Vec<Gate>,
    gates: Gates,
    node: Node,
    sees_node: bool,
    pods: Option<Vec<Pod>>,
    drivers: Option<Vec<CsiDriver>>,
    kernel_deadlock: Option<Status>,
    boot: Boot,
    seconds: u64,
    slot_is_free: bool,
    holds_slot: bool,
    /// Each as `Reason: message`.
    events: Vec<String>,
}

impl World {
    /// `keys` are those of the gate `g` beside its name and taint.
    fn with(keys: &str) -> Self {
        Self::of(&format!("{{name: g, taint: {{key: {KEY}}}, {keys}}}"))
    }

    fn of(gates: &str) -> Self {
        let mut world = Self {
            config: Vec::new(),
            gates: Gates::default(),
            node: Node::default(),
            sees_node: true,
            pods: Some(Vec::new()),
            drivers: Some(Vec::new()),
            kernel_deadlock: None,
            boot: Boot {
                id: "first".to_owned(),
                began: Now::at(0).wall,
                ..Boot::default()
            },
            seconds: 100,
            slot_is_free: true,
            holds_slot: false,
            events: Vec::new(),
        };
        world.node.metadata.uid = "uid".to_owned();
        world.reload(gates);
        world
    }

    fn reload(&mut self, gates: &str) {
        let text = format!("gates: [{gates}]");
        let plan = crate::plan::of_text(&*text);
        self.config = plan.unwrap().gates;
        self.gates.configure(&self.config);
    }

    /// Decides once, and writes nothing.
    fn decide(&mut self) {
        let pods = self
            .pods
            .as_ref()
            .map(|pods| pods.iter().collect::<Vec<_>>());
        let facts = Facts {
            node: self.sees_node.then_some(&self.node),
            pods: pods.as_deref(),
            drivers: self.drivers.as_deref(),
            own_condition: &|_| self.kernel_deadlock,
        };
        let notices = self.gates.step(facts, &self.boot, Now::at(self.seconds));
        let events = notices
            .iter()
            .map(|it| format!("{}: {}", it.reason, it.message));
        self.events.extend(events);
    }

    /// Carries out the last decision on the Node.
    fn write(&mut self) {
        let change = self.gates.change.clone();
        self.node
            .spec
            .taints
            .retain(|taint| !change.remove.contains(taint));
        self.node.spec.taints.extend(change.add);
        let metadata = &mut self.node.metadata;
        for (map, changed) in [
            (&mut metadata.annotations, change.annotations),
            (&mut metadata.labels, change.labels),
        ] {
            for (key, value) in changed {
                map.remove(&key);
                map.extend(value.map(|value| (key, value)));
            }
        }
        for condition in self.gates.conditions() {
            let conditions = &mut self.node.status.conditions;
            conditions.retain(|other| other.kind != condition.kind);
            conditions.push(NodeCondition {
                kind: condition.kind.clone(),
                status: condition.status,
                reason: condition.reason.clone(),
                last_transition_time: Some(condition.transition),
                ..NodeCondition::default()
            });
        }
    }

    fn serve_slots(&mut self) {
        for (gate, request) in self.gates.cap.requests.clone() {
            let slot = match &request {
                SlotRequest::Free => Slot::Freed,
                SlotRequest::Take(claim) => match claim.purpose {
                    Purpose::Recount { .. } => Slot::WithinCap,
                    _ if !self.holds_slot && !self.slot_is_free => Slot::AllTaken,
                    Purpose::AddTaint { .. } => Slot::Granted,
                    Purpose::KeepTaint => Slot::Kept,
                },
            };
            if slot != Slot::WithinCap {
                self.holds_slot = matches!(slot, Slot::Granted | Slot::Kept);
            }
            (self.gates.cap).answer(gate, &request, slot, Now::at(self.seconds).uptime);
        }
    }

    /// Runs until nothing more happens at this moment.
    fn settle(&mut self) {
        for _ in 0..6 {
            self.decide();
            self.write();
            self.serve_slots();
        }
        self.decide();
        assert_eq!(
            self.gates.change,
            super::TaintChange::default(),
            "it never comes to rest"
        );
    }

    /// Lets time pass as the agent does, which wakes only at the gates' deadlines.
    fn pass(&mut self, seconds: u64) {
        let end = self.seconds + seconds;
        self.settle();
        while let Some(deadline) = self
            .gates
            .next_deadline()
            .filter(|at| *at <= Duration::from_secs(end))
        {
            assert!(
                deadline.as_secs() > self.seconds,
                "a deadline that has passed would spin"
            );
            self.seconds = deadline.as_secs();
            self.settle();
        }
        self.seconds = end;
    }

    fn restart(&mut self) {
        self.gates = Gates::default();
        self.gates.configure(&self.config);
    }

    fn reboot(&mut self) {
        self.boot = Boot {
            id: format!("{}+", self.boot.id),
            began: Now::at(self.seconds).wall,
            ..Boot::default()
        };
        self.restart();
    }

    fn signal(&mut self, status: Status) {
        self.node
            .status
            .conditions
            .retain(|condition| condition.kind != "Signal");
        let kind = "Signal".to_owned();
        self.node.status.conditions.push(NodeCondition {
            kind,
            status,
            last_heartbeat_time: Some(Now::at(self.seconds).wall),
            ..NodeCondition::default()
        });
    }

    fn answer_file(&mut self, path: &str, met: bool) {
        self.gates.answer(
            "g",
            Target::File(path.to_owned()),
            Answer::new(met, "looked"),
        );
    }

    /// The file exists, and was last written at that second.
    fn answer_file_written(&mut self, path: &str, second: u64) {
        let answer = Answer {
            written: Some(Now::at(second).wall),
            ..Answer::new(true, "it exists")
        };
        self.gates
            .answer("g", Target::File(path.to_owned()), answer);
    }

    fn taint(&mut self, key: &str, effect: &str) {
        let (key, effect) = (key.to_owned(), effect.to_owned());
        self.node.spec.taints.push(Taint {
            key,
            effect,
            value: String::new(),
        });
    }

    fn label(&mut self, key: &str, value: &str) {
        self.node
            .metadata
            .labels
            .insert(key.to_owned(), value.to_owned());
    }

    fn set_override(&mut self, value: &str) {
        let key = super::annotation::OVERRIDE.to_owned();
        self.node.metadata.annotations.insert(key, value.to_owned());
    }

    fn taints(&self) -> Vec<String> {
        self.node
            .spec
            .taints
            .iter()
            .map(ToString::to_string)
            .collect()
    }

    fn is_tainted(&self) -> bool {
        self.node.spec.taints.iter().any(|taint| taint.key == KEY)
    }

    /// Whether the Node has the taint once `seconds` have passed.
    fn is_tainted_after(&mut self, seconds: u64) -> bool {
        self.pass(seconds);
        self.is_tainted()
    }

    fn view(&self) -> GateView {
        let mut views = self.gates.views(Now::at(self.seconds).uptime).into_iter();
        views.find(|view| view.name == "g").unwrap()
    }

    fn reasons(&self) -> Vec<&str> {
        self.events
            .iter()
            .filter_map(|event| event.split(':').next())
            .collect()
    }
}

/// A pod of the DaemonSet `kube-system/cni`, Ready since that second or not at all.
fn cni_pod(name: &str, ready_since: Option<u64>) -> Pod {
    Pod {
        namespace: "kube-system".to_owned(),
        name: name.to_owned(),
        labels: [("app".to_owned(), "cni".to_owned())].into_iter().collect(),
        owner: Some(("DaemonSet".to_owned(), "cni".to_owned())),
        ready: ready_since.is_some(),
        ready_since: ready_since.map(|second| Now::at(second).wall),
        ..Pod::default()
    }
}
