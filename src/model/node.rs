//! The few fields of a Node that the agent reads, and what it wants them to be.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use jiff::Timestamp;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Deserializer, Serialize};

use super::{
    condition::{Condition, Status},
    managed_fields::{LastWriter, ManagedFields},
    text::fingerprint,
    time::between,
};

/// Starts the key of each label that marks a Node as having a continuous gate's taint.
pub const TAINT_LABEL_PREFIX: &str = "nodevigil.io/tainted-";

/// Starts the type of a condition whose own type another program writes. It is a stored format.
pub const ALIAS_PREFIX: &str = "nodevigil.io/";

/// The longest time between two writes of the conditions, unless a flag names another.
pub const DEFAULT_HEARTBEAT: Duration = Duration::from_mins(6);

/// The Node's annotations that the agent reads. All that it writes are stored formats.
pub mod annotation {
    pub const PREFIX: &str = "nodevigil.io/";
    /// By an operator: the condition types to clear.
    pub const CLEAR: &str = "nodevigil.io/clear";
    /// By an operator: `GATE=open` or `GATE=closed`, for one gate or several.
    pub const OVERRIDE: &str = "nodevigil.io/override";
    /// By an operator: `REASON=TIME`, for one reason or several.
    pub const SILENCE: &str = "nodevigil.io/silence";
    /// The condition types that are ours, with commas, spaces and `%` percent-encoded.
    pub const CONDITIONS: &str = "nodevigil.io/conditions";
    /// The boot in which those conditions were written.
    pub const BOOT_ID: &str = "nodevigil.io/boot-id";
    /// The taints that we added, each as `key:Effect`.
    pub const TAINTS: &str = "nodevigil.io/taints";
    /// The keys of the taints that gates here look after, so that `cleanup` can list those it leaves.
    pub const GATE_TAINTS: &str = "nodevigil.io/gate-taints";
    /// The gates whose slot this node may hold. Written before a slot is taken.
    pub const SLOTS: &str = "nodevigil.io/slots";
    /// The gates that wait to add their taint, each as `NAME=VERSION`. That write tests it.
    pub const WANTED_SLOTS: &str = "nodevigil.io/wanted-slots";
    /// A hash of the identity of the machine that wrote the conditions.
    pub const MACHINE: &str = "nodevigil.io/machine";
    /// The last boot for which gates with `rearmOnReboot` have acted.
    pub const ARMED_BOOT_ID: &str = "nodevigil.io/armed-boot-id";
    /// The gates with `rearmOnReboot` that have been met here, each as `NAME=HASH`.
    pub const MET_GATES: &str = "nodevigil.io/met-gates";
    /// Hashes of the log lines whose conditions an operator has cleared in this boot.
    pub const CLEARED_LINES: &str = "nodevigil.io/cleared-lines";
    /// The longest time between two heartbeats, where it is not the default.
    pub const HEARTBEAT_PERIOD: &str = "nodevigil.io/heartbeat-period";

    /// All that the agent writes. The chart's admission policy must have the same list.
    pub const OWN: [&str; 11] = [
        MACHINE,
        WANTED_SLOTS,
        CONDITIONS,
        BOOT_ID,
        TAINTS,
        GATE_TAINTS,
        SLOTS,
        ARMED_BOOT_ID,
        MET_GATES,
        CLEARED_LINES,
        HEARTBEAT_PERIOD,
    ];
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Metadata,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    #[serde(deserialize_with = "time_if_readable")]
    pub creation_timestamp: Option<Timestamp>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub managed_fields: ManagedFields,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    pub conditions: Vec<NodeCondition>,
    pub allocatable: BTreeMap<String, String>,
    pub node_info: NodeInfo,
    pub addresses: Vec<NodeAddress>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct NodeAddress {
    pub address: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeInfo {
    pub kubelet_version: String,
}

/// A condition as the Node has it, whoever wrote it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeCondition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: Status,
    pub reason: String,
    pub message: String,
    #[serde(deserialize_with = "time_if_readable")]
    pub last_transition_time: Option<Timestamp>,
    #[serde(deserialize_with = "time_if_readable")]
    pub last_heartbeat_time: Option<Timestamp>,
}

impl NodeCondition {
    /// When it was last written, by its writer's own word.
    pub fn written(&self) -> Option<Timestamp> {
        self.last_heartbeat_time.max(self.last_transition_time)
    }

    pub fn age(&self, now: Timestamp) -> Option<Duration> {
        let written = self.last_heartbeat_time.or(self.last_transition_time)?;
        Some(between(written, now))
    }
}

/// The API server stores times that jiff cannot hold, such as `9999-12-31T23:59:59Z`.
pub fn time_if_readable<'de, D: Deserializer<'de>>(json: D) -> Result<Option<Timestamp>, D::Error> {
    Ok(Option::<String>::deserialize(json)?.and_then(|text| text.parse().ok()))
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

/// As [`annotation::TAINTS`] lists it. Key and effect are unique on a Node.
impl fmt::Display for Taint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.key, self.effect)
    }
}

impl Taint {
    /// The key of the label by which the Nodes with this taint are listed. It is a stored format.
    pub fn label(&self) -> String {
        let name = self.key.rsplit('/').next().unwrap_or_default();
        let hash = fingerprint(&[&self.key, &self.effect]) >> 32;
        format!("{TAINT_LABEL_PREFIX}{name:.40}-{hash:08x}")
    }
}

impl Node {
    pub fn has_ipv6(&self) -> bool {
        (self.status.addresses.iter()).any(|it| it.address.contains(':'))
    }

    /// Whatever its value.
    pub fn has_taint(&self, taint: &Taint) -> bool {
        (self.spec.taints.iter()).any(|it| (&it.key, &it.effect) == (&taint.key, &taint.effect))
    }

    /// The keys of the labels that [`Taint::label`] gives.
    pub fn taint_labels(&self) -> impl Iterator<Item = &String> {
        (self.metadata.labels.keys()).filter(|key| key.starts_with(TAINT_LABEL_PREFIX))
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.get(key).map(String::as_str)
    }

    /// The items of an annotation that is a comma-separated list.
    pub fn listed(&self, key: &str) -> BTreeSet<&str> {
        let items = self.annotation(key).unwrap_or_default().split(',');
        items
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .collect()
    }

    /// The types that [`annotation::CONDITIONS`] records as ours.
    pub fn own_types(&self) -> BTreeSet<String> {
        let items = self.listed(annotation::CONDITIONS).into_iter();
        items
            .map(|item| percent_decode_str(item).decode_utf8_lossy().into_owned())
            .collect()
    }

    /// Whether the Node's condition of this type is another program's.
    pub fn is_anothers(&self, kind: &str, own_types: &BTreeSet<String>) -> bool {
        let writer = |kind| self.metadata.managed_fields.last_writer(kind);
        if !own_types.contains(kind) {
            return writer(kind) != Some(LastWriter::Agent);
        }
        // On a Node that a backup has brought back, no condition has the agent for its writer.
        writer(kind) == Some(LastWriter::AnotherProgram)
            && own_types
                .iter()
                .any(|kind| writer(kind) == Some(LastWriter::Agent))
    }

    /// With the agent's conditions under their own types, and with none of those types that another
    /// program has written, unless `takes_over` picks it. `is_declared` tells a type from an alias.
    pub fn without_aliases(
        &self,
        takes_over: impl Fn(&str) -> bool,
        is_declared: impl Fn(&str) -> bool,
    ) -> Self {
        let (mut node, recorded) = (self.clone(), self.own_types());
        let conditions = &mut node.status.conditions;
        conditions.retain(|it| takes_over(&it.kind) || !self.is_anothers(&it.kind, &recorded));
        let mut own = BTreeSet::new();
        for condition in conditions
            .iter_mut()
            .filter(|it| recorded.contains(&it.kind))
        {
            if !is_declared(&condition.kind) {
                condition.kind = without_alias(&condition.kind).to_owned();
            }
            own.insert(condition.kind.clone());
        }
        let own = types_value(&own).unwrap_or_default();
        node.metadata
            .annotations
            .insert(annotation::CONDITIONS.into(), own);
        node
    }

    /// Whether a kubelet has written this Node's status.
    pub fn has_kubelet(&self) -> bool {
        !self.status.node_info.kubelet_version.is_empty()
    }

    pub fn condition(&self, kind: &str) -> Option<&NodeCondition> {
        self.status
            .conditions
            .iter()
            .find(|condition| condition.kind == kind)
    }

    /// The 34 of `v1.34.3`.
    pub fn kubelet_minor(&self) -> Option<u32> {
        self.status
            .node_info
            .kubelet_version
            .split('.')
            .nth(1)?
            .parse()
            .ok()
    }
}

pub fn without_alias(kind: &str) -> &str {
    kind.strip_prefix(ALIAS_PREFIX).unwrap_or(kind)
}

/// The value of a list annotation. An empty list is no annotation.
pub fn list_value<'a>(items: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let sorted: Vec<_> = items
        .into_iter()
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect();
    (!sorted.is_empty()).then(|| sorted.join(","))
}

/// The value of [`annotation::CONDITIONS`]. node-problem-detector's files may give a type any text.
pub fn types_value(kinds: &BTreeSet<String>) -> Option<String> {
    const ENCODED: &AsciiSet = &CONTROLS.add(b',').add(b' ').add(b'%');
    let items: Vec<_> = (kinds.iter())
        .map(|kind| utf8_percent_encode(kind, ENCODED).to_string())
        .collect();
    list_value(items.iter().map(String::as_str))
}

/// A CSI driver that has registered on this node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CsiDriver {
    pub name: String,
    pub volume_limit: Option<u64>,
}

/// What the Node should say.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Desired {
    /// The resource version of the Node that this was decided on. It holds for no other.
    pub based_on: String,
    /// Absent until the first findings are in, and the Node's conditions are taken over.
    pub conditions: Option<DesiredConditions>,
    pub taints: TaintChange,
    /// For [`annotation::GATE_TAINTS`]. Absent while the gates are not known.
    pub gate_taints: Option<Vec<String>>,
    /// Whether to read the Node now and then if it cannot be watched.
    pub awaits_operator: bool,
    /// The API server is out of reach, and nothing here is lost by coming back to it late.
    pub is_resting: bool,
    /// The agent is stopping, so nothing should wait any longer.
    pub flush: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DesiredConditions {
    pub problems: Vec<Condition>,
    pub gates: Vec<Condition>,
    /// The types that node-problem-detector's files declare. They take no alias, since the agent is
    /// that program then. With each, whether its file asks that a new message is written at once.
    pub of_monitors: BTreeMap<String, bool>,
    /// Types that are ours but have no value yet. They stay as the Node has them.
    pub undecided: Vec<String>,
    /// Whether some of those may be of an earlier boot, which [`annotation::BOOT_ID`] must go on telling.
    pub keeps_boot_id: bool,
    /// For [`annotation::CLEARED_LINES`].
    pub cleared_lines: Option<String>,
    /// Whether the Node's [`annotation::CLEAR`] has been acted on and can go.
    pub cleared: bool,
}

/// One write: taints, and the annotations and labels that must change together with them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TaintChange {
    pub remove: Vec<Taint>,
    pub add: Vec<Taint>,
    /// Only those that differ from the Node's. `None` removes one.
    pub annotations: Vec<(String, Option<String>)>,
    pub labels: Vec<(String, Option<String>)>,
    /// Set if an added taint rests on a slot. After this uptime the write may not begin, and it
    /// lands only while [`annotation::WANTED_SLOTS`] is unchanged.
    pub granted_until: Option<Duration>,
    /// Whether it holds only for the very version of the Node that it was decided on.
    pub needs_same_version: bool,
}

impl TaintChange {
    pub fn annotate(&mut self, node: &Node, key: &str, value: Option<String>) {
        if node.annotation(key) != value.as_deref() {
            self.annotations.push((key.to_owned(), value));
        }
    }

    /// The part that only takes things off the Node.
    pub fn removals(&self) -> Self {
        let removed = |entries: &[(String, Option<String>)]| {
            let removed = entries.iter().filter(|(_, value)| value.is_none());
            removed.cloned().collect()
        };
        Self {
            remove: self.remove.clone(),
            annotations: removed(&self.annotations),
            labels: removed(&self.labels),
            ..Self::default()
        }
    }
}
