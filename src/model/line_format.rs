//! How to find the date and the message in a log file's line.

mod layout;

use jiff::{Timestamp, tz::TimeZone};
use regex::Regex;

use layout::Layout;

pub const NO_MESSAGE: &str = "the message pattern does not match";

#[derive(Clone, Debug)]
pub struct LineFormat {
    timestamp: Regex,
    layout: Layout,
    message: Regex,
}

impl LineFormat {
    /// Each pattern yields its last group, or its whole match if it has none. `layout` is Go's
    /// kind, such as `Jan _2 15:04:05`.
    pub fn new(timestamp: &str, layout: &str, message: &str) -> Result<Self, String> {
        let compile = |name, pattern| {
            Regex::new(pattern).map_err(|error| format!("the {name} pattern: {error}"))
        };
        Ok(Self {
            timestamp: compile("timestamp", timestamp)?,
            layout: Layout::new(layout)?,
            message: compile("message", message)?,
        })
    }

    /// Whether the message's pattern has no group, and so picks the few lines that matter.
    pub fn is_filter(&self) -> bool {
        self.message.captures_len() == 1
    }

    /// A line's date and message, or why it has none. A date with no zone is in `zone`.
    pub fn read<'a>(
        &self,
        line: &'a str,
        now: Timestamp,
        zone: &TimeZone,
    ) -> Result<(Timestamp, &'a str), &'static str> {
        let stamp =
            last_group(&self.timestamp, line).ok_or("the timestamp pattern does not match")?;
        let date = self
            .layout
            .read(stamp, now, zone)
            .ok_or("the timestamp does not fit its layout")?;
        let message = last_group(&self.message, line).ok_or(NO_MESSAGE)?;
        Ok((date, message))
    }
}

fn last_group<'a>(pattern: &Regex, line: &'a str) -> Option<&'a str> {
    let groups = pattern.captures(line)?;
    Some(
        groups
            .get(groups.len() - 1)
            .map_or("", |group| group.as_str()),
    )
}

impl PartialEq for LineFormat {
    fn eq(&self, other: &Self) -> bool {
        self.timestamp.as_str() == other.timestamp.as_str()
            && self.layout == other.layout
            && self.message.as_str() == other.message.as_str()
    }
}

impl Eq for LineFormat {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_yields_its_last_group_or_else_its_match() {
        let format = LineFormat::new("^.{10}", "2006-01-02", r"(kernel): (\w+)?").unwrap();
        let read = |line| format.read(line, Timestamp::UNIX_EPOCH, &TimeZone::UTC);
        let date = "2026-03-04T00:00:00Z".parse().unwrap();
        assert_eq!(read("2026-03-04 kernel: oops"), Ok((date, "oops")));
        assert_eq!(read("2026-03-04 kernel: "), Ok((date, "")));
        assert_eq!(
            read("2026-03-04 cron"),
            Err("the message pattern does not match")
        );
        assert_eq!(read("short"), Err("the timestamp pattern does not match"));
    }

    #[test]
    fn a_mistake_names_its_setting() {
        assert!(
            LineFormat::new(".", "15", "(")
                .unwrap_err()
                .starts_with("the message pattern")
        );
        assert!(
            LineFormat::new(".", "%Y-%m-%d", ".")
                .unwrap_err()
                .contains("%Y-%m-%d")
        );
    }
}
