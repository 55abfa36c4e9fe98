//! All that the agent knows, moved on by one input at a time. No I/O, no await.

mod history;
mod outputs;
mod policy;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use self::history::HistoryState;
pub use self::history::NewBoot;
use crate::{
    gates::{Facts, Gates, ReadinessRules},
    model::{
        budget::Budget,
        change::Change,
        condition::Status,
        event::Notice,
        finding::Finding,
        input::{Input, LogBatch, Poll},
        node::{CsiDriver, Node, annotation, without_alias},
        plan::Plan,
        pod::PodInput,
        record::Arrival,
        rule::RuleId,
        silence::NodeMarks,
        time::{Boot, Now},
    },
    pods::{self, MirrorMemory, Pods},
    problems::{Problems, Saved, Unsaved},
};

/// How long a start waits for backlogs and the API's first lists before it goes on without them.
const START_WAIT: Duration = Duration::from_secs(2);
const KUBELET_RULE: &str = "check/KubeletUnhealthy";
const MAX_DEFERRED: usize = 64;
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// Each save is of the whole state, so conditions that flap wait for the interval like all else.
const EARLY_SAVES: Budget = Budget::new(20, SAVE_INTERVAL);

/// What stays the same for the agent's whole life.
#[derive(Clone, Debug)]
pub struct RunContext {
    pub node_name: String,
    pub boot: Boot,
    pub reads_cluster: bool,
    pub sends_events: bool,
}

#[derive(Debug)]
pub struct State {
    pub plan: Arc<Plan>,
    pub pods: Pods,
    pub problems: Problems,
    pub gates: Gates,
    pub reloads: Reloads,
    pub boot: Boot,
    history: HistoryState,
    node: KnownNode,
    marks: NodeMarks,
    readiness_rules: ReadinessRules,
    drivers: Option<Vec<CsiDriver>>,
    start: Option<Start>,
    has_adopted: bool,
    /// The clear annotation that has been acted on, until it leaves the Node.
    cleared: Option<String>,
    /// The last findings of the checks that have found no kubelet, each with whether it is taken in.
    without_kubelet: BTreeMap<RuleId, (Finding, bool)>,
    /// The checks' marks, which a restart must not forget.
    pub seen_this_boot: BTreeSet<String>,
    saved_mirrors: MirrorMemory,
    next_save: Duration,
    early_saves: Budget,
    phase: Phase,
}

#[derive(Debug, Default)]
pub struct Reloads {
    pub succeeded: u64,
    pub failed: u64,
    /// Why the config on disk is not the one in use.
    pub error: Option<String>,
    /// Whether the config on disk has been refused ever since the start.
    pub never_loaded: bool,
}

#[derive(Debug)]
enum KnownNode {
    Awaited,
    Missing,
    Fresh(Arc<Node>),
    Stale(Arc<Node>),
}

/// What is still awaited in the first moments.
#[derive(Debug)]
struct Start {
    until: Duration,
    awaits_pods: bool,
    /// Log batches that wait for the first pod list, so that their events can name the pod.
    deferred: VecDeque<LogBatch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Running,
    Stopping,
    Flushed,
}

impl State {
    /// Takes note that the agent starts on a stand-in for the config on disk.
    pub fn start_refused(&mut self, error: String, now: Now) {
        self.reloads.never_loaded = true;
        self.reload(Err(error), now);
    }

    pub fn new(plan: Arc<Plan>, context: RunContext, saved: Option<Saved>, now: Now) -> Self {
        let RunContext {
            node_name,
            boot,
            reads_cluster,
            sends_events,
        } = context;
        let saved = saved.filter(|saved| {
            let is_foreign = saved.machine.differs_from(boot.machine);
            if is_foreign {
                tracing::warn!("the saved state is another machine's, and is not used");
            }
            !is_foreign
        });
        let (saved_mirrors, seen_this_boot) = (saved.as_ref())
            .filter(|saved| saved.is_of(&node_name, &boot.id))
            .map(|saved| (saved.mirrors.clone(), saved.seen.clone()))
            .unwrap_or_default();
        let of_this_node =
            |saved: &Saved| Some((saved.boot_on(&node_name)?.to_owned(), saved.ready.clone()));
        let (saved_boot_id, ready) = saved.as_ref().and_then(of_this_node).unzip();
        let marks = saved
            .as_ref()
            .and_then(|it| it.marks_on(&node_name, &boot).cloned());
        let mut state = Self {
            marks: marks.filter(|_| reads_cluster).unwrap_or_default(),
            readiness_rules: ReadinessRules::default(),
            history: HistoryState::new(saved_boot_id, ready.flatten(), now),
            pods: Pods::new(&node_name, saved_mirrors.clone()),
            saved_mirrors,
            without_kubelet: BTreeMap::new(),
            seen_this_boot,
            problems: Problems::new(&plan, &node_name, boot.clone(), saved, sends_events, now),
            gates: Gates::default(),
            reloads: Reloads::default(),
            boot,
            node: if reads_cluster {
                KnownNode::Awaited
            } else {
                KnownNode::Missing
            },
            drivers: None,
            start: Some(Start::new(plan.settings.pods.api, now)),
            has_adopted: false,
            cleared: None,
            next_save: now.uptime,
            early_saves: EARLY_SAVES,
            phase: Phase::Running,
            plan,
        };
        state.pods.configure(&state.plan.settings.pods, now);
        state.configure_gates(now);
        state.choose_silences(now);
        state.configure_history();
        state.step(Input::Tick, now);
        state
    }

    /// For the commands that look once: no cluster, and nothing saved.
    pub fn offline(plan: Arc<Plan>, node_name: &str, boot: Boot, now: Now) -> Self {
        let context = RunContext {
            node_name: node_name.to_owned(),
            boot,
            reads_cluster: false,
            sends_events: false,
        };
        Self {
            start: None,
            ..Self::new(plan, context, None, now)
        }
    }

    /// Takes an input that tells nothing new, as nearly every poll of a healthy node does, and so
    /// spares a step. Returns false for any other.
    pub fn take_if_known(&mut self, input: &Input, now: Now) -> bool {
        // It also notes that the agent runs, since a gap in that explains a NotReady.
        self.note_failures(now);
        match input {
            Input::Answered {
                gate,
                target,
                answer,
            } => self.gates.knows(gate, target, answer),
            Input::Polled(poll) => {
                let is_alike = |finding: &Finding| {
                    let without_kubelet = self.without_kubelet.get(&finding.rule);
                    without_kubelet.map(|(last, _)| last) == poll.lacks_kubelet.then_some(finding)
                };
                poll.marks.is_empty()
                    && poll.findings.iter().all(is_alike)
                    && self.problems.take_if_known(&poll.findings, poll.took)
            }
            _ => false,
        }
    }

    /// Returns what has changed in the ledger of problems.
    pub fn step(&mut self, input: Input, now: Now) -> Vec<Change> {
        self.take(input, now);
        self.finish_starting(now);
        self.expect_kubelet(now);
        self.problems.tick(now);
        if let Some(rule) = self.pods.awaited_rule() {
            self.problems.await_result(&rule, now);
        }
        let kubelet_healthy = self.is_kubelet_healthy();
        if let Some(findings) = self.pods.review(kubelet_healthy, now) {
            self.problems.take_poll(&findings, &self.pods, now);
        }
        for notice in self.pods.take_notices() {
            if self.problems.has_rule(&pods::rule_id(notice.reason))
                && !self.problems.is_silenced(notice.reason, &notice.message)
            {
                self.problems.notify(&notice, now);
            }
        }
        if *self.pods.memory() != self.saved_mirrors {
            self.saved_mirrors.clone_from(self.pods.memory());
            self.problems.needs_save(Unsaved::Progress);
        }
        self.note_failures(now);
        self.apply_node(now);
        self.step_gates(now);
        let changes = self.problems.publish(now);
        if self.phase != Phase::Running {
            self.problems.outbox.release(now.uptime, true);
        }
        changes
    }

    fn take(&mut self, input: Input, now: Now) {
        match input {
            Input::Log(batch) => match &mut self.start {
                Some(start) if start.defers(&batch) => start.deferred.push_back(batch),
                _ => self.problems.take_batch(&batch, &self.pods, now),
            },
            Input::LogFailed { log, reader, error } => {
                self.take_deferred(now);
                self.problems.log_failed(&log, reader, &error, now);
            }
            Input::Polled(poll) => self.take_poll(poll, now),
            Input::Judged {
                rule,
                key,
                ownership,
            } => self.problems.take_judgement(&rule, &key, ownership, now),
            Input::Recovered { rule, key } => self.problems.recover(&rule, &key, now),
            Input::Pods(input) => {
                if let (Some(start), PodInput::ApiListed { .. } | PodInput::ApiLost) =
                    (&mut self.start, &input)
                {
                    start.awaits_pods = false;
                }
                self.pods.step(input, now);
            }
            Input::Answered {
                gate,
                target,
                answer,
            } => self.gates.answer(&gate, target, answer),
            Input::Node(node) => {
                self.observe_readiness(node.as_deref(), now);
                self.node = node.map_or(KnownNode::Missing, KnownNode::Fresh);
                self.follow_marks(now);
            }
            Input::ReadinessRules(rules) => {
                self.readiness_rules.take(rules);
                self.configure_gates(now);
            }
            Input::LastBoot(found) => self.take_last_boot(&found, now),
            Input::NodeLost => {
                self.history.lose_node(now);
                self.node = self
                    .node()
                    .cloned()
                    .map_or(KnownNode::Missing, KnownNode::Stale);
            }
            Input::CsiDrivers(drivers) => self.drivers = drivers,
            Input::Slot {
                gate,
                request,
                slot,
            } => self.gates.cap.answer(gate, &request, slot, now.uptime),
            Input::GrantExpired => self.gates.cap.expire_grants(),
            Input::EventSettled { id, delivered } => {
                self.problems.outbox.settle(id, delivered);
                self.problems.needs_save(Unsaved::Progress);
            }
            Input::Notice(notice) => self.problems.notify(&notice, now),
            Input::Reloaded(plan) => self.reload(plan, now),
            Input::Stopping => self.phase = Phase::Stopping,
            Input::Flushed => self.phase = Phase::Flushed,
            Input::Tick => {}
        }
    }

    fn take_poll(&mut self, poll: Poll, now: Now) {
        for (mark, is_set) in poll.marks {
            if is_set {
                self.seen_this_boot.insert(mark);
            } else {
                self.seen_this_boot.remove(&mark);
            }
            self.problems.needs_save(Unsaved::Progress);
        }
        for finding in &poll.findings {
            self.without_kubelet.remove(&finding.rule);
            self.problems.note_duration(&finding.rule, poll.took);
        }
        if poll.lacks_kubelet {
            let findings = poll.findings.into_iter();
            (self.without_kubelet).extend(findings.map(|it| (it.rule.clone(), (it, false))));
        } else {
            (self.problems).take_timed_poll(&poll.findings, poll.timing, &self.pods, now);
        }
    }

    fn reload(&mut self, plan: Result<Arc<Plan>, String>, now: Now) {
        match plan {
            Ok(plan) => {
                tracing::info!("reloaded the config");
                self.reloads.succeeded += 1;
                (self.reloads.error, self.reloads.never_loaded) = (None, false);
                self.take_plan(plan, now);
            }
            Err(error) => {
                let mistakes = error.replace('\n', "; ");
                let stand_in = if self.plan.has_pending_source && !self.plan.awaits_labels() {
                    "only the built-in detectors run, and no gate acts"
                } else {
                    "the last good config stays in use"
                };
                let notice = Notice {
                    warning: true,
                    reason: "ConfigRefused",
                    message: format!("{stand_in}: {mistakes}"),
                };
                self.problems.notify(&notice, now);
                self.reloads.failed += 1;
                self.reloads.error = Some(error);
            }
        }
    }

    fn take_plan(&mut self, plan: Arc<Plan>, now: Now) {
        // The config's own conditions are still to be taken over from the Node.
        if self.plan.has_pending_source {
            self.has_adopted = false;
            self.start.get_or_insert_with(|| Start::new(false, now));
        }
        self.problems.configure(&plan, now);
        self.pods.configure(&plan.settings.pods, now);
        // The pods so far may be from a cache that lags. The watch starts again for the gates.
        if plan.gates_need_pods() && !self.plan.gates_need_pods() {
            self.pods.step(PodInput::ApiLost, now);
        }
        if !plan.needs_csi_node() {
            self.drivers = None;
        }
        self.plan = plan;
        self.configure_gates(now);
        self.configure_history();
        self.follow_marks(now);
        self.choose_silences(now);
    }

    fn awaits_node(&self) -> bool {
        matches!(self.node, KnownNode::Awaited)
    }

    fn finish_starting(&mut self, now: Now) {
        let Some(start) = &self.start else { return };
        let out_of_time = now.uptime >= start.until || self.phase != Phase::Running;
        let awaits_pods = start.awaits_pods;
        if out_of_time || !awaits_pods || start.deferred.len() >= MAX_DEFERRED {
            self.take_deferred(now);
        }
        let awaits_api = awaits_pods || self.awaits_node();
        if out_of_time || (!awaits_api && self.problems.has_read_backlogs()) {
            self.start = None;
        }
    }

    fn take_deferred(&mut self, now: Now) {
        for batch in self
            .start
            .iter_mut()
            .flat_map(|start| start.deferred.drain(..))
        {
            self.problems.take_batch(&batch, &self.pods, now);
        }
    }

    /// A check that finds no kubelet does not apply, unless the Node shows that there is one.
    fn expect_kubelet(&mut self, now: Now) {
        if self.node().is_some_and(|node| node.has_kubelet()) {
            for rule in std::mem::take(&mut self.without_kubelet).keys() {
                self.problems.await_result(rule, now);
            }
        } else if !self.awaits_node() {
            for (finding, is_taken) in self.without_kubelet.values_mut() {
                if !std::mem::replace(is_taken, true) {
                    (self.problems).take_poll(std::slice::from_ref(finding), &self.pods, now);
                }
            }
        }
    }

    /// Asks the `kubelet` check where that runs, and else the Node's `Ready` condition.
    fn is_kubelet_healthy(&self) -> Option<bool> {
        let ready = self
            .node()
            .and_then(|node| node.condition("Ready"))
            .map(|ready| ready.status == Status::True);
        let checked = self.problems.condition_of(KUBELET_RULE);
        match checked.and_then(|kind| self.problems.status_unless_silenced(kind)) {
            Some(status) => Some(status == Status::False),
            None => ready,
        }
    }

    /// Takes over the Node's conditions, and clears those that an operator names. Both wait for the
    /// backlogs, which would undo them.
    fn apply_node(&mut self, now: Now) {
        let (KnownNode::Fresh(node), None) = (&self.node, &self.start) else {
            return;
        };
        if !std::mem::replace(&mut self.has_adopted, true) {
            let of_monitors = self.problems.of_monitors();
            let node = node.without_aliases(
                |kind| of_monitors.contains_key(kind),
                |kind| self.plan.has_condition(kind),
            );
            self.problems.adopt(&node, now);
        }
        let order = node.annotation(annotation::CLEAR);
        if order == self.cleared.as_deref() {
            return;
        }
        self.cleared = order.map(str::to_owned);
        for kind in node.listed(annotation::CLEAR) {
            let is_own = self.plan.has_condition(kind);
            self.problems
                .clear(if is_own { kind } else { without_alias(kind) }, now);
        }
    }

    fn step_gates(&mut self, now: Now) {
        if self.plan.has_pending_source {
            return;
        }
        // With no health port to ask, the control plane's word is all that tells of a dead kubelet.
        let is_silent = (self.node().and_then(|node| node.condition("Ready")))
            .is_some_and(|ready| ready.status == Status::Unknown);
        let unchecked = self
            .problems
            .condition_of(KUBELET_RULE)
            .filter(|_| is_silent);
        let pods = self
            .pods
            .api()
            .filter(|_| !self.plan.gates.is_empty())
            .map(Iterator::collect::<Vec<_>>);
        // Until the Node's conditions are taken over, one of ours could seem healthy and not be.
        let own_condition = |kind: &str| {
            if self.start.is_some() {
                Some(Status::Unknown)
            } else {
                let silence = (unchecked == Some(kind)).then_some(Status::Unknown);
                self.problems.status_for_gates(kind).or(silence)
            }
        };
        let facts = Facts {
            node: if let KnownNode::Fresh(node) = &self.node {
                Some(node)
            } else {
                None
            },
            pods: pods.as_deref(),
            drivers: self.drivers.as_deref(),
            own_condition: &own_condition,
        };
        for notice in self.gates.step(facts, &self.boot, now) {
            self.problems.notify(&notice, now);
        }
        if let KnownNode::Fresh(node) = &self.node
            && self.readiness_rules.forget_cleaned_up(node)
        {
            self.configure_gates(now);
        }
    }

    /// The Node as last seen.
    pub fn node(&self) -> Option<&Arc<Node>> {
        match &self.node {
            KnownNode::Fresh(node) | KnownNode::Stale(node) => Some(node),
            KnownNode::Awaited | KnownNode::Missing => None,
        }
    }
}

impl Start {
    fn new(awaits_pods: bool, now: Now) -> Self {
        Self {
            until: now.uptime + START_WAIT,
            awaits_pods,
            deferred: VecDeque::new(),
        }
    }

    fn defers(&self, batch: &LogBatch) -> bool {
        let names_a_pod = batch.matches.iter().any(|found| {
            found.position.arrival != Arrival::Live && found.finding.subject.container.is_some()
        });
        (self.awaits_pods && names_a_pod)
            || self.deferred.iter().any(|earlier| earlier.log == batch.log)
    }
}

#[cfg(test)]
mod tests;
