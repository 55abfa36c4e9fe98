//! The one writer of the Node. It keeps the last Node seen, and has one write in flight.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::sync::{mpsc, watch};

use super::{
    Link,
    api::{Call, Failure},
    conditions::{ConditionWriter, Types},
    follow::NodeNews,
    retry::Retry,
    taints,
};
use crate::{
    host,
    model::{
        input::Input,
        node::{Desired, Node, TaintChange, annotation, list_value},
    },
};

pub struct Writer {
    link: Link,
    node: Option<Arc<Node>>,
    /// Absent in shadow mode.
    taints: Option<Lane>,
    conditions: Vec<(Lane, ConditionWriter)>,
    /// For the record of the gates' keys, which the policy refuses if the ConfigMap lacks one.
    gate_taints: Option<Lane>,
    has_flushed: bool,
    misses_node: bool,
}

/// One kind of write. Its failures do not hold the other kinds back.
struct Lane {
    retry: Retry,
    not_before: Duration,
}

/// What the writer does next.
enum Next {
    Taints(Value, TaintChange),
    Conditions(usize, Value),
    GateTaints(Value, TaintChange),
    WaitUntil(Duration),
    Idle,
}

impl Writer {
    pub fn new(
        link: Link,
        writes_taints: bool,
        conditions: impl Iterator<Item = ConditionWriter>,
    ) -> Self {
        let lane = |job| Lane {
            retry: Retry::new(job, &link.inputs),
            not_before: Duration::ZERO,
        };
        Self {
            taints: writes_taints.then(|| lane("change the Node's taints")),
            conditions: conditions
                .map(|writer| match writer.types {
                    Types::Own => (lane("write the Node's conditions"), writer),
                    Types::Kubernetes => (lane("write a condition of Kubernetes' own"), writer),
                })
                .collect(),
            gate_taints: writes_taints.then(|| lane("record the gates' taints on the Node")),
            node: None,
            has_flushed: false,
            misses_node: false,
            link,
        }
    }

    pub async fn run(
        mut self,
        mut desired: watch::Receiver<Desired>,
        mut news: mpsc::Receiver<NodeNews>,
    ) {
        loop {
            let (next, flush) = {
                let desired = desired.borrow_and_update();
                let node = self
                    .node
                    .clone()
                    .filter(|node| node.metadata.resource_version == desired.based_on);
                (
                    node.as_ref()
                        .map_or(Next::Idle, |node| self.plan(&desired, node)),
                    desired.flush && node.is_some(),
                )
            };
            let wake = match next {
                Next::Taints(patch, change) => {
                    let outcome = self.write_change("", &patch, &change).await;
                    Lane::settle(self.taints.as_mut(), outcome).await;
                    continue;
                }
                Next::GateTaints(patch, change) => {
                    let outcome = self.write_change("/status", &patch, &change).await;
                    Lane::settle(self.gate_taints.as_mut(), outcome).await;
                    continue;
                }
                Next::Conditions(at, patch) => {
                    self.write_conditions(at, &patch).await;
                    continue;
                }
                Next::WaitUntil(at) => Some(at),
                Next::Idle => None,
            };
            if flush && wake.is_none() && !std::mem::replace(&mut self.has_flushed, true) {
                self.link.tell(Input::Flushed).await;
            }
            tokio::select! {
                biased;
                Ok(()) = desired.changed() => {}
                Some(news) = news.recv() => self.hear(news).await,
                () = host::sleep_until(wake) => {}
            }
        }
    }

    fn plan(&mut self, desired: &Desired, node: &Node) -> Next {
        let now = host::now();
        let mut wake = None;
        if let Some((lane, patch)) = self
            .taints
            .as_ref()
            .zip(taints::patch(node, &desired.taints))
        {
            if lane.not_before <= now.uptime {
                return Next::Taints(patch, desired.taints.clone());
            }
            wake = Some(lane.not_before);
        }
        let lanes = self.conditions.iter_mut().enumerate();
        for ((at, (lane, writer)), conditions) in lanes.zip(desired.conditions.iter().cycle()) {
            let due = writer
                .due(conditions, node, desired.flush, now.uptime)
                .map(|due| due.max(lane.not_before));
            if due.is_some_and(|due| due <= now.uptime) {
                return Next::Conditions(at, writer.patch(conditions, node, now));
            }
            wake = wake.into_iter().chain(due).min();
        }
        if let Some((lane, keys)) = self.gate_taints.as_ref().zip(desired.gate_taints.as_ref()) {
            let value = list_value(keys.iter().map(String::as_str));
            let mut change = TaintChange::default();
            if value.as_deref() != node.annotation(annotation::GATE_TAINTS) {
                change
                    .annotations
                    .push((annotation::GATE_TAINTS.to_owned(), value));
            }
            match taints::patch(node, &change) {
                Some(patch) if lane.not_before <= now.uptime => {
                    return Next::GateTaints(patch, change);
                }
                Some(_) => wake = wake.into_iter().chain([lane.not_before]).min(),
                None => {}
            }
        }
        wake.map_or(Next::Idle, Next::WaitUntil)
    }

    async fn write_change(
        &mut self,
        subresource: &str,
        patch: &Value,
        change: &TaintChange,
    ) -> Result<Outcome, Failure> {
        let outcome = self.write(subresource, patch).await?;
        let is_undone = |node: &Node| !taints::is_applied(node, change);
        // Taken for a success, this would be sent again at once, for ever.
        if outcome == Outcome::Landed && self.node.as_deref().is_some_and(is_undone) {
            let cause =
                "the write is accepted and has no effect, as if a mutating webhook undid it";
            return Err(Failure::new(422, cause));
        }
        Ok(outcome)
    }

    async fn write_conditions(&mut self, at: usize, patch: &Value) {
        let outcome = self.write("/status", patch).await;
        let (lane, writer) = &mut self.conditions[at];
        if outcome == Ok(Outcome::Landed) {
            writer.landed(host::uptime(), fastrand::f64());
        }
        Lane::settle(Some(lane), outcome).await;
    }

    async fn write(&mut self, subresource: &str, patch: &Value) -> Result<Outcome, Failure> {
        let path = format!("/api/v1/nodes/{}{subresource}", self.link.node_name);
        let failure = match self.link.api.fetch(Call::patch(path, patch)).await {
            Ok(node) => {
                self.see(Some(node)).await;
                return Ok(Outcome::Landed);
            }
            Err(failure) if matches!(failure.code, 404 | 409 | 422) => failure,
            Err(failure) => return Err(failure),
        };
        let before = self.node.clone();
        let after = self.link.read_node(&self.link.node_name).await?;
        // A 422 is also how a policy refuses, so it is a lost race only if what we test has moved.
        let moved = before
            .zip(after.as_ref())
            .is_none_or(|(before, after)| match failure.code {
                422 => {
                    let tested = |node: &Node| {
                        (
                            node.metadata.uid.clone(),
                            node.metadata.annotations.is_empty(),
                        )
                    };
                    before.spec.taints != after.spec.taints || tested(&before) != tested(after)
                }
                _ => before.metadata.resource_version != after.metadata.resource_version,
            });
        self.see(after).await;
        if moved {
            Ok(Outcome::LostRace)
        } else {
            Err(failure)
        }
    }

    async fn hear(&mut self, news: NodeNews) {
        // The answer to a write can overtake the watch.
        let version = |node: &Node| node.metadata.resource_version.parse::<u64>().ok();
        let is_old = |node: &Node| {
            self.node
                .as_deref()
                .and_then(version)
                .zip(version(node))
                .is_some_and(|(had, got)| got <= had)
        };
        match news {
            NodeNews::Changed(node) | NodeNews::Deleted(node) if is_old(&node) => {}
            NodeNews::Read(node) => self.see(node).await,
            NodeNews::Changed(node) => self.see(Some(node)).await,
            NodeNews::Deleted(_) => self.see(None).await,
            NodeNews::Lost => self.link.tell(Input::NodeLost).await,
        }
    }

    async fn see(&mut self, node: Option<Node>) {
        if node.is_none() && !self.misses_node {
            let name = &self.link.node_name;
            tracing::warn!(
                "the cluster has no Node named {name}, so conditions and events wait for one"
            );
        }
        self.misses_node = node.is_none();
        self.node = node.map(Arc::new);
        for ((_, writer), node) in self.conditions.iter_mut().zip(self.node.iter().cycle()) {
            for notice in writer.observe(node, host::uptime()) {
                self.link.tell(Input::Notice(notice)).await;
            }
        }
        self.link.tell(Input::Node(self.node.clone())).await;
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Landed,
    /// The Node has been read again, so the write can be decided anew at once.
    LostRace,
}

impl Lane {
    async fn settle(lane: Option<&mut Self>, outcome: Result<Outcome, Failure>) {
        let Some(lane) = lane else { return };
        match outcome {
            Ok(Outcome::Landed) => lane.retry.succeeded(),
            Ok(Outcome::LostRace) => {}
            Err(failure) => lane.not_before = lane.retry.failed(&failure).await + host::uptime(),
        }
    }
}
