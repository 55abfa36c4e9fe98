//! Makes static pods of manifests, with the name, namespace and UID that they get on this node.

use std::{os::unix::ffi::OsStrExt, path::Path, sync::Arc};

use serde_json::Value;
use xxhash_rust::xxh3::Xxh3Default;

use crate::{
    model::pod::{Content, Fetch, Manifest, Pod},
    pods::{
        manifest::{self, DEFAULT_KUBELET_MINOR, Kubelet},
        slim::{IGNORED_ANNOTATIONS, hash, programs_hash, text},
    },
};

/// The kubelet overwrites it with the UID.
const HASH_ANNOTATION: &str = "kubernetes.io/config.hash";

#[derive(Clone, Debug)]
pub struct Judge {
    node_name: String,
    kubelet_minor: u32,
}

impl Judge {
    pub fn new(node_name: &str, kubelet_minor: Option<u32>) -> Self {
        Self {
            node_name: node_name.to_lowercase(),
            kubelet_minor: kubelet_minor.unwrap_or(DEFAULT_KUBELET_MINOR),
        }
    }

    /// What the file at the node's `path` holds, and what the kubelet ignores in it.
    pub fn file(&self, path: &Path, bytes: &[u8]) -> (Content, Vec<String>) {
        match manifest::judge_file(bytes, self.kubelet()) {
            Ok(accepted) => {
                let origin = path.as_os_str().as_bytes();
                let pod = self.adopt(accepted.pod, origin, Some(base_name(path)));
                (Content::Pod(pod), accepted.warnings)
            }
            Err(refusal) => (Content::Refused(refusal.to_string()), Vec::new()),
        }
    }

    /// What the body from `url` holds, and what the kubelet ignores in it.
    pub fn body(&self, url: &str, bytes: &[u8]) -> (Fetch, Vec<String>) {
        match manifest::judge_body(bytes, self.kubelet()) {
            Ok(items) => {
                let (mut pods, mut warnings) = (Vec::new(), Vec::new());
                for accepted in items {
                    pods.push(self.adopt(accepted.pod, url.as_bytes(), None));
                    warnings.extend(accepted.warnings);
                }
                (Fetch::Pods(pods), warnings)
            }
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
        let written = text(&pod["metadata"]["uid"]).to_owned();
        let gives_uid = !written.is_empty();
        let uid = if gives_uid {
            written
        } else {
            // The kubelet's own hash is of a Go struct dump, which nothing else can reproduce.
            let mut hasher = Xxh3Default::new();
            for part in [
                pod.to_string().as_bytes(),
                self.node_name.as_bytes(),
                origin,
            ] {
                hasher.update(part);
            }
            format!("{:032x}", hasher.digest128())
        };
        for (part, overwritten) in [("spec", "nodeName"), ("status", "phase")] {
            if let Some(fields) = pod.get_mut(part).and_then(Value::as_object_mut) {
                fields.remove(overwritten);
            }
        }
        let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
        let labels = (entries(&metadata["labels"]))
            .map(|(key, value)| (key.clone(), text(value).to_owned()))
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
            labels,
            // The kubelet writes a static pod's status to its mirror alone.
            phase: "Pending".to_owned(),
            manifest: Some(Box::new(Manifest {
                file,
                gives_uid,
                runs_once,
                programs_hash: programs_hash(spec),
            })),
            ..Pod::default()
        })
    }
}

pub fn base_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}
