//! The journal as a log for rules.

use std::{fmt::Write, io, mem, time::Duration};

use super::{Entry, Position, Reader};
use crate::{
    host::{self, Host, inotify::Subscription},
    logs::{Progress, RECORDS_PER_READ, Source, Wait, pipeline::Pipeline, tail},
    model::{
        plan::{JournalFilter, Place},
        record::{Arrival, Cursor, LogPosition, Record},
    },
};

/// How many microseconds before a saved cursor the rules are shown again, as context.
const CONTEXT: u64 = 10_000_000;

pub struct JournalLog {
    reader: Reader,
    filter: JournalFilter,
    /// Tells the cursors of different boots apart.
    stream: u64,
    resume: Option<Position>,
    changes: Subscription,
    watched: bool,
    /// Whether entries of the last refresh are left.
    reading: bool,
}

impl JournalLog {
    pub fn new(
        host: &Host,
        folder: Option<&Place>,
        filter: &JournalFilter,
        resume: Option<Cursor>,
    ) -> Self {
        let mut reader = Reader::new(host, folder, filter);
        let stream = reader.query.boot.map_or(0, |boot| (boot >> 64) as u64);
        let resume = resume
            .filter(|saved| saved.stream == stream)
            .map(|saved| Position {
                time: saved.position,
                ordinal: saved.mark,
            });
        reader.query.from = resume.map_or(0, |saved| saved.time.saturating_sub(CONTEXT));
        Self {
            reader,
            filter: filter.clone(),
            stream,
            resume,
            changes: Subscription::new(host),
            watched: false,
            reading: false,
        }
    }

    fn refresh(&mut self) -> io::Result<()> {
        self.changes.clear();
        let before = self.reader.folders.clone();
        let refreshed = self.reader.refresh();
        // A change in a folder that was not yet watched has gone unheard.
        self.watched = self.changes.watch(&self.reader.folders) && before == self.reader.folders;
        refreshed
    }

    fn feed(&self, position: Position, entry: &Entry, pipeline: &mut Pipeline) {
        let (message, cut) = entry.message_bytes();
        let is_kernels = self.filter == JournalFilter::Kernel;
        let (text, fields) = if is_kernels {
            (escape_as_the_kernel_does(message), kernel_fields(entry))
        } else {
            (entry.message(), String::new())
        };
        let cursor = Cursor {
            stream: self.stream,
            position: position.time,
            mark: position.ordinal,
        };
        // journald receives the kernel's first records long after they were logged.
        let logged = entry
            .field("_SOURCE_MONOTONIC_TIMESTAMP")
            .and_then(|micros| micros.parse().ok());
        let time = logged
            .filter(|_| is_kernels)
            .map_or(entry.uptime, Duration::from_micros);
        let arrival = if pipeline.is_caught_up() {
            Arrival::Live
        } else {
            Arrival::Backlog {
                age: self.age(entry),
            }
        };
        let record = Record {
            text: &text,
            fields: &fields,
            is_fragment: false,
            is_error: is_kernels && entry.field("PRIORITY") == Some("3"),
            position: LogPosition {
                cursor,
                time,
                arrival,
            },
        };
        if Some(position) <= self.resume {
            pipeline.recall(&record);
        } else {
            pipeline.count_cut(cut);
            // Any process may claim an identifier.
            if matches!(self.filter, JournalFilter::Identifier(_)) && !entry.is_from_the_node() {
                pipeline.feed_untrusted(&record);
            } else {
                pipeline.feed(&record);
            }
            pipeline.advance(cursor);
        }
    }

    fn age(&self, entry: &Entry) -> Duration {
        let now = host::now();
        if self.reader.query.boot.is_some() {
            now.uptime.saturating_sub(entry.uptime)
        } else {
            now.wall
                .duration_since(entry.wall)
                .try_into()
                .unwrap_or_default()
        }
    }
}

impl Source for JournalLog {
    fn read(&mut self, pipeline: &mut Pipeline) -> io::Result<Progress> {
        if !self.reading {
            self.refresh()?;
            self.reading = true;
        }
        for _ in 0..RECORDS_PER_READ {
            let Some((position, entry)) = self.reader.next_known() else {
                pipeline.count_lost(mem::take(&mut self.reader.lost));
                (self.reading, self.resume, self.reader.query.from) = (false, None, 0);
                return Ok(Progress::End);
            };
            self.feed(position, &entry, pipeline);
            if !pipeline.has_room() {
                break;
            }
        }
        Ok(Progress::More)
    }

    fn how_to_wait(&self) -> Wait<'_> {
        tail::how_to_wait(&self.changes, self.watched)
    }
}

/// journald undoes the escapes by which a process's name cannot forge a line.
fn escape_as_the_kernel_does(message: &[u8]) -> String {
    let mut text = String::with_capacity(message.len());
    for byte in message {
        if (b' '..=b'~').contains(byte) && *byte != b'\\' {
            text.push(char::from(*byte));
        } else {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// The record's continuation lines, as the kernel wrote them.
fn kernel_fields(entry: &Entry) -> String {
    let lines = [
        ("SUBSYSTEM", "_KERNEL_SUBSYSTEM"),
        ("DEVICE", "_KERNEL_DEVICE"),
    ]
    .into_iter()
    .filter_map(|(name, field)| Some(format!(" {name}={}", entry.field(field)?)));
    lines.collect::<Vec<_>>().join("\n")
}
