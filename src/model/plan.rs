//! All that was configured. A reload is a new plan.

use std::{path::PathBuf, sync::Arc, time::Duration};

use super::{
    check::Check,
    gate::{Gate, Need, Target},
    line_format::LineFormat,
    plugin::Plugin,
    pod::PodSources,
    recheck::{Claim, Recheck},
    rule::{ConditionSpec, Rule, RuleId},
    trigger::Trigger,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub rules: Vec<Rule>,
    pub conditions: Vec<ConditionSpec>,
    pub logs: Vec<Log>,
    pub probes: Vec<Probe>,
    pub pods: PodSources,
    /// The text of its config file, if it has one. It can hold secrets.
    pub config_text: Arc<str>,
    /// Identifies that text, for `nodevigil_config_info`.
    pub config_hash: u64,
    /// Each comes after the gates that it waits on.
    pub gates: Vec<Gate>,
    /// Whether `/metrics` names namespaces and workloads to every client.
    pub workload_names: bool,
    /// Set while these defaults stand in for a config that has never loaded. What that config
    /// may hold is pending, not empty: nothing of it is retired.
    pub config_pending: bool,
}

impl Plan {
    /// Adds the detectors of `other`. A condition that both have keeps this plan's wording.
    pub fn add_detectors(&mut self, other: Self) {
        self.rules.extend(other.rules);
        self.logs.extend(other.logs);
        self.probes.extend(other.probes);
        for condition in other.conditions {
            if !self.has_condition(&condition.kind) {
                self.conditions.push(condition);
            }
        }
    }

    pub fn gates_need_pods(&self) -> bool {
        self.gates.iter().flat_map(Gate::needs).any(Need::is_pod)
    }

    pub fn needs_csi_node(&self) -> bool {
        self.gates
            .iter()
            .flat_map(Gate::needs)
            .any(|need| matches!(need, Need::CsiDriver { .. }))
    }

    pub fn has_condition(&self, kind: &str) -> bool {
        self.conditions
            .iter()
            .any(|condition| condition.kind == kind)
    }
}

/// One reader and the rules that it serves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Log {
    /// Unique in a plan: the `detector` of its rules, and the name of its saved cursor.
    pub name: Arc<str>,
    pub source: LogSource,
    /// Backlog older than this gives no events, unless it follows a saved cursor.
    pub lookback: Duration,
    /// Whether that older backlog still raises conditions.
    pub older_raises: bool,
    /// Records logged sooner than this after boot are dropped.
    pub boot_delay: Duration,
    /// Records that hold one of these texts are dropped.
    pub skip: Vec<String>,
    /// For a file: where its lines have their date and message.
    pub format: Option<LineFormat>,
    pub triggers: Vec<Trigger>,
}

impl Log {
    pub fn new(name: &str, source: LogSource, lookback: Duration) -> Self {
        Self {
            name: name.into(),
            source,
            lookback,
            older_raises: true,
            boot_delay: Duration::ZERO,
            skip: Vec::new(),
            format: None,
            triggers: Vec::new(),
        }
    }

    pub fn skips(&self, text: &str) -> bool {
        self.skip.iter().any(|part| text.contains(part))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LogSource {
    /// `/dev/kmsg`, or a pipe or file of its records, at the agent's own path.
    Kernel(PathBuf),
    /// The journal in `folder`, or else the node's persistent and volatile ones.
    Journal {
        filter: JournalFilter,
        folder: Option<Place>,
    },
    File(Place),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JournalFilter {
    Kernel,
    Unit(String),
    Identifier(String),
}

/// A path, and whose view of the filesystem it is in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// Below `--host-root`.
    Node(PathBuf),
    Agent(PathBuf),
}

/// Anything that is polled.
#[derive(Clone, Debug, PartialEq)]
pub struct Probe {
    /// Unique in a plan.
    pub name: Arc<str>,
    pub interval: Duration,
    pub task: Task,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Task {
    Check(Check),
    Plugin(Plugin),
    /// Looks whether the problem that a rule holds under `key` is over.
    Recheck {
        rule: RuleId,
        key: String,
        what: Recheck,
    },
    /// Looks again whether the problem that a rule has seen under `key` is the node's own.
    Judge {
        rule: RuleId,
        key: String,
        claim: Claim,
    },
    /// Looks at the node's own mounts, for the rules that have [`Rule::in_mount_table`].
    MountTable,
    Requirement {
        gate: String,
        target: Target,
    },
}
