//! The kernel log: `/dev/kmsg`, or a pipe or regular file of its records.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::{
        fd::AsFd,
        unix::fs::{FileTypeExt, MetadataExt},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use nix::{
    fcntl::{FcntlArg, fcntl},
    sys::stat::makedev,
};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Progress, RECORDS_PER_READ, Source, Wait, cannot_read,
    lines::{Framing, Line, Lines, READ_SIZE},
    pipeline::Pipeline,
    tail::{OpenFile, Tail},
};
use crate::{
    host::{self, Host},
    kernel::kmsg,
    model::record::{Arrival, Cursor, Record},
};

const KMSG_DEVICE: u64 = makedev(1, 11);
/// Room for what a pipe's writer sends during a pause. By default a packet pipe holds 16 records.
const PIPE_SIZE: i32 = 1 << 20;

pub struct KernelLog {
    host: Host,
    path: PathBuf,
    input: Option<Input>,
    sequence: Sequence,
}

enum Input {
    Device(Stream<File>),
    Pipe(Stream<File>),
    File(Box<Tail>),
}

impl KernelLog {
    pub fn new(host: &Host, path: &Path, resume: Option<Cursor>) -> Self {
        Self {
            host: host.clone(),
            path: path.to_owned(),
            input: None,
            sequence: Sequence {
                last: resume,
                replay: Replay::Over,
            },
        }
    }

    fn open(&mut self, caught_up: bool) -> io::Result<Input> {
        let metadata = fs::metadata(&self.path)?;
        let kind = metadata.file_type();
        if kind.is_char_device() {
            if metadata.rdev() != KMSG_DEVICE {
                return Err(io::Error::other("not the kernel's log device"));
            }
            self.sequence.replay = Replay::Ordered;
            return Ok(Input::Device(Stream::new(host::open(&self.path)?)));
        }
        if kind.is_fifo() {
            // A pipe gives nothing twice, but its writer may start again when the agent does.
            self.sequence.replay = if caught_up {
                Replay::Over
            } else {
                Replay::Ordered
            };
            return Ok(Input::Pipe(Stream::new(open_pipe(&self.path)?)));
        }
        let mut file = OpenFile::open(&self.path, Framing::KernelRecords)?;
        self.sequence.replay = Replay::Over;
        while let Some(line) = file.next_line()?.filter(|_| self.sequence.last.is_some()) {
            let cursor = parse(&line.text(), false).map(|record| record.position.cursor);
            if cursor == self.sequence.last {
                self.sequence.replay = Replay::UntilLast;
                break;
            }
        }
        file.seek(0);
        Ok(Input::File(Box::new(Tail::new(
            &self.host,
            Framing::KernelRecords,
            Some(file),
        ))))
    }
}

fn open_pipe(path: &Path) -> io::Result<File> {
    let pipe = host::open(path)?;
    if !pipe.metadata()?.file_type().is_fifo() {
        return Err(io::Error::other("no longer a pipe"));
    }
    // Without the room, a fast writer merely waits.
    let _ = fcntl(&pipe, FcntlArg::F_SETPIPE_SZ(PIPE_SIZE));
    Ok(pipe)
}

impl Source for KernelLog {
    fn read(&mut self, pipeline: &mut Pipeline) -> io::Result<Progress> {
        let input = match self.input.take() {
            Some(input) => Ok(input),
            None => self.open(pipeline.is_caught_up()),
        };
        let input = self
            .input
            .insert(input.map_err(|error| cannot_read(&self.path, &error))?);
        let mut each = |line: &Line| {
            self.sequence.accept(line, pipeline);
            pipeline.has_room()
        };
        let progress = match input {
            Input::File(tail) => Ok(tail.read(&self.path, &mut |line, _| each(line))?),
            Input::Device(stream) => stream.read(&mut each),
            Input::Pipe(stream) => stream.read(&mut each).and_then(|progress| {
                if stream.input.ended {
                    // The old descriptor would poll as hung up for ever. A new one waits for
                    // the next writer, and the pipe is never without a reader.
                    stream.input.reader = open_pipe(&self.path)?;
                }
                Ok(progress)
            }),
        };
        match progress {
            Ok(Progress::More) => {}
            Ok(Progress::End) => self.sequence.replay = Replay::Over,
            Err(_) => self.input = None,
        }
        progress.map_err(|error| cannot_read(&self.path, &error))
    }

    fn how_to_wait(&self) -> Wait<'_> {
        let stream = match &self.input {
            Some(Input::File(tail)) => return tail.how_to_wait(),
            Some(Input::Device(stream) | Input::Pipe(stream)) => Some(&stream.input),
            None => None,
        };
        Wait {
            input: stream.map(|stream| stream.reader.as_fd()),
            // A pipe that has no writer may be replaced by another.
            timeout: stream
                .filter(|stream| stream.ended)
                .map(|_| Duration::from_secs(2)),
            pause: Duration::from_millis(2),
        }
    }
}

/// The device or a pipe.
struct Stream<R> {
    input: Available<R>,
    lines: Lines,
}

impl<R: Read> Stream<R> {
    fn new(reader: R) -> Self {
        Self {
            input: Available {
                reader,
                dry: false,
                ended: false,
            },
            lines: Lines::new(Framing::KernelRecords, 0),
        }
    }

    fn read(&mut self, each: &mut impl FnMut(&Line) -> bool) -> io::Result<Progress> {
        (self.input.dry, self.input.ended) = (false, false);
        for _ in 0..RECORDS_PER_READ {
            match self.lines.next(&mut self.input)? {
                Some(line) if each(&line) => {}
                Some(_) => break,
                None => return Ok(Progress::End),
            }
        }
        Ok(Progress::More)
    }
}

/// What a non-blocking reader has to give right now.
struct Available<R> {
    reader: R,
    dry: bool,
    ended: bool,
}

impl<R: Read> Read for Available<R> {
    /// Gathers records, which come one a read. A writer that waits for room is then woken once for
    /// them all, and not for each.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while !self.dry && (filled == 0 || buffer.len() - filled >= READ_SIZE) {
            match self.reader.read(&mut buffer[filled..]) {
                Ok(0) => (self.dry, self.ended) = (true, true),
                Ok(length) => filled += length,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.dry = true,
                // The ring has overtaken us. The next record's number tells by how much.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                Err(error) if filled == 0 => return Err(error),
                // What has been read goes first. An error that lasts comes again.
                Err(_) => break,
            }
        }
        Ok(filled)
    }
}

/// Tells new records from those read before, and counts the gaps between them.
struct Sequence {
    last: Option<Cursor>,
    replay: Replay,
}

/// Which of the coming records have been accounted for already.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Replay {
    Over,
    /// Those that are numbered up to the last.
    Ordered,
    /// All until the last comes again, as it is known to. A file's numbers can be in any order.
    UntilLast,
}

impl Sequence {
    fn accept(&mut self, line: &Line, pipeline: &mut Pipeline) {
        let text = line.text();
        let Some(record) = parse(&text, pipeline.is_caught_up()) else {
            let is_record = !text.is_empty() && !text.starts_with(' ');
            pipeline.count_lost(u64::from(is_record && self.replay != Replay::UntilLast));
            return;
        };
        let cursor = record.position.cursor;
        if let Some(last) = self.last {
            let seen = match self.replay {
                Replay::Over => false,
                Replay::Ordered => cursor.position <= last.position,
                Replay::UntilLast => true,
            };
            if !seen || cursor == last {
                self.replay = Replay::Over;
            }
            if seen {
                return pipeline.recall(&record);
            }
            pipeline.count_lost(
                cursor
                    .position
                    .saturating_sub(last.position)
                    .saturating_sub(1),
            );
        }
        self.last = Some(cursor);
        pipeline.count_cut(line.cut);
        pipeline.feed(&record);
        pipeline.advance(cursor);
    }
}

fn parse(text: &str, live: bool) -> Option<Record<'_>> {
    let mut record = kmsg::parse(text, |time| {
        if live {
            return Arrival::Live;
        }
        let age = host::uptime().saturating_sub(time);
        Arrival::Backlog { age }
    })?;
    // Only the kernel can be relied on to give each record a number of its own.
    record.position.cursor.stream = xxh3_64(record.text.as_bytes());
    Some(record)
}

#[cfg(test)]
mod tests;
