//! Makes static pods of manifests, with the name, namespace and UID that they get on this node.

use std::{
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use crate::{
    host::lock,
    model::pod::{Content, Fetch, Manifest, Pod},
    pods::{
        canonical,
        manifest::{self, Accepted, DEFAULT_KUBELET_MINOR, Kubelet},
        outline,
        slim::{Spec, hash, is_set_by_kubelet, static_uid},
    },
};

/// Of all the pods that one URL serves.
const MAX_WARNINGS: usize = 100;
/// The bytes of a pod's outline. kubeadm's API server takes a third of a file's, and a URL can serve 1000 pods.
const FILE_OUTLINE: usize = 12 << 10;
const URL_OUTLINE: usize = 1 << 10;
const MAX_HOST_PATHS: usize = 64;

#[derive(Clone, Debug)]
pub struct Judge {
    /// A large manifest takes most of the memory that there is, so the folder and the URL take turns.
    turn: Arc<Mutex<()>>,
    node_name: String,
    kubelet_minor: u32,
}

impl Judge {
    pub fn new(node_name: &str, kubelet_minor: Option<u32>) -> Self {
        Self {
            turn: Arc::default(),
            node_name: node_name.to_lowercase(),
            kubelet_minor: kubelet_minor.unwrap_or(DEFAULT_KUBELET_MINOR),
        }
    }

    /// What the file at the node's `path` holds.
    pub fn file(&self, path: &Path, bytes: Vec<u8>, written: Timestamp) -> Content {
        let _turn = lock(&self.turn);
        let origin = Manifest {
            file: Some(base_name(path)),
            written: Some((xxh3_64(&bytes), written)),
            ..Manifest::default()
        };
        match manifest::judge_file(bytes, self.kubelet()) {
            Ok(accepted) => Content::Pod(self.adopt(accepted, path.as_os_str().as_bytes(), origin)),
            Err(own) if own.is_own_limit => Content::PastLimit(own.to_string()),
            Err(refusal) => Content::Refused(refusal.to_string()),
        }
    }

    /// What the body from `url` holds.
    pub fn body(&self, url: &str, bytes: Bytes) -> Fetch {
        let (_turn, mut room) = (lock(&self.turn), MAX_WARNINGS);
        let adopt = |mut accepted: Accepted| {
            accepted.warnings.truncate(room);
            room -= accepted.warnings.len();
            self.adopt(accepted, url.as_bytes(), Manifest::default())
        };
        match manifest::judge_body(bytes, self.kubelet(), adopt) {
            Ok(pods) => Fetch::Pods(pods),
            Err(own) if own.is_own_limit => Fetch::PastLimit(own.to_string()),
            Err(refusal) => Fetch::Refused(refusal.to_string()),
        }
    }

    fn kubelet(&self) -> Kubelet<'_> {
        Kubelet {
            node_name: &self.node_name,
            minor: self.kubelet_minor,
        }
    }

    fn adopt(
        &self,
        Accepted { mut pod, warnings }: Accepted,
        place: &[u8],
        origin: Manifest,
    ) -> Arc<Pod> {
        let written = text(&pod["metadata"]["uid"]);
        let gives_uid = !written.is_empty();
        let uid = if gives_uid {
            static_uid(written)
        } else {
            // The kubelet's own hash is of a Go struct dump, which nothing else can reproduce.
            let mut hasher = Xxh3Default::new();
            let _ = serde_json::to_writer(&mut hasher, &pod);
            hasher.update(self.node_name.as_bytes());
            hasher.update(place);
            format!("{:032x}", hasher.digest128())
        };
        for (part, overwritten) in [("spec", "nodeName"), ("status", "phase")] {
            if let Some(fields) = pod.get_mut(part).and_then(Value::as_object_mut) {
                fields.remove(overwritten);
            }
        }
        let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
        let labels: Vec<_> = (entries(&metadata["labels"]))
            .map(|(key, value)| (key, text(value)))
            .collect();
        let annotations: Vec<_> = entries(&metadata["annotations"])
            .filter(|(key, _)| !is_set_by_kubelet(key))
            .collect();
        let namespace = match text(&metadata["namespace"]) {
            "" => "default",
            given => given,
        };
        let programs = Spec::deserialize(spec).unwrap_or_default();
        let adopted = Pod {
            namespace: namespace.to_owned(),
            name: format!("{}-{}", text(&metadata["name"]), self.node_name),
            uid,
            intent_hash: hash(&(spec, &labels, annotations)),
            status_hash: hash(&entries(&pod["status"]).collect::<Vec<_>>()),
            labels: labels.into_iter().collect(),
            // The kubelet writes a static pod's status to its mirror alone.
            phase: "Pending".to_owned(),
            images: programs.images(),
            started: origin.written.map(|(_, time)| time),
            ..Pod::default()
        };
        let manifest = Manifest {
            gives_uid,
            warnings,
            stop_time: programs.stop_time(),
            ..summarize(pod, origin)
        };
        Arc::new(Pod {
            manifest: Some(manifest.into()),
            ..adopted
        })
    }
}

fn summarize(pod: Value, origin: Manifest) -> Manifest {
    let spec = &pod["spec"];
    let containers = || items(&spec["initContainers"]).chain(items(&spec["containers"]));
    let summary = Manifest {
        runs_once: matches!(text(&spec["restartPolicy"]), "Never" | "OnFailure")
            || !spec["activeDeadlineSeconds"].is_null(),
        is_privileged: containers().any(|it| it["securityContext"]["privileged"] == true),
        startup_budget: containers().filter_map(startup_budget).max(),
        programs_hash: programs_hash(containers()),
        host_paths: (items(&spec["volumes"]).map(|volume| &volume["hostPath"]))
            .filter(|it| !text(&it["type"]).is_empty() && !text(&it["type"]).ends_with("OrCreate"))
            .map(|it| (text(&it["path"]).to_owned(), text(&it["type"]).to_owned()))
            .take(MAX_HOST_PATHS)
            .collect(),
        ..origin
    };
    let pod = canonical::without_defaults(pod);
    let max_bytes = summary.file.as_ref().map_or(URL_OUTLINE, |_| FILE_OUTLINE);
    Manifest {
        mirrored_hash: canonical::mirrored_hash(&pod),
        outline: outline::of(pod, max_bytes).into(),
        ..summary
    }
}

fn startup_budget(container: &Value) -> Option<Duration> {
    let probe = &container["startupProbe"];
    if probe.is_null() {
        return container.get("readinessProbe").map(|_| Duration::ZERO);
    }
    let number = |name, default| probe[name].as_u64().filter(|it| *it > 0).unwrap_or(default);
    let tries = number("failureThreshold", 3) * number("periodSeconds", 10);
    Some(Duration::from_secs(
        number("initialDelaySeconds", 0) + tries,
    ))
}

/// A state file can hold it, so it is the same in every release.
fn programs_hash<'a>(containers: impl Iterator<Item = &'a Value>) -> u64 {
    let words = |list| items(list).map(text).collect::<Vec<_>>();
    let programs = containers.map(|it| {
        (
            text(&it["image"]),
            words(&it["command"]),
            words(&it["args"]),
        )
    });
    let mut hasher = Xxh3Default::new();
    let _ = serde_json::to_writer(&mut hasher, &programs.collect::<Vec<_>>());
    hasher.digest()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn base_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

/// An absent string is an empty one, as it is to Kubernetes.
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}
