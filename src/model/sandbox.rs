//! What the container runtime says of a static pod.

use jiff::Timestamp;

use super::pod::Trouble;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sandbox {
    /// The pod's `namespace/name`.
    pub key: String,
    /// The kubelet's hash of the manifest.
    pub uid: String,
    pub is_up: bool,
    pub created: Timestamp,
    /// When the kubelet read the manifest.
    pub seen: Option<Timestamp>,
    /// The last run under each name.
    pub containers: Vec<ContainerRun>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ContainerRun {
    pub name: String,
    pub created: Timestamp,
    pub has_restarted: bool,
    /// Absent while it runs.
    pub trouble: Option<Trouble>,
}
