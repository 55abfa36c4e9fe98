//! Turns operations into the record's lines, and the record's last snapshot back into pods.

use std::{mem, sync::Arc};

use super::{
    Pods,
    merge::{Op, Operations},
    outline::Differences,
    progress::Progress,
    views::row_of,
};
use crate::{
    history::pods::{Line, Operation, Snapshot, Stored},
    model::{
        pod::{Exit, INTENT_PARTS, Image, Manifest, Pod, Source},
        rollout::RolloutKind,
        time::Now,
    },
};

impl Pods {
    /// Call before the first input. Each source's first snapshot is then compared with its last one.
    pub fn recall(&mut self, snapshots: [Snapshot; 3], now: Now) {
        for (source, snapshot) in Source::ALL.into_iter().zip(snapshots) {
            self.is_listed[source as usize] = snapshot.is_listed;
            self.tables[source as usize].recall(snapshot.pods.into_values().map(recalled_pod));
            for (key, rollout) in snapshot.rollouts {
                if self
                    .rollouts
                    .get(&key)
                    .is_none_or(|other| other.rollout.changed <= rollout.changed)
                {
                    self.rollouts.insert(key, Progress::new(rollout));
                }
            }
        }
        // A source may have been turned off since.
        self.configure(&self.sources.clone(), now);
    }

    /// What the record is to gain.
    pub fn take_lines(&mut self) -> Vec<(Source, Line)> {
        mem::take(&mut self.lines)
    }

    pub(super) fn record(&mut self, source: Source, operations: Operations, now: Now) {
        let initial = !self.is_listed[source as usize];
        for (op, pod, before) in operations {
            self.counts[source as usize][op as usize] += u64::from(!initial);
            self.api_changes += u64::from(source == Source::Api);
            if pod.mirror.is_some() {
                self.reviewed_with = None;
            } else if source == Source::Api {
                self.time_readiness(op, &pod, initial, now);
            }
            if op == Op::Remove && pod.manifest.as_ref().is_none_or(|from| from.gives_uid) {
                self.departed.remember(&pod, now.uptime);
            }
            let (changed, change) = match (op, before) {
                (Op::Add | Op::Update, _) if source != Source::Api && !initial => {
                    self.manifest_change(&pod)
                }
                (_, before) => (
                    before
                        .map(|it| changed_parts(&it, &pod))
                        .unwrap_or_default(),
                    None,
                ),
            };
            let mut row = row_of(source, &pod);
            if op == Op::Remove {
                row.ended.get_or_insert(now.wall);
            }
            let entry = Operation {
                seq: 0,
                time: now.wall,
                op: op.name().to_owned(),
                pod: row,
                changed,
                change,
                initial,
            };
            let stored = Stored {
                follows: None,
                hashes: (pod.intent_hash, pod.status_hash, pod.part_hashes),
                entry,
            };
            self.lines.push((source, Line::Operation(stored.into())));
        }
    }

    /// The paths and the words. A pod that has only moved to another file has neither.
    fn manifest_change(&self, pod: &Pod) -> (Vec<String>, Option<String>) {
        let old = self.rollouts.get(&pod.key()).map(|it| &it.rollout);
        match old
            .zip(pod.manifest.as_ref())
            .filter(|(old, new)| old.outline.1 != new.outline.1)
        {
            Some((old, new)) => {
                let differences = Differences::between(&old.outline, &new.outline);
                let words = differences.in_words(&old.images, &pod.images, true);
                (differences.into_paths(), Some(words))
            }
            None => (
                Vec::new(),
                old.is_none_or(|it| it.kind == RolloutKind::Removed)
                    .then(|| "added".to_owned()),
            ),
        }
    }

    /// A pod that was there before us, or is Ready at first sight, began at no time that we know.
    fn time_readiness(&mut self, op: Op, pod: &Pod, initial: bool, now: Now) {
        if op == Op::Add && !(initial || pod.ready || pod.has_finished()) {
            self.first_sights.insert(pod.uid.clone(), now.uptime);
        } else if (pod.ready || op == Op::Remove)
            && let Some(seen) = self.first_sights.remove(&pod.uid).filter(|_| pod.ready)
        {
            self.ready_times[Source::Api as usize].observe(now.uptime.saturating_sub(seen));
        }
    }
}

fn changed_parts(old: &Pod, new: &Pod) -> Vec<String> {
    let images = new
        .images
        .iter()
        .zip(&old.images)
        .filter(|(new, old)| new.name != old.name);
    let path = |it: &Image| {
        let list = if it.is_init {
            "initContainers"
        } else {
            "containers"
        };
        format!("spec.{list}[{}].image", it.container)
    };
    let mut paths: Vec<_> = images.map(|(it, _)| path(it)).collect();
    let hashes = old.part_hashes.iter().zip(new.part_hashes);
    let parts = INTENT_PARTS
        .into_iter()
        .zip(hashes.map(|(old, new)| *old != new));
    let (is_new_phase, is_new_readiness) = (old.phase != new.phase, old.ready != new.ready);
    let of_status = [
        ("status.phase", is_new_phase),
        ("status.conditions", is_new_readiness),
        (
            "status",
            old.status_hash != new.status_hash && !is_new_phase && !is_new_readiness,
        ),
    ];
    let has_images = !paths.is_empty();
    let differing = parts
        .chain(of_status)
        .filter(|(path, differs)| *differs && !(has_images && *path == "spec"));
    paths.extend(differing.map(|(path, _)| path.to_owned()));
    paths
}

/// Enough of a pod to compare it with, and to tell of its removal.
fn recalled_pod(Stored { hashes, entry, .. }: Stored) -> Arc<Pod> {
    let row = entry.pod;
    let image = |name: String| Image {
        name: name.into(),
        ..Image::default()
    };
    Arc::new(Pod {
        owner: (row.workload.split_once('/'))
            .map(|(kind, name)| (kind.to_owned(), name.to_owned())),
        namespace: row.namespace,
        name: row.name,
        uid: row.uid,
        ready: row.ready,
        phase: row.phase,
        images: row.images.into_iter().map(image).collect(),
        started: row.started,
        exit: (row.exit_reason).map(|reason| {
            Box::new(Exit {
                time: row.ended,
                reason,
                code: row.exit_code,
            })
        }),
        intent_hash: hashes.0,
        status_hash: hashes.1,
        part_hashes: hashes.2,
        manifest: (row.source != Source::Api).then(|| {
            Box::new(Manifest {
                file: row.file,
                ..Manifest::default()
            })
        }),
        ..Pod::default()
    })
}
