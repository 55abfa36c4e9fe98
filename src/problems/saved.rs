//! What outlives the agent's process: the state file, and failing that, the Node's conditions.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    path::PathBuf,
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    Problems,
    conditions::own_words,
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
        change::EndCause,
        condition::{Condition, Status},
        event::Event,
        machine::Machine,
        node::{Node, NodeCondition, annotation},
        plan::Plan,
        record::Cursor,
        silence::{NodeMarks, SILENCED},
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
    /// The path of each log that is a file.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    files: BTreeMap<String, PathBuf>,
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
        self.files.extend(other.files);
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
            files: self.by_log(|log| log.file.clone()),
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
            let is_other_file = |file| Some(file) != progress.file.as_ref();
            if (saved.sources.get(&**name)).is_some_and(|source| *source != progress.source)
                || saved.files.get(&**name).is_some_and(is_other_file)
            {
                moved.push(name.clone());
            } else if let Some(cursor) = saved.cursors.remove(&**name)
                && (same_boot || progress.file.is_some())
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

    fn has_problem(&self, kind: &str) -> bool {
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

    /// Takes over what the Node says and the state file did not, as when that file is lost.
    pub fn adopt(&mut self, node: &Node, now: Now) {
        let machine = node.annotation(annotation::MACHINE);
        if machine.is_some_and(|it| self.boot.machine.differs_from_annotation(it)) {
            return;
        }
        let recorded = node.own_types();
        if node.annotation(annotation::BOOT_ID) == Some(&self.boot.id) {
            self.cleared.read(node);
            self.drop_cleared(now);
        }
        for theirs in &node.status.conditions {
            let ours = recorded.contains(theirs.kind.as_str());
            let this_boot = match node.annotation(annotation::BOOT_ID) {
                Some(id) if ours => id == self.boot.id,
                _ => theirs
                    .last_heartbeat_time
                    .is_some_and(|beat| beat >= self.boot.began),
            };
            let Some(transition) = theirs.last_transition_time else {
                continue;
            };
            if ours && this_boot {
                self.await_clock_skew(theirs, transition, now);
            }
            let known_better = self
                .restored
                .get(&theirs.kind)
                .is_some_and(|saved| *saved >= transition);
            if known_better
                || !self
                    .rules_on(&theirs.kind)
                    .any(|state| ours || state.rule.inherits)
            {
                continue;
            }
            let has_ended = theirs.status == Status::False && theirs.reason != SILENCED;
            if ours && has_ended && self.restored.contains_key(&theirs.kind) {
                self.end_raised_before(&theirs.kind, transition);
            }
            let inherited = theirs.status == Status::True && self.inherit(theirs, this_boot, now);
            self.refresh(&theirs.kind, now);
            let shown = self
                .shown
                .get_mut(&theirs.kind)
                .filter(|shown| shown.status == theirs.status);
            if let Some(shown) = shown.filter(|_| this_boot || inherited) {
                shown.transition = transition;
            }
        }
    }

    /// That rule is absent until the API server has told its time, which it just has. So the Node's
    /// condition stands until the check has run again.
    fn await_clock_skew(&mut self, theirs: &NodeCondition, transition: Timestamp, now: Now) {
        const RULE: &str = "check/ClockSkewed";
        if (self.rules_on(&theirs.kind)).any(|state| &*state.rule.id == RULE) {
            self.await_result(RULE, now);
            if theirs.status == Status::False {
                (self.shown.entry(theirs.kind.clone())).or_insert_with(|| Condition {
                    kind: theirs.kind.clone(),
                    status: theirs.status,
                    transition,
                    reason: theirs.reason.clone(),
                    message: theirs.message.clone(),
                });
            }
        }
    }

    /// The state file is behind the Node if its last saves failed, as on a full disk.
    fn end_raised_before(&mut self, kind: &str, cleared: Timestamp) {
        for id in self.by_kind.get(kind).map_or(&[][..], |(_, ids)| ids) {
            let is_stale = |problem: &ActiveProblem| problem.restored && problem.raised < cleared;
            self.ledger.end(id, EndCause::ClearedOnNode, is_stale);
        }
    }

    /// Raises a True condition under the rule of its reason, unless that rule has its own result.
    fn inherit(&mut self, theirs: &NodeCondition, this_boot: bool, now: Now) -> bool {
        if self.has_problem(&theirs.kind) {
            return true;
        }
        let candidates = self.rules.values_mut().filter(|state| {
            state.rule.condition.as_ref() == Some(&theirs.kind)
                && (this_boot || !state.rule.clear_on_reboot)
        });
        let heir = candidates
            .filter(|state| state.rule.reason == theirs.reason || state.rule.inherits)
            .max_by_key(|state| {
                (
                    state.rule.reason == theirs.reason,
                    // Where the kernel's log and a check share a reason, the check's message starts with a path.
                    self.logs.contains_key(&state.rule.detector) != theirs.message.starts_with('/'),
                    state.has_judged(&theirs.message),
                )
            });
        let Some(heir) = heir else { return false };
        // The other causes that our own message names are raised by their own rules, or are over.
        let message = if heir.rule.inherits {
            &theirs.message
        } else {
            own_words(&theirs.message)
        };
        if heir.has_judged(message) {
            return false;
        }
        heir.applies();
        let problem = ActiveProblem {
            inherited: true,
            ..ActiveProblem::new("", message.to_owned(), 0, now)
        };
        self.ledger.raise(&heir.rule.id, problem);
        true
    }
}
