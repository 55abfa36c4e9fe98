//! Reads a saved kernel log, as `/dev/kmsg`, `dmesg`, `journalctl -k` or a syslog daemon wrote it.

use std::{
    io::{self, BufRead, BufReader, Read},
    time::Duration,
};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use jiff::civil::DateTime;
use regex::{Captures, Regex};

use crate::{
    kernel::kmsg,
    model::record::{Arrival, Cursor, LogPosition, MAX_LINE, Record},
};

/// What tools put before a record's text.
const PREFIX: &str = r"(?x)^
    (?: <[0-9]+> | [a-z0-9]+\ *:[a-z]+\ *:\  )?                          # dmesg -r, -x
    (?: \[\ *(?<seconds>[0-9]+\.[0-9]+)(?:\ <[0-9.\ ]+>)?\]              # dmesg, short-monotonic
        (?:\[\ *[CT][0-9]+\])?\ ?
      | \[[^\]\ ]+\ (?<ctime>[^\]\ ]+\ +[0-9]+\ [0-9:]{8})\ [0-9]{4}\]\ ? # dmesg -T
      | \[(?:\ *\+[0-9.]+|[A-Z][a-z]{2}[0-9\ ]+:[0-9]{2})\]\ ?           # dmesg -H
      | (?<comma>[0-9-]{10}T[0-9:]{8},[0-9]+)[+-][0-9:]+\ ?              # dmesg --time-format iso
      | (?<logger>
            (?<iso>[0-9-]{10}T[0-9:.]{8,})(?:Z|[+-][0-9:]+)
          | [A-Za-z]{3}\ (?<full>[0-9-]{10}\ [0-9:]{8})\ [^\ ]+
          | (?<syslog>[^\ ]+\ +[0-9]{1,2}\ [0-9]{2}:[0-9:.]{5,})
        )\ 
    )?
    (?<kernel> (?:[^\ ]+\ )?kernel:\ (?:\[\ *[0-9]+\.[0-9]+\]\ )? )?";

/// A clock that steps back by more than this has begun anew, as it does at a boot.
const RESTART: Duration = Duration::from_mins(1);
/// How much later than the last record the first one of a new clock counts.
const RESTART_GAP: Duration = Duration::from_hours(1);

pub struct SavedLog<R> {
    input: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    prefix: Regex,
    bytes: Vec<u8>,
    record: String,
    records: u64,
    cut: u64,
    /// The last time in the log, and what is added to it for the restarts of its clock.
    stamp: Duration,
    offset: Duration,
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
            prefix: Regex::new(PREFIX).expect("a constant pattern"),
            bytes: Vec::new(),
            record: String::new(),
            records: 0,
            cut: 0,
            stamp: Duration::ZERO,
            offset: Duration::ZERO,
        }
    }

    #[cfg(test)]
    pub fn next_record(&mut self) -> io::Result<Option<Record<'_>>> {
        Ok(self.next_line()?.map(|(_, record)| record))
    }

    /// The next line as it stands, and its record. All count as live, and a cursor's position is
    /// the record's number.
    pub fn next_line(&mut self) -> io::Result<Option<(&str, Record<'_>)>> {
        self.record.clear();
        if !self.append_line()? {
            return Ok(None);
        }
        if parse_kmsg(&self.record).is_some() {
            while self.record.len() < MAX_LINE && self.input.fill_buf()?.starts_with(b" ") {
                self.record.push('\n');
                self.append_line()?;
            }
        }
        let parsed = parse_kmsg(&self.record);
        let (text, fields, stamp) = if let Some(record) = parsed {
            (record.text, record.fields, Some(record.position.time))
        } else {
            let (text, stamp) = strip_prefix(&self.prefix, &self.record);
            (text, "", stamp)
        };
        let stamp = stamp.unwrap_or(self.stamp);
        if self.stamp.saturating_sub(stamp) > RESTART {
            let step = self.stamp.saturating_sub(stamp).saturating_add(RESTART_GAP);
            self.offset = self.offset.saturating_add(step);
        }
        self.stamp = stamp;
        self.records += 1;
        let position = LogPosition {
            cursor: Cursor {
                position: self.records,
                ..Cursor::default()
            },
            time: stamp.saturating_add(self.offset),
            arrival: Arrival::Live,
        };
        let record = Record {
            text,
            fields,
            is_fragment: parsed.is_some_and(|record| record.is_fragment),
            position,
        };
        Ok(Some((&self.record, record)))
    }

    /// How many lines were longer than [`MAX_LINE`].
    pub fn cut(&self) -> u64 {
        self.cut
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
        let line = line.trim_end_matches(['\r', '\n']);
        self.cut += u64::from(self.bytes.trim_ascii_end().len() > MAX_LINE);
        self.record
            .push_str(&line[..line.floor_char_boundary(MAX_LINE)]);
        Ok(true)
    }
}

fn parse_kmsg(record: &str) -> Option<Record<'_>> {
    kmsg::parse(record, |_| Arrival::Live)
}

/// A line's text and time. Another program's line in a system log is kept whole.
fn strip_prefix<'a>(prefix: &Regex, line: &'a str) -> (&'a str, Option<Duration>) {
    let Some(groups) = prefix.captures(line) else {
        return (line, None);
    };
    let end = match (groups.name("kernel"), groups.name("logger")) {
        (None, Some(_)) => 0,
        // Only a logger adds the word, and it adds a time too.
        (Some(kernel), None) if groups.name("seconds").is_none() => kernel.start(),
        _ => groups.get_match().end(),
    };
    (&line[end..], time(&groups))
}

fn time(groups: &Captures) -> Option<Duration> {
    let group = |names: &[&str]| Some(names.iter().find_map(|name| groups.name(name))?.as_str());
    if let Some(seconds) = group(&["seconds"]) {
        return Duration::try_from_secs_f64(seconds.parse().ok()?).ok();
    }
    let moment: DateTime = match group(&["comma", "iso", "full"]) {
        Some(iso) => iso.parse().ok()?,
        None => without_year(group(&["ctime", "syslog"])?)?,
    };
    moment.duration_since(DateTime::ZERO).try_into().ok()
}

/// Reads `Mar  3 10:00:00`. A month in another language counts as January, so that times still
/// compare within it.
fn without_year(text: &str) -> Option<DateTime> {
    // In a common year, so that no day is missing between the 28th of February and March.
    let parse =
        |text: &str| DateTime::strptime("%Y %b %e %H:%M:%S%.f", format!("2001 {text}")).ok();
    parse(&text.replace("Feb 29", "Mar 1"))
        .or_else(|| parse(&format!("Jan {}", text.split_once(' ')?.1)))
}
