//! Follows the Node's `Ready` condition, and says why it was not True once it is again.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Account, NODE_WAS_NOT_READY, REBOOT_REASONS, format::Entry, vitals::VitalsLog};
use crate::model::{
    condition::Status,
    node::Node,
    text::one_line_of,
    time::{Boot, Now, between, show_clock, show_duration},
    vitals::Vitals,
};

/// What ended this soon before `Ready` did can still be its cause.
const LEAD_IN: Duration = Duration::from_secs(15);
/// A Node that is not Ready this soon after its creation is joining.
const JOINING: Duration = Duration::from_mins(2);
/// A watch that is back within this time has only been renewed.
const BLIP: Duration = Duration::from_secs(1);
/// The agent steps at least twice in this time, unless it cannot run.
const PAUSE: Duration = Duration::from_mins(1);
const MAX_SPANS: usize = 64;
const NAMED: usize = 3;
const LISTED_VITALS: usize = 8;

/// What fails at one moment. A check's first failure counts, which no condition shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failing {
    Kubelet,
    Runtime,
    ApiLink,
    Agent,
}

/// The `Ready` condition as last seen. It is part of the state file's format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SeenReady {
    node_uid: String,
    boot_id: String,
    is_ready: bool,
    /// Whether it has not been Ready yet.
    is_joining: bool,
    /// Absent if it is Ready and the Node does not say since when.
    since: Option<Timestamp>,
    /// The kubelet's message while it was False.
    said: Option<String>,
}

#[derive(Debug)]
pub struct Readiness {
    pub seen: Option<SeenReady>,
    /// Each with the uptimes of its start and its end.
    spans: VecDeque<(Failing, Duration, Option<Duration>)>,
    /// Since which uptime the Node has been out of sight, if it is.
    blind_since: Option<Duration>,
    /// From which uptime what was seen can explain the next return.
    suspect_from: Duration,
    last_step: Duration,
}

/// A time in which the Node was not Ready, now over.
#[derive(Debug)]
pub struct Outage {
    /// Absent if all of it passed unseen.
    began: Option<Timestamp>,
    ended: Timestamp,
    suspect_from: Duration,
    said: Option<String>,
    has_rebooted: bool,
}

impl Readiness {
    pub fn new(seen: Option<SeenReady>, now: Now) -> Self {
        Self {
            seen,
            spans: [(Failing::Agent, Duration::ZERO, Some(now.uptime))].into(),
            blind_since: Some(Duration::ZERO),
            suspect_from: Duration::ZERO,
            last_step: now.uptime,
        }
    }

    pub fn is_ready(&self) -> bool {
        self.seen
            .as_ref()
            .is_none_or(|it| it.is_ready || it.is_joining)
    }

    /// Whether this Node's `Ready` is other than last seen.
    pub fn is_news(&self, node: &Node) -> bool {
        let is_ready = node.condition("Ready").map(|it| it.status == Status::True);
        is_ready != self.seen.as_ref().map(|it| it.is_ready)
    }

    /// Call at each input.
    pub fn note(&mut self, failing: [(Failing, bool); 3], now: Duration) {
        let last_step = std::mem::replace(&mut self.last_step, now);
        if now > last_step + PAUSE {
            self.spans.push_back((Failing::Agent, last_step, Some(now)));
        }
        for (what, fails) in failing {
            match self
                .spans
                .iter_mut()
                .find(|it| it.0 == what && it.2.is_none())
            {
                Some((.., end)) if !fails => *end = Some(now),
                None if fails => self.spans.push_back((what, now, None)),
                _ => {}
            }
        }
        if self.spans.len() > MAX_SPANS
            && let Some(oldest) = self.spans.iter().position(|it| it.2.is_some())
        {
            self.spans.remove(oldest);
        }
    }

    pub fn lose_sight(&mut self, now: Duration) {
        self.blind_since.get_or_insert(now);
    }

    pub fn observe(&mut self, node: &Node, boot: &Boot, now: Now) -> Option<Outage> {
        let blind_since = self.blind_since.take();
        let ready = node.condition("Ready")?;
        let earlier = self
            .seen
            .take()
            .filter(|it| it.node_uid == node.metadata.uid);
        let (transition, is_ready) = (ready.last_transition_time, ready.status == Status::True);
        let mut seen = SeenReady {
            node_uid: node.metadata.uid.clone(),
            boot_id: boot.id.clone(),
            is_ready,
            since: transition,
            ..SeenReady::default()
        };
        if !is_ready {
            let since = transition.unwrap_or(now.wall);
            let created = node.metadata.creation_timestamp.unwrap_or(since);
            seen.is_joining =
                earlier.is_none() && since.duration_since(created).unsigned_abs() < JOINING;
            seen.since = Some(since);
            // While the Node is in sight, its own clock is not needed to tell when this began.
            let began = now.uptime.saturating_sub(between(since, now.wall));
            let began = blind_since.map_or(now.uptime, |blind| began.max(blind));
            if blind_since == Some(Duration::ZERO) || earlier.as_ref().is_none_or(|it| it.is_ready)
            {
                self.suspect_from = self.suspect_from.max(began.saturating_sub(LEAD_IN));
            }
            seen = match earlier {
                Some(earlier) if !earlier.is_ready => earlier,
                Some(SeenReady { boot_id, .. }) if since < boot.began => {
                    SeenReady { boot_id, ..seen }
                }
                _ => seen,
            };
            if ready.status == Status::False && !ready.message.is_empty() && !seen.is_joining {
                seen.said = Some(one_line_of(&ready.message, 250));
            }
            self.seen = Some(seen);
            return None;
        }
        self.seen = Some(seen);
        let earlier = earlier?;
        let has_passed_unseen =
            blind_since.is_some() && earlier.since.is_some() && transition > earlier.since;
        if earlier.is_ready && !has_passed_unseen {
            return None;
        }
        let known_from = std::mem::replace(&mut self.suspect_from, now.uptime);
        let began = earlier.since.filter(|_| !earlier.is_ready);
        let unseen_from = match began {
            Some(_) if blind_since != Some(Duration::ZERO) => Duration::ZERO,
            Some(began) => now
                .uptime
                .saturating_sub(between(began, now.wall) + LEAD_IN),
            None => blind_since.unwrap_or_default(),
        };
        (!earlier.is_joining).then(|| Outage {
            began,
            ended: transition
                .filter(|it| Some(*it) >= began)
                .unwrap_or(now.wall),
            suspect_from: known_from.max(unseen_from),
            said: earlier.said,
            has_rebooted: earlier.boot_id != boot.id,
        })
    }

    /// For how long it has failed since that uptime, if at all.
    fn time_failing(&self, what: Failing, from: Duration, now: Duration) -> Option<Duration> {
        let spans = self
            .spans
            .iter()
            .filter(|it| it.0 == what && it.2.is_none_or(|end| end > from));
        spans
            .map(|(_, start, end)| end.unwrap_or(now).saturating_sub(*start))
            .reduce(|sum, it| sum + it)
    }

    /// `blind_checks` are those of the kubelet and the runtime that cannot look.
    pub fn account<'a>(
        &self,
        outage: &Outage,
        entries: impl Iterator<Item = &'a Entry>,
        vitals: &VitalsLog,
        blind_checks: &[&str],
        now: Now,
    ) -> Account {
        let from = outage.suspect_from;
        let since = now.ago(now.uptime.saturating_sub(from));
        let failing = |what| self.time_failing(what, from, now.uptime);
        // An old problem that has raised nothing has not made the node NotReady either.
        let is_suspect = |it: &&Entry| {
            it.reaches(since)
                && (it.condition.is_some() || it.time >= since)
                && it.reason != NODE_WAS_NOT_READY
                && !REBOOT_REASONS.contains(&&*it.reason)
        };
        let mut suspects: Vec<_> = entries.filter(is_suspect).collect();
        let mut evidence: Vec<_> = (suspects.iter().rev().take(LISTED_VITALS).rev())
            .map(|it| {
                format!(
                    "{} {}: {}",
                    show_clock(it.time),
                    it.reason,
                    one_line_of(&it.message, 200)
                )
            })
            .collect();
        let mut causes =
            Vec::from_iter(outage.has_rebooted.then(|| "the node rebooted".to_owned()));
        for (what, reason, words) in [
            (Failing::Kubelet, "KubeletUnhealthy", "the kubelet was down"),
            (
                Failing::Runtime,
                "ContainerdUnhealthy",
                "the container runtime was hung or down",
            ),
        ] {
            match suspects.extract_if(.., |it| it.reason == reason).last() {
                Some(entry) => causes.push(format!(
                    "{words} ({reason}: {})",
                    one_line_of(&entry.message, 120)
                )),
                None => causes.extend(failing(what).map(|_| words.to_owned())),
            }
        }
        let samples = vitals.since(from);
        causes.extend(stalls(&samples.clone()));
        if let Some(span) = failing(Failing::ApiLink).filter(|span| *span >= BLIP) {
            causes.push(format!(
                "the API server was out of reach for {}",
                show_duration(span)
            ));
        }
        suspects.sort_by_key(|it| it.condition.is_none());
        let mut reasons = BTreeSet::new();
        suspects.retain(|it| reasons.insert(&it.reason));
        let named = suspects.iter().take(NAMED);
        causes.extend(named.map(|it| format!("{}: {}", it.reason, one_line_of(&it.message, 120))));
        if causes.is_empty() {
            causes.push(match (failing(Failing::Agent), blind_checks) {
                (Some(_), _) => {
                    "the agent was not running for all of it, so the cause is not known".to_owned()
                }
                (None, []) => "the agent saw nothing wrong on the node".to_owned(),
                (None, checks) => format!(
                    "the cause is not known, since the check {} could not look",
                    checks.join(" and ")
                ),
            });
        }
        causes.extend(
            outage
                .said
                .iter()
                .map(|said| format!("Ready had the message: {said}")),
        );
        let step = samples.clone().count().div_ceil(LISTED_VITALS).max(1);
        evidence.extend(samples.step_by(step).map(Vitals::to_string));
        let began = outage.began.unwrap_or(if from.is_zero() {
            outage.ended
        } else {
            since.min(outage.ended)
        });
        let (length, end) = (
            show_duration(between(began, outage.ended).max(BLIP)),
            show_clock(outage.ended),
        );
        let span = match outage.began {
            Some(_) => format!("for {length}, from {} to {end}", show_clock(began)),
            None if from.is_zero() => format!("until {end}"),
            None => format!("for up to {length}, until {end}"),
        };
        Account {
            reason: NODE_WAS_NOT_READY,
            message: format!("the node was NotReady {span}: {}", causes.join("; ")),
            name: format!("{began}/{}", outage.ended),
            span: (began, outage.ended),
            evidence,
        }
    }
}

/// Each with its worst figure.
fn stalls<'a>(
    samples: &(impl Iterator<Item = &'a Vitals> + Clone),
) -> impl Iterator<Item = String> {
    let bad = |is_bad: fn(&Vitals) -> bool| samples.clone().filter(move |it| is_bad(it));
    let memory = bad(Vitals::is_memory_stalled)
        .filter_map(|it| it.memory_pressure)
        .max();
    let available = bad(Vitals::is_memory_short)
        .filter_map(|it| it.memory_available)
        .min();
    let io = bad(Vitals::is_io_stalled)
        .filter_map(|it| it.io_pressure)
        .max();
    let all = [
        memory.map(|it| format!("memory was stalled, for up to {it}% of the time")),
        available.map(|it| format!("memory was nearly used up, with {it}% available")),
        io.map(|it| format!("I/O was stalled, for up to {it}% of the time")),
    ];
    all.into_iter().flatten()
}
