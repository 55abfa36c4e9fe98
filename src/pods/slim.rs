//! Reduces a pod's JSON to the few fields that are kept, and hashes of the rest.

use std::{collections::BTreeMap, hash::Hash, time::Duration};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use xxhash_rust::xxh3::Xxh3Default;

use crate::model::{
    pod::{Container, Mirror, Pod},
    text::fingerprint,
};

const MIRROR: &str = "kubernetes.io/config.mirror";
const SOURCE: &str = "kubernetes.io/config.source";
/// The kubelet sets these itself, so a change to them means nothing.
pub(super) const IGNORED_ANNOTATIONS: [&str; 3] = [MIRROR, SOURCE, "kubernetes.io/config.seen"];

/// It holds no cause, since a decoder's message can quote the spec.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("pod {name} cannot be decoded")]
pub struct Undecodable {
    pub uid: Option<String>,
    /// `namespace/name`, as far as it can be read.
    pub name: String,
}

#[derive(Deserialize)]
struct Parts<'a> {
    #[serde(borrow)]
    metadata: &'a RawValue,
    #[serde(borrow)]
    spec: Option<&'a RawValue>,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    #[serde(default)]
    namespace: String,
    name: String,
    uid: String,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    owner_references: Option<Vec<Owner>>,
    deletion_timestamp: Option<String>,
    deletion_grace_period_seconds: Option<i64>,
}

#[derive(Deserialize)]
struct Owner {
    kind: String,
    name: String,
    controller: Option<bool>,
}

/// Decodes one pod of a list or a watch.
///
/// The spec and status are hashed as text: the API server writes equal objects alike.
pub fn decode(json: &str) -> Result<Pod, Undecodable> {
    slim(json).ok_or_else(|| {
        let pod = parse(json).unwrap_or_default();
        let field = |key: &str| pod["metadata"][key].as_str();
        Undecodable {
            uid: field("uid").map(str::to_owned),
            name: [field("namespace"), field("name")]
                .map(|part| part.unwrap_or("?"))
                .join("/"),
        }
    })
}

fn slim(json: &str) -> Option<Pod> {
    let parts: Parts = serde_json::from_str(json).ok()?;
    let metadata: Metadata = serde_json::from_str(parts.metadata.get()).ok()?;
    let [spec, status_text] = [parts.spec, parts.status].map(|raw| raw.map_or("{}", RawValue::get));
    if !spec.starts_with('{') {
        return None;
    }
    let status = parse(status_text).filter(Value::is_object)?;

    let labels = metadata.labels.unwrap_or_default();
    let mut annotations = metadata.annotations.unwrap_or_default();
    let mirror = mirror(&annotations, spec);
    annotations.retain(|key, _| !IGNORED_ANNOTATIONS.contains(&key.as_str()));
    let deletion = (
        &metadata.deletion_timestamp,
        metadata.deletion_grace_period_seconds,
    );
    let readiness = items(&status["conditions"])
        .iter()
        .find(|condition| condition["type"] == "Ready")
        .unwrap_or(&Value::Null);
    Some(Pod {
        intent_hash: hash(&(spec, &labels, &annotations, deletion)),
        status_hash: hash(&status_text),
        namespace: metadata.namespace,
        name: metadata.name,
        uid: metadata.uid,
        labels,
        owner: (metadata.owner_references.into_iter().flatten())
            .find(|owner| owner.controller == Some(true))
            .map(|owner| (owner.kind, owner.name)),
        ready: readiness["status"] == "True",
        ready_since: text(&readiness["lastTransitionTime"])
            .parse::<Timestamp>()
            .ok(),
        terminating: metadata.deletion_timestamp.is_some(),
        deletion_deadline: (metadata.deletion_timestamp).and_then(|time| time.parse().ok()),
        phase: text(&status["phase"]).to_owned(),
        containers: containers(&status),
        mirror,
        manifest: None,
    })
}

fn mirror(annotations: &BTreeMap<String, String>, spec: &str) -> Option<Box<Mirror>> {
    let static_uid = annotations.get(MIRROR)?.clone();
    let spec = parse(spec).unwrap_or_default();
    let stop_seconds = spec["terminationGracePeriodSeconds"].as_u64();
    Some(Box::new(Mirror {
        static_uid,
        from_elsewhere: annotations.get(SOURCE).is_some_and(|name| name != "file"),
        programs_hash: programs_hash(&spec),
        stop_time: Duration::from_secs(stop_seconds.unwrap_or_default()),
    }))
}

fn containers(status: &Value) -> Vec<Container> {
    let lists = [
        "containerStatuses",
        "initContainerStatuses",
        "ephemeralContainerStatuses",
    ];
    let mut containers = Vec::new();
    for container in lists.iter().flat_map(|list| items(&status[list])) {
        for run in [container, &container["lastState"]["terminated"]] {
            let (_runtime, id) = text(&run["containerID"])
                .split_once("://")
                .unwrap_or_default();
            let is_running = run["state"]["running"].is_object();
            if is_running || !id.is_empty() {
                containers.push(Container {
                    name: text(&container["name"]).to_owned(),
                    id: id.to_owned(),
                    is_running,
                });
            }
        }
    }
    containers.shrink_to_fit();
    containers
}

/// Hashes what no defaulting touches, so that a manifest and its mirror come out alike. The state
/// file keeps it, so it is the same in every release.
pub(super) fn programs_hash(spec: &Value) -> u64 {
    let mut programs = Vec::new();
    for list in ["initContainers", "containers"] {
        for container in items(&spec[list]) {
            let words = |key: &str| items(&container[key]).iter().map(text).collect::<Vec<_>>();
            programs.push((text(&container["image"]), words("command"), words("args")));
        }
    }
    fingerprint(&[&serde_json::json!(programs).to_string()])
}

pub(super) fn hash(value: &impl Hash) -> u64 {
    let mut hasher = Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.digest()
}

fn parse(json: &str) -> Option<Value> {
    serde_json::from_str(json).ok()
}

/// An absent string is an empty one, as it is to Kubernetes.
pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
