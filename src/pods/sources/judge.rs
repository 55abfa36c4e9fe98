//! Makes static pods of manifests, with the name, namespace and UID that they get on this node.

use std::{
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use serde::Deserialize;
use serde_json::Value;
use xxhash_rust::xxh3::Xxh3Default;

use crate::{
    host::lock,
    model::pod::{Content, Fetch, Manifest, Pod},
    pods::{
        manifest::{self, Accepted, DEFAULT_KUBELET_MINOR, Kubelet},
        slim::{IGNORED_ANNOTATIONS, Spec, hash, static_uid},
    },
};

/// The kubelet overwrites it with the UID.
const HASH_ANNOTATION: &str = "kubernetes.io/config.hash";

/// Of all the pods that one URL serves.
const MAX_WARNINGS: usize = 100;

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

    /// What the file at the node's `path` holds, and what the kubelet ignores in it.
    pub fn file(&self, path: &Path, bytes: Vec<u8>) -> (Content, Vec<String>) {
        let _turn = lock(&self.turn);
        match manifest::judge_file(bytes, self.kubelet()) {
            Ok(accepted) => {
                let origin = path.as_os_str().as_bytes();
                let pod = self.adopt(accepted.pod, origin, Some(base_name(path)));
                (Content::Pod(pod), accepted.warnings)
            }
            Err(own) if own.is_own_limit => (Content::PastLimit(own.to_string()), Vec::new()),
            Err(refusal) => (Content::Refused(refusal.to_string()), Vec::new()),
        }
    }

    /// What the body from `url` holds, and what the kubelet ignores in it.
    pub fn body(&self, url: &str, bytes: Bytes) -> (Fetch, Vec<String>) {
        let (_turn, mut warnings) = (lock(&self.turn), Vec::new());
        let adopt = |accepted: Accepted| {
            warnings.extend(accepted.warnings);
            warnings.truncate(MAX_WARNINGS);
            self.adopt(accepted.pod, url.as_bytes(), None)
        };
        match manifest::judge_body(bytes, self.kubelet(), adopt) {
            Ok(pods) => (Fetch::Pods(pods), warnings),
            Err(own) if own.is_own_limit => (Fetch::PastLimit(own.to_string()), Vec::new()),
            Err(refusal) => (Fetch::Refused(refusal.to_string()), Vec::new()),
        }
    }

    fn kubelet(&self) -> Kubelet<'_> {
        Kubelet {
            node_name: &self.node_name,
            minor: self.kubelet_minor,
        }
    }

    fn adopt(&self, mut pod: Value, origin: &[u8], file: Option<String>) -> Arc<Pod> {
        let written = text(&pod["metadata"]["uid"]);
        let gives_uid = !written.is_empty();
        let uid = if gives_uid {
            static_uid(written)
        } else {
            // The kubelet's own hash is of a Go struct dump, which nothing else can reproduce.
            let mut hasher = Xxh3Default::new();
            let _ = serde_json::to_writer(&mut hasher, &pod);
            hasher.update(self.node_name.as_bytes());
            hasher.update(origin);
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
            .filter(|(key, _)| *key != HASH_ANNOTATION && !IGNORED_ANNOTATIONS.contains(&&***key))
            .collect();
        let namespace = match text(&metadata["namespace"]) {
            "" => "default",
            given => given,
        };
        let runs_once = matches!(text(&spec["restartPolicy"]), "Never" | "OnFailure")
            || !spec["activeDeadlineSeconds"].is_null();
        Arc::new(Pod {
            namespace: namespace.to_owned(),
            name: format!("{}-{}", text(&metadata["name"]), self.node_name),
            uid,
            intent_hash: hash(&(spec, &labels, annotations)),
            status_hash: hash(&entries(&pod["status"]).collect::<Vec<_>>()),
            labels: labels.into_iter().collect(),
            // The kubelet writes a static pod's status to its mirror alone.
            phase: "Pending".to_owned(),
            manifest: Some(Box::new(Manifest {
                file,
                gives_uid,
                runs_once,
                programs_hash: Spec::deserialize(spec).unwrap_or_default().programs_hash(),
            })),
            ..Pod::default()
        })
    }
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
