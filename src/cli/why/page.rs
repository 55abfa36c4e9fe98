//! What `why` says, worked out from what could be gathered.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    cli::{explain, fleet, history::workload_in, output},
    history::{Entry, NODE_WAS_NOT_READY, REBOOT_REASONS, pods::Operation},
    model::{
        condition::{ALSO, KUBERNETES_TYPES, Status},
        node::{Node, NodeCondition, without_alias},
        time::between,
    },
};

/// How far back the incidents and the workloads of the page go.
const RECENT: Duration = Duration::from_hours(24);

/// How long before a problem a manifest's change may be behind it. A grace and a startup probe take a part of that.
const JUST_BEFORE: Duration = Duration::from_mins(30);

pub struct Facts {
    name: String,
    pub now: Timestamp,
    pub node: Option<Node>,
    pub history: Option<Vec<Entry>>,
    /// Whether that goes back past the agent's start.
    pub has_whole_history: bool,
    /// Each with whether it is a warning.
    pub events: Option<Vec<(Entry, bool)>>,
    pub manifest_changes: Vec<Operation>,
    pub gaps: Vec<String>,
}

impl Facts {
    pub fn new(name: &str, now: Timestamp) -> Self {
        Self {
            name: name.to_owned(),
            now,
            node: None,
            history: None,
            has_whole_history: false,
            events: None,
            manifest_changes: Vec::new(),
            gaps: Vec::new(),
        }
    }

    pub fn or_gap<T>(&mut self, what: &str, found: anyhow::Result<T>) -> Option<T> {
        (found.map_err(|error| self.gaps.push(format!("{what}: {error:#}")))).ok()
    }

    /// The history, and the events of the reasons that it lacks, such as the kubelet's.
    fn incidents(&self) -> Vec<&Entry> {
        let recorded = self.history.iter().flatten();
        let is_told = |reason| self.history.iter().flatten().any(|it| it.reason == reason);
        let events = self.events.iter().flatten().filter(|(entry, is_warning)| {
            (*is_warning || REBOOT_REASONS.contains(&&*entry.reason)) && !is_told(&*entry.reason)
        });
        let mut all: Vec<_> = recorded.chain(events.map(|(entry, _)| entry)).collect();
        all.sort_by_key(|entry| entry.ended.unwrap_or(self.now));
        all
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Page {
    pub node: String,
    pub ready: Option<Status>,
    pub is_cordoned: bool,
    /// Worst first.
    pub problems: Vec<Problem>,
    /// Why a lack of problems would not show a healthy node.
    pub doubt: Option<String>,
    pub other_nodes: Option<usize>,
    /// Just before a problem, the latest first.
    pub static_pods_changed: Vec<StaticChange>,
    pub workloads_hit: Vec<Tally>,
    /// By reason, those that are over.
    pub recent: Vec<Tally>,
    pub last_reboot: Option<Entry>,
    pub last_not_ready: Option<Entry>,
    pub has_whole_history: bool,
    pub not_known: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Problem {
    #[serde(skip)]
    rank: Rank,
    pub condition: Option<String>,
    pub status: Option<Status>,
    pub reason: String,
    pub message: String,
    pub since: Option<Timestamp>,
    /// How often it had happened before, and when it last ended.
    pub earlier: usize,
    pub last_ended: Option<Timestamp>,
    pub other_nodes_with_it: Option<usize>,
    pub what_to_do: Option<String>,
    pub clears: Option<String>,
}

/// A cause comes before its effects, which a NotReady node and a closed gate are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Sick,
    NotReady,
    OfKubernetes,
    ClosedGate,
    EventOnly,
    Unknown,
}

#[derive(Debug, Serialize)]
pub struct StaticChange {
    pub time: Timestamp,
    pub pod: String,
    pub file: Option<String>,
    pub change: String,
}

#[derive(Debug, Serialize)]
pub struct Tally {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
    pub reason: String,
    pub count: u64,
    pub last: Timestamp,
    pub message: String,
    #[serde(skip)]
    had_condition: bool,
}

impl Page {
    pub fn of(facts: &Facts) -> Self {
        let (node, incidents) = (facts.node.as_ref(), facts.incidents());
        let mut problems = node.map(shown_on).unwrap_or_default();
        for entry in incidents
            .iter()
            .rev()
            .filter(|it| it.ended.is_none() && !it.silenced)
        {
            let is_named = |it: &Problem| {
                it.reason == entry.reason
                    || it.message.contains(&format!("{ALSO}{}: ", entry.reason))
            };
            if !problems.iter().any(is_named) {
                let rank = entry
                    .condition
                    .as_ref()
                    .map_or(Rank::EventOnly, |_| Rank::Sick);
                problems.push(Problem {
                    status: entry.condition.as_ref().map(|_| Status::True),
                    ..Problem::new(
                        rank,
                        entry.condition.as_deref(),
                        &entry.reason,
                        &entry.message,
                        Some(entry.time),
                    )
                });
            }
        }
        problems.sort_by_key(|problem| (problem.rank, problem.since));
        for problem in &mut problems {
            problem.look_back(&incidents);
        }
        let since = facts.now.checked_sub(RECENT).unwrap_or(facts.now);
        let recent = incidents
            .iter()
            .copied()
            .filter(|it| it.reaches(since) && !it.silenced);
        let last_of =
            |reasons: &[&str]| incidents.iter().rfind(|it| reasons.contains(&&*it.reason));
        let has_own_line =
            |it: &Entry| REBOOT_REASONS.contains(&&*it.reason) || it.reason == NODE_WAS_NOT_READY;
        let over = (recent.clone()).filter(|it| {
            it.ended.is_some()
                && workload_of(it).is_none()
                && !has_own_line(it)
                && problems.iter().all(|problem| problem.reason != it.reason)
        });
        Self {
            node: facts.name.clone(),
            ready: node.and_then(|node| Some(node.condition("Ready")?.status)),
            is_cordoned: node.is_some_and(|node| {
                (node.spec.taints.iter()).any(|it| it.key == "node.kubernetes.io/unschedulable")
            }),
            doubt: node.map_or(Some("its conditions cannot be read".to_owned()), |node| {
                doubt(node, facts)
            }),
            other_nodes: None,
            static_pods_changed: changed_before(&problems, &facts.manifest_changes),
            workloads_hit: tally(recent.filter(|it| workload_of(it).is_some()), facts.now),
            recent: tally(over, facts.now),
            last_reboot: last_of(&REBOOT_REASONS).map(|it| (*it).clone()),
            last_not_ready: last_of(&[NODE_WAS_NOT_READY]).map(|it| (*it).clone()),
            has_whole_history: facts.has_whole_history,
            not_known: facts.gaps.clone(),
            problems,
        }
    }
}

fn changed_before(problems: &[Problem], operations: &[Operation]) -> Vec<StaticChange> {
    let mut changes = Vec::<StaticChange>::new();
    for entry in operations.iter().filter(|it| !it.initial) {
        let pod = format!("{}/{}", entry.pod.namespace, entry.pod.name);
        // An edit is a removal and an addition.
        let removal = changes.iter().rposition(|it| {
            it.pod == pod && it.change == "removed" && between(it.time, entry.time).as_secs() < 5
        });
        if let Some(at) = removal.filter(|_| entry.op == "ADD") {
            changes.remove(at);
        }
        let change = if entry.is_removal() {
            Some("removed".to_owned())
        } else {
            entry.change.clone()
        };
        changes.extend(change.map(|change| StaticChange {
            time: entry.time,
            pod,
            file: entry.pod.file.clone(),
            change,
        }));
    }
    // The Node keeps whole seconds.
    let is_before = |time: Timestamp, since: Timestamp| {
        time.as_second() <= since.as_second() && between(time, since) < JUST_BEFORE
    };
    changes.retain(|it| {
        problems
            .iter()
            .filter_map(|problem| problem.since)
            .any(|since| is_before(it.time, since))
    });
    changes.reverse();
    changes
}

fn doubt(node: &Node, facts: &Facts) -> Option<String> {
    let report = fleet::Report::of(node, facts.now);
    let silence = report.last_heartbeat.map(output::age).unwrap_or_default();
    match report.agent {
        fleet::Agent::Alive => None,
        fleet::Agent::Silent => Some(format!(
            "its agent has been silent for {silence}, so its conditions may be stale"
        )),
        fleet::Agent::Absent => {
            (facts.history.is_none()).then(|| "no agent has written to it".to_owned())
        }
    }
}

/// Of other programs' conditions, only Kubernetes' own are known to be bad when True.
fn shown_on(node: &Node) -> Vec<Problem> {
    let own = node.own_types();
    let problem = |condition: &NodeCondition| {
        let NodeCondition {
            kind,
            status,
            reason,
            message,
            ..
        } = condition;
        let rank = match (&**kind, own.contains(kind), fleet::state_of(condition)) {
            ("Ready", ..) => (*status != Status::True).then_some(Rank::NotReady)?,
            (_, true, "sick") => Rank::Sick,
            (_, true, "closed" | "no slot") => Rank::ClosedGate,
            (_, true, "unknown") => Rank::Unknown,
            (_, false, "sick") if KUBERNETES_TYPES.contains(&&**kind) => Rank::OfKubernetes,
            _ => return None,
        };
        let mut problem = Problem::new(
            rank,
            Some(kind),
            reason,
            message,
            condition.last_transition_time,
        );
        let stand_in = match (rank, status) {
            (Rank::NotReady, Status::Unknown) => "NodeStatusUnknown",
            (Rank::NotReady, _) => "KubeletNotReady",
            (Rank::OfKubernetes, _) => kind,
            (Rank::ClosedGate, Status::True) => "GateClosed",
            (Rank::ClosedGate, _) => "GateOutOfSlots",
            (Rank::Unknown, _) => "CouldNotCheck",
            _ => reason,
        };
        problem.advise(stand_in);
        problem.status = Some(*status);
        Some(problem)
    };
    node.status.conditions.iter().filter_map(problem).collect()
}

fn workload_of(entry: &Entry) -> Option<String> {
    let given = entry.namespace.clone().zip(entry.workload.clone());
    let is_of_one = !REBOOT_REASONS.contains(&&*entry.reason) && entry.reason != NODE_WAS_NOT_READY;
    let (namespace, workload) = given
        .or_else(|| workload_in(&entry.message))
        .filter(|_| is_of_one)?;
    Some(format!("{workload} in {namespace}"))
}

/// Those that had a condition first, and then the latest.
fn tally<'a>(entries: impl Iterator<Item = &'a Entry>, now: Timestamp) -> Vec<Tally> {
    let mut groups = BTreeMap::<_, Tally>::new();
    for entry in entries {
        let key = (workload_of(entry), &entry.reason);
        let earlier = groups.get(&key);
        let tally = Tally {
            workload: key.0.clone(),
            reason: entry.reason.clone(),
            count: earlier.map_or(0, |it| it.count).saturating_add(entry.count),
            last: entry.ended.unwrap_or(now),
            message: entry.message.clone(),
            had_condition: entry.condition.is_some() || earlier.is_some_and(|it| it.had_condition),
        };
        groups.insert(key, tally);
    }
    let mut all: Vec<_> = groups.into_values().collect();
    all.sort_by_key(|it| Reverse((it.had_condition, it.last)));
    all
}

impl Problem {
    fn new(
        rank: Rank,
        condition: Option<&str>,
        reason: &str,
        message: &str,
        since: Option<Timestamp>,
    ) -> Self {
        let mut problem = Self {
            rank,
            condition: condition.map(str::to_owned),
            status: None,
            reason: reason.to_owned(),
            message: message.to_owned(),
            since,
            earlier: 0,
            last_ended: None,
            other_nodes_with_it: None,
            what_to_do: None,
            clears: None,
        };
        problem.advise(reason);
        problem
    }

    fn advise(&mut self, reason: &str) {
        if let Some(runbook) = explain::runbook(reason, self.condition.as_deref()) {
            (self.what_to_do, self.clears) = (Some(runbook.what_to_do), runbook.clears);
        }
    }

    /// Whether the history would hold its earlier times.
    pub fn is_recorded(&self) -> bool {
        matches!(self.rank, Rank::Sick | Rank::NotReady | Rank::EventOnly)
    }

    fn look_back(&mut self, incidents: &[&Entry]) {
        let reason = if self.rank == Rank::NotReady {
            NODE_WAS_NOT_READY
        } else {
            &self.reason
        };
        // The Node keeps whole seconds, and an event has no end but its own time.
        let is_earlier = |it: &&&Entry| {
            let is_recorded = !it.boot_id.is_empty();
            it.reason == reason
                && it.ended.is_some()
                && (is_recorded
                    || self
                        .since
                        .is_some_and(|since| it.time.as_second() + 1 < since.as_second()))
        };
        let earlier = incidents.iter().filter(is_earlier);
        (self.earlier, self.last_ended) = (
            earlier.clone().count(),
            earlier.filter_map(|it| it.ended).max(),
        );
    }

    /// Whether another Node's condition is this problem.
    pub fn is_shown_by(&self, theirs: &NodeCondition) -> bool {
        let has_reason = theirs.reason == self.reason
            || theirs.message.contains(&format!("{ALSO}{}: ", self.reason));
        self.condition.as_deref().map(without_alias) == Some(without_alias(&theirs.kind))
            && match self.rank {
                Rank::NotReady => theirs.status != Status::True,
                Rank::Sick => theirs.status == Status::True && has_reason,
                _ => {
                    Some(theirs.status) == self.status
                        && (theirs.status != Status::False || has_reason)
                }
            }
    }
}
