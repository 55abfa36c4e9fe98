//! A log file of the node: where to begin in it, and how its lines become records.

use std::{
    io,
    path::Path,
    time::{Duration, Instant, SystemTime},
};

use jiff::tz::TimeZone;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Progress, Source, Wait, cannot_read,
    lines::{Framing, Line},
    pipeline::Pipeline,
    rotated::Neighbours,
    tail::{OpenFile, Origin, Tail},
};
use crate::{
    host::{self, Host},
    model::{
        line_format::NO_MESSAGE,
        plan::Place,
        record::{Arrival, Cursor, LogPosition, MAX_LINE, Record},
        text::one_line,
        time::between,
    },
};

const WARNING_INTERVAL: Duration = Duration::from_mins(1);

pub struct LogFile {
    host: Host,
    place: Place,
    resume: Option<Cursor>,
    /// Absent until the file has been opened or found to be missing.
    tail: Option<Tail>,
    dating: Dating,
}

impl LogFile {
    pub fn new(host: &Host, place: &Place, resume: Option<Cursor>) -> Self {
        Self {
            host: host.clone(),
            place: place.clone(),
            resume,
            tail: None,
            dating: Dating::default(),
        }
    }

    /// Opens what is there at the start, at the first line that is to be reported.
    fn open_first(&mut self, path: &Path, pipeline: &mut Pipeline) -> io::Result<Tail> {
        let mut current = match open_backlog(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            opened => Some(opened?),
        };
        let mut rotated = Vec::new();
        if let Some(saved) = self.resume {
            let same = current
                .as_mut()
                .filter(|it| it.origin.inode == saved.stream);
            if !same.map_or(Ok(false), |file| resume_after(file, saved))? {
                rotated = open_rotated(path, saved, pipeline);
            }
            let unread =
                (rotated.iter().chain(&current)).filter(|file| file.origin.backlog_end > 0);
            let written = unread.filter_map(|file| file.metadata().ok()?.modified().ok());
            self.dating.backlog_age = written.max().map(age).unwrap_or_default();
        } else if let Some(file) = &mut current {
            let created = file.metadata()?.created().ok().map(age);
            match created.filter(|age| *age <= host::uptime()) {
                Some(age) => self.dating.backlog_age = age,
                None if pipeline.log().format.is_some() => {}
                None => pipeline.advance(skip_backlog(file)?),
            }
        }
        Ok(Tail::new(&self.host, Framing::Lines, current).after(rotated))
    }
}

/// Opens a file, all of whose lines are backlog.
fn open_backlog(path: &Path) -> io::Result<OpenFile> {
    let mut file = OpenFile::open(path, Framing::Lines)?;
    file.origin.backlog_end = file.metadata()?.len();
    // The same lines get the same cursors in every run, so that their events are not doubled.
    file.origin.generation = 0;
    Ok(file)
}

/// The rest of the file that held the saved line, and the later rotations. A file that is gone or
/// packed counts as one lost record, since nothing tells how many it had.
fn open_rotated(path: &Path, saved: Cursor, pipeline: &mut Pipeline) -> Vec<OpenFile> {
    let neighbours = Neighbours::of(path);
    let mut candidates = neighbours.candidates(saved.stream, !is_before_all_lines(saved));
    let found = candidates.find_map(|neighbour| {
        let mut file = open_backlog(&neighbour.path).ok()?;
        let stream = file.origin.inode;
        let has_line = resume_after(&mut file, Cursor { stream, ..saved }).ok()?;
        has_line.then_some((neighbour, file))
    });
    let Some((neighbour, file)) = found else {
        pipeline.count_lost(1);
        return Vec::new();
    };
    let mut files = vec![file];
    for (later, is_plain) in neighbours.after(neighbour) {
        match open_backlog(&later.path).ok().filter(|_| is_plain) {
            Some(file) => files.push(file),
            None => pipeline.count_lost(1),
        }
    }
    files
}

fn is_before_all_lines(saved: Cursor) -> bool {
    saved.position == 0 && saved.mark & u64::from(u32::MAX) == xxh3_64(b"") >> 32
}

fn age(moment: SystemTime) -> Duration {
    moment.elapsed().unwrap_or_default()
}

/// The mark holds the generation and a hash of the line, by which a saved cursor is checked.
fn cursor(origin: Origin, offset: u64, line: &[u8]) -> Cursor {
    Cursor {
        stream: origin.inode,
        position: offset,
        mark: u64::from(origin.generation) << 32 | xxh3_64(line) >> 32,
    }
}

/// Moves past the saved line if the file still has it, and else to the start.
fn resume_after(file: &mut OpenFile, saved: Cursor) -> io::Result<bool> {
    file.origin.generation = (saved.mark >> 32) as u32;
    let origin = file.origin;
    file.seek(saved.position.min(origin.backlog_end));
    if is_before_all_lines(saved) {
        return Ok(true);
    }
    let line = file.next_line()?;
    let intact = line.is_some_and(|line| cursor(origin, line.offset, line.bytes) == saved);
    if !intact {
        file.seek(0);
        file.origin.generation = origin.generation.wrapping_add(1);
    }
    Ok(intact)
}

/// Moves past the last whole line, and returns its cursor.
fn skip_backlog(file: &mut OpenFile) -> io::Result<Cursor> {
    let origin = file.origin;
    let mut last = cursor(origin, 0, b"");
    file.seek(origin.backlog_end.saturating_sub(2 * MAX_LINE as u64));
    while let Some(line) = file.next_line()? {
        if line.offset + line.bytes.len() as u64 >= origin.backlog_end {
            let offset = line.offset;
            file.seek(offset);
            break;
        }
        last = cursor(origin, line.offset, line.bytes);
    }
    // A line that is still being written arrives live.
    file.origin.backlog_end = 0;
    Ok(last)
}

impl Source for LogFile {
    fn read(&mut self, pipeline: &mut Pipeline) -> io::Result<Progress> {
        let path = self
            .host
            .locate(&self.place)
            .map_err(|error| cannot_read(self.place.path(), &error))?;
        let tail = if let Some(tail) = self.tail.take() {
            tail
        } else {
            (self.open_first(&path, pipeline)).map_err(|error| cannot_read(&path, &error))?
        };
        let tail = self.tail.insert(tail);
        let progress = tail.read(&path, &mut |line, origin| {
            let cursor = cursor(origin, line.offset, line.bytes);
            self.dating
                .feed(line, cursor, line.offset < origin.backlog_end, pipeline);
            // A late line of a renamed file must not take the cursor back from its successor.
            if !origin.superseded {
                pipeline.advance(cursor);
            }
            pipeline.has_room()
        });
        // An empty file needs a cursor too, or its first lines could not be told from old ones.
        if let Some(origin) = tail.lone_unread_file() {
            pipeline.advance(cursor(origin, 0, b""));
        }
        progress
    }

    fn how_to_wait(&self) -> Wait<'_> {
        self.tail
            .as_ref()
            .map(Tail::how_to_wait)
            .unwrap_or_default()
    }
}

/// Gives lines their time.
#[derive(Default)]
struct Dating {
    /// The age of backlog that has no dates.
    backlog_age: Duration,
    zone: Option<TimeZone>,
    last_warning: Option<Instant>,
}

impl Dating {
    fn feed(&mut self, line: &Line, cursor: Cursor, backlog: bool, pipeline: &mut Pipeline) {
        let text = line.text();
        if pipeline.log().skips(&text) {
            return;
        }
        let now = host::now();
        let (mut message, mut age) = (&*text, self.backlog_age);
        if let Some(format) = &pipeline.log().format {
            let zone = self.zone.get_or_insert_with(TimeZone::system);
            match format.read(&text, now.wall, zone) {
                Ok((date, text)) => {
                    message = text;
                    age = between(date, now.wall);
                }
                Err(NO_MESSAGE) if format.is_filter() => return pipeline.note_fit(),
                Err(cause) => {
                    pipeline.count_dropped(cause);
                    return self.warn(&pipeline.log().name, &text, cause);
                }
            }
            pipeline.note_fit();
            if backlog && age > now.uptime {
                return;
            }
        }
        let (time, arrival) = if backlog {
            (now.uptime.saturating_sub(age), Arrival::Backlog { age })
        } else {
            (now.uptime, Arrival::Live)
        };
        pipeline.count_cut(line.cut);
        pipeline.feed(&Record {
            text: message,
            fields: "",
            is_fragment: false,
            is_error: false,
            position: LogPosition {
                cursor,
                time,
                arrival,
            },
        });
    }

    fn warn(&mut self, log: &str, line: &str, cause: &str) {
        if self
            .last_warning
            .is_none_or(|at| at.elapsed() >= WARNING_INTERVAL)
        {
            self.last_warning = Some(Instant::now());
            tracing::warn!(log, line = one_line(line), "dropping lines: {cause}");
        }
    }
}

#[cfg(test)]
mod tests;
