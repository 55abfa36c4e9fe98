//! What the checks can read of the cluster.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{pod::Pod, time::Now};

#[derive(Clone, Debug, Default)]
pub struct ClusterView {
    /// Whether a kubelet has written the Node's status, so that there is one to be found.
    pub has_kubelet: bool,
    /// Whether the Node has an IPv6 address.
    pub has_ipv6: bool,
    pub pods: ApiPods,
    /// The API server's last `Date`, and the uptime at which it came.
    pub api_date: Option<(Timestamp, Duration)>,
}

/// The pods that the API binds to this node.
#[derive(Clone, Debug, Default)]
pub enum ApiPods {
    #[default]
    NotFollowed,
    Awaited,
    WatchIsDown,
    Listed(Vec<Arc<Pod>>),
}

impl ClusterView {
    /// The time by the API server's clock, which dates its objects, or else by the node's.
    pub fn api_time(&self, now: Now) -> Timestamp {
        let since = |(date, uptime): (Timestamp, _)| {
            date.checked_add(now.uptime.saturating_sub(uptime)).ok()
        };
        self.api_date.and_then(since).unwrap_or(now.wall)
    }
}
