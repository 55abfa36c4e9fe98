//! What happens to each record, whatever its source: filters, rules, and the batch that results.

use std::{mem, time::Duration};

use crate::{
    host::Host,
    kernel::OwnershipCheck,
    matcher::Matcher,
    model::{
        excerpt::{Excerpt, LINES_AFTER},
        finding::Match,
        input::LogBatch,
        line_format::NO_MESSAGE,
        plan::Log,
        record::{Arrival, Cursor, Record},
    },
};

/// Once its matches take this many bytes, a batch is sent before another line is read.
const FULL_BATCH: usize = 192 << 10;

/// So many lines in a row that do not fit show a wrong format. Once one has fitted it takes more,
/// since a stack trace has no dates.
const MISFITS: u32 = 10;
const MISFITS_AFTER_A_FIT: u32 = 40;

pub struct Pipeline {
    log: Log,
    resumed: bool,
    matcher: Matcher,
    ownership: OwnershipCheck,
    batch: LogBatch,
    excerpt: Excerpt,
    /// How many more lines belong to the last match's evidence, and whether one has come since the last batch.
    awaited_lines: (usize, bool),
    /// The reader's place. The batch's lags behind it while the matcher holds an incident.
    reached: Option<Cursor>,
    taken: Option<Cursor>,
    /// Whether the matcher's last record was one that an earlier run accounted for.
    recalling: bool,
    records: u64,
    /// The bytes that the batch's matches take.
    weight: usize,
    /// The last record to be read, if there is one.
    last: Option<Cursor>,
    has_read_last: bool,
    /// How many lines in a row have not fitted the log's format, and how many it takes.
    misfits: (u32, u32),
    /// As of the last batch.
    told_misfit: Option<&'static str>,
}

impl Pipeline {
    pub fn new(log: &Log, resume: Option<Cursor>, host: &Host) -> Self {
        Self {
            log: log.clone(),
            resumed: resume.is_some(),
            matcher: Matcher::new(&log.triggers),
            ownership: OwnershipCheck::new(host.clone()),
            batch: LogBatch {
                cursor: resume,
                ..LogBatch::default()
            },
            excerpt: Excerpt::default(),
            awaited_lines: (0, false),
            reached: resume,
            taken: resume,
            recalling: false,
            records: 0,
            weight: 0,
            last: None,
            has_read_last: false,
            misfits: (0, MISFITS),
            told_misfit: None,
        }
    }

    /// Ends at the place that `other` has reached.
    pub fn up_to(self, other: &Self) -> Self {
        Self {
            last: other.reached,
            has_read_last: other.reached.is_none(),
            ..self
        }
    }

    pub fn has_read_last(&self) -> bool {
        self.has_read_last
    }

    pub fn has_room(&self) -> bool {
        self.weight < FULL_BATCH && !self.has_read_last
    }

    /// Whether a queue of such batches would take much memory.
    pub fn is_large(&self) -> bool {
        self.weight >= FULL_BATCH / 4
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    /// Takes on new settings. An incident that is half read ends under the old rules.
    pub fn update(&mut self, log: Log) {
        if log.triggers != self.log.triggers {
            self.flush();
            self.matcher = Matcher::new(&log.triggers);
        }
        self.log = log;
    }

    /// Runs the rules on a record that is new.
    pub fn feed(&mut self, record: &Record) {
        if self.recalling {
            self.flush();
            self.recalling = false;
        }
        self.records += 1;
        if self.admits(record) {
            self.keep_as_evidence(record);
            let first = self.batch.matches.len();
            if self.ownership.may_be_forged(record) {
                self.matcher.feed_forgeable(record, &mut self.batch.matches);
            } else {
                self.matcher.feed(record, &mut self.batch.matches);
            }
            let weight = |found: &Match| size_of::<Match>() + found.finding.message.len();
            self.weight += self.batch.matches[first..]
                .iter()
                .map(weight)
                .sum::<usize>();
        }
    }

    fn keep_as_evidence(&mut self, record: &Record) {
        if let Some(left) = self.awaited_lines.0.checked_sub(1) {
            self.awaited_lines = (left, true);
        } else if self.batch.matches.is_empty() && !self.awaited_lines.1 {
            self.excerpt.shorten();
        }
        self.excerpt.push(record);
    }

    /// Runs the rules on a record that may give events, and may neither raise nor clear.
    pub fn feed_untrusted(&mut self, record: &Record) {
        let first = self.batch.matches.len();
        self.feed(record);
        let found = self.batch.matches.split_off(first).into_iter();
        (self.batch.matches).extend(found.filter_map(|found| {
            let finding = found.finding.untrusted()?;
            Some(Match { finding, ..found })
        }));
    }

    /// Shows the rules a record that was reported before, since the next ones may build on it.
    pub fn recall(&mut self, record: &Record) {
        self.recalling = true;
        if self.admits(record) && !self.ownership.may_be_forged(record) {
            self.matcher.feed(record, &mut Vec::new());
        }
    }

    /// Notes where a restart should go on from.
    pub fn advance(&mut self, cursor: Cursor) {
        self.reached = Some(cursor);
        // The upper half of a file's mark differs between two readers.
        let place = |at: Cursor| (at.stream, at.position, at.mark & u64::from(u32::MAX));
        self.has_read_last |= self.last.map(place) == Some(place(cursor));
        if self.flush_after().is_none() {
            self.batch.cursor = self.reached;
        }
    }

    pub fn count_lost(&mut self, records: u64) {
        self.batch.lost = self.batch.lost.saturating_add(records);
    }

    pub fn note_fit(&mut self) {
        (self.misfits, self.batch.misfit) = ((0, MISFITS_AFTER_A_FIT), None);
    }

    pub fn count_dropped(&mut self, cause: &'static str) {
        self.batch.dropped += 1;
        let (count, needed) = &mut self.misfits;
        // A pattern for one program's lines can pass over any number of others.
        let has_known_a_fit = *needed == MISFITS_AFTER_A_FIT || self.resumed;
        *count = if cause == NO_MESSAGE && has_known_a_fit {
            0
        } else {
            count.saturating_add(1)
        };
        self.batch.misfit = (count >= needed).then_some(cause);
    }

    pub fn count_cut(&mut self, cut: bool) {
        self.batch.cut += u64::from(cut);
    }

    fn admits(&self, record: &Record) -> bool {
        let stale =
            matches!(record.position.arrival, Arrival::Backlog { age } if age > self.log.lookback);
        (!stale || self.log.older_raises || self.resumed)
            && record.position.time >= self.log.boot_delay
            && !self.log.skips(record.text)
    }

    /// Ends the incident that the matcher holds, if any.
    pub fn flush(&mut self) {
        if self.flush_after().is_some() {
            let mut held = Vec::new();
            self.matcher.flush(&mut held);
            if !self.recalling {
                self.batch.matches.append(&mut held);
            }
        }
        self.batch.cursor = self.reached;
    }

    pub fn end_backlog(&mut self) {
        self.flush();
        self.batch.caught_up = true;
    }

    pub fn is_caught_up(&self) -> bool {
        self.batch.caught_up
    }

    /// If the matcher holds an incident: after how much quiet it has printed all of its lines.
    pub fn flush_after(&self) -> Option<Duration> {
        self.matcher.flush_after()
    }

    /// How many new records there have been.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// Whether the next batch can move a condition, or adds to an incident's evidence.
    pub fn has_matches(&self) -> bool {
        !self.batch.matches.is_empty()
            || self.batch.misfit != self.told_misfit
            || self.awaited_lines.1
    }

    /// Whether the next batch would say anything that the last did not.
    pub fn has_news(&self) -> bool {
        let batch = &self.batch;
        self.has_matches()
            || batch.cursor != self.taken
            || (batch.lost, batch.cut, batch.dropped) != (0, 0, 0)
    }

    pub fn take(&mut self) -> LogBatch {
        let mut matches = mem::take(&mut self.batch.matches);
        for found in &mut matches {
            self.ownership.examine(found);
        }
        (self.taken, self.weight, self.told_misfit) = (self.batch.cursor, 0, self.batch.misfit);
        let has_evidence = mem::take(&mut self.awaited_lines.1) || !matches.is_empty();
        let excerpt = has_evidence.then(|| self.excerpt.clone().into());
        self.excerpt.shorten();
        if !matches.is_empty() {
            self.awaited_lines.0 = LINES_AFTER;
        }
        LogBatch {
            log: self.log.name.clone(),
            matches,
            excerpt,
            cursor: self.batch.cursor,
            lost: mem::take(&mut self.batch.lost),
            cut: mem::take(&mut self.batch.cut),
            dropped: mem::take(&mut self.batch.dropped),
            misfit: self.batch.misfit,
            caught_up: self.batch.caught_up,
            ..LogBatch::default()
        }
    }
}
