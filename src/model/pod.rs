//! Pods, their sources and the operations between snapshots.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::labels::Labels;

/// Which sources to follow. The default is none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodSources {
    /// Whether to follow the `file` and `http` sources at all.
    pub static_pods: bool,
    /// Overrides the kubelet's `staticPodPath`.
    pub manifests: Option<PathBuf>,
    /// Overrides the kubelet's `staticPodURL`.
    pub url: Option<http::Uri>,
    pub url_headers: http::HeaderMap,
    pub api: bool,
}

/// The few fields that are kept of a pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub labels: Labels,
    /// The controller's kind and name.
    pub owner: Option<(String, String)>,
    pub ready: bool,
    /// When the `Ready` condition last changed.
    pub ready_since: Option<Timestamp>,
    pub terminating: bool,
    /// Its `deletionTimestamp`, by which its grace period ends.
    pub deletion_deadline: Option<Timestamp>,
    pub phase: String,
    /// Those that run, and the last that ended under each name.
    pub containers: Vec<Container>,
    /// A hash of all that the kubelet acts on: the whole spec, labels, annotations and deletion.
    pub intent_hash: u64,
    /// A hash of the whole status.
    pub status_hash: u64,
    /// Set for an API pod that stands for a static one.
    pub mirror: Option<Box<Mirror>>,
    /// Set for a pod of the `file` or `http` source.
    pub manifest: Option<Box<Manifest>>,
}

impl Pod {
    pub fn has_finished(&self) -> bool {
        matches!(&*self.phase, "Succeeded" | "Failed")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    pub name: String,
    /// Without the runtime's prefix, as in a cgroup path.
    pub id: String,
    pub is_running: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mirror {
    /// The kubelet's hash of the manifest, which is the pod's UID everywhere but in the API.
    pub static_uid: String,
    /// Whether the kubelet names a source other than `file`.
    pub from_elsewhere: bool,
    /// A hash of the containers' images, commands and arguments.
    pub programs_hash: u64,
    /// How long the pod may take to stop. Its mirror stays until then.
    pub stop_time: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Manifest {
    /// The file's base name.
    pub file: Option<String>,
    /// Whether the manifest sets `metadata.uid`. Otherwise the pod's UID is our own hash.
    pub gives_uid: bool,
    /// Whether the pod can finish, after which the kubelet no longer tends its mirror.
    pub runs_once: bool,
    /// A hash of the containers' images, commands and arguments.
    pub programs_hash: u64,
}

/// One look at the manifest path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scan {
    /// The node's path.
    pub path: PathBuf,
    /// Whether our config or the kubelet's names the path. Otherwise it is a guess.
    pub path_named: bool,
    /// Whether there is a manifest URL to follow as well.
    pub url_named: bool,
    pub listing: Listing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Listing {
    Missing,
    /// By base name, in the order in which the kubelet reads them.
    Folder(BTreeMap<String, Content>),
    /// The path is one file, with this base name.
    File(String, Content),
    Unreadable(String),
}

/// What a manifest file holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Pod(Arc<Pod>),
    /// Why the kubelet refuses it.
    Refused(String),
    /// Which limit of our own it passes. The kubelet may well accept it.
    PastLimit(String),
    /// Why we could not read it. The kubelet may well be able to.
    Unreadable(String),
    /// It may be half-written, so what it held before still stands.
    Unsettled,
}

/// One request to the manifest URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fetch {
    Pods(Vec<Arc<Pod>>),
    /// Why the kubelet refuses the body.
    Refused(String),
    /// Which limit of our own the body passes.
    PastLimit(String),
    /// Why there is no body.
    Failed(String),
}

#[derive(Debug)]
pub enum PodInput {
    /// A list or relist: all of this node's pods.
    ApiListed {
        pods: Vec<Pod>,
        /// The UIDs of pods that are there but could not be read. What is stored of them stays.
        undecodable: Vec<String>,
    },
    ApiChanged(Box<Pod>),
    ApiGone {
        uid: String,
    },
    /// The watch is down, until the next list.
    ApiLost,
    Scanned(Scan),
    Fetched(Fetch),
}
