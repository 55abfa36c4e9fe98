//! Which program last wrote one of a Node's conditions, as the API server records it.

use std::collections::BTreeMap;

use serde::Deserialize;

/// The agent's name as a manager, which the API server takes from its `User-Agent`.
const AGENT: &str = "nodevigil";

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct ManagedFields(Vec<Manager>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LastWriter {
    /// This agent, an earlier run of it, or another nodevigil.
    Agent,
    AnotherProgram,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Manager {
    #[serde(rename = "manager")]
    name: String,
    /// In RFC 3339 and UTC, which sorts as text.
    time: Option<String>,
    #[serde(rename = "fieldsV1")]
    fields: NodeFields,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
struct NodeFields {
    #[serde(default, rename = "f:status")]
    status: StatusFields,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
struct StatusFields {
    /// By `k:{"type":"TYPE"}`.
    #[serde(default, rename = "f:conditions")]
    conditions: BTreeMap<String, ConditionFields>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
struct ConditionFields {
    #[serde(rename = "f:lastHeartbeatTime")]
    heartbeat: Option<Leaf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
struct Leaf {}

impl ManagedFields {
    /// A write takes over only the fields that it changes. So another manager has written last if
    /// it has the heartbeat, or has any field and has written no earlier than the agent.
    pub fn last_writer(&self, kind: &str) -> Option<LastWriter> {
        let (ours, others): (Vec<_>, Vec<_>) = (self.0.iter())
            .filter_map(|manager| Some((manager, manager.fields_of(kind)?)))
            .partition(|(manager, _)| manager.name == AGENT);
        let our_last = ours.iter().filter_map(|(it, _)| it.time.as_ref()).max();
        let is_overwritten = (others.iter()).any(|(manager, fields)| {
            fields.heartbeat.is_some() || manager.time.as_ref() >= our_last
        });
        if is_overwritten {
            Some(LastWriter::AnotherProgram)
        } else {
            (!ours.is_empty()).then_some(LastWriter::Agent)
        }
    }
}

impl Manager {
    fn fields_of(&self, kind: &str) -> Option<&ConditionFields> {
        let names_it = |key: &str| {
            serde_json::from_str::<serde_json::Value>(key.trim_start_matches("k:"))
                .is_ok_and(|key| key["type"] == kind)
        };
        let mut conditions = self.fields.status.conditions.iter();
        conditions.find_map(|(key, fields)| names_it(key).then_some(fields))
    }
}
