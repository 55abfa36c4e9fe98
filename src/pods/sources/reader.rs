//! Reads the manifest path as the kubelet does, and judges each content once.

use std::{
    collections::BTreeMap,
    fs::{self, Metadata},
    io::{self, ErrorKind},
    mem,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use jiff::Timestamp;
use nix::libc;
use xxhash_rust::xxh3::xxh3_64;

use super::judge::{Judge, base_name};
use crate::{
    host::{self, Host},
    model::pod::{Content, Listing},
    pods::manifest::MAX_BYTES,
};

/// A folder with more is not a manifest folder.
const MAX_ENTRIES: usize = 1000;
/// Two writes closer together than this can leave a file with the same times.
const TIME_GRAIN: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Reader {
    host: Host,
    judge: Judge,
    /// As of the last read, by the node's path.
    files: BTreeMap<PathBuf, File>,
    /// The agent's paths at which a change can alter the next read.
    pub watched: Vec<PathBuf>,
}

#[derive(Debug)]
pub struct File {
    pub content: Content,
    pub has_logged_warnings: bool,
    /// The node's path.
    pub path: PathBuf,
    /// The agent's path, behind any symlink.
    pub target: PathBuf,
    /// While the file still has this one, it need not be read again.
    stamp: Option<Stamp>,
    /// Absent if it was not read.
    bytes_hash: Option<u64>,
    first_seen: Instant,
    modified: SystemTime,
}

type Stamp = ([u64; 3], [i64; 2]);

fn stamp(metadata: &Metadata) -> Stamp {
    let identity = [metadata.dev(), metadata.ino(), metadata.len()];
    (identity, [metadata.ctime(), metadata.ctime_nsec()])
}

impl File {
    /// How long it has held this content, at least. The wall clock alone may have been set back.
    pub fn unchanged_for(&self) -> Duration {
        let by_the_wall = self.modified.elapsed().unwrap_or_default();
        by_the_wall.max(self.first_seen.elapsed())
    }
}

impl Reader {
    pub fn new(host: Host, judge: Judge) -> Self {
        Self {
            host,
            judge,
            files: BTreeMap::new(),
            watched: Vec::new(),
        }
    }

    /// Lists the node's `path`, with what `report` says of each file.
    pub fn read(&mut self, path: &Path, report: &mut dyn FnMut(&mut File) -> Content) -> Listing {
        self.watched.clear();
        let paths = match self.list(path) {
            Ok(paths) => paths,
            Err(error) if leads_nowhere(&error) => return Listing::Missing,
            Err(error) => return Listing::Unreadable(error.to_string()),
        };
        let mut before = mem::take(&mut self.files);
        let alone = paths == [path];
        let mut contents = BTreeMap::new();
        for path in paths {
            let content = match self.file(&path, before.remove(&path)) {
                Ok(Some(mut file)) => {
                    self.watch(file.target.parent());
                    let content = report(&mut file);
                    self.files.insert(path.clone(), file);
                    content
                }
                Err(error) if !leads_nowhere(&error) => Content::Unreadable(error.to_string()),
                _ => continue,
            };
            contents.insert(base_name(&path), content);
        }
        if !alone {
            return Listing::Folder(contents);
        }
        (contents.pop_first()).map_or(Listing::Missing, |(name, one)| Listing::File(name, one))
    }

    fn watch(&mut self, path: Option<&Path>) {
        if let Some(path) = path.filter(|path| !self.watched.iter().any(|known| known == path)) {
            self.watched.push(path.to_owned());
        }
    }

    /// The node's paths of what the kubelet would try to read.
    fn list(&mut self, path: &Path) -> io::Result<Vec<PathBuf>> {
        let target = self.host.resolve(path)?;
        self.watch(Some(&target));
        let parent = self.host.resolve(path.parent().unwrap_or(path))?;
        if target.parent() != Some(&parent) {
            // The path is a symlink, and can be pointed elsewhere.
            self.watch(Some(&parent));
        }
        let metadata = fs::metadata(&target)?;
        if metadata.is_file() {
            return Ok(vec![path.to_owned()]);
        }
        if !metadata.is_dir() {
            return Err(io::Error::other("neither a folder nor a regular file"));
        }
        let mut paths = Vec::new();
        for (count, entry) in fs::read_dir(&target)?.enumerate() {
            if count == MAX_ENTRIES {
                return Err(io::Error::other(format!("more than {MAX_ENTRIES} files")));
            }
            let name = entry?.file_name();
            if !name.as_bytes().starts_with(b".") {
                paths.push(path.join(name));
            }
        }
        Ok(paths)
    }

    /// Nothing for a folder, a pipe, a socket or a device.
    fn file(&self, path: &Path, known: Option<File>) -> io::Result<Option<File>> {
        let target = self.host.resolve(path)?;
        let before = fs::metadata(&target)?;
        if !before.is_file() {
            return Ok(None);
        }
        if (known.as_ref()).is_some_and(|known| known.stamp == Some(stamp(&before))) {
            return Ok(known);
        }
        let bytes = match host::read_bytes(&target, MAX_BYTES) {
            Err(error) if error.kind() == ErrorKind::FileTooLarge => None,
            read => Some(read?),
        };
        // Taken after the read, so that a write during it makes the content look fresh.
        let modified = fs::metadata(&target)?.modified()?;
        let bytes_hash = bytes.as_deref().map(xxh3_64);
        // A backup that is moved into place keeps its time of modification.
        let written = Timestamp::new(before.ctime(), before.ctime_nsec().try_into().unwrap_or(0));
        let (content, has_logged_warnings, first_seen) = match (known, bytes) {
            (Some(known), _) if known.bytes_hash == bytes_hash => {
                (known.content, known.has_logged_warnings, known.first_seen)
            }
            (_, Some(bytes)) => (
                self.judge.file(path, bytes, written.unwrap_or_default()),
                false,
                Instant::now(),
            ),
            (_, None) => {
                let refused = Content::Refused("the file must be smaller than 10 MiB".to_owned());
                (refused, false, Instant::now())
            }
        };
        let mut file = File {
            content,
            has_logged_warnings,
            path: path.to_owned(),
            target,
            stamp: None,
            bytes_hash,
            first_seen,
            modified,
        };
        file.stamp = (file.unchanged_for() > TIME_GRAIN).then(|| stamp(&before));
        Ok(Some(file))
    }
}

/// Also true of a loop of symlinks.
fn leads_nowhere(error: &io::Error) -> bool {
    host::is_absent(error) || error.raw_os_error() == Some(libc::ELOOP)
}
