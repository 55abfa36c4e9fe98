//! What log monitors and plugin monitors share: a source, conditions, and what a rule means.

use super::json::Json;
use crate::model::{
    condition::KUBERNETES_TYPES,
    plan::Fragment,
    rule::{ConditionSpec, Counting, Initial, Rule},
    totals::Totals,
};

const MAX_RULES: usize = 1000;

/// One file, on its way to becoming a fragment of the plan.
pub struct Monitor<'a> {
    pub name: &'a str,
    pub fragment: Fragment,
    pub warnings: &'a mut Vec<String>,
    source: String,
    in_metrics: bool,
    initial: Initial,
}

impl<'a> Monitor<'a> {
    pub fn read(
        root: &Json,
        name: &'a str,
        initial: Initial,
        warnings: &'a mut Vec<String>,
    ) -> Result<Self, String> {
        let mut fragment = Fragment::default();
        for item in root.field("conditions")?.items()? {
            let condition = ConditionSpec {
                kind: item.field("type")?.text()?.into(),
                healthy_reason: item.field("reason")?.text()?.into(),
                healthy_message: item.field("message")?.text()?.into(),
            };
            let kind = &*condition.kind;
            if KUBERNETES_TYPES.contains(&kind) {
                warnings.push(item.remark(format_args!("Kubernetes writes {kind} too")));
            }
            let mut totals = Totals::default();
            totals.conditions = fragment.conditions.len();
            totals.check().map_err(|cause| item.remark(cause))?;
            if kind.is_empty() {
                warnings.push(item.remark("has no type, and is left out"));
            } else if !fragment.has_condition(kind) {
                fragment.conditions.push(condition);
            }
        }
        Ok(Self {
            name,
            fragment,
            warnings,
            source: root.field("source")?.text()?,
            in_metrics: root.field("metricsReporting")?.flag()?.unwrap_or(true),
            initial,
        })
    }

    pub fn rules<'j>(root: &Json<'j>) -> Result<Vec<Json<'j>>, String> {
        let list = root.field("rules")?;
        Some(list.items()?)
            .filter(|rules| rules.len() <= MAX_RULES)
            .ok_or_else(|| list.remark(format_args!("has more than {MAX_RULES} items")))
    }

    /// A rule's ID rests on its reason and condition alone, so editing the rest keeps its state.
    pub fn rule(&mut self, item: &Json, message_too: bool) -> Result<Rule, String> {
        let (kind, reason) = (item.field("type")?, item.field("reason")?.text()?);
        let condition = match kind.text()?.as_str() {
            "temporary" => None,
            other => {
                if other != "permanent" {
                    let cause = format_args!(
                        "{other:?} is not \"temporary\", so it counts as \"permanent\""
                    );
                    self.warnings.push(kind.remark(cause));
                }
                Some(item.field("condition")?.text()?)
            }
        };
        let stem = format!(
            "{}/{reason}/{}/",
            self.name,
            condition.as_deref().unwrap_or_default()
        );
        let twins = self
            .fragment
            .rules
            .iter()
            .filter(|rule| rule.id.starts_with(&stem))
            .count();
        let mut rule = Rule {
            component: self.source.clone(),
            counting: match condition {
                Some(_) => Counting::OnChange { message_too },
                None => Counting::EachMatch,
            },
            condition,
            initial: self.initial,
            inherits: true,
            in_metrics: self.in_metrics,
            ..Rule::new(&format!("{stem}{twins}"), self.name, &reason)
        };
        if self.is_undeclared(&rule) {
            (rule.initial, rule.inherits) = (Initial::Absent, false);
            self.warnings.push(
                item.remark("can never fire: its condition is not among the file's conditions"),
            );
        }
        Ok(rule)
    }

    pub fn is_undeclared(&self, rule: &Rule) -> bool {
        let kind = rule.condition.as_deref();
        kind.is_some_and(|kind| !self.fragment.has_condition(kind))
    }

    /// A condition shows only through a rule, so one that has none gets a silent one.
    pub fn finish(mut self) -> Fragment {
        for ConditionSpec { kind, .. } in &self.fragment.conditions {
            let rules = &mut self.fragment.rules;
            if !rules
                .iter()
                .any(|rule| rule.condition.as_deref() == Some(kind))
            {
                rules.push(Rule {
                    condition: Some(kind.to_string()),
                    initial: self.initial,
                    in_metrics: false,
                    ..Rule::new(&format!("{}/{kind}", self.name), self.name, "")
                });
            }
        }
        self.fragment
    }
}
