//! What the node's own files tell of how its last boot ended.

use jiff::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LastBoot {
    /// All that are there, also those of older boots.
    pub panics: Vec<Panic>,
    pub shutdown: Shutdown,
    /// The kernel's last lines, where the journal has kept them.
    pub kernel_lines: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Panic {
    /// The node's path.
    pub file: String,
    pub written: Timestamp,
    /// The same for each copy of one panic's record.
    pub hash: u64,
    pub line: String,
    /// The lines around it.
    pub evidence: Vec<String>,
}

/// Each with the record that tells, such as "the journal".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Shutdown {
    #[default]
    NotKnown,
    Recorded(&'static str),
    /// The record has that boot, and no shutdown in it.
    Missing(&'static str),
}
