//! Reduces a pod's JSON to the few fields that are kept, and hashes of the rest.

use std::{collections::BTreeMap, hash::Hash, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};
use xxhash_rust::xxh3::Xxh3Default;

use super::canonical;
use crate::model::{
    pod::{Container, Exit, Image, Mirror, Pod, Trouble},
    text::{fingerprint, one_line_of},
};

const MIRROR: &str = "kubernetes.io/config.mirror";
pub(super) const SOURCE: &str = "kubernetes.io/config.source";
pub(super) const SEEN: &str = "kubernetes.io/config.seen";
/// The kubelet sets these itself, so a change to them means nothing.
const IGNORED_ANNOTATIONS: [&str; 3] = [MIRROR, SOURCE, SEEN];

/// The hash is overwritten with the UID.
pub(super) fn is_set_by_kubelet(annotation: &str) -> bool {
    annotation == "kubernetes.io/config.hash" || IGNORED_ANNOTATIONS.contains(&annotation)
}

/// The longest name of an object. The API server does not hold an owner's name to it.
const MAX_NAME: usize = 253;
pub(super) const MAX_WORD: usize = 64;
const MAX_CONTAINERS: usize = 128;
const MAX_IMAGES: usize = 16;
/// A tree of a larger spec is not worth its memory, and any tenant can make a pod look like a mirror.
const MAX_MIRRORED_SPEC: usize = 64 << 10;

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
    creation_timestamp: Option<String>,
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
    reason: Option<String>,
    start_time: Option<String>,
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
    restart_count: Option<i64>,
    state: Option<ContainerState>,
    last_state: Option<ContainerState>,
}

#[derive(Deserialize)]
struct ContainerState {
    running: Option<IgnoredAny>,
    waiting: Option<Stopped>,
    terminated: Option<Stopped>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stopped {
    #[serde(rename = "containerID")]
    id: Option<String>,
    reason: Option<String>,
    exit_code: Option<i32>,
    finished_at: Option<String>,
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
    name: Option<String>,
    image: Option<String>,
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
    let programs: Spec = serde_json::from_str(spec).unwrap_or_default();
    let mirror = mirror(&annotations, spec, programs.stop_time());
    annotations.retain(|key, _| !IGNORED_ANNOTATIONS.contains(&key.as_str()));
    let deletion = (
        &metadata.deletion_timestamp,
        metadata.deletion_grace_period_seconds,
    );
    let readiness = (status.conditions.take().into_iter().flatten())
        .find(|condition| condition.kind.as_deref() == Some("Ready"));
    let has_restarted = status.of_containers().any(|it| it.restart_count > Some(0));
    Some(Pod {
        intent_hash: hash(&(spec, &labels, &annotations, deletion)),
        part_hashes: [
            short_hash(&spec),
            short_hash(&labels),
            short_hash(&annotations),
            short_hash(&deletion),
        ],
        status_hash: hash(&status_text),
        images: programs.images(),
        started: (status
            .start_time
            .as_ref()
            .or(metadata.creation_timestamp.as_ref()))
        .and_then(|it| it.parse().ok()),
        exit: status.exit().map(Box::new),
        trouble: status.trouble().map(Box::new),
        has_restarted,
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

fn mirror(
    annotations: &BTreeMap<String, String>,
    spec: &str,
    stop_time: Duration,
) -> Option<Box<Mirror>> {
    let static_uid = static_uid(annotations.get(MIRROR)?);
    let tree = (spec.len() <= MAX_MIRRORED_SPEC).then(|| serde_json::from_str::<Value>(spec).ok());
    let pod = Value::from_iter([("spec", tree.flatten().unwrap_or_default())]);
    Some(Box::new(Mirror {
        static_uid,
        from_elsewhere: annotations.get(SOURCE).is_some_and(|name| name != "file"),
        seen: annotations.get(SEEN).and_then(|time| time.parse().ok()),
        mirrored_hash: canonical::mirrored_hash(&canonical::without_defaults(pod)),
        stop_time,
    }))
}

impl Status {
    /// Init containers first, since the others wait for them.
    fn of_containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.init_container_statuses
            .iter()
            .chain(&self.containers)
            .flatten()
    }

    fn exit(&self) -> Option<Exit> {
        let phase = (self.phase.as_deref()).filter(|it| matches!(*it, "Succeeded" | "Failed"))?;
        let ends = || {
            self.of_containers()
                .filter_map(|it| it.state.as_ref()?.terminated.as_ref())
        };
        let telling = ends().find(|it| it.exit_code != Some(0)).or(ends().last());
        let reason = self
            .reason
            .as_deref()
            .or(telling.and_then(|it| it.reason.as_deref()));
        Some(Exit {
            time: ends()
                .filter_map(|it| it.finished_at.as_ref()?.parse().ok())
                .max(),
            reason: one_line_of(reason.unwrap_or(phase), MAX_WORD),
            code: telling.and_then(|it| it.exit_code),
        })
    }

    fn trouble(&self) -> Option<Trouble> {
        self.of_containers().find_map(|container| {
            let ContainerState {
                waiting,
                terminated,
                ..
            } = container.state.as_ref()?;
            let failed = terminated.as_ref().filter(|it| it.exit_code != Some(0));
            let reason = waiting.as_ref().or(failed)?.reason.as_deref()?;
            let last = failed.or(container
                .last_state
                .as_ref()
                .and_then(|it| it.terminated.as_ref()));
            Some(Trouble {
                container: one_line_of(container.name.as_deref().unwrap_or_default(), MAX_WORD),
                reason: one_line_of(reason, MAX_WORD),
                exit_code: last.and_then(|it| it.exit_code),
            })
        })
    }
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
    /// Those of init containers come last.
    pub fn images(&self) -> Box<[Image]> {
        let text = |text: &Option<String>, max| {
            one_line_of(text.as_deref().unwrap_or_default(), max).into()
        };
        let lists = [(&self.containers, false), (&self.init_containers, true)].into_iter();
        let programs =
            lists.flat_map(|(all, is_init)| all.iter().flatten().map(move |it| (it, is_init)));
        let image = |(it, is_init): (&Program, _)| Image {
            is_init,
            container: text(&it.name, MAX_WORD),
            name: text(&it.image, MAX_NAME),
        };
        programs.take(MAX_IMAGES).map(image).collect()
    }

    pub fn stop_time(&self) -> Duration {
        let seconds = self
            .termination_grace_period_seconds
            .and_then(|it| it.try_into().ok());
        Duration::from_secs(seconds.unwrap_or_default())
    }
}

pub(super) fn short_hash(value: &impl Hash) -> u32 {
    (hash(value) >> 32) as u32
}

pub(super) fn hash(value: &impl Hash) -> u64 {
    let mut hasher = Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.digest()
}
