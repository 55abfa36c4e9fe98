//! Silences: a problem under one stays in the ledger and the history, and shows nowhere else.

use std::time::Duration;

use super::{Problems, Unsaved, conditions::Reading, reports::Occurrence};
use crate::{
    model::{
        change::Change,
        condition::Status,
        finding::{Attribution, Finding, Verdict},
        silence::{SILENCED, Silence},
        time::{Now, between},
    },
    pods::Pods,
};

/// Those that select this node and have not ended.
#[derive(Debug, Default)]
pub struct Silences {
    pub live: Vec<Silence>,
    /// The uptime of the first end. It is worked out at each step, since the wall clock can jump.
    pub(super) next_end: Option<Duration>,
}

impl Silences {
    pub fn cover(&self, reason: &str, message: &str) -> bool {
        self.live.iter().any(|it| it.covers(reason, message))
    }

    /// Returns whether any has ended.
    pub(super) fn expire(&mut self, now: Now) -> bool {
        let ended = self.live.extract_if(.., |it| it.until <= now.wall).count();
        let first = self.live.iter().map(|it| it.until).min();
        self.next_end = first.map(|until| now.uptime + between(now.wall, until));
        ended > 0
    }
}

impl Problems {
    pub fn set_silences(&mut self, all: Vec<Silence>, now: Now) {
        if all == self.silences.live {
            return;
        }
        self.silences.live = all;
        self.silences.expire(now);
        for silence in &self.silences.live {
            self.tally
                .silenced
                .entry(silence.reason.clone())
                .or_default();
        }
        // They have waited for the Node, whose annotation or labels now silence them.
        (self.outbox).withdraw(|event| self.silences.cover(&event.reason, &event.message));
        self.refresh_all(now);
    }

    pub fn is_silenced(&self, reason: &str, message: &str) -> bool {
        self.silences.cover(reason, message)
    }

    /// For what rests on the fault itself, and not on whether anyone is told of it.
    pub fn status_unless_silenced(&self, kind: &str) -> Option<Status> {
        match self.read(kind) {
            Reading::Known {
                reason: SILENCED, ..
            } => Some(Status::True),
            _ => self.status(kind),
        }
    }

    /// Gives each problem that has outlasted its silence an event.
    pub(super) fn follow_silences(&mut self, now: Now) {
        let unsilenced = self.ledger.silence(|rule, message| {
            !self.silences.live.is_empty()
                && (self.rules.get(rule))
                    .is_some_and(|it| self.silences.cover(&it.rule.reason, message))
        });
        for problem in unsilenced {
            self.needs_save(Unsaved::Condition);
            let attribution = if problem.is_proven {
                Attribution::BY_CONFIG
            } else {
                Attribution::UNVERIFIED
            };
            let finding =
                Finding::new(&problem.rule, Verdict::Raised, attribution, problem.message);
            let finding = finding.about(problem.subject);
            self.report(
                &Occurrence::new(&finding, &Pods::default(), now.wall, None),
                now,
            );
        }
    }

    pub(super) fn mark_silenced(&self, changes: &mut [Change]) {
        for change in changes {
            if let Change::Reported(report) = change {
                let incident = report.incident.as_ref();
                report.is_silenced =
                    incident.is_some_and(|it| self.silences.cover(&it.reason, &it.message));
            }
        }
    }
}
