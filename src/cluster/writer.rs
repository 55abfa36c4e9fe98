//! The one writer of the Node. It goes on hearing of the Node while its writes are in flight.
//!
//! A taint never waits for a condition. A condition does wait for a taint, since behind a slow
//! webhook the write that lands first makes the server start the other one again.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use serde_json::Value;
use tokio::sync::{mpsc, watch};

use super::{
    Link,
    api::{Call, Failure},
    conditions::{ConditionWriter, Types},
    node_cache::{NodeCache, NodeNews},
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
    cache: NodeCache,
    /// Absent in shadow mode.
    taints: Option<Lane>,
    conditions: Vec<(Lane, ConditionWriter)>,
    /// For the record of the gates' keys, which the policy refuses if the ConfigMap lacks one.
    gate_taints: Option<Lane>,
    /// The writes in flight: at most one of the taints, and one of the status.
    in_flight: FuturesUnordered<BoxFuture<'static, Reply>>,
    is_writing_taints: bool,
    /// The end of the last grant that the state has been told is stale.
    expired_grant: Option<Duration>,
    has_flushed: bool,
    misses_node: bool,
}

/// One kind of write. Its failures do not hold the other kinds back.
struct Lane {
    retry: Retry,
    not_before: Duration,
    /// The last write, if the server refused it.
    refused: Option<TaintChange>,
}

enum Write {
    Taints {
        change: TaintChange,
        /// Whether a write of the status was in flight when it began.
        has_rival: bool,
    },
    GateTaints(TaintChange),
    Conditions(usize),
}

/// What the writer does next.
enum Next {
    Begin(Write, Value),
    ExpireGrant,
    WaitUntil(Option<Duration>),
}

struct Reply {
    write: Write,
    before: Arc<Node>,
    outcome: Result<Outcome, Failure>,
}

enum Outcome {
    Landed(Node),
    /// The Node has been read again, so the write can be decided anew at once.
    LostRace(Option<Node>),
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
            refused: None,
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
            cache: NodeCache::default(),
            in_flight: FuturesUnordered::new(),
            is_writing_taints: false,
            expired_grant: None,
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
            let (planned, flush) = {
                let desired = desired.borrow_and_update();
                let node = (self.cache.node.clone())
                    .filter(|node| node.metadata.resource_version == desired.based_on);
                (
                    node.map(|node| (self.plan(&desired, &node), node)),
                    desired.flush,
                )
            };
            let mut wake = None;
            match planned {
                Some((Next::Begin(write, patch), node)) => {
                    self.is_writing_taints = matches!(write, Write::Taints { .. });
                    (self.in_flight).push(Box::pin(send(self.link.clone(), write, patch, node)));
                }
                Some((Next::ExpireGrant, _)) => self.link.tell(Input::GrantExpired).await,
                Some((Next::WaitUntil(None), _))
                    if flush && self.in_flight.is_empty() && !self.has_flushed =>
                {
                    self.has_flushed = true;
                    self.link.tell(Input::Flushed).await;
                }
                Some((Next::WaitUntil(at), _)) => wake = at,
                None => {}
            }
            tokio::select! {
                biased;
                Some(reply) = self.in_flight.next() => self.settle(reply).await,
                Some(news) = news.recv() => self.hear(news).await,
                Ok(()) = desired.changed() => {}
                () = host::sleep_until(wake) => {}
            }
        }
    }

    fn plan(&mut self, desired: &Desired, node: &Node) -> Next {
        // A heartbeat waits for the watch, which comes back in its turn.
        if self.is_writing_taints || desired.is_resting {
            return Next::WaitUntil(None);
        }
        let mut wake = match self.plan_taints(&desired.taints, node) {
            Next::WaitUntil(at) if self.in_flight.is_empty() => at,
            next => return next,
        };
        let now = host::now();
        let lanes = self.conditions.iter_mut().enumerate();
        for ((at, (lane, writer)), conditions) in lanes.zip(desired.conditions.iter().cycle()) {
            let due = writer
                .due(conditions, node, desired.flush, now.uptime)
                .map(|due| due.max(lane.not_before));
            if due.is_some_and(|due| due <= now.uptime) {
                return Next::Begin(Write::Conditions(at), writer.patch(conditions, node, now));
            }
            wake = wake.into_iter().chain(due).min();
        }
        if let Some((lane, keys)) = self.gate_taints.as_ref().zip(desired.gate_taints.as_ref()) {
            let mut change = TaintChange::default();
            let value = list_value(keys.iter().map(String::as_str));
            change.annotate(node, annotation::GATE_TAINTS, value);
            match taints::patch(node, &change) {
                Some(patch) if lane.not_before <= now.uptime => {
                    return Next::Begin(Write::GateTaints(change), patch);
                }
                Some(_) => wake = wake.into_iter().chain([lane.not_before]).min(),
                None => {}
            }
        }
        Next::WaitUntil(wake)
    }

    fn plan_taints(&mut self, wanted: &TaintChange, node: &Node) -> Next {
        let Some(lane) = (self.taints.as_ref()).filter(|_| *wanted != TaintChange::default())
        else {
            return Next::WaitUntil(None);
        };
        let now = host::uptime();
        // A label, an annotation or a taint that is refused must not keep another taint on.
        let removals = wanted.removals();
        let goes_alone = !removals.remove.is_empty()
            && (lane.refused.as_ref()).is_some_and(|refused| *refused != refused.removals());
        let change = if goes_alone { removals } else { wanted.clone() };
        if !goes_alone && now < lane.not_before {
            return Next::WaitUntil(Some(lane.not_before));
        }
        if let Some(until) = change.granted_until.filter(|until| *until < now) {
            return match self.expired_grant.replace(until) {
                Some(told) if told == until => Next::WaitUntil(None),
                _ => Next::ExpireGrant,
            };
        }
        let has_rival = !self.in_flight.is_empty();
        taints::patch(node, &change).map_or(Next::WaitUntil(None), |patch| {
            Next::Begin(Write::Taints { change, has_rival }, patch)
        })
    }

    async fn settle(&mut self, reply: Reply) {
        let (lane, change) = match reply.write {
            Write::Taints { change, has_rival } => {
                self.is_writing_taints = false;
                if has_rival && matches!(reply.outcome, Err(Failure { code: 0 | 504, .. })) {
                    return;
                }
                (self.taints.as_mut(), Some(change))
            }
            Write::GateTaints(change) => (self.gate_taints.as_mut(), Some(change)),
            Write::Conditions(at) => {
                let (lane, writer) = &mut self.conditions[at];
                match &reply.outcome {
                    Ok(Outcome::Landed(_)) => writer.landed(host::uptime(), fastrand::f64()),
                    Err(failure) => {
                        if let Some(notice) = writer.refused(failure, host::uptime()) {
                            self.link.tell(Input::Notice(notice)).await;
                        }
                    }
                    Ok(Outcome::LostRace(_)) => {}
                }
                (Some(lane), None)
            }
        };
        let Some(lane) = lane else { return };
        let after = match reply.outcome {
            Ok(Outcome::LostRace(after)) => after,
            Ok(Outcome::Landed(after)) => {
                if change
                    .as_ref()
                    .is_none_or(|it| taints::is_applied(&after, it))
                {
                    (lane.not_before, lane.refused) = (Duration::ZERO, None);
                    lane.retry.succeeded();
                } else {
                    // Taken for a success, this would be sent again at once, for ever.
                    let cause = "the write is accepted and has no effect, as if a mutating webhook undid it";
                    lane.failed(&Failure::new(422, cause), change).await;
                }
                Some(after)
            }
            Err(failure) => return lane.failed(&failure, change).await,
        };
        if let Some(news) = self.cache.news_of(&reply.before, after) {
            self.hear(news).await;
        }
    }

    async fn hear(&mut self, news: NodeNews) {
        if matches!(news, NodeNews::Lost) {
            return self.link.tell(Input::NodeLost).await;
        }
        if !self.cache.hear(news) {
            return;
        }
        let node = self.cache.node.clone();
        if !std::mem::replace(&mut self.misses_node, node.is_none()) && node.is_none() {
            let name = &self.link.node_name;
            tracing::warn!(
                "the cluster has no Node named {name}, so conditions and events wait for one"
            );
        }
        for ((_, writer), node) in self.conditions.iter_mut().zip(node.iter().cycle()) {
            for notice in writer.observe(node, host::uptime()) {
                self.link.tell(Input::Notice(notice)).await;
            }
        }
        self.link.tell(Input::Node(node)).await;
    }
}

impl Lane {
    async fn failed(&mut self, failure: &Failure, change: Option<TaintChange>) {
        self.refused = change.filter(|_| failure.is_refusal());
        self.not_before = self.retry.failed(failure).await + host::uptime();
    }
}

async fn send(link: Link, write: Write, patch: Value, before: Arc<Node>) -> Reply {
    let subresource = match write {
        Write::Taints { .. } => "",
        Write::GateTaints(_) | Write::Conditions(_) => "/status",
    };
    let path = format!("/api/v1/nodes/{}{subresource}", link.node_name);
    let outcome = match link.api.fetch(Call::patch(path, &patch)).await {
        Ok(node) => Ok(Outcome::Landed(node)),
        Err(failure) if matches!(failure.code, 404 | 409 | 422) && !failure.is_by_webhook() => {
            let after = link.read_node(&link.node_name).await;
            // A 422 is also how a policy refuses, so it is a lost race only if what we test has moved.
            let has_moved = |after: &Node| match failure.code {
                422 => taints::has_moved(&before, after),
                _ => before.metadata.resource_version != after.metadata.resource_version,
            };
            match after {
                Ok(after) if after.as_ref().is_none_or(has_moved) => Ok(Outcome::LostRace(after)),
                Ok(_) => Err(failure),
                Err(unread) => Err(unread),
            }
        }
        Err(failure) => Err(failure),
    };
    Reply {
        write,
        before,
        outcome,
    }
}
