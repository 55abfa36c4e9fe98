//! Turns one source's snapshots into the kubelet's operations.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use crate::model::pod::Pod;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Add,
    Update,
    /// The pod is to stop, and stays stored until it is removed.
    Delete,
    Remove,
    /// Only the status changed.
    Reconcile,
}

impl Op {
    pub const ALL: [Self; 5] = [
        Self::Add,
        Self::Update,
        Self::Delete,
        Self::Remove,
        Self::Reconcile,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Add => "ADD",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Remove => "REMOVE",
            Self::Reconcile => "RECONCILE",
        }
    }

    fn between(stored: Option<&Arc<Pod>>, new: &Pod) -> Option<Self> {
        let Some(stored) = stored else {
            return Some(Self::Add);
        };
        if stored.intent_hash == new.intent_hash {
            (stored.status_hash != new.status_hash).then_some(Self::Reconcile)
        } else if new.terminating {
            Some(Self::Delete)
        } else {
            Some(Self::Update)
        }
    }

    fn delivery_rank(self) -> u8 {
        match self {
            Self::Remove => 0,
            Self::Add => 1,
            Self::Update => 2,
            Self::Delete => 3,
            Self::Reconcile => 4,
        }
    }
}

/// In the order of delivery, each with the pod as it was before, if it has changed. A removal
/// carries the pod as it was last stored.
pub type Operations = Vec<(Op, Arc<Pod>, Option<Arc<Pod>>)>;

/// One source's pods, by UID.
#[derive(Debug, Default)]
pub struct Table {
    pods: BTreeMap<String, Arc<Pod>>,
    /// What the last run of the agent had, until a snapshot tells of it.
    recalled: BTreeMap<String, Arc<Pod>>,
    ready: bool,
}

impl Table {
    pub fn recall(&mut self, pods: impl Iterator<Item = Arc<Pod>>) {
        self.recalled = pods.map(|pod| (pod.uid.clone(), pod)).collect();
    }

    /// Whether a snapshot has come, even an empty one. The kubelet says so with an ADD of no pods.
    pub fn ready(&self) -> bool {
        self.ready
    }

    pub fn get(&self, uid: &str) -> Option<&Arc<Pod>> {
        self.pods.get(uid)
    }

    pub fn pods(&self) -> impl ExactSizeIterator<Item = &Pod> {
        self.pods.values().map(Arc::as_ref)
    }

    pub fn shared(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.values()
    }

    /// Follows a full snapshot. Of several pods with one name or UID, the first counts.
    ///
    /// A recalled pod that it lacks is not removed while `is_undecided`.
    pub fn replace(
        &mut self,
        snapshot: &[Arc<Pod>],
        is_undecided: &dyn Fn(&Pod) -> bool,
    ) -> Operations {
        self.ready = true;
        let mut before = mem::take(&mut self.pods);
        let mut names = BTreeSet::new();
        let mut operations = Vec::new();
        for pod in snapshot {
            if self.pods.contains_key(&pod.uid) || !names.insert(full_name(pod)) {
                continue;
            }
            let stored = before
                .remove(&pod.uid)
                .or_else(|| self.recalled.remove(&pod.uid));
            let op = Op::between(stored.as_ref(), pod);
            operations.extend(op.map(|op| (op, pod.clone(), stored)));
            self.pods.insert(pod.uid.clone(), pod.clone());
        }
        before.extend(self.recalled.extract_if(.., |_, pod| !is_undecided(pod)));
        operations.extend(before.into_values().map(|pod| (Op::Remove, pod, None)));
        operations.sort_by_key(|(op, ..)| op.delivery_rank());
        operations
    }

    /// Follows a snapshot that differs in this one pod, which takes the place of any namesake.
    pub fn put(&mut self, pod: Arc<Pod>) -> Operations {
        let stored = self
            .get(&pod.uid)
            .cloned()
            .or_else(|| self.recalled.remove(&pod.uid));
        let op = Op::between(stored.as_ref(), &pod);
        let mut operations = Vec::new();
        if op == Some(Op::Add) {
            let namesake = self.pods().find(|old| full_name(old) == full_name(&pod));
            if let Some(uid) = namesake.map(|old| old.uid.clone()) {
                operations = self.remove(&uid);
            }
        }
        operations.extend(op.map(|op| (op, pod.clone(), stored)));
        self.pods.insert(pod.uid.clone(), pod);
        operations
    }

    pub fn remove(&mut self, uid: &str) -> Operations {
        let stored = self.pods.remove(uid).or_else(|| self.recalled.remove(uid));
        Vec::from_iter(stored.map(|pod| (Op::Remove, pod, None)))
    }

    /// Removes every pod of a source that is no longer followed.
    pub fn close(&mut self) -> Operations {
        let operations = self.replace(&[], &|_| false);
        self.ready = false;
        operations
    }
}

/// What two pods of one source cannot share.
pub fn full_name(pod: &Pod) -> (&str, &str) {
    (&pod.namespace, &pod.name)
}
