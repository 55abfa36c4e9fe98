//! node-readiness-controller's NodeReadinessRule, and the gate that has its meaning.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    condition::Status,
    gate::{EFFECTS, Gate, GateTaint, Mode, NO_EXECUTE, Need, Requirement},
    names,
    node::{Node, Taint},
    plan::ReadinessRules,
    selector::Selector,
};

/// Starts the key of each rule's taint.
pub const TAINT_PREFIX: &str = "readiness.k8s.io/";
/// With a rule's UID, or in that controller's older releases its name, it is a Node's annotation.
const COMPLETED: &str = "readiness.k8s.io/bootstrap-completed-";
const MAX_CONDITIONS: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct RuleObject {
    pub name: String,
    pub uid: String,
    pub is_deleted: bool,
    /// Or why it is refused.
    pub spec: Result<Spec, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub taint: GateTaint,
    pub nodes: Selector,
    requires: Vec<Requirement>,
    is_bootstrap_only: bool,
    pub dry_run: bool,
}

/// What a gate has of the rule behind it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FromRule {
    pub name: String,
    pub uid: String,
    pub is_bootstrap_only: bool,
    /// Then the gate only removes its taint.
    pub is_deleted: bool,
}

impl FromRule {
    pub fn is_complete(&self, node: &Node) -> bool {
        let is_marked = |by: &String| node.annotation(&format!("{COMPLETED}{by}")).is_some();
        self.is_bootstrap_only && (is_marked(&self.uid) || is_marked(&self.name))
    }

    /// The key and value of the annotation.
    pub fn completion(&self) -> (String, String) {
        let value = json!({"rule-name": self.name});
        (format!("{COMPLETED}{}", self.uid), value.to_string())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Written {
    conditions: Vec<WrittenCondition>,
    condition_policy: Option<String>,
    enforcement_mode: String,
    taint: Taint,
    node_selector: LabelSelector,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WrittenCondition {
    #[serde(rename = "type")]
    kind: String,
    required_status: String,
    default_status: Option<String>,
}

impl WrittenCondition {
    fn read(self) -> Result<Requirement, String> {
        let status = |text: &str| {
            let known = Status::ALL.into_iter().find(|it| it.name() == text);
            known.ok_or_else(|| format!("the status {text:?} is not True, False or Unknown"))
        };
        if !names::is_qualified_name(&self.kind) {
            return Err(format!("{:?} is no condition type", self.kind));
        }
        let if_absent = self.default_status.as_deref().filter(|it| !it.is_empty());
        Ok(on_all_nodes(Need::RuleCondition {
            status: status(&self.required_status)?,
            if_absent: if_absent.map_or(Ok(Status::Unknown), status)?,
            kind: self.kind,
        }))
    }
}

fn on_all_nodes(need: Need) -> Requirement {
    let nodes = Selector::default();
    Requirement { nodes, need }
}

impl Spec {
    /// The CRD's schema is not relied on, since its releases differ.
    pub fn read(spec: &Value) -> Result<Self, String> {
        let written = Written::deserialize(spec).map_err(|error| format!("spec: {error}"))?;
        if !(1..=MAX_CONDITIONS).contains(&written.conditions.len()) {
            return Err(format!("it must have 1 to {MAX_CONDITIONS} conditions"));
        }
        let conditions = written.conditions.into_iter().map(WrittenCondition::read);
        let conditions = conditions.collect::<Result<_, _>>()?;
        Ok(Self {
            taint: read_taint(written.taint)?,
            nodes: Selector::of_object(&written.node_selector)
                .map_err(|cause| format!("nodeSelector: {cause}"))?,
            requires: match written.condition_policy.as_deref() {
                None | Some("" | "allOf") => conditions,
                Some("anyOf") => vec![on_all_nodes(Need::AnyOf(conditions))],
                Some(other) => {
                    return Err(format!(
                        "the conditionPolicy {other:?} is not allOf or anyOf"
                    ));
                }
            },
            is_bootstrap_only: match &*written.enforcement_mode {
                "bootstrap-only" => true,
                "continuous" => false,
                other => {
                    return Err(format!(
                        "the enforcementMode {other:?} is not bootstrap-only or continuous"
                    ));
                }
            },
            dry_run: written.dry_run,
        })
    }

    /// Both modes add the taint, and neither waits.
    pub fn gate(&self, name: String, rule: &RuleObject, settings: ReadinessRules) -> Gate {
        Gate {
            name,
            taint: self.taint.clone(),
            mode: Mode::Continuous {
                max_nodes: settings.max_nodes,
                failing_for: Duration::ZERO,
                cooldown: Duration::ZERO,
            },
            nodes: self.nodes.clone(),
            requires: self.requires.clone(),
            stable_for: Duration::ZERO,
            timeout: None,
            dry_run: self.dry_run || settings.dry_run,
            rule: Some(FromRule {
                name: rule.name.clone(),
                uid: rule.uid.clone(),
                is_bootstrap_only: self.is_bootstrap_only,
                is_deleted: rule.is_deleted,
            }),
        }
    }
}

fn read_taint(Taint { key, value, effect }: Taint) -> Result<GateTaint, String> {
    if !(key.starts_with(TAINT_PREFIX) && names::is_qualified_name(&key)) {
        return Err(format!(
            "the taint's key {key:?} is no name under {TAINT_PREFIX}"
        ));
    }
    if !names::is_label_value(&value) {
        return Err(format!("{value:?} cannot be a taint's value"));
    }
    let known = EFFECTS.iter().copied().find(|it| *it == effect);
    Ok(GateTaint {
        key,
        value,
        effect: Some(known.ok_or_else(|| format!("{effect:?} is no taint's effect"))?),
        has_stand_in: effect == NO_EXECUTE,
    })
}
