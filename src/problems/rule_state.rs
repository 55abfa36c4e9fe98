//! Where one rule stands: what it holds against the node, and whether it can see.

use std::{collections::VecDeque, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    finding::{Finding, Verdict},
    recheck::{OpenQuestion, Recheck},
    rule::{Counting, Initial, Rule},
    time::Now,
};

/// The subjects that one log rule holds at a time. The oldest gives way.
const MAX_HOLDS: usize = 64;

#[derive(Debug)]
pub struct RuleState {
    pub rule: Rule,
    pub health: SourceHealth,
    pub holds: Vec<ActiveProblem>,
    /// Logged problems that may be the node's own.
    pub unjudged: Vec<Unjudged>,
    /// Whether the mount table, asked in place of the rule's log, shows no fault.
    pub mounts_are_fine: bool,
    /// The log times of the last matches, for a rule that needs several.
    pub matches: VecDeque<Duration>,
    /// Whether the rule has been polled since the agent started.
    pub was_polled: bool,
    /// Whether it knows better than the Node by now. A blind poll does not, nor do too few failures.
    pub has_decided: bool,
    failures_in_a_row: u32,
    /// Those of the last failures that were the node's own.
    proofs_in_a_row: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SourceHealth {
    Pending,
    Clear,
    Blind(String),
    NotApplicable,
}

/// One subject's problem, which keeps a condition True. It is part of the state file's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct ActiveProblem {
    pub key: String,
    pub message: String,
    pub raised: Timestamp,
    /// Of two holds on a condition, the one with the higher order shows.
    pub order: u64,
    /// The uptime of its last match.
    pub last_seen: Duration,
    pub recheck: Option<Recheck>,
    /// Taken over from the Node, with no knowledge of its subject.
    pub inherited: bool,
    /// It may be a pod's doing, so it raises no condition and only keeps its event from repeating.
    pub unproven: bool,
    /// Raised by a poll since the agent started. Such a hold does not show while polls are blind.
    #[serde(skip)]
    pub polled: bool,
    /// A hash of its last line's place in the log, by which that is known again with no state file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// Raised by dated backlog that an earlier run may have seen.
    #[serde(skip)]
    pub replayed: bool,
}

/// What becomes a hold if its question is answered with yes. It is part of the state file's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unjudged {
    pub hold: ActiveProblem,
    pub question: OpenQuestion,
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
            polled: false,
            line: None,
            replayed: false,
        }
    }
}

impl RuleState {
    pub fn new(rule: Rule) -> Self {
        let health = match rule.initial {
            Initial::Pending => SourceHealth::Pending,
            Initial::Healthy => SourceHealth::Clear,
            Initial::Absent => SourceHealth::NotApplicable,
        };
        Self {
            rule,
            health,
            holds: Vec::new(),
            unjudged: Vec::new(),
            mounts_are_fine: false,
            matches: VecDeque::new(),
            was_polled: false,
            has_decided: false,
            failures_in_a_row: 0,
            proofs_in_a_row: 0,
        }
    }

    pub fn showing(&self) -> impl Iterator<Item = &ActiveProblem> {
        let blind = matches!(self.health, SourceHealth::Blind(_));
        self.holds
            .iter()
            .filter(move |hold| !(hold.unproven || (blind && hold.polled)))
    }

    /// Takes note of the state of the rule's log. A rule that does not apply here stays so.
    pub fn set_health(&mut self, health: SourceHealth) {
        if self.health != SourceHealth::NotApplicable {
            self.health = health;
        }
    }

    /// Counts a match at `time` by the log's clock, and says whether there are enough to raise.
    pub fn count_match(&mut self, time: Duration) -> bool {
        let Some(repeats) = self.rule.repeats else {
            return true;
        };
        self.matches
            .retain(|earlier| earlier.abs_diff(time) <= repeats.within);
        self.matches.push_back(time);
        let surplus = self.matches.len().saturating_sub(repeats.count as usize);
        self.matches.drain(..surplus);
        self.matches.len() == repeats.count as usize
    }

    pub fn raise(&mut self, hold: ActiveProblem) {
        self.holds
            .retain(|held| held.key != hold.key && !held.inherited);
        if self.holds.len() == MAX_HOLDS {
            self.holds.remove(0);
        }
        self.holds.push(hold);
        if self.health == SourceHealth::NotApplicable {
            self.health = SourceHealth::Clear;
        }
    }

    pub fn ask(&mut self, unjudged: Unjudged) {
        (self.unjudged).retain(|earlier| earlier.hold.key != unjudged.hold.key);
        if self.unjudged.len() == MAX_HOLDS {
            self.unjudged.remove(0);
        }
        self.unjudged.push(unjudged);
    }

    /// Ends the hold on the subject `key`, or all of them if it is empty.
    pub fn release(&mut self, key: &str) {
        // Only its message tells whom an inherited hold is about.
        let is_about = |hold: &ActiveProblem| {
            hold.key == key || (hold.inherited && hold.message.contains(key))
        };
        self.holds.retain(|hold| !key.is_empty() && !is_about(hold));
        (self.unjudged).retain(|open| !key.is_empty() && !is_about(&open.hold));
        self.matches.clear();
    }

    pub fn next_expiry(&self) -> Option<Duration> {
        let quiet = self.rule.clear_after?;
        let unjudged = self.unjudged.iter().map(|open| &open.hold);
        (self.holds.iter().chain(unjudged))
            .map(|hold| hold.last_seen.saturating_add(quiet))
            .min()
    }

    /// Returns whether a hold ended.
    pub fn expire(&mut self, now: Duration) -> bool {
        let before = self.holds.len() + self.unjudged.len();
        if let Some(quiet) = self.rule.clear_after {
            let lasts = |hold: &ActiveProblem| hold.last_seen.saturating_add(quiet) > now;
            self.holds.retain(lasts);
            self.unjudged.retain(|open| lasts(&open.hold));
        }
        self.holds.len() + self.unjudged.len() < before
    }

    /// Takes one poll's findings for this rule, each with its message, and returns the positions
    /// of those that are incidents.
    pub fn take_poll(
        &mut self,
        findings: &[(&Finding, String)],
        order: u64,
        now: Now,
    ) -> Vec<usize> {
        self.was_polled = true;
        let with = |verdict| {
            (0..findings.len())
                .filter(|at| findings[*at].0.verdict == verdict)
                .collect::<Vec<_>>()
        };
        let (raised, unknown, ok) = (
            with(Verdict::Raised),
            with(Verdict::Unknown),
            with(Verdict::Ok),
        );
        let names = |positions: &[usize], hold: &ActiveProblem| {
            positions
                .iter()
                .any(|at| findings[*at].0.subject.key == hold.key)
        };
        // A subject that is left out has recovered, unless it may be the one that could not be seen.
        self.holds.retain(|hold| {
            let still_raised = names(&raised, hold) || (hold.inherited && !raised.is_empty());
            still_raised || (!unknown.is_empty() && !names(&ok, hold))
        });
        if !raised.is_empty() {
            return self.take_failures(findings, &raised, order, now);
        }
        if let Some(at) = unknown.first() {
            self.health = SourceHealth::Blind(findings[*at].1.clone());
            return if self.rule.counting == Counting::EachMatch {
                unknown
            } else {
                Vec::new()
            };
        }
        self.has_decided = true;
        self.health = if ok.is_empty() {
            SourceHealth::NotApplicable
        } else {
            SourceHealth::Clear
        };
        (self.failures_in_a_row, self.proofs_in_a_row) = (0, 0);
        Vec::new()
    }

    fn take_failures(
        &mut self,
        findings: &[(&Finding, String)],
        raised: &[usize],
        order: u64,
        now: Now,
    ) -> Vec<usize> {
        let has_proof = raised.iter().any(|at| !findings[*at].0.subject.unproven);
        self.proofs_in_a_row = if has_proof {
            self.proofs_in_a_row.saturating_add(1)
        } else {
            0
        };
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        if self.holds.is_empty() && self.failures_in_a_row < self.rule.failures {
            if self.health == SourceHealth::NotApplicable {
                self.health = SourceHealth::Pending;
            }
            return Vec::new();
        }
        // A spell of blindness ends no incident, but it does end what the condition showed.
        let was_showing = self.showing().next().is_some();
        let keeps_message =
            was_showing && self.rule.counting == Counting::OnChange { message_too: false };
        self.health = SourceHealth::Clear;
        let mut incidents = Vec::new();
        for at in raised {
            let (Finding { subject, .. }, message) = &findings[*at];
            let position = self
                .holds
                .iter()
                .position(|hold| hold.key == subject.key || hold.inherited);
            let earlier = position.map(|position| self.holds.remove(position));
            let was_proven = earlier.as_ref().is_some_and(|earlier| !earlier.unproven);
            let unproven =
                subject.unproven || !(was_proven || self.proofs_in_a_row >= self.rule.failures);
            let begins = earlier.is_none() || !(was_proven || unproven);
            let mut hold = ActiveProblem {
                polled: true,
                unproven,
                ..ActiveProblem::new(&subject.key, message.clone(), order, now)
            };
            if let Some(earlier) = earlier.filter(|_| was_showing && was_proven) {
                (hold.order, hold.raised) = (earlier.order, earlier.raised);
                if keeps_message {
                    hold.message = earlier.message;
                }
            }
            if self.rule.counting == Counting::EachMatch
                || (begins && self.rule.counting == Counting::PerIncident)
            {
                incidents.push(*at);
            }
            self.holds.push(hold);
        }
        incidents
    }
}
