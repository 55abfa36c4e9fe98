//! Which pods the node has, and from where.
//!
//! [`Pods`] only decides. What reads files and URLs for it is in `sources`.

#[cfg(test)]
mod fixture;
mod inventory;
pub mod manifest;
mod merge;
mod mirrors;
mod placement;
mod reasons;
mod slim;
pub mod sources;
#[cfg(test)]
mod tests;
mod views;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use self::{
    inventory::Inventory,
    merge::{Op, Operations, Table},
    mirrors::{Mirrors, Sides},
    placement::{Departed, uid_on_node},
    reasons::Problem,
    views::Change,
};
pub use self::{
    mirrors::MirrorMemory,
    placement::Placement,
    reasons::fragment,
    slim::{Undecodable, decode},
    views::SourceStats,
};
use crate::model::{
    cluster_view::ApiPods,
    finding::{ContainerRef, Finding, Verdict},
    pod::{Pod, PodInput, PodSources},
    time::Now,
};

const MAX_CHANGES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Source {
    File,
    Http,
    Api,
}

impl Source {
    const ALL: [Self; 3] = [Self::File, Self::Http, Self::Api];

    fn name(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::Http => "http",
            Self::Api => "api",
        }
    }
}

/// How the `api` source stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Watch {
    #[default]
    Off,
    Starting,
    Up,
    Down,
}

impl Watch {
    fn followed(self) -> bool {
        self != Self::Off
    }

    fn error(self) -> Option<String> {
        (self == Self::Down).then(|| "the watch is down".to_owned())
    }
}

/// The pods of every source, and the problems of the static ones.
#[derive(Debug, Default)]
pub struct Pods {
    follows_static: bool,
    watch: Watch,
    /// By [`Source`].
    tables: [Table; 3],
    /// By [`Source`] and [`Op`].
    counts: [[u64; 5]; 3],
    /// The UIDs of listed pods of which nothing is known.
    undecoded: Vec<String>,
    changes: VecDeque<Change>,
    departed: Departed,
    inventory: Inventory,
    mirrors: Mirrors,
    /// The kubelet's health at the last review, unless something that it looks at has changed.
    reviewed_with: Option<bool>,
    findings: Vec<Finding>,
}

impl Pods {
    pub fn with_memory(memory: MirrorMemory) -> Self {
        let mut pods = Self::default();
        pods.mirrors.memory = memory;
        pods
    }

    /// The rule that has no result while the manifest URL's first answer is still to come.
    pub fn awaited_rule(&self) -> Option<String> {
        self.inventory.awaits_url().then(|| Problem::Refused.id())
    }

    pub fn memory(&self) -> &MirrorMemory {
        &self.mirrors.memory
    }

    /// Call at start and on each reload. The next review then gives its result afresh.
    pub fn configure(&mut self, sources: &PodSources, now: Now) {
        self.follows_static = sources.static_pods;
        if !sources.static_pods {
            self.inventory = Inventory::default();
            self.close(Source::File, now);
            self.close(Source::Http, now);
        }
        if !sources.api {
            self.watch = Watch::Off;
            self.close(Source::Api, now);
        } else if self.watch == Watch::Off {
            self.watch = Watch::Starting;
        }
        self.reviewed_with = None;
        self.findings.clear();
    }

    pub fn step(&mut self, input: PodInput, now: Now) {
        let followed = match input {
            PodInput::Scanned(_) | PodInput::Fetched(_) => self.follows_static,
            _ => self.watch.followed(),
        };
        // An input can still be queued when a reload turns its source off.
        if !followed {
            return;
        }
        let api = &mut self.tables[Source::Api as usize];
        match input {
            PodInput::ApiChanged(pod) => {
                self.undecoded.retain(|uid| *uid != pod.uid);
                let operations = api.put(pod.into());
                self.record(Source::Api, operations, now);
            }
            PodInput::ApiGone { uid } => {
                let operations = api.remove(&uid);
                self.undecoded.retain(|unknown| *unknown != uid);
                self.reviewed_with = None;
                self.record(Source::Api, operations, now);
            }
            PodInput::ApiListed {
                pods,
                mut undecodable,
            } => {
                let mut snapshot: Vec<_> = pods.into_iter().map(Arc::new).collect();
                snapshot.extend(undecodable.iter().filter_map(|uid| api.get(uid).cloned()));
                undecodable.retain(|uid| api.get(uid).is_none());
                (self.watch, self.undecoded) = (Watch::Up, undecodable);
                self.follow(Source::Api, Some(snapshot), now);
            }
            PodInput::ApiLost => (self.watch, self.reviewed_with) = (Watch::Down, None),
            PodInput::Scanned(scan) => {
                if !scan.url_named {
                    self.close(Source::Http, now);
                }
                let snapshot = self.inventory.scanned(scan);
                self.follow(Source::File, snapshot, now);
            }
            PodInput::Fetched(fetch) => {
                let snapshot = self.inventory.fetched(fetch);
                self.follow(Source::Http, snapshot, now);
            }
        }
    }

    /// The static pod rules' findings, if they differ from the last ones.
    ///
    /// For each rule that it names it is the whole truth. A rule that cannot be judged yet is left
    /// out, and keeps its last result.
    pub fn review(&mut self, kubelet_healthy: bool, now: Now) -> Option<Vec<Finding>> {
        self.departed.expire(now.uptime);
        let due = self.next_deadline().is_some_and(|at| at <= now.uptime);
        if self.reviewed_with.replace(kubelet_healthy) == Some(kubelet_healthy) && !due {
            return None;
        }
        let findings = self.judge(kubelet_healthy, now.uptime);
        (findings != self.findings).then(|| {
            self.findings.clone_from(&findings);
            findings
        })
    }

    /// The uptime at which a review may find something new without any input.
    pub fn next_deadline(&self) -> Option<Duration> {
        self.mirrors.next_deadline()
    }

    /// The API's pods, unless they are not listed yet or may be out of date.
    pub fn api(&self) -> Option<impl Iterator<Item = &Pod>> {
        (self.watch == Watch::Up).then(|| self.table(Source::Api).pods())
    }

    /// Changes whenever [`Self::for_checks`] does.
    pub fn api_version(&self) -> u64 {
        self.counts[Source::Api as usize].iter().sum::<u64>() << 2 | self.watch as u64
    }

    pub fn for_checks(&self) -> ApiPods {
        match self.watch {
            Watch::Off => ApiPods::NotFollowed,
            Watch::Starting => ApiPods::Awaited,
            Watch::Down => ApiPods::WatchIsDown,
            Watch::Up => ApiPods::Listed(self.table(Source::Api).shared().cloned().collect()),
        }
    }

    pub fn locate(&self, container: &ContainerRef) -> Option<Placement> {
        let (uid, id) = (&*container.pod_uid, container.container_id.as_deref());
        let stored = |source| self.table(source).get(uid).map(Arc::as_ref);
        let place = |pod: &Pod| Placement::of(pod).in_container(&pod.containers, id);
        let mirrors = || (self.table(Source::Api).pods()).filter(|pod| uid_on_node(pod) == uid);
        stored(Source::Api)
            .or_else(|| mirrors().find(|pod| self.memory().has_seen(pod)))
            .map(place)
            .or_else(|| self.departed.locate(uid, id))
            // Last, since a tenant's pod can claim any UID in its annotation.
            .or_else(|| mirrors().next().map(place))
            // A manifest that gives its own UID needs no mirror.
            .or_else(|| stored(Source::File).or(stored(Source::Http)).map(place))
    }

    fn judge(&mut self, kubelet_healthy: bool, now: Duration) -> Vec<Finding> {
        let not_applicable = |problem: Problem| problem.finding(Verdict::NotApplicable, "");
        let inventory = &mut self.inventory;
        if inventory.seen() && !(inventory.path_named() && self.watch.followed()) {
            self.mirrors = Mirrors::default();
        }
        (self.mirrors.memory).see(&self.tables[Source::File as usize]);
        if !self.follows_static || !inventory.in_use() {
            return Problem::all().map(not_applicable).collect();
        }
        if !inventory.seen() {
            return Vec::new();
        }
        let [files, http, api] = &self.tables;
        let mut findings = inventory.findings();
        findings.extend(match self.watch {
            _ if !inventory.path_named() => Problem::OF_MIRRORS.map(not_applicable).into(),
            Watch::Off => Problem::OF_MIRRORS.map(not_applicable).into(),
            Watch::Starting | Watch::Down => self.mirrors.without_api(files, now),
            Watch::Up => {
                let sides = Sides {
                    files,
                    http,
                    api,
                    files_complete: inventory.complete(),
                    api_complete: self.undecoded.is_empty(),
                };
                self.mirrors.compare(&sides, kubelet_healthy, now)
            }
        });
        findings
    }

    fn table(&self, source: Source) -> &Table {
        &self.tables[source as usize]
    }

    fn follow(&mut self, source: Source, snapshot: Option<Vec<Arc<Pod>>>, now: Now) {
        self.reviewed_with = None;
        if let Some(snapshot) = snapshot {
            let operations = self.tables[source as usize].replace(&snapshot);
            self.record(source, operations, now);
        }
    }

    fn close(&mut self, source: Source, now: Now) {
        let operations = self.tables[source as usize].close();
        self.record(source, operations, now);
    }

    fn record(&mut self, source: Source, operations: Operations, now: Now) {
        for (op, pod) in operations {
            self.counts[source as usize][op as usize] += 1;
            if pod.mirror.is_some() {
                self.reviewed_with = None;
            }
            if op == Op::Remove && pod.manifest.as_ref().is_none_or(|from| from.gives_uid) {
                self.departed.remember(&pod, now.uptime);
            }
            if self.changes.len() == MAX_CHANGES {
                self.changes.pop_front();
            }
            self.changes.push_back(Change {
                time: now.wall,
                source: source.name(),
                op: op.name(),
                namespace: pod.namespace.clone(),
                name: pod.name.clone(),
                uid: pod.uid.clone(),
            });
        }
    }
}
