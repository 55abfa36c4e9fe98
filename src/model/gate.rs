//! A gate: a taint, and what must hold for it to go.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    condition::Status, max_nodes::MaxNodes, node::Taint, readiness_rule::FromRule,
    selector::Selector, text::fingerprint,
};

pub const NO_EXECUTE: &str = "NoExecute";
pub const NO_SCHEDULE: &str = "NoSchedule";
pub const EFFECTS: &[&str] = &[NO_SCHEDULE, "PreferNoSchedule", NO_EXECUTE];
/// Leaves room for the rest of a condition's type and of a Lease's name.
pub const MAX_NAME: usize = 50;

/// `GateIstioCniClosed` for `istio-cni`.
pub fn condition_type(gate: &str) -> String {
    let mut kind = "Gate".to_owned();
    for word in gate.split('-') {
        let mut letters = word.chars();
        kind.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        kind.extend(letters);
    }
    kind + "Closed"
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    pub name: String,
    pub taint: GateTaint,
    pub mode: Mode,
    pub nodes: Selector,
    pub requires: Vec<Requirement>,
    pub stable_for: Duration,
    pub timeout: Option<Timeout>,
    pub dry_run: bool,
    pub rule: Option<FromRule>,
}

impl Gate {
    pub fn condition_type(&self) -> String {
        condition_type(&self.name)
    }

    pub fn rearms(&self) -> bool {
        self.mode
            == Mode::Startup {
                rearm_on_reboot: true,
            }
    }

    /// Its item in the Node's record of gates that have been met. Other requirements give another.
    pub fn met_record(&self) -> String {
        let requires: String = self.requires.iter().map(Requirement::spelled_out).collect();
        format!("{}={:08x}", self.name, fingerprint(&[&requires]) >> 32)
    }

    /// How many nodes it may taint at once, and how long a freed slot rests.
    pub fn cap(&self) -> Option<(MaxNodes, Duration)> {
        match self.mode {
            Mode::Continuous {
                max_nodes,
                cooldown,
                ..
            } => Some((max_nodes?, cooldown)),
            Mode::Startup { .. } => None,
        }
    }

    /// What it needs, with the alternatives of every `anyOf` laid flat.
    pub fn needs(&self) -> Vec<&Need> {
        let mut ahead: Vec<_> = self.requires.iter().collect();
        let mut needs = Vec::new();
        while let Some(requirement) = ahead.pop() {
            match &requirement.need {
                Need::AnyOf(alternatives) => ahead.extend(alternatives),
                need => needs.push(need),
            }
        }
        needs
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GateTaint {
    pub key: String,
    pub value: String,
    /// Without one, the gate removes the key with any effect, and adds it as `NoSchedule`.
    pub effect: Option<&'static str>,
    /// Whether `NoSchedule` stands in where the gate would add `NoExecute`.
    pub has_stand_in: bool,
}

impl GateTaint {
    pub fn covers(&self, taint: &Taint) -> bool {
        taint.key == self.key && self.covers_effect(&taint.effect)
    }

    fn covers_effect(&self, effect: &str) -> bool {
        self.effect.is_none_or(|own| own == effect) || (self.has_stand_in && effect == NO_SCHEDULE)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.key == other.key
            && (EFFECTS.iter()).any(|it| self.covers_effect(it) && other.covers_effect(it))
    }

    /// Nothing for `NoExecute`, which would evict pods past their disruption budgets.
    pub fn to_add(&self) -> Option<Taint> {
        let effect = (self.effect.filter(|_| !self.has_stand_in)).unwrap_or(NO_SCHEDULE);
        (effect != NO_EXECUTE).then(|| Taint {
            key: self.key.clone(),
            value: self.value.clone(),
            effect: effect.to_owned(),
        })
    }
}

impl std::fmt::Display for GateTaint {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.key)?;
        (self.effect.filter(|_| !self.has_stand_in))
            .map_or(Ok(()), |effect| write!(formatter, ":{effect}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Startup {
        rearm_on_reboot: bool,
    },
    /// No `max_nodes` is no cap.
    Continuous {
        max_nodes: Option<MaxNodes>,
        failing_for: Duration,
        cooldown: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeout {
    pub after: Duration,
    /// Whether to remove the taint, or only to warn.
    pub opens: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Requirement {
    /// On other nodes it is left out: it neither holds a gate nor satisfies an `anyOf`.
    pub nodes: Selector,
    pub need: Need,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Need {
    Pod {
        namespace: String,
        selector: Selector,
    },
    DaemonSet {
        namespace: String,
        name: String,
    },
    /// One of the agent's own, read without a trip through the API.
    OwnCondition {
        kind: String,
        status: Status,
        met_if_absent: Option<bool>,
    },
    NodeCondition {
        kind: String,
        status: Status,
        met_if_absent: Option<bool>,
        /// An older heartbeat is unmet.
        max_age: Option<Duration>,
    },
    /// As a NodeReadinessRule reads a condition: every status but the wanted one is unmet.
    RuleCondition {
        kind: String,
        status: Status,
        if_absent: Status,
    },
    CsiDriver {
        name: String,
        volume_limit: bool,
    },
    Resource {
        name: String,
        /// A quantity, as written.
        min: String,
    },
    Polled(Target),
    AnyOf(Vec<Requirement>),
}

impl Need {
    pub fn is_pod(&self) -> bool {
        matches!(self, Self::Pod { .. } | Self::DaemonSet { .. })
    }
}

impl Requirement {
    /// All that decides whether it is met. [`Gate::met_record`] stores a hash of this.
    fn spelled_out(&self) -> String {
        let absent = |met: &Option<bool>| met.map(|met| met.to_string()).unwrap_or_default();
        let detail = match &self.need {
            Need::OwnCondition { met_if_absent, .. } => absent(met_if_absent),
            Need::NodeCondition {
                met_if_absent,
                max_age,
                ..
            } => absent(met_if_absent) + &max_age.unwrap_or_default().as_millis().to_string(),
            Need::RuleCondition { if_absent, .. } => if_absent.to_string(),
            Need::CsiDriver { volume_limit, .. } => volume_limit.to_string(),
            Need::Resource { min, .. } => min.clone(),
            Need::Polled(Target::Http(url)) => url.to_string(),
            Need::AnyOf(alternatives) => alternatives.iter().map(Self::spelled_out).collect(),
            Need::Pod { .. } | Need::DaemonSet { .. } | Need::Polled(Target::File(_)) => {
                String::new()
            }
        };
        format!("{self} {detail};")
    }
}

/// A requirement that a probe looks at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// An absolute path on the node, which may hold wildcards.
    File(String),
    Http(http::Uri),
}

/// Whether a requirement holds, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    pub state: Truth,
    pub why: String,
    /// For a `file` that can outlast a reboot: when the newest match was written.
    pub written: Option<Timestamp>,
    /// Since when it has held, where the evidence tells.
    pub since: Option<Timestamp>,
}

/// Ordered so that "all of" is the minimum and "any of" the maximum.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Truth {
    Unmet,
    Unknown,
    Met,
}

impl Answer {
    pub fn new(met: bool, why: impl Into<String>) -> Self {
        Self {
            state: if met { Truth::Met } else { Truth::Unmet },
            ..Self::unknown(why)
        }
    }

    pub fn unknown(why: impl Into<String>) -> Self {
        Self {
            state: Truth::Unknown,
            why: why.into(),
            written: None,
            since: None,
        }
    }
}

/// Names a requirement in messages and metrics.
impl std::fmt::Display for Requirement {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.need {
            Need::Pod {
                namespace,
                selector,
            } => write!(out, "pod {selector} in {namespace}"),
            Need::DaemonSet { namespace, name } => write!(out, "daemonSet {namespace}/{name}"),
            Need::OwnCondition { kind, status, .. }
            | Need::NodeCondition { kind, status, .. }
            | Need::RuleCondition { kind, status, .. } => {
                write!(out, "condition {kind}={status}")
            }
            Need::CsiDriver { name, .. } => write!(out, "csiDriver {name}"),
            Need::Resource { name, .. } => write!(out, "resource {name}"),
            Need::Polled(Target::File(pattern)) => write!(out, "file {pattern}"),
            // A query can hold a secret.
            Need::Polled(Target::Http(url)) => {
                let authority = url.authority().map_or("", http::uri::Authority::as_str);
                write!(out, "http {authority}{}", url.path())
            }
            Need::AnyOf(alternatives) => {
                let names: Vec<_> = alternatives.iter().map(ToString::to_string).collect();
                write!(out, "anyOf({})", names.join(" | "))
            }
        }?;
        if self.nodes.selects_all() {
            Ok(())
        } else {
            write!(out, " on {}", self.nodes)
        }
    }
}
