//! The last few entries of a log, for patterns that span lines.

use std::collections::VecDeque;

use regex_automata::meta::Regex;

use crate::model::{pattern::Pattern, trigger::Trigger};

/// Past this many bytes the oldest entries go, however few there are.
const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Window {
    triggers: Vec<(Trigger, Regex, usize)>,
    /// The entries, oldest first, each after a line break.
    text: String,
    /// Their lengths, with that line break.
    lengths: VecDeque<usize>,
    capacity: usize,
}

impl Window {
    pub fn add(&mut self, trigger: &Trigger, pattern: &Pattern, lines: usize) {
        self.triggers
            .push((trigger.clone(), pattern.locator(), lines));
        // A young window is filled with blank entries.
        self.capacity = self.capacity.max(lines);
        self.text = "\n".repeat(self.capacity);
        self.lengths.resize(self.capacity, 1);
    }

    pub fn triggers(&self) -> impl Iterator<Item = &Trigger> {
        self.triggers.iter().map(|(trigger, ..)| trigger)
    }

    pub fn is_used(&self) -> bool {
        self.capacity > 0
    }

    /// Takes an entry, whose first `first_line` bytes are all but its continuation lines.
    pub fn feed(&mut self, entry: &str, first_line: usize, found: &mut impl FnMut(&Trigger, &str)) {
        if !self.is_used() {
            return;
        }
        self.push(entry);
        let newest = self.text.len() - entry.len();
        let short_end = (first_line < entry.len()).then_some(newest + first_line);
        for (trigger, regex, lines) in &self.triggers {
            let seen: usize = self.lengths.iter().rev().take(*lines).sum();
            let start = self.text.len() - seen + 1;
            let span = [Some(self.text.len()), short_end]
                .into_iter()
                .flatten()
                .find_map(|end| {
                    // A match that lies wholly in older entries has been reported already.
                    let mut hits = regex.find_iter(&self.text[start..end]);
                    let hit = hits.find(|hit| start + hit.end() >= end.min(newest + 1))?;
                    Some(self.entry_start(start + hit.start())..end)
                });
            if let Some(span) = span {
                found(trigger, &self.text[span]);
            }
        }
    }

    fn push(&mut self, entry: &str) {
        while (self.lengths.len() >= self.capacity || self.text.len() > MAX_BYTES)
            && let Some(oldest) = self.lengths.pop_front()
        {
            self.text.drain(..oldest);
        }
        self.text.push('\n');
        self.text.push_str(entry);
        self.lengths.push_back(entry.len() + 1);
    }

    /// Where the entry begins that holds this offset. A line break belongs to the entry after it.
    fn entry_start(&self, offset: usize) -> usize {
        let mut line_break = self.text.len();
        for length in self.lengths.iter().rev() {
            line_break -= length;
            if line_break <= offset {
                break;
            }
        }
        line_break + 1
    }
}
