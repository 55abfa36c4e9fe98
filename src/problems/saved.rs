//! The state file: its format, and how problems are saved and restored.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    Problems,
    dedup::IncidentDedup,
    ledger::ActiveProblem,
    outbox::Outbox,
    progress::LogProgress,
    rule_state::{RuleState, SourceHealth, Unjudged},
    saved_events, twins,
};
use crate::{
    history::SeenReady,
    model::{
        condition::Condition,
        event::Event,
        machine::Machine,
        plan::Plan,
        record::Cursor,
        silence::NodeMarks,
        time::{Boot, Now},
    },
    pods::MirrorMemory,
};

pub const FORMAT_VERSION: u32 = 1;
/// Of all but the events. The most rules, each with a problem, stay within both.
const MAX_BYTES: usize = 8 << 20;
const MAX_VALUES: usize = 200_000;

/// The state file. A cursor passes an incident only together with its event in `events`.
///
/// A new field is optional, so that an earlier release still reads the file after a rollback.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Saved {
    version: u32,
    node: String,
    boot_id: String,
    #[serde(default, skip_serializing_if = "Machine::is_unknown")]
    pub machine: Machine,
    conditions: Vec<Condition>,
    rules: BTreeMap<String, SavedRule>,
    episodes: IncidentDedup,
    cursors: BTreeMap<String, Cursor>,
    /// By log: its source's identity.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    sources: BTreeMap<String, String>,
    /// By log: the marks of the rules that have seen all before its cursor.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    seen_by: BTreeMap<String, BTreeSet<u64>>,
    #[serde(deserialize_with = "saved_events::read")]
    events: Vec<Event>,
    #[serde(default, skip_serializing_if = "MirrorMemory::is_empty")]
    pub mirrors: MirrorMemory,
    /// What the checks have seen in this boot.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub seen: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready: Option<SeenReady>,
    #[serde(default, skip_serializing_if = "NodeMarks::is_empty")]
    pub marks: NodeMarks,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SavedRule {
    #[serde(rename = "holds")]
    problems: Vec<ActiveProblem>,
    /// Those with no subject.
    matches: VecDeque<Duration>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    subject_matches: BTreeMap<String, VecDeque<Duration>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pattern_hash: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    unjudged: Vec<Unjudged>,
}

impl Saved {
    pub fn is_of(&self, node_name: &str, boot_id: &str) -> bool {
        self.node == node_name && self.boot_id == boot_id
    }

    /// The boot in which this node has saved it.
    pub fn boot_on(&self, node_name: &str) -> Option<&str> {
        (self.node == node_name).then_some(&self.boot_id)
    }

    /// They outlast a reboot.
    pub fn marks_on(&self, node_name: &str, boot: &Boot) -> Option<&NodeMarks> {
        (self.node == node_name && !self.machine.differs_from(boot.machine)).then_some(&self.marks)
    }

    /// Adds what `other` has under names that this lacks.
    fn fill_from(&mut self, other: Self) {
        for condition in other.conditions {
            if self.conditions.iter().all(|own| own.kind != condition.kind) {
                self.conditions.push(condition);
            }
        }
        for (id, rule) in other.rules {
            self.rules.entry(id).or_insert(rule);
        }
        for (log, cursor) in other.cursors {
            self.cursors.entry(log).or_insert(cursor);
        }
        for (log, source) in other.sources {
            self.sources.entry(log).or_insert(source);
        }
        for (log, marks) in other.seen_by {
            self.seen_by.entry(log).or_insert(marks);
        }
    }

    pub fn parse(json: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Header<'a> {
            version: u32,
            #[serde(borrow)]
            events: Option<&'a RawValue>,
        }
        let Header { version, events } =
            serde_json::from_slice(json).map_err(|it| it.to_string())?;
        let events = events.map_or("", RawValue::get).as_bytes();
        let values = |json| memchr::memchr3_iter(b',', b'[', b'{', json).count();
        if version != FORMAT_VERSION {
            Err(format!(
                "it has format {version}, and this release reads {FORMAT_VERSION}"
            ))
        } else if json.len() - events.len() > MAX_BYTES
            || values(json) - values(events) > MAX_VALUES
        {
            Err(format!(
                "it passes nodevigil's limit of 8 MiB and {MAX_VALUES} values besides events"
            ))
        } else {
            serde_json::from_slice(json).map_err(|error| error.to_string())
        }
    }
}

impl Problems {
    pub fn save(&self) -> Saved {
        let has_state = |state: &RuleState| {
            !(self.ledger.of(&state.rule.id).is_empty()
                && state.matches.is_empty()
                && state.unjudged.is_empty())
        };
        let families: BTreeSet<_> = (self.rules.values().filter(|state| has_state(state)))
            .map(|state| twins::family(&state.rule.id))
            .collect();
        // A twin with no state is saved too, so that it is not taken for the heir of one that is removed.
        let rules = self.rules.iter().filter(|(id, state)| {
            let is_twin = state.rule.pattern_hash.is_some() && families.contains(twins::family(id));
            !state.is_under_review && (has_state(state) || is_twin)
        });
        let rules = rules.map(|(id, state)| {
            let mut subject_matches = state.matches.clone();
            let rule = SavedRule {
                problems: self.ledger.of(id).to_vec(),
                matches: subject_matches.remove("").unwrap_or_default(),
                subject_matches,
                pattern_hash: state.rule.pattern_hash,
                unjudged: state.unjudged.clone(),
            };
            (id.to_string(), rule)
        });
        let mut saved = Saved {
            version: FORMAT_VERSION,
            node: self.node_name.clone(),
            boot_id: self.boot.id.clone(),
            machine: self.boot.machine,
            conditions: self.conditions().cloned().collect(),
            rules: rules.collect(),
            episodes: self.dedup.clone(),
            cursors: self.by_log(|log| log.assignment.cursor),
            sources: self.by_log(|log| Some(log.source.clone())),
            seen_by: self.by_log(|log| log.seen_by.clone()),
            events: self.outbox.unsettled(),
            mirrors: MirrorMemory::default(),
            seen: BTreeSet::new(),
            ready: None,
            marks: NodeMarks::default(),
        };
        if let Some(dormant) = &self.dormant {
            saved.fill_from(dormant.clone());
        }
        saved
    }

    fn by_log<T>(&self, part: impl Fn(&LogProgress) -> Option<T>) -> BTreeMap<String, T> {
        let logs = self.logs.iter();
        (logs.filter_map(|(name, log)| Some((name.to_string(), part(log)?)))).collect()
    }

    /// A new boot keeps only undelivered events, files' cursors and what a reboot does not clear.
    pub(super) fn restore(&mut self, mut saved: Saved, plan: &Plan, delivers: bool, now: Now) {
        if saved.node != self.node_name {
            return;
        }
        self.outbox = Outbox::new(delivers, std::mem::take(&mut saved.events));
        if saved.boot_id == self.boot.id {
            self.dedup = std::mem::take(&mut saved.episodes);
            if plan.has_pending_source {
                let mut dormant = saved.clone();
                dormant
                    .rules
                    .retain(|id, _| !self.rules.contains_key(id.as_str()));
                dormant
                    .cursors
                    .retain(|log, _| !self.logs.contains_key(log.as_str()));
                dormant
                    .conditions
                    .retain(|it| !plan.has_condition(&it.kind));
                self.dormant = Some(dormant);
            }
        }
        self.restore_rules(saved, plan, now);
    }

    pub(super) fn restore_rules(&mut self, mut saved: Saved, plan: &Plan, now: Now) {
        let same_boot = saved.boot_id == self.boot.id;
        let mut moved = Vec::new();
        for (name, progress) in &mut self.logs {
            if (saved.sources.get(&**name)).is_some_and(|source| *source != progress.source) {
                moved.push(name.clone());
            } else if let Some(cursor) = saved.cursors.remove(&**name)
                && (same_boot || progress.is_file)
            {
                (progress.assignment.cursor, progress.resumed) = (Some(cursor), true);
                progress.seen_by = saved.seen_by.remove(&**name);
            }
        }
        let earlier =
            (saved.rules.iter()).map(|(id, rule)| (id.as_str().into(), rule.pattern_hash));
        let heirs = twins::heirs(earlier, &plan.rules);
        for (id, rule) in saved.rules {
            let Some(state) = heirs.get(id.as_str()).and_then(|id| self.rules.get_mut(id)) else {
                continue;
            };
            if same_boot {
                (state.matches, state.unjudged) = (rule.subject_matches, rule.unjudged);
                if !rule.matches.is_empty() {
                    state.matches.insert(String::new(), rule.matches);
                }
                self.ledger.restore(&state.rule.id, rule.problems);
            } else if !state.rule.clear_on_reboot {
                if state.rule.promotion.is_some() {
                    state.matches.insert(String::new(), rule.matches);
                }
                let carried = |problem| ActiveProblem {
                    last_seen: now.uptime,
                    recheck: None,
                    ..problem
                };
                self.ledger.restore(
                    &state.rule.id,
                    rule.problems.into_iter().map(carried).collect(),
                );
            }
        }
        self.prolong_restored(now);
        for log in moved {
            self.forget_source(&log);
        }
        for condition in saved.conditions {
            if self.by_kind.contains_key(&condition.kind)
                && (same_boot || self.has_problem(&condition.kind))
            {
                self.await_rules_on(&condition.kind);
                self.shown.insert(condition.kind.clone(), condition);
            }
        }
    }

    pub(super) fn has_problem(&self, kind: &str) -> bool {
        self.rules_on(kind)
            .any(|state| !self.ledger.of(&state.rule.id).is_empty())
    }

    /// A condition that has shown here stays until its rules say again whether it applies.
    fn await_rules_on(&mut self, kind: &str) {
        if self
            .rules_on(kind)
            .all(|state| state.health == SourceHealth::NotApplicable)
        {
            let on_it = |state: &&mut RuleState| state.rule.condition.as_deref() == Some(kind);
            for state in self.rules.values_mut().filter(on_it) {
                state.health = SourceHealth::Pending;
            }
        }
    }
}
