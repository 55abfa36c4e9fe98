//! What is kept of one rule besides its active problems: its source's health, and its counts.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::ledger::{ActiveProblem, names};
use crate::model::{
    recheck::OpenQuestion,
    rule::{Initial, Rule},
};

/// How many subjects of one log rule are followed at a time. The oldest gives way.
pub const MAX_LOGGED_SUBJECTS: usize = 64;

#[derive(Debug)]
pub struct RuleState {
    pub rule: Arc<Rule>,
    /// The check's rule that can find the same faults as this one of the kernel's log, or the reverse.
    pub counterpart: Option<Arc<Rule>>,
    pub health: SourceHealth,
    /// Logged problems that may be the node's own.
    pub unjudged: Vec<Unjudged>,
    /// By subject: the log times of the last matches, for a rule that needs several.
    pub matches: BTreeMap<String, VecDeque<Duration>>,
    /// By subject: the failed polls in a row.
    pub streaks: BTreeMap<String, Streak>,
    /// Whether the rule has been polled since the agent started.
    pub was_polled: bool,
    /// How long its check's or plugin's last run took.
    pub took: Option<Duration>,
    /// Set by a poll that found nothing wrong. Until then, a True condition on the Node is adopted.
    pub has_passed: bool,
    /// Whether it is being shown its log's backlog. What it finds shows only at the end.
    pub is_under_review: bool,
    /// The subjects and messages of the last lines. A Node's condition about one is not adopted.
    logged: VecDeque<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Streak {
    pub failures: u32,
    /// Those of the last failures that may raise a condition.
    pub proofs: u32,
}

/// Whether the rule's log, check or plugin can look.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SourceHealth {
    Pending,
    Working,
    Failed(String),
    NotApplicable,
}

/// A problem that is raised if its claim proves true. It is part of the state file's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unjudged {
    #[serde(rename = "hold")]
    pub problem: ActiveProblem,
    pub question: OpenQuestion,
}

impl RuleState {
    pub fn new(rule: Arc<Rule>) -> Self {
        let health = match rule.initial {
            Initial::Pending => SourceHealth::Pending,
            Initial::Healthy => SourceHealth::Working,
            Initial::Absent => SourceHealth::NotApplicable,
        };
        Self {
            rule,
            counterpart: None,
            health,
            unjudged: Vec::new(),
            matches: BTreeMap::new(),
            streaks: BTreeMap::new(),
            was_polled: false,
            took: None,
            has_passed: false,
            is_under_review: false,
            logged: VecDeque::new(),
        }
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.health, SourceHealth::Failed(_))
    }

    /// Whether one of the rule's problems makes its condition True.
    pub fn shows(&self, problem: &ActiveProblem) -> bool {
        !(self.is_under_review || problem.unproven || (problem.polled && self.has_failed()))
    }

    /// Takes the health of the rule's log. A rule that does not apply here stays so.
    pub fn set_health(&mut self, health: SourceHealth) {
        if self.health != SourceHealth::NotApplicable {
            self.health = health;
        }
    }

    /// A rule that has found a problem applies to this node.
    pub fn applies(&mut self) {
        if self.health == SourceHealth::NotApplicable {
            self.health = SourceHealth::Working;
        }
    }

    /// Counts a match at `time` by the log's clock, and says whether there are enough to raise.
    pub fn count_match(&mut self, subject: &str, time: Duration) -> bool {
        let Some(repeats) = self.rule.repeats else {
            return true;
        };
        let times = self.matches.entry(subject.to_owned()).or_default();
        times.retain(|earlier| earlier.abs_diff(time) <= repeats.within);
        times.push_back(time);
        times.drain(..times.len().saturating_sub(repeats.count as usize));
        let is_enough = times.len() == repeats.count as usize;
        if self.matches.len() > MAX_LOGGED_SUBJECTS {
            let oldest = self
                .matches
                .values()
                .map(|times| times.back().copied())
                .min();
            self.matches
                .retain(|_, times| Some(times.back().copied()) != oldest);
        }
        is_enough
    }

    pub fn ask(&mut self, unjudged: Unjudged) {
        (self.unjudged).retain(|earlier| earlier.problem.key != unjudged.problem.key);
        if self.unjudged.len() == MAX_LOGGED_SUBJECTS {
            self.unjudged.remove(0);
        }
        self.unjudged.push(unjudged);
    }

    /// Notes a subject or a message that the rule's log has spoken of.
    pub fn note_logged(&mut self, text: String) {
        // An empty subject, which every user's rule has, stands for all.
        if !(self.logged.iter()).any(|known| known.is_empty() || *known == text) {
            self.logged.push_back(text);
        }
        if self.logged.len() > 2 * MAX_LOGGED_SUBJECTS {
            self.logged.pop_front();
        }
    }

    /// Whether this run has its own result for what a Node's condition with this message is about.
    pub fn has_judged(&self, message: &str) -> bool {
        self.has_passed || (self.logged.iter()).any(|text| text.is_empty() || names(message, text))
    }

    /// When a problem of this rule ends for lack of further matches.
    pub fn expiry(&self, problem: &ActiveProblem) -> Option<Duration> {
        Some(problem.last_seen.saturating_add(self.rule.clear_after?))
    }
}
