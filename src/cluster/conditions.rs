//! Decides when the Node's conditions are written, and what the write says.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    aliases::{Aliases, RIVAL_GONE},
    api::Failure,
};
use crate::model::{
    budget::Budget,
    condition::{Condition, KUBERNETES_TYPES},
    event::Notice,
    managed_fields::LastWriter,
    node::{
        ALIAS_PREFIX, DEFAULT_HEARTBEAT, DesiredConditions, Node, NodeCondition, annotation,
        types_value,
    },
    time::{Boot, Now, show_duration},
};

const WRITES: Budget = Budget::new(20, Duration::from_secs(5));
const MESSAGE_DELAY: Duration = Duration::from_mins(1);
/// Another program that overwrites a condition this often keeps it, if ours can take no alias.
const OVERWRITES_TO_YIELD: u32 = 3;
/// What another nodevigil has written, or a restore of etcd has brought back, stands this long at most.
const PEER_PAUSE: Duration = Duration::from_secs(5);
/// How long the annotations are left out of the writes once the Node has had no room for them.
const NO_ROOM_PAUSE: Duration = Duration::from_mins(5);

/// Which conditions one writer's patches hold. A policy may refuse Kubernetes' own types, which
/// node-problem-detector's files can declare, and a refusal is of a whole patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Types {
    /// With the annotations that record all of them.
    Own,
    Kubernetes,
}

impl Types {
    pub const BOTH: [Self; 2] = [Self::Own, Self::Kubernetes];

    fn of(kind: &str) -> Self {
        if KUBERNETES_TYPES.contains(&kind) {
            Self::Kubernetes
        } else {
            Self::Own
        }
    }
}

#[derive(Debug)]
pub struct ConditionWriter {
    pub types: Types,
    boot: Boot,
    /// The longest time between two writes.
    heartbeat: Duration,
    budget: Budget,
    /// The uptime of the last write, and of the heartbeat that follows it.
    written: Option<(Duration, Duration)>,
    node_uid: String,
    /// By type: as it was last seen on the Node, and as it was last sent.
    ours: BTreeMap<String, (Option<NodeCondition>, Condition)>,
    aliases: Aliases,
    /// Those of `ours` that can take an alias.
    movable: BTreeSet<String>,
    rivals: BTreeMap<String, Rival>,
    /// By type: the uptime until which a peer's value is left alone.
    peers: BTreeMap<String, Duration>,
    /// Set while the Node's annotations are full: the uptime at which ours are tried again.
    no_room_until: Option<Duration>,
}

#[derive(Debug, Default)]
struct Rival {
    overwrites: u32,
    last_seen: Duration,
}

impl ConditionWriter {
    pub fn new(types: Types, boot: Boot, heartbeat: Duration) -> Self {
        let (ours, aliases, movable, rivals, peers, node_uid) = Default::default();
        Self {
            types,
            boot,
            peers,
            no_room_until: None,
            heartbeat,
            budget: WRITES,
            written: None,
            node_uid,
            ours,
            aliases,
            movable,
            rivals,
        }
    }

    /// Looks for another program's writes to our conditions, and tells when we yield to it.
    pub fn observe(&mut self, node: &Node, now: Duration) -> Vec<Notice> {
        if self.node_uid != node.metadata.uid {
            *self = Self {
                node_uid: node.metadata.uid.clone(),
                ..Self::new(self.types, self.boot.clone(), self.heartbeat)
            };
        }
        let mut notices = Vec::new();
        for (kind, (seen, sent)) in &mut self.ours {
            let Some(actual) = node.condition(kind) else {
                self.rivals.remove(kind);
                continue;
            };
            if seen.replace(actual.clone()).as_ref() == Some(actual) || says_the_same(sent, actual)
            {
                continue;
            }
            if node.metadata.managed_fields.last_writer(kind) == Some(LastWriter::Agent) {
                // The first is undone at once. Two agents that disagree then take turns.
                let last = self.peers.get(kind);
                let is_repeat = last.is_some_and(|last| now < *last + 2 * PEER_PAUSE);
                let until = now + PEER_PAUSE * u32::from(is_repeat);
                self.peers.insert(kind.clone(), until);
                continue;
            }
            if self.movable.contains(kind) {
                self.aliases.leave(actual, now);
                notices.push(Notice {
                    warning: false,
                    reason: "ConditionYielded",
                    message: format!("another program writes the condition {kind}, so this agent's is now {ALIAS_PREFIX}{kind}"),
                });
                continue;
            }
            let rival = self.rivals.entry(kind.clone()).or_default();
            rival.overwrites = if now < rival.last_seen + RIVAL_GONE {
                rival.overwrites.saturating_add(1)
            } else {
                1
            };
            rival.last_seen = now;
            if rival.overwrites == OVERWRITES_TO_YIELD {
                let message = format!(
                    "another program keeps writing the condition {kind}, so this agent yields it"
                );
                notices.push(Notice {
                    warning: true,
                    reason: "ConditionYielded",
                    message,
                });
            }
        }
        self.ours.retain(|kind, _| !self.aliases.is_anothers(kind));
        self.aliases
            .observe(node, |kind| self.ours.contains_key(kind), now);
        notices
    }

    fn yields(&self, kind: &str, now: Duration) -> bool {
        self.rivals.get(kind).is_some_and(|rival| {
            rival.overwrites >= OVERWRITES_TO_YIELD && now < rival.last_seen + RIVAL_GONE
        })
    }

    fn writable<'a>(
        &self,
        desired: &'a DesiredConditions,
        now: Duration,
    ) -> impl Iterator<Item = &'a Condition> {
        desired
            .problems
            .iter()
            .chain(&desired.gates)
            .filter(move |it| Types::of(&it.kind) == self.types && !self.yields(&it.kind, now))
    }

    /// The types that the Node should record as ours.
    fn owned(&self, desired: &DesiredConditions, node: &Node, now: Duration) -> BTreeSet<String> {
        let recorded = node.own_types();
        let undecided = (desired.undecided.iter()).filter(|kind| recorded.contains(*kind));
        (desired.problems.iter().chain(&desired.gates))
            .map(|condition| &condition.kind)
            .filter(|kind| !self.yields(kind, now))
            .chain(undecided)
            .cloned()
            .collect()
    }

    fn keeps_records(&self, now: Duration) -> bool {
        self.types == Types::Own && self.no_room_until.is_none_or(|until| now >= until)
    }

    /// The annotations that this writer keeps, but for those of the boot and the machine.
    fn records(
        &self,
        desired: &DesiredConditions,
        node: &Node,
        now: Duration,
    ) -> Vec<(&'static str, Option<String>)> {
        if !self.keeps_records(now) {
            return Vec::new();
        }
        let owned = self.owned(desired, node, now);
        let has_own_period = self.heartbeat != DEFAULT_HEARTBEAT && !owned.is_empty();
        vec![
            (annotation::CONDITIONS, types_value(&owned)),
            (annotation::CLEARED_LINES, desired.cleared_lines.clone()),
            (
                annotation::HEARTBEAT_PERIOD,
                has_own_period.then(|| show_duration(self.heartbeat)),
            ),
        ]
    }

    /// The uptime at which the next write is due, if any is.
    pub fn due(
        &self,
        desired: &DesiredConditions,
        node: &Node,
        flush: bool,
        now: Duration,
    ) -> Option<Duration> {
        let desired = &*self.aliases.apply(desired, now);
        let records = self.records(desired, node, now);
        let bookkeeping = (records.iter())
            .any(|(key, value)| node.annotation(key) != value.as_deref())
            || (desired.cleared && self.types == Types::Own);
        if self.writable(desired, now).next().is_none() && !bookkeeping {
            return None;
        }
        let Some((written, heartbeat)) = self.written.filter(|_| !bookkeeping) else {
            return Some(if flush { now } else { self.budget.free_at() });
        };
        let due_for = |condition: &Condition| match node.condition(&condition.kind) {
            Some(actual) if says_the_same(condition, actual) => None,
            Some(actual)
                if stands_the_same(condition, actual)
                    && !desired.gates.contains(condition)
                    && desired.of_monitors.get(&condition.kind) != Some(&true) =>
            {
                Some(written + MESSAGE_DELAY)
            }
            _ => Some((self.peers.get(&condition.kind)).map_or(now, |until| now.max(*until))),
        };
        let changed = self.writable(desired, now).filter_map(due_for).min();
        if flush {
            return changed.map(|_| now);
        }
        Some(
            changed
                .map_or(heartbeat, |at| at.min(heartbeat))
                .max(self.budget.free_at()),
        )
    }

    /// The strategic merge patch for `nodes/status`. Call [`Self::landed`] if it is accepted.
    pub fn patch(&mut self, desired: &DesiredConditions, node: &Node, now: Now) -> Value {
        let kinds = desired.problems.iter().map(|it| &it.kind);
        self.movable = kinds
            .filter(|kind| !desired.of_monitors.contains_key(*kind))
            .cloned()
            .collect();
        let desired = &*self.aliases.apply(desired, now.uptime);
        let owned = self.owned(desired, node, now.uptime);
        let records = self.records(desired, node, now.uptime);
        let writable: Vec<_> = self.writable(desired, now.uptime).collect();
        let mut conditions: Vec<_> = writable
            .iter()
            .map(|condition| entry(condition, now.wall))
            .collect();
        for kind in node.own_types().difference(&owned) {
            let is_anothers = self.yields(kind, now.uptime) || self.aliases.is_anothers(kind);
            if !is_anothers && [self.types, Types::of(kind)] == [Types::Own; 2] {
                conditions.push(json!({"type": kind, "$patch": "delete"}));
                self.ours.remove(kind);
            }
        }
        // A provider's detector starts on a new node just when the agent does.
        let claims_a_type = (writable.iter())
            .any(|it| self.movable.contains(&it.kind) && !node.own_types().contains(&it.kind));
        for condition in writable {
            self.aliases.note_written(&condition.kind);
            self.ours.insert(
                condition.kind.clone(),
                (node.condition(&condition.kind).cloned(), condition.clone()),
            );
        }
        if self.types == Types::Kubernetes {
            return json!({"status": {"conditions": conditions}});
        }
        let mut metadata = json!({"annotations": Value::from_iter(records)});
        if !desired.keeps_boot_id && self.keeps_records(now.uptime) {
            let boot = (!owned.is_empty()).then_some(&self.boot);
            metadata["annotations"][annotation::BOOT_ID] = json!(boot.map(|boot| &boot.id));
            metadata["annotations"][annotation::MACHINE] =
                json!(boot.and_then(|boot| boot.machine.annotation()));
        }
        if desired.cleared {
            metadata["annotations"][annotation::CLEAR] = Value::Null;
        }
        // The version keeps a newer order, or another program's condition, from being overwritten unread.
        if desired.cleared || (claims_a_type && self.keeps_records(now.uptime)) {
            metadata["resourceVersion"] = json!(node.metadata.resource_version);
        }
        json!({"metadata": metadata, "status": {"conditions": conditions}})
    }

    /// Leaves the annotations out for a while if they are why a write has failed, and tells that once.
    pub fn refused(&mut self, failure: &Failure, now: Duration) -> Option<Notice> {
        let is_full = failure.code == 422 && failure.message.contains("metadata.annotations");
        let is_new = is_full && self.no_room_until.replace(now + NO_ROOM_PAUSE).is_none();
        is_new.then(|| Notice {
            warning: true,
            reason: "RequestRefused",
            message: format!(
                "the conditions are written without the agent's annotations: {failure}"
            ),
        })
    }

    /// `jitter`, from 0 to 1, spreads the next heartbeat over the last sixth of its period.
    pub fn landed(&mut self, now: Duration, jitter: f64) {
        self.budget.take(now);
        self.no_room_until.take_if(|until| *until <= now);
        self.written = Some((now, now + (self.heartbeat / 6).mul_f64(5.0 + jitter)));
    }
}

fn stands_the_same(ours: &Condition, actual: &NodeCondition) -> bool {
    let since = actual.last_transition_time.map(Timestamp::as_second);
    (ours.status, &ours.reason, Some(ours.transition.as_second()))
        == (actual.status, &actual.reason, since)
}

fn says_the_same(ours: &Condition, actual: &NodeCondition) -> bool {
    stands_the_same(ours, actual) && ours.message == actual.message
}

/// Empty texts are sent too, or the old ones would survive the merge.
fn entry(condition: &Condition, now: Timestamp) -> Value {
    json!({
        "type": condition.kind,
        "status": condition.status.name(),
        "reason": condition.reason,
        "message": condition.message,
        "lastTransitionTime": format!("{:.0}", condition.transition),
        "lastHeartbeatTime": format!("{now:.0}"),
    })
}

#[cfg(test)]
mod tests;
