//! The state folder, which one agent has to itself. Another's cursors would hide lines from it.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, BufWriter, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::PathBuf,
};

use nix::libc::{O_NOFOLLOW, O_NONBLOCK};

/// A file and not the folder, which any user who can read it could lock.
const LOCK: &str = "lock";
pub const PRIVATE: u32 = 0o600;

pub struct StateFolder {
    pub path: PathBuf,
    /// Whether it hung, or was another agent's, at the start.
    pub is_out_of_reach: bool,
    lock: Option<File>,
}

impl StateFolder {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            is_out_of_reach: false,
            lock: None,
        }
    }

    /// Creates and locks it, again if it has been deleted. [`is_taken`] tells if another agent has it.
    pub fn hold(&mut self) -> io::Result<()> {
        let path = self.path.join(LOCK);
        let inode = |file: io::Result<fs::Metadata>| file.ok().map(|it| (it.dev(), it.ino()));
        let held = self.lock.as_ref().and_then(|file| inode(file.metadata()));
        if held.is_some() && held == inode(fs::metadata(&path)) {
            return Ok(());
        }
        (DirBuilder::new().recursive(true).mode(0o700)).create(&self.path)?;
        let file = (File::options().append(true).create(true).mode(PRIVATE))
            .custom_flags(O_NOFOLLOW | O_NONBLOCK)
            .open(path)?;
        // Any other error is that of a filesystem without locks.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            let cause = "another agent has locked the folder; give each a --state-dir of its own";
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, cause));
        }
        self.lock = Some(file);
        Ok(())
    }

    /// The new file is on the disk before it replaces the old one, so a loss of power leaves one of the two.
    pub fn replace(
        &self,
        name: &str,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let draft = self.path.join(name).with_added_extension("new");
        // An old draft could have another mode or owner, or be open in another process.
        let _ = fs::remove_file(&draft);
        let file = (File::options().write(true).create_new(true).mode(PRIVATE)).open(&draft)?;
        let mut buffered = BufWriter::new(file);
        let written = write(&mut buffered).and_then(|()| buffered.into_inner()?.sync_all());
        // On a full disk, half a draft would take the room that is left.
        written.inspect_err(|_| drop(fs::remove_file(&draft)))?;
        fs::rename(draft, self.path.join(name))?;
        File::open(&self.path)?.sync_all()
    }
}

pub fn is_taken(outcome: &io::Result<()>) -> bool {
    (outcome.as_ref()).is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy)
}
