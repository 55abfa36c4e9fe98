//! Words the events and incidents that the ledger reports.

use jiff::Timestamp;

use super::{
    Problems,
    conditions::{Reading, describe_change},
    ledger::Ledger,
    rule_state::RuleState,
};
use crate::{
    model::{
        change::{Cause, Report},
        condition::{Condition, HELD_BY, Status},
        event::{Blame, Event, EventPod, Incident, Notice},
        finding::{ContainerRef, Finding, Holder, Verdict},
        record::LogPosition,
        rule::{COMPONENT, Counting},
        text::{MAX_MESSAGE, fingerprint, one_line},
        time::Now,
    },
    pods::{Placement, Pods},
};

/// A finding, with all that its event needs.
pub struct Occurrence<'a> {
    pub finding: &'a Finding,
    pub message: String,
    pod: Option<Placement>,
    pub time: Timestamp,
    position: Option<LogPosition>,
}

impl<'a> Occurrence<'a> {
    pub fn new(
        finding: &'a Finding,
        pods: &Pods,
        time: Timestamp,
        position: Option<LogPosition>,
    ) -> Self {
        let container = finding.subject.container.as_ref();
        let pod = container.and_then(|container| pods.locate(container));
        let place = match (&pod, container) {
            (
                Some(Placement {
                    namespace,
                    name,
                    container: Some(container),
                    workload,
                    ..
                }),
                _,
            ) => {
                format!(" in container {container} of pod {namespace}/{name} ({workload})")
            }
            (
                Some(Placement {
                    namespace,
                    name,
                    workload,
                    ..
                }),
                _,
            ) => format!(" in pod {namespace}/{name} ({workload})"),
            (None, Some(container)) => format!(" in the pod with UID {}", container.pod_uid),
            (None, None) => String::new(),
        };
        let (colon, detail) = finding
            .detail
            .as_deref()
            .map_or(("", ""), |detail| (": ", detail));
        // One byte more than is shown, so that the cut is marked.
        let head = &finding.message[..finding.message.ceil_char_boundary(MAX_MESSAGE + 1)];
        Self {
            finding,
            message: [
                head,
                &place,
                colon,
                detail,
                &name_holders(&finding.holders, pods),
            ]
            .concat(),
            pod,
            time,
            position,
        }
    }

    /// What tells its event from the others of its rule and subject.
    fn moment(&self, ledger: &mut Ledger, now: Now) -> String {
        match self.position {
            Some(position) => position.cursor.name(),
            None => format!("{}/{}", now.uptime.as_nanos(), ledger.next_order()),
        }
    }
}

fn name_holders(holders: &[Holder], pods: &Pods) -> String {
    let mut text = String::new();
    for holder in holders {
        let who = match holder.pod_uid.clone() {
            None => format!("{} (PID {})", holder.process.0, holder.process.1),
            Some(pod_uid) => {
                let pod = ContainerRef {
                    pod_uid,
                    container_id: None,
                };
                pods.locate(&pod).map_or_else(
                    || format!("the pod with UID {}", pod.pod_uid),
                    |it| format!("pod {}/{} ({})", it.namespace, it.name, it.workload),
                )
            }
        };
        let joint = if text.is_empty() { HELD_BY } else { ", " };
        text.extend([joint, &who, " with ", &holder.amount.to_string()]);
    }
    text
}

impl Problems {
    /// Reports what a finding did to its condition, if its rule counts changes.
    pub(super) fn report_change(
        &mut self,
        kind: &str,
        before: Option<&Condition>,
        cause: &Occurrence,
        now: Now,
    ) {
        let Some(state) = self.rules.get(&cause.finding.rule) else {
            return;
        };
        let Counting::OnChange { message_too } = state.rule.counting else {
            return;
        };
        let Reading::Known {
            status,
            reason,
            message,
            ..
        } = self.read(kind)
        else {
            return;
        };
        let changed = before.map_or(status != Status::False, |before| {
            let reworded =
                before.reason != reason || (message_too && before.message != one_line(&message));
            before.status != status || (status == Status::True && reworded)
        });
        if changed {
            let (reason, text) = (
                reason.to_owned(),
                describe_change(kind, status, reason, &message),
            );
            let moment = cause.moment(&mut self.ledger, now);
            let is_problem = status == Status::True;
            let report = self.report_of(state, cause, reason, &text, is_problem, &moment);
            self.ledger.report(report);
        }
    }

    pub(super) fn report(&mut self, cause: &Occurrence, now: Now) {
        let state = self.rules.get(&cause.finding.rule);
        let key = &cause.finding.subject.key;
        if let Some(state) = state.filter(|it| !self.is_known_otherwise(it, key, now)) {
            let (reason, moment) = (
                state.rule.reason.clone(),
                cause.moment(&mut self.ledger, now),
            );
            let report = self.report_of(state, cause, reason, &cause.message, true, &moment);
            self.ledger.report(report);
        }
    }

    /// Of a rule and its counterpart, only the first to find a fault reports it.
    fn is_known_otherwise(&self, state: &RuleState, key: &str, now: Now) -> bool {
        let other = state.counterpart.as_ref().filter(|_| !key.is_empty());
        other.is_some_and(|rule| {
            self.ledger.of(&rule.id).iter().any(|it| it.key == key)
                || (rule.condition.is_none() && self.dedup.is_open(rule, key, now.uptime))
        })
    }

    fn report_of(
        &self,
        state: &RuleState,
        cause: &Occurrence,
        reason: String,
        message: &str,
        is_problem: bool,
        moment: &str,
    ) -> Report {
        let (rule, finding, message) = (&state.rule, cause.finding, one_line(message));
        let (subject, container) = (&finding.subject, finding.subject.container.as_ref());
        let is_shown = || {
            (self.ledger.of(&rule.id).iter())
                .any(|problem| state.shows(problem) && problem.key == subject.key)
        };
        let incident = is_problem.then(|| Incident {
            time: Some(cause.time),
            reason: reason.clone(),
            message: message.clone(),
            condition: rule
                .condition
                .clone()
                .filter(|_| is_shown() && finding.can_raise()),
            condition_if_own: rule
                .condition
                .clone()
                .filter(|_| finding.attribution.needs.is_proof()),
            process: subject.process.clone(),
            device: subject.device.clone(),
            pod_uid: container.map(|container| container.pod_uid.clone()),
            container_id: container.and_then(|container| container.container_id.clone()),
        });
        let event = Event {
            id: fingerprint(&[
                &self.node_name,
                &self.boot.id,
                &rule.detector,
                moment,
                &rule.id,
                &subject.key,
            ]),
            warning: is_problem,
            reason,
            message,
            component: rule.component.clone(),
            first: cause.time,
            last: cause.time,
            count: 1,
            pod: cause.pod.as_ref().map(|pod| EventPod {
                namespace: pod.namespace.clone(),
                name: pod.name.clone(),
                uid: pod.event_uid.clone(),
            }),
        };
        let blame = Blame {
            workload: (cause.pod.as_ref()).map(|pod| (pod.namespace.clone(), pod.workload.clone())),
            pod_uid: container.map(|container| container.pod_uid.clone()),
            process: subject.process.clone(),
        };
        Report {
            event,
            blame,
            incident,
            in_metrics: rule.in_metrics,
            is_silenced: false,
            cause: Some(Cause {
                rule: rule.clone(),
                subject: subject.key.clone(),
                attribution: finding.attribution,
                is_fault: finding.verdict == Verdict::Raised,
                position: cause.position,
                span: None,
                evidence: Vec::new(),
            }),
        }
    }

    pub fn notify(&mut self, notice: &Notice, now: Now) {
        let moment = now.uptime.as_nanos().to_string();
        let event = Event {
            id: fingerprint(&[
                &self.node_name,
                &self.boot.id,
                &moment,
                notice.reason,
                &notice.message,
            ]),
            warning: notice.warning,
            reason: notice.reason.to_owned(),
            message: one_line(&notice.message),
            component: COMPONENT.to_owned(),
            first: now.wall,
            last: now.wall,
            count: 1,
            pod: None,
        };
        self.ledger.report(Report {
            event,
            blame: Blame::default(),
            incident: None,
            in_metrics: false,
            is_silenced: false,
            cause: None,
        });
    }
}

/// Tells at level `debug` what was found, about what, and what came of it.
pub fn log_decision(finding: &Finding, decision: &str) {
    tracing::debug!(
        rule = &*finding.rule,
        verdict = ?finding.verdict,
        subject = one_line(&finding.subject.key),
        origin = ?finding.attribution.origin,
        "{decision}: {}",
        one_line(&finding.message)
    );
}
