//! The findings of the static pod rules.
//!
//! What upsets static pods (an API outage, a slow kubelet) tends to reach every node at once, so a
//! grace runs only while the fault can be seen and the kubelet is well.

use std::time::Duration;

use super::{
    Pods, Watch,
    progress::{Health, Progress},
    reasons::Problem,
    suspects::Suspect,
};
use crate::model::{
    finding::{Finding, Verdict},
    pod::{Source, Trouble},
    rollout::{Rollout, RolloutKind},
    time::show_clock,
};

/// An API outage changes no result for this long.
const SHORT_OUTAGE: Duration = Duration::from_mins(2);
const UNREACHABLE: &str = "cannot see mirror pods: the API server is unreachable";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Outage {
    #[default]
    None,
    ShortUntil(Duration),
    Long,
}

impl Pods {
    /// `kubelet` tells whether that is healthy, where anything does.
    pub(super) fn judge(&mut self, kubelet: Option<bool>, now: Duration) -> Vec<Finding> {
        self.outage = match (self.watch, self.outage) {
            (Watch::Up | Watch::Off, _) => Outage::None,
            (_, Outage::None) => Outage::ShortUntil(now + SHORT_OUTAGE),
            (_, Outage::ShortUntil(end)) if now < end => self.outage,
            _ => Outage::Long,
        };
        if self.sources.static_pods && !self.inventory.seen() {
            return Vec::new();
        }
        let mut findings = self.judge_expected(now);
        let (in_use, is_named) = (
            self.sources.static_pods && self.inventory.in_use(),
            self.inventory.path_named(),
        );
        let mut absent = Vec::new();
        if in_use {
            findings.extend(self.inventory.findings());
        } else {
            absent.extend(Problem::OF_FILES);
        }
        if in_use && is_named && self.watch.followed() {
            findings.extend(self.judge_mirrors(Some(now).filter(|_| kubelet == Some(true))));
        } else {
            absent.extend(Problem::OF_MIRRORS);
        }
        if in_use && is_named {
            findings.extend(self.judge_runs(kubelet, now));
        } else {
            absent.extend(Problem::OF_RUNS);
        }
        findings.extend(
            absent
                .into_iter()
                .map(|it| self.suspects.not_applicable(it)),
        );
        findings
    }

    fn judge_mirrors(&mut self, now: Option<Duration>) -> Vec<Finding> {
        let (mut findings, is_up) = (Vec::new(), self.watch == Watch::Up);
        for problem in Problem::OF_MIRRORS {
            let found = match problem {
                _ if !is_up => Vec::new(),
                Problem::MirrorMissing => self.missing_mirrors(),
                _ => self.orphaned_mirrors(),
            };
            self.suspects.follow(problem, found, &|_| !is_up, now);
            findings.extend(if is_up {
                self.suspects.result(problem, false)
            } else {
                self.without_sight(problem)
            });
        }
        findings
    }

    fn without_sight(&mut self, problem: Problem) -> Vec<Finding> {
        match self.outage {
            Outage::None => self.suspects.raised_or(problem, Verdict::NotApplicable, ""),
            Outage::Long if self.table(Source::File).pods().len() > 0 => {
                self.suspects
                    .raised_or(problem, Verdict::Unknown, UNREACHABLE)
            }
            _ => Vec::new(),
        }
    }

    fn judge_runs(&mut self, kubelet: Option<bool>, now: Duration) -> Vec<Finding> {
        let is_up = self.watch == Watch::Up;
        if self.watch == Watch::Off && self.probe.is_some() && self.runtime_asked.is_none() {
            return Vec::new();
        }
        let may_run = Some(now).filter(|_| kubelet != Some(false));
        let present = || self.rollouts.values().filter(|it| it.pod.is_some());
        let stale = present().filter_map(|it| self.stale(it)).collect();
        let not_ready = present().filter_map(|it| self.not_ready(it)).collect();
        let doubts = [
            present().any(Progress::is_unexplained) && is_up,
            present().any(|it| it.health == Health::Written),
        ];
        let of = |key: &str| self.rollouts.get(key).filter(|it| it.pod.is_some());
        let is_unseen = |key: &str| {
            !is_up && of(key).is_some_and(|it| it.has_stale_mirror || it.health == Health::Unknown)
        };
        self.suspects.follow(
            Problem::MirrorStale,
            stale,
            &is_unseen,
            may_run.filter(|_| !is_up || kubelet.is_some()),
        );
        // A mended manifest clears nothing until its pod is Ready.
        let is_unproven = |key: &str| {
            of(key).is_some_and(|it| !matches!(it.health, Health::Ready | Health::Completed))
        };
        self.suspects
            .follow(Problem::NotReady, not_ready, &is_unproven, may_run);
        let mut findings = Vec::new();
        for (problem, is_in_doubt) in Problem::OF_RUNS.into_iter().zip(doubts) {
            findings.extend(if is_up || self.sandboxes.is_some() {
                self.suspects.result(problem, is_in_doubt)
            } else {
                self.without_sight(problem)
            });
        }
        findings
    }

    fn stale(&self, progress: &Progress) -> Option<Suspect> {
        let (rollout, manifest) = (&progress.rollout, progress.pod.as_ref()?.manifest.as_ref()?);
        let (key, file) = (rollout.key(), rollout.file.as_ref()?);
        let (what, stop_time) = if self.watch == Watch::Up {
            let mirror = || {
                self.table(Source::Api)
                    .pods()
                    .find(|it| it.name == rollout.name && it.namespace == rollout.namespace)
            };
            (
                "mirror pod",
                progress
                    .has_stale_mirror
                    .then(mirror)??
                    .mirror
                    .as_ref()?
                    .stop_time,
            )
        } else {
            (
                "the runtime's sandbox of",
                progress.has_stale_sandbox.then_some(manifest.stop_time)?,
            )
        };
        let message = format!(
            "{file} has changed, but {what} {key} is still the old one{}",
            last_change(rollout)
        );
        let suspect = Suspect::new(
            Problem::MirrorStale,
            &key,
            &message,
            self.grace_to_stop(stop_time),
        );
        Some(suspect.event_only_if(manifest.runs_once))
    }

    fn not_ready(&self, progress: &Progress) -> Option<Suspect> {
        let (rollout, manifest) = (&progress.rollout, progress.pod.as_ref()?.manifest.as_ref()?);
        let cause = match &progress.health {
            Health::NotStarted => "the runtime has no sandbox for it".to_owned(),
            Health::NotReady(None) => "no container has failed, so look at its probes".to_owned(),
            Health::NotReady(Some(Trouble {
                container,
                reason,
                exit_code,
            })) => {
                let code = exit_code
                    .map(|code| format!(" (exit code {code})"))
                    .unwrap_or_default();
                let place = if container.is_empty() {
                    ""
                } else {
                    " in container "
                };
                format!("{reason}{place}{container}{code}")
            }
            _ => return None,
        };
        let message = format!(
            "{} is not Ready: {cause}{}",
            self.name_pod(rollout),
            last_change(rollout)
        );
        let grace =
            (self.sources.grace).saturating_add(manifest.startup_budget.unwrap_or_default());
        let suspect = Suspect::new(Problem::NotReady, &rollout.key(), &message, grace);
        Some(
            suspect
                .of_version(rollout.changed)
                .event_only_if(manifest.runs_once),
        )
    }

    fn judge_expected(&mut self, now: Duration) -> Vec<Finding> {
        if !self.sources.static_pods || self.sources.expected.is_empty() {
            return vec![self.suspects.not_applicable(Problem::Missing)];
        }
        let suspect = |expected: &String| {
            let name = format!("{expected}-{}", self.node_name);
            let mut known =
                (self.rollouts.iter()).filter(|(key, it)| **key == name || it.rollout.name == name);
            if known.clone().any(|(_, it)| it.pod.is_some()) {
                return None;
            }
            let past = match known.next().map(|(_, it)| &it.rollout) {
                Some(Rollout {
                    file: Some(file),
                    kind: RolloutKind::Removed,
                    changed,
                    ..
                }) => {
                    format!("; {file} was removed at {}", show_clock(*changed))
                }
                _ => String::new(),
            };
            let message = format!(
                "static pod {expected} is expected, and has no valid manifest in {}{past}",
                self.inventory.path.display()
            );
            Some(Suspect::new(
                Problem::Missing,
                expected,
                &message,
                self.sources.grace,
            ))
        };
        let found: Vec<_> = self.sources.expected.iter().filter_map(suspect).collect();
        let url_error = self
            .inventory
            .url_error()
            .filter(|_| !self.table(Source::Http).ready());
        if let Some(error) = self
            .inventory
            .file_error()
            .or(url_error)
            .filter(|_| !found.is_empty())
        {
            self.suspects
                .follow(Problem::Missing, found, &|_| false, None);
            return self
                .suspects
                .raised_or(Problem::Missing, Verdict::Unknown, &error);
        }
        self.suspects
            .follow(Problem::Missing, found, &|_| false, Some(now));
        self.suspects.result(Problem::Missing, false)
    }
}

fn last_change(rollout: &Rollout) -> String {
    if rollout.kind == RolloutKind::Initial {
        return String::new();
    }
    format!(
        "; its last change, at {:.0}: {}",
        rollout.changed, rollout.change
    )
}
