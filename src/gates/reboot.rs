//! Which pods, conditions and files look good only because they did before the node rebooted.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::{
    gate::{Answer, Gate, Need, Requirement, Target, Truth},
    node::{Node, NodeCondition},
    pod::Pod,
};

/// Times are compared once. Whatever the agent sees change counts, so that a clock that
/// is set after the boot cannot keep a gate closed.
#[derive(Debug, Default)]
pub struct Leftovers {
    /// When this boot began, until the pods are first known.
    pods_before: Option<Timestamp>,
    trusts_undated: bool,
    /// Each pod's UID, and when it turned Ready.
    pods: Vec<(String, Option<Timestamp>)>,
    conditions: Vec<NodeCondition>,
    /// The `file` requirements that have no answer yet, each with when this boot began.
    files_before: Vec<(Target, Timestamp)>,
    /// Those that an old file meets, each with when that was written.
    files: Vec<(Target, Timestamp)>,
}

impl Leftovers {
    /// `last_change` is a moment of the last boot, cut to whole seconds.
    pub fn after_reboot(
        gate: &Gate,
        node: &Node,
        boot_began: Timestamp,
        last_change: Option<Timestamp>,
    ) -> Self {
        let began = |margin| {
            let change = last_change.and_then(|change| change.checked_add(margin).ok());
            change.map_or(boot_began, |change| change.max(boot_began))
        };
        let (for_api, for_files) = (began(Duration::from_secs(1)), began(Duration::ZERO));
        let mut leftovers = Self {
            pods_before: Some(for_api),
            ..Self::default()
        };
        // A CNI's pod may leave an unchanged config alone, and its readiness shows this boot.
        let has_pod = (gate.requires.iter()).any(|requirement| needs_a_pod(requirement, node));
        for need in gate.needs() {
            match need {
                Need::NodeCondition { kind, .. } => {
                    let is_old = |old: &&NodeCondition| old.written() < Some(for_api);
                    let old = node.condition(kind).filter(is_old);
                    leftovers.conditions.extend(old.cloned());
                }
                Need::Polled(file @ Target::File(_)) if !has_pod => {
                    leftovers.files_before.push((file.clone(), for_files));
                }
                _ => {}
            }
        }
        leftovers
    }

    /// With no reboot on record, only a time from before the boot speaks against readiness.
    pub fn trust_undated(&mut self) {
        self.trusts_undated = true;
        self.conditions.retain(|old| old.written().is_some());
    }

    pub fn see(&mut self, pods: Option<&[&Pod]>, answers: &[(Target, Answer)]) {
        if let Some(pods) = pods {
            let ready = || pods.iter().filter(|pod| pod.ready);
            if let Some(moment) = self.pods_before.take() {
                let is_old =
                    |since: Option<_>| since.map_or(!self.trusts_undated, |it| it < moment);
                let old = ready().filter(|pod| is_old(pod.ready_since));
                self.pods = old.map(|pod| (pod.uid.clone(), pod.ready_since)).collect();
            }
            self.pods.retain(|old| ready().any(|pod| is_of(old, pod)));
        }
        for (target, answer) in answers.iter().filter(|(_, it)| it.state != Truth::Unknown) {
            for (file, moment) in self.files_before.extract_if(.., |(file, _)| file == target) {
                let old = answer.written.filter(|written| *written < moment);
                self.files.extend(old.map(|written| (file, written)));
            }
        }
    }

    pub fn has_pod(&self, pod: &Pod) -> bool {
        self.pods.iter().any(|old| is_of(old, pod))
    }

    pub fn has_condition(&self, condition: &NodeCondition) -> bool {
        self.conditions.contains(condition)
    }

    pub fn has_file(&self, target: &Target, answer: &Answer) -> bool {
        (self.files.iter())
            .any(|(file, written)| file == target && Some(*written) == answer.written)
    }
}

fn is_of((uid, since): &(String, Option<Timestamp>), pod: &Pod) -> bool {
    *uid == pod.uid && *since == pod.ready_since
}

/// Whether nothing but a Ready pod can meet it on this node.
fn needs_a_pod(requirement: &Requirement, node: &Node) -> bool {
    let applies = |requirement: &&Requirement| requirement.nodes.matches(&node.metadata.labels);
    applies(&requirement)
        && match &requirement.need {
            Need::AnyOf(alternatives) => {
                let mut here = alternatives.iter().filter(applies).peekable();
                here.peek().is_some() && here.all(|alternative| needs_a_pod(alternative, node))
            }
            need => need.is_pod(),
        }
}
