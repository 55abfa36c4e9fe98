//! What every log reader yields.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A longer line is cut to this many bytes, and counted.
pub const MAX_LINE: usize = 64 * 1024;

/// One entry of a log. It borrows the reader's buffer, so a harmless record costs no allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// The message, without its line end. The kernel's `\xNN` escapes are still in it.
    pub text: &'a str,
    /// A kernel record's continuation lines (` DEVICE=...`), joined by line breaks.
    pub fields: &'a str,
    /// Whether the kernel marks it as the rest of a line that another message has cut.
    pub is_fragment: bool,
    /// Whether the kernel logged it at the level `err`.
    pub is_error: bool,
    pub position: LogPosition,
}

/// Where and when a record was logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogPosition {
    pub cursor: Cursor,
    /// By the log's own clock. Only differences within one log mean anything.
    pub time: Duration,
    pub arrival: Arrival,
}

/// Whether a record was in the log before its reader started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    Live,
    Backlog { age: Duration },
}

/// A place in a log. No two records of one log and boot share one, since it names their events.
///
/// It is part of the state file's format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cursor {
    /// Which file or sequence `position` counts in.
    pub stream: u64,
    /// A sequence number or a byte offset.
    pub position: u64,
    /// Tells apart records at a position that was used twice.
    pub mark: u64,
}

impl Cursor {
    /// The same in every release, since the IDs of events and of the history's entries rest on it.
    pub fn name(self) -> String {
        let [stream, position, mark] = &mut [itoa::Buffer::new(); 3];
        [
            stream.format(self.stream),
            position.format(self.position),
            mark.format(self.mark),
        ]
        .join("/")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_has_the_name_that_stored_ids_were_made_from() {
        let cursor = Cursor {
            stream: u64::MAX,
            position: 7,
            mark: 0,
        };
        assert_eq!(cursor.name(), "18446744073709551615/7/0");
    }
}
