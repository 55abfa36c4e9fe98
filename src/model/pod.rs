//! Pods, their sources and the operations between snapshots.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{labels::Labels, rollout::Outline, sandbox::Sandbox};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    #[default]
    File,
    Http,
    Api,
}

impl Source {
    pub const ALL: [Self; 3] = [Self::File, Self::Http, Self::Api];

    pub fn name(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::Http => "http",
            Self::Api => "api",
        }
    }
}

/// Which sources to follow, and what is expected of their static pods. The default is none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodSources {
    /// Whether to follow the `file` and `http` sources at all.
    pub static_pods: bool,
    /// Overrides the kubelet's `staticPodPath`.
    pub manifests: Option<PathBuf>,
    /// Overrides the kubelet's `staticPodURL`.
    pub url: Option<http::Uri>,
    pub url_headers: http::HeaderMap,
    pub api: bool,
    /// Overrides the socket of the kubelet's runtime.
    pub runtime_socket: Option<PathBuf>,
    /// How long a static pod's fault must last.
    pub grace: Duration,
    /// Each is a manifest's `name` or `namespace/name`.
    pub expected: Vec<String>,
}

impl Default for PodSources {
    fn default() -> Self {
        Self {
            static_pods: false,
            manifests: None,
            url: None,
            url_headers: http::HeaderMap::new(),
            api: false,
            runtime_socket: None,
            grace: Duration::from_mins(2),
            expected: Vec::new(),
        }
    }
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
    pub images: Box<[Image]>,
    pub started: Option<Timestamp>,
    /// Set once it has finished.
    pub exit: Option<Box<Exit>>,
    /// What keeps one of its containers from running.
    pub trouble: Option<Box<Trouble>>,
    pub has_restarted: bool,
    /// A hash of all that the kubelet acts on: the whole spec, labels, annotations and deletion.
    pub intent_hash: u64,
    /// A hash of each of [`INTENT_PARTS`].
    pub part_hashes: [u32; 4],
    /// A hash of the whole status.
    pub status_hash: u64,
    /// Set for an API pod that stands for a static one.
    pub mirror: Option<Box<Mirror>>,
    /// Set for a pod of the `file` or `http` source.
    pub manifest: Option<Box<Manifest>>,
}

pub const INTENT_PARTS: [&str; 4] = [
    "spec",
    "metadata.labels",
    "metadata.annotations",
    "metadata.deletionTimestamp",
];

impl Pod {
    /// `namespace/name`.
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// What the kubelet ignores in its manifest.
    pub fn warnings(&self) -> &[String] {
        self.manifest.as_ref().map_or(&[], |it| &it.warnings)
    }

    pub fn file(&self) -> Option<&str> {
        self.manifest.as_ref()?.file.as_deref()
    }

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

/// It is part of the pod record's format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub container: Box<str>,
    pub name: Box<str>,
    #[serde(default, rename = "init")]
    pub is_init: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exit {
    pub time: Option<Timestamp>,
    /// Such as `OOMKilled` or `Evicted`.
    pub reason: String,
    pub code: Option<i32>,
}

/// It holds no message of the runtime's, since those quote arguments.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trouble {
    pub container: String,
    /// Such as `CrashLoopBackOff`.
    pub reason: String,
    /// Of its last run.
    pub exit_code: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mirror {
    /// The kubelet's hash of the manifest, which is the pod's UID everywhere but in the API.
    pub static_uid: String,
    /// Whether the kubelet names a source other than `file`.
    pub from_elsewhere: bool,
    /// When the kubelet read the manifest, by the node's clock.
    pub seen: Option<Timestamp>,
    /// Equals [`Manifest::mirrored_hash`], unless admission has rewritten the pod.
    pub mirrored_hash: u64,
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
    pub is_privileged: bool,
    /// The longest that a startup probe may take. Absent if no probe decides when it is Ready.
    pub startup_budget: Option<Duration>,
    pub stop_time: Duration,
    /// A hash of the containers' images, commands and arguments.
    pub programs_hash: u64,
    /// A hash of as much of the spec as the kubelet and the API server leave alone in a mirror.
    pub mirrored_hash: u64,
    pub outline: Arc<Outline>,
    /// A hash of the file's bytes, and when they got there.
    pub written: Option<(u64, Timestamp)>,
    /// What the kubelet silently ignores.
    pub warnings: Vec<String>,
    /// Each `hostPath` that must exist: its path and its type.
    pub host_paths: Vec<(String, String)>,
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
    /// Whether inotify tells of changes, so that they show within a second.
    pub is_watched: bool,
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
    /// The newest sandbox of each static pod, or nothing if the runtime does not answer.
    Sandboxes(Option<Vec<Sandbox>>),
}
