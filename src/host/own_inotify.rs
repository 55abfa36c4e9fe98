//! An inotify instance for one thread.

use std::{
    os::fd::{AsFd, BorrowedFd},
    path::PathBuf,
};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};

/// Watches each path for writes; for one that is missing, the nearest folder above it.
pub(super) fn watch_nearest(inotify: &Inotify, paths: &[PathBuf]) -> Vec<WatchDescriptor> {
    let kinds = AddWatchFlags::IN_ALL_EVENTS
        - (AddWatchFlags::IN_ACCESS | AddWatchFlags::IN_OPEN | AddWatchFlags::IN_CLOSE_NOWRITE);
    let watch =
        |path: &PathBuf| (path.ancestors()).find_map(|at| inotify.add_watch(at, kinds).ok());
    paths.iter().filter_map(watch).collect()
}

/// Hears of changes in folders. It can miss some, so its users also look on a timer.
#[derive(Debug)]
pub struct OwnInotify {
    /// Absent when the user's inotify instances are used up.
    inotify: Option<Inotify>,
    watches: Vec<WatchDescriptor>,
}

impl OwnInotify {
    pub fn new() -> Self {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok();
        Self {
            inotify,
            watches: Vec::new(),
        }
    }

    /// Watches just these paths; for one that is missing, the nearest folder above it.
    /// Returns whether all of them are covered.
    pub fn watch(&mut self, paths: &[PathBuf]) -> bool {
        let Some(inotify) = &self.inotify else {
            return false;
        };
        let watches = watch_nearest(inotify, paths);
        for old in self.watches.iter().filter(|old| !watches.contains(old)) {
            // The kernel has dropped the watch itself if its folder is gone.
            let _ = inotify.rm_watch(*old);
        }
        self.watches = watches;
        self.watches.len() == paths.len()
    }

    /// For `Waiter::wait`.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    /// Takes some of the changes that wait, if there are any.
    pub fn take(&self) -> Vec<InotifyEvent> {
        self.inotify
            .as_ref()
            .and_then(|inotify| inotify.read_events().ok())
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::wait::{Wake, stop_handle};

    #[test]
    fn a_missing_folder_is_heard_of_when_it_appears() {
        let root = tempfile::tempdir().unwrap();
        let (_stop_handle, waiter) = stop_handle().unwrap();
        let mut changes = OwnInotify::new();
        assert!(changes.watch(&[root.path().join("late")]));
        std::fs::create_dir(root.path().join("late")).unwrap();
        assert_eq!(waiter.wait(changes.fd(), None), Wake::Readable);
        assert_eq!(changes.take()[0].name, Some("late".into()));
    }
}
