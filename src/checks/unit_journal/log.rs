//! What systemd's entries of this boot add up to for each unit. They are told by `MESSAGE_ID`,
//! whatever a unit's description and systemd's wording.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use glob::Pattern;
use jiff::Timestamp;

use crate::{
    logs::journal::Entry,
    model::{plan::JournalFilter, text::one_line_of, time::Now},
};

const STARTING: &str = "7d4958e842da4a758f6c1cdc7b36dcc5";
const STARTED: &str = "39f53479d3a045ac8e11786248231fbf";
const START_FAILED: &str = "be02cf6855d2428ba40df7e9d022f03d";
const FAILED: &str = "d9b373ed55a64feb8242e02dbe79a49c";
const RESTART_SCHEDULED: &str = "5eb03494b6584870a536b337290809b3";
const STOPPED: &str = "9d1aaa27d60140bd96365438aad20286";
const EXITED_CLEANLY: &str = "7ad2d189f7e94e70a38c781354912448";

/// The units of pods, logins and single connections. Their failures are not the node's.
const NOT_THE_NODES: [&str; 20] = [
    "cri-containerd-*",
    "crio-*.scope",
    "docker-*.scope",
    "libpod-*",
    "*kubepods*",
    "*-pods-*-volume*.mount",
    "*-plugins-kubernetes.io-*.mount",
    "*-io.containerd.*.mount",
    "*-overlay*.mount",
    "run-containerd-*.mount",
    "run-*netns-*.mount",
    "run-runc-*.mount",
    "run-[rp]*.scope",
    "session-*.scope",
    "user@*",
    "user-runtime-dir@*",
    "ssh@*",
    "sshd@*",
    "*getty@*",
    "systemd-coredump@*",
];
const MAX_UNITS: usize = 2048;
const MAX_NAME: usize = 255;

#[derive(Debug)]
pub struct UnitLog {
    pub units: BTreeMap<String, Unit>,
    /// How many failures there have been.
    pub failures: u64,
    /// Grows with each entry of a unit that is critical or in trouble.
    pub version: u64,
    /// Whether any entry was of level `info`.
    pub has_info: bool,
    is_readable: bool,
    critical: Vec<Pattern>,
    not_the_nodes: Vec<Pattern>,
}

#[derive(Clone, Debug, Default)]
pub struct Unit {
    pub last_failure: Option<Failure>,
    /// Whether it has failed, and has not started well since.
    pub is_failed: bool,
    /// When a critical unit ended cleanly, unless it has started since.
    pub stopped: Option<Moment>,
    /// Its recent attempts to start, however they ended.
    pub starts: VecDeque<Moment>,
    /// Those of them that systemd made because the unit had ended.
    pub restarts: VecDeque<Moment>,
    attempt: Attempt,
}

#[derive(Clone, Debug)]
pub struct Failure {
    /// Such as `exit-code` or `dependency`.
    pub result: String,
    pub time: Moment,
    /// [`UnitLog::failures`] after it.
    pub number: u64,
}

/// How far the attempt that is under way has got. Any of its entries can be the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Attempt {
    #[default]
    None,
    Scheduled,
    Starting,
}

/// When an entry was logged. Once it is read, no jump of the clock changes its age.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    pub wall: Timestamp,
    pub since_boot: Duration,
    age_when_read: Duration,
    read: Duration,
}

impl Moment {
    fn of(entry: &Entry, now: Now) -> Self {
        let age = Duration::try_from(now.wall.duration_since(entry.wall));
        Self {
            wall: entry.wall,
            since_boot: entry.uptime,
            // An entry from the future was logged before the clock was set back.
            age_when_read: age.unwrap_or_else(|_| now.uptime.saturating_sub(entry.uptime)),
            read: now.uptime,
        }
    }

    pub fn age(&self, now: Now) -> Duration {
        self.age_when_read + now.uptime.saturating_sub(self.read)
    }
}

impl Default for UnitLog {
    fn default() -> Self {
        Self::new(&[])
    }
}

impl UnitLog {
    /// For how long starts are kept, and how many of one unit.
    pub const WINDOW: Duration = Duration::from_mins(20);
    pub const MAX_STARTS: u32 = 1000;

    pub fn new(critical: &[Pattern]) -> Self {
        Self {
            units: BTreeMap::new(),
            failures: 0,
            version: 0,
            has_info: false,
            is_readable: false,
            critical: critical.to_vec(),
            not_the_nodes: NOT_THE_NODES.into_iter().flat_map(Pattern::new).collect(),
        }
    }

    pub fn critical(&self) -> &[Pattern] {
        &self.critical
    }

    /// Clean ends are most of what systemd logs on a node, so they are read only if they matter.
    pub fn filter(&self) -> JournalFilter {
        let mut ids = vec![STARTING, STARTED, START_FAILED, FAILED, RESTART_SCHEDULED];
        if !self.critical.is_empty() {
            ids.extend([STOPPED, EXITED_CLEANLY]);
        }
        JournalFilter::Messages(ids)
    }

    /// Returns whether that is news.
    pub fn note_read(&mut self, is_readable: bool) -> bool {
        let is_news = std::mem::replace(&mut self.is_readable, is_readable) != is_readable;
        self.version += u64::from(is_news);
        is_news
    }

    pub fn take(&mut self, entry: &Entry, now: Now) {
        let name = entry.field("UNIT").filter(|name| name.len() <= MAX_NAME);
        let (Some(name), true) = (name, entry.is_from_systemd()) else {
            return;
        };
        let id = entry.field("MESSAGE_ID").unwrap_or_default();
        self.has_info |= ![START_FAILED, FAILED].contains(&id);
        let is_in = |patterns: &[Pattern]| patterns.iter().any(|it| it.matches(name));
        let is_critical = is_in(&self.critical);
        if !is_critical && ([STOPPED, EXITED_CLEANLY].contains(&id) || is_in(&self.not_the_nodes)) {
            return;
        }
        let result = match (id, entry.field("JOB_RESULT").unwrap_or("failed")) {
            (FAILED, _) => Some(entry.field("UNIT_RESULT").unwrap_or("failed")),
            // The unit that a target waited for has its own entry.
            (START_FAILED, "dependency") if !is_critical && name.ends_with(".target") => None,
            (
                START_FAILED,
                result @ ("failed" | "timeout" | "dependency" | "assert" | "unsupported"),
            ) => Some(result),
            _ => None,
        };
        self.make_room(now);
        let (time, unit) = (
            Moment::of(entry, now),
            self.units.entry(name.to_owned()).or_default(),
        );
        let was_in_trouble = unit.is_failed || !unit.restarts.is_empty();
        unit.take(id, time, now);
        if let Some(result) = result {
            // A failed start's own entry follows the unit's, which says more.
            let earlier =
                (unit.last_failure.take()).filter(|_| result == "failed" && unit.is_failed);
            self.failures += 1;
            unit.is_failed = true;
            unit.last_failure = Some(Failure {
                result: earlier.map_or_else(|| one_line_of(result, 64), |it| it.result),
                time,
                number: self.failures,
            });
        }
        let is_news = is_critical || was_in_trouble || unit.is_failed || !unit.restarts.is_empty();
        self.version += u64::from(is_news);
    }

    /// Drops the older half, and of those first the units that are well.
    fn make_room(&mut self, now: Now) {
        if self.units.len() < MAX_UNITS {
            return;
        }
        let mut all: Vec<_> = std::mem::take(&mut self.units).into_iter().collect();
        all.sort_by_cached_key(|(name, unit)| {
            let is_critical = self.critical.iter().any(|it| it.matches(name));
            let last = (unit.starts.back()).or(unit.last_failure.as_ref().map(|it| &it.time));
            let is_looping = unit.starts.len() > 1;
            let age = last.map_or(Duration::MAX, |time| time.age(now));
            (!is_critical, !is_looping, !unit.is_failed, age)
        });
        self.units.extend(all.drain(..MAX_UNITS / 2));
    }
}

impl Unit {
    pub fn is_starting(&self) -> bool {
        self.attempt == Attempt::Starting
    }

    fn take(&mut self, id: &str, time: Moment, now: Now) {
        let add = |times: &mut VecDeque<Moment>| {
            times.push_back(time);
            let old = times.partition_point(|it| it.age(now) >= UnitLog::WINDOW);
            times.drain(..old.max(times.len().saturating_sub(UnitLog::MAX_STARTS as usize)));
        };
        let (is_new_attempt, attempt) = match id {
            RESTART_SCHEDULED => (true, Attempt::Scheduled),
            STARTING => (self.attempt != Attempt::Scheduled, Attempt::Starting),
            STARTED | START_FAILED => (self.attempt == Attempt::None, Attempt::None),
            _ => (false, self.attempt),
        };
        self.attempt = attempt;
        if is_new_attempt {
            add(&mut self.starts);
        }
        match id {
            RESTART_SCHEDULED => add(&mut self.restarts),
            STARTED => (self.is_failed, self.stopped) = (false, None),
            STOPPED | EXITED_CLEANLY => self.stopped = self.stopped.or(Some(time)),
            _ => {}
        }
    }
}
