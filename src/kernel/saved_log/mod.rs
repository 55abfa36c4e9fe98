//! Reads a saved kernel log, as `/dev/kmsg`, `dmesg`, `journalctl`, a syslog daemon or a console gave it.

mod entries;
mod prefix;

use std::{
    io::{self, BufRead, BufReader, Read},
    time::Duration,
};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

pub use self::prefix::Form;
use self::{
    entries::{Entries, Entry},
    prefix::{Prefixes, Split},
};
use crate::{
    kernel::kmsg,
    model::record::{Arrival, Cursor, LogPosition, MAX_LINE, Record},
};

/// A clock that steps back by more than this has begun anew, as it does at a boot.
const RESTART: Duration = Duration::from_mins(1);
/// How much later than the last record the first one of a new clock counts.
const RESTART_GAP: Duration = Duration::from_hours(1);

/// Such as the command that was typed, and journalctl's own first line.
const HEADER_LINES: u64 = 4;

pub struct SavedLog<R> {
    input: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    prefixes: Prefixes,
    /// For a log that has an entry in several fields.
    entries: Option<Entries>,
    bytes: Vec<u8>,
    line: String,
    /// The text, with its backslashes escaped as the kernel's records have them.
    escaped: String,
    /// The length of the last of the kernel's prefixes. A record's further lines are indented by it.
    prefix_length: Option<usize>,
    records: u64,
    cut: u64,
    /// The last time in the log, and what is added to it for the restarts of its clock.
    stamp: Duration,
    offset: Duration,
}

pub struct SavedLine<'a> {
    /// As it stands.
    pub whole: &'a str,
    /// It counts as live, and its cursor's position is its number.
    pub record: Record<'a>,
    pub form: Form,
}

impl<R: Read> SavedLog<R> {
    pub fn new(input: R) -> Self {
        let decoded = DecodeReaderBytesBuilder::new()
            .encoding(Some(encoding_rs::UTF_8))
            .bom_override(true)
            .strip_bom(true)
            .build(input);
        Self {
            input: BufReader::new(decoded),
            prefixes: Prefixes::new(),
            entries: None,
            bytes: Vec::new(),
            line: String::new(),
            escaped: String::new(),
            prefix_length: None,
            records: 0,
            cut: 0,
            stamp: Duration::ZERO,
            offset: Duration::ZERO,
        }
    }

    #[cfg(test)]
    pub fn next_record(&mut self) -> io::Result<Option<Record<'_>>> {
        Ok(self.next_line()?.map(|line| line.record))
    }

    pub fn next_line(&mut self) -> io::Result<Option<SavedLine<'_>>> {
        self.line.clear();
        let has_line = self.append_line()?;
        if self.entries.is_none() && self.prefix_length.is_none() && self.records < HEADER_LINES {
            self.entries = Entries::beginning_with(&self.line);
        }
        let split = if self.entries.is_some() {
            let Some(entry) = self.next_entry(has_line)? else {
                return Ok(None);
            };
            self.line = entry.message;
            let form = if entry.is_another_programs {
                Form::Other
            } else {
                Form::Kernel
            };
            Split {
                start: 0,
                time: entry.time,
                form,
            }
        } else if !has_line {
            return Ok(None);
        } else if parse_kmsg(&self.line).is_some() {
            return self.next_kmsg();
        } else {
            self.split()
        };
        let position = self.position(split.time);
        // No rule for the kernel's log may take another program's entry for the kernel's.
        let is_foreign = self.entries.is_some() && split.form == Form::Other;
        let mut text = if is_foreign {
            ""
        } else {
            &self.line[split.start..]
        };
        if text.contains('\\') {
            self.escaped = text.replace('\\', r"\x5c");
            text = &self.escaped;
        }
        let record = Record {
            text,
            fields: "",
            is_fragment: false,
            is_error: false,
            position,
        };
        Ok(Some(SavedLine {
            whole: &self.line,
            record,
            form: split.form,
        }))
    }

    /// How many lines were longer than [`MAX_LINE`].
    pub fn cut(&self) -> u64 {
        self.cut
    }

    fn next_kmsg(&mut self) -> io::Result<Option<SavedLine<'_>>> {
        while self.line.len() < MAX_LINE && self.input.fill_buf()?.starts_with(b" ") {
            self.line.push('\n');
            self.append_line()?;
        }
        let position = self.position(parse_kmsg(&self.line).map(|it| it.position.time));
        Ok(parse_kmsg(&self.line).map(|record| SavedLine {
            whole: &self.line,
            record: Record { position, ..record },
            form: Form::Kernel,
        }))
    }

    fn next_entry(&mut self, mut has_line: bool) -> io::Result<Option<Entry>> {
        while let Some(entries) = &mut self.entries {
            if !has_line {
                return Ok(entries.finish());
            }
            // An export's zero bytes are not in the line as it is shown.
            let raw = String::from_utf8_lossy(&self.bytes);
            let line = if raw.contains('\0') {
                raw.trim_end_matches('\n')
            } else {
                &self.line
            };
            if let Some(entry) = entries.feed(line) {
                return Ok(Some(entry));
            }
            self.line.clear();
            has_line = self.append_line()?;
        }
        Ok(None)
    }

    /// A pod can get a line break into a record, so what follows one must not pass for a record.
    fn split(&mut self) -> Split {
        let indent = self
            .line
            .bytes()
            .take_while(|it| matches!(it, b' ' | b'>'))
            .count();
        if self.prefix_length.is_some_and(|length| indent >= length) {
            return Split {
                start: 0,
                time: None,
                form: Form::Other,
            };
        }
        let split = self.prefixes.split(&self.line);
        if split.form == Form::Kernel {
            self.prefix_length = Some(split.start);
        }
        split
    }

    fn position(&mut self, stamp: Option<Duration>) -> LogPosition {
        let stamp = stamp.unwrap_or(self.stamp);
        if self.stamp.saturating_sub(stamp) > RESTART {
            let step = self.stamp.saturating_sub(stamp).saturating_add(RESTART_GAP);
            self.offset = self.offset.saturating_add(step);
        }
        self.stamp = stamp;
        self.records += 1;
        LogPosition {
            cursor: Cursor {
                position: self.records,
                ..Cursor::default()
            },
            time: stamp.saturating_add(self.offset),
            arrival: Arrival::Live,
        }
    }

    fn append_line(&mut self) -> io::Result<bool> {
        self.bytes.clear();
        let mut limited = (&mut self.input).take((MAX_LINE + "\r\n".len()) as u64);
        if limited.read_until(b'\n', &mut self.bytes)? == 0 {
            return Ok(false);
        }
        if self.bytes.len() > MAX_LINE && !self.bytes.ends_with(b"\n") {
            self.input.skip_until(b'\n')?;
        }
        // The reader gives UTF-8, so only the cut of a long line can leave half a character.
        let line = self
            .bytes
            .utf8_chunks()
            .next()
            .map_or("", |whole| whole.valid());
        let line = anstream::adapter::strip_str(line).to_string();
        // A web page keeps a log's spaces by making them no-break spaces.
        let line = line.replace('\u{a0}', " ");
        // A serial console can put its CR on either side of the LF.
        let line = line.trim_matches(['\r', '\n']);
        self.cut += u64::from(self.bytes.trim_ascii_end().len() > MAX_LINE);
        self.line
            .push_str(&line[..line.floor_char_boundary(MAX_LINE)]);
        Ok(true)
    }
}

fn parse_kmsg(record: &str) -> Option<Record<'_>> {
    kmsg::parse(record, |_| Arrival::Live)
}
