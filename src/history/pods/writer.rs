//! Appends to the pod record once a second at most, and begins a new file when one is full or old.

use std::{fs, io, path::Path, sync::Arc, time::Duration};

use super::{
    Record,
    format::{Line, Opening, Snapshot},
};
use crate::{
    history::index::MAX_AGE,
    host::{self, line_file::LineFile, state_folder::StateFolder},
    model::{
        pod::Source,
        rollout::{Rollout, RolloutKind},
        time::{Now, between},
    },
};

const INTERVAL: Duration = Duration::from_secs(1);
/// By [`Source`]: how much a file grows before it becomes the older one.
pub const MAX_GROWTH: [u64; 3] = [512 << 10, 512 << 10, 2 << 20];

pub struct Writer {
    record: Arc<Record>,
    /// By [`Source`], once its file has been looked at.
    openings: [Option<Opening>; 3],
    next_turn: Duration,
}

impl Writer {
    pub fn new(record: Arc<Record>) -> Self {
        Self {
            record,
            openings: Default::default(),
            next_turn: Duration::ZERO,
        }
    }

    /// Returns how long the lines that are left must wait. After an error they all still wait.
    pub fn flush(&mut self, folder: &StateFolder, now: Now) -> io::Result<Option<Duration>> {
        let record = self.record.clone();
        let tail = host::lock(&record.tail);
        if tail
            .unwritten
            .iter()
            .all(std::collections::VecDeque::is_empty)
        {
            return Ok(None);
        }
        if now.uptime < self.next_turn && !tail.is_stopping {
            return Ok(self.next_turn.checked_sub(now.uptime));
        }
        let mut lanes: Vec<_> = Source::ALL
            .into_iter()
            .zip(tail.unwritten.clone())
            .collect();
        drop(tail);
        self.next_turn = now.uptime + INTERVAL;
        for (source, lines) in &mut lanes {
            let Some(last) = lines.back().cloned() else {
                continue;
            };
            let appended = self.append(*source, &lines.make_contiguous().concat(), folder, now);
            appended.inspect_err(|_| self.openings[*source as usize] = None)?;
            let mut tail = host::lock(&record.tail);
            tail.has_files = true;
            let unwritten = &mut tail.unwritten[*source as usize];
            let written = unwritten.iter().position(|line| Arc::ptr_eq(line, &last));
            unwritten.drain(..written.map_or(0, |at| at + 1));
            unwritten.shrink_to(16);
        }
        Ok(None)
    }

    fn append(
        &mut self,
        source: Source,
        lines: &[u8],
        folder: &StateFolder,
        now: Now,
    ) -> io::Result<()> {
        let [older, path] = self.record.paths(source);
        let size = fs::metadata(&path).map_or(0, |it| it.len());
        let opening = match self.openings[source as usize].take().filter(|_| size > 0) {
            None => self.own_opening(&path)?,
            known => known,
        };
        let has_room = |it: &Opening| {
            size + lines.len() as u64 <= it.kept_bytes + MAX_GROWTH[source as usize]
                && between(it.began, now.wall) < MAX_AGE
        };
        if opening.as_ref().is_some_and(has_room) {
            self.openings[source as usize] = opening;
            return LineFile::open_to_append(&path)?.append(lines);
        }
        if opening.is_some() {
            fs::rename(&path, &older)?;
        }
        let kept = self.what_holds(&older)?;
        let opening = Opening {
            header: self.record.header.clone(),
            began: now.wall,
            // A first snapshot that passes the limit would otherwise begin another file at once.
            kept_bytes: (kept.len() + lines.len()) as u64,
        };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        folder.replace(&name, |file| {
            [&Line::Opening(opening.clone()).to_json(), &kept, lines]
                .iter()
                .try_for_each(|it| file.write_all(it))
        })?;
        self.openings[source as usize] = Some(opening);
        Ok(())
    }

    /// A file that is not this node's, or has lost its first line, is set aside, so that nothing in it is lost.
    fn own_opening(&self, path: &Path) -> io::Result<Option<Opening>> {
        if let Some((_, opening)) = self.record.open(path)? {
            return Ok(Some(opening));
        }
        if fs::metadata(path).is_ok_and(|it| it.len() > 0) {
            let aside = path.with_added_extension("other");
            fs::rename(path, &aside)?;
            tracing::warn!(
                "the pod record {} is set aside: it is damaged, or is another node's or release's",
                aside.display()
            );
        }
        Ok(None)
    }

    /// The lines with which the file after this one begins.
    fn what_holds(&self, path: &Path) -> io::Result<Vec<u8>> {
        let mut snapshot = Snapshot::default();
        if let Some((file, _)) = self.record.open(path)? {
            super::reader::scan(&file, &mut |_, line| snapshot.take(line))?;
        }
        let (mut removed, present): (Vec<_>, Vec<_>) = snapshot
            .rollouts
            .into_values()
            .partition(|it| it.kind == RolloutKind::Removed);
        removed.sort_by_key(|it| it.changed);
        let rollouts = removed
            .into_iter()
            .rev()
            .take(Rollout::MAX_REMOVED)
            .chain(present);
        let lines = (snapshot.pods.into_values().map(|it| Line::Pod(it.into())))
            .chain(rollouts.map(|it| Line::Rollout(it.into())))
            .chain(snapshot.is_listed.then_some(Line::Listed));
        Ok(lines.flat_map(|line| line.to_json()).collect())
    }
}
