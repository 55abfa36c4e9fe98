//! All that was configured. A reload is a new plan.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use super::{
    gate::{Gate, Need, Target},
    line_format::LineFormat,
    max_nodes::MaxNodes,
    options::Options,
    plugin::Plugin,
    pod::PodSources,
    recheck::{Claim, Recheck},
    rule::{ConditionSpec, Rule, RuleId},
    selector::Selector,
    silence::Silence,
    trigger::Trigger,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub rules: Vec<Rule>,
    pub conditions: Vec<ConditionSpec>,
    pub logs: Vec<Log>,
    pub probes: Vec<Probe>,
    /// Each comes after the gates that it waits on.
    pub gates: Vec<Gate>,
    pub settings: Settings,
    /// Set while the config has never loaded, or its pools wait for the Node's labels. What they
    /// may hold is not retired, and no gate acts.
    pub has_pending_source: bool,
}

/// What the config says of the agent as a whole.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub pods: PodSources,
    /// The text of its config file, if it has one. It can hold secrets.
    pub config_text: Arc<str>,
    /// Identifies that text, for `nodevigil_config_info`.
    pub config_hash: u64,
    /// Whether `/metrics` names namespaces and workloads to every client.
    pub workload_names: bool,
    pub pools: Vec<Pool>,
    /// The names of those that are laid over the config. Absent if they wait for the Node's labels.
    pub laid_pools: Option<Vec<String>>,
    pub silences: Vec<Silence>,
    pub readiness_rules: Option<ReadinessRules>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    pub name: String,
    pub nodes: Selector,
}

/// How NodeReadinessRule objects become gates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadinessRules {
    pub max_nodes: Option<MaxNodes>,
    pub dry_run: bool,
}

/// What is known of the Node's labels, by which pools are chosen.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum NodeLabels {
    /// There is no cluster, and so no pool.
    #[default]
    NoNode,
    Awaited,
    Known(BTreeMap<String, String>),
}

impl NodeLabels {
    /// For [`Settings::laid_pools`].
    pub fn choose(&self, pools: &[Pool]) -> Option<Vec<String>> {
        let chosen = pools.iter().filter(|pool| self.matches(&pool.nodes));
        (*self != Self::Awaited || pools.is_empty())
            .then(|| chosen.map(|pool| pool.name.clone()).collect())
    }

    pub fn matches(&self, selector: &Selector) -> bool {
        selector.selects_all() || matches!(self, Self::Known(labels) if selector.matches(labels))
    }
}

/// What one source adds to the plan.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fragment {
    pub rules: Vec<Rule>,
    pub conditions: Vec<ConditionSpec>,
    pub logs: Vec<Log>,
    pub probes: Vec<Probe>,
    pub gates: Vec<Gate>,
}

impl Fragment {
    pub fn extend(&mut self, other: Self) {
        self.rules.extend(other.rules);
        self.logs.extend(other.logs);
        self.probes.extend(other.probes);
        self.gates.extend(other.gates);
        for condition in other.conditions {
            self.add_condition(condition);
        }
    }

    /// A type that it has already keeps its wording.
    pub fn add_condition(&mut self, condition: ConditionSpec) {
        if !self.has_condition(&condition.kind) {
            self.conditions.push(condition);
        }
    }

    pub fn has_condition(&self, kind: &str) -> bool {
        self.conditions.iter().any(|spec| spec.kind == kind)
    }

    pub fn prefix_conditions(&mut self, prefix: &str) {
        let of_rules = self
            .rules
            .iter_mut()
            .filter_map(|rule| rule.condition.as_mut());
        for kind in of_rules.chain(self.conditions.iter_mut().map(|spec| spec.kind.to_mut())) {
            kind.insert_str(0, prefix);
        }
    }
}

impl Plan {
    pub fn awaits_labels(&self) -> bool {
        self.settings.laid_pools.is_none() && !self.settings.pools.is_empty()
    }

    pub fn needs_labels(&self) -> bool {
        let Settings {
            pools, silences, ..
        } = &self.settings;
        !pools.is_empty() || silences.iter().any(|it| !it.nodes.selects_all())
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

impl LogSource {
    /// Tells a saved cursor's source from another. It is part of the state file's format.
    pub fn identity(&self) -> String {
        match self {
            Self::Kernel(path) => format!("kernel {}", path.display()),
            Self::File(place) => format!("file {}", place.path().display()),
            // The folder is left out, since a journal's cursors hold for all of its copies.
            Self::Journal { filter, .. } => match filter {
                JournalFilter::Kernel => "journal".to_owned(),
                JournalFilter::Unit(name) => format!("unit {name}"),
                JournalFilter::Identifier(name) => format!("identifier {name}"),
                JournalFilter::Messages(ids) => format!("messages {}", ids.join(" ")),
            },
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JournalFilter {
    Kernel,
    Unit(String),
    Identifier(String),
    /// The entries with one of these `MESSAGE_ID`s, whoever sent them.
    Messages(Vec<&'static str>),
}

/// A path, and whose view of the filesystem it is in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// Below `--host-root`.
    Node(PathBuf),
    Agent(PathBuf),
}

impl Place {
    pub fn path(&self) -> &Path {
        let (Self::Node(path) | Self::Agent(path)) = self;
        path
    }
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
    /// The host check of that name.
    Check {
        name: &'static str,
        options: Options,
    },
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
    /// Asks the runtime for these static pods, each a `namespace/name`.
    Sandboxes {
        socket: Option<PathBuf>,
        pods: Vec<String>,
    },
    Requirement {
        gate: String,
        target: Target,
    },
}
