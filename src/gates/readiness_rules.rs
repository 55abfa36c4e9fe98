//! The cluster's NodeReadinessRules, and the gates that they become beside the config's.

use std::collections::BTreeSet;

use crate::model::{
    event::Notice,
    gate::{Gate, MAX_NAME, condition_type},
    names,
    node::Node,
    plan::Plan,
    readiness_rule::RuleObject,
    text::fingerprint,
};

#[derive(Debug, Default)]
pub struct ReadinessRules {
    rules: Vec<RuleObject>,
    /// Those that the API no longer has. Each stays until its taint is off the Node.
    gone: Vec<RuleObject>,
    /// Unset until the first list, and while the watch is down.
    pub is_current: bool,
    told: BTreeSet<String>,
}

impl ReadinessRules {
    pub fn take(&mut self, listed: Option<Vec<RuleObject>>) {
        self.is_current = listed.is_some();
        let Some(listed) = listed else { return };
        let before = std::mem::replace(&mut self.rules, listed);
        self.gone.extend(before.into_iter().map(|it| RuleObject {
            is_deleted: true,
            ..it
        }));
        let is_back = |gone: &RuleObject| self.rules.iter().any(|rule| rule.uid == gone.uid);
        self.gone.retain(|gone| !is_back(gone));
    }

    /// Returns whether any rule that has gone has nothing left to remove.
    pub fn forget_cleaned_up(&mut self, node: &Node) -> bool {
        let has_work = |rule: &mut RuleObject| {
            rule.spec.as_ref().is_ok_and(|spec| {
                !spec.dry_run
                    && spec.nodes.matches(&node.metadata.labels)
                    && node.spec.taints.iter().any(|it| spec.taint.covers(it))
            })
        };
        self.gone.extract_if(.., |rule| !has_work(rule)).count() > 0
    }

    /// All gates, and the refusals that have not been told yet.
    pub fn gates(&mut self, plan: &Plan) -> (Vec<Gate>, Vec<Notice>) {
        let mut gates = plan.gates.clone();
        let Some(settings) = plan.settings.readiness_rules else {
            *self = Self::default();
            return (gates, Vec::new());
        };
        let mut refusals = BTreeSet::new();
        for rule in self.rules.iter().chain(&self.gone) {
            let spec = rule.spec.as_ref().map_err(String::clone).and_then(|spec| {
                let rival =
                    (plan.gates.iter()).find(|it| !it.dry_run && it.taint.overlaps(&spec.taint));
                rival.map_or(Ok(spec), |it| {
                    Err(format!("the config's gate {} has its taint", it.name))
                })
            });
            match spec {
                Ok(spec) => gates.push(spec.gate(gate_name(rule, &gates, plan), rule, settings)),
                Err(_) if rule.is_deleted => {}
                Err(cause) => drop(refusals.insert(format!(
                    "the NodeReadinessRule {} is ignored: {cause}",
                    rule.name
                ))),
            }
        }
        let notice = |message: &String| Notice {
            warning: true,
            reason: "ReadinessRuleRefused",
            message: message.clone(),
        };
        let notices = refusals.difference(&self.told).map(notice).collect();
        self.told = refusals;
        (gates, notices)
    }
}

/// The rule's own name, where a gate can have it.
fn gate_name(rule: &RuleObject, gates: &[Gate], plan: &Plan) -> String {
    let (name, kind) = (&rule.name, condition_type(&rule.name));
    let is_taken = plan.has_condition(&kind) || gates.iter().any(|it| it.condition_type() == kind);
    if names::is_dns_label(name) && name.len() <= MAX_NAME && !is_taken {
        return name.clone();
    }
    let stem = name[..name.floor_char_boundary(MAX_NAME - 9)].replace('.', "-");
    format!(
        "{}-{:08x}",
        stem.trim_end_matches('-'),
        fingerprint(&[&rule.uid]) >> 32
    )
}
