//! What the agent follows in the API: its own Node, that Node's pods, and its CSINode.

use std::time::Duration;

use serde::Deserialize;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::{
    Link,
    api::Failure,
    node_cache::NodeNews,
    nodes::decode_node,
    retry::{Retry, jittered},
    watch::{Cached, Update, Watch},
};
use crate::{
    model::{input::Input, node::CsiDriver, pod::PodInput},
    pods::{self, Undecodable},
};

/// How often a Node that cannot be watched is read while an operator may have annotated it.
const POLL: Duration = Duration::from_mins(1);
const POLL_IF_MISSING: Duration = Duration::from_secs(8);
const WATCH_AGAIN: Duration = Duration::from_secs(14);
const WATCH_AGAIN_IF_OPTIONAL: Duration = Duration::from_hours(1);

pub async fn follow_pods(link: Link, for_gates: bool) {
    let collection = format!(
        "/api/v1/pods?fieldSelector=spec.nodeName%3D{}",
        link.node_name
    );
    let cached = if for_gates {
        Cached::AfterTheFirst
    } else {
        Cached::Always
    };
    let mut watch = Watch::new(
        &link,
        "watch the node's pods",
        collection,
        cached,
        pods::decode,
    );
    let skip = |Undecodable { uid, name }| {
        tracing::warn!(
            pod = name,
            "cannot decode a pod, which stays as it was last seen"
        );
        uid
    };
    loop {
        let input = match watch.next().await {
            Update::Listed(items) => {
                let mut undecodable = Vec::new();
                let pods = items
                    .into_iter()
                    .filter_map(|item| item.map_err(|bad| undecodable.extend(skip(bad))).ok());
                Some(PodInput::ApiListed {
                    pods: pods.collect(),
                    undecodable,
                })
            }
            Update::Changed(pod) => pod
                .map_err(skip)
                .ok()
                .map(|pod| PodInput::ApiChanged(Box::new(pod))),
            Update::Deleted(pod) => pod
                .map_or_else(|bad| bad.uid, |pod| Some(pod.uid))
                .map(|uid| PodInput::ApiGone { uid }),
            Update::Lost(_) => Some(PodInput::ApiLost),
        };
        if let Some(input) = input {
            link.tell(Input::Pods(input)).await;
        }
    }
}

pub async fn follow_csi_node(link: Link) {
    let collection = format!(
        "/apis/storage.k8s.io/v1/csinodes?fieldSelector=metadata.name%3D{}",
        link.node_name
    );
    let mut watch = Watch::new(
        &link,
        "watch the CSINode",
        collection,
        Cached::Never,
        decode_drivers,
    );
    loop {
        let drivers = match watch.next().await {
            Update::Listed(mut items) => items.pop().unwrap_or(Some(Vec::new())),
            Update::Changed(drivers) => drivers,
            Update::Deleted(_) => Some(Vec::new()),
            Update::Lost(_) => None,
        };
        link.tell(Input::CsiDrivers(drivers)).await;
    }
}

fn decode_drivers(json: &str) -> Option<Vec<CsiDriver>> {
    #[derive(Deserialize)]
    struct CsiNode {
        spec: Spec,
    }
    #[derive(Deserialize)]
    struct Spec {
        drivers: Option<Vec<Driver>>,
    }
    #[derive(Deserialize)]
    struct Driver {
        name: String,
        allocatable: Option<Allocatable>,
    }
    #[derive(Deserialize)]
    struct Allocatable {
        count: Option<u64>,
    }
    let drivers = serde_json::from_str::<CsiNode>(json)
        .ok()?
        .spec
        .drivers
        .unwrap_or_default();
    let slim = |Driver { name, allocatable }| CsiDriver {
        name,
        volume_limit: allocatable.and_then(|it| it.count),
    };
    Some(drivers.into_iter().map(slim).collect())
}

/// Watches the Node. Where that is forbidden it reads it instead, quietly if `watch_is_optional`.
pub async fn follow_node(link: Link, news: mpsc::Sender<NodeNews>, watch_is_optional: bool) {
    let collection = format!(
        "/api/v1/nodes?fieldSelector=metadata.name%3D{}",
        link.node_name
    );
    let mut watch = Watch::new(
        &link,
        "watch the Node",
        collection,
        Cached::Never,
        decode_node,
    );
    let mut poller = Poller {
        retry: Retry::new("read the Node", &link.inputs),
        link,
        news,
        next_read: Instant::now(),
    };
    let mut was_undecodable = false;
    let mut refusals = Retry::new("watch the Node", &poller.link.inputs);
    loop {
        let update = watch.next().await;
        // A list proves nothing, since a role may list and not watch.
        if matches!(update, Update::Changed(_) | Update::Deleted(_)) {
            refusals.succeeded();
        }
        let news = match update {
            Update::Listed(mut nodes) => nodes.pop().transpose().map(NodeNews::Read),
            Update::Changed(node) => node.map(NodeNews::Changed),
            Update::Deleted(node) => Ok(node.map_or(NodeNews::Read(None), NodeNews::Deleted)),
            Update::Lost(failure @ Failure { code: 403, .. }) => {
                watch.excuse();
                if !watch_is_optional {
                    refusals.failed(&failure).await;
                }
                poller
                    .poll_for(jittered(if watch_is_optional {
                        WATCH_AGAIN_IF_OPTIONAL
                    } else {
                        WATCH_AGAIN
                    }))
                    .await;
                continue;
            }
            Update::Lost(_) => Ok(NodeNews::Lost),
        };
        if let (Err(error), false) = (&news, was_undecodable) {
            tracing::warn!("{error}, so conditions, events and taints wait for its next change");
        }
        was_undecodable = news.is_err();
        let news = news.unwrap_or(NodeNews::Lost);
        if matches!(news, NodeNews::Lost) {
            poller.next_read = Instant::now();
        }
        let _ = poller.news.send(news).await;
    }
}

struct Poller {
    link: Link,
    news: mpsc::Sender<NodeNews>,
    retry: Retry,
    next_read: Instant,
}

impl Poller {
    /// Reads the Node once, and again while it is missing or an operator's word is awaited.
    async fn poll_for(&mut self, span: Duration) {
        let end = Instant::now() + span;
        let mut must_read = self.next_read <= Instant::now();
        loop {
            if must_read {
                let wait = match self.link.read_node(&self.link.node_name).await {
                    Ok(node) => {
                        self.retry.succeeded();
                        must_read = node.is_none();
                        let _ = self.news.send(NodeNews::Read(node)).await;
                        if must_read {
                            jittered(POLL_IF_MISSING)
                        } else {
                            POLL
                        }
                    }
                    Err(failure) => {
                        let _ = self.news.send(NodeNews::Lost).await;
                        self.retry.failed(&failure).await
                    }
                };
                self.next_read = Instant::now() + wait;
            }
            sleep_until(self.next_read.min(end)).await;
            if Instant::now() >= end {
                return;
            }
            let wanted = self.link.desired.wait_for(|desired| {
                must_read || desired.awaits_operator || desired.based_on.is_empty()
            });
            if tokio::time::timeout_at(end, wanted).await.is_err() {
                return;
            }
            must_read = true;
        }
    }
}
