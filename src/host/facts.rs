//! The one cached view of the node. It outlives reloads and a stopped kubelet.

use std::{path::PathBuf, sync::Arc, time::Duration};

use super::{Host, kubelet::Kubelet, lock};

/// The mark of a kubelet that has answered on its health port.
pub const KUBELET_ANSWERED: &str = "kubelet";
/// A little over the interval of the `restarts` check, whose search for the kubelet then serves all others.
pub const MAX_AGE: Duration = Duration::from_secs(70);

#[derive(Debug, PartialEq, Eq)]
pub struct NodeFacts {
    pub kubelet: Kubelet,
    /// Where the root, the kubelet's and the runtime's folders lead, through any symlinks.
    pub own_dirs: Vec<PathBuf>,
    /// The uptime of the look.
    pub time: Duration,
}

impl Host {
    /// Looks at the node anew. It blocks, and can hang on a dead mount.
    pub fn facts(&self) -> Arc<NodeFacts> {
        let found = Kubelet::discover(self);
        let kubelet = match self.last_facts() {
            // Keep the last setup: a stopped kubelet has no command line to read.
            Some(last) if last.kubelet.running && !found.running => last.kubelet.clone(),
            // A kubelet that has worked stays expected when its files go.
            Some(last) if !found.configured && self.has_seen(KUBELET_ANSWERED) => {
                last.kubelet.clone()
            }
            _ => found,
        };
        let own_dirs = kubelet
            .own_dirs()
            .iter()
            .map(|dir| self.real_path(dir))
            .collect();
        let facts = Arc::new(NodeFacts {
            kubelet,
            own_dirs,
            time: super::uptime(),
        });
        let mut last = lock(&self.cache.facts);
        // A slow look that began before the kubelet did must not undo a later one.
        if facts.kubelet.running || !last.as_ref().is_some_and(|last| last.kubelet.running) {
            *last = Some(facts.clone());
        }
        facts
    }

    /// As [`Self::facts`], but while the kubelet is healthy, those of the last minute will do.
    pub fn facts_unless_settled(&self) -> Arc<NodeFacts> {
        let is_healthy = lock(&self.cache.kubelet_search).is_healthy;
        let recent = self.facts_newer_than(MAX_AGE).filter(|_| is_healthy);
        recent.unwrap_or_else(|| self.facts())
    }

    /// Never blocks.
    pub fn facts_newer_than(&self, age: Duration) -> Option<Arc<NodeFacts>> {
        self.last_facts()
            .filter(|last| super::uptime() < last.time + age)
    }

    /// Never blocks.
    pub fn last_facts(&self) -> Option<Arc<NodeFacts>> {
        lock(&self.cache.facts).clone()
    }

    pub fn note_kubelet_health(&self, is_healthy: bool) {
        lock(&self.cache.kubelet_search).is_healthy = is_healthy;
    }

    pub fn has_seen(&self, mark: &str) -> bool {
        lock(&self.cache.seen_this_boot).contains(mark)
    }

    /// Returns whether the mark is new.
    pub fn note_seen(&self, mark: &str) -> bool {
        !self.has_seen(mark) && lock(&self.cache.seen_this_boot).insert(mark.to_owned())
    }

    pub fn forget_seen(&self, mark: &str) {
        lock(&self.cache.seen_this_boot).remove(mark);
    }

    /// What follows `prefix` in each mark that has it.
    pub fn seen_below(&self, prefix: &str) -> Vec<String> {
        let marks = lock(&self.cache.seen_this_boot);
        let rests = marks.iter().filter_map(|mark| mark.strip_prefix(prefix));
        rests.map(str::to_owned).collect()
    }
}
