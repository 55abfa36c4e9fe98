//! Gates: which taints to remove and add, and the records and slots that go with them.

mod decision;
mod fight;
mod gate_state;
mod readiness_rules;
mod reboot;
mod report;
mod requirements;
#[cfg(test)]
mod tests;
mod waits;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use self::{
    decision::{Forced, Order},
    gate_state::GateState,
    report::RequirementView,
};
pub use self::{
    readiness_rules::ReadinessRules,
    report::{GateView, is_gate_condition},
    requirements::Facts,
};
use crate::cap::Cap;
use crate::model::{
    condition::Condition,
    event::Notice,
    gate::{Answer, Gate, Target, Truth},
    node::{Node, Taint, TaintChange, annotation, list_value},
    plan::Probe,
    readiness_rule::TAINT_PREFIX,
    time::{Boot, Now},
};

#[derive(Debug, Default)]
pub struct Gates {
    /// Each gate comes after the gates that it waits on.
    states: Vec<GateState>,
    node_uid: String,
    /// The gates whose `nodeSelector` leaves this node out.
    unselected: BTreeSet<String>,
    /// The override annotation as last read, so that a mistake in it is told once.
    last_override: Option<String>,
    /// The taints that are being removed because no gate wants them.
    retiring: Vec<Taint>,
    deadline: Option<Duration>,
    /// Set while the NodeReadinessRules are not known. Then nothing that may be theirs is moved.
    pub awaits_rules: bool,
    pub change: TaintChange,
    pub cap: Cap,
}

impl Gates {
    pub fn configure(&mut self, gates: &[Gate]) {
        let mut before = std::mem::take(&mut self.states);
        for gate in gates {
            let known = before.iter().position(|state| state.gate.name == gate.name);
            let mut state =
                known.map_or_else(|| GateState::new(gate.clone()), |at| before.swap_remove(at));
            state.replace(gate.clone());
            self.states.push(state);
        }
    }

    pub fn answer(&mut self, gate: &str, target: Target, answer: Answer) {
        if let Some(state) = self.states.iter_mut().find(|state| state.gate.name == gate) {
            state.answers.retain(|(asked, _)| *asked != target);
            state.answers.push((target, answer));
        }
    }

    /// Whether a probe's answer is the one that its gate has already.
    pub fn knows(&self, gate: &str, target: &Target, answer: &Answer) -> bool {
        let state = self.states.iter().find(|state| state.gate.name == gate);
        state.is_some_and(|it| {
            (it.answers.iter()).any(|known| (&known.0, &known.1) == (target, answer))
        })
    }

    /// Decides every gate anew, and returns what is worth an event.
    pub fn step(&mut self, facts: Facts, boot: &Boot, now: Now) -> Vec<Notice> {
        let mut notices = Vec::new();
        (self.change, self.deadline) = (TaintChange::default(), None);
        let overrides = facts
            .node
            .map(|node| self.see(node, &mut notices))
            .unwrap_or_default();
        let mut slot_needs = Vec::new();
        for at in 0..self.states.len() {
            self.states[at].see_leftovers(facts, boot, now);
            let own_condition =
                |kind: &str| match self.states.iter().find(|state| state.kind == kind) {
                    Some(other) if self.unselected.contains(&other.gate.name) => None,
                    Some(other) => Some(other.status_for(&self.states[at].gate)),
                    None => (facts.own_condition)(kind),
                };
            let mut requirements = self.states[at].judge(
                Facts {
                    own_condition: &own_condition,
                    ..facts
                },
                now,
            );
            requirements.extend(self.other_holder(at, facts, now));
            let state = &mut self.states[at];
            for new in requirements
                .iter()
                .filter(|new| !state.requirements.contains(new))
            {
                tracing::debug!(gate = state.gate.name, state = ?new.state, "{}: {}", new.requirement, new.why);
            }
            state.requirements = requirements;
            let name = &state.gate.name;
            let is_in_doubt = self.awaits_rules && state.gate.rule.is_some();
            let Some(node) = facts
                .node
                .filter(|_| !(is_in_doubt || self.unselected.contains(name)))
            else {
                state.pause();
                continue;
            };
            let seen = state.situation(
                node,
                boot,
                overrides.get(name).copied(),
                self.cap.slot(&state.gate, node),
            );
            state.time_requirements(node, seen, boot, now);
            let decision = state.decide(node, seen, &mut notices, now);
            let expiry = state.next_expiry(node, now).map(|left| now.uptime + left);
            self.deadline = [self.deadline, decision.deadline, expiry]
                .into_iter()
                .flatten()
                .min();
            if let Some((key, value)) = state.completion(node, seen, decision.order) {
                self.change.annotate(node, &key, Some(value));
                // A taint that is added meanwhile must fail the write.
                self.change.needs_same_version |= !seen.tainted;
            }
            let gate = &state.gate;
            self.change.order(decision.order, gate, node);
            if !gate.dry_run {
                slot_needs.push((at, decision.slot));
            }
        }
        if let Some(node) = facts.node {
            let gone = self
                .retiring
                .iter()
                .filter(|it| !node.spec.taints.contains(it));
            notices.extend(gone.map(report::retired));
            let own = self.record_taints(node, boot);
            let acting: Vec<_> = (slot_needs.into_iter())
                .map(|(at, need)| (&self.states[at].gate, need))
                .collect();
            let is_the_configs = |name: &str| {
                (self.states.iter()).any(|it| it.gate.rule.is_none() && it.gate.name == name)
            };
            let is_in_doubt = |name: &str| self.awaits_rules && !is_the_configs(name);
            (self.cap).step(
                node,
                &acting,
                &own,
                is_in_doubt,
                &mut self.change,
                now.uptime,
            );
        } else {
            self.cap.pause();
        }
        notices
    }

    /// Of several rules on one taint, none removes it while another wants it.
    fn other_holder(&self, at: usize, facts: Facts, now: Now) -> Option<RequirementView> {
        let own = Some(&self.states[at]).filter(|it| it.gate.rule.is_some())?;
        let mut others = (self.selecting())
            .filter(|it| it.kind != own.kind && it.gate.taint.overlaps(&own.gate.taint));
        let holder = others
            .find(|other| other.holds_taint(facts, now))?
            .gate
            .rule
            .as_ref()?;
        (own.is_tainted(facts.node?)).then(|| {
            RequirementView::of_rule(
                &holder.name,
                Truth::Unknown,
                "it has the same taint, and is not met",
            )
        })
    }

    /// Whether each is open, and knows of nothing that would close it.
    pub fn are_all_at_rest(&self) -> bool {
        self.selecting().all(GateState::is_at_rest)
    }

    pub fn is_empty(&self) -> bool {
        self.states.is_empty()
    }

    /// Takes in the Node, and returns the operator's overrides.
    fn see(&mut self, node: &Node, notices: &mut Vec<Notice>) -> BTreeMap<String, Forced> {
        let recreated = self.node_uid != node.metadata.uid;
        if recreated {
            self.node_uid.clone_from(&node.metadata.uid);
            self.cap.pause();
        }
        self.unselected.clear();
        for state in &mut self.states {
            state.see(node);
            let selected = state.gate.nodes.matches(&node.metadata.labels);
            if !selected {
                self.unselected.insert(state.gate.name.clone());
                // An unselected gate's probes are not polled, so their answers would go stale.
                state.answers.clear();
            }
            if recreated || !selected {
                state.start_over();
            }
        }
        let text = node.annotation(annotation::OVERRIDE).map(str::to_owned);
        let is_new = !self.awaits_rules
            && std::mem::replace(&mut self.last_override, text) != self.last_override;
        let mut overrides = BTreeMap::new();
        for item in node.listed(annotation::OVERRIDE) {
            match self.read_override(item, node) {
                Ok((gate, forced)) => drop(overrides.insert(gate.to_owned(), forced)),
                Err(cause) if is_new => {
                    notices.push(Notice::ignored(item, annotation::OVERRIDE, cause));
                }
                Err(_) => {}
            }
        }
        overrides
    }

    fn read_override<'a>(
        &self,
        item: &'a str,
        node: &Node,
    ) -> Result<(&'a str, Forced), &'static str> {
        let (name, forced) = item.split_once('=').unwrap_or((item, ""));
        let name = name.trim();
        let state = self
            .states
            .iter()
            .find(|state| state.gate.name == name)
            .ok_or("no gate has that name")?;
        match forced.trim() {
            "open" => Ok((name, Forced::Open)),
            "closed" if state.gate.taint.to_add().is_none() && !state.is_tainted(node) => {
                Err("the agent never adds a NoExecute taint")
            }
            "closed" => Ok((name, Forced::Closed)),
            _ => Err("write GATE=open or GATE=closed"),
        }
    }

    /// Removes the taints that we added and no gate wants, and keeps the Node's record of them true.
    /// Returns those that are ours after the change.
    fn record_taints(&mut self, node: &Node, boot: &Boot) -> Vec<Taint> {
        let acting = || {
            self.states
                .iter()
                .filter(|state| state.run.is_some() && !state.gate.dry_run)
        };
        let recorded = node.listed(annotation::TAINTS);
        self.retiring.clear();
        let mut ours = self.change.add.clone();
        for taint in node
            .spec
            .taints
            .iter()
            .filter(|taint| recorded.contains(taint.to_string().as_str()))
        {
            let is_in_doubt = self.awaits_rules && taint.key.starts_with(TAINT_PREFIX);
            if !(is_in_doubt || acting().any(|state| state.gate.taint.covers(taint))) {
                self.change.remove.push(taint.clone());
                self.retiring.push(taint.clone());
            } else if !self.change.remove.contains(taint) {
                ours.push(taint.clone());
            }
        }
        let rearms = acting().any(|state| state.gate.rearms());
        let met: Vec<_> = acting()
            .filter_map(|state| state.met_record(node))
            .collect();
        let names: Vec<_> = ours.iter().map(ToString::to_string).collect();
        for (key, items) in [(annotation::MET_GATES, met), (annotation::TAINTS, names)] {
            (self.change).annotate(node, key, list_value(items.iter().map(String::as_str)));
        }
        let armed = rearms.then(|| boot.id.clone());
        self.change.annotate(node, annotation::ARMED_BOOT_ID, armed);
        ours
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.deadline.into_iter().chain(self.cap.deadline).min()
    }

    fn selecting(&self) -> impl Iterator<Item = &GateState> {
        self.states
            .iter()
            .filter(|state| !self.unselected.contains(&state.gate.name))
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.selecting()
            .filter_map(|state| Some(&state.run.as_ref()?.condition))
    }

    pub fn taint_keys(&self, node: Option<&Node>) -> Vec<String> {
        let recorded = (node.filter(|_| self.awaits_rules).into_iter())
            .flat_map(|node| node.listed(annotation::GATE_TAINTS))
            .filter(|key| key.starts_with(TAINT_PREFIX));
        let keys = self.selecting().map(|state| &*state.gate.taint.key);
        keys.chain(recorded).map(str::to_owned).collect()
    }

    pub fn probes(&self) -> impl Iterator<Item = Probe> {
        self.selecting().flat_map(GateState::probes)
    }

    pub fn views(&self, now: Duration) -> Vec<GateView> {
        self.selecting().map(|state| state.view(now)).collect()
    }
}

impl TaintChange {
    /// Two rules can order the same taint.
    fn order(&mut self, order: Order, gate: &Gate, node: &Node) {
        let present = node.spec.taints.iter().filter(|it| gate.taint.covers(it));
        let is_added = |taint: &Taint| {
            self.add
                .iter()
                .any(|it| it.to_string() == taint.to_string())
        };
        match order {
            Order::Keep => {}
            Order::Add => self
                .add
                .extend(gate.taint.to_add().filter(|it| !is_added(it))),
            Order::Remove => self.remove.extend(present.cloned()),
        }
    }
}
