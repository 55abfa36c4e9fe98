//! Promotion: a reason whose incidents repeat becomes a condition.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Problems,
    ledger::ActiveProblem,
    rule_state::{RuleState, SourceHealth},
};
use crate::model::{
    change::{Change, Problem, Report},
    record::Arrival,
    rule::{Rule, RuleId},
    time::{Now, between, show_duration},
};

/// A rule that promotes, and the rules whose incidents it counts.
#[derive(Debug)]
pub struct Promoter {
    rule: RuleId,
    sources: Vec<RuleId>,
}

pub fn promoters(rules: &[Rule]) -> Vec<Promoter> {
    let promoter = |rule: &Rule| {
        let sources =
            (rules.iter()).filter(|it| it.reason == rule.reason && it.promotion.is_none());
        Promoter {
            rule: rule.id.clone(),
            sources: sources.map(|it| it.id.clone()).collect(),
        }
    };
    (rules
        .iter()
        .filter(|rule| rule.promotion.is_some())
        .map(promoter))
    .collect()
}

impl Problems {
    /// An incident that raises a condition this way is given that condition, if it has none.
    pub(super) fn promote(&mut self, changes: &mut [Change], now: Now) {
        let promoters = std::mem::take(&mut self.promoters);
        for Promoter { rule, sources } in &promoters {
            let mut has_moved = self.follow_sources(rule, sources);
            for change in &mut *changes {
                match change {
                    Change::Reported(report)
                        if report
                            .cause
                            .as_ref()
                            .is_some_and(|it| sources.contains(&it.rule.id)) =>
                    {
                        has_moved |= self.count_incident(rule, report, now).is_some();
                    }
                    Change::Repeated(problem) if sources.contains(&problem.rule) => {
                        self.prolong(rule, problem, now);
                    }
                    _ => {}
                }
            }
            if let Some(kind) = self
                .condition_of(rule)
                .filter(|_| has_moved)
                .map(str::to_owned)
            {
                self.refresh(&kind, now);
            }
        }
        self.promoters = promoters;
    }

    /// No incident is no proof of health while a source cannot look. Returns whether that has changed.
    fn follow_sources(&mut self, rule: &RuleId, sources: &[RuleId]) -> bool {
        let healths = || {
            sources
                .iter()
                .filter_map(|id| Some(&self.rules.get(id)?.health))
        };
        let failed = healths().find(|it| matches!(it, SourceHealth::Failed(_)));
        let health = failed.or_else(|| healths().find(|it| **it == SourceHealth::Pending));
        let health = health.cloned().unwrap_or(SourceHealth::Working);
        (self.rules.get_mut(rule))
            .is_some_and(|it| std::mem::replace(&mut it.health, health) != it.health)
    }

    /// Nothing unless the condition is raised, or raised again.
    fn count_incident(&mut self, id: &RuleId, report: &mut Report, now: Now) -> Option<()> {
        let (state, cause) = (self.rules.get_mut(id)?, report.cause.as_ref()?);
        let (repeats, promotion) = (state.rule.repeats?, state.rule.promotion?);
        let counts = promotion.includes_workloads || !cause.attribution.may_be_a_pods_doing();
        let incident = (report.incident.as_mut())
            .filter(|_| counts && cause.is_fault && !report.is_silenced)?;
        let time = incident.time.unwrap_or(now.wall);
        let last_seen = now.uptime.checked_sub(between(time, now.wall))?;
        let is_enough = state.count_match("", clock_of(state, time, last_seen));
        let earlier = self.ledger.of(id).first();
        let is_over = (state.rule.clear_after).is_some_and(|quiet| last_seen + quiet <= now.uptime);
        if is_over || !(is_enough || earlier.is_some()) {
            return None;
        }
        let message = match repeats.count {
            1 => incident.message.clone(),
            count => format!(
                "{count} or more times within {}; the last: {}",
                show_duration(repeats.within),
                incident.message
            ),
        };
        let problem = ActiveProblem {
            raised: earlier.map_or(time, |it| it.raised),
            last_seen,
            replayed: cause.position.is_some_and(|it| it.arrival != Arrival::Live),
            ..ActiveProblem::new("", message, self.ledger.next_order(), now)
        };
        incident.condition = incident
            .condition
            .take()
            .or_else(|| state.rule.condition.clone());
        self.ledger.raise(id, problem);
        Some(())
    }

    /// A poll that finds the same again is not saved, so after a restart a check's problem counts as just found.
    pub(super) fn prolong_restored(&mut self, now: Now) {
        for Promoter { rule, sources } in &self.promoters {
            let goes_on = |id: &RuleId| {
                !self.ledger.of(id).is_empty()
                    && (self.rules.get(id))
                        .is_some_and(|it| !self.logs.contains_key(&it.rule.detector))
            };
            if sources.iter().any(goes_on) {
                self.ledger.repeat(rule, None, now.uptime);
            }
        }
    }

    /// `clearAfter` runs from when a check last found the problem.
    fn prolong(&mut self, id: &RuleId, found: &Problem, now: Now) {
        let includes_workloads =
            |it: &RuleState| it.rule.promotion.is_some_and(|it| it.includes_workloads);
        if found.position.is_none()
            && (found.is_proven || self.rules.get(id).is_some_and(includes_workloads))
        {
            self.ledger.repeat(id, None, now.uptime);
        }
    }
}

/// Only the wall clock can count reboots.
fn clock_of(state: &RuleState, time: Timestamp, uptime: Duration) -> Duration {
    if state.rule.clear_on_reboot {
        uptime
    } else {
        between(Timestamp::UNIX_EPOCH, time)
    }
}
