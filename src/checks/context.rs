//! How a check looks at the node and the cluster. Nothing here can hang the agent's one thread.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::join_all;
use http::{HeaderMap, Response, Uri};
use tokio::sync::watch;

use super::unit_journal::UnitJournal;
use crate::{
    host::{
        self, Failure, Host,
        detached::Detached,
        facts::{self, NodeFacts},
        network,
    },
    model::{cluster_view::ClusterView, input::Timing},
    plugins::Plugins,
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

/// What all checks have in common.
#[derive(Clone)]
pub struct Shared {
    pub host: Host,
    node_name: Arc<str>,
    cluster: watch::Receiver<ClusterView>,
    unit_journal: Arc<Mutex<Weak<UnitJournal>>>,
    plugins: Plugins,
}

impl Shared {
    pub fn new(
        host: &Host,
        node_name: &str,
        cluster: watch::Receiver<ClusterView>,
        plugins: &Plugins,
    ) -> Self {
        Self {
            host: host.clone(),
            node_name: node_name.into(),
            cluster,
            unit_journal: Arc::default(),
            plugins: plugins.clone(),
        }
    }
}

pub struct CheckContext {
    shared: Shared,
    interval: Duration,
    /// Whether there will be no second run, so that nothing can be given time to pass.
    pub is_one_look: bool,
    /// Of the present run.
    pub timing: Timing,
    unit_journal: Option<Arc<UnitJournal>>,
    /// For one blocking read. A slower one is Unknown.
    pub read_timeout: Duration,
    /// For a daemon's answer. A slower one has failed.
    pub answer_timeout: Duration,
    /// By what they read, so that one hung mount holds up no other.
    calls: BTreeMap<String, Detached>,
    /// The marks that the state file has yet to gain or lose.
    pub(super) changed_marks: BTreeMap<String, bool>,
}

impl CheckContext {
    pub fn new(shared: Shared, interval: Duration) -> Self {
        Self {
            shared,
            interval,
            is_one_look: false,
            timing: Timing::Scheduled,
            unit_journal: None,
            read_timeout: TIMEOUT,
            answer_timeout: TIMEOUT,
            calls: BTreeMap::new(),
            changed_marks: BTreeMap::new(),
        }
    }

    /// For the one call on `what` that may run at a time.
    pub fn detached(&mut self, what: &str) -> &mut Detached {
        self.calls.retain(|_, call| call.is_running());
        (self.calls.entry(what.to_owned())).or_insert_with(|| Detached::sharing(&self.shared.host))
    }

    /// Runs `look` on a thread of its own. While it hangs, `what` is not read a second time.
    pub async fn blocking<T: Send + 'static>(
        &mut self,
        what: &str,
        look: impl FnOnce(&Host) -> T + Send + 'static,
    ) -> Result<T, NoResult> {
        let (host, timeout) = (self.shared.host.clone(), self.read_timeout);
        let seen = self.detached(what).run(timeout, move || look(&host)).await;
        seen.map_err(|error| cannot_read(what, &error))
    }

    /// As [`Self::blocking`], for several things at the same time.
    pub async fn blocking_each<T: Send + 'static>(
        &mut self,
        looks: Vec<(String, impl FnOnce(&Host) -> T + Send + 'static)>,
    ) -> Vec<io::Result<T>> {
        self.calls.retain(|_, call| call.is_running());
        let started = looks.into_iter().map(|(what, look)| {
            let host = self.shared.host.clone();
            let call = (self.calls.entry(what)).or_insert_with(|| Detached::sharing(&host));
            call.run(self.read_timeout, move || look(&host))
        });
        join_all(started).await
    }

    /// As [`Self::facts`], but those of a few runs ago will do.
    pub async fn recent_facts(&mut self) -> Result<Arc<NodeFacts>, NoResult> {
        let max_age = self.interval.saturating_mul(7).min(facts::MAX_AGE);
        match self.shared.host.facts_newer_than(max_age) {
            Some(facts) => Ok(facts),
            None => self.facts().await,
        }
    }

    /// The one reader of systemd's entries. It lasts as long as a check that has asked for it.
    pub fn unit_journal(&mut self) -> Arc<UnitJournal> {
        let share = || {
            let mut shared = host::lock(&self.shared.unit_journal);
            let journal = shared.upgrade();
            let journal = journal.unwrap_or_else(|| Arc::new(UnitJournal::new(&self.shared.host)));
            *shared = Arc::downgrade(&journal);
            journal
        };
        self.unit_journal.get_or_insert_with(share).clone()
    }

    /// For reads of `/proc` and `/sys` that cannot hang, and for work on another thread.
    pub fn host(&self) -> &Host {
        &self.shared.host
    }

    /// The only way to run a program.
    pub fn plugins(&self) -> &Plugins {
        &self.shared.plugins
    }

    pub fn node_name(&self) -> &str {
        &self.shared.node_name
    }

    /// The node's kubelet and folders as they are now, or as last known while its disks hang.
    pub async fn facts(&mut self) -> Result<Arc<NodeFacts>, NoResult> {
        let fresh = self.blocking("the kubelet's config", Host::facts).await;
        fresh.or_else(|error| self.shared.host.last_facts().ok_or(error))
    }

    /// Reads a file in `/proc` or `/sys`, which cannot hang.
    pub fn read_kernel_file(&self, path: &str) -> io::Result<String> {
        debug_assert!(path.starts_with("/proc/") || path.starts_with("/sys/"));
        self.shared.host.read(path)
    }

    pub fn parse<T>(&self, path: &str, parse: fn(&str) -> Option<T>) -> Result<T, NoResult> {
        let text = (self.read_kernel_file(path)).map_err(|error| cannot_read(path, &error))?;
        parse(&text).ok_or_else(|| malformed(path))
    }

    pub fn read_number(&self, path: &str) -> Result<u64, NoResult> {
        self.parse(path, |text| text.trim().parse().ok())
    }

    pub fn uptime(&self) -> Option<Duration> {
        self.shared.host.uptime()
    }

    pub fn require_hosts_network(&self) -> Result<(), network::OutsideHostNetwork> {
        network::require_hosts_namespace(&self.shared.host)
    }

    pub async fn get(&self, url: &Uri, max_body: usize) -> Result<Response<Bytes>, Failure> {
        host::http::get(
            &self.shared.host,
            url,
            &HeaderMap::new(),
            self.answer_timeout,
            max_body,
        )
        .await
    }

    /// Whether any check has noted `mark` in this boot, also before a reload or a restart.
    pub fn has_seen(&self, mark: &str) -> bool {
        self.shared.host.has_seen(mark)
    }

    pub fn note_seen(&mut self, mark: &str) {
        if self.shared.host.note_seen(mark) {
            self.changed_marks.insert(mark.to_owned(), true);
        }
    }

    /// What [`Self::remember`] was last given in this boot, in order.
    pub fn remembered(&self, topic: &str) -> Vec<String> {
        self.shared.host.seen_below(&format!("{topic}/"))
    }

    pub fn remember(&mut self, topic: &str, values: &[String]) {
        for old in (self.remembered(topic).iter()).filter(|old| !values.contains(old)) {
            let mark = format!("{topic}/{old}");
            self.shared.host.forget_seen(&mark);
            self.changed_marks.insert(mark, false);
        }
        for value in values {
            self.note_seen(&format!("{topic}/{value}"));
        }
    }

    pub fn note_kubelet_health(&self, is_healthy: bool) {
        self.shared.host.note_kubelet_health(is_healthy);
    }

    pub fn cluster(&self) -> watch::Ref<'_, ClusterView> {
        self.shared.cluster.borrow()
    }

    /// Ends once the cluster is as `holds` asks. For a check's `woken`.
    pub async fn cluster_until(&mut self, holds: impl FnMut(&ClusterView) -> bool) {
        if self.shared.cluster.wait_for(holds).await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}

/// One of a device's attributes. Nothing if it has none of that name, or has just gone.
pub fn attribute(host: &Host, path: &str) -> Result<Option<String>, NoResult> {
    match host.read(path) {
        Ok(text) => Ok(Some(text.trim().to_owned())),
        Err(error) if host::is_absent(&error) => Ok(None),
        Err(error) => Err(cannot_read(path, &error)),
    }
}

/// The names in a folder of `/sys` or `/proc`, in order. One that does not exist has none.
pub fn entries(host: &Host, folder: &str) -> Result<Vec<String>, NoResult> {
    host.list(folder)
        .map_err(|error| cannot_read(folder, &error))
}

pub fn cannot_read(what: &str, cause: &dyn std::fmt::Display) -> NoResult {
    NoResult::CannotCheck(format!("cannot read {what}: {cause}"))
}

pub fn malformed(path: &str) -> NoResult {
    cannot_read(path, &"it has an unknown format")
}
