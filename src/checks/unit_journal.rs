//! The one reader of what systemd logs of its units, for `units` and `restarts`.

mod log;

use std::{
    io, iter,
    sync::{Arc, Mutex, Weak},
    thread,
    time::Duration,
};

use glob::Pattern;
use nix::sys::inotify::AddWatchFlags;
use tokio::sync::watch;

pub use self::log::{Moment, Unit, UnitLog};
use super::context::NoResult;
use crate::{
    host::{
        self, Host, lock,
        own_inotify::OwnInotify,
        wait::{StopHandle, Waiter, Wake, stop_handle},
    },
    logs::journal::Reader,
    model::time::Now,
};

/// However busy the journal is, it is read only this often.
const PAUSE: Duration = Duration::from_secs(1);
/// The same, while it gains only entries that are not about units, as on most nodes it always does.
const PAUSE_WITHOUT_NEWS: Duration = Duration::from_secs(2);
/// A mount over a watched folder gives no event.
const RECHECK: Duration = Duration::from_mins(1);

pub struct UnitJournal {
    host: Host,
    /// Locked for a whole read, which can hang.
    reader: Mutex<Option<Reader>>,
    log: watch::Sender<UnitLog>,
    listener: Mutex<Option<StopHandle>>,
}

impl UnitJournal {
    pub fn new(host: &Host) -> Self {
        Self {
            host: host.clone(),
            reader: Mutex::default(),
            log: watch::Sender::default(),
            listener: Mutex::default(),
        }
    }

    /// Takes in the entries since the last call. It blocks.
    /// With other `critical` units than before it reads from the boot on, for their clean stops.
    pub fn catch_up(
        &self,
        critical: Option<&[Pattern]>,
        now: impl Fn() -> Now,
    ) -> Result<(), NoResult> {
        let mut reader = lock(&self.reader);
        // The other check goes on with the old log until the new one is whole.
        let mut new_log = critical
            .filter(|critical| self.log().critical() != *critical)
            .map(UnitLog::new);
        if let Some(log) = &new_log {
            *reader = Some(Reader::new(&self.host, None, &log.filter()));
        }
        let reader =
            reader.get_or_insert_with(|| Reader::new(&self.host, None, &self.log().filter()));
        let (mut has_news, mut read) = (new_log.is_some(), Ok(()));
        while let Some(entry) = reader.next_entry().unwrap_or_else(|error| {
            read = Err(error);
            None
        }) {
            has_news = true;
            // No check is woken before the end, when a unit's present state is known.
            self.log.send_if_modified(|log| {
                new_log.as_mut().unwrap_or(log).take(&entry, now());
                false
            });
        }
        self.log.send_if_modified(|log| {
            if let Some(new_log) = new_log {
                *log = new_log;
            }
            log.note_read(read.is_ok()) || has_news
        });
        read.map_err(|error| {
            if error.kind() == io::ErrorKind::NotFound && !self.host.may_have("/run/systemd/system")
            {
                NoResult::NotApplicable("there is no journal".into())
            } else {
                NoResult::CannotCheck(format!("cannot read the journal: {error}"))
            }
        })
    }

    /// Takes all changes. True if they are writes to known files, and add nothing to read.
    /// That is far cheaper to tell than [`Self::catch_up`], which lists the folders.
    fn finds_no_news_in(&self, changes: &OwnInotify) -> bool {
        let writes =
            AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_ATTRIB | AddWatchFlags::IN_CLOSE_WRITE;
        let batches = iter::repeat_with(|| changes.take()).take_while(|events| !events.is_empty());
        let kinds: AddWatchFlags = batches.flatten().map(|event| event.mask).collect();
        !kinds.is_empty()
            && writes.contains(kinds)
            && (lock(&self.reader).as_mut()).is_some_and(Reader::is_at_end_of_open_files)
    }

    /// It holds the reader up, so nothing that can hang is done meanwhile.
    pub fn log(&self) -> watch::Ref<'_, UnitLog> {
        self.log.borrow()
    }

    /// Ends once new entries have made the log as `holds` asks.
    pub async fn until(self: Arc<Self>, holds: impl FnMut(&UnitLog) -> bool) {
        self.start_listening();
        let _ = self.log.subscribe().wait_for(holds).await;
    }

    /// Without a thread, the checks' intervals remain.
    fn start_listening(self: &Arc<Self>) {
        let mut listener = lock(&self.listener);
        if listener.is_none()
            && let Ok((stop_handle, waiter)) = stop_handle()
        {
            let (journal, thread) = (Arc::downgrade(self), thread::Builder::new());
            let started = (thread.name("units".into())).spawn(move || listen(&journal, &waiter));
            *listener = started.ok().map(|_| stop_handle);
        }
    }
}

fn listen(journal: &Weak<UnitJournal>, waiter: &Waiter) {
    let (mut changes, mut folders) = (OwnInotify::new(), Vec::new());
    let (mut is_watched, mut is_readable) = (false, false);
    while let Some(journal) = journal.upgrade() {
        let has_no_news = journal.finds_no_news_in(&changes) && is_watched && is_readable;
        if !has_no_news {
            is_watched = changes.watch(&folders);
            // The checks read again, and report the error.
            is_readable = journal.catch_up(None, host::now).is_ok();
        }
        let found = (lock(&journal.reader).as_ref()).map(|reader| reader.folders().to_vec());
        drop(journal);
        if let Some(found) = found.filter(|found| *found != folders) {
            // A change in a folder that was not yet watched has gone unheard.
            (folders, is_watched) = (found, false);
            continue;
        }
        let pause = if has_no_news {
            PAUSE_WITHOUT_NEWS
        } else {
            PAUSE
        };
        if waiter.wait(None, Some(pause)) != Wake::Stop && is_watched {
            waiter.wait(changes.fd(), Some(RECHECK));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::{checks::tests::log_units, host::fixture::Fixture};

    #[test]
    fn only_a_write_of_other_entries_to_a_known_file_is_no_news() {
        let node = Fixture::with(&[]);
        let folder = node.path(&format!("/var/log/journal/{:032}", 1));
        fs::create_dir_all(&folder).unwrap();
        log_units(&node, 0, &["started a.service"]);
        let (journal, mut changes) = (UnitJournal::new(&node.host), OwnInotify::new());
        assert!(changes.watch(std::slice::from_ref(&folder)));
        let is_news = |change: &dyn Fn()| {
            journal.catch_up(None, host::now).unwrap();
            change();
            !journal.finds_no_news_in(&changes)
        };
        // With no critical unit, a clean exit is not read.
        let other_entry = || log_units(&node, 0, &["exited a.service"]);
        assert!(!is_news(&other_entry));
        assert!(is_news(&|| log_units(&node, 0, &["failed a.service"])));
        assert!(!is_news(&other_entry));
        assert!(is_news(&|| ()), "a mount over the folder gives no event");
        let new = folder.join("new.journal");
        assert!(is_news(&|| fs::write(&new, "").unwrap()));
        let whole = || {
            fs::copy(folder.join("system.journal"), &new).unwrap();
        };
        assert!(is_news(&whole));
    }
}
