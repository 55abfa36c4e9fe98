//! Names the pod, container and workload behind a cgroup, also shortly after the pod has gone.

use std::{collections::VecDeque, ops::Range, time::Duration};

use crate::model::{
    labels::TEMPLATE_HASH,
    pod::{Container, Pod},
};

/// The kernel's line about a pod can come after the API has dropped it.
const REMEMBER_FOR: Duration = Duration::from_mins(10);
pub const MAX_REMEMBERED: usize = 512;

/// A CronJob names each run by the minutes since 1970. A date such as 20260101 lies below these.
const CRON_MINUTES: Range<u32> = 26_000_000..100_000_000;

/// Where a task belongs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub namespace: String,
    pub name: String,
    /// The UID under which `kubectl describe pod` looks for events.
    pub event_uid: String,
    pub container: Option<String>,
    /// Such as `Deployment/web`.
    pub workload: String,
}

impl Placement {
    pub(super) fn of(pod: &Pod) -> Self {
        Self {
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            event_uid: uid_on_node(pod).to_owned(),
            container: None,
            workload: workload(pod),
        }
    }

    pub(super) fn in_container(mut self, containers: &[Container], id: Option<&str>) -> Self {
        let container = containers.iter().find(|known| Some(&*known.id) == id);
        self.container = container.map(|known| known.name.clone());
        self
    }
}

/// The UID in the pod's cgroup path.
pub fn uid_on_node(pod: &Pod) -> &str {
    (pod.mirror.as_ref()).map_or(&pod.uid, |mirror| &mirror.static_uid)
}

pub fn workload(pod: &Pod) -> String {
    let (kind, name) = match pod.owner.as_ref().map(|(kind, name)| (&**kind, &**name)) {
        Some(("ReplicaSet", name)) => (pod.labels.get(TEMPLATE_HASH))
            .and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-'))
            .map_or(("ReplicaSet", name), |stem| ("Deployment", stem)),
        Some(("Job", name)) => ("Job", without_run_time(name)),
        // The Node controls every mirror.
        None | Some(("Node", _)) => ("Pod", &*pod.name),
        Some(owner) => owner,
    };
    format!("{kind}/{name}")
}

fn without_run_time(job: &str) -> &str {
    job.rsplit_once('-')
        .filter(|(_, suffix)| suffix.parse().is_ok_and(|at| CRON_MINUTES.contains(&at)))
        .map_or(job, |(stem, _)| stem)
}

/// Removed pods, oldest first.
#[derive(Debug, Default)]
pub struct Departed(VecDeque<Departure>);

#[derive(Debug)]
struct Departure {
    at: Duration,
    placement: Placement,
    containers: Vec<Container>,
}

impl Departed {
    pub fn remember(&mut self, pod: &Pod, now: Duration) {
        if self.0.len() == MAX_REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back(Departure {
            at: now,
            placement: Placement::of(pod),
            containers: pod.containers.clone(),
        });
    }

    pub fn expire(&mut self, now: Duration) {
        let expired = self.0.partition_point(|old| old.at + REMEMBER_FOR <= now);
        self.0.drain(..expired);
    }

    pub fn locate(&self, uid: &str, container_id: Option<&str>) -> Option<Placement> {
        let found = self.0.iter().rfind(|old| old.placement.event_uid == uid)?;
        let placement = found.placement.clone();
        Some(placement.in_container(&found.containers, container_id))
    }
}
