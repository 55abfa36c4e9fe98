//! What to look at to learn that a logged problem is the node's own, and that it is over.

use serde::{Deserialize, Serialize};

/// It is part of the state file's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Recheck {
    /// Over when the task has gone or runs again.
    TaskBlocked { pid: u32, start_time: u64 },
    /// Over when these mounts have ended. Mount IDs are soon reused, hence the `major:minor` too.
    Mounted {
        mount_id: i32,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        other_mount_ids: Vec<i32>,
        device: String,
    },
}

/// What must hold for a logged problem to be the node's. It is part of the state file's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Claim {
    /// The task is one of the node's daemons, and is still blocked.
    Task {
        pid: u32,
        name: String,
        /// In milliseconds since boot. A task that started later has only reused the PID.
        started_by: u64,
    },
    /// The device holds the root, the kubelet's or the runtime's filesystem.
    Filesystem { device: String },
    /// The device lies below one of those.
    Disk { device: String },
}

/// A claim that could not be judged. It is part of the state file's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenQuestion {
    pub claim: Claim,
    pub cause: String,
}

/// What came of judging a [`Claim`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// With how to learn that the problem is over, where there is a way.
    Nodes(Option<Recheck>),
    Other,
}
