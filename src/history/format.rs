//! The history's file: one JSON object a line. Of several lines with one kind and ID, the last counts.
//!
//! A new field is optional, so that an earlier release still reads the file after a rollback.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{machine::Machine, vitals::Vitals};

pub const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Line {
    /// The first line.
    History(Header),
    Boot(BootMark),
    Vitals(SavedVitals),
    Incident(Box<Stored>),
    /// Apart from its incident, which is written again at each change.
    Evidence(Evidence),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Header {
    pub version: u32,
    pub node: String,
    pub machine: Machine,
}

impl Header {
    /// Why a file with the `other` header is not one to go on with.
    pub fn why_foreign(&self, other: &Self) -> Option<String> {
        let version = other.version;
        if version != VERSION {
            return Some(format!(
                "it has format {version}, and this release reads {VERSION}"
            ));
        }
        (other.node != self.node || other.machine.differs_from(self.machine))
            .then(|| "it is another node's".to_owned())
    }
}

/// The agent's first start in a boot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BootMark {
    pub boot_id: String,
    /// The wall clock at an uptime of zero.
    pub began: Timestamp,
    /// The hashes of the panics that were on the node by then.
    pub panics: Vec<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SavedVitals {
    pub boot_id: String,
    pub samples: Vec<Vitals>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    pub id: u64,
    pub lines: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stored {
    pub id: u64,
    /// A hash of its reason, its rule's condition and its subject.
    pub key: u64,
    /// A hash of its reason and of whom it hit.
    pub victim: u64,
    /// Of its last change, in seconds. No jump of the clock changes that.
    pub uptime: u64,
    /// The place in its log of the last record that it counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<u64>,
    /// Set if it made its reason a condition's: for which time in 7 days.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nth: Option<u32>,
    /// Without its evidence.
    pub entry: Entry,
}

/// Serializes as `/history` shows it. Any field may be missing from another release's answer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    pub time: Timestamp,
    /// Absent while it goes on. For what does not last, such as an OOM kill, the last one's time.
    pub ended: Option<Timestamp>,
    pub reason: String,
    pub message: String,
    pub condition: Option<String>,
    pub boot_id: String,
    pub count: u64,
    pub silenced: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
    pub evidence: Vec<String>,
}

impl Entry {
    /// Whether it went on at `time` or later.
    pub fn reaches(&self, time: Timestamp) -> bool {
        self.ended.is_none_or(|ended| ended >= time)
    }
}

impl Line {
    pub fn replaces(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Incident(one), Self::Incident(other)) => one.id == other.id,
            (Self::Evidence(one), Self::Evidence(other)) => one.id == other.id,
            _ => false,
        }
    }

    pub fn to_json(&self) -> Vec<u8> {
        // Every key is text, so it cannot fail.
        serde_json::to_vec(self).unwrap_or_default()
    }
}
