//! How a reader's thread sleeps: until its input, a file change, a timeout or the order to stop.

use std::{
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::fd::{AsFd, BorrowedFd},
    path::PathBuf,
    time::Duration,
};

use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor},
};

/// The owner's end of a thread. Dropping it tells the thread to stop.
#[derive(Debug)]
pub struct StopHandle(PipeWriter);

impl StopHandle {
    /// Wakes the thread with [`Wake::Nudged`].
    pub fn nudge(&self) {
        // A full pipe has a nudge waiting already.
        let _ = (&self.0).write(&[0]);
    }
}

/// The thread's end.
#[derive(Debug)]
pub struct Waiter(PipeReader);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    Readable,
    TimedOut,
    Nudged,
    Stop,
}

pub fn stop_handle() -> io::Result<(StopHandle, Waiter)> {
    let (reader, writer) = io::pipe()?;
    fcntl(&writer, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok((StopHandle(writer), Waiter(reader)))
}

impl Waiter {
    /// Sleeps until `input` can be read or `timeout` has passed, at the most.
    pub fn wait(&self, input: Option<BorrowedFd>, timeout: Option<Duration>) -> Wake {
        let stop_handle = self.0.as_fd();
        let mut polled = [stop_handle, input.unwrap_or(stop_handle)]
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let timeout = timeout.map_or(PollTimeout::NONE, |span| {
            span.try_into().unwrap_or(PollTimeout::MAX)
        });
        match poll(&mut polled, timeout) {
            Ok(0) => Wake::TimedOut,
            Ok(_) if polled[0].any() == Some(true) => match (&self.0).read(&mut [0; 64]) {
                Ok(0) => Wake::Stop,
                _ => Wake::Nudged,
            },
            // After a signal, the caller's next read finds out whether there is anything.
            _ => Wake::Readable,
        }
    }
}

/// Watches each path for writes; for one that is missing, the nearest folder above it.
pub fn watch_nearest(inotify: &Inotify, paths: &[PathBuf]) -> Vec<WatchDescriptor> {
    let kinds = AddWatchFlags::IN_ALL_EVENTS
        - (AddWatchFlags::IN_ACCESS | AddWatchFlags::IN_OPEN | AddWatchFlags::IN_CLOSE_NOWRITE);
    let watch =
        |path: &PathBuf| (path.ancestors()).find_map(|at| inotify.add_watch(at, kinds).ok());
    paths.iter().filter_map(watch).collect()
}

/// Hears of changes in folders. It can miss some, so its users also look on a timer.
#[derive(Debug)]
pub struct Changes {
    /// Absent when the user's inotify instances are used up.
    inotify: Option<Inotify>,
    watches: Vec<WatchDescriptor>,
}

impl Changes {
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

    /// For [`Waiter::wait`].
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

    #[test]
    fn a_waiter_wakes_for_a_nudge_and_then_for_the_dropped_stop_handle() {
        let (stop_handle, waiter) = stop_handle().unwrap();
        assert_eq!(waiter.wait(None, Some(Duration::ZERO)), Wake::TimedOut);
        stop_handle.nudge();
        assert_eq!(waiter.wait(None, None), Wake::Nudged);
        drop(stop_handle);
        assert_eq!(waiter.wait(None, None), Wake::Stop);
    }

    #[test]
    fn a_missing_folder_is_heard_of_when_it_appears() {
        let root = tempfile::tempdir().unwrap();
        let (_stop_handle, waiter) = stop_handle().unwrap();
        let mut changes = Changes::new();
        assert!(changes.watch(&[root.path().join("late")]));
        std::fs::create_dir(root.path().join("late")).unwrap();
        assert_eq!(waiter.wait(changes.fd(), None), Wake::Readable);
        assert_eq!(changes.take()[0].name, Some("late".into()));
    }
}
