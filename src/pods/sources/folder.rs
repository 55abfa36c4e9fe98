//! The `file` source: a thread that follows the manifest path.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    time::{Duration, Instant},
};

use nix::sys::inotify::{AddWatchFlags, InotifyEvent};
use tokio::sync::mpsc::Sender;

use super::{
    Timing,
    reader::{File, Reader},
    setup::{Report, Setup},
};
use crate::{
    host::{
        Host,
        own_inotify::OwnInotify,
        wait::{Waiter, Wake},
    },
    model::{pod::Content, text::one_line},
};

/// The steps of one save, such as an editor's rename and write, come closer together than this.
const QUIET: Duration = Duration::from_millis(150);
/// Changes that never pause still show within a second.
const MAX_QUIET_WAITS: usize = 4;
/// Without inotify, rescans come this many times as often.
const UNWATCHED_HASTE: u32 = 4;
const MAX_WRITERS: usize = 1000;

/// What the thread tells of each look, so that one that hangs is noticed.
pub enum Progress {
    Looking,
    Found(Box<Report>),
}

pub struct Follower {
    pub host: Host,
    pub setup: Setup,
    pub reader: Reader,
    pub timing: Timing,
    pub waiter: Waiter,
}

impl Follower {
    /// Returns when its stop handle is dropped.
    pub fn run(mut self, progress: &Sender<Progress>) {
        let mut changes = OwnInotify::new();
        let mut writers = Writers::default();
        let mut refreshed = Instant::now();
        while progress.blocking_send(Progress::Looking).is_ok() {
            if refreshed.elapsed() >= self.timing.period {
                self.setup.refresh(&self.host);
                refreshed = Instant::now();
            }
            let watched = self.reader.watched.clone();
            let mut sleep = self.timing.period.saturating_sub(refreshed.elapsed());
            let is_watched = changes.watch(&watched);
            if !is_watched {
                sleep = sleep.min(self.timing.period / UNWATCHED_HASTE);
            }
            let mut report = self.look(&writers, &mut sleep);
            report.scan.is_watched = is_watched;
            if progress
                .blocking_send(Progress::Found(report.into()))
                .is_err()
            {
                return;
            }
            if watched != self.reader.watched {
                // Only a read that starts after the watches do can miss nothing.
                sleep = Duration::ZERO;
            }
            if self.sleep(sleep, &changes, &mut writers) == Wake::Stop {
                return;
            }
        }
    }

    /// Shortens `sleep` to when the first unsettled file can be trusted.
    fn look(&mut self, writers: &Writers, sleep: &mut Duration) -> Report {
        let (path, timing) = (self.setup.path(), self.timing);
        let listing = self.reader.read(&path, &mut |file| {
            let refused = matches!(file.content, Content::Refused(_));
            // Half a manifest is often a valid one, so an open file is not trusted either way.
            let timeout = match (writers.holds(file), refused) {
                (true, _) => timing.open_file,
                (false, true) => timing.settle,
                (false, false) => QUIET,
            };
            let mut wait = timeout.saturating_sub(file.unchanged_for());
            if refused {
                wait = wait.max(timing.doubt());
            }
            if !wait.is_zero() {
                *sleep = wait.min(*sleep);
                return Content::Unsettled;
            }
            if !timing.doubt().is_zero() {
                *sleep = timing.doubt().min(*sleep);
            } else if !std::mem::replace(&mut file.has_logged_warnings, true)
                && let Content::Pod(pod) = &file.content
            {
                let name = one_line(&file.path.to_string_lossy());
                for warning in pod.warnings() {
                    tracing::warn!("manifest {name}: {}", one_line(warning));
                }
            }
            file.content.clone()
        });
        self.setup.report(listing)
    }

    /// Sleeps for `span`, or until changes have come and paused.
    fn sleep(&self, span: Duration, changes: &OwnInotify, writers: &mut Writers) -> Wake {
        // `poll` rounds down to milliseconds, and waking early would mean looking twice.
        let span = span + Duration::from_millis(1);
        let wake = self.waiter.wait(changes.fd(), Some(span));
        if wake != Wake::Readable {
            return wake;
        }
        writers.hear(changes);
        for _ in 0..MAX_QUIET_WAITS {
            if self.waiter.wait(None, Some(QUIET)) == Wake::Stop {
                return Wake::Stop;
            }
            if !writers.hear(changes) {
                break;
            }
        }
        wake
    }
}

/// The names of files that were written to and not closed since.
#[derive(Debug, Default)]
struct Writers(BTreeSet<OsString>);

impl Writers {
    fn holds(&self, file: &File) -> bool {
        (file.target.file_name()).is_some_and(|name| self.0.contains(name))
    }

    /// Takes the changes that wait, and returns whether there were any.
    fn hear(&mut self, changes: &OwnInotify) -> bool {
        let mut heard = false;
        // More reads than empty a full queue, yet an end should it keep filling.
        for _ in 0..1000 {
            let events = changes.take();
            if events.is_empty() {
                break;
            }
            heard = true;
            for event in events {
                self.note(event);
            }
        }
        heard
    }

    fn note(&mut self, event: InotifyEvent) {
        if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) || self.0.len() == MAX_WRITERS {
            self.0.clear();
        }
        let Some(name) = event.name else { return };
        if event.mask.contains(AddWatchFlags::IN_MODIFY) {
            self.0.insert(name);
        } else if !event.mask.contains(AddWatchFlags::IN_ATTRIB) {
            self.0.remove(&name);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, io::Write};

    use super::*;

    #[test]
    fn after_an_overflow_no_file_counts_as_open_since_its_close_may_be_lost() {
        let folder = tempfile::tempdir().unwrap();
        let (mut changes, mut writers) = (OwnInotify::new(), Writers::default());
        assert!(changes.watch(&[folder.path().to_owned()]));
        let mut files = ["a", "b"].map(|name| fs::File::create(folder.path().join(name)).unwrap());
        files[0].write_all(b"x").unwrap();
        assert!(writers.hear(&changes) && writers.0.len() == 1);

        let room = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
        // The kernel merges an event only with the same one just before it.
        for turn in 0..=room.trim().parse::<usize>().unwrap() {
            files[turn % 2].write_all(b"x").unwrap();
        }
        drop(files);
        assert!(writers.hear(&changes), "an overflow leads to a look");
        while writers.hear(&changes) {}
        assert_eq!(writers.0, BTreeSet::new());
    }
}
