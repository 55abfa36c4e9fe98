//! What an agent has left on a Node, whether that agent has gone, and how its marks are taken off.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    api::{Api, Call, Failure},
    nodes::{Undecodable, decode_node, read_node_json},
    pages::list_in_pages,
    taints,
};
use crate::model::{
    condition::KUBERNETES_TYPES,
    managed_fields::LastWriter,
    node::{Node, Taint, TaintChange, annotation},
};

const MAX_RACES: u32 = 20;
/// What the agent's pod has in its labels, its service account or its image.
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
    pub labels: Vec<String>,
    pub annotations: Vec<String>,
}

impl MarkedNode {
    pub fn decode(json: &str) -> Result<Self, Undecodable> {
        let node = decode_node(json)?;
        let mut overwritten = node.own_types();
        overwritten.retain(|kind| {
            let writer = node.metadata.managed_fields.last_writer(kind);
            node.condition(kind).is_some() && writer == Some(LastWriter::AnotherProgram)
        });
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
            labels: node.taint_labels().cloned().collect(),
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
                let removed = |keys: Vec<String>| keys.into_iter().map(|key| (key, None)).collect();
                let change = TaintChange {
                    remove: marks.taints,
                    labels: removed(marks.labels),
                    annotations: removed(marks.annotations),
                    ..TaintChange::default()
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

/// By node: the agent's pod that has not finished there, as `namespace/name`. A fresh heartbeat
/// would be no proof, since an agent writes one as it stops.
pub async fn agent_pods(
    api: &Api,
    node: Option<&str>,
    namespace: &str,
) -> Result<BTreeMap<String, String>, Failure> {
    let selector = node.map(|name| format!("fieldSelector=spec.nodeName%3D{name}&"));
    let collection = format!("/api/v1/pods?{}", selector.unwrap_or_default());
    let pods = list_in_pages(api, &collection, UnfinishedAgent::decode).await?;
    let agents = (pods.into_iter().flatten())
        .filter(|pod| pod.has_host_access || pod.namespace == namespace);
    Ok(agents
        .map(|pod| (pod.node, format!("{}/{}", pod.namespace, pod.name)))
        .collect())
}

#[derive(Debug)]
struct UnfinishedAgent {
    namespace: String,
    name: String,
    node: String,
    /// Outside the agent's namespace, a pod without this is a tenant's that only has our name.
    has_host_access: bool,
}

impl UnfinishedAgent {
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
