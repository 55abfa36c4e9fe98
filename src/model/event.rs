//! What happened, as people and the cluster are told.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// An event on its way to the API server. It is part of the state file's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// Names the event. The same incident gives the same ID after a restart.
    pub id: u64,
    pub warning: bool,
    pub reason: String,
    pub message: String,
    pub component: String,
    pub first: Timestamp,
    pub last: Timestamp,
    pub count: u32,
    /// A pod that gets the event as well as the Node.
    pub pod: Option<EventPod>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventPod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

/// Whom an event's message names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Blame {
    /// Its namespace and name.
    pub workload: Option<(String, String)>,
    pub pod_uid: Option<String>,
    pub process: Option<String>,
}

/// Something to say about the agent or a gate, which is an event but not a problem.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub warning: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Notice {
    pub fn ignored(item: &str, annotation: &str, cause: &str) -> Self {
        let item = &item[..item.floor_char_boundary(200)];
        Self {
            warning: true,
            reason: "AnnotationIgnored",
            message: format!("{item:?} in the annotation {annotation} is ignored: {cause}"),
        }
    }
}

/// One thing that happened. Serializes as `/problems`, `replay` and `check` show it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Incident {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
    pub reason: String,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
    /// The condition that it would raise with proof that the task or device is the node's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub condition_if_own: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_uid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container_id: Option<String>,
}
