//! The value of a flag that takes a `WHEN`.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::time::parse_duration;

/// Reads a time, a date, or a span before now, such as `90m` or `7d`.
pub fn parse(text: &str) -> Result<Timestamp, String> {
    let (days, rest) = text.split_once('d').unwrap_or(("0", text));
    let rest = if rest.is_empty() && !text.is_empty() {
        Some(Duration::ZERO)
    } else {
        parse_duration(rest)
    };
    let span = (days.parse::<u16>().ok().zip(rest))
        .map(|(days, rest)| Duration::from_hours(24) * days.into() + rest);
    let spelled = ["", "Z", "T00:00Z"].map(|end| [text, end].concat());
    (span.and_then(|span| Timestamp::now().checked_sub(span).ok()))
        .or_else(|| spelled.iter().find_map(|it| it.parse().ok()))
        .ok_or_else(|| {
            "it is not a span such as 90m or 7d, or a time such as 2027-01-31T03:00:00Z".to_owned()
        })
}
