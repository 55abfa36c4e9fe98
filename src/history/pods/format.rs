//! The pod record's files: one JSON value a line. A new field is optional, as in the history's.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    history::format::Header,
    model::{pod::Source, rollout::Rollout},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Line {
    /// The first line. What held at that time follows it.
    Opening(Opening),
    /// The last operation of a pod that was there when the file began.
    Pod(Box<Stored>),
    Operation(Box<Stored>),
    /// Of several with one name, the last counts.
    Rollout(Box<Rollout>),
    /// The source has given a whole snapshot.
    Listed,
    /// The agent has stopped with this as its last `seq`, so no follower has seen a later one.
    Stopped(u64),
    /// The agent has started again, so the stop before it says nothing of what was shown since.
    Resumed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Opening {
    pub header: Header,
    pub began: Timestamp,
    /// The size of what it has taken over from the file before it.
    pub kept_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stored {
    /// The `seq` before its own, where that is not one less.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follows: Option<u64>,
    /// Of the pod's intent, its status and the intent's parts.
    pub hashes: (u64, u64, [u32; 4]),
    pub entry: Operation,
}

/// Serializes as `/pods/changes` shows it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Operation {
    pub seq: u64,
    pub time: Timestamp,
    pub op: String,
    #[serde(flatten)]
    pub pod: PodRow,
    /// The paths of fields.
    pub changed: Vec<String>,
    /// A manifest's change in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<String>,
    /// Whether the pod was there when the record began.
    pub initial: bool,
}

impl Operation {
    pub fn is_removal(&self) -> bool {
        self.op == "REMOVE"
    }
}

/// Serializes as `/pods` shows it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodRow {
    pub source: Source,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub workload: String,
    pub phase: String,
    pub ready: bool,
    pub file: Option<String>,
    pub images: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
}

/// What one source's lines add up to.
#[derive(Debug, Default)]
pub struct Snapshot {
    pub is_listed: bool,
    /// By UID.
    pub pods: BTreeMap<String, Stored>,
    /// By `namespace/name`.
    pub rollouts: BTreeMap<String, Rollout>,
}

impl Snapshot {
    pub fn take(&mut self, line: Line) {
        match line {
            Line::Opening(_) => *self = Self::default(),
            Line::Operation(stored) if stored.entry.is_removal() => {
                drop(self.pods.remove(&stored.entry.pod.uid));
            }
            Line::Pod(stored) | Line::Operation(stored) => {
                drop(self.pods.insert(stored.entry.pod.uid.clone(), *stored));
            }
            Line::Rollout(rollout) => drop(self.rollouts.insert(rollout.key(), *rollout)),
            Line::Listed => self.is_listed = true,
            Line::Stopped(_) | Line::Resumed => {}
        }
    }
}

impl Line {
    /// With its end.
    pub fn to_json(&self) -> Vec<u8> {
        // Every key is text, so it cannot fail.
        let mut json = serde_json::to_vec(self).unwrap_or_default();
        json.push(b'\n');
        json
    }
}
