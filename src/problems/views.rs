//! How the rules stand, for `/status` and the metrics.

use std::{collections::BTreeMap, time::Duration};

use super::{Problems, rule_state::SourceHealth};
use crate::model::{condition::Status, rule::Counting};

impl Problems {
    /// Each log, check and plugin, with why it cannot look. One that does not apply here is left out.
    pub fn detectors(&self) -> BTreeMap<&str, Option<&str>> {
        let logs = self.logs.iter().filter_map(|(name, log)| {
            Some((
                &**name,
                log.health.as_ref()?.as_ref().err().map(String::as_str),
            ))
        });
        let mut detectors: BTreeMap<_, _> = logs.collect();
        for state in self.rules.values().filter(|state| state.was_polled) {
            if state.health != SourceHealth::NotApplicable
                && !self.logs.contains_key(&state.rule.detector)
            {
                let error = detectors.entry(&state.rule.detector).or_default();
                if let SourceHealth::Failed(cause) = &state.health {
                    *error = Some(cause);
                }
            }
        }
        detectors
    }

    /// For [`crate::model::node::DesiredConditions::of_monitors`].
    pub fn of_monitors(&self) -> BTreeMap<String, bool> {
        let of_monitor = |kind: &String| {
            let rules = self.rules_on(kind).map(|state| &state.rule);
            let mut rules = rules
                .filter(|rule| rule.detector.starts_with("npd/"))
                .peekable();
            rules.peek()?;
            let message_too =
                rules.any(|rule| rule.counting == Counting::OnChange { message_too: true });
            Some((kind.clone(), message_too))
        };
        self.by_kind.keys().filter_map(of_monitor).collect()
    }

    pub fn note_duration(&mut self, rule: &str, took: Duration) {
        if let Some(state) = self.rules.get_mut(rule) {
            state.took = Some(took);
        }
    }

    /// By check or plugin: how long its last run took.
    pub fn durations(&self) -> BTreeMap<&str, Duration> {
        let timed = self
            .rules
            .values()
            .filter_map(|state| Some((&*state.rule.detector, state.took?)));
        timed.collect()
    }

    /// By reason, whether a problem is going on. A log's event with no condition has no end, so it is left out.
    pub fn active(&self) -> BTreeMap<&str, bool> {
        let mut active = BTreeMap::new();
        for state in self.rules.values().filter(|state| state.rule.in_metrics) {
            let rule = &state.rule;
            if rule.condition.is_some() || !self.logs.contains_key(&rule.detector) {
                let mut problems = self.ledger.of(&rule.id).iter();
                *active.entry(&*rule.reason).or_default() |= problems.any(|it| !it.silenced);
            }
        }
        active
    }

    /// For `problem_gauge`: by condition type and reason, whether that is what is wrong now.
    pub fn gauges(&self) -> BTreeMap<[&str; 2], bool> {
        let mut gauges = BTreeMap::new();
        for state in self.rules.values().filter(|state| state.rule.in_metrics) {
            let Some(kind) = &state.rule.condition else {
                continue;
            };
            let wrong = self
                .shown
                .get(kind)
                .filter(|shown| shown.status == Status::True);
            let unknown_reason = state
                .rule
                .unknown_reason
                .as_ref()
                .filter(|_| state.was_polled);
            for reason in [&state.rule.reason].into_iter().chain(unknown_reason) {
                gauges.insert(
                    [kind.as_str(), reason],
                    wrong.is_some_and(|shown| shown.reason == *reason),
                );
            }
        }
        gauges
    }
}
