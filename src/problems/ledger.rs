//! The active problems. Each one is raised and ended here, and every change is recorded.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    change::{Change, EndCause, Problem, Report},
    recheck::Recheck,
    record::LogPosition,
    rule::RuleId,
    time::Now,
};

/// One subject's problem, which keeps a condition True. It is part of the state file's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct ActiveProblem {
    pub key: String,
    pub message: String,
    pub raised: Timestamp,
    /// Of two problems on one condition, the one with the higher order shows.
    pub order: u64,
    /// The uptime of its last match.
    pub last_seen: Duration,
    pub recheck: Option<Recheck>,
    /// Taken over from the Node's condition, so its subject is not known.
    pub inherited: bool,
    /// A pod may have caused it, so it raises no condition and only keeps its event from repeating.
    pub unproven: bool,
    /// Whether a silence covered it at the last step, so that the end of that silence is told.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub silenced: bool,
    /// Raised by a poll since the agent started. It does not show while that poll cannot look.
    #[serde(skip)]
    pub polled: bool,
    /// A hash of its last line's place in the log, which identifies that line with no state file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// Raised by dated backlog that an earlier run may have seen.
    #[serde(skip)]
    pub replayed: bool,
    /// Read from the state file, and not found again since.
    #[serde(skip)]
    pub restored: bool,
    /// Of its last record.
    #[serde(skip)]
    pub position: Option<LogPosition>,
}

impl ActiveProblem {
    pub fn new(key: &str, message: String, order: u64, now: Now) -> Self {
        Self {
            key: key.to_owned(),
            message,
            raised: now.wall,
            order,
            last_seen: now.uptime,
            recheck: None,
            inherited: false,
            unproven: false,
            silenced: false,
            polled: false,
            line: None,
            replayed: false,
            restored: false,
            position: None,
        }
    }

    /// An empty key stands for every subject. An inherited problem has only its message to go by.
    pub fn is_about(&self, key: &str) -> bool {
        key.is_empty() || self.key == key || (self.inherited && names(&self.message, key))
    }

    pub fn describe(&self, rule: &RuleId) -> Problem {
        Problem {
            rule: rule.clone(),
            subject: self.key.clone(),
            message: self.message.clone(),
            time: Some(self.raised),
            position: self.position,
            is_proven: !self.unproven,
        }
    }
}

/// Whether `message` holds `subject` whole, so that `dm-1` is not found in `dm-10`.
pub fn names(message: &str, subject: &str) -> bool {
    let is_in_word = |letter: char| letter.is_alphanumeric() || matches!(letter, '-' | '_');
    message.match_indices(subject).any(|(at, _)| {
        !message[..at].ends_with(is_in_word)
            && !message[at + subject.len()..].starts_with(is_in_word)
    })
}

#[derive(Debug, Default)]
pub struct Ledger {
    /// By rule, oldest first. A rule with none has no entry.
    active: BTreeMap<RuleId, Vec<ActiveProblem>>,
    order: u64,
    changes: Vec<Change>,
}

impl Ledger {
    pub fn of(&self, rule: &str) -> &[ActiveProblem] {
        self.active.get(rule).map_or(&[], Vec::as_slice)
    }

    pub fn all(&self) -> impl Iterator<Item = (&RuleId, &ActiveProblem)> {
        (self.active.iter()).flat_map(|(rule, all)| all.iter().map(move |problem| (rule, problem)))
    }

    /// Higher than that of every problem so far.
    pub fn next_order(&mut self) -> u64 {
        self.order += 1;
        self.order
    }

    /// Opens a problem, or replaces the rule's active one with the same key.
    pub fn raise(&mut self, rule: &RuleId, mut problem: ActiveProblem) {
        self.end(rule, EndCause::Superseded, |earlier| earlier.inherited);
        let active = self.active.entry(rule.clone()).or_default();
        let earlier = active
            .extract_if(.., |earlier| earlier.key == problem.key)
            .last();
        problem.silenced = earlier.as_ref().is_some_and(|it| it.silenced);
        let change = if earlier.is_some() {
            Change::Repeated
        } else {
            Change::Opened
        };
        self.changes.push(change(problem.describe(rule)));
        active.push(problem);
    }

    /// Ends the rule's problems that `is_over` picks, and returns them.
    pub fn end(
        &mut self,
        rule: &RuleId,
        cause: EndCause,
        is_over: impl Fn(&ActiveProblem) -> bool,
    ) -> Vec<ActiveProblem> {
        self.end_at(rule, cause, None, is_over)
    }

    /// As [`Self::end`], where a log tells when.
    pub fn end_at(
        &mut self,
        rule: &RuleId,
        cause: EndCause,
        time: Option<Timestamp>,
        is_over: impl Fn(&ActiveProblem) -> bool,
    ) -> Vec<ActiveProblem> {
        let Some(active) = self.active.get_mut(rule) else {
            return Vec::new();
        };
        let ended: Vec<_> = active.extract_if(.., |problem| is_over(problem)).collect();
        if active.is_empty() {
            self.active.remove(rule);
        }
        let changes = ended.iter().map(|problem| {
            Change::Ended(
                Problem {
                    time,
                    ..problem.describe(rule)
                },
                cause,
            )
        });
        self.changes.extend(changes);
        ended
    }

    /// Notes a further line of all the rule's problems, which keep their messages.
    pub fn repeat(&mut self, rule: &RuleId, line: Option<u64>, last_seen: Duration) {
        for problem in self.active.get_mut(rule).into_iter().flatten() {
            (problem.line, problem.last_seen) = (line, last_seen);
            self.changes.push(Change::Repeated(problem.describe(rule)));
        }
    }

    /// Notes which problems a silence covers. Returns those that one has let go, which begin anew.
    pub fn silence(&mut self, covers: impl Fn(&RuleId, &str) -> bool) -> Vec<Problem> {
        let mut unsilenced = Vec::new();
        for (rule, problems) in &mut self.active {
            for problem in problems {
                let is_silenced = covers(rule, &problem.message);
                if std::mem::replace(&mut problem.silenced, is_silenced) == is_silenced {
                    continue;
                }
                let told = Problem {
                    time: None,
                    position: None,
                    ..problem.describe(rule)
                };
                if is_silenced {
                    self.changes.push(Change::Repeated(told));
                } else {
                    let ended = Change::Ended(told.clone(), EndCause::Unsilenced);
                    self.changes.extend([ended, Change::Opened(told.clone())]);
                    unsilenced.push(told);
                }
            }
        }
        unsilenced
    }

    /// Tells the end of an incident that has had no active problem.
    pub fn end_incident(&mut self, rule: &RuleId, key: &str, time: Timestamp) {
        let problem = Problem {
            rule: rule.clone(),
            subject: key.to_owned(),
            message: String::new(),
            time: Some(time),
            position: None,
            is_proven: false,
        };
        self.changes
            .push(Change::Ended(problem, EndCause::Recovered));
    }

    pub fn report(&mut self, report: Report) {
        self.changes.push(Change::Reported(Box::new(report)));
    }

    /// Takes back the problems that an earlier run opened.
    pub fn restore(&mut self, rule: &RuleId, mut problems: Vec<ActiveProblem>) {
        for problem in &mut problems {
            problem.restored = true;
        }
        if let Some(highest) = problems.iter().map(|problem| problem.order).max() {
            self.order = self.order.max(highest);
            self.active.insert(rule.clone(), problems);
        }
    }

    /// Moves each rule's problems to its ID in a new plan. Those of a rule with no heir end.
    pub fn follow_rules(&mut self, heirs: &BTreeMap<RuleId, RuleId>) {
        let removed: Vec<_> = (self.active.keys())
            .filter(|rule| !heirs.contains_key(*rule))
            .cloned()
            .collect();
        for rule in &removed {
            self.end(rule, EndCause::RuleRemoved, |_| true);
        }
        let before = std::mem::take(&mut self.active).into_iter();
        self.active = before
            .map(|(rule, all)| (heirs[&rule].clone(), all))
            .collect();
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }
}
