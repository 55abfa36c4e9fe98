//! Reads one journal file forward, while journald may be writing it.

use std::{fs::File, io, os::unix::fs::MetadataExt, path::PathBuf, time::Duration};

use jiff::Timestamp;

use super::{
    entry::{Entry, Selection, is_wanted},
    format::{Header, Id, Objects, Stamp, damaged},
    index::Index,
};

/// Entries share most of their fields, such as a long and compressed command line.
const UNWANTED_SLOTS: usize = 251;

/// Which entries to read.
pub struct Query {
    pub selection: Selection,
    pub boot: Option<Id>,
    /// Whether that boot is over, so that a file can have gone on to later ones.
    pub is_past: bool,
    /// By the wall clock, in microseconds.
    pub since: u64,
    /// By [`Query::time`].
    pub from: u64,
}

impl Query {
    /// What entries are ordered by. The wall clock can jump, but only it spans boots.
    pub fn time(&self, stamp: &Stamp) -> u64 {
        if self.boot.is_some() {
            stamp.monotonic
        } else {
            stamp.realtime
        }
    }

    fn is_this_boot(&self, boot: Id) -> bool {
        self.boot.is_none_or(|ours| ours == boot)
    }

    pub fn may_be_in(&self, file: &Header) -> bool {
        self.is_past || self.is_this_boot(file.last_boot)
    }
}

pub struct JournalFile {
    pub path: PathBuf,
    /// Which of the reader's folders it is in.
    pub store: usize,
    /// As of the last refresh. Later objects wait for the next, so that none is passed over
    /// while it is in only some of its lists.
    pub header: Header,
    pub next: Option<(Stamp, Entry)>,
    /// Whether nothing more will be written to it.
    pub complete: bool,
    pub lost: u64,
    objects: Objects,
    indexes: Vec<Index>,
    /// The offset of the last entry that was read.
    position: u64,
    unwanted: Vec<u64>,
    warned: bool,
}

impl JournalFile {
    pub fn new(path: PathBuf, store: usize, file: File, header: Header, query: &Query) -> Self {
        Self {
            path,
            store,
            header,
            next: None,
            complete: false,
            lost: 0,
            objects: Objects::new(file, &header),
            indexes: query.selection.leading_terms().map(Index::new).collect(),
            position: 0,
            unwanted: vec![u64::MAX; UNWANTED_SLOTS],
            warned: false,
        }
    }

    /// Takes in what has been written since the last time.
    pub fn refresh(&mut self, query: &Query) {
        let deleted = self
            .objects
            .file
            .metadata()
            .is_ok_and(|metadata| metadata.nlink() == 0);
        match Header::read(&self.objects.file) {
            Ok(header) => self.header = header,
            Err(error) => self.report_damage(&error),
        }
        self.complete = deleted || self.header.archived;
        if !query.may_be_in(&self.header) {
            return;
        }
        self.objects.forget();
        for index in 0..self.indexes.len() {
            if let Err(error) = self.indexes[index].search(&self.header, &mut self.objects) {
                self.report_damage(&error);
            }
        }
        if self.next.is_none() {
            self.advance(query);
        }
        // This file's next turn may be a hundred files away.
        self.objects.forget();
    }

    /// Moves `next` on to the next entry that the query selects.
    pub fn advance(&mut self, query: &Query) -> Option<(Stamp, Entry)> {
        let passed = self.next.take();
        while self.next.is_none() {
            let Some(offset) = self.candidate_after(self.position) else {
                self.objects.forget();
                break;
            };
            match self.entry(offset, query) {
                Ok(entry) => self.next = entry,
                Err(_) if self.may_be_half_written(offset) => break,
                Err(error) => {
                    self.lost += u64::from(self.warned);
                    self.report_damage(&error);
                }
            }
            self.position = offset;
        }
        passed
    }

    fn may_be_half_written(&mut self, entry: u64) -> bool {
        let writable = self.header.online && !self.complete;
        writable
            && self.indexes.iter().all(|index| {
                matches!(
                    index.clone().first_after(entry, &mut self.objects),
                    Ok(None) | Err(_)
                )
            })
    }

    fn candidate_after(&mut self, position: u64) -> Option<u64> {
        let mut first = None;
        for index in 0..self.indexes.len() {
            match self.indexes[index].first_after(position, &mut self.objects) {
                Ok(offset) => first = first.into_iter().chain(offset).min(),
                Err(error) => self.report_damage(&error),
            }
        }
        first.filter(|offset| *offset <= self.header.last_object)
    }

    fn entry(&mut self, offset: u64, query: &Query) -> io::Result<Option<(Stamp, Entry)>> {
        let stamp = self.objects.stamp(offset)?;
        if !query.is_this_boot(stamp.boot)
            || stamp.realtime < query.since
            || query.time(&stamp) < query.from
        {
            return Ok(None);
        }
        let wall = i64::try_from(stamp.realtime)
            .ok()
            .and_then(|micros| Timestamp::from_microsecond(micros).ok());
        let mut entry = Entry {
            wall: wall.ok_or_else(|| damaged("an impossible date"))?,
            uptime: Duration::from_micros(stamp.monotonic),
            fields: Vec::new(),
        };
        for data in self.objects.entry_items(offset)? {
            let slot = usize::try_from(data % UNWANTED_SLOTS as u64).unwrap_or_default();
            if self.unwanted[slot] == data {
                continue;
            }
            match self.objects.payload(data)?.filter(|field| is_wanted(field)) {
                Some(field) => entry.add(field),
                None => self.unwanted[slot] = data,
            }
        }
        Ok(query.selection.selects(&entry).then_some((stamp, entry)))
    }

    /// The first damage counts as one lost entry, since a broken list does not tell how many.
    fn report_damage(&mut self, error: &io::Error) {
        if !self.warned {
            self.warned = true;
            self.lost += 1;
            super::warn_of_damage(&self.path, error);
        }
    }
}
