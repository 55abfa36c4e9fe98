//! The last lines of a log, from which an incident's evidence is cut.

use std::time::Duration;

use super::{
    record::{Cursor, Record},
    text::one_line,
};

const LINES_BEFORE: usize = 5;
pub const LINES_AFTER: usize = 12;
const LINE_BYTES: usize = 200;
/// A line that is further from the incident's than this is about something else.
const NEAR: Duration = Duration::from_secs(10);
/// A finding can wait this long for the last line of its report.
const KEPT_LINES: usize = 64;
/// After these, in any case, the kernel's audit, a runtime or the kubelet prints a process's
/// arguments or environment.
const BEFORE_ARGUMENTS: [&str; 15] = [
    "type=1309",
    "proctitle",
    "argc=",
    "argv",
    "args",
    "cmd=",
    "cmdline",
    "command=",
    "command:[",
    "command\"",
    "env=",
    "env:",
    "env\"",
    "envs",
    "environ",
];

/// It has one buffer, so that a harmless record costs no allocation.
#[derive(Clone, Debug, Default)]
pub struct Excerpt {
    text: String,
    lines: Vec<Line>,
}

#[derive(Clone, Copy, Debug)]
struct Line {
    cursor: Cursor,
    time: Duration,
    length: usize,
}

impl Excerpt {
    pub fn push(&mut self, record: &Record) {
        let length = record.text.floor_char_boundary(LINE_BYTES);
        self.text.push_str(&record.text[..length]);
        self.lines.push(Line {
            cursor: record.position.cursor,
            time: record.position.time,
            length,
        });
    }

    /// Drops the lines that no later finding can be near.
    pub fn shorten(&mut self) {
        if self.lines.len() >= 2 * KEPT_LINES {
            let old = self.lines.drain(..self.lines.len() - KEPT_LINES);
            self.text
                .drain(..old.map(|line| line.length).sum::<usize>());
        }
    }

    /// The line at `cursor` with its neighbours, and whether all that follow it are there yet.
    pub fn around(&self, cursor: Cursor) -> Option<(Vec<String>, bool)> {
        let at = self.lines.iter().rposition(|line| line.cursor == cursor)?;
        let wanted = at.saturating_sub(LINES_BEFORE)..=at + LINES_AFTER;
        let (mut start, mut near) = (0, Vec::new());
        for (index, line) in self.lines.iter().enumerate() {
            if wanted.contains(&index) && line.time.abs_diff(self.lines[at].time) <= NEAR {
                near.push(without_arguments(&self.text[start..start + line.length]));
            }
            start += line.length;
        }
        Some((near, self.lines.len() > at + LINES_AFTER))
    }
}

/// A line as evidence may hold it.
pub fn without_arguments(line: &str) -> String {
    let line = &line[..line.floor_char_boundary(LINE_BYTES)];
    let lower = line.to_ascii_lowercase().replace('\\', "");
    let first = (BEFORE_ARGUMENTS.iter())
        .filter_map(|mark| lower.find(mark))
        .min();
    match first {
        // With no backslashes, `lower` is never the longer.
        Some(at) => one_line(&line[..line.floor_char_boundary(at)]) + " [the rest is left out]",
        None => one_line(line),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_cut_where_arguments_or_an_environment_begin() {
        for line in [
            r#"audit: type=1309 audit(1.2:3): argc=2 a0="login" a1="s3cret""#,
            "audit: type=1327 audit(1.2:3): proctitle=s3cret",
            "container &Container{Name:db,Image:db,Command:[db s3cret],Args:[]",
            "&Container{Name:db,Env:[]EnvVar{EnvVar{Name:KEY,Value:s3cret",
            r#""ExecSync cmd failed" containerID="1" cmd=["curl","s3cret"]"#,
            r#"msg="spec {\"env\":[\"KEY=s3cret\"]}""#,
        ] {
            let kept = without_arguments(line);
            assert!(!kept.contains("s3cret"), "{kept}");
            assert!(kept.starts_with(&line[..5]), "{kept}");
        }
        let harmless = "ata1.00: failed command: READ FPDMA QUEUED";
        assert_eq!(without_arguments(harmless), harmless);
    }
}
