//! Tells the first line of an incident from the lines that go on about it.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::model::{rule::Rule, text::fingerprint};

const QUIET: Duration = Duration::from_mins(5);
const MAX_OPEN: usize = 1024;

/// The log time of each open incident's last line. It is part of the state file's format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct IncidentDedup(BTreeMap<u64, Duration>);

impl IncidentDedup {
    /// Takes note of a line, and says whether it begins an incident.
    pub fn begins(&mut self, rule: &Rule, key: &str, time: Duration) -> bool {
        let last = self.0.insert(name(rule, key), time);
        if self.0.len() > MAX_OPEN {
            self.forget_older_half();
        }
        last.is_none_or(|last| last.abs_diff(time) >= QUIET)
    }

    pub fn is_open(&self, rule: &Rule, key: &str, time: Duration) -> bool {
        (self.0.get(&name(rule, key))).is_some_and(|last| last.abs_diff(time) < QUIET)
    }

    /// The subject has recovered, so its next fault is another incident however soon it comes.
    pub fn end(&mut self, rule: &Rule, key: &str) {
        self.0.remove(&name(rule, key));
    }

    fn forget_older_half(&mut self) {
        let mut open: Vec<_> = std::mem::take(&mut self.0).into_iter().collect();
        open.select_nth_unstable_by_key(MAX_OPEN / 2, |(_, time)| *time);
        self.0.extend(open.drain(MAX_OPEN / 2..));
    }
}

fn name(rule: &Rule, key: &str) -> u64 {
    fingerprint(&[&rule.detector, &rule.reason, key])
}
