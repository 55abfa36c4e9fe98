//! Tells the history's recorder of the ledger's changes, and reports what the history has worked out.

use super::{Problems, rule_state::SourceHealth, silences::Silences};
use crate::{
    history::{self, Account, Recorder, Sighting},
    kernel::OOM_KILLING,
    model::{
        change::{Cause, Change, EndCause, Problem, Report},
        event::{Blame, Event, Incident},
        finding::{Attribution, Origin},
        rule::Rule,
        text::{fingerprint, one_line},
        time::Now,
    },
};

/// The same for the rules that can find one fault, and over a change of their IDs.
fn key(rule: &Rule, subject: &str) -> u64 {
    fingerprint(&[
        &rule.reason,
        rule.condition.as_deref().unwrap_or(""),
        subject,
    ])
}

fn of_problem<'a>(
    problem: &'a Problem,
    rule: &'a Rule,
    silences: &Silences,
    now: Now,
) -> Sighting<'a> {
    let is_silenced = silences.cover(&rule.reason, &problem.message);
    Sighting {
        is_silenced,
        key: key(rule, &problem.subject),
        reason: &rule.reason,
        message: &problem.message,
        condition: rule
            .condition
            .as_deref()
            .filter(|_| problem.is_proven && !is_silenced),
        time: problem.time.unwrap_or(now.wall),
        position: problem.position.map(|position| (&rule.detector, position)),
        ..Sighting::default()
    }
}

fn of_report<'a>(report: &'a Report, rule: &'a Rule) -> Option<Sighting<'a>> {
    let (incident, cause, blame) = (
        report.incident.as_ref()?,
        report.cause.as_ref()?,
        &report.blame,
    );
    let workload = (blame.workload.as_ref()).map(|(namespace, name)| [&**namespace, name]);
    let pod = blame.pod_uid.as_deref().map(|uid| ["", uid]);
    let process = (cause.attribution.origin == Origin::Workload)
        .then(|| ["/", blame.process.as_deref().unwrap_or("")]);
    Some(Sighting {
        key: key(rule, &cause.subject),
        reason: &incident.reason,
        message: &incident.message,
        // A condition that promotion gives has an entry of its own.
        condition: (incident.condition.as_deref())
            .filter(|it| !report.is_silenced && rule.condition.as_deref() == Some(it)),
        is_silenced: report.is_silenced,
        // node-problem-detector's rule of that reason says nothing of pods.
        is_pods_doing: rule.is_pods_doing || rule.reason == OOM_KILLING,
        time: cause.span.map_or(report.event.last, |(began, _)| began),
        ended: cause.span.map(|(_, ended)| ended),
        position: cause.position.map(|position| (&rule.detector, position)),
        workload: blame.workload.as_ref(),
        victim: workload.or(pod).or(process),
        id: cause.span.map(|_| report.event.id),
        evidence: &cause.evidence,
    })
}

impl Problems {
    pub fn start_recording(&mut self, mut recorder: Recorder, now: Now) {
        for (id, problem) in self.ledger.all() {
            if let Some(state) = self.rules.get(id) {
                recorder.opened(
                    &of_problem(&problem.describe(id), &state.rule, &self.silences, now),
                    now,
                );
            }
        }
        recorder.end_earlier_boots();
        recorder.tick(now);
        self.recorder = Some(recorder);
        self.refresh_all(now);
    }

    pub(super) fn record(&mut self, changes: &[Change], now: Now) {
        let retired = std::mem::take(&mut self.retired);
        let Some(recorder) = &mut self.recorder else {
            return;
        };
        let rule_of = |id| {
            (self.rules.get(id).map(|state| &state.rule))
                .or_else(|| retired.iter().find(|rule| rule.id == *id))
        };
        let mut raised = Vec::new();
        for change in changes {
            let rule = match change {
                Change::Opened(it) | Change::Repeated(it) | Change::Ended(it, _) => {
                    rule_of(&it.rule)
                }
                Change::Reported(report) => report.cause.as_ref().map(|cause| &cause.rule),
            };
            let Some(rule) = rule else {
                continue;
            };
            let nth = rule.condition.as_ref().map(|_| recorder.nth(&rule.reason));
            match change {
                Change::Opened(problem) => {
                    recorder.opened(&of_problem(problem, rule, &self.silences, now), now);
                }
                Change::Repeated(problem) => {
                    recorder.repeated(&of_problem(problem, rule, &self.silences, now), now);
                }
                Change::Ended(problem, cause) => recorder.ended(
                    key(rule, &problem.subject),
                    problem.time.unwrap_or(now.wall),
                    *cause == EndCause::Superseded,
                    now,
                ),
                Change::Reported(report) => {
                    if let Some(seen) = of_report(report, rule) {
                        recorder.reported(&seen, now);
                    }
                }
            }
            if nth.is_some_and(|nth| recorder.nth(&rule.reason) != nth) {
                raised.extend(rule.condition.clone());
            }
        }
        raised.dedup();
        for kind in raised {
            self.refresh(&kind, now);
        }
    }

    pub(super) fn record_evidence(&mut self, now: Now) {
        if let Some(recorder) = &mut self.recorder {
            for (log, excerpt) in self.excerpts.drain(..) {
                recorder.take_excerpt(&log, &excerpt);
            }
            recorder.tick(now);
        }
    }

    /// Whether the last run of a check's rule failed, or the error that kept it from looking.
    pub fn has_just_failed(&self, rule: &str) -> Result<bool, &str> {
        match self.rules.get(rule) {
            Some(state) if matches!(state.health, SourceHealth::Failed(_)) => {
                Err(&state.rule.detector)
            }
            state => Ok(state.is_some_and(|state| !state.streaks.is_empty())),
        }
    }

    /// Nothing comes of it if its reason is disabled.
    pub fn tell(&mut self, account: Account, now: Now) {
        let Some(state) = self.rules.get(&*history::rule_id(account.reason)) else {
            return;
        };
        let (rule, message) = (&state.rule, one_line(&account.message));
        self.ledger.report(Report {
            incident: Some(Incident {
                time: Some(now.wall),
                reason: rule.reason.clone(),
                message: message.clone(),
                ..Incident::default()
            }),
            event: Event {
                id: fingerprint(&[&self.node_name, &self.boot.id, &account.name]),
                warning: account.reason != history::NODE_REBOOTED,
                reason: rule.reason.clone(),
                message,
                component: rule.component.clone(),
                first: now.wall,
                last: now.wall,
                count: 1,
                pod: None,
            },
            blame: Blame::default(),
            in_metrics: true,
            is_silenced: false,
            cause: Some(Cause {
                rule: rule.clone(),
                subject: String::new(),
                attribution: Attribution::NODE_EVENT,
                is_fault: true,
                position: None,
                span: Some(account.span),
                evidence: account.evidence,
            }),
        });
    }
}
