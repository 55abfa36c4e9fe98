//! Follows the regular file at a path as it grows, is truncated, renamed or replaced.

use std::{
    fs::{self, File, Metadata},
    io::{self, Read},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    slice,
    time::{Duration, Instant},
};

use super::{
    Progress, RECORDS_PER_READ, Wait, cannot_read,
    lines::{Framing, Line, Lines},
};
use crate::host::{self, Host, inotify::Subscription};

/// How many of the bytes last read must still be there for a file to count as not truncated.
const REMEMBERED_BYTES: usize = 1024;
/// A renamed file is read until it has been quiet for this long: its writer may still have it.
const LATE_WRITES: Duration = Duration::from_mins(1);
const MAX_RENAMED: usize = 4;
/// A path may be empty for this long in the course of a rotation.
const ROTATION_GAP: Duration = Duration::from_secs(3);

/// How to wait on files. `exact` is whether `changes` hears of all that is likely to happen.
pub fn how_to_wait(changes: &Subscription, exact: bool) -> Wait<'_> {
    Wait {
        input: changes.fd(),
        timeout: Some(Duration::from_millis(if exact { 10_000 } else { 500 })),
        pause: Duration::from_millis(20),
    }
}

/// Takes a line, and says whether it has room for another.
pub type EachLine<'a> = &'a mut dyn FnMut(&Line, Origin) -> bool;

/// Which content a line is from.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub inode: u64,
    /// Changes when the file starts again, so that an offset which is used twice can be told apart.
    pub generation: u32,
    /// Lines that begin before this offset were there when following began.
    pub backlog_end: u64,
    /// Whether a newer file has taken this one's path.
    pub superseded: bool,
}

/// One open file and the place in it.
pub struct OpenFile {
    pub origin: Origin,
    bytes: Bytes,
    lines: Lines,
    framing: Framing,
    last_line: Instant,
}

impl OpenFile {
    pub fn open(path: &Path, framing: Framing) -> io::Result<Self> {
        let file = host::open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        Ok(Self {
            origin: Origin {
                inode: metadata.ino(),
                generation: fastrand::u32(..),
                backlog_end: 0,
                superseded: false,
            },
            bytes: Bytes {
                file,
                offset: 0,
                last_read: Vec::new(),
                truncated: false,
            },
            lines: Lines::new(framing, 0),
            framing,
            last_line: Instant::now(),
        })
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.bytes.file.metadata()
    }

    pub fn seek(&mut self, offset: u64) {
        self.lines = Lines::new(self.framing, offset);
        self.bytes.offset = offset;
        self.bytes.last_read.clear();
        self.bytes.truncated = false;
    }

    pub fn next_line(&mut self) -> io::Result<Option<Line<'_>>> {
        self.lines.next(&mut self.bytes)
    }

    fn read(&mut self, each: EachLine) -> io::Result<Progress> {
        for _ in 0..RECORDS_PER_READ {
            if let Some(line) = self.lines.next(&mut self.bytes)? {
                self.last_line = Instant::now();
                if !each(&line, self.origin) {
                    break;
                }
            } else if self.bytes.truncated {
                self.finish(each);
                self.seek(0);
                self.origin.generation = fastrand::u32(..);
                self.origin.backlog_end = 0;
            } else {
                return Ok(Progress::End);
            }
        }
        Ok(Progress::More)
    }

    fn finish(&mut self, each: EachLine) {
        if let Some(line) = self.lines.unfinished() {
            each(&line, self.origin);
        }
    }
}

/// A file's bytes, which end where it turns out to have been truncated. Its size cannot tell,
/// since it may have grown back by then.
struct Bytes {
    file: File,
    offset: u64,
    last_read: Vec<u8>,
    truncated: bool,
}

impl Read for Bytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read_at(buffer, self.offset)?;
        let mut again = [0; REMEMBERED_BYTES];
        let again = &mut again[..self.last_read.len()];
        let found = self.file.read_at(again, self.offset - again.len() as u64)?;
        self.truncated |= again[..found] != self.last_read;
        if self.truncated {
            return Ok(0);
        }
        self.offset += read as u64;
        self.last_read
            .extend(&buffer[read.saturating_sub(REMEMBERED_BYTES)..read]);
        self.last_read
            .drain(..self.last_read.len().saturating_sub(REMEMBERED_BYTES));
        Ok(read)
    }
}

pub struct Tail {
    framing: Framing,
    current: Option<OpenFile>,
    /// Files that had the path before, oldest first.
    renamed: Vec<OpenFile>,
    /// When the last of them left it.
    left: Option<Instant>,
    changes: Subscription,
    watched: bool,
}

impl Tail {
    /// Goes on from `first`. Any later file is read from its start.
    pub fn new(host: &Host, framing: Framing, first: Option<OpenFile>) -> Self {
        Self {
            framing,
            current: first,
            renamed: Vec::new(),
            left: None,
            changes: Subscription::new(host),
            watched: false,
        }
    }

    /// First finishes these files, which had the path before, oldest first.
    pub fn after(self, renamed: Vec<OpenFile>) -> Self {
        Self { renamed, ..self }
    }

    /// The file at the path, if it is the only one and has given no line yet.
    pub fn lone_unread_file(&self) -> Option<Origin> {
        let file = self.current.as_ref().filter(|_| self.renamed.is_empty())?;
        (file.bytes.offset == 0).then_some(file.origin)
    }

    pub fn read(&mut self, path: &PathBuf, each: EachLine) -> io::Result<Progress> {
        self.changes.clear();
        self.watched = self.changes.watch(slice::from_ref(path));
        let opened = self.open_newest(path);
        if self.read_renamed(each) == Progress::More {
            return Ok(Progress::More);
        }
        let rotating = self.is_rotating();
        match (opened, &mut self.current) {
            (Ok(()), Some(file)) => file.read(each),
            (Err(error), _) if !rotating || error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(Progress::End),
        }
        .map_err(|error| cannot_read(path, &error))
    }

    pub fn how_to_wait(&self) -> Wait<'_> {
        how_to_wait(&self.changes, self.watched && !self.is_rotating())
    }

    fn is_rotating(&self) -> bool {
        !self.renamed.is_empty() || self.left.is_some_and(|at| at.elapsed() < ROTATION_GAP)
    }

    fn open_newest(&mut self, path: &Path) -> io::Result<()> {
        let inode = match fs::metadata(path) {
            Ok(metadata) => Some(metadata.ino()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let is_at_path = |file: &OpenFile| Some(file.origin.inode) == inode;
        if let Some(mut file) = self.current.take_if(|file| !is_at_path(file)) {
            file.last_line = Instant::now();
            self.left = Some(file.last_line);
            self.renamed.push(file);
        }
        if self.current.is_none() {
            let mut file = match self.renamed.iter().position(is_at_path) {
                Some(moved_back) => self.renamed.remove(moved_back),
                None => OpenFile::open(path, self.framing)?,
            };
            file.origin.superseded = false;
            self.current = Some(file);
        }
        Ok(())
    }

    fn read_renamed(&mut self, each: EachLine) -> Progress {
        let mut index = 0;
        while index < self.renamed.len() {
            let crowded = self.renamed.len() > MAX_RENAMED;
            let file = &mut self.renamed[index];
            let deleted = !file.metadata().is_ok_and(|metadata| metadata.nlink() > 0);
            let progress = file.read(each);
            if matches!(progress, Ok(Progress::More)) {
                return Progress::More;
            }
            file.origin.superseded |= self.current.is_some();
            if deleted || crowded || progress.is_err() || file.last_line.elapsed() > LATE_WRITES {
                self.renamed.remove(index).finish(each);
            } else {
                index += 1;
            }
        }
        Progress::End
    }
}
