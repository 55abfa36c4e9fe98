//! The limits on all of a user's rules together, whichever files they are in.

use super::{plan::Fragment, text::show_bytes, trigger::Trigger};

const MAX_RULES: usize = 3000;
/// With full messages they fill half of what etcd takes of one Node.
const MAX_CONDITIONS: usize = 500;
const MAX_COMPILED: usize = 16 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub rules: usize,
    pub conditions: usize,
    compiled: usize,
}

impl Totals {
    pub fn of(fragment: &Fragment) -> Self {
        let mut totals = Self {
            rules: fragment.rules.len(),
            conditions: fragment.conditions.len(),
            compiled: 0,
        };
        for trigger in fragment.logs.iter().flat_map(|log| &log.triggers) {
            totals.add(trigger);
        }
        totals
    }

    pub fn add(&mut self, trigger: &Trigger) {
        self.compiled += trigger.pattern().map_or(0, |pattern| pattern.size);
    }

    pub fn check(self) -> Result<(), String> {
        let limit = if self.rules > MAX_RULES {
            format!("{MAX_RULES} rules")
        } else if self.conditions > MAX_CONDITIONS {
            format!("{MAX_CONDITIONS} conditions")
        } else if self.compiled > MAX_COMPILED {
            format!("{} of compiled patterns", show_bytes(MAX_COMPILED as u64))
        } else {
            return Ok(());
        };
        Err(format!("passes nodevigil's limit of {limit} in all"))
    }
}
