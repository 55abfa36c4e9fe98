//! What the state does for the Node's labels, its silences and the cluster's NodeReadinessRules.

use std::{collections::BTreeSet, sync::Arc};

use super::State;
use crate::{
    model::{
        event::Notice,
        names,
        node::annotation,
        plan::{NodeLabels, Plan},
        rule::advice_on_condition,
        silence::{self, NodeMarks, Silence},
        time::Now,
    },
    problems::Unsaved,
};

impl State {
    /// Whether the detectors should wait a moment longer, since a pool or a silence may tune them.
    pub fn awaits_labels(&self) -> bool {
        self.plan.needs_labels()
            && self.marks.labels.is_none()
            && self.start.is_some()
            && self.awaits_node()
    }

    /// Takes the plan that new labels give, if they give another.
    pub fn take_pools(&mut self, plan: Option<Result<Arc<Plan>, String>>, now: Now) {
        match plan {
            Some(Ok(plan)) => {
                let pools = plan
                    .settings
                    .laid_pools
                    .as_deref()
                    .unwrap_or_default()
                    .join(", ");
                tracing::info!(pools, "the Node's labels have chosen its pools");
                if self.plan.awaits_labels() {
                    let has =
                        |plan: &Plan, reason: &str| plan.rules.iter().any(|it| it.reason == reason);
                    (self.problems.outbox)
                        .withdraw(|it| has(&self.plan, &it.reason) && !has(&plan, &it.reason));
                }
                self.take_plan(plan, now);
            }
            Some(refusal) => self.reload(refusal, now),
            None => {}
        }
    }

    /// For a command that is told the labels.
    pub fn assume_labels(&mut self, labels: NodeLabels, now: Now) {
        if let NodeLabels::Known(labels) = labels {
            self.marks.labels = Some(labels);
            self.choose_silences(now);
        }
    }

    /// Call when the Node or the plan has changed.
    pub(super) fn follow_marks(&mut self, now: Now) {
        let Some(node) = self.node().cloned() else {
            return;
        };
        let marks = NodeMarks {
            labels: (self.plan.needs_labels()).then(|| node.metadata.labels.clone()),
            silence: node
                .annotation(annotation::SILENCE)
                .unwrap_or_default()
                .to_owned(),
        };
        let before = std::mem::replace(&mut self.marks, marks);
        if before != self.marks {
            self.problems.needs_save(Unsaved::Condition);
            self.choose_silences(now);
        }
        if before.silence != self.marks.silence {
            let known: BTreeSet<_> = silence::of_annotation(&before.silence)
                .map(|(item, _)| item)
                .collect();
            let new = silence::of_annotation(&self.marks.silence)
                .filter(|(item, _)| !known.contains(item));
            let ignored = new.filter_map(|(item, silence)| {
                let cause = silence
                    .and_then(|it| self.check_annotated(&it, now))
                    .err()?;
                Some(Notice::ignored(item, annotation::SILENCE, &cause))
            });
            for notice in ignored.collect::<Vec<_>>() {
                self.problems.notify(&notice, now);
            }
        }
    }

    fn check_annotated(
        &self,
        Silence { reason, until, .. }: &Silence,
        now: Now,
    ) -> Result<(), String> {
        let reasons = || self.plan.rules.iter().map(|rule| &rule.reason);
        if *until <= now.wall {
            Err("its end has passed".to_owned())
        } else if reasons().any(|known| known == reason) {
            Ok(())
        } else {
            let nearest = names::nearest(reason, reasons()).map_or("", String::as_str);
            Err(
                advice_on_condition(reason, &self.plan.rules).unwrap_or_else(|| {
                    format!("no rule here has that reason; the nearest is {nearest}")
                }),
            )
        }
    }

    pub(super) fn choose_silences(&mut self, now: Now) {
        let labels = (self.marks.labels.clone()).map_or(NodeLabels::Awaited, NodeLabels::Known);
        let configured =
            (self.plan.settings.silences.iter()).filter(|it| labels.matches(&it.nodes));
        let annotated = silence::of_annotation(&self.marks.silence)
            .filter_map(|(_, silence)| silence.ok())
            .filter(|it| self.check_annotated(it, now).is_ok());
        let all = configured.cloned().chain(annotated).collect();
        self.problems.set_silences(all, now);
    }

    pub(super) fn configure_gates(&mut self, now: Now) {
        let (gates, notices) = self.readiness_rules.gates(&self.plan);
        self.gates.configure(&gates);
        self.gates.awaits_rules =
            self.plan.settings.readiness_rules.is_some() && !self.readiness_rules.is_current;
        for notice in notices {
            self.problems.notify(&notice, now);
        }
    }
}
