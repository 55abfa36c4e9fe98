//! Follows each static pod from its manifest's change until it is Ready, and words the events on the way.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    Pods, Watch,
    outline::Differences,
    progress::{Health, Progress, Seen, Sight},
    reasons::{ADDED, CHANGED, REMOVED, ROLLED_OUT},
};
use crate::{
    history::pods::Line,
    model::{
        event::Notice,
        plan::{Probe, Task},
        pod::{Image, Pod, Source},
        rollout::{KnownUid, Rollout, RolloutKind},
        time::{Now, between, show_duration},
    },
};

/// kubeadm and editors move a manifest away and put the new one in its place within this time.
const REMOVAL_WAIT: Duration = Duration::from_secs(3);
/// For this long after a change, the runtime is asked every second.
const CLOSE_WATCH: Duration = Duration::from_mins(5);
const CALM_INTERVAL: Duration = Duration::from_secs(5);
/// While the API server would tell of a new mirror, and no pod is known to fail.
const SLOWEST_INTERVAL: Duration = Duration::from_secs(30);

pub type Rollouts = BTreeMap<String, Progress>;

fn name_images(images: &[Image]) -> String {
    let names: Vec<_> = images.iter().map(|it| &*it.name).collect();
    format!(
        "image{} {}",
        if names.len() == 1 { "" } else { "s" },
        names.join(", ")
    )
}

/// Such as `image etcd:3.6, privileged`.
pub fn describe(pod: &Pod) -> String {
    let is_privileged = pod.manifest.as_ref().is_some_and(|it| it.is_privileged);
    name_images(&pod.images) + if is_privileged { ", privileged" } else { "" }
}

impl Pods {
    /// Such as `static pod kube-system/etcd-cp1 of /etc/kubernetes/manifests/etcd.yaml`.
    pub(super) fn name_pod(&self, rollout: &Rollout) -> String {
        let place = rollout
            .file
            .as_ref()
            .map(|file| self.inventory.path_of(file));
        format!(
            "static pod {} of {}",
            rollout.key(),
            place.as_deref().unwrap_or("the manifest URL")
        )
    }

    pub(super) fn follow_rollouts(&mut self, may_kubelet_work: bool, now: Now) {
        let mut rollouts = std::mem::take(&mut self.rollouts);
        let mut present: BTreeMap<_, _> = ([Source::Http, Source::File].into_iter())
            .flat_map(|source| {
                self.table(source)
                    .shared()
                    .map(move |pod| (pod.key(), (source, pod.clone())))
            })
            .collect();
        for key in present.keys() {
            rollouts.entry(key.clone()).or_default();
        }
        let api = std::mem::take(&mut self.tables[Source::Api as usize]);
        let mirrors = Self::mirrors(&api);
        for (key, progress) in &mut rollouts {
            let before = progress.rollout.clone();
            match present.remove(key) {
                Some((source, pod)) => self.see_manifest(progress, source, pod, now),
                None => self.miss_manifest(progress, now),
            }
            let was_under_way = progress.rollout.is_under_way();
            let sandbox = self.sandboxes.as_ref().and_then(|all| all.get(key));
            let sight = Sight {
                mirror: Seen::of(self.watch == Watch::Up, mirrors.get(key).copied()),
                sandbox: Seen::of(self.sandboxes.is_some(), sandbox),
                sandbox_seen: self.runtime_asked.unwrap_or_default(),
                may_kubelet_work,
                grace: self.sources.grace,
            };
            progress.observe(sight, now);
            if was_under_way {
                self.tell_if_ready(progress);
            }
            if progress.rollout != before {
                let line = Line::Rollout(progress.rollout.clone().into());
                self.lines.push((progress.rollout.source, line));
            }
        }
        self.tables[Source::Api as usize] = api;
        let removed = rollouts
            .values()
            .map(|it| &it.rollout)
            .filter(|it| it.kind == RolloutKind::Removed);
        let mut removed: Vec<_> = removed.map(|it| (it.changed, it.key())).collect();
        removed.sort_unstable();
        for (_, key) in removed.iter().rev().skip(Rollout::MAX_REMOVED) {
            rollouts.remove(key);
        }
        self.rollouts = rollouts;
    }

    fn see_manifest(&mut self, progress: &mut Progress, source: Source, pod: Arc<Pod>, now: Now) {
        let Some(manifest) = &pod.manifest else {
            return;
        };
        let was_watched = progress.pod.is_some() || progress.gone_since.take().is_some();
        let old = &mut progress.rollout;
        let (bytes_hash, written) = manifest.written.unzip();
        let is_new = old.name.is_empty();
        let is_same = old.outline.1 == manifest.outline.1
            || (bytes_hash.is_some() && bytes_hash == old.bytes_hash);
        let kind = match old.kind {
            _ if is_new && !self.is_listed[source as usize] => Some(RolloutKind::Initial),
            kind if is_new || kind == RolloutKind::Removed => Some(RolloutKind::Added),
            _ => (!is_same).then_some(RolloutKind::Changed),
        };
        // A new release, or a new kubelet, can read the same bytes another way.
        for known in old
            .uids
            .iter_mut()
            .filter(|it| is_same && it.content == old.outline.1)
        {
            known.content = manifest.outline.1;
        }
        let differences =
            (!is_new && !is_same).then(|| Differences::between(&old.outline, &manifest.outline));
        let words = |is_brief| {
            differences
                .as_ref()
                .map(|it| it.in_words(&old.images, &pod.images, is_brief))
        };
        let (brief, full) = (words(true), words(false));
        *old = Rollout {
            source,
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            file: manifest.file.clone(),
            images: pod.images.clone(),
            outline: manifest.outline.clone(),
            bytes_hash,
            ..std::mem::take(old)
        };
        if let Some(kind) = kind {
            old.changed = written
                .filter(|time| (old.changed..=now.wall).contains(time))
                .unwrap_or(now.wall);
            (old.kind, old.taken, old.ready) = (kind, None, None);
            old.uids
                .retain(|it| it.is_proven || it.in_doubt_until <= Some(now.wall));
            old.uids.extend(
                self.memory
                    .take_earlier_uid(&pod.key(), manifest)
                    .map(|uid| KnownUid {
                        uid,
                        content: !manifest.outline.1,
                        ..KnownUid::default()
                    }),
            );
            let added = (kind == RolloutKind::Added).then(|| "added".to_owned());
            old.change = added
                .into_iter()
                .chain(brief)
                .collect::<Vec<_>>()
                .join("; ");
            let (what, pod_is) = (self.name_pod(old), describe(&pod));
            match (kind, full) {
                (RolloutKind::Added, None) => {
                    self.notify(ADDED, format!("{what} was added ({pod_is})"));
                }
                (RolloutKind::Added, Some(change)) => {
                    self.notify(
                        ADDED,
                        format!("{what} was added again ({pod_is}), with a change: {change}"),
                    );
                }
                (_, Some(change)) => self.notify(
                    CHANGED,
                    format!("{what} has changed: {change} (now {pod_is})"),
                ),
                _ => {}
            }
            (progress.was_watched, progress.health, progress.hold) =
                (was_watched, Health::Unknown, None);
        }
        progress.pod = Some(pod);
    }

    fn miss_manifest(&mut self, progress: &mut Progress, now: Now) {
        progress.pod = None;
        let rollout = &mut progress.rollout;
        let is_gone = self.table(rollout.source).ready()
            && rollout
                .file
                .as_ref()
                .is_none_or(|file| !self.inventory.may_hold_pod(file));
        if !is_gone || rollout.kind == RolloutKind::Removed {
            progress.gone_since = None;
            return;
        }
        if let Some(since) = Some(*progress.gone_since.get_or_insert(now))
            .filter(|it| it.uptime + REMOVAL_WAIT <= now.uptime)
        {
            (rollout.kind, rollout.changed, rollout.change) =
                (RolloutKind::Removed, since.wall, "removed".to_owned());
            (rollout.taken, rollout.ready, progress.gone_since) = (None, None, None);
            let message = format!(
                "{} was removed ({})",
                self.name_pod(rollout),
                name_images(&rollout.images)
            );
            self.notify(REMOVED, message);
        }
    }

    fn tell_if_ready(
        &mut self,
        Progress {
            rollout,
            is_mirrored,
            ..
        }: &Progress,
    ) {
        let (Some(taken), Some(ready)) = (rollout.taken, rollout.ready) else {
            return;
        };
        let [taken, ready] = [taken, ready].map(|time| between(rollout.changed, time));
        self.ready_times[rollout.source as usize].observe(ready);
        let message = format!(
            "{} has rolled out: taken by the kubelet after {}, and Ready after {}{} ({})",
            self.name_pod(rollout),
            show_duration(taken),
            show_duration(ready),
            if *is_mirrored {
                ""
            } else {
                ", as far as the runtime can tell"
            },
            rollout.change,
        );
        self.notify(ROLLED_OUT, message);
    }

    fn notify(&mut self, reason: &'static str, message: String) {
        self.notices.push(Notice {
            warning: false,
            reason,
            message,
        });
    }

    pub(super) fn next_rollout_deadline(&self) -> Option<Duration> {
        let deadlines = self.rollouts.values().flat_map(|it| {
            [
                it.gone_since.map(|since| since.uptime + REMOVAL_WAIT),
                it.hold.filter(|_| it.is_mirrored).map(|(_, until)| until),
            ]
        });
        deadlines.flatten().min()
    }

    /// The runtime is left alone while each static pod's mirror shows it to be well.
    pub(super) fn plan_runtime_probe(&mut self, now: Now) {
        let present = || self.rollouts.iter().filter(|(_, it)| it.pod.is_some());
        let is_well = |it: &Progress| {
            it.is_mirrored && matches!(it.health, Health::Ready | Health::Completed)
        };
        let is_fresh =
            |it: &Rollout| it.is_under_way() && between(it.changed, now.wall) < CLOSE_WATCH;
        let is_urgent = present().any(|(_, it)| is_fresh(&it.rollout) || it.hold.is_some());
        let is_failing = present().any(|(_, it)| matches!(it.health, Health::NotReady(_)));
        let slowest = if self.watch == Watch::Up && !is_failing {
            SLOWEST_INTERVAL
        } else {
            CALM_INTERVAL
        };
        self.probe = present().any(|(_, it)| !is_well(it)).then(|| Probe {
            name: "staticPods/sandboxes".into(),
            interval: (if is_urgent {
                Duration::ZERO
            } else {
                self.sources.grace / 4
            })
            .clamp(Duration::from_secs(1), slowest),
            task: Task::Sandboxes {
                socket: self.sources.runtime_socket.clone(),
                pods: present().map(|(key, _)| key.clone()).collect(),
            },
        });
        if self.probe.is_none() {
            self.sandboxes = None;
        }
    }
}
