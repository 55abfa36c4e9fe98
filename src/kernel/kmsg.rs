//! The kernel's record format: `priority,sequence,microseconds,flags;text`.

use std::{borrow::Cow, time::Duration};

use crate::model::record::{Arrival, Cursor, LogPosition, Record};

/// Reads one record, with any continuation lines that follow it.
pub fn parse(record: &str, arrival: impl FnOnce(Duration) -> Arrival) -> Option<Record<'_>> {
    let (first, fields) = split_at_byte(record, b'\n').unwrap_or((record, ""));
    let (mut header, text) = split_at_byte(first, b';')?;
    let mut part = || {
        let part;
        (part, header) = split_at_byte(header, b',').unwrap_or((header, ""));
        part
    };
    let mut number = || part().parse::<u64>().ok();
    let (priority, sequence, micros) = (number()?, number()?, number()?);
    let time = Duration::from_micros(micros);
    let cursor = Cursor {
        stream: 0,
        position: sequence,
        mark: micros,
    };
    Some(Record {
        text: text.trim_end_matches('\r'),
        fields: fields.trim_end(),
        is_fragment: matches!(part(), "c" | "+"),
        is_error: priority == 3,
        position: LogPosition {
            cursor,
            time,
            arrival: arrival(time),
        },
    })
}

/// As `split_once`, whose search takes several times as long.
pub fn split_at_byte(text: &str, separator: u8) -> Option<(&str, &str)> {
    let at = memchr::memchr(separator, text.as_bytes())?;
    Some((text.get(..at)?, text.get(at + 1..)?))
}

/// Undoes the `\xNN` escapes in which the kernel writes all but printable ASCII.
pub fn unescape(text: &str) -> Cow<'_, str> {
    if memchr::memchr(b'\\', text.as_bytes()).is_none() {
        return text.into();
    }
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once(r"\x") {
        bytes.extend(before.as_bytes());
        let digits = after.get(..2).filter(|digits| !digits.starts_with('+'));
        if let Some(byte) = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            bytes.push(byte);
            rest = &after[2..];
        } else {
            bytes.extend(br"\x");
            rest = after;
        }
    }
    bytes.extend(rest.as_bytes());
    String::from_utf8_lossy(&bytes).into_owned().into()
}
