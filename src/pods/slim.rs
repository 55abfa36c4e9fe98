//! Reduces a pod's JSON to the few fields that are kept, and hashes of the rest.

use std::{collections::BTreeMap, hash::Hash, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::Xxh3Default;

use crate::model::{
    pod::{Container, Mirror, Pod},
    text::{fingerprint, one_line_of},
};

const MIRROR: &str = "kubernetes.io/config.mirror";
const SOURCE: &str = "kubernetes.io/config.source";
/// The kubelet sets these itself, so a change to them means nothing.
pub(super) const IGNORED_ANNOTATIONS: [&str; 3] = [MIRROR, SOURCE, "kubernetes.io/config.seen"];

/// The longest name of an object. The API server does not hold an owner's name to it.
const MAX_NAME: usize = 253;
const MAX_WORD: usize = 64;
const MAX_CONTAINERS: usize = 128;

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

/// Each part has a type, since a tree of a large pod's JSON takes fifty times its size.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    phase: Option<String>,
    conditions: Option<Vec<Condition>>,
    #[serde(rename = "containerStatuses")]
    containers: Option<Vec<ContainerStatus>>,
    init_container_statuses: Option<Vec<ContainerStatus>>,
    ephemeral_container_statuses: Option<Vec<ContainerStatus>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    #[serde(rename = "type")]
    kind: Option<String>,
    status: Option<String>,
    last_transition_time: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContainerStatus {
    name: Option<String>,
    #[serde(rename = "containerID")]
    id: Option<String>,
    state: Option<ContainerState>,
    last_state: Option<ContainerState>,
}

#[derive(Deserialize)]
struct ContainerState {
    running: Option<IgnoredAny>,
    terminated: Option<Terminated>,
}

#[derive(Deserialize)]
struct Terminated {
    #[serde(rename = "containerID")]
    id: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Spec {
    termination_grace_period_seconds: Option<i64>,
    init_containers: Option<Vec<Program>>,
    containers: Option<Vec<Program>>,
}

#[derive(Deserialize)]
struct Program {
    image: Option<String>,
    command: Option<Vec<Box<str>>>,
    args: Option<Vec<Box<str>>>,
}

/// Decodes one pod of a list or a watch.
///
/// The spec and status are hashed as text: the API server writes equal objects alike.
pub fn decode(json: &str) -> Result<Pod, Undecodable> {
    slim(json).ok_or_else(|| {
        let fields = |json| serde_json::from_str::<BTreeMap<String, &RawValue>>(json).ok();
        let metadata = fields(json).and_then(|pod| fields(pod.get("metadata")?.get()));
        let field = |key| serde_json::from_str::<String>(metadata.as_ref()?.get(key)?.get()).ok();
        Undecodable {
            uid: field("uid"),
            name: [field("namespace"), field("name")]
                .map(|part| one_line_of(part.as_deref().unwrap_or("?"), MAX_NAME))
                .join("/"),
        }
    })
}

fn slim(json: &str) -> Option<Pod> {
    let parts: Parts = serde_json::from_str(json).ok()?;
    let metadata: Metadata = serde_json::from_str(parts.metadata.get()).ok()?;
    let [spec, status_text] = [parts.spec, parts.status].map(|raw| raw.map_or("{}", RawValue::get));
    if !spec.starts_with('{') || !status_text.starts_with('{') {
        return None;
    }
    let mut status: Status = serde_json::from_str(status_text).ok()?;

    let labels = metadata.labels.unwrap_or_default();
    let mut annotations = metadata.annotations.unwrap_or_default();
    let mirror = mirror(&annotations, spec);
    annotations.retain(|key, _| !IGNORED_ANNOTATIONS.contains(&key.as_str()));
    let deletion = (
        &metadata.deletion_timestamp,
        metadata.deletion_grace_period_seconds,
    );
    let readiness = (status.conditions.take().into_iter().flatten())
        .find(|condition| condition.kind.as_deref() == Some("Ready"));
    Some(Pod {
        intent_hash: hash(&(spec, &labels, &annotations, deletion)),
        status_hash: hash(&status_text),
        namespace: metadata.namespace,
        name: metadata.name,
        uid: metadata.uid,
        labels: labels.into_iter().collect(),
        owner: (metadata.owner_references.into_iter().flatten())
            .find(|owner| owner.controller == Some(true))
            .map(|it| {
                (
                    one_line_of(&it.kind, MAX_WORD),
                    one_line_of(&it.name, MAX_NAME),
                )
            }),
        ready: (readiness.as_ref()).is_some_and(|it| it.status.as_deref() == Some("True")),
        ready_since: readiness.and_then(|it| it.last_transition_time?.parse::<Timestamp>().ok()),
        terminating: metadata.deletion_timestamp.is_some(),
        deletion_deadline: (metadata.deletion_timestamp).and_then(|time| time.parse().ok()),
        phase: one_line_of(status.phase.as_deref().unwrap_or_default(), MAX_WORD),
        containers: containers(status),
        mirror,
        manifest: None,
    })
}

fn mirror(annotations: &BTreeMap<String, String>, spec: &str) -> Option<Box<Mirror>> {
    let static_uid = static_uid(annotations.get(MIRROR)?);
    let spec: Spec = serde_json::from_str(spec).unwrap_or_default();
    let stop_seconds = (spec.termination_grace_period_seconds).and_then(|it| it.try_into().ok());
    Some(Box::new(Mirror {
        static_uid,
        from_elsewhere: annotations.get(SOURCE).is_some_and(|name| name != "file"),
        programs_hash: spec.programs_hash(),
        stop_time: Duration::from_secs(stop_seconds.unwrap_or_default()),
    }))
}

/// A manifest may give any text as its UID. One that is long or not plain is known by its hash.
pub(super) fn static_uid(written: &str) -> String {
    if one_line_of(written, MAX_NAME) == written {
        written.to_owned()
    } else {
        format!("{:016x}", fingerprint(&[written]))
    }
}

fn containers(status: Status) -> Vec<Container> {
    let lists = [
        status.containers,
        status.init_container_statuses,
        status.ephemeral_container_statuses,
    ];
    let runs = lists.into_iter().flatten().flatten().flat_map(|container| {
        let name = one_line_of(&container.name.unwrap_or_default(), MAX_WORD);
        let is_running = container.state.is_some_and(|it| it.running.is_some());
        let last_id = container.last_state.and_then(|it| it.terminated?.id);
        [(container.id, is_running), (last_id, false)].map(|(id, is_running)| {
            let id = id.as_deref().and_then(|id| Some(id.split_once("://")?.1));
            Container {
                name: name.clone(),
                id: one_line_of(id.unwrap_or_default(), MAX_WORD),
                is_running,
            }
        })
    });
    let known = runs.filter(|run| run.is_running || !run.id.is_empty());
    let mut containers: Vec<_> = known.take(MAX_CONTAINERS).collect();
    containers.shrink_to_fit();
    containers
}

impl Spec {
    /// Hashes what no defaulting touches, so that a manifest and its mirror come out alike. The state
    /// file keeps it, so it is the same in every release.
    pub fn programs_hash(self) -> u64 {
        let containers = [self.init_containers, self.containers].into_iter();
        let programs = containers.flatten().flatten().map(|it| {
            let [command, args] = [it.command, it.args].map(Option::unwrap_or_default);
            (it.image.unwrap_or_default(), command, args)
        });
        let mut hasher = Xxh3Default::new();
        let _ = serde_json::to_writer(&mut hasher, &programs.collect::<Vec<_>>());
        hasher.digest()
    }
}

pub(super) fn hash(value: &impl Hash) -> u64 {
    let mut hasher = Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.digest()
}
