//! How long a closed gate has waited for each of its requirements.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::report::RequirementView;
use crate::model::{
    gate::Truth,
    text::one_line_of,
    time::{Now, between, show_duration},
};

/// So many of the slowest fit in an event, with names of this length.
const MAX_TOLD: usize = 6;
const NAME_BYTES: usize = 110;

/// One time with the taint on the Node. It is kept once that is over.
#[derive(Debug)]
pub struct Waits {
    /// What the times are counted from, such as `the node booted`.
    origin: &'static str,
    /// How long ago that was at the first look, and the uptime then.
    first_look: (Duration, Duration),
    /// By requirement.
    met: BTreeMap<String, Duration>,
    /// Set once the taint has gone.
    pub total: Option<Duration>,
}

impl Waits {
    pub fn new(
        origin: &'static str,
        began: Timestamp,
        requirements: &[RequirementView],
        now: Now,
    ) -> Self {
        let met = requirements.iter().filter(|it| it.state == Truth::Met);
        let wait =
            |it: &RequirementView| between(began, it.since.unwrap_or(now.wall).min(now.wall));
        Self {
            origin,
            first_look: (between(began, now.wall), now.uptime),
            met: met.map(|it| (it.requirement.clone(), wait(it))).collect(),
            total: None,
        }
    }

    fn so_far(&self, now: Duration) -> Duration {
        (self.total).unwrap_or(self.first_look.0 + now.saturating_sub(self.first_look.1))
    }

    pub fn follow(&mut self, requirements: &[RequirementView], is_closed: bool, now: Now) {
        let so_far = self.so_far(now.uptime);
        if !is_closed {
            self.total = Some(so_far);
            return;
        }
        let is_met = |it: &&RequirementView| it.state == Truth::Met;
        let wait = |it: &RequirementView| {
            // Its watch can have been down, or the agent not there yet.
            let ago = it
                .since
                .map(|since| between(since, now.wall))
                .filter(|ago| ago.as_secs() > 1);
            let earlier = self.met.get(&it.requirement).copied();
            earlier.unwrap_or(so_far.saturating_sub(ago.unwrap_or_default()))
        };
        self.met = requirements
            .iter()
            .filter(is_met)
            .map(|it| (it.requirement.clone(), wait(it)))
            .collect();
    }

    pub fn of(&self, requirement: &str, now: Duration) -> Duration {
        (self.met.get(requirement).copied()).unwrap_or(self.so_far(now))
    }

    /// The slowest last.
    pub fn in_words(&self) -> Option<String> {
        let mut met: Vec<_> = self.met.iter().map(|(name, wait)| (*wait, name)).collect();
        met.sort_unstable();
        let told = met.iter().skip(met.len().saturating_sub(MAX_TOLD));
        let told = told.map(|(wait, name)| {
            format!(
                "{} after {}",
                one_line_of(name, NAME_BYTES),
                show_duration(*wait)
            )
        });
        let all = told.reduce(|all, next| format!("{all}, {next}"))?;
        Some(format!("counted from when {}: {all}", self.origin))
    }
}
