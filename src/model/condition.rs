//! A node condition, as the agent holds it.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The types that the kubelet and the control plane write.
pub const KUBERNETES_TYPES: [&str; 5] = [
    "Ready",
    "MemoryPressure",
    "DiskPressure",
    "PIDPressure",
    "NetworkUnavailable",
];

/// Serializes as `/conditions` shows it, which is also the state file's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: Status,
    /// When the status last changed.
    pub transition: Timestamp,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    True,
    False,
    #[default]
    #[serde(other)]
    Unknown,
}

impl From<bool> for Status {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

impl Status {
    pub const ALL: [Self; 3] = [Self::True, Self::False, Self::Unknown];

    pub fn name(self) -> &'static str {
        match self {
            Self::True => "True",
            Self::False => "False",
            Self::Unknown => "Unknown",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// In a message, it comes before the pods and processes that hold the most.
pub const HELD_BY: &str = "; held most by ";
/// In a condition's message, it comes before each further cause.
pub const ALSO: &str = "; also ";

/// What any tenant may read of a message.
pub fn without_holders(message: &str) -> &str {
    message.split(HELD_BY).next().unwrap_or_default()
}
