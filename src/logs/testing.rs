//! What the readers' tests share.

use std::{
    fs::File,
    io::Write,
    path::Path,
    time::{Duration, Instant},
};

use proptest::test_runner::{Config, RngSeed};
use tokio::sync::mpsc::{Receiver, channel};

use super::Follower;
use crate::{
    host::Host,
    model::{
        finding::Match,
        input::{Assignment, Input, LogBatch},
        plan::{Log, LogSource},
        record::Cursor,
        trigger::Trigger,
    },
};

pub fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        ..Config::default()
    }
}

/// A log whose one rule matches `fault`.
pub fn log(source: LogSource) -> Log {
    let mut log = Log::new("test", source, Duration::from_mins(5));
    log.triggers = vec![Trigger::raising(&"rule".into(), "fault").unwrap()];
    log
}

pub fn append(path: &Path, bytes: impl AsRef<[u8]>) {
    let mut file = File::options()
        .append(true)
        .create(true)
        .open(path)
        .unwrap();
    file.write_all(bytes.as_ref()).unwrap();
}

pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Whether this process has a descriptor whose target holds `name`.
pub fn has_open(name: &str) -> bool {
    let descriptors = std::fs::read_dir("/proc/self/fd").unwrap();
    descriptors
        .filter_map(|entry| entry.ok()?.path().read_link().ok())
        .any(|target| target.to_string_lossy().contains(name))
}

/// A follower, and the sum of what it has sent.
pub struct Watched {
    pub follower: Follower,
    inputs: Receiver<Input>,
    pub total: LogBatch,
    pub batches: usize,
    pub errors: Vec<String>,
    pub failing: bool,
}

impl Watched {
    pub fn start(log: &Log, resume: Option<Cursor>, root: &Path) -> Self {
        let (sender, inputs) = channel(4);
        let assignment = Assignment {
            cursor: resume,
            ..Assignment::default()
        };
        Self {
            follower: (Follower::start(log, &assignment, &Host::new(root), sender).unwrap()).0,
            inputs,
            total: LogBatch::default(),
            batches: 0,
            errors: Vec::new(),
            failing: false,
        }
    }

    /// Starts, and waits for the end of the backlog.
    pub fn caught_up(log: &Log, resume: Option<Cursor>, root: &Path) -> Self {
        let mut watched = Self::start(log, resume, root);
        watched.until(|watched| watched.total.caught_up);
        watched
    }

    pub fn until(&mut self, done: impl Fn(&Self) -> bool) {
        while !done(self) {
            let what = format!(
                "more than {:.500} and {:?}",
                self.messages().join("|"),
                self.errors
            );
            let input = eventually(&what, || self.inputs.try_recv().ok());
            self.failing = matches!(input, Input::LogFailed { .. });
            match input {
                Input::Log(batch) => {
                    self.batches += 1;
                    self.total.matches.extend(batch.matches);
                    self.total.lost += batch.lost;
                    self.total.cut += batch.cut;
                    self.total.cursor = batch.cursor;
                    self.total.caught_up = batch.caught_up;
                }
                Input::LogFailed { error, .. } => self.errors.push(error),
                other => panic!("{other:?}"),
            }
        }
    }

    pub fn messages(&self) -> Vec<&str> {
        let matches = self.total.matches.iter();
        matches.map(|found| &*found.finding.message).collect()
    }

    /// Waits for as many matches, and checks that they are all that there have been.
    #[track_caller]
    pub fn expect(&mut self, messages: &[&str]) -> &[Match] {
        self.until(|watched| watched.total.matches.len() >= messages.len());
        assert_eq!(self.messages(), messages);
        &self.total.matches
    }

    /// Stops, and gives the cursor that would have been saved.
    pub fn stop(mut self) -> Option<Cursor> {
        drop(self.follower);
        while self.inputs.blocking_recv().is_some() {}
        self.total.cursor
    }
}
