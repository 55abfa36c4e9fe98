//! Keeps the conditions that are shown in step with their rules.

use jiff::Timestamp;

use super::{
    Problems, Unsaved,
    conditions::{self, NOT_CHECKED, Reading},
    rule_state::{RuleState, SourceHealth},
};
use crate::{
    kernel,
    model::{
        condition::{Condition, Status},
        silence::SILENCED,
        text::one_line,
        time::Now,
    },
};

impl Problems {
    pub(super) fn rules_on(&self, kind: &str) -> impl Iterator<Item = &RuleState> + Clone {
        let ids = self.by_kind.get(kind).map_or(&[][..], |(_, ids)| ids);
        ids.iter().filter_map(|id| self.rules.get(id))
    }

    pub(super) fn read<'a>(&'a self, kind: &'a str) -> Reading<'a> {
        self.by_kind
            .get(kind)
            .map_or(Reading::NotApplicable, |(at, _)| {
                let recorder = self.recorder.as_ref();
                conditions::read(
                    &self.specs[*at],
                    self.rules_on(kind),
                    &self.ledger,
                    &self.silences,
                    recorder,
                )
            })
    }

    pub(super) fn refresh_all(&mut self, now: Now) {
        for kind in self
            .specs
            .iter()
            .map(|spec| spec.kind.to_string())
            .collect::<Vec<_>>()
        {
            self.refresh(&kind, now);
        }
    }

    /// Brings a condition up to date with its rules, and returns what it was before.
    pub(super) fn refresh(&mut self, kind: &str, now: Now) -> Option<Condition> {
        let before = self.shown.get(kind).cloned();
        let condition = |status, reason: &str, message: &str, since: Option<Timestamp>| Condition {
            kind: kind.to_owned(),
            status,
            transition: match &before {
                Some(before) if before.status == status => before.transition,
                Some(before) if before.reason == SILENCED => now.wall,
                _ => since.unwrap_or(now.wall),
            },
            reason: reason.to_owned(),
            message: one_line(message),
        };
        let after = match self.read(kind) {
            Reading::Known {
                status,
                reason,
                message,
                since,
            } => Some(condition(status, reason, &message, since)),
            Reading::NotApplicable => None,
            // A restart or a new rule does not unsettle a condition while the first result is awaited.
            Reading::Pending
                if before
                    .as_ref()
                    .is_some_and(|before| before.status != Status::True) =>
            {
                before.clone()
            }
            Reading::Pending if before.is_none() && self.first_results_due.is_some() => None,
            Reading::Pending => Some(condition(
                Status::Unknown,
                NOT_CHECKED,
                "no result yet",
                None,
            )),
        };
        let essence = |condition: &Condition| (condition.status, condition.reason.clone());
        if before.as_ref().map(essence) != after.as_ref().map(essence) {
            self.needs_save(Unsaved::Condition);
            if let Some(after) = after
                .as_ref()
                .filter(|after| before.is_some() || after.status == Status::True)
            {
                tracing::info!(
                    condition = kind,
                    reason = after.reason,
                    "condition {kind} is {}",
                    after.status
                );
            }
        } else if before != after {
            self.needs_save(Unsaved::Progress);
        }
        match after {
            Some(after) => self.shown.insert(kind.to_owned(), after),
            None => self.shown.remove(kind),
        };
        before
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.specs
            .iter()
            .filter_map(|spec| self.shown.get(&*spec.kind))
    }

    /// The conditions that have no value yet, as opposed to not applying here.
    pub fn undecided(&self) -> Vec<String> {
        let kinds = self.specs.iter().map(|spec| &*spec.kind);
        kinds
            .filter(|kind| !self.shown.contains_key(*kind) && self.read(kind) == Reading::Pending)
            .map(str::to_owned)
            .collect()
    }

    /// A condition's status by this run's own findings, or nothing if it does not apply here.
    pub fn status(&self, kind: &str) -> Option<Status> {
        match self.read(kind) {
            Reading::Known { status, .. } => Some(status),
            Reading::Pending => Some(Status::Unknown),
            Reading::NotApplicable => None,
        }
    }

    /// As [`Self::status`], but a check answers for a log of the same reason that cannot be read.
    pub fn status_for_gates(&self, kind: &str) -> Option<Status> {
        let is_checked = |logged: &RuleState| {
            self.rules_on(kind).any(|other| {
                other.was_polled
                    && other.health == SourceHealth::Working
                    && other.rule.reason == logged.rule.reason
            })
        };
        let has_looked = |state: &RuleState| match state.health {
            _ if !state.unjudged.is_empty() || state.is_under_review => false,
            SourceHealth::Working | SourceHealth::NotApplicable => true,
            SourceHealth::Failed(_) => {
                *state.rule.detector == *kernel::DETECTOR && is_checked(state)
            }
            SourceHealth::Pending => false,
        };
        match self.status(kind)? {
            Status::Unknown if self.rules_on(kind).all(has_looked) => Some(Status::False),
            status => Some(status),
        }
    }
}
