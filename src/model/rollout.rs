//! A static pod's last change, and how far it has come. All of it is part of the pod record's format.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::pod::{Image, Source};

/// A field's name, a hash of its value, and its own fields. It holds no value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outline(
    pub Box<str>,
    pub u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")] pub Vec<Outline>,
);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rollout {
    pub source: Source,
    pub namespace: String,
    pub name: String,
    pub file: Option<String>,
    pub kind: RolloutKind,
    pub changed: Timestamp,
    pub taken: Option<Timestamp>,
    pub ready: Option<Timestamp>,
    /// In words, such as `image 1.0 to 1.1; --v`.
    pub change: String,
    pub images: Box<[Image]>,
    pub outline: Arc<Outline>,
    pub bytes_hash: Option<u64>,
    /// Oldest first.
    pub uids: Vec<KnownUid>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RolloutKind {
    /// It was there when the record began.
    #[default]
    Initial,
    Added,
    Changed,
    Removed,
}

/// Only the kubelet can work a static pod's UID out, so we learn which content each stands for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KnownUid {
    pub uid: String,
    /// The hash of its outline.
    pub content: u32,
    /// Whether its mirror has shown that content.
    pub is_proven: bool,
    /// Until then it may stand for an edit that the kubelet has seen before us.
    pub in_doubt_until: Option<Timestamp>,
}

impl Rollout {
    /// How many pods that have been removed are remembered.
    pub const MAX_REMOVED: usize = 64;

    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// Whether a change has still to become Ready.
    pub fn is_under_way(&self) -> bool {
        matches!(self.kind, RolloutKind::Added | RolloutKind::Changed) && self.ready.is_none()
    }
}
