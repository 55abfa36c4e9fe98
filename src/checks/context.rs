//! How a check looks at the node and the cluster. Nothing here can hang the agent's one thread.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Response, Uri};
use tokio::sync::watch;

use crate::{
    host::{self, Failure, Host, detached::Detached, facts::NodeFacts, network},
    model::cluster_view::ClusterView,
};

/// A busy node is slow without being broken.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Why a check has no findings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoResult {
    NotApplicable(String),
    /// The check does not apply, unless the Node shows that there is a kubelet.
    NoKubelet(String),
    /// The check's conditions are Unknown.
    CannotCheck(String),
}

#[derive(Debug)]
pub struct CheckContext {
    host: Host,
    cluster: watch::Receiver<ClusterView>,
    /// For one blocking read. A slower one is Unknown.
    pub read_timeout: Duration,
    /// For a daemon's answer. A slower one has failed.
    pub answer_timeout: Duration,
    /// By what they read, so that one hung mount holds up no other.
    calls: BTreeMap<String, Detached>,
    /// What has first been seen since the last result, which the state file does not have yet.
    pub(super) newly_seen: Vec<String>,
}

impl CheckContext {
    pub fn new(host: &Host, cluster: watch::Receiver<ClusterView>) -> Self {
        Self {
            host: host.clone(),
            cluster,
            read_timeout: TIMEOUT,
            answer_timeout: TIMEOUT,
            calls: BTreeMap::new(),
            newly_seen: Vec::new(),
        }
    }

    /// Runs `look` on a thread of its own. While it hangs, `what` is not read a second time.
    pub async fn blocking<T: Send + 'static>(
        &mut self,
        what: &str,
        look: impl FnOnce(&Host) -> T + Send + 'static,
    ) -> Result<T, NoResult> {
        let host = self.host.clone();
        self.calls.retain(|_, call| call.is_running());
        let call = self.calls.entry(what.to_owned()).or_default();
        let seen = call.run(self.read_timeout, move || look(&host)).await;
        seen.map_err(|error| cannot_read(what, &error))
    }

    /// The node's kubelet and folders as they are now, or as last known while its disks hang.
    pub async fn facts(&mut self) -> Result<Arc<NodeFacts>, NoResult> {
        let fresh = self.blocking("the kubelet's config", Host::facts).await;
        fresh.or_else(|error| self.host.last_facts().ok_or(error))
    }

    /// Reads a file in `/proc` or `/sys`, which cannot hang.
    pub fn read_kernel_file(&self, path: &str) -> io::Result<String> {
        debug_assert!(path.starts_with("/proc/") || path.starts_with("/sys/"));
        self.host.read(path)
    }

    pub fn parse<T>(&self, path: &str, parse: fn(&str) -> Option<T>) -> Result<T, NoResult> {
        let text = (self.read_kernel_file(path)).map_err(|error| cannot_read(path, &error))?;
        parse(&text).ok_or_else(|| cannot_read(path, &"it has an unknown format"))
    }

    pub fn read_number(&self, path: &str) -> Result<u64, NoResult> {
        self.parse(path, |text| text.trim().parse().ok())
    }

    pub fn uptime(&self) -> Option<Duration> {
        self.host.uptime()
    }

    pub fn require_hosts_network(&self) -> Result<(), network::OutsideHostNetwork> {
        network::require_hosts_namespace(&self.host)
    }

    pub async fn get(&self, url: &Uri, max_body: usize) -> Result<Response<Bytes>, Failure> {
        host::http::get(
            &self.host,
            url,
            &HeaderMap::new(),
            self.answer_timeout,
            max_body,
        )
        .await
    }

    /// Whether any check has noted `mark` in this boot, also before a reload or a restart.
    pub fn has_seen(&self, mark: &str) -> bool {
        self.host.has_seen(mark)
    }

    pub fn note_seen(&mut self, mark: &str) {
        if self.host.note_seen(mark) {
            self.newly_seen.push(mark.to_owned());
        }
    }

    pub fn note_kubelet_health(&self, is_healthy: bool) {
        self.host.note_kubelet_health(is_healthy);
    }

    pub fn cluster(&self) -> watch::Ref<'_, ClusterView> {
        self.cluster.borrow()
    }

    /// Ends once the cluster is as `holds` asks. For a check's `woken`.
    pub async fn cluster_until(&mut self, holds: impl FnMut(&ClusterView) -> bool) {
        if self.cluster.wait_for(holds).await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}

pub fn cannot_read(what: &str, cause: &dyn std::fmt::Display) -> NoResult {
    NoResult::CannotCheck(format!("cannot read {what}: {cause}"))
}
