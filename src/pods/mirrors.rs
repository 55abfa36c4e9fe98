//! Finds the static pods that have no mirror in the API, and the mirrors that have no manifest.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{Pods, merge::Table, reasons::Problem, rollouts::describe, suspects::Suspect};
use crate::model::pod::{Manifest, Pod, Source};

/// Any grace leaves a pod this long to stop.
const USUAL_STOP: Duration = Duration::from_mins(1);
/// How many manifests that have gone are remembered.
const MAX_SEEN: usize = 1000;

/// What has been seen in this boot, by `namespace/name`. It is part of the state file's format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MirrorMemory {
    /// The pods that have had a manifest. Anyone who may create a pod can make one look like a mirror.
    seen: BTreeSet<String>,
    /// Of a release that had no pod record. Each moves there when its manifest is seen.
    pairings: BTreeMap<String, Pairing>,
}

/// What a manifest ran when its mirror's hash was first seen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Pairing {
    static_uid: String,
    programs_hash: u64,
    replaced_at: Option<Duration>,
    unexplained: bool,
}

impl MirrorMemory {
    pub fn is_empty(&self) -> bool {
        self.seen.is_empty() && self.pairings.is_empty()
    }

    pub fn see(&mut self, files: &Table) {
        if self.seen.len() > MAX_SEEN + files.pods().len() {
            self.seen.clear();
        }
        self.seen.extend(files.pods().map(Pod::key));
    }

    pub fn has_seen(&self, pod: &Pod) -> bool {
        self.seen.contains(&pod.key())
    }

    /// The UID that an earlier release knew for what the manifest held before.
    pub fn take_earlier_uid(&mut self, key: &str, manifest: &Manifest) -> Option<String> {
        let pairing = self.pairings.remove(key)?;
        (pairing.programs_hash != manifest.programs_hash).then_some(pairing.static_uid)
    }
}

impl Pods {
    /// By `namespace/name`.
    pub(super) fn mirrors(api: &Table) -> BTreeMap<String, &Pod> {
        (api.pods().filter(|pod| pod.mirror.is_some()))
            .map(|pod| (pod.key(), pod))
            .collect()
    }

    /// A mirror stays until its pod has stopped.
    pub(super) fn grace_to_stop(&self, stop_time: Duration) -> Duration {
        (self.sources.grace).saturating_add(stop_time.saturating_sub(USUAL_STOP))
    }

    pub(super) fn missing_mirrors(&self) -> Vec<Suspect> {
        let mirrors = Self::mirrors(self.table(Source::Api));
        let suspect = |pod: &Pod| {
            let (key, manifest) = (pod.key(), pod.manifest.as_ref()?);
            (self.undecoded.is_empty() && !mirrors.contains_key(&key)).then_some(())?;
            let runs = match self
                .sandboxes
                .as_ref()
                .map(|all| all.get(&key).is_some_and(|it| it.is_up))
            {
                Some(true) => "it is running unseen",
                Some(false) => "it is not running",
                None => "the runtime does not tell whether it runs",
            };
            let privilege = if manifest.is_privileged {
                ""
            } else {
                ", not privileged"
            };
            let message = format!(
                "static pod {key} of {} has no mirror pod: {runs} ({}{privilege})",
                pod.file()?,
                describe(pod)
            );
            let suspect = Suspect::new(Problem::MirrorMissing, &key, &message, self.sources.grace);
            Some(suspect.event_only_if(manifest.runs_once))
        };
        self.table(Source::File)
            .pods()
            .filter_map(suspect)
            .collect()
    }

    pub(super) fn orphaned_mirrors(&self) -> Vec<Suspect> {
        let mut mirrors = Self::mirrors(self.table(Source::Api));
        for pod in [Source::File, Source::Http]
            .into_iter()
            .flat_map(|it| self.table(it).pods())
        {
            mirrors.remove(&pod.key());
        }
        let is_complete = self.inventory.complete();
        let suspect = |(key, pod): (String, &Pod)| {
            let mirror = pod
                .mirror
                .as_ref()
                .filter(|it| is_complete && !it.from_elsewhere)?;
            let message = format!("mirror pod {key} has no manifest");
            let suspect = Suspect::new(
                Problem::MirrorOrphaned,
                &key,
                &message,
                self.grace_to_stop(mirror.stop_time),
            );
            Some(suspect.event_only_if(pod.has_finished() || !self.memory.has_seen(pod)))
        };
        mirrors.into_iter().filter_map(suspect).collect()
    }
}
