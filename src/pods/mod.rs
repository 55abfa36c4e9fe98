//! Which pods the node has, and from where.
//!
//! [`Pods`] only decides. What reads files and URLs for it is in `sources`.

pub mod canonical;
mod faults;
#[cfg(test)]
mod fixture;
mod inventory;
pub mod manifest;
mod merge;
mod mirrors;
mod operations;
mod outline;
mod placement;
mod progress;
mod reasons;
mod rollouts;
mod slim;
pub mod sources;
mod suspects;
#[cfg(test)]
mod tests;
mod views;

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use self::{
    faults::Outage,
    inventory::Inventory,
    merge::Table,
    placement::{Departed, uid_on_node},
    reasons::Problem,
    rollouts::Rollouts,
    suspects::Suspects,
};
use crate::{
    history::pods::Line,
    model::{
        cluster_view::ApiPods,
        event::Notice,
        finding::{ContainerRef, Finding},
        histogram::Histogram,
        plan::Probe,
        pod::{Listing, Pod, PodInput, PodSources, Source},
        sandbox::Sandbox,
        time::Now,
    },
};

pub use self::{
    mirrors::MirrorMemory,
    placement::Placement,
    reasons::{ROLLOUT_EVENTS, fragment, rule_id},
    slim::{Undecodable, decode},
    views::{SourceStats, StaticRow},
};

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
    /// In lower case, as a static pod's name ends in it.
    node_name: String,
    sources: PodSources,
    watch: Watch,
    outage: Outage,
    /// These four are by [`Source`].
    tables: [Table; 3],
    /// Whether the record has had a whole snapshot. Until then nothing is a change.
    is_listed: [bool; 3],
    counts: [[u64; 5]; 3],
    ready_times: [Histogram; 3],
    api_changes: u64,
    /// The UIDs of listed pods of which nothing is known.
    undecoded: Vec<String>,
    /// By UID, the uptime at which each pod that has not been Ready came.
    first_sights: BTreeMap<String, Duration>,
    departed: Departed,
    inventory: Inventory,
    memory: MirrorMemory,
    rollouts: Rollouts,
    /// By `namespace/name`. Absent while the runtime is not asked, or does not answer.
    sandboxes: Option<BTreeMap<String, Sandbox>>,
    /// The uptime at which it last answered, or failed to.
    runtime_asked: Option<Duration>,
    pub probe: Option<Probe>,
    suspects: Suspects,
    /// What was known of the kubelet at the last review, unless something that it looks at has changed.
    #[expect(
        clippy::option_option,
        reason = "it is any value of the review's argument"
    )]
    reviewed_with: Option<Option<bool>>,
    findings: Vec<Finding>,
    lines: Vec<(Source, Line)>,
    notices: Vec<Notice>,
}

impl Pods {
    pub fn new(node_name: &str, memory: MirrorMemory) -> Self {
        Self {
            node_name: node_name.to_lowercase(),
            memory,
            ..Self::default()
        }
    }

    /// The rule that has no result while the manifest URL's first answer is still to come.
    pub fn awaited_rule(&self) -> Option<String> {
        self.inventory.awaits_url().then(|| Problem::Refused.id())
    }

    pub fn memory(&self) -> &MirrorMemory {
        &self.memory
    }

    /// The events of rollouts.
    pub fn take_notices(&mut self) -> Vec<Notice> {
        mem::take(&mut self.notices)
    }

    /// Call at start and on each reload. The next review then gives its result afresh.
    pub fn configure(&mut self, sources: &PodSources, now: Now) {
        self.sources.clone_from(sources);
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
            PodInput::Scanned(_) | PodInput::Fetched(_) => self.sources.static_pods,
            PodInput::Sandboxes(_) => self.probe.is_some(),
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
                // A first scan that hangs does not know of the URL yet.
                let is_known = self.table(Source::Http).ready()
                    || !matches!(scan.listing, Listing::Unreadable(_));
                if !scan.url_named && is_known {
                    self.close(Source::Http, now);
                }
                let snapshot = self.inventory.scanned(scan);
                self.follow(Source::File, snapshot, now);
            }
            PodInput::Fetched(fetch) => {
                let snapshot = self.inventory.fetched(fetch);
                self.follow(Source::Http, snapshot, now);
            }
            PodInput::Sandboxes(found) => {
                self.sandboxes =
                    found.map(|all| all.into_iter().map(|it| (it.key.clone(), it)).collect());
                (self.runtime_asked, self.reviewed_with) = (Some(now.uptime), None);
            }
        }
    }

    /// The static pod rules' findings, if they differ from the last ones.
    ///
    /// For each rule that it names it is the whole truth. A rule that cannot be judged yet is left
    /// out, and keeps its last result. `kubelet_healthy` is absent where nothing tells.
    pub fn review(&mut self, kubelet_healthy: Option<bool>, now: Now) -> Option<Vec<Finding>> {
        self.departed.expire(now.uptime);
        let due = self.next_deadline().is_some_and(|at| at <= now.uptime);
        if self.reviewed_with.replace(kubelet_healthy) == Some(kubelet_healthy) && !due {
            return None;
        }
        self.memory.see(&self.tables[Source::File as usize]);
        self.follow_rollouts(kubelet_healthy != Some(false), now);
        self.plan_runtime_probe(now);
        for source in Source::ALL {
            let is_whole = self.table(source).ready()
                && (source != Source::File || self.inventory.has_read_all());
            if is_whole && !mem::replace(&mut self.is_listed[source as usize], true) {
                self.lines.push((source, Line::Listed));
            }
        }
        let findings = self.judge(kubelet_healthy, now.uptime);
        (findings != self.findings).then(|| {
            self.findings.clone_from(&findings);
            findings
        })
    }

    /// The uptime at which a review may find something new without any input.
    pub fn next_deadline(&self) -> Option<Duration> {
        let outage = if let Outage::ShortUntil(end) = self.outage {
            Some(end)
        } else {
            None
        };
        [
            outage,
            self.suspects.next_deadline(),
            self.next_rollout_deadline(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// The API's pods, unless they are not listed yet or may be out of date.
    pub fn api(&self) -> Option<impl Iterator<Item = &Pod>> {
        (self.watch == Watch::Up).then(|| self.table(Source::Api).pods())
    }

    /// Changes whenever [`Self::for_checks`] does.
    pub fn api_version(&self) -> u64 {
        self.api_changes << 2 | self.watch as u64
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

    fn table(&self, source: Source) -> &Table {
        &self.tables[source as usize]
    }

    fn follow(&mut self, source: Source, snapshot: Option<Vec<Arc<Pod>>>, now: Now) {
        self.reviewed_with = None;
        if let Some(snapshot) = snapshot {
            let inventory = &self.inventory;
            let is_undecided = |pod: &Pod| match pod.file() {
                Some(file) => inventory.may_hold_pod(file) && !inventory.is_refused(file),
                None => self.undecoded.contains(&pod.uid),
            };
            let operations = self.tables[source as usize].replace(&snapshot, &is_undecided);
            self.record(source, operations, now);
        }
    }

    fn close(&mut self, source: Source, now: Now) {
        let operations = self.tables[source as usize].close();
        self.record(source, operations, now);
    }
}
