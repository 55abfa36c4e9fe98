//! Time as decisions see it: passed in, never read.

use std::time::Duration;

use jiff::Timestamp;

use super::machine::Machine;

/// One moment on both clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    /// For people. It can jump, so no deadline rests on it.
    pub wall: Timestamp,
    /// `CLOCK_MONOTONIC`, which stays valid across restarts within one boot.
    pub uptime: Duration,
}

impl Now {
    /// The wall-clock time `span` ago.
    pub fn ago(self, span: Duration) -> Timestamp {
        self.wall.saturating_sub(span).unwrap_or(self.wall)
    }
}

/// The node's present boot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Boot {
    pub id: String,
    pub machine: Machine,
    pub began: Timestamp,
}

#[cfg(test)]
impl Now {
    /// The moment `seconds` after a fixed boot.
    pub fn at(seconds: u64) -> Self {
        let uptime = Duration::from_secs(seconds);
        let wall = Timestamp::constant(1_800_000_000, 0) + uptime;
        Self { wall, uptime }
    }
}

/// Reads a duration as Go writes it, such as `1h30m`. Empty and negative ones are refused.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let parsed: kube::core::Duration = text.parse().ok()?;
    // Go's limit, about 292 years, also keeps sums of durations from overflowing.
    let in_range = i64::try_from(Duration::from(parsed).as_nanos()).is_ok();
    (!text.is_empty() && !parsed.is_negative() && in_range).then(|| parsed.into())
}

/// The time from `earlier` to `later`, or zero.
pub fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

/// Writes a time of day for people, such as `03:14:09 UTC`.
pub fn show_clock(time: Timestamp) -> String {
    time.strftime("%H:%M:%S UTC").to_string()
}

pub fn no_answer_within(limit: Duration) -> String {
    format!("no answer within {}", show_duration(limit))
}

/// Writes a duration for people, such as `2m5s` or `300ms`.
pub fn show_duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    if seconds == 0 {
        return format!("{}ms", duration.as_millis());
    }
    [
        (seconds / 3600, "h"),
        (seconds / 60 % 60, "m"),
        (seconds % 60, "s"),
    ]
    .iter()
    .filter(|(amount, _)| *amount > 0)
    .map(|(amount, unit)| amount.to_string() + unit)
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_go_writes_them() {
        assert_eq!(parse_duration("1h30m"), Some(Duration::from_mins(90)));
        assert_eq!(parse_duration(".5s"), Some(Duration::from_millis(500)));
        assert_eq!(parse_duration("0"), Some(Duration::ZERO));
        for refused in ["", "5", "1d", "-1s", "5 m", "9999999999h"] {
            assert_eq!(parse_duration(refused), None, "{refused}");
        }
    }

    #[test]
    fn durations_are_shown_without_empty_parts() {
        assert_eq!(show_duration(Duration::from_secs(3605)), "1h5s");
        assert_eq!(show_duration(Duration::from_millis(300)), "300ms");
    }
}
