//! One look at the history: where each incident's lines are, in the file or still in memory.

use std::{
    collections::{BTreeMap, VecDeque},
    io::{self, Write},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::{
    format::{BootMark, Entry, Header, Line, SavedVitals, Stored},
    recorder::{MAX_ENDED, REPEAT_WINDOW},
};
use crate::{
    host::line_file::{LineFile, Span},
    model::{
        text::fingerprint,
        time::{Now, between},
    },
};

pub const MAX_BYTES: u32 = 8 << 20;
pub const MAX_AGE: Duration = Duration::from_hours(30 * 24);
/// Of the lines of saved vitals.
const MAX_VITALS: usize = 16;
const MAX_RECALLED_OPEN: usize = 4096;

#[derive(Clone, Copy)]
enum At {
    File(Span),
    Unwritten(u32),
}

struct Slot {
    id: u64,
    time: Timestamp,
    /// Absent while it goes on.
    ended: Option<Timestamp>,
    /// Of its last change, if it began in this boot.
    uptime: Option<u64>,
    /// Its reason, and whether it raised a condition. The largest share gives way first.
    share: u64,
    has_nth: bool,
    incident: At,
    evidence: Option<At>,
}

pub struct Index {
    file: Option<LineFile>,
    unwritten: Vec<Arc<Line>>,
    pub header: Option<Header>,
    boot: Option<BootMark>,
    vitals: VecDeque<At>,
    /// In the order in which they were first written.
    slots: Vec<Slot>,
}

/// What a start needs of the history.
#[derive(Debug, Default)]
pub struct Recalled {
    pub boot: Option<BootMark>,
    pub vitals: Vec<SavedVitals>,
    /// Those that go on, and the last that have ended.
    pub incidents: Vec<Stored>,
    /// Each recent time that a reason became a condition's, with its number.
    pub raised: Vec<(String, Timestamp, u32)>,
}

/// The query of `/history`.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub since: Option<Timestamp>,
    pub reasons: Vec<String>,
    pub omits_evidence: bool,
}

impl Filter {
    pub fn parse(query: &str) -> Result<Self, String> {
        let mut filter = Self::default();
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            match &*name {
                "since" => {
                    let refusal = |_| "since is not a time such as 2027-01-31T03:00:00Z\n";
                    filter.since = Some(value.parse().map_err(refusal)?);
                }
                "reason" => filter.reasons.push(value.into_owned()),
                "evidence" => filter.omits_evidence = value == "false",
                // A newer command may ask for more.
                _ => {}
            }
        }
        Ok(filter)
    }

    pub fn to_query(&self) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(self.since.map(|since| ("since", since.to_string())));
        query.extend_pairs(self.reasons.iter().map(|reason| ("reason", reason)));
        query.extend_pairs(self.omits_evidence.then_some(("evidence", "false")));
        query.finish()
    }

    pub fn admits(&self, entry: &Entry) -> bool {
        let is_its = |reason: &String| reason.eq_ignore_ascii_case(&entry.reason);
        self.since.is_none_or(|since| entry.reaches(since))
            && (self.reasons.is_empty() || self.reasons.iter().any(is_its))
    }
}

impl Index {
    /// A line that cannot be read is passed over.
    pub fn read(
        file: Option<LineFile>,
        unwritten: Vec<Arc<Line>>,
        boot_id: &str,
    ) -> io::Result<Self> {
        let mut index = Self {
            file: None,
            unwritten: Vec::new(),
            header: None,
            boot: None,
            vitals: VecDeque::new(),
            slots: Vec::new(),
        };
        let mut places = BTreeMap::new();
        if let Some(file) = &file {
            file.scan(2 * MAX_BYTES, &mut |span, json| {
                if let Ok(line) = serde_json::from_slice(json) {
                    index.add(&line, At::File(span), &mut places, boot_id);
                }
            })?;
        }
        for (line, at) in unwritten.iter().zip(0..) {
            index.add(line, At::Unwritten(at), &mut places, boot_id);
        }
        Ok(Self {
            file,
            unwritten,
            ..index
        })
    }

    fn add(&mut self, line: &Line, at: At, places: &mut BTreeMap<u64, usize>, boot_id: &str) {
        match line {
            Line::History(header) => drop(self.header.get_or_insert_with(|| header.clone())),
            Line::Boot(mark) => self.boot = Some(mark.clone()),
            Line::Vitals(_) => {
                (self.vitals).drain(..(self.vitals.len() + 1).saturating_sub(MAX_VITALS));
                self.vitals.push_back(at);
            }
            Line::Evidence(evidence) => {
                if let Some(place) = places.get(&evidence.id) {
                    self.slots[*place].evidence = Some(at);
                }
            }
            Line::Incident(stored) if stored.entry.reason.is_empty() => {}
            Line::Incident(stored) => {
                let entry = &stored.entry;
                let place = *places.entry(stored.id).or_insert(self.slots.len());
                let slot = Slot {
                    id: stored.id,
                    time: entry.time,
                    ended: entry.ended,
                    uptime: (entry.boot_id == boot_id).then_some(stored.uptime),
                    share: fingerprint(&[&entry.reason, entry.condition.as_deref().unwrap_or("")]),
                    has_nth: stored.nth.is_some(),
                    incident: at,
                    evidence: self.slots.get(place).and_then(|earlier| earlier.evidence),
                };
                match self.slots.get_mut(place) {
                    Some(earlier) => *earlier = slot,
                    None => self.slots.push(slot),
                }
            }
        }
    }

    /// Drops what is too old by every clock that we have, so that a jump of one costs nothing.
    /// Returns how long the oldest of the rest has left.
    pub fn expire(&mut self, boot_id: &str, now: Now) -> Duration {
        let mark = self.boot.as_ref().filter(|mark| mark.boot_id == boot_id);
        let by_uptime = mark.and_then(|mark| mark.began.checked_add(now.uptime).ok());
        let today = by_uptime.map_or(now.wall, |it| it.min(now.wall));
        // Nothing has ended before an incident that was written earlier had begun.
        let (mut latest, mut left) = (Timestamp::MIN, MAX_AGE);
        self.slots.retain(|slot| {
            latest = latest.max(if slot.time <= today {
                slot.time
            } else {
                latest
            });
            let age = match (slot.ended, slot.uptime) {
                (None, _) => Duration::ZERO,
                (_, Some(uptime)) => now.uptime.saturating_sub(Duration::from_secs(uptime)),
                (Some(ended), None) => between(ended.max(latest), today),
            };
            left = left.min(MAX_AGE.saturating_sub(age));
            age <= MAX_AGE
        });
        left
    }

    /// Drops the oldest of whichever share is the largest, until the rest fit.
    pub fn shrink_to(&mut self, bytes: u64) {
        let size = |slot: &Slot| {
            let lines = [slot.incident].into_iter().chain(slot.evidence);
            lines.map(|at| self.length(at)).sum::<u64>()
        };
        let mut shares = BTreeMap::<_, (u64, VecDeque<_>)>::new();
        // What goes on is the last to go.
        let (ended, open): (Vec<_>, Vec<_>) = self.slots.iter().partition(|it| it.ended.is_some());
        for slot in ended.into_iter().chain(open) {
            let (total, members) = shares.entry(slot.share).or_default();
            *total += size(slot);
            members.push_back((slot.id, size(slot)));
        }
        let (mut total, mut dropped) = (shares.values().map(|it| it.0).sum::<u64>(), Vec::new());
        while total > bytes
            && let Some((share, members)) = shares.values_mut().max_by_key(|(share, _)| *share)
            && let Some((id, size)) = members.pop_front()
        {
            (*share, total) = (*share - size, total - size);
            dropped.push(id);
        }
        dropped.sort_unstable();
        (self.slots).retain(|slot| dropped.binary_search(&slot.id).is_err());
    }

    fn length(&self, at: At) -> u64 {
        1 + match at {
            At::File(span) => span.length.into(),
            At::Unwritten(at) => self.unwritten[at as usize].to_json().len() as u64,
        }
    }

    fn json(&self, at: At) -> io::Result<Vec<u8>> {
        match (at, &self.file) {
            (At::File(span), Some(file)) => file.read(span),
            (At::File(_), None) => Err(io::ErrorKind::NotFound.into()),
            (At::Unwritten(at), _) => Ok(self.unwritten[at as usize].to_json()),
        }
    }

    fn line(&self, at: At) -> io::Result<Line> {
        Ok(serde_json::from_slice(&self.json(at)?)?)
    }

    /// Writes the file anew. Lines are copied as they are, with any fields of a later release.
    pub fn write_lines(&self, header: &Header, out: &mut dyn Write) -> io::Result<()> {
        let mut write = |json: Vec<u8>| out.write_all(&json).and_then(|()| out.write_all(b"\n"));
        write(Line::History(header.clone()).to_json())?;
        if let Some(mark) = self.boot.clone() {
            write(Line::Boot(mark).to_json())?;
        }
        let incidents = (self.slots.iter()).flat_map(|it| [Some(it.incident), it.evidence]);
        for at in self.vitals.iter().copied().chain(incidents.flatten()) {
            write(self.json(at)?)?;
        }
        Ok(())
    }

    /// Writes the body of `/history`.
    pub fn write_entries(mut self, filter: &Filter, out: &mut dyn Write) -> io::Result<()> {
        let mut order: Vec<_> = (self.slots.iter().map(|slot| slot.time).zip(0..)).collect();
        order.sort_unstable();
        let (slots, mut joint) = (std::mem::take(&mut self.slots), "");
        out.write_all(b"[")?;
        for slot in order.into_iter().map(|(_, at): (_, usize)| &slots[at]) {
            let Line::Incident(mut stored) = self.line(slot.incident)? else {
                continue;
            };
            if !filter.admits(&stored.entry) {
                continue;
            }
            if let Some(at) = slot.evidence.filter(|_| !filter.omits_evidence)
                && let Line::Evidence(evidence) = self.line(at)?
            {
                stored.entry.evidence = evidence.lines;
            }
            out.write_all(std::mem::replace(&mut joint, ",\n").as_bytes())?;
            out.write_all(&serde_json::to_vec(&stored.entry)?)?;
        }
        out.write_all(b"]\n")
    }

    pub fn recall(self, now: Now) -> io::Result<Recalled> {
        let mut recalled = Recalled::default();
        for at in &self.vitals {
            if let Line::Vitals(vitals) = self.line(*at)? {
                recalled.vitals.push(vitals);
            }
        }
        let (mut ended, mut open) = (0, 0);
        for slot in self.slots.iter().rev() {
            let (count, limit) = match slot.ended {
                Some(_) => (&mut ended, MAX_ENDED),
                None => (&mut open, MAX_RECALLED_OPEN),
            };
            *count += 1;
            let is_tracked = *count <= limit;
            let is_raise =
                slot.has_nth && (slot.ended.is_none() || slot.time >= now.ago(REPEAT_WINDOW));
            if (is_tracked || is_raise)
                && let Line::Incident(stored) = self.line(slot.incident)?
            {
                let raise = |nth| (stored.entry.reason.clone(), slot.time, nth);
                (recalled.raised).extend(stored.nth.filter(|_| is_raise).map(raise));
                recalled.incidents.extend(is_tracked.then_some(*stored));
            }
        }
        recalled.incidents.reverse();
        recalled.raised.reverse();
        recalled.boot = self.boot;
        Ok(recalled)
    }
}
