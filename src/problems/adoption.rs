//! Takes over the Node's conditions that the state file lacks.

use jiff::Timestamp;

use super::{Problems, conditions::own_words, ledger::ActiveProblem};
use crate::model::{
    change::EndCause,
    condition::{Condition, Status},
    node::{Node, NodeCondition, annotation},
    silence::SILENCED,
    time::Now,
};

impl Problems {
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
