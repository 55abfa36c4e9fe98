//! Words the events and incidents that the ledger reports.

use std::fmt::Write;

use jiff::Timestamp;

use super::{
    Problems,
    conditions::{Reading, describe_change},
    rule_state::RuleState,
};
use crate::{
    model::{
        change::{Cause, Report},
        condition::{Condition, HELD_BY, Status},
        event::{Blame, Event, EventPod, Incident, Notice},
        finding::{ContainerRef, Finding, Holder, Verdict},
        record::{Cursor, LogPosition},
        rule::{CHECK_ID, COMPONENT, Counting, KERNEL_ID, Rule},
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
        let Some(rule) = self.rules.get(&cause.finding.rule).map(|state| &state.rule) else {
            return;
        };
        let Counting::OnChange { message_too } = rule.counting else {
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
            self.emit(cause, reason, &text, status == Status::True, now);
        }
    }

    pub(super) fn report(&mut self, occurrence: &Occurrence, now: Now) {
        let state = self.rules.get(&occurrence.finding.rule);
        let key = &occurrence.finding.subject.key;
        if let Some(state) = state.filter(|it| !self.is_known_otherwise(&it.rule, key, now)) {
            self.emit(
                occurrence,
                state.rule.reason.clone(),
                &occurrence.message,
                true,
                now,
            );
        }
    }

    /// The kernel's log and a check can find one fault. Only the first of them reports it.
    fn is_known_otherwise(&self, rule: &Rule, key: &str, now: Now) -> bool {
        let other = [(KERNEL_ID, CHECK_ID), (CHECK_ID, KERNEL_ID)]
            .into_iter()
            .find_map(|(own, other)| {
                let reason = rule.id.strip_prefix(own).filter(|_| !key.is_empty())?;
                self.rules.get(&*[other, reason].concat())
            });
        other.is_some_and(|RuleState { rule, .. }| {
            self.ledger.of(&rule.id).iter().any(|it| it.key == key)
                || (rule.condition.is_none() && self.dedup.is_open(rule, key, now.uptime))
        })
    }

    fn emit(
        &mut self,
        cause: &Occurrence,
        reason: String,
        message: &str,
        is_problem: bool,
        now: Now,
    ) {
        let Some(state) = self.rules.get(&cause.finding.rule) else {
            return;
        };
        let (rule, finding, message) = (&state.rule, cause.finding, one_line(message));
        let (subject, container) = (&finding.subject, finding.subject.container.as_ref());
        let is_shown = (self.ledger.of(&rule.id).iter())
            .any(|problem| state.shows(problem) && problem.key == subject.key);
        let incident = is_problem.then(|| Incident {
            time: Some(cause.time),
            reason: reason.clone(),
            message: message.clone(),
            condition: rule
                .condition
                .clone()
                .filter(|_| is_shown && finding.can_raise()),
            condition_if_own: rule
                .condition
                .clone()
                .filter(|_| finding.attribution.needs.is_proof()),
            process: subject.process.clone(),
            device: subject.device.clone(),
            pod_uid: container.map(|container| container.pod_uid.clone()),
            container_id: container.and_then(|container| container.container_id.clone()),
        });
        // Sized, since growing it would be a good part of a storm's cost.
        let mut moment = String::with_capacity(64);
        let _ = match cause.position.map(|position| position.cursor) {
            Some(Cursor {
                stream,
                position,
                mark,
            }) => write!(moment, "{stream}/{position}/{mark}"),
            None => write!(
                moment,
                "{}/{}",
                now.uptime.as_nanos(),
                self.ledger.next_order()
            ),
        };
        let event = Event {
            id: fingerprint(&[
                &self.node_name,
                &self.boot.id,
                &rule.detector,
                &moment,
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
        self.ledger.report(Report {
            event,
            blame,
            incident,
            in_metrics: rule.in_metrics,
            is_silenced: false,
            cause: Some(Cause {
                rule: rule.id.clone(),
                subject: subject.key.clone(),
                attribution: finding.attribution,
                is_fault: finding.verdict == Verdict::Raised,
                position: cause.position,
                span: None,
                evidence: Vec::new(),
            }),
        });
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
