//! How far each log has been read, from which source, and by which rules.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Problems, Unsaved, ledger::ActiveProblem, rule_state::SourceHealth, twins};
use crate::{
    kernel,
    model::{
        change::EndCause,
        input::Assignment,
        plan::{Log, LogSource, Plan},
        rule::RuleId,
        text::fingerprint,
        time::Now,
        trigger::Kind,
    },
};

#[derive(Debug, Default)]
pub struct LogProgress {
    pub assignment: Assignment,
    /// [`LogSource::identity`].
    pub(super) source: String,
    pub(super) is_file: bool,
    /// Whether the reader started from a saved cursor, which overrides `lookback`.
    pub(super) resumed: bool,
    pub(super) lookback: Duration,
    /// Absent until the log's backlog is read, or its reader has failed.
    pub(super) health: Option<Result<(), String>>,
    /// The [`marks`] of the rules that have seen all before the cursor. Absent if all have.
    pub(super) seen_by: Option<BTreeSet<u64>>,
    /// Those of the rules under review.
    reviewed: BTreeSet<u64>,
    pub lost: u64,
    pub cut: u64,
    pub dropped: u64,
}

impl LogProgress {
    /// Whether the backlog has been read for every rule, or has proved unreadable.
    pub(super) fn is_settled(&self) -> bool {
        (self.health.as_ref())
            .is_some_and(|health| health.is_err() || self.assignment.review.rules.is_empty())
    }
}

/// By rule: a hash of what it looks for. The state file keeps them, so they are the same in every release.
fn marks(log: &Log) -> BTreeMap<&RuleId, u64> {
    let mut marks = BTreeMap::new();
    for trigger in &log.triggers {
        let sought = match &trigger.kind {
            Kind::Builtin(reason) => reason,
            _ => trigger.pattern().map_or("", |pattern| pattern.as_str()),
        };
        let mark: &mut u64 = marks.entry(&trigger.rule).or_default();
        *mark = fingerprint(&[&mark.to_string(), twins::family(&trigger.rule), sought]);
    }
    marks
}

impl Problems {
    /// A cursor belongs to its source.
    pub(super) fn take_logs(&mut self, plan: &Plan) {
        (self.logs).retain(|name, _| plan.logs.iter().any(|log| log.name == *name));
        for log in &plan.logs {
            let progress = self.logs.entry(log.name.clone()).or_default();
            progress.lookback = log.lookback;
            let earlier = std::mem::replace(&mut progress.source, log.source.identity());
            if earlier == progress.source {
                continue;
            }
            progress.is_file = matches!(log.source, LogSource::File(_));
            if !earlier.is_empty() {
                progress.assignment.reader += 1;
                (progress.assignment.cursor, progress.resumed) = (None, false);
                (progress.health, progress.seen_by) = (None, None);
                self.forget_source(&log.name);
            }
        }
    }

    /// Ends what a log's earlier source has raised, as a reboot would.
    pub(super) fn forget_source(&mut self, log: &str) {
        // The kernel is the same, wherever its log is read.
        let rules = self.rules.values_mut().filter(|_| log != kernel::DETECTOR);
        for state in rules.filter(|state| *state.rule.detector == *log) {
            state.set_health(SourceHealth::Pending);
            state.matches.clear();
            if state.rule.clear_on_reboot {
                (self.ledger).end(&state.rule.id, EndCause::SourceChanged, |_| true);
            }
        }
    }

    /// Has the backlog shown to each rule with a condition that is new, or looks for something new.
    pub(super) fn begin_reviews(&mut self, plan: &Plan) {
        for state in self.rules.values_mut() {
            // A review that is cut short may not have got to the line that clears.
            if std::mem::take(&mut state.is_under_review) {
                (self.ledger).end(&state.rule.id, EndCause::Superseded, |_| true);
                state.matches.clear();
            }
        }
        for log in &plan.logs {
            let Some(progress) = self.logs.get_mut(&log.name) else {
                continue;
            };
            let (earlier, review) = (progress.seen_by.take(), &mut progress.assignment.review);
            review.id += 1;
            review.rules.clear();
            progress.reviewed.clear();
            let seen_by = progress.seen_by.insert(BTreeSet::new());
            for (id, mark) in marks(log) {
                let state = self.rules.get_mut(id);
                let Some(state) = state.filter(|state| state.rule.condition.is_some()) else {
                    continue;
                };
                let is_new = earlier.as_ref().is_some_and(|it| !it.contains(&mark));
                if is_new && self.ledger.of(id).is_empty() {
                    state.is_under_review = true;
                    state.matches.clear();
                    review.rules.insert(id.clone());
                    progress.reviewed.insert(mark);
                } else {
                    seen_by.insert(mark);
                }
            }
        }
    }

    /// Lets the conditions show what the review has found, unless an operator has cleared that.
    pub(super) fn end_review(&mut self, log: &str, now: Now) {
        let Some(progress) = self.logs.get_mut(log) else {
            return;
        };
        (progress.seen_by.get_or_insert_default()).append(&mut progress.reviewed);
        for id in std::mem::take(&mut progress.assignment.review.rules) {
            if let Some(state) = self.rules.get_mut(&id) {
                state.is_under_review = false;
            }
            let is_cleared = |problem: &ActiveProblem| self.cleared.has_line_of(problem);
            self.ledger.end(&id, EndCause::ClearedOnNode, is_cleared);
        }
        self.refresh_all(now);
        self.needs_save(Unsaved::Progress);
    }
}
