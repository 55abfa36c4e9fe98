//! Reads the OOM killer's lines, so that each of its runs gives one finding.
//!
//! A run prints a report that names the victim's cgroup (at most ten in five seconds), then a
//! "Killed process" line. With `memory.oom.group` it goes on with "Tasks in CGROUP are going to be
//! killed" and a "Killed process" line for each of them. A storm has thousands of these lines, so
//! they are taken apart without patterns.

use std::time::Duration;

use crate::host::cgroup;
use crate::{
    kernel::kmsg::{split_at_byte, unescape},
    model::{
        finding::{Attribution, ContainerRef, Finding, Match, Subject, Verdict},
        record::{MAX_LINE, Record},
        rule::RuleId,
        text::{one_line, show_bytes},
    },
};

const REPORT: &str = "oom-kill:constraint=";
const KILLED: &str = "Killed process ";
/// A group's kills follow each other within milliseconds, or within this on a slow console.
const GROUP_GAP: Duration = Duration::from_secs(1);
/// Kills this close belong together even if the tasks differ in their `oom_score_adj`.
const SAME_BURST: Duration = Duration::from_millis(20);
const CGROUP_LIMIT: &str = "cgroup limit reached";
const NODE_OUT: &str = "node out of memory";
const CAUSES: [(&str, &str); 3] = [
    ("Memory cgroup out of memory: ", CGROUP_LIMIT),
    ("Out of memory: ", NODE_OUT),
    ("Out of memory (oom_kill_allocating_task): ", NODE_OUT),
];

#[derive(Default)]
pub struct Oom {
    report: Option<Report>,
    /// The start of an `oom-kill:` line that another message has cut.
    unfinished: Option<String>,
    /// The last victim's `oom_score_adj`, which a container's tasks share.
    score: Option<i32>,
    /// When the group that is being killed last lost a task.
    group: Option<Duration>,
    /// The last kill that was taken for one of that group, in case it began the next run.
    member: Option<Match>,
}

/// What a run says before it kills.
#[derive(Default)]
struct Report {
    pid: Option<u32>,
    container: Option<ContainerRef>,
    /// The cgroup that ran out, which holds the victim even if that is another task.
    limited: Option<ContainerRef>,
    cause: Option<String>,
}

pub enum Step {
    /// The line is not the OOM killer's.
    Other,
    Nothing,
    Run(Match),
    /// A run with no report. Its group's line may still name the cgroup.
    Unnamed(Match),
}

impl Oom {
    /// `unnamed` is the last [`Step::Unnamed`], if it can still be changed.
    pub fn feed(&mut self, rule: &RuleId, record: &Record, unnamed: Option<&mut Match>) -> Step {
        let line = record.text;
        if record.is_fragment && self.join(line) {
            return Step::Nothing;
        }
        if !matches!(
            line.as_bytes().first(),
            Some(b'o' | b'O' | b'M' | b'K' | b'T')
        ) {
            return Step::Other;
        }
        if let Some(report) = Report::parse(line) {
            (self.report, self.group, self.member) = (Some(report), None, None);
            return Step::Nothing;
        }
        if line.starts_with(REPORT) {
            self.unfinished = Some(line.to_owned());
            return Step::Nothing;
        }
        if let Some(path) = group_line(line) {
            self.group = Some(record.position.time);
            let mut next_run = self.member.take();
            if let Some(run) = next_run.as_mut().or(unnamed) {
                run.finding.subject.container = cgroup::container(path);
            }
            return next_run.map_or(Step::Nothing, Step::Run);
        }
        let (cause, rest) = strip_cause(line);
        if let Some((pid, _)) = rest.strip_prefix("Kill process ").and_then(leading_number) {
            // Before 5.1, this line has the cause and the chosen task, or else its child, is killed.
            let report = self.report.take();
            let report = report.filter(|report| report.pid.is_none_or(|named| named == pid));
            let mut report = report.unwrap_or_default();
            report.pid = Some(pid);
            report.cause = report.cause.or(cause.map(str::to_owned));
            (self.report, self.group, self.member) = (Some(report), None, None);
            return Step::Nothing;
        }
        match rest.strip_prefix(KILLED).and_then(Kill::parse) {
            Some(kill) => self.killed(rule, record, cause, &kill),
            None => Step::Other,
        }
    }

    /// Adds a fragment to the unfinished report. Those of other lines are told by their shape:
    /// the kernel prints this one as `,name=value` parts, with some values on their own.
    fn join(&mut self, fragment: &str) -> bool {
        let fits = |start: &&mut String| {
            (fragment.starts_with(',') || start.ends_with('=')) && start.len() < MAX_LINE
        };
        let Some(line) = self.unfinished.as_mut().filter(fits) else {
            return false;
        };
        line.push_str(fragment);
        if let Some(report) = Report::parse(line) {
            (self.report, self.group, self.member) = (Some(report), None, None);
            self.unfinished = None;
        }
        true
    }

    fn killed(&mut self, rule: &RuleId, record: &Record, cause: Option<&str>, kill: &Kill) -> Step {
        self.unfinished = None;
        // Only a line with no cause of its own can be about the child of a report's task.
        let report = self.report.take();
        let report = report.filter(|report| report.pid == Some(kill.pid) || cause.is_none());
        let is_reported = report.is_some();
        let report = report.unwrap_or_default();
        let is_pods_limit = report.limited.is_some();
        let process = unescape(kill.process).into_owned();
        let cause = report.cause.as_deref().or(cause).unwrap_or("out of memory");
        let finding = Finding {
            holders: Vec::new(),
            keeps_problem: false,
            rule: rule.clone(),
            verdict: Verdict::Raised,
            // Any pod can cause a kill, even one of a task outside it.
            attribution: if is_pods_limit {
                Attribution::WORKLOAD
            } else {
                Attribution::UNVERIFIED
            },
            message: ["OOM killer ended ", &one_line(&process)].concat(),
            detail: Some([cause, ", ", &show_bytes(kill.resident), " resident"].concat()),
            subject: Subject {
                key: kill.pid.to_string(),
                process: Some(process),
                pid: Some(kill.pid),
                container: if report.pid == Some(kill.pid) {
                    report.container
                } else {
                    report.limited
                },
                ..Subject::default()
            },
        };
        let position = record.position;
        let run = Match { finding, position };
        let gap = self.group.take().map(|last| last.abs_diff(position.time));
        if gap.is_some_and(|gap| gap <= SAME_BURST || gap <= GROUP_GAP && kill.score == self.score)
        {
            (self.group, self.member) = (Some(position.time), Some(run));
            return Step::Nothing;
        }
        (self.score, self.member) = (kill.score, None);
        if is_reported {
            Step::Run(run)
        } else {
            Step::Unnamed(run)
        }
    }
}

impl Report {
    fn parse(line: &str) -> Option<Self> {
        if let Some(paths) = line.strip_prefix("Task in ") {
            let (task, limit) = paths.split_once(" killed as a result of limit of ")?;
            return limit
                .starts_with('/')
                .then(|| Self::limited(None, task, limit));
        }
        let fields = line.strip_prefix(REPORT)?;
        // Names of tasks and nested cgroups can hold anything, so trust only both ends.
        let (fields, _uid) = fields.rsplit_once(',')?;
        let (fields, pid) = fields.rsplit_once(',')?;
        let pid = pid.strip_prefix("pid=")?.parse().ok();
        let (head, paths) = fields.split_at(first_path(fields).unwrap_or(fields.len()));
        let task_of = |paths| str::split_once(paths, ",task=").map_or(paths, |(task, _)| task);
        if head.ends_with(",oom_memcg=") {
            let (limit, task) = paths.split_once(",task_memcg=")?;
            return Some(Self::limited(pid, task_of(task), limit));
        }
        let cause = match head.split(',').next()? {
            "CONSTRAINT_CPUSET" | "CONSTRAINT_MEMORY_POLICY" => "its NUMA nodes are out of memory",
            "CONSTRAINT_MEMCG" => CGROUP_LIMIT,
            _ => NODE_OUT,
        };
        Some(Self {
            pid,
            container: cgroup::container(task_of(paths)),
            limited: None,
            cause: Some(cause.to_owned()),
        })
    }

    fn limited(pid: Option<u32>, task: &str, limit: &str) -> Self {
        let limited = cgroup::container(limit);
        let cause = match &limited {
            Some(pod) if pod.container_id.is_some() => "container limit reached".to_owned(),
            Some(_) => "pod limit reached".to_owned(),
            None if limit.trim_end_matches(".slice").ends_with("kubepods") => {
                "node out of memory for pods".to_owned()
            }
            None => format!("limit of cgroup {} reached", one_line(&unescape(limit))),
        };
        let is_below = task.len() > limit.len() && task.starts_with(limit);
        Self {
            pid,
            container: if is_below {
                cgroup::container(task)
            } else {
                limited.clone()
            },
            limited,
            cause: Some(cause),
        }
    }
}

/// Where the first memory cgroup's path begins. The cpuset before it is a name, or `/`.
fn first_path(fields: &str) -> Option<usize> {
    memchr::memchr_iter(b'/', fields.as_bytes()).find(|at| fields[..*at].ends_with("_memcg="))
}

fn group_line(line: &str) -> Option<&str> {
    (line.strip_prefix("Tasks in ")?.trim_end())
        .strip_suffix(" are going to be killed due to memory.oom.group set")
}

fn strip_cause(line: &str) -> (Option<&'static str>, &str) {
    CAUSES
        .iter()
        .find_map(|(start, cause)| Some((Some(*cause), line.strip_prefix(start)?)))
        .unwrap_or((None, line))
}

fn leading_number(text: &str) -> Option<(u32, &str)> {
    let (number, rest) = split_at_byte(text, b' ')?;
    Some((number.parse().ok()?, rest))
}

struct Kill<'a> {
    pid: u32,
    process: &'a str,
    resident: u64,
    score: Option<i32>,
}

impl<'a> Kill<'a> {
    /// Reads `PID (NAME) total-vm:1kB, anon-rss:2kB, ...`, where only the name has a `)`.
    fn parse(text: &'a str) -> Option<Self> {
        let (pid, rest) = leading_number(text)?;
        let rest = rest.strip_prefix('(')?;
        let (process, figures) = rest.split_at(memchr::memrchr(b')', rest.as_bytes())?);
        let (mut resident, mut score) = (None::<u64>, None);
        for colon in memchr::memchr_iter(b':', figures.as_bytes()) {
            let (name, after) = (&figures[..colon], &figures[colon + 1..]);
            let value = || after.split_ascii_whitespace().next().unwrap_or_default();
            if name.ends_with("-rss") {
                let kibibytes: u64 = value().trim_end_matches([',', 'k', 'B']).parse().ok()?;
                resident = Some(resident.unwrap_or(0).saturating_add(kibibytes));
            } else if name.ends_with(" oom_score_adj") {
                score = value().parse().ok();
            }
        }
        Some(Self {
            pid,
            process,
            resident: resident?.saturating_mul(1024),
            score,
        })
    }
}

pub fn names_cgroup(line: &str) -> bool {
    line.starts_with(REPORT) || group_line(line).is_some()
}

pub fn is_kill(line: &str) -> bool {
    let kill = strip_cause(line).1.strip_prefix(KILLED);
    kill.and_then(Kill::parse).is_some()
}

/// Where in a line something like a kill's record begins.
pub fn kill_start(line: &str) -> Option<usize> {
    let before = &line[..line.find(KILLED)?];
    let mut causes = CAUSES.iter();
    let before_cause = causes.find_map(|(start, _)| before.strip_suffix(start));
    Some(before_cause.unwrap_or(before).len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_whose_size_is_not_in_kibibytes_is_no_kill() {
        let line = |size| format!("Killed process 7 (a) total-vm:1kB, anon-rss:{size}, UID:0");
        assert!(is_kill(&line("12kB")));
        for size in ["12MB", "1.5kB", "12x"] {
            assert!(!is_kill(&line(size)), "{size}");
        }
    }
}
