//! Reads the kernel log, the journal and log files, and runs their rules.

mod file;
mod follower;
pub mod journal;
mod kernel;
mod lines;
mod pipeline;
mod review;
mod rotated;
mod tail;
#[cfg(test)]
mod testing;
mod watchdog;

use std::{io, os::fd::BorrowedFd, path::Path, time::Duration};

pub use follower::Follower;
use pipeline::Pipeline;

use crate::{
    host::Host,
    model::{
        input::LogBatch,
        plan::{Log, LogSource},
        record::Cursor,
    },
};

/// The most records in one read, which bounds the wait for a reload or a stop.
const RECORDS_PER_READ: usize = 256;

/// A log that is opened on its first read and keeps its place through errors.
trait Source: Send {
    /// Feeds the next few records to the pipeline. It never waits for more.
    fn read(&mut self, pipeline: &mut Pipeline) -> io::Result<Progress>;

    fn how_to_wait(&self) -> Wait<'_>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Progress {
    More,
    End,
}

/// How to wait for more of a log.
#[derive(Default)]
struct Wait<'a> {
    input: Option<BorrowedFd<'a>>,
    /// When to look although `input` was silent.
    timeout: Option<Duration>,
    /// How long to let records gather after a read, so that a flood is not a wake-up for each.
    pause: Duration,
}

fn source(log: &Log, resume: Option<Cursor>, host: &Host) -> Box<dyn Source> {
    match &log.source {
        LogSource::Kernel(path) => Box::new(kernel::KernelLog::new(host, path, resume)),
        LogSource::File(place) => Box::new(file::LogFile::new(host, place, resume)),
        LogSource::Journal { filter, folder } => Box::new(journal::JournalLog::new(
            host,
            folder.as_ref(),
            filter,
            resume,
        )),
    }
}

/// Runs a log's rules over what it holds now. The last batch is `caught_up`.
pub fn read_backlog(log: &Log, host: &Host, mut each: impl FnMut(LogBatch)) -> io::Result<()> {
    let mut source = source(log, None, host);
    let mut pipeline = Pipeline::new(log, None, host);
    loop {
        let progress = source.read(&mut pipeline);
        match progress {
            Ok(Progress::More) => {}
            Ok(Progress::End) => pipeline.end_backlog(),
            Err(_) => pipeline.flush(),
        }
        if pipeline.has_matches() || pipeline.is_caught_up() {
            each(pipeline.take());
        }
        if progress? == Progress::End {
            return Ok(());
        }
    }
}

/// Puts the path into an error, which otherwise names only the cause.
fn cannot_read(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(
        error.kind(),
        format!("cannot read {}: {error}", path.display()),
    )
}
