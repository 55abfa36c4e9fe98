//! Reads systemd's journal from its files, forward only and with no help from systemd.

mod entry;
mod file;
mod folders;
mod format;
mod index;
mod past_boot;
mod source;

use std::{
    collections::HashMap,
    io, mem,
    path::{Path, PathBuf},
};

use entry::Selection;
use file::{JournalFile, Query};
use folders::Listing;
use format::{Header, Id};
use jiff::Timestamp;

use super::cannot_read;
use crate::{
    host::{self, Host},
    model::{
        plan::{JournalFilter, Place},
        time::Now,
    },
};

pub use entry::Entry;
pub use past_boot::end_of_boot;
pub(super) use source::JournalLog;

/// Names an entry in a way that outlasts its move from the volatile to the persistent folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    time: u64,
    /// How many selected entries before it have the same time.
    ordinal: u64,
}

/// The selected entries of this boot, in order, each once. If the host's boot ID is not known,
/// those of all boots.
pub struct Reader {
    host: Host,
    stores: Vec<Place>,
    /// The last entry read from each store.
    reached: Vec<Option<Position>>,
    query: Query,
    files: Vec<JournalFile>,
    /// Files that have nothing more to give, and were closed.
    finished: HashMap<PathBuf, Id>,
    unreadable: Vec<PathBuf>,
    /// The folders in which a change can mean a new entry.
    folders: Vec<PathBuf>,
    lost: u64,
}

impl Reader {
    /// Looks in `folder`, or else in the node's usual two, and leaves out entries dated before
    /// `since`. It is `NotFound` if there is no journal, and `Unsupported` if its format is unknown.
    pub fn open(
        host: &Host,
        folder: Option<&Place>,
        filter: &JournalFilter,
        since: Option<Timestamp>,
    ) -> io::Result<Self> {
        let mut reader = Self::new(host, folder, filter);
        reader.query.since = since
            .and_then(|since| since.as_microsecond().try_into().ok())
            .unwrap_or(0);
        reader.refresh()?;
        Ok(reader)
    }

    /// `None` at the journal's present end. A later call goes on from there, also after an error.
    pub fn next_entry(&mut self) -> io::Result<Option<Entry>> {
        let mut next = self.next_known();
        if next.is_none() {
            self.refresh()?;
            next = self.next_known();
        }
        Ok(next.map(|(_, entry)| entry))
    }

    /// Ends at `now`, and passes over what was logged before the clock was set back behind it.
    pub fn next_before(&mut self, now: Now) -> io::Result<Option<Entry>> {
        loop {
            match self.next_entry()? {
                Some(entry) if entry.wall > now.wall && entry.uptime <= now.uptime => {}
                next => return Ok(next.filter(|entry| entry.wall <= now.wall)),
            }
        }
    }

    /// Whether the files that are open have gained nothing to read. It does not look for new files.
    pub fn is_at_end_of_open_files(&mut self) -> bool {
        // A file that could not be read may have got its header since. All files are refreshed,
        // so that what they have gained comes in order.
        self.unreadable.is_empty()
            && !self.files.is_empty()
            && self.files.iter_mut().fold(true, |is_at_end, file| {
                file.refresh(&self.query);
                is_at_end && file.next.is_none()
            })
    }

    /// Where a change can mean a new entry, as of the last read.
    pub fn folders(&self) -> &[PathBuf] {
        &self.folders
    }

    /// Looks in `folder`, or else in the node's usual two, from the first read on.
    pub fn new(host: &Host, folder: Option<&Place>, filter: &JournalFilter) -> Self {
        let stores = folders::stores(folder);
        let boot = host.boot_id().ok();
        Self {
            host: host.clone(),
            reached: vec![None; stores.len()],
            stores,
            query: Query {
                selection: Selection::new(filter),
                boot: boot.and_then(|id| Id::from_str_radix(&id.replace('-', ""), 16).ok()),
                is_past: false,
                since: 0,
                from: 0,
            },
            files: Vec::new(),
            finished: HashMap::new(),
            unreadable: Vec::new(),
            folders: Vec::new(),
            lost: 0,
        }
    }

    /// The next of the entries that were there at the last refresh.
    fn next_known(&mut self) -> Option<(Position, Entry)> {
        loop {
            let Some((_, file)) = self
                .files
                .iter_mut()
                .filter_map(|file| {
                    let (stamp, _) = file.next.as_ref()?;
                    Some(((self.query.time(stamp), file.store, stamp.sequence), file))
                })
                .min_by_key(|(order, _)| *order)
            else {
                self.close_finished();
                return None;
            };
            let (stamp, entry) = file.advance(&self.query)?;
            let time = self.query.time(&stamp);
            let before = self.reached[file.store]
                .take()
                .filter(|last| last.time == time);
            let position = Position {
                time,
                ordinal: before.map_or(0, |last| last.ordinal + 1),
            };
            // A flush copies entries from one store to the other.
            let is_copy = self.reached.iter().any(|other| *other >= Some(position));
            self.reached[file.store] = Some(position);
            if !is_copy {
                return Some((position, entry));
            }
        }
    }

    fn close_finished(&mut self) {
        self.files.retain_mut(|file| {
            self.lost += mem::take(&mut file.lost);
            if file.complete {
                self.finished.insert(file.path.clone(), file.header.id);
            }
            !file.complete
        });
    }

    /// Looks for new files, and then for new entries. In that order, a rotated file is known to
    /// its end before its successor is begun.
    fn refresh(&mut self) -> io::Result<()> {
        let listing = Listing::read(&self.host, &self.stores)?;
        let found = self.open_new(&listing);
        // The folder above a missing one may be busy, so it is watched only for want of another.
        self.folders = listing.folders;
        if listing.files.is_empty() {
            self.folders.extend(listing.missing);
            let looked: Vec<_> = self
                .folders
                .iter()
                .map(|folder| folder.to_string_lossy())
                .collect();
            let cause = format!("no journal files in {}", looked.join(" or "));
            return Err(io::Error::new(io::ErrorKind::NotFound, cause));
        }
        found?;
        for file in &mut self.files {
            file.refresh(&self.query);
        }
        Ok(())
    }

    fn open_new(&mut self, listing: &Listing) -> io::Result<()> {
        let mut finished = HashMap::new();
        let mut unreadable = Vec::new();
        let mut last_error = None;
        for (store, path) in &listing.files {
            // An archived file's name is never given to another.
            let is_archive = path
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().contains(&b'@'));
            let known = self.finished.get(path).filter(|_| is_archive).copied();
            match known.map_or_else(|| self.open_file(*store, path), |id| Ok(Some(id))) {
                Ok(id) => finished.extend(id.map(|id| (path.clone(), id))),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    if !self.unreadable.contains(path) && !is_being_created(path) {
                        warn_of_damage(path, &error);
                        self.lost += 1;
                    }
                    last_error = Some(cannot_read(path, &error));
                    unreadable.push(path.clone());
                }
                Err(error) => return Err(cannot_read(path, &error)),
            }
        }
        let nothing_readable = unreadable.len() == listing.files.len();
        (self.finished, self.unreadable) = (finished, unreadable);
        last_error.filter(|_| nothing_readable).map_or(Ok(()), Err)
    }

    /// Begins to read a file unless it is known. Returns its ID if it has nothing more to give.
    fn open_file(&mut self, store: usize, path: &Path) -> io::Result<Option<Id>> {
        let file = host::open(path)?;
        let header = Header::read(&file)?;
        if let Some(open) = self
            .files
            .iter_mut()
            .find(|open| open.header.id == header.id)
        {
            path.clone_into(&mut open.path);
            return Ok(None);
        }
        let of_another_boot = header.archived && !self.query.may_be_in(&header);
        if of_another_boot || self.finished.values().any(|id| *id == header.id) {
            return Ok(Some(header.id));
        }
        header.check_format()?;
        if self.files.iter().all(|open| open.store != store) {
            let folder = path.parent().unwrap_or(path).display();
            tracing::info!(%folder, "reading the journal");
        }
        self.files.push(JournalFile::new(
            path.to_owned(),
            store,
            file,
            header,
            &self.query,
        ));
        Ok(None)
    }
}

/// journald creates a file and then writes its header.
fn is_being_created(path: &Path) -> bool {
    !path.metadata().is_ok_and(|metadata| metadata.len() > 0)
        || host::open(path).is_ok_and(|file| Header::read(&file).is_ok())
}

fn warn_of_damage(path: &Path, error: &io::Error) {
    tracing::warn!(file = %path.display(), %error, "skipping the damaged part of a journal file");
}

#[cfg(test)]
mod live_tests;
#[cfg(test)]
mod tests;
