//! Turns kernel records into findings, joining the lines that tell of one event.

use std::time::Duration;

use super::{
    oom::{self, Oom, Step},
    rules::{self, Reason, memory::OOM_KILLING, tasks::COMM},
    wording::{Recognizer, Role, Sieve, not_at_start},
};
use crate::model::{finding::Match, record::Record, rule::RuleId};

/// The lines of one event lie within this many records and this much time.
const REPORT_RECORDS: u64 = 50;
const REPORT_TIME: Duration = Duration::from_secs(5);

pub struct Reader {
    /// Every wording, with its rule if that is enabled. The others still claim their lines.
    wordings: Vec<(Recognizer, &'static Reason, Option<RuleId>)>,
    sieve: Sieve,
    comm: Recognizer,
    oom: Option<(RuleId, Oom)>,
    held: Option<Held>,
    now: Moment,
    /// When an oops began whose numbered line is still to come.
    oops_headline: Option<Moment>,
    machine_check_detail: Option<Moment>,
}

#[derive(Clone, Copy, Default)]
struct Moment {
    record: u64,
    time: Duration,
}

impl Moment {
    fn is_near(self, earlier: Self) -> bool {
        self.record - earlier.record <= REPORT_RECORDS
            && self.time.abs_diff(earlier.time) <= REPORT_TIME
    }
}

struct Held {
    found: Match,
    since: Moment,
    awaits: Awaits,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaits {
    Task,
    Cgroup,
    Severity,
}

impl Reader {
    /// Takes the enabled reasons, each with its rule.
    pub fn new(enabled: &[(&str, &RuleId)]) -> Self {
        let rule = |name| {
            let found = enabled.iter().find(|(reason, _)| *reason == name);
            found.map(|(_, rule)| RuleId::clone(rule))
        };
        let wordings = rules::all().flat_map(|reason| {
            (reason.wordings.iter())
                .map(move |wording| (Recognizer::new(wording), reason, rule(reason.name)))
        });
        Self {
            wordings: wordings.collect(),
            sieve: Sieve::new(rules::all().flat_map(|reason| reason.wordings)),
            comm: Recognizer::new(&COMM),
            oom: rule(OOM_KILLING).map(|rule| (rule, Oom::default())),
            held: None,
            now: Moment::default(),
            oops_headline: None,
            machine_check_detail: None,
        }
    }

    pub fn feed(&mut self, record: &Record, out: &mut Vec<Match>) {
        self.now = Moment {
            record: self.now.record + 1,
            time: record.position.time,
        };
        if (self.held.as_ref()).is_some_and(|held| !self.now.is_near(held.since)) {
            self.flush(out);
        }
        if !self.feed_oom(record, out)
            && !self.feed_comm(record.text, out)
            && self.sieve.passes(record.text.as_bytes())
        {
            self.feed_wordings(record, out);
        }
    }

    pub fn is_holding(&self) -> bool {
        self.held.is_some()
    }

    pub fn flush(&mut self, out: &mut Vec<Match>) {
        out.extend(self.held.take().map(|held| held.found));
    }

    fn held(&mut self, awaits: Awaits) -> Option<&mut Match> {
        let held = self.held.as_mut().filter(|held| held.awaits == awaits);
        held.map(|held| &mut held.found)
    }

    /// What was held goes first, so that findings keep the log's order.
    fn emit(&mut self, found: Match, awaits: Option<Awaits>, out: &mut Vec<Match>) {
        self.flush(out);
        let since = self.now;
        match awaits {
            Some(awaits) => {
                self.held = Some(Held {
                    found,
                    since,
                    awaits,
                });
            }
            None => out.push(found),
        }
    }

    fn feed_oom(&mut self, record: &Record, out: &mut Vec<Match>) -> bool {
        let Some((rule, oom)) = &mut self.oom else {
            return false;
        };
        let unnamed = self
            .held
            .as_mut()
            .filter(|held| held.awaits == Awaits::Cgroup);
        let was_waiting = unnamed.is_some();
        let step = oom.feed(rule, record, unnamed.map(|held| &mut held.found));
        if was_waiting && !record.text.starts_with("oom_reaper: ") {
            self.flush(out);
        }
        match step {
            Step::Other => return false,
            Step::Nothing => {}
            Step::Run(found) => self.emit(found, None, out),
            Step::Unnamed(found) => self.emit(found, Some(Awaits::Cgroup), out),
        }
        true
    }

    fn feed_comm(&mut self, line: &str, out: &mut Vec<Match>) -> bool {
        if self.held(Awaits::Task).is_none() || !self.comm.matches(line) {
            return false;
        }
        if let (Some(task), Some(found)) = (self.comm.subject(line), self.held(Awaits::Task)) {
            let subject = &mut found.finding.subject;
            // Another CPU may be dumping its stack too.
            if subject.pid.is_none_or(|pid| task.pid == Some(pid)) {
                (subject.process, subject.pid) = (task.process, task.pid);
                self.flush(out);
            }
        }
        true
    }

    fn feed_wordings(&mut self, record: &Record, out: &mut Vec<Match>) {
        let mut wordings = self.wordings.iter();
        let Some((recognizer, reason, rule)) = wordings.find(|entry| entry.0.matches(record.text))
        else {
            return;
        };
        let now = self.now;
        let is_recent = |moment: Option<Moment>| moment.is_some_and(|moment| now.is_near(moment));
        let awaits = match recognizer.wording.role {
            Role::Harmless => return,
            Role::OopsNumber if is_recent(self.oops_headline.take()) => return,
            Role::OopsHeadline => {
                self.oops_headline = Some(now);
                Some(Awaits::Task)
            }
            Role::OopsNumber | Role::Report => Some(Awaits::Task),
            Role::MachineCheck if is_recent(self.machine_check_detail) => return,
            Role::MachineCheck => Some(Awaits::Severity),
            Role::Fault | Role::Recovery => None,
        };
        if reason.details_machine_check && awaits.is_none() {
            self.machine_check_detail = Some(now);
            self.held.take_if(|held| held.awaits == Awaits::Severity);
        }
        if let Some(finding) = rule
            .as_ref()
            .and_then(|rule| recognizer.finding(rule, reason.attribution, record.text))
        {
            let position = record.position;
            self.emit(Match { finding, position }, awaits, out);
        }
    }

    /// The first rule that a line nearly matches, and why it does not.
    pub fn explain(&self, line: &str) -> Option<(RuleId, String)> {
        if oom::is_kill(line) || self.wordings.iter().any(|entry| entry.0.matches(line)) {
            return None;
        }
        if let Some((rule, _)) = &self.oom
            && let Some(start) = oom::kill_start(line)
        {
            let why = match start {
                0 => "the line lacks the kernel's `PID (NAME) total-vm:..., anon-rss:...`".into(),
                _ => not_at_start(line, start),
            };
            return Some((rule.clone(), why));
        }
        let lower = line.to_lowercase();
        self.wordings.iter().find_map(|(recognizer, _, rule)| {
            Some((rule.clone()?, recognizer.near_miss(line, &lower)?))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_wording_compiles_and_matches_no_empty_line() {
        let reader = Reader::new(&[]);
        for recognizer in reader
            .wordings
            .iter()
            .map(|entry| &entry.0)
            .chain([&reader.comm])
        {
            assert!(!recognizer.exact().is_match(b""));
        }
    }
}
