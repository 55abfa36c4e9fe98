//! The history's file, and the lines that wait for it. A disk that fails or hangs holds up only the writer.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use super::{
    format::{Header, Line, VERSION},
    index::{Filter, Index, MAX_BYTES, Recalled},
    pods,
};
use crate::{
    host::{self, line_file::LineFile, state_folder::StateFolder},
    model::time::{Boot, Now},
};

const NAME: &str = "history.jsonl";
const SET_ASIDE: &str = "history.jsonl.other";
/// What a full file is cut down to.
const SHRUNK_BYTES: u64 = 6 << 20;
const MAX_UNWRITTEN: usize = 2048;
/// A clock that is wrong at a boot has been set by then.
const FIRST_EXPIRY: Duration = Duration::from_hours(1);
const EXPIRY_INTERVAL: Duration = Duration::from_hours(24);

#[derive(Debug)]
pub struct Store {
    path: PathBuf,
    header: Header,
    boot_id: String,
    unwritten: Mutex<Vec<Arc<Line>>>,
}

impl Store {
    pub fn new(folder: &Path, node_name: &str, boot: &Boot) -> Self {
        Self {
            path: folder.join(NAME),
            header: Header {
                version: VERSION,
                node: node_name.to_owned(),
                machine: boot.machine,
            },
            boot_id: boot.id.clone(),
            unwritten: Mutex::default(),
        }
    }

    /// The record that lies beside the history.
    pub fn pod_record(&self, now: Now) -> pods::Record {
        pods::Record::new(
            self.path.parent().unwrap_or(&self.path),
            self.header.clone(),
            now,
        )
    }

    /// Readers see them at once.
    pub fn add(&self, lines: Vec<Line>) {
        let mut unwritten = host::lock(&self.unwritten);
        for line in lines {
            match unwritten.iter_mut().rfind(|earlier| line.replaces(earlier)) {
                Some(earlier) => *earlier = line.into(),
                None => unwritten.push(line.into()),
            }
        }
        if unwritten.len() > MAX_UNWRITTEN {
            drop_noisiest(&mut unwritten);
        }
    }

    /// The unwritten lines are taken first, so that one that is written meanwhile is seen.
    fn index(&self) -> io::Result<Index> {
        let unwritten = host::lock(&self.unwritten).clone();
        let index = Index::read(
            LineFile::open(&self.path)?,
            unwritten.clone(),
            &self.boot_id,
        )?;
        match index
            .header
            .as_ref()
            .and_then(|it| self.header.why_foreign(it))
        {
            Some(_) => Index::read(None, unwritten, &self.boot_id),
            None => Ok(index),
        }
    }

    pub fn recall(&self, now: Now) -> io::Result<Recalled> {
        self.index()?.recall(now)
    }

    /// Reads the file, and gives what then writes the body of `/history`.
    pub fn entries(
        &self,
        filter: Filter,
        now: Now,
    ) -> io::Result<impl FnOnce(&mut dyn Write) -> io::Result<()> + use<>> {
        let mut index = self.index()?;
        index.expire(&self.boot_id, now);
        Ok(move |out: &mut dyn Write| index.write_entries(&filter, out))
    }
}

/// Keeps the newest lines of each reason, with the same bound for all.
fn drop_noisiest(lines: &mut Vec<Arc<Line>>) {
    let mut reasons = BTreeMap::new();
    let groups: Vec<_> = (lines.iter())
        .map(|line| {
            match &**line {
                Line::Incident(it) => reasons.entry(it.id).or_insert(&*it.entry.reason),
                Line::Evidence(it) => reasons.get(&it.id).unwrap_or(&"evidence"),
                Line::Vitals(_) => "vitals",
                _ => "",
            }
            .to_owned()
        })
        .collect();
    let mut counts = BTreeMap::<_, usize>::new();
    for group in &groups {
        *counts.entry(group).or_default() += 1;
    }
    let fits =
        |each: &usize| counts.values().map(|it| it.min(each)).sum::<usize>() <= MAX_UNWRITTEN / 2;
    let each = (1..MAX_UNWRITTEN).take_while(fits).last().unwrap_or(1);
    let mut groups = groups.iter();
    lines.retain(|_| {
        let left = groups.next().and_then(|group| counts.get_mut(group));
        left.is_some_and(|left| std::mem::replace(left, *left - 1) <= each)
    });
}

/// For the one thread that writes the state folder.
pub struct Writer {
    store: Arc<Store>,
    has_checked_owner: bool,
    /// The uptime from which a write also looks for what is too old.
    next_expiry: Duration,
}

impl Writer {
    pub fn new(store: Arc<Store>, now: Now) -> Self {
        Self {
            store,
            has_checked_owner: false,
            next_expiry: now.uptime + FIRST_EXPIRY,
        }
    }

    /// After an error the lines still wait.
    pub fn flush(&mut self, folder: &StateFolder, now: Now) -> io::Result<()> {
        let store = self.store.clone();
        let lines = host::lock(&store.unwritten).clone();
        if lines.is_empty() {
            return Ok(());
        }
        if !self.has_checked_owner {
            self.set_aside_if_foreign(folder)?;
        }
        let mut file = LineFile::open_to_append(&store.path)?;
        let header = (file.size()? == 0).then(|| Arc::new(Line::History(store.header.clone())));
        let mut json = Vec::new();
        for line in header.iter().chain(&lines) {
            json.extend(line.to_json());
            json.push(b'\n');
        }
        let is_full = file.size()? + json.len() as u64 >= MAX_BYTES.into();
        if is_full {
            self.compact(folder, lines.clone(), true, now)?;
        } else {
            file.append(&json)?;
        }
        // The list is in the same order, but for lines that have been replaced or dropped.
        let mut written: Vec<_> = lines.iter().map(Arc::as_ptr).collect();
        written.sort_unstable();
        host::lock(&store.unwritten)
            .retain(|line| written.binary_search(&Arc::as_ptr(line)).is_err());
        if now.uptime >= self.next_expiry {
            self.next_expiry = now.uptime + EXPIRY_INTERVAL;
            self.compact(folder, Vec::new(), false, now)?;
        }
        Ok(())
    }

    fn compact(
        &self,
        folder: &StateFolder,
        lines: Vec<Arc<Line>>,
        is_full: bool,
        now: Now,
    ) -> io::Result<()> {
        let store = &self.store;
        let mut index = Index::read(LineFile::open(&store.path)?, lines, &store.boot_id)?;
        if index.expire(&store.boot_id, now).is_zero() || is_full {
            index.shrink_to(if is_full { SHRUNK_BYTES } else { u64::MAX });
            folder.replace(NAME, |file| index.write_lines(&store.header, file))?;
        }
        Ok(())
    }

    /// Nothing in it is lost that way.
    fn set_aside_if_foreign(&mut self, folder: &StateFolder) -> io::Result<()> {
        let (store, mut header) = (&self.store, None);
        if let Some(file) = LineFile::open(&store.path)? {
            file.scan(4096, &mut |_, json| {
                if let Ok(Line::History(found)) = serde_json::from_slice(json) {
                    header.get_or_insert(found);
                }
            })?;
        }
        if let Some(cause) = header.and_then(|header| store.header.why_foreign(&header)) {
            fs::rename(&store.path, folder.path.join(SET_ASIDE))?;
            let path = store.path.display();
            tracing::warn!("the history {path} is set aside as {SET_ASIDE}: {cause}");
        }
        self.has_checked_owner = true;
        Ok(())
    }
}
