//! Turns the ledger's changes into the history's lines. It holds only what may still change.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::format::{Entry, Evidence, Line, Stored};
use crate::model::{
    budget::Budget,
    excerpt::Excerpt,
    record::{Arrival, Cursor, LogPosition},
    text::{fingerprint, one_line},
    time::{Boot, Now, between},
    vitals::Vitals,
};

pub const REPEAT_WINDOW: Duration = Duration::from_hours(7 * 24);
/// How many entries that have ended can still take in a repeat.
pub const MAX_ENDED: usize = 256;
/// An entry takes in repeats until they pause for this long, and for an hour at most.
const FOLD_GAP: Duration = Duration::from_mins(5);
const FOLD_SPAN: Duration = Duration::from_hours(1);
/// New entries of one reason. The incidents past them share one.
const NODE_ENTRIES: Budget = Budget::new(500, Duration::from_secs(1));
const WORKLOAD_ENTRIES: Budget = Budget::new(40, Duration::from_secs(30));
const TOO_MANY: &str = "too many to keep one by one; the first: ";
/// After a restart or a reload, a problem that is found again within this time is the same one.
const ADOPTION_WAIT: Duration = Duration::from_mins(1);
const MAX_RAISES: usize = 1000;
/// How many entries can wait for the lines that follow theirs.
const MAX_AWAITING: usize = 64;

/// One problem or incident, as the ledger has told of it.
#[derive(Clone, Debug, Default)]
pub struct Sighting<'a> {
    /// For [`Stored::key`].
    pub key: u64,
    pub reason: &'a str,
    pub message: &'a str,
    /// The condition that it raises.
    pub condition: Option<&'a str>,
    pub is_silenced: bool,
    /// Whether any pod can give its reason at will, even where none is named.
    pub is_pods_doing: bool,
    pub time: Timestamp,
    pub ended: Option<Timestamp>,
    /// With its log's name.
    pub position: Option<(&'a Arc<str>, LogPosition)>,
    /// Its namespace and name.
    pub workload: Option<&'a (String, String)>,
    /// Set if a workload is behind it: that, or else its pod or its process.
    pub victim: Option<[&'a str; 2]>,
    /// Set if it has the same name whenever it is told.
    pub id: Option<u64>,
    pub evidence: &'a [String],
}

#[derive(Debug)]
struct Tracked {
    stored: Stored,
    /// Of its message, which each report of a storm is compared with.
    message_hash: u64,
    /// How many of the ledger's problems it stands for. The kernel's log and a check can find the same.
    problems: u32,
    /// Since when it has had none, if it goes on all the same.
    orphaned: Option<Now>,
    has_lasted: bool,
    /// Whether its count already holds the report that follows a problem's start.
    awaits_report: bool,
    is_changed: bool,
}

#[derive(Debug, Default)]
struct Raises {
    times: VecDeque<Timestamp>,
    nth: u32,
}

#[derive(Debug)]
pub struct Recorder {
    boot: Boot,
    /// Oldest first.
    tracked: Vec<Tracked>,
    /// By the victim of a reason's shared entry, and whether a workload is behind it.
    budgets: BTreeMap<(u64, bool), Budget>,
    /// By reason.
    raises: BTreeMap<String, Raises>,
    /// The ID, log and record of each entry whose evidence is not whole, and how many lines it has.
    awaiting: VecDeque<(u64, Arc<str>, Cursor, usize)>,
    /// Those that are not of a tracked entry.
    lines: Vec<Line>,
    /// Whether more has changed than counts.
    is_urgent: bool,
    /// The present vitals, which a check's evidence ends with.
    pub vitals: Option<Vitals>,
}

impl Recorder {
    /// What went on at the last stop waits to be found again.
    pub fn new(
        boot: Boot,
        incidents: Vec<Stored>,
        raised: Vec<(String, Timestamp, u32)>,
        now: Now,
    ) -> Self {
        let mut raises = BTreeMap::<_, Raises>::new();
        for (reason, time, nth) in raised {
            raises.entry(reason).or_default().note(time, nth);
        }
        let track = |stored: Stored| Tracked {
            orphaned: stored.entry.ended.is_none().then_some(now),
            has_lasted: stored.entry.ended.is_none() || stored.entry.condition.is_some(),
            is_changed: false,
            ..Tracked::new(stored)
        };
        Self {
            boot,
            tracked: incidents.into_iter().map(track).collect(),
            budgets: BTreeMap::new(),
            raises,
            awaiting: VecDeque::new(),
            lines: Vec::new(),
            is_urgent: false,
            vitals: None,
        }
    }

    /// Call once the problems that have outlasted the last stop are opened.
    pub fn end_earlier_boots(&mut self) {
        for tracked in &mut self.tracked {
            if tracked.orphaned.is_some() && tracked.stored.entry.boot_id != self.boot.id {
                tracked.end(self.boot.began, Duration::ZERO);
                self.is_urgent = true;
            }
        }
    }

    pub fn opened(&mut self, seen: &Sighting, now: Now) {
        let is_its = |it: &Tracked| it.stored.key == seen.key;
        let is_heir = |it: &Tracked| {
            let entry = &it.stored.entry;
            it.orphaned.is_some()
                && entry.reason == seen.reason
                && entry.boot_id == self.boot.id
                && entry.silenced == seen.is_silenced
                && (entry.silenced || entry.condition.is_some() == seen.condition.is_some())
        };
        let going_on = (self.find(|it| is_its(it) && it.is_open())).or_else(|| self.find(is_heir));
        if going_on.is_none() && self.is_replayed(seen) {
            return;
        }
        // Its first line can have given an event before it had the proof or the count.
        let begun =
            || self.find(|it| is_its(it) && !it.has_lasted && it.takes_in(seen, &self.boot));
        let (at, is_new) = match going_on.or_else(begun) {
            Some(at) => (
                at,
                going_on.is_some_and(|_| self.tracked[at].orphaned.is_some()),
            ),
            None => (self.begin(seen, true, now), true),
        };
        let tracked = &mut self.tracked[at];
        (tracked.problems, tracked.orphaned) = (tracked.problems + 1, None);
        (tracked.has_lasted, tracked.awaits_report) = (true, is_new);
        let is_reopened = tracked.stored.entry.ended.is_some();
        tracked.is_changed |= is_reopened || tracked.stored.key != seen.key;
        tracked.stored.key = seen.key;
        // So that it counts as raised again.
        tracked.stored.entry.condition.take_if(|_| is_reopened);
        tracked.stored.entry.ended = None;
        self.is_urgent |= is_reopened && !is_new;
        self.note_condition(at, seen, now);
    }

    /// A problem that goes on can gain its proof.
    pub fn repeated(&mut self, seen: &Sighting, now: Now) {
        if let Some(at) = self.find(|it| it.stored.key == seen.key && it.is_open()) {
            let tracked = &mut self.tracked[at];
            if seen.is_silenced && !std::mem::replace(&mut tracked.stored.entry.silenced, true) {
                (tracked.is_changed, self.is_urgent) = (true, true);
            }
            self.note_condition(at, seen, now);
        }
    }

    pub fn reported(&mut self, seen: &Sighting, now: Now) {
        if let Some(at) = self.find(|it| it.stored.key == seen.key && it.is_open()) {
            let is_counted =
                std::mem::take(&mut self.tracked[at].awaits_report) || self.is_replayed(seen);
            self.tracked[at].add(seen, u64::from(!is_counted), now);
            return self.note_condition(at, seen, now);
        }
        if self.is_replayed(seen) {
            return;
        }
        // A report's message is one line already.
        let message_hash = seen.victim.is_none().then(|| fingerprint(&[seen.message]));
        let victim = seen.victim_hash();
        let is_alike = |it: &Tracked| {
            message_hash.is_none_or(|hash| it.message_hash == hash)
                && it.stored.victim == victim
                && !it.has_lasted
                && it.takes_in(seen, &self.boot)
        };
        match self.find(is_alike).filter(|_| seen.id.is_none()) {
            Some(at) => self.tracked[at].add(seen, 1, now),
            None => drop(self.begin(seen, false, now)),
        }
    }

    /// With `may_return`, the same problem is about to be opened anew.
    pub fn ended(&mut self, key: u64, time: Timestamp, may_return: bool, now: Now) {
        let open = self.find(|it| it.stored.key == key && it.problems > 0);
        // A line of recovery also tells the end of an incident that had no problem.
        let Some(at) = open.or_else(|| self.find(|it| it.stored.key == key && !it.has_lasted))
        else {
            return;
        };
        let tracked = &mut self.tracked[at];
        tracked.problems = tracked.problems.saturating_sub(1);
        if tracked.problems == 0 && may_return && open.is_some() {
            tracked.orphaned = Some(now);
        } else if tracked.problems == 0 {
            tracked.end(time, now.uptime);
            self.is_urgent |= !tracked.stored.entry.message.starts_with(TOO_MANY);
        }
    }

    fn find(&self, is_it: impl Fn(&Tracked) -> bool) -> Option<usize> {
        self.tracked.iter().rposition(is_it)
    }

    /// A log is read again from its saved cursor, which can be behind the history or be lost.
    fn is_replayed(&self, seen: &Sighting) -> bool {
        let backlog = seen.position.filter(|(_, it)| it.arrival != Arrival::Live);
        let is_counted = |Tracked { stored, .. }: &Tracked| {
            let entry = &stored.entry;
            backlog.is_some_and(|(_, at)| stored.position >= Some(at.cursor.position))
                && (entry.reason == seen.reason && entry.boot_id == self.boot.id)
                && entry
                    .ended
                    .is_none_or(|last| between(last, seen.time).as_secs() < 2)
        };
        (seen.id.is_some() || backlog.is_some())
            && self
                .find(|it| Some(it.stored.id) == seen.id || is_counted(it))
                .is_some()
    }

    /// Returns the place of the entry that counts it.
    fn begin(&mut self, seen: &Sighting, lasts: bool, now: Now) -> usize {
        let of_workload = seen.victim.is_some() || seen.is_pods_doing;
        let shared = fingerprint(&[seen.reason, TOO_MANY]);
        let budget = self.budgets.entry((shared, of_workload));
        let budget = budget.or_insert(if of_workload {
            WORKLOAD_ENTRIES
        } else {
            NODE_ENTRIES
        });
        let shared = (!budget.take(now.uptime)).then_some(shared);
        let is_shared = |it: &Tracked| {
            Some(it.stored.victim) == shared
                && it.has_lasted == lasts
                && !it.is_open()
                && it.takes_in(seen, &self.boot)
        };
        if let Some(at) = shared.and_then(|_| self.find(is_shared)) {
            self.tracked[at].add(seen, 1, now);
            return at;
        }
        let mut stored = seen.first_stored(&self.boot, now);
        if let Some(victim) = shared {
            stored.victim = victim;
            stored.entry.message = one_line(&[TOO_MANY, seen.message].concat());
            (stored.entry.namespace, stored.entry.workload) = (None, None);
        }
        match seen.position {
            Some((log, position)) => {
                (self.awaiting).push_back((stored.id, log.clone(), position.cursor, 0));
            }
            None => self.lines.push(Line::Evidence(Evidence {
                id: stored.id,
                lines: match seen.evidence {
                    [] => [one_line(seen.message)]
                        .into_iter()
                        .chain(self.vitals.map(|it| it.to_string()))
                        .collect(),
                    lines => lines.to_vec(),
                },
            })),
        }
        self.is_urgent = true;
        self.tracked.push(Tracked::new(stored));
        self.tracked.len() - 1
    }

    fn note_condition(&mut self, at: usize, seen: &Sighting, now: Now) {
        if seen.condition.is_none() || self.tracked[at].stored.entry.condition.is_some() {
            return;
        }
        let is_up = |it: &Tracked| {
            it.is_open()
                && it.stored.entry.reason == seen.reason
                && it.stored.entry.condition.is_some()
        };
        let is_first_subject = self.find(is_up).is_none();
        let tracked = &mut self.tracked[at];
        tracked.stored.entry.condition = seen.condition.map(str::to_owned);
        if is_first_subject {
            let raises = self.raises.entry(seen.reason.to_owned()).or_default();
            raises.times.retain(|time| *time >= now.ago(REPEAT_WINDOW));
            raises.note(
                seen.time,
                u32::try_from(raises.times.len() + 1).unwrap_or(u32::MAX),
            );
            tracked.stored.nth = Some(raises.nth);
        }
        tracked.is_changed = true;
        self.is_urgent |= !tracked.stored.entry.message.starts_with(TOO_MANY);
    }

    /// For which time in 7 days this reason was last made a condition's.
    pub fn nth(&self, reason: &str) -> u32 {
        self.raises.get(reason).map_or(1, |raises| raises.nth)
    }

    pub fn take_excerpt(&mut self, log: &str, excerpt: &Excerpt) {
        self.awaiting.retain_mut(|(id, from, cursor, known)| {
            let Some((lines, is_whole)) =
                (**from == *log).then(|| excerpt.around(*cursor)).flatten()
            else {
                return true;
            };
            if lines.len() > *known {
                (*known, self.is_urgent) = (lines.len(), true);
                self.lines.push(Line::Evidence(Evidence { id: *id, lines }));
            }
            !is_whole
        });
    }

    /// Call at the end of each step.
    pub fn tick(&mut self, now: Now) {
        (self.awaiting).drain(..self.awaiting.len().saturating_sub(MAX_AWAITING));
        for tracked in &mut self.tracked {
            tracked.awaits_report = false;
            if let Some(since) = tracked
                .orphaned
                .filter(|it| it.uptime + ADOPTION_WAIT <= now.uptime)
            {
                tracked.end(since.wall, now.uptime);
                self.is_urgent = true;
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        let orphans = self.tracked.iter().filter_map(|it| it.orphaned);
        orphans.map(|since| since.uptime + ADOPTION_WAIT).min()
    }

    /// Those that go on and the last that have ended, oldest first, but for those of workloads.
    pub fn nodes_entries(&self) -> impl Iterator<Item = &Entry> {
        let all = self.tracked.iter().map(|tracked| &tracked.stored);
        all.filter(|it| {
            it.victim == fingerprint(&[&it.entry.reason, "", ""]) && it.entry.workload.is_none()
        })
        .map(|stored| &stored.entry)
    }

    pub fn add_line(&mut self, line: Line) {
        self.is_urgent = true;
        self.lines.push(line);
    }

    /// What to write. A count alone waits for `all`, so that a storm is few writes.
    pub fn take_lines(&mut self, all: bool) -> Vec<Line> {
        if !(std::mem::take(&mut self.is_urgent) || all) {
            return Vec::new();
        }
        let mut lines = Vec::new();
        for tracked in self.tracked.iter_mut().filter(|it| it.is_changed) {
            tracked.is_changed = false;
            lines.push(Line::Incident(tracked.stored.clone().into()));
        }
        lines.append(&mut self.lines);
        let ended = self.tracked.iter().filter(|it| !it.is_open()).count();
        let excess = ended.saturating_sub(MAX_ENDED);
        (self.tracked.extract_if(.., |it| !it.is_open()).take(excess)).for_each(drop);
        lines
    }
}

impl Raises {
    fn note(&mut self, time: Timestamp, nth: u32) {
        self.times
            .drain(..(self.times.len() + 2).saturating_sub(MAX_RAISES));
        self.times.push_back(time);
        self.nth = nth;
    }
}

impl Sighting<'_> {
    fn victim_hash(&self) -> u64 {
        let [namespace, name] = self.victim.unwrap_or_default();
        fingerprint(&[self.reason, namespace, name])
    }

    /// An incident of a log has the same ID whenever its record is read.
    fn first_stored(&self, boot: &Boot, now: Now) -> Stored {
        let cursor = self.position.map(|(_, position)| position.cursor);
        let moment = match cursor {
            Some(at) => at.name(),
            None => now.uptime.as_nanos().to_string(),
        };
        let named = || fingerprint(&[&boot.id, &self.key.to_string(), &moment]);
        Stored {
            id: self.id.unwrap_or_else(named),
            key: self.key,
            victim: self.victim_hash(),
            uptime: now.uptime.as_secs(),
            position: cursor.map(|at| at.position),
            nth: None,
            entry: Entry {
                time: self.time,
                ended: self.ended.or(Some(self.time)),
                reason: self.reason.to_owned(),
                message: one_line(self.message),
                boot_id: boot.id.clone(),
                count: 1,
                silenced: self.is_silenced,
                namespace: self.workload.map(|(namespace, _)| namespace.clone()),
                workload: self.workload.map(|(_, name)| name.clone()),
                ..Entry::default()
            },
        }
    }
}

impl Tracked {
    fn new(stored: Stored) -> Self {
        Self {
            message_hash: fingerprint(&[&stored.entry.message]),
            stored,
            problems: 0,
            orphaned: None,
            has_lasted: false,
            awaits_report: false,
            is_changed: true,
        }
    }

    fn is_open(&self) -> bool {
        self.stored.entry.ended.is_none()
    }

    fn takes_in(&self, seen: &Sighting, boot: &Boot) -> bool {
        let entry = &self.stored.entry;
        let distance = |time: Timestamp| seen.time.duration_since(time).unsigned_abs();
        entry.boot_id == boot.id
            && entry.silenced == seen.is_silenced
            && entry.ended.is_some_and(|last| distance(last) < FOLD_GAP)
            && distance(entry.time) < FOLD_SPAN
    }

    fn add(&mut self, seen: &Sighting, count: u64, now: Now) {
        let Stored {
            entry, position, ..
        } = &mut self.stored;
        let workload = seen
            .workload
            .filter(|_| entry.ended.is_none() && entry.workload.is_none());
        if let Some((namespace, name)) = workload {
            (entry.namespace, entry.workload) = (Some(namespace.clone()), Some(name.clone()));
        }
        entry.count = entry.count.saturating_add(count);
        entry.ended = entry.ended.map(|last| last.max(seen.time));
        *position = seen
            .position
            .map(|(_, it)| it.cursor.position)
            .max(*position);
        self.stored.uptime = now.uptime.as_secs();
        self.is_changed |= count > 0 || workload.is_some();
    }

    fn end(&mut self, time: Timestamp, uptime: Duration) {
        self.stored.entry.ended = Some(time.max(self.stored.entry.time));
        self.stored.uptime = uptime.as_secs();
        (self.orphaned, self.has_lasted, self.is_changed) = (None, true, true);
    }
}
