//! Turns kernel records into findings, joining the lines that tell of one event.

use std::time::Duration;

use super::{
    oom::{self, Oom, Step},
    pcie::{self, PcieErrors},
    prefilter::{Line, Prefilter},
    related::RecentFaults,
    rules::{self, Reason, memory::OOM_KILLING, tasks::COMM},
    wording::{Recognizer, Role, not_at_start},
};
use crate::model::{
    finding::{Attribution, Match},
    record::Record,
    rule::RuleId,
};

/// The lines of one event lie within this many records and this much time.
const REPORT_RECORDS: u64 = 50;
const REPORT_TIME: Duration = Duration::from_secs(5);
/// After this much quiet, a report has printed all of its lines.
const REPORT_QUIET: Duration = Duration::from_millis(50);
/// No tool's prefix is longer.
const LONGEST_PREFIX: usize = 256;

pub struct Reader {
    /// Every wording, with its rule if that is enabled. The others still claim their lines.
    wordings: Vec<(Recognizer, &'static Reason, Option<RuleId>)>,
    prefilter: Prefilter,
    comm: Recognizer,
    oom: Option<(RuleId, Oom)>,
    held: Option<Held>,
    now: Moment,
    /// When an oops began whose numbered line is still to come.
    oops_headline: Option<Moment>,
    machine_check_detail: Option<Moment>,
    deferred_error: Option<Moment>,
    pcie: PcieErrors,
    recent: RecentFaults,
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
    Section,
    ArrayVerdict,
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
            prefilter: Prefilter::new(rules::all().flat_map(|reason| reason.wordings)),
            comm: Recognizer::new(&COMM),
            oom: rule(OOM_KILLING).map(|rule| (rule, Oom::default())),
            held: None,
            now: Moment::default(),
            oops_headline: None,
            machine_check_detail: None,
            deferred_error: None,
            pcie: PcieErrors::default(),
            recent: RecentFaults::default(),
        }
    }

    pub fn feed(&mut self, record: &Record, out: &mut Vec<Match>) {
        self.advance(record, out);
        if !self.feed_oom(record, out) && !self.feed_comm(record.text, out) {
            self.feed_wordings(record, out);
        }
    }

    /// For a record that a pod may have written whole. It can give an event, which blames no pod.
    pub fn feed_forgeable(&mut self, record: &Record, out: &mut Vec<Match>) {
        self.advance(record, out);
        // The kernel logs its kills at the level err, and the lines that name a cgroup at another.
        if oom::kill_start(record.text).is_some()
            && !oom::names_cgroup(record.text)
            && self.feed_oom(record, out)
        {
            return;
        }
        if let Some((recognizer, reason, Some(rule))) =
            self.find(record.text).map(|at| &self.wordings[at])
            && recognizer.wording.role.tells_of_fault()
            && let Some(finding) = recognizer.finding(rule, reason.attribution, record.text)
            && let Some(mut finding) = finding.untrusted()
        {
            finding.subject.container = None;
            let position = record.position;
            out.push(Match { finding, position });
        }
    }

    fn advance(&mut self, record: &Record, out: &mut Vec<Match>) {
        self.now = Moment {
            record: self.now.record + 1,
            time: record.position.time,
        };
        if (self.held.as_ref()).is_some_and(|held| !self.now.is_near(held.since)) {
            self.release(out);
        }
        self.pcie.expire(Some(self.now.time), out);
    }

    /// If a finding waits for further lines: after how much quiet none will come.
    pub fn flush_after(&self) -> Option<Duration> {
        let outcome = self.pcie.is_waiting().then_some(pcie::OUTCOME_WAIT);
        outcome.or(self.held.is_some().then_some(REPORT_QUIET))
    }

    pub fn flush(&mut self, out: &mut Vec<Match>) {
        self.pcie.expire(None, out);
        self.release(out);
    }

    fn release(&mut self, out: &mut Vec<Match>) {
        out.extend(self.held.take().map(|held| held.found));
    }

    /// The first wording that matches.
    fn find(&self, text: &str) -> Option<usize> {
        let line = self.prefilter.pass(text)?;
        self.wordings
            .iter()
            .position(|entry| entry.0.matches(&line))
    }

    fn held(&mut self, awaits: Awaits) -> Option<&mut Match> {
        let held = self.held.as_mut().filter(|held| held.awaits == awaits);
        held.map(|held| &mut held.found)
    }

    /// What was held goes first, so that findings keep the log's order.
    fn emit(&mut self, found: Match, awaits: Option<Awaits>, out: &mut Vec<Match>) {
        self.release(out);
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
            self.release(out);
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
        if self.held(Awaits::Task).is_none() || !self.comm.matches(&Line::new(line)) {
            return false;
        }
        if let (Some(task), Some(found)) = (self.comm.subject(line), self.held(Awaits::Task)) {
            let subject = &mut found.finding.subject;
            // Another CPU may be dumping its stack too.
            if subject.pid.is_none_or(|pid| task.pid == Some(pid)) {
                (subject.process, subject.pid) = (task.process, task.pid);
                self.release(out);
            }
        }
        true
    }

    fn feed_wordings(&mut self, record: &Record, out: &mut Vec<Match>) {
        let Some(at) = self.find(record.text) else {
            return;
        };
        let (recognizer, reason, rule) = &self.wordings[at];
        let (role, reason, position) = (recognizer.wording.role, *reason, record.position);
        let now = self.now;
        let is_recent = |moment: Option<Moment>| moment.is_some_and(|moment| now.is_near(moment));
        let awaits = match role {
            Role::Harmless => return,
            Role::OopsNumber if is_recent(self.oops_headline.take()) => return,
            Role::OopsHeadline => {
                self.oops_headline = Some(now);
                Some(Awaits::Task)
            }
            Role::OopsNumber | Role::Report => Some(Awaits::Task),
            Role::MachineCheck if is_recent(self.machine_check_detail) => return,
            Role::MachineCheck => Some(Awaits::Severity),
            Role::UnlessDeferred if is_recent(self.deferred_error.take()) => return,
            Role::Deferred => {
                self.deferred_error = Some(now);
                None
            }
            Role::BootRecord => Some(Awaits::Section),
            Role::Section { names_part } => return self.take_section(names_part, out),
            Role::MemberLost => Some(Awaits::ArrayVerdict),
            _ => None,
        };
        if reason.details_machine_check && role != Role::MachineCheck {
            self.machine_check_detail = Some(now);
            self.held.take_if(|held| held.awaits == Awaits::Severity);
        }
        // A line of a rule that is off still keeps the lines after it from telling of its fault.
        let unused = || RuleId::from("");
        let id = rule.clone().unwrap_or_else(unused);
        let Some(finding) = recognizer.finding(&id, reason.attribution, record.text) else {
            return;
        };
        let found = Match { finding, position };
        let key = &found.finding.subject.key;
        let is_told = reason.is_joined
            && (self.recent).has_told(reason, &found, recognizer.names(record.text));
        if is_told || rule.is_none() {
            return;
        }
        match role {
            Role::Pcie(step) => self.pcie.feed(step, found, out),
            Role::RecoveryFrom(codes) => out.extend(codes.split('|').map(|code| {
                let finding = found.finding.clone().about(format!("{key} {code}"));
                Match { finding, position }
            })),
            Role::ArrayFailed => {
                (self.held).take_if(|it| {
                    it.awaits == Awaits::ArrayVerdict && it.found.finding.subject.key == *key
                });
                self.emit(found, None, out);
            }
            _ => self.emit(found, awaits, out),
        }
    }

    /// Firmware also keeps dumps of a crash that no part has caused.
    fn take_section(&mut self, names_part: bool, out: &mut Vec<Match>) {
        let Some(Match { finding, .. }) = self.held(Awaits::Section) else {
            return;
        };
        if names_part {
            (finding.attribution, finding.subject.key) = (Attribution::NODE, String::new());
            self.release(out);
        } else {
            (finding.attribution, finding.subject.key) = (Attribution::NODE_EVENT, "dump".into());
        }
    }

    /// Whether a line that matches nothing would tell of a fault without its first words.
    pub fn hides_fault(&self, line: &str) -> bool {
        let is_prefix_end = |it: char| !it.is_alphanumeric() && it != '\'';
        let prefixes =
            line[..line.floor_char_boundary(LONGEST_PREFIX)].match_indices(is_prefix_end);
        let mut rests = prefixes.map(|(at, end)| &line[at + end.len()..]);
        let is_fault = |at: usize| self.wordings[at].0.wording.role.tells_of_fault();
        !self.knows(line)
            && rests.any(|rest| oom::is_kill(rest) || self.find(rest).is_some_and(is_fault))
    }

    pub fn knows(&self, line: &str) -> bool {
        oom::is_kill(line) || self.find(line).is_some()
    }

    /// The first rule that a line nearly matches, and why it does not.
    pub fn explain(&self, line: &str) -> Option<(RuleId, String)> {
        if self.knows(line) {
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
