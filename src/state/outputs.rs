//! What the edges read of the state after a step: what to write, poll and save, and when to step again.

use std::time::Duration;

use super::{KnownNode, Phase, SAVE_INTERVAL, State};
use crate::{
    gates::is_gate_condition,
    model::{
        condition::{Condition, Status},
        node::{ALIAS_PREFIX, Desired, DesiredConditions, without_alias},
        plan::Probe,
        time::Now,
    },
    problems::{Saved, Unsaved},
};

impl State {
    /// The uptime at which to step again if no input comes.
    pub fn next_deadline(&self) -> Option<Duration> {
        let save = (self.problems.unsaved != Unsaved::Nothing).then_some(self.next_save);
        let start = self.start.as_ref().map(|start| start.until);
        let parts = [
            self.problems.next_deadline(),
            self.pods.next_deadline(),
            self.gates.next_deadline(),
            self.history.next_deadline(),
        ];
        parts.into_iter().chain([save, start]).flatten().min()
    }

    pub fn desired(&self) -> Desired {
        let is_pending = self.plan.has_pending_source;
        let of_the_config = (self.node().filter(|_| is_pending).into_iter())
            .flat_map(|node| node.own_types())
            .filter(|kind| {
                !self.plan.has_condition(kind) && !self.plan.has_condition(without_alias(kind))
            });
        let of_the_config: Vec<_> = of_the_config.collect();
        let of_rules = self.node().filter(|_| self.gates.awaits_rules).map(|node| {
            let is_unknown_gates = |kind: &String| {
                node.condition(kind).is_some_and(is_gate_condition)
                    && self.gates.conditions().all(|known| known.kind != *kind)
            };
            node.own_types()
                .into_iter()
                .filter(is_unknown_gates)
                .collect()
        });
        Desired {
            based_on: self
                .node()
                .map(|node| node.metadata.resource_version.clone())
                .unwrap_or_default(),
            conditions: self.has_adopted.then(|| DesiredConditions {
                problems: self.problems.conditions().cloned().collect(),
                gates: self.gates.conditions().cloned().collect(),
                of_monitors: self.problems.of_monitors(),
                keeps_boot_id: !of_the_config.is_empty(),
                undecided: [
                    self.problems.undecided(),
                    of_the_config,
                    of_rules.unwrap_or_default(),
                ]
                .concat(),
                cleared_lines: self.problems.cleared.annotation(),
                cleared: self.cleared.is_some(),
            }),
            taints: self.gates.change.clone(),
            gate_taints: (self.has_adopted && !is_pending)
                .then(|| self.gates.taint_keys(self.node().map(|it| &**it))),
            awaits_operator: self.problems.has_logged_problem()
                || !self.gates.is_empty()
                || self.plan.needs_labels(),
            is_resting: self.is_resting(),
            flush: self.phase != Phase::Running,
        }
    }

    /// Whether the API server is out of reach, and this node has nothing to tell it and no gate at work.
    fn is_resting(&self) -> bool {
        let KnownNode::Stale(node) = &self.node else {
            return false;
        };
        let is_shown = |own: &Condition| {
            let alias = || node.condition(&format!("{ALIAS_PREFIX}{}", own.kind));
            let shown = alias().or_else(|| node.condition(&own.kind));
            (own.status == Status::True) == shown.is_some_and(|it| it.status == Status::True)
        };
        self.phase == Phase::Running
            && self.has_adopted
            && self.problems.outbox.next().is_none()
            && self.problems.conditions().all(is_shown)
            && self.gates.are_all_at_rest()
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.problems.conditions().chain(self.gates.conditions())
    }

    /// All that should be polled now.
    pub fn probes(&self) -> Vec<Probe> {
        (self.plan.probes.iter().cloned())
            .chain(self.problems.probes())
            .chain(self.gates.probes())
            .chain(self.pods.probe.clone())
            .collect()
    }

    /// What to save now, if anything. Only a condition's change is saved at once.
    pub fn take_save(&mut self, now: Now) -> Option<Saved> {
        let unsaved = self.problems.unsaved;
        let waits = now.uptime < self.next_save
            && self.phase == Phase::Running
            && !(unsaved == Unsaved::Condition && self.early_saves.take(now.uptime));
        if unsaved == Unsaved::Nothing || waits {
            return None;
        }
        (self.problems.unsaved, self.next_save) = (Unsaved::Nothing, now.uptime + SAVE_INTERVAL);
        let mut saved = self.problems.save();
        saved.mirrors.clone_from(&self.saved_mirrors);
        saved.seen.clone_from(&self.seen_this_boot);
        saved.ready = self.history.seen_ready();
        saved.marks.clone_from(&self.marks);
        Some(saved)
    }

    /// Whether the backlogs are read, and the API has answered or has had its time to.
    pub fn is_ready(&self) -> bool {
        self.start.is_none() && self.problems.has_read_backlogs()
    }

    /// Whether a stopping agent has nothing left that it could send.
    pub fn is_flushed(&self) -> bool {
        self.node().is_none()
            || (self.phase == Phase::Flushed && self.problems.outbox.next().is_none())
    }
}
