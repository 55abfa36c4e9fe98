//! Turns findings into incidents, events and conditions, and lets conditions recover.

mod adoption;
mod clearing;
mod conditions;
mod dedup;
mod ledger;
mod logged;
mod outbox;
mod polled;
mod progress;
mod promotion;
mod recording;
mod reports;
mod rule_state;
mod saved;
mod saved_events;
mod shown;
mod silences;
mod tally;
#[cfg(test)]
mod tests;
mod twins;
mod views;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

pub use self::saved::Saved;
use self::{
    clearing::Cleared,
    dedup::IncidentDedup,
    ledger::Ledger,
    outbox::Outbox,
    progress::LogProgress,
    promotion::Promoter,
    rule_state::{RuleState, SourceHealth},
    silences::Silences,
    tally::Tally,
};
use crate::history::Recorder;
use crate::model::{
    change::{Change, EndCause},
    condition::Condition,
    excerpt::Excerpt,
    plan::{Plan, Probe, Task},
    rule::{ConditionSpec, Rule, RuleId},
    text::one_line,
    time::{Boot, Now},
};

/// A first result that takes longer than this shows as Unknown meanwhile.
const FIRST_RESULT_WAIT: Duration = Duration::from_secs(2);
const RECHECK_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Problems {
    node_name: String,
    boot: Boot,
    specs: Vec<ConditionSpec>,
    /// By condition type: its place in `specs`, and its rules.
    by_kind: BTreeMap<String, (usize, Vec<RuleId>)>,
    rules: BTreeMap<RuleId, RuleState>,
    promoters: Vec<Promoter>,
    pub silences: Silences,
    ledger: Ledger,
    pub logs: BTreeMap<Arc<str>, LogProgress>,
    shown: BTreeMap<String, Condition>,
    /// The transition times that the state file gave.
    restored: BTreeMap<String, Timestamp>,
    /// What the state file holds for a config that is pending.
    dormant: Option<Saved>,
    pub cleared: Cleared,
    dedup: IncidentDedup,
    pub outbox: Outbox,
    pub tally: Tally,
    /// Absent in the commands that look once.
    pub recorder: Option<Recorder>,
    /// For the recorder: the rules that this step has removed, and the logs' lines that it has brought.
    retired: Vec<Arc<Rule>>,
    excerpts: Vec<(Arc<str>, Arc<Excerpt>)>,
    /// Until this uptime, a condition with no result is left out. After it, it is Unknown.
    first_results_due: Option<Duration>,
    pub unsaved: Unsaved,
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
            by_kind: BTreeMap::new(),
            rules: BTreeMap::new(),
            promoters: Vec::new(),
            silences: Silences::default(),
            ledger: Ledger::default(),
            logs: BTreeMap::new(),
            shown: BTreeMap::new(),
            restored: BTreeMap::new(),
            dormant: None,
            cleared: Cleared::default(),
            dedup: IncidentDedup::default(),
            outbox: Outbox::new(delivers, Vec::new()),
            tally: Tally::default(),
            recorder: None,
            retired: Vec::new(),
            excerpts: Vec::new(),
            first_results_due: None,
            unsaved: Unsaved::Nothing,
        };
        problems.take_plan(plan, now);
        if let Some(saved) = saved {
            problems.restore(saved, plan, delivers, now);
        }
        problems.begin_reviews(plan);
        problems.restored = problems
            .conditions()
            .map(|shown| (shown.kind.clone(), shown.transition))
            .collect();
        problems.refresh_all(now);
        problems
    }

    /// Moves to a new plan. A rule that is still there keeps its problems.
    pub fn configure(&mut self, plan: &Plan, now: Now) {
        self.take_plan(plan, now);
        if let Some(dormant) = self.dormant.take() {
            self.restore_rules(dormant, plan, now);
        }
        self.begin_reviews(plan);
        self.refresh_all(now);
        self.unsaved = Unsaved::Condition;
    }

    fn take_plan(&mut self, plan: &Plan, now: Now) {
        let earlier = (self.rules.iter()).map(|(id, state)| (id.clone(), state.rule.pattern_hash));
        let heirs = twins::heirs(earlier, &plan.rules);
        let troubled = self
            .rules
            .iter()
            .filter(|(id, _)| !self.ledger.of(id).is_empty());
        (self.retired).extend(troubled.map(|(_, state)| state.rule.clone()));
        self.ledger.follow_rules(&heirs);
        let mut before: BTreeMap<_, _> = (std::mem::take(&mut self.rules).into_iter())
            .filter_map(|(id, state)| Some((heirs.get(&id)?, state)))
            .collect();
        self.by_kind = (plan.conditions.iter().enumerate())
            .map(|(at, spec)| (spec.kind.to_string(), (at, Vec::new())))
            .collect();
        for rule in plan.rules.iter().cloned().map(Arc::new) {
            let mut state = before
                .remove(&rule.id)
                .unwrap_or_else(|| RuleState::new(rule.clone()));
            state.rule = rule.clone();
            self.rules.insert(rule.id.clone(), state);
            if rule.in_metrics {
                self.tally.by_reason.entry(rule.reason.clone()).or_default();
            }
        }
        for rule in &plan.rules {
            let other = rule.counterpart_id().and_then(|id| self.rules.get(&*id));
            let counterpart = other.map(|state| state.rule.clone());
            (self.rules.entry(rule.id.clone())).and_modify(|it| it.counterpart = counterpart);
        }
        for (id, state) in &self.rules {
            let entry = (state.rule.condition.as_ref()).and_then(|kind| self.by_kind.get_mut(kind));
            if let Some((_, rules)) = entry {
                rules.push(id.clone());
            }
        }
        let reasons: BTreeSet<_> = plan.rules.iter().map(|rule| &rule.reason).collect();
        self.tally
            .by_reason
            .retain(|reason, _| reasons.contains(reason));
        self.tally
            .silenced
            .retain(|reason, _| reasons.contains(reason));
        self.promoters = promotion::promoters(&plan.rules);
        self.take_logs(plan);
        self.shown.retain(|kind, _| self.by_kind.contains_key(kind));
        self.specs.clone_from(&plan.conditions);
        self.first_results_due = Some(now.uptime + FIRST_RESULT_WAIT);
    }

    pub fn log_failed(&mut self, log: &str, reader: u64, error: &str, now: Now) {
        let progress = self.logs.get_mut(log);
        if let Some(progress) = progress.filter(|it| it.assignment.reader == reader) {
            progress.health = Some(Err(error.to_owned()));
            tracing::warn!(
                log,
                "cannot read a log, and will keep trying: {}",
                one_line(error)
            );
            self.set_health(log, &SourceHealth::Failed(error.to_owned()), now);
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
            (state.health, state.has_passed) = (SourceHealth::Pending, false);
            self.first_results_due = Some(now.uptime + FIRST_RESULT_WAIT);
        }
    }

    /// Call at the end of each step. Returns the ledger's changes that were still to be handed on.
    pub fn publish(&mut self, now: Now) -> Vec<Change> {
        let changes = self.record_changes(now);
        self.report_changes(changes.clone(), now);
        self.record_evidence(now);
        changes
    }

    /// Takes the ledger's changes, as silences and promotion leave them, into the history.
    fn record_changes(&mut self, now: Now) -> Vec<Change> {
        self.follow_silences(now);
        let mut changes = self.ledger.take_changes();
        self.mark_silenced(&mut changes);
        self.promote(&mut changes, now);
        changes.extend(self.ledger.take_changes());
        self.record(&changes, now);
        changes
    }

    /// To the events, the metrics and the log.
    fn report_changes(&mut self, changes: Vec<Change>, now: Now) {
        for change in changes {
            match change {
                Change::Reported(report) => {
                    self.tally.count(&report, now.uptime);
                    if !report.is_silenced {
                        if let Some(incident) = report.incident {
                            self.tally.remember(incident);
                        }
                        self.outbox.push(report.event, report.blame, now.uptime);
                    }
                }
                // A poll that finds the same again has nothing to save.
                Change::Repeated(_) => continue,
                Change::Opened(problem) => tracing::debug!(?problem, "a problem has begun"),
                Change::Ended(problem, cause) => {
                    tracing::debug!(?problem, ?cause, "a problem has ended");
                }
            }
            self.needs_save(Unsaved::Progress);
        }
    }

    pub fn tick(&mut self, now: Now) {
        let mut changed = self
            .first_results_due
            .take_if(|until| *until <= now.uptime)
            .is_some();
        changed |= self.silences.expire(now);
        for (id, state) in self
            .rules
            .iter_mut()
            .filter(|(_, it)| it.rule.clear_after.is_some())
        {
            let mut unjudged = std::mem::take(&mut state.unjudged);
            let is_over = |problem: &_| state.expiry(problem) <= Some(now.uptime);
            changed |= unjudged
                .extract_if(.., |open| is_over(&open.problem))
                .count()
                > 0;
            changed |= !self.ledger.end(id, EndCause::Expired, is_over).is_empty();
            state.unjudged = unjudged;
        }
        if changed {
            self.refresh_all(now);
        }
        if self.outbox.release(now.uptime, false) {
            self.needs_save(Unsaved::Progress);
        }
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        let expiring = self
            .rules
            .iter()
            .filter(|(_, it)| it.rule.clear_after.is_some());
        let expiries = expiring.flat_map(|(id, state)| {
            let unjudged = state.unjudged.iter().map(|open| &open.problem);
            (self.ledger.of(id).iter().chain(unjudged)).filter_map(|problem| state.expiry(problem))
        });
        expiries
            .chain(
                self.first_results_due
                    .filter(|_| !self.undecided().is_empty()),
            )
            .chain(self.silences.next_end)
            .chain(self.outbox.next_deadline())
            .chain(self.recorder.as_ref().and_then(Recorder::next_deadline))
            .min()
    }

    pub fn needs_save(&mut self, unsaved: Unsaved) {
        self.unsaved = self.unsaved.max(unsaved);
    }

    pub fn has_rule(&self, rule: &str) -> bool {
        self.rules.contains_key(rule)
    }

    /// The condition type that a rule raises.
    pub fn condition_of(&self, rule: &str) -> Option<&str> {
        self.rules.get(rule)?.rule.condition.as_deref()
    }

    /// Whether every log's backlog has been read, or has proved unreadable.
    pub fn has_read_backlogs(&self) -> bool {
        self.logs.values().all(LogProgress::is_settled)
    }

    /// Whether a condition is True that no poll will clear.
    pub fn has_logged_problem(&self) -> bool {
        let mut states = self
            .ledger
            .all()
            .filter_map(|(rule, _)| self.rules.get(rule));
        states.any(|state| {
            state.rule.promotion.is_some() || self.logs.contains_key(&state.rule.detector)
        })
    }

    /// What must be polled for the problems that logs have shown.
    pub fn probes(&self) -> impl Iterator<Item = Probe> {
        let questions = self.rules.iter().flat_map(|(rule, state)| {
            state.unjudged.iter().map(move |open| Probe {
                name: format!("{rule}/{}/owner", open.problem.key).into(),
                interval: RECHECK_INTERVAL,
                task: Task::Judge {
                    rule: rule.clone(),
                    key: open.problem.key.clone(),
                    claim: open.question.claim.clone(),
                },
            })
        });
        self.rechecks().chain(questions)
    }

    fn rechecks(&self) -> impl Iterator<Item = Probe> {
        self.ledger.all().filter_map(|(rule, problem)| {
            let task = Task::Recheck {
                rule: rule.clone(),
                key: problem.key.clone(),
                what: problem.recheck.clone()?,
            };
            Some(Probe {
                name: format!("{rule}/{}", problem.key).into(),
                interval: RECHECK_INTERVAL,
                task,
            })
        })
    }
}
