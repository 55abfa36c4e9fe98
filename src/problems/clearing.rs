//! An operator's order to clear a condition, and what keeps a log's backlog from undoing it.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;

use super::{
    Problems, Unsaved,
    rule_state::{ActiveProblem, SourceHealth},
};
use crate::model::{
    condition::Status,
    event::Notice,
    node::{Node, annotation, list_value},
    time::Now,
};

const MAX_CLEARED_LINES: usize = 64;

/// What the Node knows of conditions that have ended in this boot.
#[derive(Debug, Default)]
pub struct Cleared {
    /// The [`ActiveProblem::line`] of each hold that an operator has ended, oldest first.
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
            .filter(|condition| condition.status == Status::False && own.contains(&condition.kind));
        self.false_since = ended
            .filter_map(|it| Some((it.kind.clone(), it.last_transition_time?)))
            .collect();
    }

    /// For [`annotation::CLEARED_LINES`].
    pub fn annotation(&self) -> Option<String> {
        let lines: Vec<_> = self.lines.iter().map(|line| format!("{line:x}")).collect();
        list_value(lines.iter().map(String::as_str))
    }

    /// The Node keeps whole seconds and a file's lines have no times, so the hashes decide first.
    fn covers(&self, kind: &str, hold: &ActiveProblem, now: Now) -> bool {
        let logged = now.ago(now.uptime.saturating_sub(hold.last_seen));
        self.false_since.get(kind).is_some_and(|since| {
            hold.line.is_some_and(|line| self.lines.contains(&line))
                || (hold.replayed && logged < *since)
        })
    }
}

impl Problems {
    /// Ends the holds of lines that the Node's later False has answered.
    pub(super) fn drop_cleared(&mut self, now: Now) {
        let mut dropped = false;
        for state in self.rules.values_mut() {
            let Some(kind) = &state.rule.condition else {
                continue;
            };
            let is_cleared = |hold: &mut ActiveProblem| self.cleared.covers(kind, hold, now);
            if state.holds.extract_if(.., is_cleared).count() > 0 {
                state.matches.clear();
                dropped = true;
            }
        }
        if dropped {
            self.refresh_all(now);
        }
    }

    /// Tells in an event what came of the order. What a poll finds wrong right now stays.
    pub fn clear(&mut self, kind: &str, now: Now) {
        for state in self
            .rules
            .values_mut()
            .filter(|state| state.rule.condition.as_deref() == Some(kind))
        {
            let blind = matches!(state.health, SourceHealth::Blind(_));
            let ended = state.holds.extract_if(.., |hold| !hold.polled || blind);
            for hold in ended.chain(state.unjudged.drain(..).map(|open| open.hold)) {
                hold.line
                    .into_iter()
                    .for_each(|line| self.cleared.add(line));
            }
            state.matches.clear();
        }
        self.refresh(kind, now);
        self.mark(Unsaved::Condition);
        let refusal = if !self.specs.iter().any(|spec| spec.kind == kind) {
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
