//! Decides which findings are incidents, and reports each one once.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Problems, Unsaved,
    conditions::{Reading, describe_change},
    outbox::Blame,
    rule_state::{ActiveProblem, SourceHealth, Unjudged},
};
use crate::{
    model::{
        condition::{Condition, Status},
        event::{Event, EventPod, Incident, Notice},
        finding::{Finding, Match, Verdict},
        input::LogBatch,
        recheck::Ownership,
        record::{Arrival, Cursor},
        rule::{COMPONENT, Counting},
        text::{MAX_MESSAGE, fingerprint, one_line},
        time::Now,
    },
    pods::{Placement, Pods},
};

/// Starts the key of a hold that the mount table has raised.
pub const FROM_MOUNT_TABLE: &str = "mount ";

/// A finding, with all that its event needs.
struct Occurrence<'a> {
    finding: &'a Finding,
    message: String,
    pod: Option<Placement>,
    time: Timestamp,
    /// Its place in a log.
    cursor: Option<Cursor>,
}

impl<'a> Occurrence<'a> {
    fn new(finding: &'a Finding, pods: &Pods, time: Timestamp, cursor: Option<Cursor>) -> Self {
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
            message: [head, &place, colon, detail].concat(),
            pod,
            time,
            cursor,
        }
    }
}

impl Problems {
    pub fn take_batch(&mut self, batch: &LogBatch, pods: &Pods, now: Now) {
        let Some(progress) = self.logs.get_mut(&batch.log) else {
            return;
        };
        progress.lost += batch.lost;
        progress.cut += batch.cut;
        let moved = batch
            .cursor
            .is_some_and(|cursor| progress.cursor.replace(cursor) != Some(cursor));
        // A file's backlog has one age for all its lines.
        let replays = !progress.resumed && progress.file.is_none();
        let reach = if progress.resumed {
            Duration::MAX
        } else {
            progress.lookback
        };
        if batch.caught_up && matches!(progress.health.replace(Ok(())), Some(Err(_))) {
            tracing::info!(log = &*batch.log, "the log can be read again");
        }
        if moved || !batch.matches.is_empty() {
            self.mark(Unsaved::Progress);
        }
        for of_record in (batch.matches).chunk_by(|one, next| one.position == next.position) {
            // A line that says "failed, now recovered" only clears.
            let clears = |rule: &str| {
                (of_record.iter().map(|found| &found.finding))
                    .any(|finding| finding.verdict == Verdict::Ok && *finding.rule == *rule)
            };
            for found in of_record {
                if found.finding.verdict == Verdict::Ok || !clears(&found.finding.rule) {
                    self.take_match(found, reach, replays, pods, now);
                }
            }
        }
        if (batch.matches.first()).is_some_and(|found| found.position.arrival != Arrival::Live) {
            self.drop_cleared(now);
        }
        if batch.caught_up {
            self.set_health(&batch.log, &SourceHealth::Clear, now);
        }
    }

    /// Backlog older than `reach` moves conditions, but gives no event.
    fn take_match(
        &mut self,
        Match { finding, position }: &Match,
        reach: Duration,
        replays: bool,
        pods: &Pods,
        now: Now,
    ) {
        let Some(state) = self.rules.get_mut(&finding.rule) else {
            return;
        };
        let age = match position.arrival {
            Arrival::Live => None,
            Arrival::Backlog { age } => Some(age),
        };
        let reportable = age.is_none_or(|age| age < reach);
        let replayed = replays && age.is_some();
        let age = age.unwrap_or_default();
        let (kind, counting) = (state.rule.condition.clone(), state.rule.counting);
        let occurrence = Occurrence::new(finding, pods, now.ago(age), Some(position.cursor));
        let subject = &finding.subject;
        // What outlasts a reboot need not be in this boot's log, so only a recovery settles it.
        state.has_decided |= state.rule.clear_on_reboot || finding.verdict == Verdict::Ok;

        let mut is_incident = false;
        if finding.verdict == Verdict::Raised {
            let enough = !subject.unproven && state.count_match(position.time);
            let enough = enough || (subject.unproven && state.rule.repeats.is_none());
            is_incident = reportable
                && (enough || kind.is_some())
                && match counting {
                    Counting::EachMatch => true,
                    Counting::PerIncident => {
                        self.episodes
                            .begins(&state.rule, &subject.key, position.time)
                    }
                    Counting::OnChange { .. } => false,
                };
            let held = state.holds.iter().any(|hold| hold.key == subject.key);
            // A file's cursor outlasts a reboot, so its backlog can be of the last boot.
            let expired = state.rule.clear_after.is_some_and(|quiet| age >= quiet)
                || (state.rule.clear_on_reboot && age > now.uptime);
            let shown = kind.as_ref().and_then(|kind| self.shown.get(kind));
            let says_nothing_new = counting == Counting::OnChange { message_too: false }
                && shown.is_some_and(|shown| {
                    shown.status == Status::True && shown.reason == state.rule.reason
                });
            let line = Some(line_hash(&self.boot.id, &state.rule.id, position.cursor));
            let last_seen = now.uptime.saturating_sub(age);
            let hold = || ActiveProblem {
                raised: occurrence.time,
                last_seen,
                recheck: subject.recheck.clone(),
                line,
                replayed,
                ..ActiveProblem::new(
                    &subject.key,
                    occurrence.message.clone(),
                    self.order + 1,
                    now,
                )
            };
            match &subject.open_question {
                _ if kind.is_none() || !(enough || held) || expired => {}
                Some(question) => state.ask(Unjudged {
                    hold: hold(),
                    question: (**question).clone(),
                }),
                None if subject.unproven => {}
                None if says_nothing_new => {
                    for hold in &mut state.holds {
                        (hold.line, hold.last_seen) = (line, last_seen);
                    }
                }
                None => {
                    state.raise(hold());
                    self.order += 1;
                }
            }
        } else {
            state.release(&subject.key);
            self.episodes.end(&state.rule, &subject.key);
        }

        if let Some(kind) = kind {
            let before = self.refresh(&kind, now);
            if reportable {
                self.report_change(&kind, before.as_ref(), &occurrence, now);
            }
        }
        if is_incident {
            self.report(&occurrence, now);
        }
    }

    /// Settles an open question. Its incident has had its event.
    pub fn take_judgement(&mut self, rule: &str, key: &str, ownership: Ownership, now: Now) {
        let Some(state) = self.rules.get_mut(rule) else {
            return;
        };
        let open = (state.unjudged.extract_if(.., |open| open.hold.key == key)).next();
        if let (Some(open), Ownership::Nodes(recheck)) = (open, ownership) {
            self.order += 1;
            state.raise(ActiveProblem {
                recheck,
                order: self.order,
                ..open.hold
            });
        }
        self.drop_cleared(now);
        self.refresh_all(now);
    }

    /// No findings means that the table could not be read, which ends no hold.
    pub fn take_mount_table(&mut self, findings: &[Finding], pods: &Pods, now: Now) {
        let mut incidents = Vec::new();
        for (id, state) in self
            .rules
            .iter_mut()
            .filter(|(_, it)| it.rule.in_mount_table)
        {
            let raised: Vec<_> = (findings.iter())
                .filter(|finding| finding.rule == *id && finding.verdict == Verdict::Raised)
                .map(|finding| {
                    (
                        format!("{FROM_MOUNT_TABLE}{}", finding.subject.key),
                        finding,
                    )
                })
                .collect();
            state.mounts_are_fine = !findings.is_empty() && raised.is_empty();
            state.holds.retain(|hold| {
                let is_raised = raised.iter().any(|(key, _)| *key == hold.key);
                is_raised || findings.is_empty() || !hold.key.starts_with(FROM_MOUNT_TABLE)
            });
            for (key, finding) in raised {
                if state.holds.iter().all(|hold| hold.key != key) {
                    self.order += 1;
                    state.raise(ActiveProblem::new(
                        &key,
                        finding.message.clone(),
                        self.order,
                        now,
                    ));
                    incidents.push(finding);
                }
            }
        }
        self.refresh_all(now);
        for finding in incidents {
            self.report(&Occurrence::new(finding, pods, now.wall, None), now);
        }
    }

    pub fn take_poll(&mut self, findings: &[Finding], pods: &Pods, now: Now) {
        let mut ahead: Vec<_> = findings
            .iter()
            .map(|finding| Occurrence::new(finding, pods, now.wall, None))
            .collect();
        while let Some(id) = ahead.first().map(|first| first.finding.rule.clone()) {
            let mut of_rule: Vec<_> = ahead
                .extract_if(.., |other| other.finding.rule == id)
                .collect();
            let Some(state) = self.rules.get_mut(&id) else {
                continue;
            };
            if state.rule.counting == Counting::PerIncident {
                for silent in of_rule.iter_mut().filter(|one| one.message.is_empty()) {
                    silent.message = format!("{} failed and printed nothing", state.rule.detector);
                }
            }
            self.order += 1;
            let results: Vec<_> = of_rule
                .iter()
                .map(|one| (one.finding, one.message.clone()))
                .collect();
            let held_before = state.holds.len();
            let incidents = state.take_poll(&results, self.order, now);
            let (kind, released) = (
                state.rule.condition.clone(),
                state.holds.len() < held_before,
            );
            if released {
                self.mark(Unsaved::Progress);
            }
            if let Some(kind) = kind {
                let before = self.refresh(&kind, now);
                self.report_change(&kind, before.as_ref(), &of_rule[0], now);
            }
            for at in incidents {
                self.report(&of_rule[at], now);
            }
        }
    }

    /// Reports what a finding did to its condition, if its rule counts changes.
    fn report_change(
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
                before.reason != reason || (message_too && before.message != one_line(message));
            before.status != status || (status == Status::True && reworded)
        });
        if changed {
            let (reason, text) = (
                reason.to_owned(),
                describe_change(kind, status, reason, message),
            );
            self.emit(cause, reason, &text, status == Status::True, now);
        }
    }

    fn report(&mut self, occurrence: &Occurrence, now: Now) {
        if let Some(state) = self.rules.get(&occurrence.finding.rule) {
            self.emit(
                occurrence,
                state.rule.reason.clone(),
                &occurrence.message,
                true,
                now,
            );
        }
    }

    /// Queues an event, and counts it if it tells of a problem.
    fn emit(
        &mut self,
        cause: &Occurrence,
        reason: String,
        message: &str,
        is_problem: bool,
        now: Now,
    ) {
        self.mark(Unsaved::Progress);
        let Some(state) = self.rules.get(&cause.finding.rule) else {
            return;
        };
        let (rule, subject, message) = (&state.rule, &cause.finding.subject, one_line(message));
        if is_problem {
            if let Some(count) = self
                .tally
                .by_reason
                .get_mut(&reason)
                .filter(|_| rule.in_metrics)
            {
                *count += 1;
            }
            if let Some(pod) = &cause.pod {
                self.tally.count_workload(
                    [reason.clone(), pod.namespace.clone(), pod.workload.clone()],
                    now.uptime,
                );
            }
            let is_its =
                |hold: &ActiveProblem| hold.key.trim_start_matches(FROM_MOUNT_TABLE) == subject.key;
            let held = state.showing().any(is_its);
            self.tally.remember(Incident {
                time: Some(cause.time),
                reason: reason.clone(),
                message: message.clone(),
                condition: rule.condition.clone().filter(|_| held && !subject.unproven),
                condition_if_own: rule.condition.clone().filter(|_| subject.unproven),
                process: subject.process.clone(),
                device: subject.device.clone(),
                pod_uid: subject
                    .container
                    .as_ref()
                    .map(|container| container.pod_uid.clone()),
                container_id: subject
                    .container
                    .as_ref()
                    .and_then(|container| container.container_id.clone()),
            });
        }
        let moment = match cause.cursor {
            Some(Cursor {
                stream,
                position,
                mark,
            }) => format!("{stream}/{position}/{mark}"),
            None => format!("{}/{}", now.uptime.as_nanos(), self.order),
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
            pod_uid: subject.container.as_ref().map(|it| it.pod_uid.clone()),
            process: subject.process.clone(),
        };
        self.outbox.push(event, blame, now.uptime);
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
        self.outbox.push(event, Blame::default(), now.uptime);
        self.mark(Unsaved::Progress);
    }
}

/// The upper half of a file's mark counts its restarts, which a lost state file forgets.
fn line_hash(boot_id: &str, rule: &str, cursor: Cursor) -> u64 {
    let mark = cursor.mark & u64::from(u32::MAX);
    let place = format!("{}/{}/{mark}", cursor.stream, cursor.position);
    fingerprint(&[boot_id, rule, &place])
}
