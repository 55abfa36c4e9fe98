//! One gate's state: judges its requirements, decides, and keeps its condition.

use std::time::Duration;

use super::{
    decision::{Decision, Forced, Memory, Order, Phase, Situation},
    reboot::Leftovers,
    report::{self, GateView, RequirementView},
    requirements::{Evidence, Facts, judge},
    waits::Waits,
};
use crate::model::{
    condition::{Condition, Status},
    event::Notice,
    gate::{Answer, Gate, Mode, Need, Target, Truth},
    node::{Node, NodeCondition, annotation},
    plan::{Probe, Task},
    slot::Slot,
    text::one_line,
    time::{Boot, Now, between},
};

#[derive(Debug)]
pub struct GateState {
    pub gate: Gate,
    pub kind: String,
    pub answers: Vec<(Target, Answer)>,
    pub requirements: Vec<RequirementView>,
    /// Absent until the Node is known, and where the gate does not select it.
    pub run: Option<Run>,
    leftovers: Leftovers,
    waits: Option<Waits>,
}

/// What a gate has decided about one Node object.
#[derive(Debug)]
pub struct Run {
    memory: Memory,
    pub condition: Condition,
    /// Whether the taint was on the Node when last seen.
    tainted: bool,
    /// In a dry run: whether the taint would be there.
    pretend: Option<bool>,
    /// In a dry run: whether the reboot has been acted on, which the Node does not record.
    pretend_armed: bool,
}

impl GateState {
    pub fn new(gate: Gate) -> Self {
        Self {
            kind: gate.condition_type(),
            gate,
            answers: Vec::new(),
            requirements: Vec::new(),
            run: None,
            leftovers: Leftovers::default(),
            waits: None,
        }
    }

    /// Takes a reloaded gate of the same name. Its wait goes on if the taint is the same.
    pub fn replace(&mut self, gate: Gate) {
        if gate.taint != self.gate.taint || gate.dry_run != self.gate.dry_run {
            self.start_over();
        }
        if let Some(run) = self
            .run
            .as_mut()
            .filter(|_| gate.requires != self.gate.requires)
        {
            run.memory.forget_streak();
        }
        let needs = gate.needs();
        self.answers
            .retain(|(target, _)| needs.contains(&&Need::Polled(target.clone())));
        self.gate = gate;
    }

    /// Resets the gate. Drops probe results from the 60 s interval, which may be stale.
    pub fn start_over(&mut self) {
        if !self.is_polling_closely() {
            self.answers.clear();
        }
        (self.run, self.waits) = (None, None);
    }

    /// The status of this gate's condition, as `waiter` sees it. A taint counts from when it is
    /// ordered, so that gates rearm together. A dry run's taint counts only in another dry run.
    pub fn status_for(&self, waiter: &Gate) -> Status {
        let Some(run) = &self.run else {
            return Status::Unknown;
        };
        let closed = run.pretend.filter(|_| waiter.dry_run);
        Status::from(closed.unwrap_or(run.tainted) || run.memory.is_adding())
    }

    pub fn is_tainted(&self, node: &Node) -> bool {
        node.spec
            .taints
            .iter()
            .any(|taint| self.gate.taint.covers(taint))
    }

    /// Drops probe results from the 60 s interval once the Node has the taint, since they may be stale.
    pub fn see(&mut self, node: &Node) {
        if self.is_tainted(node) && !self.is_polling_closely() {
            self.answers.clear();
        }
    }

    /// Distrusts old evidence, unless this Node has been found ready in this boot.
    pub fn see_leftovers(&mut self, facts: Facts, boot: &Boot, now: Now) {
        if !self.gate.rearms() {
            self.leftovers = Leftovers::default();
        } else if let Some(node) = facts.node.filter(|_| self.run.is_none()) {
            let seen = self.situation(node, boot, None, None);
            // A node that is a container has its host's uptime, so the condition dates its boot.
            let last_change = (node.condition(&self.kind))
                .and_then(|condition| condition.last_transition_time)
                .filter(|change| seen.rebooted && *change < now.wall);
            let is_new = node.annotation(annotation::ARMED_BOOT_ID).is_none();
            if seen.rebooted || seen.tainted || is_new {
                self.leftovers = Leftovers::after_reboot(&self.gate, node, boot.began, last_change);
            }
            if !(seen.rebooted || seen.added_by_us) {
                self.leftovers.trust_undated();
            }
        }
        self.leftovers.see(facts.pods, &self.answers);
    }

    /// How long until a heartbeat that a requirement rests on passes its `maxAge`.
    pub fn next_expiry(&self, node: &Node, now: Now) -> Option<Duration> {
        let left = |need: &Need| {
            let Need::NodeCondition { kind, max_age, .. } = need else {
                return None;
            };
            let left = (*max_age)?.checked_sub(node.condition(kind)?.age(now.wall)?)?;
            (!left.is_zero()).then_some(left)
        };
        self.gate.needs().into_iter().filter_map(left).min()
    }

    /// The item in [`annotation::MET_GATES`] of a gate that rearms and has been met on this Node.
    pub fn met_record(&self, node: &Node) -> Option<String> {
        let record = self.gate.rearms().then(|| self.gate.met_record())?;
        let is_met = (self.requirements.iter()).all(|view| view.state == Truth::Met);
        (is_met || node.listed(annotation::MET_GATES).contains(&*record)).then_some(record)
    }

    /// Whether its NodeReadinessRule wants the taint on the Node.
    pub fn holds_taint(&self, facts: Facts, now: Now) -> bool {
        let is_unmet = |view: &RequirementView| view.state == Truth::Unmet;
        self.gate.rule.is_some()
            && !self.gate.dry_run
            && self.judge(facts, now).iter().any(is_unmet)
    }

    /// What stands in for the conditions of a rule that no longer looks at them.
    fn judge_finished_rule(&self, node: &Node) -> Option<RequirementView> {
        let rule = self.gate.rule.as_ref()?;
        let (state, why) = match (
            rule.is_deleted,
            rule.is_complete(node),
            self.is_tainted(node),
        ) {
            (true, ..) => (Truth::Met, "it is being deleted"),
            (_, true, false) => (Truth::Met, "the node's bootstrap is complete"),
            (_, true, true) => (
                Truth::Unknown,
                "the node's bootstrap is complete, so the taint is left to whoever added it",
            ),
            (_, false, _) => return None,
        };
        Some(RequirementView::of_rule(&rule.name, state, why))
    }

    /// The annotation that ends a bootstrap-only rule's work on this Node, once that is due.
    pub fn completion(
        &self,
        node: &Node,
        seen: Situation,
        order: Order,
    ) -> Option<(String, String)> {
        let rule = self
            .gate
            .rule
            .as_ref()
            .filter(|it| it.is_bootstrap_only && !it.is_deleted)?;
        let ends_untainted = order
            == if seen.tainted {
                Order::Remove
            } else {
                Order::Keep
            };
        let is_due = ends_untainted && seen.requirements == Truth::Met && !self.gate.dry_run;
        (is_due && !rule.is_complete(node)).then(|| rule.completion())
    }

    pub fn judge(&self, facts: Facts, now: Now) -> Vec<RequirementView> {
        if let Some(view) = facts.node.and_then(|node| self.judge_finished_rule(node)) {
            return vec![view];
        }
        let evidence = Evidence {
            facts,
            answers: &self.answers,
            leftovers: &self.leftovers,
            now: now.wall,
        };
        let view = |requirement| {
            let Answer {
                state,
                why,
                since,
                written,
            } = judge(requirement, &evidence);
            RequirementView {
                wait_seconds: None,
                since: since.or(written),
                requirement: requirement.to_string(),
                state,
                why: one_line(&why),
            }
        };
        self.gate.requires.iter().map(view).collect()
    }

    /// Call before [`Self::decide`].
    pub fn time_requirements(&mut self, node: &Node, seen: Situation, boot: &Boot, now: Now) {
        let is_closed = self
            .run
            .as_ref()
            .and_then(|run| run.pretend)
            .unwrap_or(seen.tainted);
        match &mut self.waits {
            Some(waits) if waits.total.is_none() => {
                waits.follow(&self.requirements, is_closed, now);
            }
            _ if is_closed => {
                let created = node
                    .metadata
                    .creation_timestamp
                    .filter(|time| *time > boot.began);
                let has_reclosed = self.waits.is_some()
                    || (!self.gate.rearms() && (seen.added_by_us || self.run.is_some()));
                let shown = node
                    .condition(&self.kind)
                    .filter(|it| it.status == Status::True && self.run.is_none());
                let (origin, began) = match created {
                    _ if has_reclosed => (
                        "it closed",
                        shown
                            .and_then(|it| it.last_transition_time)
                            .unwrap_or(now.wall),
                    ),
                    Some(created) => ("the Node was created", created),
                    None => ("the node booted", boot.began),
                };
                self.waits = Some(Waits::new(origin, began, &self.requirements, now));
            }
            _ => {}
        }
    }

    pub fn decide(
        &mut self,
        node: &Node,
        mut seen: Situation,
        notices: &mut Vec<Notice>,
        now: Now,
    ) -> Decision {
        let gate = &self.gate;
        let run = self.run.get_or_insert_with(|| {
            // A rearmed gate gives each boot the whole timeout.
            let rearmed = gate.rearms() && seen.rebooted;
            let earlier = node.condition(&self.kind).filter(|_| !rearmed);
            Run::resume(&self.kind, earlier, seen.tainted, now)
        });
        if std::mem::replace(&mut run.tainted, seen.tainted) != seen.tainted {
            run.pretend = None;
        }
        let decision = loop {
            if gate.dry_run {
                seen.tainted = run.pretend.unwrap_or(run.tainted);
                seen.rebooted &= !std::mem::replace(&mut run.pretend_armed, true);
                (seen.slot, seen.added_by_us) = (Some(Slot::Granted), run.pretend.is_some());
            }
            let decision = run.memory.decide(gate, seen, now.uptime);
            notices.extend((decision.milestones.iter()).map(|it| {
                report::notice(
                    gate,
                    *it,
                    decision.phase,
                    &self.requirements,
                    self.waits.as_ref(),
                )
            }));
            if !gate.dry_run || decision.order == Order::Keep {
                break decision;
            }
            run.pretend = Some(decision.order == Order::Add);
        };
        let status = Status::from(seen.tainted);
        if std::mem::replace(&mut run.condition.status, status) != status {
            run.condition.transition = now.wall;
        }
        let reason = report::reason(decision.phase);
        let message = one_line(&report::message(
            gate,
            decision.phase,
            seen.tainted,
            &self.requirements,
        ));
        if run.condition.reason != reason
            || run.condition.message != message
            || decision.order != Order::Keep
        {
            let (order, requirements) = (decision.order, seen.requirements);
            tracing::debug!(gate = gate.name, reason, taint = ?order, ?requirements, "{message}");
        }
        (run.condition.reason, run.condition.message) = (reason.to_owned(), message);
        decision
    }

    pub fn situation(
        &self,
        node: &Node,
        boot: &Boot,
        forced: Option<Forced>,
        slot: Option<Slot>,
    ) -> Situation {
        let added = node.listed(annotation::TAINTS);
        let mut own_taints = node
            .spec
            .taints
            .iter()
            .filter(|taint| self.gate.taint.covers(taint));
        Situation {
            requirements: self
                .requirements
                .iter()
                .map(|view| view.state)
                .min()
                .unwrap_or(Truth::Unknown),
            tainted: self.is_tainted(node),
            added_by_us: own_taints.any(|taint| added.contains(taint.to_string().as_str())),
            rebooted: node
                .annotation(annotation::ARMED_BOOT_ID)
                .is_some_and(|armed| armed != boot.id),
            has_been_met: self.met_record(node).is_some(),
            forced,
            slot,
        }
    }

    /// While the Node's watch is down nothing is decided, and `stableFor` and `failingFor` start again.
    pub fn pause(&mut self) {
        if let Some(run) = &mut self.run {
            run.memory.forget_streak();
        }
    }

    pub fn is_at_rest(&self) -> bool {
        let is_open = (self.run.as_ref())
            .is_some_and(|run| run.condition.reason == report::reason(Phase::Open));
        let may_close = matches!(self.gate.mode, Mode::Continuous { .. })
            && self
                .requirements
                .iter()
                .any(|view| view.state == Truth::Unmet);
        is_open && !may_close
    }

    fn is_polling_closely(&self) -> bool {
        matches!(self.gate.mode, Mode::Continuous { .. })
            || self.run.as_ref().is_none_or(|run| run.tainted)
    }

    pub fn probes(&self) -> impl Iterator<Item = Probe> {
        let interval = Duration::from_secs(match self.gate.mode {
            Mode::Continuous { .. } => 2,
            Mode::Startup { .. } if self.is_polling_closely() => 1,
            Mode::Startup { .. } => 60,
        });
        self.gate
            .needs()
            .into_iter()
            .enumerate()
            .filter_map(move |(at, need)| {
                let Need::Polled(target) = need else {
                    return None;
                };
                let task = Task::Requirement {
                    gate: self.gate.name.clone(),
                    target: target.clone(),
                };
                Some(Probe {
                    name: format!("gate/{}/{at}", self.gate.name).into(),
                    interval,
                    task,
                })
            })
    }

    pub fn view(&self, now: Duration) -> GateView {
        let run = self.run.as_ref();
        let mode = if matches!(self.gate.mode, Mode::Startup { .. }) {
            "startup"
        } else {
            "continuous"
        };
        GateView {
            name: self.gate.name.clone(),
            taint: self.gate.taint.to_string(),
            mode: mode.to_owned(),
            dry_run: self.gate.dry_run,
            open: run.map(|run| run.condition.status == Status::False),
            timed_out: run.is_some_and(|run| run.memory.timed_out()),
            wait_seconds: run.map_or(0.0, |run| run.memory.waited(now).as_secs_f64()),
            reason: run.map_or("NoNode", |run| &run.condition.reason).to_owned(),
            message: run
                .map_or("the Node is not known", |run| &run.condition.message)
                .to_owned(),
            requirements: (self.requirements.iter())
                .map(|view| RequirementView {
                    wait_seconds: self
                        .waits
                        .as_ref()
                        .map(|it| it.of(&view.requirement, now).as_secs_f64()),
                    ..view.clone()
                })
                .collect(),
        }
    }
}

impl Run {
    /// The gate's condition on the Node carries its clock across restarts of the agent.
    fn resume(kind: &str, earlier: Option<&NodeCondition>, tainted: bool, now: Now) -> Self {
        let status = Status::from(tainted);
        let earlier = earlier.filter(|earlier| earlier.status == status);
        let transition = earlier
            .and_then(|earlier| earlier.last_transition_time)
            .unwrap_or(now.wall);
        let timed_out =
            earlier.is_some_and(|earlier| earlier.reason == report::reason(Phase::TimedOut));
        // The Node keeps whole seconds, and a timeout must not come early.
        let lasted = between(transition, now.wall);
        let waited = if timed_out {
            lasted
        } else {
            lasted.saturating_sub(Duration::from_secs(1))
        };
        Self {
            memory: Memory::resumed(tainted.then_some(waited), timed_out, now.uptime),
            condition: Condition {
                kind: kind.to_owned(),
                status,
                transition,
                reason: String::new(),
                message: String::new(),
            },
            tainted,
            pretend: None,
            pretend_armed: false,
        }
    }
}
