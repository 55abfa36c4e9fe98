//! Keeps the lines of one fault in one incident, where they have different reasons or name their
//! device differently: a transmit hang, the watchdog's line for it, and the reset that follows.

use std::time::Duration;

use super::rules::Reason;
use crate::model::finding::Match;

const GAP: Duration = Duration::from_mins(1);
const MAX_FAULTS: usize = 32;

#[derive(Default)]
pub struct RecentFaults(Vec<Fault>);

struct Fault {
    reason: &'static Reason,
    key: String,
    names: Vec<String>,
    last_line: Duration,
}

impl RecentFaults {
    /// Takes note of a line about the device with these names, and says whether an incident with
    /// another reason or key has told of its fault.
    pub fn has_told(&mut self, reason: &'static Reason, found: &Match, names: Vec<String>) -> bool {
        let (key, now) = (&found.finding.subject.key, found.position.time);
        self.0.retain(|fault| fault.last_line.abs_diff(now) < GAP);
        let is_repeat = |fault: &Fault| fault.reason.name == reason.name && fault.key == *key;
        let raises = reason.raises.is_some() && found.finding.can_raise();
        let is_its = |fault: &&mut Fault| {
            let is_related =
                fault.reason.name == reason.name || reason.follows.contains(&fault.reason.name);
            let is_same_device =
                fault.names == names || names.iter().any(|it| fault.names.contains(it));
            is_repeat(fault) || (is_related && is_same_device && !raises)
        };
        if let Some(fault) = self.0.iter_mut().find(is_its) {
            fault.last_line = now;
            if names.len() > fault.names.len() {
                fault.names = names;
            }
            return !is_repeat(fault);
        }
        self.0.drain(..self.0.len().saturating_sub(MAX_FAULTS - 1));
        self.0.push(Fault {
            reason,
            key: key.clone(),
            names,
            last_line: now,
        });
        false
    }
}
