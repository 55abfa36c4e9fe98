//! The record of pods' operations and static pods' rollouts.
//!
//! Each source has files of its own, so that none can push another's entries out.

mod format;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::{
    collections::VecDeque,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use tokio::sync::broadcast;

pub use self::{
    format::{Line, Operation, PodRow, Snapshot, Stored},
    reader::{ChangesQuery, Recalled},
    writer::Writer,
};
use super::format::Header;
use crate::{
    host::{self, line_file::LineFile},
    model::{pod::Source, time::Now},
};

/// Of each source's lines that wait for a disk that fails.
const MAX_UNWRITTEN: usize = 4096;
/// Far more than can have been shown and not written.
const CRASH_GAP: u64 = 100_000;
/// How many steps a follower may fall behind before its stream ends.
const MAX_LAG: usize = 256;

#[derive(Debug)]
pub struct Record {
    folder: PathBuf,
    header: Header,
    tail: Mutex<Tail>,
}

/// The record's end, which is in memory.
#[derive(Debug, Default)]
struct Tail {
    /// By [`Source`].
    unwritten: [VecDeque<Arc<[u8]>>; 3],
    last_seq: u64,
    next_seq: u64,
    /// The source of the last operation, unless a crash came after it.
    last_source: Option<Source>,
    /// Whether the files are this agent's. Another may have the folder.
    has_files: bool,
    is_stopping: bool,
    followers: Option<broadcast::Sender<Arc<[Operation]>>>,
}

impl Record {
    /// A new record counts from the time, so that no `seq` of a lost one can pass for one of its own.
    pub(super) fn new(folder: &Path, header: Header, now: Now) -> Self {
        let last_seq = now.wall.as_millisecond().unsigned_abs();
        Self {
            folder: folder.to_owned(),
            header,
            tail: Mutex::new(Tail {
                last_seq,
                next_seq: last_seq + 1,
                ..Tail::default()
            }),
        }
    }

    /// Reads the files for a start. A stop counts only if it can be taken back, since this run may never write again.
    pub fn reopen(&self) -> io::Result<Recalled> {
        let mut recalled = self.recall()?;
        let take_back = |source| {
            let [_, path] = self.paths(source);
            LineFile::open_to_append(&path)?.append(&Line::Resumed.to_json())
        };
        recalled.stopped_in.take_if(|it| take_back(*it).is_err());
        Ok(recalled)
    }

    /// Goes on from what was read. Call it before [`Self::add`].
    pub fn resume(&self, recalled: &Recalled) {
        let mut tail = host::lock(&self.tail);
        tail.has_files = true;
        if let Some(last) = recalled.last_seq {
            let after_crash = tail.next_seq.max(last.saturating_add(CRASH_GAP));
            tail.next_seq = if recalled.stopped_in.is_some() {
                last + 1
            } else {
                after_crash
            };
            (tail.last_seq, tail.last_source) = (last, recalled.stopped_in);
        }
    }

    /// Numbers the operations. Readers and followers see them at once.
    pub fn add(&self, lines: Vec<(Source, Line)>) {
        let (mut tail, mut operations) = (host::lock(&self.tail), Vec::new());
        tail.followers.take_if(|it| it.receiver_count() == 0);
        for (source, mut line) in lines {
            if let Line::Operation(stored) = &mut line {
                stored.entry.seq = tail.next_seq;
                stored.follows = Some(tail.last_seq).filter(|last| last + 1 != tail.next_seq);
                (tail.last_seq, tail.last_source) = (tail.next_seq, Some(source));
                tail.next_seq += 1;
                operations.extend(tail.followers.as_ref().map(|_| stored.entry.clone()));
            }
            let unwritten = &mut tail.unwritten[source as usize];
            unwritten.drain(..(unwritten.len() + 1).saturating_sub(MAX_UNWRITTEN));
            unwritten.push_back(line.to_json().into());
        }
        if let Some(followers) = tail.followers.as_ref().filter(|_| !operations.is_empty()) {
            let _ = followers.send(operations.into());
        }
    }

    /// The next write is the last, and does not wait for its turn.
    pub fn stop(&self) {
        let mut tail = host::lock(&self.tail);
        tail.is_stopping = true;
        if let Some(source) = tail.last_source.take() {
            let mark = Line::Stopped(tail.last_seq).to_json();
            tail.unwritten[source as usize].push_back(mark.into());
        }
    }

    /// The source's older file, and the one that grows.
    fn paths(&self, source: Source) -> [PathBuf; 2] {
        [".1", ""].map(|age| {
            self.folder
                .join(format!("pods-{}{age}.jsonl", source.name()))
        })
    }
}
