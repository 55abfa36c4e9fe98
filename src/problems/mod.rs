//! Turns findings into incidents, events and conditions, and lets conditions recover.

mod clearing;
mod conditions;
mod dedup;
mod incidents;
mod outbox;
mod rule_state;
mod saved;
mod tally;
#[cfg(test)]
mod tests;
mod views;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use jiff::Timestamp;

pub use self::saved::Saved;
use self::{
    clearing::Cleared,
    conditions::{NOT_CHECKED, Reading},
    dedup::IncidentDedup,
    incidents::FROM_MOUNT_TABLE,
    outbox::Outbox,
    rule_state::{RuleState, SourceHealth},
    tally::Tally,
};
use crate::model::{
    condition::{Condition, Status},
    plan::{LogSource, Place, Plan, Probe, Task},
    record::Cursor,
    rule::{ConditionSpec, RuleId},
    text::one_line,
    time::{Boot, Now},
};

/// A first result that takes longer than this shows as Unknown meanwhile.
const FIRST_RESULT_WAIT: Duration = Duration::from_secs(2);
const RECHECK_INTERVAL: Duration = Duration::from_secs(5);
const MOUNT_TABLE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Problems {
    node_name: String,
    boot: Boot,
    specs: Vec<ConditionSpec>,
    rules: BTreeMap<RuleId, RuleState>,
    pub logs: BTreeMap<Arc<str>, LogProgress>,
    shown: BTreeMap<String, Condition>,
    /// The transition times that the state file gave.
    restored: BTreeMap<String, Timestamp>,
    /// What the state file holds for a config that is pending.
    dormant: Option<Saved>,
    pub cleared: Cleared,
    episodes: IncidentDedup,
    pub outbox: Outbox,
    pub tally: Tally,
    /// Counts raises, so that the last one shows.
    order: u64,
    first_results_due: Option<Duration>,
    pub unsaved: Unsaved,
}

#[derive(Debug, Default)]
pub struct LogProgress {
    pub cursor: Option<Cursor>,
    /// The path, if the log is a file.
    file: Option<PathBuf>,
    /// Whether the reader started from a saved cursor, which overrides `lookback`.
    resumed: bool,
    lookback: Duration,
    /// Absent until its backlog is read or it has failed.
    health: Option<Result<(), String>>,
    pub lost: u64,
    pub cut: u64,
}

/// What has changed since the state was last saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unsaved {
    Nothing,
    Progress,
    Condition,
}

impl Problems {
    /// `delivers` says whether events go to a cluster.
    pub fn new(
        plan: &Plan,
        node_name: &str,
        boot: Boot,
        saved: Option<Saved>,
        delivers: bool,
        now: Now,
    ) -> Self {
        let mut problems = Self {
            node_name: node_name.to_owned(),
            boot,
            specs: Vec::new(),
            rules: BTreeMap::new(),
            logs: BTreeMap::new(),
            shown: BTreeMap::new(),
            restored: BTreeMap::new(),
            dormant: None,
            cleared: Cleared::default(),
            episodes: IncidentDedup::default(),
            outbox: Outbox::new(delivers, Vec::new()),
            tally: Tally::default(),
            order: 0,
            first_results_due: None,
            unsaved: Unsaved::Nothing,
        };
        problems.take_plan(plan, now);
        if let Some(saved) = saved {
            problems.restore(saved, plan, delivers, now);
        }
        problems.restored = problems
            .conditions()
            .map(|shown| (shown.kind.clone(), shown.transition))
            .collect();
        problems.refresh_all(now);
        problems
    }

    /// Moves to a new plan. A rule that keeps its ID keeps what it holds.
    pub fn configure(&mut self, plan: &Plan, now: Now) {
        self.take_plan(plan, now);
        if let Some(dormant) = self.dormant.take() {
            self.restore_rules(dormant, plan, now);
        }
        self.refresh_all(now);
        self.unsaved = Unsaved::Condition;
    }

    fn take_plan(&mut self, plan: &Plan, now: Now) {
        let mut before = std::mem::take(&mut self.rules);
        for rule in &plan.rules {
            let mut state = before
                .remove(&rule.id)
                .unwrap_or_else(|| RuleState::new(rule.clone()));
            state.rule = rule.clone();
            self.rules.insert(rule.id.clone(), state);
            if rule.in_metrics {
                self.tally.by_reason.entry(rule.reason.clone()).or_default();
            }
        }
        self.tally
            .by_reason
            .retain(|reason, _| plan.rules.iter().any(|rule| rule.reason == *reason));
        self.logs
            .retain(|name, _| plan.logs.iter().any(|log| log.name == *name));
        for log in &plan.logs {
            let progress = self.logs.entry(log.name.clone()).or_default();
            let file = match &log.source {
                LogSource::File(Place::Node(path) | Place::Agent(path)) => Some(path.clone()),
                _ => None,
            };
            // Another file's cursor would pass for a rotation.
            if progress.file != file {
                (progress.file, progress.cursor, progress.resumed) = (file, None, false);
            }
            progress.lookback = log.lookback;
        }
        self.shown.retain(|kind, _| plan.has_condition(kind));
        self.specs.clone_from(&plan.conditions);
        self.first_results_due = Some(now.uptime + FIRST_RESULT_WAIT);
    }

    pub fn log_failed(&mut self, log: &str, error: &str, now: Now) {
        if let Some(progress) = self.logs.get_mut(log) {
            progress.health = Some(Err(error.to_owned()));
            tracing::warn!(
                log,
                "cannot read a log, and will keep trying: {}",
                one_line(error)
            );
            self.set_health(log, &SourceHealth::Blind(error.to_owned()), now);
        }
    }

    fn set_health(&mut self, log: &str, health: &SourceHealth, now: Now) {
        let mut changed = false;
        for state in self
            .rules
            .values_mut()
            .filter(|state| *state.rule.detector == *log)
        {
            changed |= state.health != *health && state.health != SourceHealth::NotApplicable;
            state.mounts_are_fine &= *health != SourceHealth::Clear;
            state.set_health(health.clone());
        }
        if changed {
            self.refresh_all(now);
        }
    }

    /// Makes a rule that did not apply wait for a result again.
    pub fn await_result(&mut self, rule: &str, now: Now) {
        let state = self.rules.get_mut(rule);
        if let Some(state) = state.filter(|it| it.health == SourceHealth::NotApplicable) {
            (state.health, state.has_decided) = (SourceHealth::Pending, false);
            self.first_results_due = Some(now.uptime + FIRST_RESULT_WAIT);
        }
    }

    pub fn recover(&mut self, rule: &str, key: &str, now: Now) {
        if let Some(state) = self.rules.get_mut(rule) {
            state.holds.retain(|hold| hold.key != key);
            self.refresh_all(now);
        }
    }

    pub fn tick(&mut self, now: Now) {
        let mut changed = self
            .first_results_due
            .take_if(|until| *until <= now.uptime)
            .is_some();
        for state in self.rules.values_mut() {
            changed |= state.expire(now.uptime);
        }
        if changed {
            self.refresh_all(now);
        }
        if self.outbox.release(now.uptime, false) {
            self.mark(Unsaved::Progress);
        }
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        let expiries = self.rules.values().filter_map(RuleState::next_expiry);
        expiries
            .chain(self.first_results_due)
            .chain(self.outbox.next_deadline())
            .min()
    }

    pub fn mark(&mut self, unsaved: Unsaved) {
        self.unsaved = self.unsaved.max(unsaved);
    }

    fn rules_on(&self, kind: &str) -> impl Iterator<Item = &RuleState> + Clone {
        self.rules
            .values()
            .filter(move |state| state.rule.condition.as_deref() == Some(kind))
    }

    fn read<'a>(&'a self, kind: &'a str) -> Reading<'a> {
        let spec = self.specs.iter().find(|spec| spec.kind == kind);
        spec.map_or(Reading::NotApplicable, |spec| {
            conditions::read(spec, self.rules_on(kind))
        })
    }

    fn refresh_all(&mut self, now: Now) {
        for kind in self
            .specs
            .iter()
            .map(|spec| spec.kind.clone())
            .collect::<Vec<_>>()
        {
            self.refresh(&kind, now);
        }
    }

    /// Brings a condition up to date with its rules, and returns what it was before.
    fn refresh(&mut self, kind: &str, now: Now) -> Option<Condition> {
        let before = self.shown.get(kind).cloned();
        let condition = |status, reason: &str, message: &str, since: Option<Timestamp>| Condition {
            kind: kind.to_owned(),
            status,
            transition: match &before {
                Some(before) if before.status == status => before.transition,
                _ => since.unwrap_or(now.wall),
            },
            reason: reason.to_owned(),
            message: one_line(message),
        };
        let after = match self.read(kind) {
            Reading::Known {
                status,
                reason,
                message,
                since,
            } => Some(condition(status, reason, message, since)),
            Reading::NotApplicable => None,
            // A restart or a new rule does not unsettle a condition while the first result is awaited.
            Reading::Pending
                if before
                    .as_ref()
                    .is_some_and(|before| before.status != Status::True) =>
            {
                before.clone()
            }
            Reading::Pending if before.is_none() && self.first_results_due.is_some() => None,
            Reading::Pending => Some(condition(
                Status::Unknown,
                NOT_CHECKED,
                "no result yet",
                None,
            )),
        };
        let essence = |condition: &Condition| (condition.status, condition.reason.clone());
        if before.as_ref().map(essence) != after.as_ref().map(essence) {
            self.mark(Unsaved::Condition);
            if let Some(after) = after
                .as_ref()
                .filter(|after| before.is_some() || after.status == Status::True)
            {
                tracing::info!(
                    reason = after.reason,
                    "condition {kind} is {}",
                    after.status
                );
            }
        } else if before != after {
            self.mark(Unsaved::Progress);
        }
        match after {
            Some(after) => self.shown.insert(kind.to_owned(), after),
            None => self.shown.remove(kind),
        };
        before
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.specs
            .iter()
            .filter_map(|spec| self.shown.get(&spec.kind))
    }

    /// The conditions that have no value yet, as opposed to not applying here.
    pub fn undecided(&self) -> Vec<String> {
        let kinds = self.specs.iter().map(|spec| &spec.kind);
        kinds
            .filter(|kind| !self.shown.contains_key(*kind) && self.read(kind) == Reading::Pending)
            .cloned()
            .collect()
    }

    /// A condition's status by this run's own findings, or nothing if it does not apply here.
    pub fn status(&self, kind: &str) -> Option<Status> {
        match self.read(kind) {
            Reading::Known { status, .. } => Some(status),
            Reading::Pending => Some(Status::Unknown),
            Reading::NotApplicable => None,
        }
    }

    /// As [`Self::status`], but the mount table answers for a kernel log that cannot be read.
    pub fn status_for_gates(&self, kind: &str) -> Option<Status> {
        let has_looked = |state: &RuleState| match state.health {
            _ if !state.unjudged.is_empty() => false,
            SourceHealth::Clear | SourceHealth::NotApplicable => true,
            SourceHealth::Blind(_) => state.mounts_are_fine,
            SourceHealth::Pending => false,
        };
        match self.status(kind)? {
            Status::Unknown if self.rules_on(kind).all(has_looked) => Some(Status::False),
            status => Some(status),
        }
    }

    /// The status of the condition that a detector feeds, or nothing if it does not apply here.
    pub fn status_of_detector(&self, detector: &str) -> Option<Status> {
        let state = self
            .rules
            .values()
            .find(|state| *state.rule.detector == *detector)?;
        self.status(state.rule.condition.as_ref()?)
    }

    /// Whether every log's backlog has been read, or has proved unreadable.
    pub fn has_read_backlogs(&self) -> bool {
        self.logs.values().all(|log| log.health.is_some())
    }

    /// Whether a condition is True that no poll will clear.
    pub fn holds_logged_problem(&self) -> bool {
        let logged = |state: &&RuleState| self.logs.contains_key(&state.rule.detector);
        self.rules
            .values()
            .filter(logged)
            .any(|state| !state.holds.is_empty())
    }

    /// What must be polled for the problems that logs have shown, or cannot show.
    pub fn probes(&self) -> impl Iterator<Item = Probe> {
        let questions = self.rules.iter().flat_map(|(rule, state)| {
            state.unjudged.iter().map(move |open| Probe {
                name: format!("{rule}/{}/owner", open.hold.key).into(),
                interval: RECHECK_INTERVAL,
                task: Task::Judge {
                    rule: rule.clone(),
                    key: open.hold.key.clone(),
                    claim: open.question.claim.clone(),
                },
            })
        });
        let mut table_rules = self.rules.values().filter(|it| it.rule.in_mount_table);
        let needs_table = table_rules.any(|state| {
            matches!(state.health, SourceHealth::Blind(_))
                || (state.holds.iter()).any(|hold| hold.key.starts_with(FROM_MOUNT_TABLE))
        });
        let table = needs_table.then(|| Probe {
            name: "mountTable".into(),
            interval: MOUNT_TABLE_INTERVAL,
            task: Task::MountTable,
        });
        self.rechecks().chain(questions).chain(table)
    }

    fn rechecks(&self) -> impl Iterator<Item = Probe> {
        self.rules.iter().flat_map(|(rule, state)| {
            state.holds.iter().filter_map(move |hold| {
                let task = Task::Recheck {
                    rule: rule.clone(),
                    key: hold.key.clone(),
                    what: hold.recheck.clone()?,
                };
                Some(Probe {
                    name: format!("{rule}/{}", hold.key).into(),
                    interval: RECHECK_INTERVAL,
                    task,
                })
            })
        })
    }
}
