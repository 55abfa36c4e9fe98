//! What the result of a check, a plugin or the static pods' review does to the ledger.

use std::time::Duration;

use super::{
    Problems,
    ledger::ActiveProblem,
    reports::{Occurrence, log_decision},
    rule_state::SourceHealth,
};
use crate::{
    model::{
        change::EndCause,
        finding::{Finding, Verdict},
        input::Timing,
        rule::{Counting, RuleId},
        time::Now,
    },
    pods::Pods,
};

/// How many failing subjects of one rule are followed. Further ones wait for room.
const MAX_SUBJECTS: usize = 1000;
const RAISES_NOTHING: &str = "raises nothing";

impl Problems {
    pub fn take_poll(&mut self, findings: &[Finding], pods: &Pods, now: Now) {
        self.take_timed_poll(findings, Timing::Scheduled, pods, now);
    }

    /// Takes findings that only repeat that their rules pass or do not apply. Returns false for any others.
    pub fn take_if_known(&mut self, findings: &[Finding], took: Duration) -> bool {
        let is_known = |finding: &Finding| {
            let Some(state) = self.rules.get(&finding.rule) else {
                return false;
            };
            matches!(
                (finding.verdict, &state.health),
                (Verdict::Ok, SourceHealth::Working)
                    | (Verdict::NotApplicable, SourceHealth::NotApplicable)
            ) && state.has_passed
                && state.streaks.is_empty()
                && self.ledger.of(&finding.rule).is_empty()
        };
        let are_known = findings.iter().all(is_known);
        for finding in findings.iter().filter(|_| are_known) {
            log_decision(finding, RAISES_NOTHING);
            self.note_duration(&finding.rule, took);
        }
        are_known
    }

    /// For each rule that they name, `findings` are the whole truth.
    pub fn take_timed_poll(&mut self, findings: &[Finding], timing: Timing, pods: &Pods, now: Now) {
        let mut ahead: Vec<_> = findings
            .iter()
            .map(|finding| Occurrence::new(finding, pods, now.wall, None))
            .collect();
        while let Some(id) = ahead.first().map(|first| first.finding.rule.clone()) {
            let mut results: Vec<_> = ahead
                .extract_if(.., |other| other.finding.rule == id)
                .collect();
            let Some(rule) = self.rules.get(&id).map(|state| &state.rule) else {
                continue;
            };
            if rule.counting == Counting::PerIncident {
                for silent in results.iter_mut().filter(|one| one.message.is_empty()) {
                    silent.message = format!("{} failed and printed nothing", rule.detector);
                }
            }
            let kind = rule.condition.clone();
            let incidents = self.take_results(&id, &results, timing, now);
            if let Some(kind) = kind {
                let before = self.refresh(&kind, now);
                self.report_change(&kind, before.as_ref(), &results[0], now);
            }
            for incident in incidents {
                self.report(incident, now);
            }
        }
    }

    /// Takes one rule's results, and returns those that are incidents.
    fn take_results<'a, 'f>(
        &mut self,
        id: &RuleId,
        results: &'a [Occurrence<'f>],
        timing: Timing,
        now: Now,
    ) -> Vec<&'a Occurrence<'f>> {
        let Some(state) = self.rules.get_mut(id) else {
            return Vec::new();
        };
        let with = |verdict| -> Vec<_> {
            results
                .iter()
                .filter(|it| it.finding.verdict == verdict)
                .collect()
        };
        let (mut raised, unknown, ok) = (
            with(Verdict::Raised),
            with(Verdict::Unknown),
            with(Verdict::Ok),
        );
        // The node's own subjects come first, so that a tenant's cannot crowd them out.
        raised.sort_by_key(|result| !result.finding.can_raise());
        raised.truncate(MAX_SUBJECTS);
        let has = |results: &[&Occurrence], key: &str| {
            results.iter().any(|it| it.finding.subject.key == key)
        };
        // A subject that is left out has recovered, unless it may be the one that could not be seen.
        let goes_on = |key: &str| has(&raised, key) || (!unknown.is_empty() && !has(&ok, key));
        state.was_polled = true;
        state.streaks.retain(|key, _| goes_on(key));
        let kept: Vec<_> = (ok.iter().copied())
            .filter(|it| it.finding.keeps_problem)
            .collect();
        let is_unsettled = !(raised.is_empty() && kept.is_empty());
        self.ledger.end(id, EndCause::Recovered, |problem| {
            let key = &problem.key;
            !(goes_on(key) || has(&kept, key) || (problem.inherited && is_unsettled))
        });
        for result in results
            .iter()
            .filter(|it| it.finding.verdict != Verdict::Raised)
        {
            log_decision(result.finding, RAISES_NOTHING);
        }
        if !raised.is_empty() {
            return self.take_failures(id, raised, timing, now);
        }
        if let Some(first) = unknown.first() {
            state.health = SourceHealth::Failed(first.message.clone());
            let counts = state.rule.counting == Counting::EachMatch;
            return if counts { unknown } else { Vec::new() };
        }
        state.has_passed |= kept.is_empty();
        state.health = if ok.is_empty() {
            SourceHealth::NotApplicable
        } else {
            SourceHealth::Working
        };
        Vec::new()
    }

    fn take_failures<'a, 'f>(
        &mut self,
        id: &RuleId,
        mut raised: Vec<&'a Occurrence<'f>>,
        timing: Timing,
        now: Now,
    ) -> Vec<&'a Occurrence<'f>> {
        let Some(state) = self.rules.get_mut(id) else {
            return Vec::new();
        };
        let (needed, counting) = (state.rule.failures, state.rule.counting);
        // While the check could not look its problems went on, but the condition was Unknown.
        let was_showing = self
            .ledger
            .of(id)
            .iter()
            .any(|problem| state.shows(problem));
        let order = self.ledger.next_order();
        let count = |so_far: u32| match timing {
            Timing::Scheduled => so_far.saturating_add(1),
            Timing::Early => so_far.max(1),
        };
        raised.retain(
            |Occurrence {
                 finding, message, ..
             }| {
                let key = &finding.subject.key;
                if state.streaks.len() >= 2 * MAX_SUBJECTS && !state.streaks.contains_key(key) {
                    return false;
                }
                let streak = state.streaks.entry(key.clone()).or_default();
                streak.failures = count(streak.failures);
                streak.proofs = if finding.can_raise() {
                    count(streak.proofs)
                } else {
                    0
                };
                let earlier = (self.ledger.of(id).iter()).find(|it| it.key == *key || it.inherited);
                if earlier.is_none() && streak.failures < needed && !state.rule.warns_early {
                    log_decision(
                        finding,
                        &format!("failure {} of the {needed} that it takes", streak.failures),
                    );
                    if state.health == SourceHealth::NotApplicable {
                        state.health = SourceHealth::Pending;
                    }
                    return false;
                }
                let was_proven = earlier.is_some_and(|earlier| !earlier.unproven);
                let is_proven = finding.can_raise() && (was_proven || streak.proofs >= needed);
                let begins = earlier.is_none() || (is_proven && !was_proven);
                let mut problem = ActiveProblem {
                    polled: true,
                    unproven: !is_proven,
                    ..ActiveProblem::new(key, message.clone(), order, now)
                };
                if let Some(earlier) = earlier.filter(|_| was_showing && was_proven) {
                    (problem.order, problem.raised) = (earlier.order, earlier.raised);
                    if counting == (Counting::OnChange { message_too: false }) {
                        problem.message.clone_from(&earlier.message);
                    }
                }
                log_decision(
                    finding,
                    match state.rule.condition {
                        None => "no condition, since its rule has none",
                        Some(_) if is_proven => "raises its condition",
                        Some(_) => finding.attribution.needs.why_no_condition(),
                    },
                );
                state.health = SourceHealth::Working;
                self.ledger.raise(id, problem);
                counting == Counting::EachMatch || (begins && counting == Counting::PerIncident)
            },
        );
        raised
    }
}
