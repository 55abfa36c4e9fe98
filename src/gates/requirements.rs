//! Whether a requirement holds, and why not.

use std::time::Duration;

use jiff::Timestamp;

use super::reboot::Leftovers;
use crate::model::{
    condition::Status,
    gate::{Answer, Need, Requirement, Target, Truth},
    labels,
    node::{CsiDriver, Node, NodeCondition},
    pod::Pod,
    quantity,
    selector::Selector,
    text::show_bytes,
    time::show_duration,
};

const NO_NODE: &str = "the Node is not known";
const NO_POD: &str = "no pod matches";
const ELSEWHERE: &str = "it does not apply to this node";

/// What requirements are judged on. What comes from the API is absent while its watch is down.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub node: Option<&'a Node>,
    pub pods: Option<&'a [&'a Pod]>,
    pub drivers: Option<&'a [CsiDriver]>,
    /// One of our own conditions, or nothing if it does not apply here.
    pub own_condition: &'a dyn Fn(&str) -> Option<Status>,
}

/// The facts, with what one gate knows besides.
pub struct Evidence<'a> {
    pub facts: Facts<'a>,
    pub answers: &'a [(Target, Answer)],
    pub leftovers: &'a Leftovers,
    pub now: Timestamp,
}

/// A requirement for other nodes holds nothing back.
pub fn judge(requirement: &Requirement, evidence: &Evidence) -> Answer {
    judge_if_it_applies(requirement, evidence).unwrap_or_else(|| Answer::new(true, ELSEWHERE))
}

fn judge_if_it_applies(requirement: &Requirement, evidence: &Evidence) -> Option<Answer> {
    let facts = &evidence.facts;
    if !requirement.nodes.selects_all() {
        let Some(node) = facts.node else {
            return Some(Answer::unknown(NO_NODE));
        };
        if !requirement.nodes.matches(&node.metadata.labels) {
            return None;
        }
    }
    Some(match &requirement.need {
        Need::Pod {
            namespace,
            selector,
        } => selected_pod(evidence, namespace, selector),
        Need::DaemonSet { namespace, name } => {
            ready_pod(evidence, &missing(NO_POD, "DaemonSet"), &|pod| {
                let owner = pod.owner.as_ref();
                pod.namespace == *namespace
                    && owner.is_some_and(|(kind, owner)| kind == "DaemonSet" && owner == name)
            })
        }
        Need::OwnCondition {
            kind,
            status,
            met_if_absent,
        } => match (facts.own_condition)(kind) {
            Some(actual) => compare(kind, actual, *status),
            None => Answer::new(
                met_if_absent.unwrap_or(*status == Status::False),
                format!("{kind} does not apply to this node"),
            ),
        },
        Need::NodeCondition {
            kind,
            status,
            met_if_absent,
            max_age,
        } => {
            let Some(node) = facts.node else {
                return Some(Answer::unknown(NO_NODE));
            };
            let absent = no_writer(kind);
            match (node.condition(kind), met_if_absent) {
                (Some(actual), _) => node_condition(evidence, actual, *status, *max_age),
                (None, Some(met)) => Answer::new(*met, absent),
                (None, None) => Answer::unknown(absent),
            }
        }
        Need::RuleCondition {
            kind,
            status,
            if_absent,
        } => match facts.node.map(|node| node.condition(kind)) {
            None => Answer::unknown(NO_NODE),
            Some(None) => Answer::new(if_absent == status, no_writer(kind)),
            Some(Some(actual)) => Answer {
                since: actual.last_transition_time,
                ..Answer::new(
                    actual.status == *status,
                    format!("{kind} is {}", actual.status),
                )
            },
        },
        Need::CsiDriver { name, volume_limit } => csi_driver(facts, name, *volume_limit),
        Need::Resource { name, min } => resource(facts, name, min),
        Need::Polled(target) => match evidence.answers.iter().find(|(asked, _)| asked == target) {
            None => Answer::unknown("not checked yet"),
            Some((_, answer)) if evidence.leftovers.has_file(target, answer) => Answer::new(
                false,
                format!(
                    "{}, but has not been written since the node booted",
                    answer.why
                ),
            ),
            Some((_, answer)) => answer.clone(),
        },
        Need::AnyOf(alternatives) => any_of(evidence, alternatives)?,
    })
}

fn no_writer(kind: &str) -> String {
    format!("the Node has no condition {kind}: no one writes it here")
}

/// Nothing if every alternative is for other nodes.
fn any_of(evidence: &Evidence, alternatives: &[Requirement]) -> Option<Answer> {
    let answers: Vec<_> = (alternatives.iter())
        .filter_map(|alternative| judge_if_it_applies(alternative, evidence))
        .collect();
    let state = answers.iter().map(|answer| answer.state).max()?;
    let telling = answers
        .iter()
        .filter(|answer| state != Truth::Met || answer.state == Truth::Met);
    let whys: Vec<_> = telling.map(|answer| answer.why.as_str()).collect();
    Some(Answer {
        state,
        since: (answers.iter().filter(|it| it.state == Truth::Met))
            .filter_map(|it| it.since)
            .min(),
        ..Answer::unknown(whys.join("; "))
    })
}

fn node_condition(
    evidence: &Evidence,
    actual: &NodeCondition,
    wanted: Status,
    max_age: Option<Duration>,
) -> Answer {
    let answer = compare(&actual.kind, actual.status, wanted);
    let unmet = |cause: &str| Answer::new(false, format!("{}, but {cause}", answer.why));
    if answer.state == Truth::Unmet {
        return answer;
    }
    if evidence.leftovers.has_condition(actual) {
        return unmet("has not been written since the node booted");
    }
    match (max_age, actual.age(evidence.now)) {
        (Some(_), None) => unmet("has no heartbeat"),
        (Some(max_age), Some(age)) if age >= max_age => unmet(&format!(
            "its heartbeat is {} old (maxAge: {})",
            show_duration(rounded_down(age)),
            show_duration(max_age)
        )),
        _ => Answer {
            since: actual.last_transition_time,
            ..answer
        },
    }
}

/// Each new figure in a gate's message is a write to the Node, so an age moves in few steps.
fn rounded_down(age: Duration) -> Duration {
    let seconds = age.as_secs();
    let mut steps = [3600, 600, 60, 10].into_iter();
    let step = steps.find(|step| seconds >= *step).unwrap_or(1);
    Duration::from_secs(seconds - seconds % step)
}

/// What is missing may be missing because the taint keeps its pod off the node.
fn missing(what: &str, who: &str) -> Answer {
    Answer::new(
        false,
        format!("{what}; its {who} has to tolerate the taint"),
    )
}

fn compare(kind: &str, actual: Status, wanted: Status) -> Answer {
    let why = format!("{kind} is {actual}");
    if actual == Status::Unknown && wanted != Status::Unknown {
        return Answer::unknown(why);
    }
    Answer::new(actual == wanted, why)
}

fn selected_pod(evidence: &Evidence, namespace: &str, selector: &Selector) -> Answer {
    let is = |matches, pod: &Pod| {
        pod.namespace == namespace && selector.matches_pod(&pod.labels) == matches
    };
    let none = Answer::new(false, NO_POD);
    let answer = ready_pod(evidence, &none, &|pod| is(Some(true), pod));
    if answer.state != Truth::Unmet {
        return answer;
    }
    let in_doubt = ready_pod(evidence, &none, &|pod| pod.labels.is_cut && is(None, pod));
    if in_doubt.state != Truth::Met {
        return answer;
    }
    Answer::unknown(format!(
        "{}, but its labels pass nodevigil's limit of {}",
        in_doubt.why,
        show_bytes(labels::MAX_BYTES as u64)
    ))
}

fn ready_pod(evidence: &Evidence, if_none: &Answer, awaited: &dyn Fn(&Pod) -> bool) -> Answer {
    let Some(pods) = evidence.facts.pods else {
        return Answer::unknown("the node's pods are not known");
    };
    let nearness = |pod: &Pod| match pod {
        // The kubelet can leave `Ready` True on a pod that it has evicted or shut down.
        _ if pod.has_finished() => (0, "has finished"),
        Pod {
            terminating: true, ..
        } => (1, "is terminating"),
        Pod { ready: false, .. } => (2, "is not Ready"),
        _ if evidence.leftovers.has_pod(pod) => (3, "has not turned Ready since the node booted"),
        _ => (4, "is Ready"),
    };
    let candidates = pods
        .iter()
        .filter(|pod| awaited(pod))
        .map(|pod| (nearness(pod), pod));
    let Some(((rank, state), pod)) =
        candidates.max_by_key(|(nearness, pod)| (*nearness, &pod.name))
    else {
        return if_none.clone();
    };
    let trouble = pod.trouble.as_ref().filter(|_| rank == 2);
    let reason = trouble
        .map(|it| format!(": {}", it.reason))
        .unwrap_or_default();
    Answer {
        since: pod.ready_since.filter(|_| rank == 4),
        ..Answer::new(rank == 4, format!("pod {} {state}{reason}", pod.name))
    }
}

fn csi_driver(facts: &Facts, name: &str, needs_limit: bool) -> Answer {
    let Some(drivers) = facts.drivers else {
        return Answer::unknown("the CSINode is not known");
    };
    match drivers.iter().find(|driver| driver.name == name) {
        None => missing(&format!("driver {name} is not registered"), "pod"),
        Some(CsiDriver {
            volume_limit: None, ..
        }) if needs_limit => Answer::new(
            false,
            format!("driver {name} has not published its volume limit"),
        ),
        Some(_) => Answer::new(true, format!("driver {name} is registered")),
    }
}

fn resource(facts: &Facts, name: &str, min: &str) -> Answer {
    let Some(node) = facts.node else {
        return Answer::unknown(NO_NODE);
    };
    let Some(text) = node
        .status
        .allocatable
        .get(name)
        .filter(|text| *text != "0")
    else {
        let what = format!("the Node offers no {name}");
        // The kubelet itself offers those with no domain.
        return if name.contains('/') {
            missing(&what, "device plugin")
        } else {
            Answer::new(false, what)
        };
    };
    let why = format!("the Node offers {text} {name}, and {min} are needed");
    match quantity::nanos(text).zip(quantity::nanos(min)) {
        Some((offered, needed)) => Answer::new(offered >= needed, why),
        None => Answer::unknown(why),
    }
}
