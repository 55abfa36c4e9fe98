//! Runs all the triggers of one log over its records.

mod explain;
mod literals;
mod set;
#[cfg(test)]
mod tests;
mod window;

use std::{borrow::Cow, cell::OnceCell, collections::BTreeMap, time::Duration};

use self::{explain::Hints, set::Set, window::Window};
use crate::kernel::{self, kmsg, task_names::TaskNames};
use crate::model::{
    finding::{Attribution, Finding, Match, Verdict},
    record::Record,
    rule::RuleId,
    text::MAX_MESSAGE,
    trigger::{Kind, Trigger},
};

pub struct Matcher {
    builtin: Option<kernel::Reader>,
    anywhere: Set,
    /// The end-anchored triggers for which the newest entry is enough.
    ending: Set,
    window: Window,
    /// The place of each rule's first trigger.
    order: BTreeMap<RuleId, usize>,
    hints: OnceCell<Vec<(RuleId, Hints)>>,
    task_names: OnceCell<TaskNames>,
}

/// Why a rule that gave nothing came close.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NearMiss {
    pub rule: RuleId,
    pub why: String,
}

impl Matcher {
    pub fn new(triggers: &[Trigger]) -> Self {
        let (mut builtin, mut anywhere, mut ending) = (Vec::new(), Vec::new(), Vec::new());
        let mut window = Window::default();
        for trigger in triggers {
            match &trigger.kind {
                Kind::Raising(pattern) | Kind::Clearing(pattern) => {
                    anywhere.push((trigger, pattern));
                }
                Kind::Ending { pattern, lines, .. } if pattern.spans_entries => {
                    window.add(trigger, pattern, *lines);
                }
                Kind::Ending { pattern, .. } => ending.push((trigger, pattern)),
                Kind::Builtin(reason) => builtin.push((*reason, &trigger.rule)),
            }
        }
        Self {
            builtin: (!builtin.is_empty()).then(|| kernel::Reader::new(&builtin)),
            anywhere: Set::new(&anywhere),
            ending: Set::new(&ending),
            window,
            order: (triggers.iter().enumerate().rev())
                .map(|(at, trigger)| (trigger.rule.clone(), at))
                .collect(),
            hints: OnceCell::new(),
            task_names: OnceCell::new(),
        }
    }

    /// Adds to `out` what this record gives, and what it releases of the findings held back.
    pub fn feed(&mut self, record: &Record, out: &mut Vec<Match>) {
        if let Some(builtin) = &mut self.builtin {
            builtin.feed(record, out);
        }
        self.feed_users_rules(record, out);
    }

    /// For a kernel record that a pod may have written. A user's rule may be meant for just those.
    pub fn feed_forgeable(&mut self, record: &Record, out: &mut Vec<Match>) {
        if let Some(builtin) = &mut self.builtin {
            builtin.feed_forgeable(record, out);
        }
        self.feed_users_rules(record, out);
    }

    fn feed_users_rules(&mut self, record: &Record, out: &mut Vec<Match>) {
        let first = out.len();
        let matched = |trigger: &Trigger, text: &str| Match {
            finding: finding(trigger, text),
            position: record.position,
        };
        if !self.anywhere.triggers.is_empty() {
            // People write a pattern for the text that they read, which has no escapes.
            let readable = kmsg::unescape(record.text);
            let masked = OnceCell::new();
            for (at, text) in self.anywhere.find(&readable, record.text) {
                let trigger = &self.anywhere.triggers[at];
                let found = matched(trigger, text);
                let mask = || (self.task_names.get_or_init(TaskNames::new)).masked(&readable);
                let masked = (trigger.distrusts_task_names).then(|| masked.get_or_init(mask));
                // It would not match, had the task in the line another name.
                if matches!(masked, Some(Some(line)) if !self.anywhere.matches(at, line)) {
                    let finding = found.finding.untrusted();
                    out.extend(finding.map(|finding| Match { finding, ..found }));
                } else {
                    out.push(found);
                }
            }
        }
        if !self.ending.triggers.is_empty() || self.window.is_used() {
            let (entry, first_line) = (entry(record), record.text.trim());
            let mut found = |trigger: &Trigger, text: &str| out.push(matched(trigger, text));
            for (at, text) in self.ending.find(&entry, first_line) {
                found(&self.ending.triggers[at], text);
            }
            self.window.feed(&entry, first_line.len(), &mut found);
            // Of two rules on one condition, the later has the last word.
            out[first..].sort_by_key(|found| self.order.get(&found.finding.rule));
        }
    }

    /// If a finding waits for further lines: after how much quiet none will come.
    pub fn flush_after(&self) -> Option<Duration> {
        self.builtin.as_ref()?.flush_after()
    }

    pub fn builtin(&self) -> Option<&kernel::Reader> {
        self.builtin.as_ref()
    }

    /// Gives up waiting for further lines.
    pub fn flush(&mut self, out: &mut Vec<Match>) {
        if let Some(builtin) = &mut self.builtin {
            builtin.flush(out);
        }
    }

    /// The rules that nearly match this record.
    pub fn explain(&self, record: &Record) -> Vec<NearMiss> {
        let hints = self.hints.get_or_init(|| {
            let triggers = self.anywhere.triggers.iter().chain(&self.ending.triggers);
            (triggers.chain(self.window.triggers()))
                .filter_map(|trigger| Some((trigger.rule.clone(), Hints::new(trigger)?)))
                .collect()
        });
        let line = kmsg::unescape(record.text.trim());
        // A line that clears a rule often begins like the one that raises it.
        let is_matched =
            |rule| (hints.iter()).any(|(id, hints)| id == rule && hints.matches(&line));
        let users = hints.iter().filter_map(|(rule, hints)| {
            let why = hints.why(&line).filter(|_| !is_matched(rule))?;
            Some((rule.clone(), why.to_owned()))
        });
        let builtin = self
            .builtin
            .as_ref()
            .and_then(|builtin| builtin.explain(record.text));
        (builtin.into_iter().chain(users))
            .map(|(rule, why)| NearMiss { rule, why })
            .collect()
    }
}

/// A record with its continuation lines.
fn entry<'a>(record: &Record<'a>) -> Cow<'a, str> {
    if record.fields.is_empty() {
        return record.text.trim().into();
    }
    format!("{}\n{}", record.text.trim_start(), record.fields).into()
}

fn finding(trigger: &Trigger, text: &str) -> Finding {
    // No message keeps more, and one line can match many rules.
    let text = match text.trim() {
        long if long.len() > MAX_MESSAGE => {
            [&long[..long.ceil_char_boundary(MAX_MESSAGE)], "..."].concat()
        }
        padded if text.len() > MAX_MESSAGE => padded.to_owned(),
        _ => text.to_owned(),
    };
    let (verdict, message) = match &trigger.kind {
        Kind::Clearing(_) => (Verdict::Ok, text),
        Kind::Ending { suffix, .. } if !suffix.is_empty() => {
            (Verdict::Raised, format!("{text}; {suffix}"))
        }
        _ => (Verdict::Raised, text),
    };
    Finding::new(&trigger.rule, verdict, Attribution::BY_CONFIG, message)
}
