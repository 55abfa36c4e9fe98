//! The tracked pods as routes and metrics show them.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Pods,
    merge::{Op, full_name},
    placement::workload,
    progress::{Health, Progress},
};
use crate::{
    history::pods::PodRow,
    model::{
        histogram::Histogram,
        pod::{Pod, Source},
        rollout::RolloutKind,
        text::one_line,
        time::Now,
    },
};

const REMOVED_SHOWN: Duration = Duration::from_hours(24);
const MAX_WARNINGS: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct SourceStats {
    pub source: &'static str,
    /// Whether it has given a snapshot.
    pub ready: bool,
    pub pods: usize,
    /// How many of each since the agent started.
    pub operations: [(&'static str, u64); 5],
    /// From a pod's first sight until it was Ready.
    pub ready_times: Histogram,
    /// Why the source cannot be followed just now.
    pub error: Option<String>,
}

impl SourceStats {
    /// Whether its pods are those of this moment.
    pub fn is_up(&self) -> bool {
        self.ready && self.error.is_none()
    }
}

/// Serializes as `/pods/static` shows it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StaticRow {
    pub source: Source,
    pub namespace: String,
    pub name: String,
    /// The name in the manifest.
    pub pod: String,
    pub file: Option<String>,
    pub images: Vec<String>,
    pub changed: Timestamp,
    pub taken: Option<Timestamp>,
    pub ready: Option<Timestamp>,
    pub state: String,
    /// Why it is in that state.
    pub reason: Option<String>,
    pub change: String,
    /// How long an edit can take to show here.
    pub lag_seconds: u64,
}

impl StaticRow {
    pub const READY: &str = "ready";
}

pub fn row_of(source: Source, pod: &Pod) -> PodRow {
    let exit = pod.exit.as_deref();
    PodRow {
        source,
        namespace: pod.namespace.clone(),
        name: pod.name.clone(),
        uid: pod.uid.clone(),
        workload: workload(pod),
        phase: pod.phase.clone(),
        ready: pod.ready,
        file: pod.file().map(str::to_owned),
        images: pod.images.iter().map(|it| it.name.to_string()).collect(),
        started: pod.started,
        ended: exit.and_then(|it| it.time),
        exit_reason: exit.map(|it| it.reason.clone()),
        exit_code: exit.and_then(|it| it.code),
    }
}

impl Pods {
    /// The body of `/pods`, by source, namespace and name.
    pub fn list(&self) -> Vec<PodRow> {
        let mut rows = Vec::new();
        for source in Source::ALL {
            let mut pods: Vec<_> = self.table(source).pods().collect();
            pods.sort_unstable_by_key(|pod| full_name(pod));
            rows.extend(pods.into_iter().map(|pod| row_of(source, pod)));
        }
        rows
    }

    /// The body of `/pods/static`, by namespace and name.
    pub fn list_static(&self, now: Now) -> Vec<StaticRow> {
        let is_shown = |Progress { rollout, .. }: &&Progress| {
            self.table(rollout.source).ready()
                && (rollout.kind != RolloutKind::Removed
                    || rollout.changed >= now.ago(REMOVED_SHOWN))
        };
        let row = |progress: &Progress| {
            let (rollout, (state, reason)) = (&progress.rollout, self.state_of(progress));
            let suffix = format!("-{}", self.node_name);
            StaticRow {
                source: rollout.source,
                namespace: rollout.namespace.clone(),
                name: rollout.name.clone(),
                pod: rollout
                    .name
                    .strip_suffix(&suffix)
                    .unwrap_or(&rollout.name)
                    .to_owned(),
                file: rollout.file.clone(),
                images: rollout
                    .images
                    .iter()
                    .map(|it| it.name.to_string())
                    .collect(),
                changed: rollout.changed,
                taken: rollout.taken,
                ready: rollout.ready,
                state: state.to_owned(),
                reason: reason.as_deref().map(one_line),
                change: rollout.change.clone(),
                lag_seconds: match rollout.source {
                    Source::File if self.inventory.is_watched => 1,
                    Source::File => 6,
                    _ => 21,
                },
            }
        };
        self.rollouts.values().filter(is_shown).map(row).collect()
    }

    fn state_of(
        &self,
        Progress {
            rollout,
            pod,
            health,
            ..
        }: &Progress,
    ) -> (&'static str, Option<String>) {
        let error = match &rollout.file {
            Some(file) if self.inventory.is_refused(file) => return ("refused", None),
            Some(_) => self.inventory.file_error(),
            None => self.inventory.url_error(),
        };
        let hidden = pod
            .as_ref()
            .and_then(|pod| self.inventory.hidden_version_of(pod));
        match (health, hidden) {
            _ if error.is_some() => ("unknown", error),
            _ if self.inventory.is_unsettled() => {
                ("unknown", Some("a manifest is being written".to_owned()))
            }
            _ if pod.is_none() => ("removed", None),
            (_, Some(hidden)) => (
                "shadowed",
                Some(format!("the kubelet does not run {hidden}, which differs")),
            ),
            (Health::Unknown, _) => (
                "unknown",
                Some("neither the API server nor the runtime answers".to_owned()),
            ),
            (Health::Written, _) => ("written", None),
            (Health::NotStarted, _) if rollout.is_under_way() && rollout.taken.is_none() => {
                ("written", None)
            }
            (Health::NotStarted, _) => ("NotReady", Some("no sandbox".to_owned())),
            (Health::NotReady(trouble), _) => {
                ("NotReady", trouble.as_ref().map(|it| it.reason.clone()))
            }
            (Health::Ready, _) => (StaticRow::READY, None),
            (Health::Completed, _) => ("completed", None),
        }
    }

    /// What the kubelet ignores in the manifests, each after the file's path on the node.
    pub fn warnings(&self) -> Vec<String> {
        let pods = [Source::File, Source::Http]
            .into_iter()
            .flat_map(|it| self.table(it).pods());
        let all = pods.flat_map(|pod| {
            let place = pod.file().map_or("the manifest URL".to_owned(), |it| {
                self.inventory.path_of(it)
            });
            pod.warnings()
                .iter()
                .map(move |it| one_line(&format!("{place}: {it}")))
        });
        all.take(MAX_WARNINGS).collect()
    }

    /// One entry for each source that is followed.
    pub fn stats(&self) -> Vec<SourceStats> {
        let stats = |source: Source| {
            let (followed, error) = match source {
                Source::File => (self.sources.static_pods, self.inventory.file_error()),
                Source::Http => (self.inventory.url_named(), self.inventory.url_error()),
                Source::Api => (self.watch.followed(), self.watch.error()),
            };
            followed.then(|| SourceStats {
                source: source.name(),
                ready: self.table(source).ready(),
                pods: self.table(source).pods().len(),
                operations: Op::ALL
                    .map(|op| (op.name(), self.counts[source as usize][op as usize])),
                ready_times: self.ready_times[source as usize],
                error: error.as_deref().map(one_line),
            })
        };
        Source::ALL.into_iter().filter_map(stats).collect()
    }
}
