//! What tools put before the text of a kernel's line.

use std::time::Duration;

use jiff::civil::DateTime;
use regex::{Captures, Regex};

const PREFIX: &str = r"(?x)^
    (?<margin> [\ \t>]* )                                                # indented or quoted
    (?<level> <[0-9]+> (?:1\ )?                                          # dmesg -r, pstore
      | [a-z0-9]+\ *:\ *(?:emerg|alert|crit|err|warn|warning|notice|info|debug)\ *:\ +   # dmesg -x, Talos
    )?
    (?: (?<bracket>\[)?
        (?: (?:[A-Za-z]{2,3}\.?\ )? (?<iso>[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}[T\ ][0-9:]{8}(?:[.,][0-9]+)?)
            (?: Z | \ ?[+-][0-9]{2}:?[0-9]{0,2} | \ (?:UTC|GMT|[A-Z]{1,3}[SDE]?T)\b )?
          | (?<slashes>[0-9]{2}[/.][0-9]{2}[/.][0-9]{4})\ (?<clock>[0-9:]{8})   # Talos's dashboard
          | (?:[^\ 0-9\[]+\ )? (?<syslog>[^\ \[]+\ +[0-9]{1,2}\ [0-9]{2}:[0-9:.]{5,}) (?:\ [0-9]{4})?
          | (?<unix>[0-9]{10}\.[0-9]+)
        )
        (?:\ <[0-9.\ ]+>)? \]? :? \ *
      | (?<relative> \[(?:\ *\+[0-9.]+ | [A-Z][a-z]{2}[0-9\ ]+:[0-9]{2} | <[0-9.\ ]+>)\]\ ? )   # dmesg -H, -d
    )?
    (?: \[\ *(?<first>[0-9]+\.[0-9]+)(?:\ [<0-9.\ *>]+)?\]\ ? )?         # dmesg, short-monotonic
    (?<tag> (?:[A-Za-z0-9_.-]+\ )? (?:<?kern\.[a-z]+>?\ +)? kernel (?: (?:\[0\])?:\ ? | (?:\ -){3}\ +) )?
    (?: \[\ *(?<second>[0-9]+\.[0-9]+)\]\ ? )?
    (?<caller> \[\ *[CT][0-9]+\]\ ? )?";
/// A console's prompt, the node that a tool has asked, or the file that grep has searched.
const SOURCE: &str = r"^[ \t>]*(?:[^ ]+ login: |[^ \[]+: ?)";
/// A program's name and PID, after a logger's time.
const PROGRAM: &str = r"^(?<host>[^ ]+ (?:[a-z0-9]+\.[a-z]+ )?)?[^ ]+\[[0-9]+\]: ";

pub struct Prefixes {
    prefix: Regex,
    source: Regex,
    program: Regex,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Its prefix shows that it is the kernel's.
    Kernel,
    /// Another program's line in a system log, or a further line of a record.
    Other,
    /// Nothing tells, as with `dmesg -t`, or with a prefix that is not known.
    Bare,
}

pub struct Split {
    /// Where the text begins.
    pub start: usize,
    pub time: Option<Duration>,
    pub form: Form,
}

impl Prefixes {
    pub fn new() -> Self {
        let compile = |pattern| Regex::new(pattern).expect("a constant pattern");
        Self {
            prefix: compile(PREFIX),
            source: compile(SOURCE),
            program: compile(PROGRAM),
        }
    }

    pub fn split(&self, line: &str) -> Split {
        let split = self.split_at(line, 0);
        let source = self.source.find(line).filter(|_| split.form == Form::Bare);
        let after_source = source.map(|source| self.split_at(line, source.end()));
        (after_source.filter(|it| it.form == Form::Kernel && it.time.is_some())).unwrap_or(split)
    }

    fn split_at(&self, line: &str, from: usize) -> Split {
        let groups = (self.prefix.captures(&line[from..])).expect("every part is optional");
        let has = |name: &str| groups.name(name).is_some();
        let (mut start, time) = (from + groups.get_match().end(), time(&groups));
        let is_dmesgs_iso = groups
            .name("iso")
            .is_some_and(|iso| iso.as_str().contains(','));
        let has_mark = ["tag", "first", "second", "caller", "relative", "bracket"]
            .into_iter()
            .any(has);
        let form = if has_mark || is_dmesgs_iso || (has("level") && time.is_none()) {
            Form::Kernel
        } else if let Some(program) = self
            .program
            .captures(&line[start..])
            .filter(|_| time.is_some())
        {
            // With no host's name it may be the kernel's line of a crash.
            if program.name("host").is_some() && !has("slashes") {
                start = 0;
            }
            Form::Other
        } else {
            Form::Bare
        };
        Split { start, time, form }
    }
}

fn time(groups: &Captures) -> Option<Duration> {
    let group = |name| Some(groups.name(name)?.as_str());
    let wall = if let Some(iso) = group("iso") {
        iso.replace('/', "-").parse().ok()
    } else if let Some((date, clock)) = group("slashes").zip(group("clock")) {
        // Either order of day and month keeps the times of one day apart.
        let text = format!("{} {clock}", date.replace('.', "/"));
        ["%d/%m/%Y %T", "%m/%d/%Y %T"]
            .into_iter()
            .find_map(|it| DateTime::strptime(it, &text).ok())
    } else {
        group("syslog").and_then(without_year)
    };
    let seconds = || {
        ["unix", "first", "second"]
            .into_iter()
            .find_map(group)?
            .parse()
            .ok()
    };
    (wall.and_then(|wall| wall.duration_since(DateTime::ZERO).try_into().ok()))
        .or_else(|| Duration::try_from_secs_f64(seconds()?).ok())
}

/// Reads `Mar  3 10:00:00`. A month in another language counts as January, so that times still
/// compare within it.
fn without_year(text: &str) -> Option<DateTime> {
    // In a common year, so that no day is missing between the 28th of February and March.
    let parse =
        |text: &str| DateTime::strptime("%Y %b %e %H:%M:%S%.f", format!("2001 {text}")).ok();
    parse(&text.replace("Feb 29", "Mar 1"))
        .or_else(|| parse(&format!("Jan {}", text.split_once(' ')?.1)))
}
