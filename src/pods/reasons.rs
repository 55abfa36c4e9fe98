//! The rules behind the `StaticPodProblem` condition.

use crate::model::{
    builtin_conditions::STATIC_POD_PROBLEM,
    finding::{Attribution, Finding, Verdict},
    plan::Fragment,
    rule::{Initial, Rule},
    text::one_line,
};

const DETECTOR: &str = "staticPods";

/// The Normal events of a rollout.
pub const ADDED: &str = "StaticPodAdded";
pub const CHANGED: &str = "StaticPodChanged";
pub const REMOVED: &str = "StaticPodRemoved";
pub const ROLLED_OUT: &str = "StaticPodRolledOut";

pub const ROLLOUT_EVENTS: [&str; 4] = [ADDED, CHANGED, REMOVED, ROLLED_OUT];

pub fn rule_id(reason: &str) -> String {
    format!("{DETECTOR}/{reason}")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Problem {
    Refused,
    /// A refused file that nobody meant as a manifest.
    Stray,
    Shadowed,
    MirrorMissing,
    MirrorStale,
    MirrorOrphaned,
    NotReady,
    Missing,
}

impl Problem {
    pub const OF_FILES: [Self; 3] = [Self::Refused, Self::Stray, Self::Shadowed];
    /// Those that only the API can show.
    pub const OF_MIRRORS: [Self; 2] = [Self::MirrorMissing, Self::MirrorOrphaned];
    /// Those that the runtime can show too.
    pub const OF_RUNS: [Self; 2] = [Self::MirrorStale, Self::NotReady];

    pub fn all() -> impl Iterator<Item = Self> {
        let of_pods = Self::OF_MIRRORS.into_iter().chain(Self::OF_RUNS);
        Self::OF_FILES
            .into_iter()
            .chain(of_pods)
            .chain([Self::Missing])
    }

    fn reason(self) -> &'static str {
        match self {
            Self::Refused | Self::Stray => "ManifestRefused",
            Self::Shadowed => "ManifestShadowed",
            Self::MirrorMissing => "MirrorPodMissing",
            Self::MirrorStale => "MirrorPodStale",
            Self::MirrorOrphaned => "MirrorPodOrphaned",
            Self::NotReady => "StaticPodNotReady",
            Self::Missing => "StaticPodMissing",
        }
    }

    pub fn id(self) -> String {
        match self {
            Self::Stray => rule_id("StrayFile"),
            _ => rule_id(self.reason()),
        }
    }

    /// A finding about no file or pod in particular.
    pub fn finding(self, verdict: Verdict, message: &str) -> Finding {
        let message = one_line(message);
        // Only the node's root can write its manifests.
        Finding::new(&self.id().into(), verdict, Attribution::NODE, message)
    }

    pub fn raised(self, key: &str, message: &str) -> Finding {
        let mut finding = self.finding(Verdict::Raised, message);
        key.clone_into(&mut finding.subject.key);
        finding
    }
}

/// The static pod rules and their condition.
pub fn fragment() -> Fragment {
    let rule = |problem: Problem| Rule {
        condition: (problem != Problem::Stray).then(|| STATIC_POD_PROBLEM.kind.to_string()),
        // Most nodes have no static pods, and should never show the condition.
        initial: Initial::Absent,
        ..Rule::new(&problem.id(), DETECTOR, problem.reason())
    };
    let event = |reason| Rule {
        initial: Initial::Absent,
        in_metrics: false,
        ..Rule::new(&rule_id(reason), DETECTOR, reason)
    };
    let events = ROLLOUT_EVENTS.map(event);
    Fragment {
        rules: Problem::all().map(rule).chain(events).collect(),
        conditions: vec![STATIC_POD_PROBLEM.clone()],
        ..Fragment::default()
    }
}
