//! One inotify instance for all logs. The kernel gives all of root's processes 128 together.

use std::{
    collections::{HashMap, HashSet},
    os::fd::{AsFd, BorrowedFd},
    path::PathBuf,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use nix::sys::{
    eventfd::{EfdFlags, EventFd},
    inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor},
};

use super::{
    Host, lock,
    own_inotify::watch_nearest,
    wait::{StopHandle, Waiter, Wake, stop_handle},
};

/// Lets the kernel fold a flood of writes into few events.
const PAUSE: Duration = Duration::from_millis(10);
/// A read of 4 KiB that leaves events behind has at least this many.
const FULL_READ: usize = 15;
const MAX_READS: usize = 256;

/// Its thread ends with the last subscription.
#[derive(Debug)]
pub struct SharedInotify {
    watches: Arc<Watches>,
    _thread: StopHandle,
}

#[derive(Debug)]
struct Watches {
    inotify: Inotify,
    /// Never locked while a path is looked up, which hangs on a dead mount.
    subscribers: Mutex<HashMap<WatchDescriptor, Vec<Arc<EventFd>>>>,
}

impl SharedInotify {
    fn start() -> Option<Arc<Self>> {
        let watches = Arc::new(Watches {
            inotify: Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok()?,
            subscribers: Mutex::default(),
        });
        let ((stop_handle, waiter), shared) = (stop_handle().ok()?, watches.clone());
        let thread = thread::Builder::new().name("inotify".into());
        thread.spawn(move || shared.pass_on(&waiter)).ok()?;
        Some(Arc::new(Self {
            watches,
            _thread: stop_handle,
        }))
    }
}

impl Watches {
    fn pass_on(&self, waiter: &Waiter) {
        while waiter.wait(Some(self.inotify.as_fd()), None) != Wake::Stop {
            let (mut changed, mut has_lost) = (HashSet::new(), false);
            // To the queue's end, or a flood in some logs would hold back the news of another.
            for _ in 0..MAX_READS {
                let events = self.inotify.read_events().unwrap_or_default();
                changed.extend(events.iter().map(|event| event.wd));
                has_lost |= (events.iter()).any(|it| it.mask == AddWatchFlags::IN_Q_OVERFLOW);
                if events.len() < FULL_READ {
                    break;
                }
            }
            for (watch, subscribers) in &*lock(&self.subscribers) {
                if has_lost || changed.contains(watch) {
                    for subscriber in subscribers {
                        wake(subscriber);
                    }
                }
            }
            thread::sleep(PAUSE);
        }
    }
}

fn wake(subscriber: &EventFd) {
    // A counter that is full wakes its reader too.
    let _ = subscriber.write(1);
}

/// Hears that something at its paths has changed. It can miss some, so its users also look on a timer.
#[derive(Debug)]
pub struct Subscription {
    /// Absent when the user's inotify instances are used up.
    link: Option<(Arc<SharedInotify>, Arc<EventFd>)>,
    watches: Vec<WatchDescriptor>,
}

impl Subscription {
    pub fn new(host: &Host) -> Self {
        let mut cached = lock(&host.cache.inotify);
        let shared = cached.upgrade().or_else(SharedInotify::start);
        *cached = shared.as_ref().map(Arc::downgrade).unwrap_or_default();
        let counter = EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC);
        Self {
            link: shared.zip(counter.ok().map(Arc::new)),
            watches: Vec::new(),
        }
    }

    /// Watches just these paths; for one that is missing, the nearest folder above it.
    /// Returns whether all of them are covered.
    pub fn watch(&mut self, paths: &[PathBuf]) -> bool {
        let Some((shared, own)) = &self.link else {
            return false;
        };
        let inotify = &shared.watches.inotify;
        let watches = watch_nearest(inotify, paths);
        if watches != self.watches {
            let mut subscribers = lock(&shared.watches.subscribers);
            for old in &self.watches {
                (subscribers.entry(*old).or_default()).retain(|other| !Arc::ptr_eq(other, own));
            }
            for new in &watches {
                subscribers.entry(*new).or_default().push(own.clone());
            }
            for (unused, _) in subscribers.extract_if(|_, all| all.is_empty()) {
                // The kernel has dropped the watch itself if its folder is gone.
                let _ = inotify.rm_watch(unused);
            }
            // Before the lock, an event may have gone by, or another log may have removed the watch.
            wake(own);
        }
        self.watches = watches;
        self.watches.len() == paths.len()
    }

    /// For [`Waiter::wait`].
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.link.as_ref().map(|(_, own)| own.as_fd())
    }

    /// Forgets the changes so far.
    pub fn clear(&self) {
        if let Some((_, own)) = &self.link {
            let _ = own.read();
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.watch(&[]);
    }
}
