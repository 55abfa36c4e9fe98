//! The files that a log was rotated into while the agent was down.

use std::{
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// A folder with more entries is searched no further.
const MAX_ENTRIES: usize = 10_000;

/// The regular files beside a log, oldest first.
pub struct Neighbours {
    name: String,
    files: Vec<Neighbour>,
}

pub struct Neighbour {
    pub path: PathBuf,
    name: String,
    metadata: Metadata,
}

impl Neighbours {
    pub fn of(log: &Path) -> Self {
        let name = |path: &Path| {
            path.file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned()
        };
        let entries = log.parent().and_then(|folder| fs::read_dir(folder).ok());
        let mut files: Vec<_> = (entries.into_iter().flatten().flatten().take(MAX_ENTRIES))
            .filter_map(|entry| {
                let (path, metadata) = (entry.path(), entry.metadata().ok()?);
                let name = name(&path);
                (metadata.is_file() && path != log).then_some(Neighbour {
                    path,
                    name,
                    metadata,
                })
            })
            .collect();
        // Of two that were written in one tick of the clock, `.2` is older than `.1`.
        files.sort_by_cached_key(|it| {
            (
                it.metadata.modified().ok(),
                std::cmp::Reverse(it.name.clone()),
            )
        });
        Self {
            name: name(log),
            files,
        }
    }

    /// Those that can hold a cursor's line: the file with its inode, and then each copy.
    /// Inodes are reused, so the name must fit too unless the line can be checked.
    pub fn candidates(&self, inode: u64, has_line: bool) -> impl Iterator<Item = &Neighbour> {
        let is_same = move |file: &&Neighbour| {
            file.metadata.ino() == inode && (has_line || self.suffix(file).is_some())
        };
        let copies = (self.files.iter().rev()).filter(move |file| has_line && self.is_plain(file));
        self.files.iter().filter(is_same).chain(copies)
    }

    /// The log's rotations that are newer than `file`, each with whether it can be read as it is.
    pub fn after(&self, file: &Neighbour) -> impl Iterator<Item = (&Neighbour, bool)> {
        let later = self
            .files
            .iter()
            .skip_while(|other| other.path != file.path);
        (later.skip(1).filter(|other| self.suffix(other).is_some()))
            .map(|other| (other, self.is_plain(other)))
    }

    /// The `.1.gz` of `app.log.1.gz`, or the `-20260101` of `app.log-20260101`.
    fn suffix<'a>(&self, file: &'a Neighbour) -> Option<&'a str> {
        let suffix = file.name.strip_prefix(&self.name)?;
        let number = suffix.strip_prefix(['.', '-', '_'])?;
        (number.starts_with(|first: char| first.is_ascii_digit()) || number == "old")
            .then_some(suffix)
    }

    fn is_plain(&self, file: &Neighbour) -> bool {
        let is_packed = |suffix: &str| suffix.ends_with(char::is_alphabetic) && suffix != ".old";
        self.suffix(file).is_some_and(|suffix| !is_packed(suffix))
    }
}
