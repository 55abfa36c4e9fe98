//! An operator's order to clear a condition, and what keeps a log's backlog from undoing it.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;

use super::{Problems, Unsaved, ledger::ActiveProblem, rule_state::RuleState};
use crate::model::{
    change::EndCause,
    condition::Status,
    event::Notice,
    node::{Node, annotation, list_value},
    silence::SILENCED,
    time::Now,
};

const MAX_CLEARED_LINES: usize = 64;

/// What the Node knows of conditions that have ended in this boot.
#[derive(Debug, Default)]
pub struct Cleared {
    /// The [`ActiveProblem::line`] of each problem that an operator has ended, oldest first.
    lines: VecDeque<u64>,
    /// Since when each of our conditions had been False when the agent started.
    false_since: BTreeMap<String, Timestamp>,
}

impl Cleared {
    fn add(&mut self, line: u64) {
        if !self.lines.contains(&line) {
            self.lines.push_back(line);
        }
        if self.lines.len() > MAX_CLEARED_LINES {
            self.lines.pop_front();
        }
    }

    /// Takes in a Node that we have written in this boot.
    pub fn read(&mut self, node: &Node) {
        for line in node.listed(annotation::CLEARED_LINES) {
            if let Ok(line) = u64::from_str_radix(line, 16) {
                self.add(line);
            }
        }
        let own = node.own_types();
        let ended = (node.status.conditions.iter())
            .filter(|condition| condition.status == Status::False && own.contains(&condition.kind))
            .filter(|condition| condition.reason != SILENCED);
        self.false_since = ended
            .filter_map(|it| Some((it.kind.clone(), it.last_transition_time?)))
            .collect();
    }

    /// For [`annotation::CLEARED_LINES`].
    pub fn annotation(&self) -> Option<String> {
        let lines: Vec<_> = self.lines.iter().map(|line| format!("{line:x}")).collect();
        list_value(lines.iter().map(String::as_str))
    }

    pub fn has_line_of(&self, problem: &ActiveProblem) -> bool {
        problem.line.is_some_and(|line| self.lines.contains(&line))
    }

    /// The Node keeps whole seconds and a file's lines have no times, so the hashes decide first.
    fn covers(&self, kind: &str, problem: &ActiveProblem, now: Now) -> bool {
        let logged = now.ago(now.uptime.saturating_sub(problem.last_seen));
        self.false_since
            .get(kind)
            .is_some_and(|since| self.has_line_of(problem) || (problem.replayed && logged < *since))
    }
}

impl Problems {
    /// Ends the problems of lines that the Node's later False has answered.
    pub(super) fn drop_cleared(&mut self, now: Now) {
        let mut dropped = false;
        for (id, state) in &mut self.rules {
            let Some(kind) = &state.rule.condition else {
                continue;
            };
            let is_cleared = |problem: &ActiveProblem| self.cleared.covers(kind, problem, now);
            if !self
                .ledger
                .end(id, EndCause::ClearedOnNode, is_cleared)
                .is_empty()
            {
                state.matches.clear();
                dropped = true;
            }
        }
        if dropped {
            self.refresh_all(now);
        }
    }

    /// Obeys `nodevigil.io/clear`, and tells the result in an event. What a poll still finds stays.
    pub fn clear(&mut self, kind: &str, now: Now) {
        let is_on_it = |state: &&mut RuleState| state.rule.condition.as_deref() == Some(kind);
        for state in self.rules.values_mut().filter(is_on_it) {
            let is_over = |problem: &ActiveProblem| !problem.polled || state.has_failed();
            let ended = self
                .ledger
                .end(&state.rule.id, EndCause::ClearedByOperator, is_over);
            let unjudged = state.unjudged.drain(..).map(|open| open.problem);
            for line in ended
                .into_iter()
                .chain(unjudged)
                .filter_map(|problem| problem.line)
            {
                self.cleared.add(line);
            }
            state.matches.clear();
        }
        self.refresh(kind, now);
        self.needs_save(Unsaved::Condition);
        let refusal = if !self.by_kind.contains_key(kind) {
            Some("is not a problem that this agent detects")
        } else if self.status(kind) == Some(Status::True) {
            Some("stays True, since its check still fails")
        } else {
            None
        };
        let notice = Notice {
            warning: refusal.is_some(),
            reason: refusal.map_or("ConditionCleared", |_| "AnnotationIgnored"),
            message: format!(
                "{kind}, named in the annotation {}, {}",
                annotation::CLEAR,
                refusal.unwrap_or("is cleared")
            ),
        };
        self.notify(&notice, now);
    }
}
