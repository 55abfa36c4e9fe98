//! What an agent has left on a Node, whether that agent has gone, and how its marks are taken off.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    api::{Api, Call, Failure},
    nodes::{Undecodable, decode_node, list_in_pages, read_node_json},
    taints,
};
use crate::model::{
    condition::KUBERNETES_TYPES,
    node::{Node, Taint, TaintChange, annotation},
};

const MAX_RACES: u32 = 20;
/// The agent's name in `managedFields`, which the API server takes from its `User-Agent`.
const AGENT: &str = "nodevigil";
/// Keeps our own writes from passing for the agent's.
const AS_CLEANUP: &str = "?fieldManager=nodevigil-cleanup";

/// A Node, and the conditions on it that the agent was not the last to write.
#[derive(Clone, Debug)]
pub struct MarkedNode {
    pub node: Node,
    overwritten: BTreeSet<String>,
}

/// What the agent has put on a Node.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub conditions: Vec<String>,
    pub taints: Vec<Taint>,
    pub annotations: Vec<String>,
}

impl MarkedNode {
    pub fn decode(json: &str) -> Result<Self, Undecodable> {
        let node = decode_node(json)?;
        let object: Value = serde_json::from_str(json).unwrap_or_default();
        let managers = object["metadata"]["managedFields"].as_array();
        let managers = managers.map_or(&[][..], Vec::as_slice);
        let mut overwritten = node.own_types();
        overwritten.retain(|kind| node.condition(kind).is_some() && is_overwritten(managers, kind));
        Ok(Self { node, overwritten })
    }

    pub fn overwritten(&self) -> impl Iterator<Item = &str> {
        self.overwritten.iter().map(String::as_str)
    }

    /// Taints whose key is in `also` count as well, whoever added them.
    pub fn marks(&self, also: &[String]) -> Marks {
        let node = &self.node;
        let added = node.listed(annotation::TAINTS);
        let is_added = |taint: &&Taint| {
            added.contains(taint.to_string().as_str()) || also.contains(&taint.key)
        };
        let is_ours = |kind: &String| {
            node.condition(kind).is_some()
                && !KUBERNETES_TYPES.contains(&kind.as_str())
                && !self.overwritten.contains(kind)
        };
        let annotations = (node.metadata.annotations.keys())
            .filter(|key| annotation::OWN.contains(&key.as_str()));
        Marks {
            conditions: node.own_types().into_iter().filter(is_ours).collect(),
            taints: node.spec.taints.iter().filter(is_added).cloned().collect(),
            annotations: annotations.cloned().collect(),
        }
    }

    /// The annotations go last, so a run that is cut short leaves the record of what is still ours.
    pub async fn remove_marks(mut self, api: &Api, also: &[String]) -> Result<(), Failure> {
        let name = self.node.metadata.name.clone();
        let path = format!("/api/v1/nodes/{name}");
        for _ in 0..MAX_RACES {
            let marks = self.marks(also);
            let call = if marks.conditions.is_empty() {
                let change = TaintChange {
                    remove: marks.taints,
                    add: Vec::new(),
                    annotations: marks
                        .annotations
                        .into_iter()
                        .map(|key| (key, None))
                        .collect(),
                };
                let Some(patch) = taints::patch(&self.node, &change) else {
                    return Ok(());
                };
                Call::patch(format!("{path}{AS_CLEANUP}"), &patch)
            } else {
                let deletions: Vec<_> = (marks.conditions.iter())
                    .map(|kind| json!({"type": kind, "$patch": "delete"}))
                    .collect();
                // The version keeps a condition that another program has just written.
                let patch = json!({
                    "metadata": {"resourceVersion": self.node.metadata.resource_version},
                    "status": {"conditions": deletions},
                });
                Call::patch(format!("{path}/status{AS_CLEANUP}"), &patch)
            };
            let after = match api.call(call).await {
                Ok(json) => Some(String::from_utf8_lossy(&json).into_owned()),
                Err(failure) if matches!(failure.code, 404 | 409 | 422) => {
                    let after = read_node_json(api, &name).await?;
                    let version = |json| {
                        decode_node(json)
                            .map(|it| it.metadata.resource_version)
                            .ok()
                    };
                    // A policy refuses with the same status as a lost race.
                    if after.as_deref().and_then(version).as_ref()
                        == Some(&self.node.metadata.resource_version)
                    {
                        return Err(failure);
                    }
                    after
                }
                Err(failure) => return Err(failure),
            };
            let Some(after) = after else { return Ok(()) };
            self = Self::decode(&after).map_err(|error| Failure::new(0, error))?;
        }
        Err(Failure::new(
            0,
            "its marks keep coming back; is the agent still running?",
        ))
    }
}

/// A write takes over only the fields that it changes. So another manager has written last if it
/// has the heartbeat, or has any field and has written no earlier than the agent.
fn is_overwritten(managers: &[Value], kind: &str) -> bool {
    let fields_of = |manager: &'_ Value| {
        let entries = manager["fieldsV1"]["f:status"]["f:conditions"].as_object()?;
        let names_it = |key: &str| {
            serde_json::from_str::<Value>(key.trim_start_matches("k:"))
                .is_ok_and(|it| it["type"] == kind)
        };
        let (_, fields) = entries.iter().find(|(key, _)| names_it(key))?;
        Some(fields.get("f:lastHeartbeatTime").is_some())
    };
    // RFC 3339 times in UTC sort as text.
    let time = |manager: &'_ Value| manager["time"].as_str().map(str::to_owned);
    let (ours, others): (Vec<_>, Vec<_>) = (managers.iter())
        .filter_map(|manager| Some((manager, fields_of(manager)?)))
        .partition(|(manager, _)| manager["manager"] == AGENT);
    let our_last = ours.iter().filter_map(|(manager, _)| time(manager)).max();
    (others.iter()).any(|(manager, has_heartbeat)| *has_heartbeat || time(manager) >= our_last)
}

/// By node: the agent's pod that has not finished there, as `namespace/name`. A fresh heartbeat
/// would be no proof, since an agent writes one as it stops.
pub async fn agent_pods(
    api: &Api,
    node: Option<&str>,
    namespace: &str,
) -> Result<BTreeMap<String, String>, Failure> {
    let selector = node.map(|name| format!("fieldSelector=spec.nodeName%3D{name}&"));
    let collection = format!("/api/v1/pods?{}", selector.unwrap_or_default());
    let pods = list_in_pages(api, &collection, AgentPod::decode).await?;
    let agents = (pods.into_iter().flatten())
        .filter(|pod| pod.has_host_access || pod.namespace == namespace);
    Ok(agents
        .map(|pod| (pod.node, format!("{}/{}", pod.namespace, pod.name)))
        .collect())
}

#[derive(Debug)]
struct AgentPod {
    namespace: String,
    name: String,
    node: String,
    /// Outside the agent's namespace, a pod without this is a tenant's that only has our name.
    has_host_access: bool,
}

impl AgentPod {
    fn decode(json: &str) -> Option<Self> {
        let pod: Value = serde_json::from_str(json).ok()?;
        let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
        let items = |list: &'_ Value| list.as_array().cloned().unwrap_or_default();
        let containers = items(&spec["containers"]);
        let names = [
            &metadata["labels"]["app.kubernetes.io/name"],
            &spec["serviceAccountName"],
        ];
        let mut names = names
            .into_iter()
            .chain(containers.iter().map(|it| &it["image"]));
        let is_agent = names.any(|name| name.as_str().is_some_and(|name| name.contains(AGENT)));
        if !is_agent
            || matches!(
                pod["status"]["phase"].as_str(),
                Some("Succeeded" | "Failed")
            )
        {
            return None;
        }
        Some(Self {
            namespace: metadata["namespace"].as_str()?.to_owned(),
            name: metadata["name"].as_str()?.to_owned(),
            node: spec["nodeName"].as_str()?.to_owned(),
            has_host_access: spec["hostNetwork"] == true
                || (items(&spec["volumes"]).iter()).any(|volume| volume["hostPath"].is_object()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shipped_policy_lets_the_agent_write_each_of_its_annotations() {
        let policy = include_str!("../../charts/nodevigil/templates/policy-node.yaml");
        for key in annotation::OWN {
            let name = key.trim_start_matches(annotation::PREFIX);
            assert!(policy.contains(&format!("'{name}'")), "{key}");
        }
    }
}
