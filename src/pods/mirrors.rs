//! Compares the manifest files' pods with their mirrors in the API.
//!
//! What upsets mirrors (an API outage, a slow kubelet) tends to reach every node at once, so a
//! mismatch is only a suspect until it has lasted while the API and the kubelet were both well.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{merge::Table, reasons::Problem};
use crate::model::{
    finding::{Attribution, Finding, Verdict},
    pod::{Manifest, Mirror, Pod},
};

const GRACE: Duration = Duration::from_mins(2);
/// What the kubelet gets to replace a mirror once a slow pod has stopped.
const AFTER_STOP: Duration = Duration::from_mins(1);
/// How long after the kubelet we may see an edit: a rescan, and a wait for the writer.
const MAX_LAG: Duration = Duration::from_secs(30);

/// How many manifests that have gone are remembered.
const MAX_SEEN: usize = 1000;

/// What there is to compare.
pub struct Sides<'a> {
    pub files: &'a Table,
    pub http: &'a Table,
    pub api: &'a Table,
    /// Whether `files` has every pod that the kubelet can have from a file.
    pub files_complete: bool,
    /// Whether every API pod could be decoded.
    pub api_complete: bool,
}

#[derive(Debug, Default)]
pub struct Mirrors {
    pub memory: MirrorMemory,
    suspects: BTreeMap<(Problem, String), Suspect>,
    /// The rules that have had a result since the agent started.
    decided: BTreeSet<Problem>,
    api: Api,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Api {
    #[default]
    Up,
    Down {
        grace_ends: Duration,
    },
    LongDown,
}

/// What has been seen in this boot, by `namespace/name`. It is part of the state file's format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MirrorMemory {
    /// The pods that have had a manifest. Anyone who may create a pod can make one look like a mirror.
    seen: BTreeSet<String>,
    pairings: BTreeMap<String, Pairing>,
}

impl MirrorMemory {
    pub fn is_empty(&self) -> bool {
        self.seen.is_empty() && self.pairings.is_empty()
    }

    pub fn see(&mut self, files: &Table) {
        if self.seen.len() > MAX_SEEN + files.pods().len() {
            self.seen.retain(|name| self.pairings.contains_key(name));
        }
        self.seen.extend(files.pods().map(key));
    }

    pub fn has_seen(&self, pod: &Pod) -> bool {
        self.seen.contains(&key(pod))
    }
}

/// What a manifest ran when its mirror's hash was first seen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Pairing {
    static_uid: String,
    programs_hash: u64,
    /// When this mirror took the place of another.
    replaced_at: Option<Duration>,
    /// Whether the two have differed for as long as we know them.
    unexplained: bool,
}

#[derive(Debug)]
struct Suspect {
    finding: Finding,
    grace: Duration,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// The grace starts once the API and the kubelet are both well.
    Paused,
    Due(Duration),
    Raised,
}

impl Mirrors {
    pub fn next_deadline(&self) -> Option<Duration> {
        if let Api::Down { grace_ends } = self.api {
            return Some(grace_ends);
        }
        let due = |suspect: &Suspect| match suspect.stage {
            Stage::Due(at) => Some(at),
            _ => None,
        };
        self.suspects.values().filter_map(due).min()
    }

    /// The findings while the API cannot be seen. A short outage changes no result.
    pub fn without_api(&mut self, files: &Table, now: Duration) -> Vec<Finding> {
        self.suspects
            .retain(|_, suspect| suspect.stage == Stage::Raised);
        self.api = match self.api {
            Api::Up => Api::Down {
                grace_ends: now + GRACE,
            },
            Api::Down { grace_ends } if now < grace_ends => self.api,
            _ => Api::LongDown,
        };
        if self.api != Api::LongDown || files.pods().len() == 0 {
            return Vec::new();
        }
        let message = "cannot see mirror pods: the API server is unreachable";
        self.decided = Problem::OF_MIRRORS.into();
        (Problem::OF_MIRRORS.into_iter())
            .filter(|problem| self.of(*problem).next().is_none())
            .map(|problem| problem.finding(Verdict::Unknown, message))
            .collect()
    }

    pub fn compare(&mut self, sides: &Sides, kubelet_healthy: bool, now: Duration) -> Vec<Finding> {
        self.api = Api::Up;
        let before = mem::take(&mut self.suspects);
        self.find_suspects(sides, now);
        for (key, suspect) in &mut self.suspects {
            suspect.stage = match before.get(key).map_or(Stage::Paused, |old| old.stage) {
                Stage::Raised => Stage::Raised,
                _ if !kubelet_healthy => Stage::Paused,
                Stage::Paused => Stage::Due(now.saturating_add(suspect.grace)),
                Stage::Due(at) if at <= now => Stage::Raised,
                due @ Stage::Due(_) => due,
            };
        }
        (Problem::OF_MIRRORS.into_iter())
            .flat_map(|problem| self.result(problem))
            .collect()
    }

    fn of(&self, problem: Problem) -> impl Iterator<Item = &Suspect> {
        (self.suspects.iter())
            .filter(move |((kind, _), _)| *kind == problem)
            .map(|(_, suspect)| suspect)
    }

    fn result(&mut self, problem: Problem) -> Vec<Finding> {
        let mut findings: Vec<_> = (self.of(problem))
            .filter(|suspect| suspect.stage == Stage::Raised)
            .map(|suspect| suspect.finding.clone())
            .collect();
        if !self.decided.contains(&problem) {
            // This may be what was raised before the agent restarted, which must not clear.
            let in_doubt = self.of(problem).any(|it| it.finding.can_raise())
                || (problem == Problem::MirrorStale
                    && self
                        .memory
                        .pairings
                        .values()
                        .any(|pairing| pairing.unexplained));
            if findings.is_empty() && in_doubt {
                return findings;
            }
            self.decided.insert(problem);
        }
        if findings.is_empty() {
            findings.push(problem.finding(Verdict::Ok, ""));
        }
        findings
    }

    fn find_suspects(&mut self, sides: &Sides, now: Duration) {
        let mut mirrors: BTreeMap<_, _> = (sides.api.pods())
            .filter_map(|pod| Some((key(pod), (pod, pod.mirror.as_deref()?))))
            .collect();
        self.memory.pairings.retain(|name, _| {
            mirrors.contains_key(name) || sides.files.pods().any(|pod| key(pod) == *name)
        });
        for pod in sides.files.pods() {
            let Some(manifest) = &pod.manifest else {
                continue;
            };
            let name = key(pod);
            let file = manifest.file.as_deref().unwrap_or_default();
            let once = manifest.runs_once;
            match mirrors.remove(&name) {
                None if sides.api_complete => {
                    let message = format!("static pod {name} of {file} has no mirror pod");
                    self.suspect(Problem::MirrorMissing, name, &message, None, once);
                }
                Some((_, mirror)) if self.is_stale(&name, manifest, mirror, now) => {
                    let message =
                        format!("{file} has changed, but mirror pod {name} is still the old one");
                    self.suspect(Problem::MirrorStale, name, &message, Some(mirror), once);
                }
                _ => {}
            }
        }
        for pod in sides.http.pods() {
            mirrors.remove(&key(pod));
        }
        for (name, (pod, mirror)) in mirrors {
            if sides.files_complete && !mirror.from_elsewhere {
                let message = format!("mirror pod {name} has no manifest");
                let event_only = pod.has_finished() || !self.memory.has_seen(pod);
                self.suspect(
                    Problem::MirrorOrphaned,
                    name,
                    &message,
                    Some(mirror),
                    event_only,
                );
            }
        }
    }

    fn suspect(
        &mut self,
        problem: Problem,
        name: String,
        message: &str,
        mirror: Option<&Mirror>,
        event_only: bool,
    ) {
        let mut finding = problem.raised(&name, message);
        if event_only {
            finding.attribution = Attribution::UNVERIFIED;
        }
        let stop_time = mirror.map_or(Duration::ZERO, |mirror| mirror.stop_time);
        let suspect = Suspect {
            finding,
            grace: GRACE.max(stop_time.saturating_add(AFTER_STOP)),
            stage: Stage::Paused,
        };
        self.suspects.insert((problem, name), suspect);
    }

    /// A mirror that merely differs from its manifest proves nothing, since admission may have
    /// rewritten it. Only an edit that we saw, and that left its hash alone, does.
    fn is_stale(&mut self, name: &str, file: &Manifest, mirror: &Mirror, now: Duration) -> bool {
        let paired = |replaced_at: Option<Duration>| Pairing {
            static_uid: mirror.static_uid.clone(),
            programs_hash: file.programs_hash,
            replaced_at,
            unexplained: replaced_at.is_none(),
        };
        let pairing = (self.memory.pairings.entry(name.to_owned())).or_insert_with(|| paired(None));
        if pairing.static_uid != mirror.static_uid {
            *pairing = paired(Some(now));
        }
        // The kubelet can act on an edit before we see it, so a young mirror may be the edit's.
        let maybe_ahead = mirror.programs_hash != pairing.programs_hash
            && pairing.replaced_at.is_some_and(|at| now < at + MAX_LAG);
        if file.gives_uid || mirror.programs_hash == file.programs_hash || maybe_ahead {
            (pairing.programs_hash, pairing.unexplained) = (file.programs_hash, false);
        }
        pairing.programs_hash != file.programs_hash
    }
}

fn key(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace, pod.name)
}
