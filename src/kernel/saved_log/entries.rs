//! The outputs that have a field for the text: journalctl's `verbose`, `export` and JSON, and `dmesg -J`.

use std::{mem, time::Duration};

use serde_json::{Map, Value};

use crate::model::record::MAX_LINE;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    JsonLines,
    PrettyJson,
    Export,
    Verbose,
}

pub struct Entries {
    layout: Layout,
    entry: Entry,
    /// Whether the next line may be more of the text.
    is_in_message: bool,
    /// In an export, a text of several lines follows its length, which ends in zero bytes.
    awaits_length: bool,
}

#[derive(Default)]
pub struct Entry {
    pub message: String,
    pub time: Option<Duration>,
    pub is_another_programs: bool,
}

impl Entries {
    /// For the log that begins with this line, if it is of such a form.
    pub fn beginning_with(line: &str) -> Option<Self> {
        let line = line.trim();
        let layout = if line == "{" {
            Layout::PrettyJson
        } else if object(line).is_some_and(|fields| fields.contains_key("MESSAGE")) {
            Layout::JsonLines
        } else if line.starts_with("__CURSOR=") {
            Layout::Export
        } else if is_verbose_header(line) {
            Layout::Verbose
        } else {
            return None;
        };
        Some(Self {
            layout,
            entry: Entry::default(),
            is_in_message: false,
            awaits_length: false,
        })
    }

    /// Returns the entry that this line ends.
    pub fn feed(&mut self, line: &str) -> Option<Entry> {
        let is_end = match self.layout {
            Layout::JsonLines => {
                object(line)?
                    .iter()
                    .for_each(|(name, value)| self.entry.take_json(name, value));
                true
            }
            Layout::PrettyJson => self.feed_pretty(line.trim()),
            Layout::Export if self.awaits_length => {
                if let Some((_, text)) = line.rsplit_once('\0') {
                    (self.entry.message, self.awaits_length) = (text.to_owned(), false);
                }
                false
            }
            Layout::Export if line == "MESSAGE" => {
                (self.is_in_message, self.awaits_length) = (true, true);
                false
            }
            Layout::Export => line.trim().is_empty() || self.feed_field(line, Some(line)),
            Layout::Verbose => {
                is_verbose_header(line)
                    || self.feed_field(line.trim_start(), line.strip_prefix("    "))
            }
        };
        is_end.then(|| self.finish()).flatten()
    }

    pub fn finish(&mut self) -> Option<Entry> {
        self.is_in_message = false;
        Some(mem::take(&mut self.entry)).filter(|entry| !entry.message.is_empty())
    }

    /// A text that is not plain is an array of its bytes, one on each line.
    fn feed_pretty(&mut self, line: &str) -> bool {
        let line = line.trim_end_matches(',');
        if let Some(fields) = object(&format!("{{{line}}}")) {
            fields
                .iter()
                .for_each(|(name, value)| self.entry.take_json(name, value));
        } else if let (true, Ok(byte)) = (self.is_in_message, line.parse::<u8>()) {
            self.entry.add(char::from(byte).encode_utf8(&mut [0; 2]));
        } else {
            self.is_in_message = line.starts_with("\"MESSAGE\"");
        }
        line.starts_with('}')
    }

    /// `field` is the line from where a field's name would begin. It never ends an entry.
    fn feed_field(&mut self, line: &str, field: Option<&str>) -> bool {
        let is_name = |name: &str| {
            !name.is_empty()
                && name
                    .bytes()
                    .all(|it| matches!(it, b'A'..=b'Z' | b'0'..=b'9' | b'_'))
        };
        if let Some((name, value)) = field
            .and_then(|it| it.split_once('='))
            .filter(|(name, _)| is_name(name))
        {
            self.entry.take(name, value);
            self.is_in_message = name == "MESSAGE";
        } else if self.is_in_message {
            self.entry.add("\n");
            self.entry.add(line);
        }
        false
    }
}

impl Entry {
    fn take_json(&mut self, name: &str, value: &Value) {
        match value {
            Value::String(text) => self.take(name, text),
            Value::Array(bytes) => {
                let bytes = bytes
                    .iter()
                    .filter_map(|byte| u8::try_from(byte.as_u64()?).ok());
                self.take(name, &String::from_utf8_lossy(&bytes.collect::<Vec<_>>()));
            }
            other => self.take(name, &other.to_string()),
        }
    }

    fn take(&mut self, name: &str, value: &str) {
        let micros = || value.parse().ok().map(Duration::from_micros);
        match name {
            "MESSAGE" | "msg" => value.clone_into(&mut self.message),
            "_TRANSPORT" | "SYSLOG_IDENTIFIER" => {
                self.is_another_programs |= value.trim() != "kernel";
            }
            "__REALTIME_TIMESTAMP" => self.time = micros(),
            // `verbose` has no other time in a field.
            "_SOURCE_MONOTONIC_TIMESTAMP" => self.time = self.time.or_else(micros),
            "time" => {
                self.time = value
                    .parse()
                    .ok()
                    .and_then(|it| Duration::try_from_secs_f64(it).ok());
            }
            _ => {}
        }
    }

    fn add(&mut self, text: &str) {
        if self.message.len() + text.len() <= MAX_LINE {
            self.message.push_str(text);
        }
    }
}

/// `json-sse` and `json-seq` put something before each object.
fn object(line: &str) -> Option<Map<String, Value>> {
    serde_json::from_str(line.trim_start_matches("data: ").trim_start_matches('\x1e')).ok()
}

/// A time, and the entry's cursor in brackets.
fn is_verbose_header(line: &str) -> bool {
    !line.starts_with(' ')
        && line.contains(" [s=")
        && line.contains(";i=")
        && line.trim_end().ends_with(']')
}
