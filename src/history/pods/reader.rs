//! Reads the pod record: for a start, for `/pods/changes` and for `/pods?at=`.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::Path,
    sync::Arc,
};

use jiff::Timestamp;
use tokio::sync::broadcast;

use super::{
    MAX_LAG, Record,
    format::{Line, Opening, Operation, PodRow, Snapshot},
};
use crate::{
    history::index::MAX_AGE,
    host::{
        self,
        line_file::{LineFile, Span},
    },
    model::{pod::Source, time::Now},
};

/// Room for the outlines of a thousand manifests.
const MAX_FILE: u32 = 32 << 20;

/// The operations to come, those of one step at a time.
type Later = broadcast::Receiver<Arc<[Operation]>>;
/// Each source whose record begins too late, and when.
type Beginnings = Vec<(Source, Timestamp)>;

#[derive(Debug, Default)]
pub struct Recalled {
    /// By [`Source`].
    pub snapshots: [Snapshot; 3],
    pub last_seq: Option<u64>,
    /// The source whose file says that this was the last that was shown.
    pub stopped_in: Option<Source>,
}

/// The query of `/pods/changes`.
#[derive(Clone, Debug, Default)]
pub struct ChangesQuery {
    pub after: Option<u64>,
    pub since: Option<Timestamp>,
    /// None is all.
    pub sources: Vec<Source>,
    pub watches: bool,
}

impl ChangesQuery {
    pub fn parse(query: &str) -> Result<Self, &'static str> {
        let mut parsed = Self::default();
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            match &*name {
                "after" => {
                    let seq = value
                        .parse()
                        .map_err(|_| "after is not the seq of an entry\n")?;
                    parsed.after = Some(seq).filter(|seq| *seq > 0);
                }
                "since" => {
                    parsed.since = Some(
                        value
                            .parse()
                            .map_err(|_| "since is not a time such as 2027-01-31T03:00:00Z\n")?,
                    );
                }
                "source" => {
                    let source = Source::ALL.into_iter().find(|it| it.name() == value);
                    parsed
                        .sources
                        .push(source.ok_or("source is not file, http or api\n")?);
                }
                "watch" => parsed.watches = !matches!(&*value, "0" | "false"),
                // A newer command may ask for more.
                _ => {}
            }
        }
        Ok(parsed)
    }

    pub fn to_query(&self) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(self.after.map(|seq| ("after", seq.to_string())));
        query.extend_pairs(self.since.map(|since| ("since", since.to_string())));
        query.extend_pairs(self.sources.iter().map(|it| ("source", it.name())));
        query.extend_pairs(self.watches.then_some(("watch", "1")));
        query.finish()
    }

    pub fn admits(&self, entry: &Operation) -> bool {
        self.since.is_none_or(|since| entry.time >= since)
            && (self.sources.is_empty() || self.sources.contains(&entry.pod.source))
    }
}

#[derive(Clone, Copy)]
enum At {
    File(usize, Span),
    Unwritten(usize),
}

/// The record at one moment.
struct Look {
    files: Vec<(Source, LineFile)>,
    unwritten: Vec<(Source, Arc<[u8]>)>,
    last_seq: u64,
}

/// What `/pods/changes` answers with.
pub struct Changes {
    look: Look,
    /// In the order of their `seq`.
    shown: Vec<At>,
    is_watch: bool,
}

/// What is known before the body is.
pub struct ChangesHead {
    pub last_seq: u64,
    /// Whether an entry after the query's `seq` is no longer there, or never was.
    pub has_missed: bool,
    pub later: Option<Later>,
}

/// A line that cannot be read is passed over.
pub(super) fn scan(file: &LineFile, each: &mut dyn FnMut(Span, Line)) -> io::Result<()> {
    file.scan(MAX_FILE, &mut |span, json| {
        if let Ok(line) = serde_json::from_slice(json) {
            each(span, line);
        }
    })
}

impl Record {
    /// Nothing unless it is this node's, in a format that this release reads.
    pub(super) fn open(&self, path: &Path) -> io::Result<Option<(LineFile, Opening)>> {
        let (Some(file), mut opening) = (LineFile::open(path)?, None) else {
            return Ok(None);
        };
        file.scan(4096, &mut |_, json| {
            if let Ok(Line::Opening(found)) = serde_json::from_slice(json) {
                opening.get_or_insert(found);
            }
        })?;
        Ok(opening
            .filter(|it| self.header.why_foreign(&it.header).is_none())
            .map(|it| (file, it)))
    }

    fn open_all(&self) -> io::Result<Vec<(Source, LineFile)>> {
        let mut files = Vec::new();
        for source in Source::ALL {
            for path in self.paths(source) {
                files.extend(self.open(&path)?.map(|(file, _)| (source, file)));
            }
        }
        Ok(files)
    }

    /// The unwritten lines are taken first, so that one that is written meanwhile is seen.
    fn look(&self, watches: bool) -> io::Result<(Look, Option<Later>)> {
        let mut tail = host::lock(&self.tail);
        let lines = Source::ALL.into_iter().zip(&tail.unwritten);
        let unwritten = lines
            .flat_map(|(source, all)| all.iter().map(move |it| (source, it.clone())))
            .collect();
        let later = watches.then(|| {
            tail.followers
                .get_or_insert_with(|| broadcast::Sender::new(MAX_LAG))
                .subscribe()
        });
        let (last_seq, has_files) = (tail.last_seq, tail.has_files);
        drop(tail);
        let files = if has_files {
            self.open_all()?
        } else {
            Vec::new()
        };
        Ok((
            Look {
                files,
                unwritten,
                last_seq,
            },
            later,
        ))
    }

    pub fn recall(&self) -> io::Result<Recalled> {
        let (mut recalled, mut stops) = (Recalled::default(), Vec::new());
        let files = self.open_all()?;
        for (at, (source, file)) in files.iter().enumerate() {
            // A file begins with all that holds of the one before it.
            if files.get(at + 1).is_some_and(|(next, _)| next == source) {
                continue;
            }
            let mut stop = None;
            scan(file, &mut |_, line| {
                match &line {
                    Line::Operation(it) => {
                        recalled.last_seq = recalled.last_seq.max(Some(it.entry.seq));
                    }
                    Line::Stopped(seq) => {
                        stop = Some((*seq, *source));
                        recalled.last_seq = recalled.last_seq.max(Some(*seq));
                    }
                    Line::Resumed => stop = None,
                    _ => {}
                }
                recalled.snapshots[*source as usize].take(line);
            })?;
            stops.extend(stop);
        }
        let last_stop = stops
            .iter()
            .find(|(seq, _)| Some(*seq) == recalled.last_seq);
        recalled.stopped_in = last_stop.map(|(_, source)| *source);
        Ok(recalled)
    }

    pub fn changes(&self, query: &ChangesQuery, now: Now) -> io::Result<(ChangesHead, Changes)> {
        let (look, later) = self.look(query.watches)?;
        let (mut entries, oldest) = (Vec::new(), now.ago(MAX_AGE));
        let wanted = query.after.map_or(0, |seq| seq.saturating_add(1))..=look.last_seq;
        look.each(&mut |_, at, line| {
            if let Line::Operation(it) = line
                && wanted.contains(&it.entry.seq)
                && it.entry.time >= oldest
            {
                let follows = it.follows.unwrap_or(it.entry.seq.saturating_sub(1));
                entries.push((it.entry.seq, follows, query.admits(&it.entry).then_some(at)));
            }
        })?;
        entries.sort_by_key(|(seq, ..)| *seq);
        entries.dedup_by_key(|(seq, ..)| *seq);
        let reached = |after| {
            entries.iter().try_fold(after, |last, (seq, follows, _)| {
                (*follows == last).then_some(*seq)
            })
        };
        let head = ChangesHead {
            last_seq: look.last_seq,
            has_missed: query
                .after
                .is_some_and(|after| reached(after) != Some(look.last_seq)),
            later,
        };
        let shown = entries.into_iter().filter_map(|(.., at)| at).collect();
        Ok((
            head,
            Changes {
                look,
                shown,
                is_watch: query.watches,
            },
        ))
    }

    /// The pods at `time`, with how they ended later.
    pub fn pods_at(&self, time: Timestamp) -> io::Result<(Beginnings, Vec<PodRow>)> {
        let mut rows: [BTreeMap<String, PodRow>; 3] = Default::default();
        let (mut beginnings, mut is_later_file) = ([None; 3], false);
        self.look(false)?.0.each(&mut |source, _, line| {
            let (rows, began) = (&mut rows[source as usize], &mut beginnings[source as usize]);
            match line {
                Line::Opening(opening) => {
                    began.get_or_insert(opening.began);
                    is_later_file = opening.began > time;
                }
                Line::Pod(it) if !is_later_file => {
                    drop(rows.insert(it.entry.pod.uid.clone(), it.entry.pod));
                }
                Line::Operation(it) if it.entry.time > time => {
                    began.get_or_insert(it.entry.time);
                    let later = it.entry.pod;
                    if let Some(row) = rows.get_mut(&later.uid).filter(|row| row.ended.is_none()) {
                        (row.ended, row.exit_reason, row.exit_code) =
                            (later.ended, later.exit_reason, later.exit_code);
                    }
                }
                Line::Operation(it) if it.entry.is_removal() => {
                    drop(rows.remove(&it.entry.pod.uid));
                }
                Line::Operation(it) => {
                    began.get_or_insert(it.entry.time);
                    rows.insert(it.entry.pod.uid.clone(), it.entry.pod);
                }
                _ => {}
            }
        })?;
        let lacking = Source::ALL.into_iter().zip(beginnings);
        let lacking =
            lacking.filter_map(|(source, began)| Some((source, began.filter(|it| *it > time)?)));
        let mut rows: Vec<_> = rows.into_iter().flat_map(BTreeMap::into_values).collect();
        rows.sort_by(|a, b| {
            (a.source as u8, &a.namespace, &a.name).cmp(&(b.source as u8, &b.namespace, &b.name))
        });
        Ok((lacking.collect(), rows))
    }
}

impl Look {
    /// Each source's lines come oldest first.
    fn each(&self, each: &mut dyn FnMut(Source, At, Line)) -> io::Result<()> {
        for (at, (source, file)) in self.files.iter().enumerate() {
            scan(file, &mut |span, line| {
                each(*source, At::File(at, span), line);
            })?;
        }
        for (at, (source, json)) in self.unwritten.iter().enumerate() {
            each(*source, At::Unwritten(at), serde_json::from_slice(json)?);
        }
        Ok(())
    }
}

impl Changes {
    /// A JSON array, or for a watch one entry a line.
    pub fn write(self, out: &mut dyn Write) -> io::Result<()> {
        let [start, joint, end] = if self.is_watch {
            ["", "\n", "\n"]
        } else {
            ["[", ",\n", "]\n"]
        };
        out.write_all(start.as_bytes())?;
        for (count, at) in self.shown.iter().enumerate() {
            let line = match *at {
                At::File(file, span) => {
                    serde_json::from_slice(&self.look.files[file].1.read(span)?)?
                }
                At::Unwritten(at) => serde_json::from_slice(&self.look.unwritten[at].1)?,
            };
            if let Line::Operation(stored) = line {
                out.write_all(if count == 0 { b"" } else { joint.as_bytes() })?;
                out.write_all(&serde_json::to_vec(&stored.entry)?)?;
            }
        }
        out.write_all(if self.is_watch && self.shown.is_empty() {
            b""
        } else {
            end.as_bytes()
        })
    }
}
