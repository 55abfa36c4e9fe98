//! The rules behind the `StaticPodProblem` condition.

use crate::model::{
    finding::{Finding, Verdict},
    plan::Plan,
    rule::{ConditionSpec, Initial, Rule},
    text::one_line,
};

const DETECTOR: &str = "staticPods";
const CONDITION: &str = "StaticPodProblem";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Problem {
    Refused,
    /// A refused file that nobody meant as a manifest.
    Stray,
    Shadowed,
    MirrorMissing,
    MirrorStale,
    MirrorOrphaned,
}

impl Problem {
    pub const OF_FILES: [Self; 3] = [Self::Refused, Self::Stray, Self::Shadowed];
    pub const OF_MIRRORS: [Self; 3] =
        [Self::MirrorMissing, Self::MirrorStale, Self::MirrorOrphaned];

    pub fn all() -> impl Iterator<Item = Self> {
        Self::OF_FILES.into_iter().chain(Self::OF_MIRRORS)
    }

    fn reason(self) -> &'static str {
        match self {
            Self::Refused | Self::Stray => "ManifestRefused",
            Self::Shadowed => "ManifestShadowed",
            Self::MirrorMissing => "MirrorPodMissing",
            Self::MirrorStale => "MirrorPodStale",
            Self::MirrorOrphaned => "MirrorPodOrphaned",
        }
    }

    pub fn id(self) -> String {
        match self {
            Self::Stray => format!("{DETECTOR}/StrayFile"),
            _ => format!("{DETECTOR}/{}", self.reason()),
        }
    }

    /// A finding about no file or pod in particular.
    pub fn finding(self, verdict: Verdict, message: &str) -> Finding {
        let message = one_line(message);
        Finding::new(&self.id().into(), verdict, message)
    }

    pub fn raised(self, key: &str, message: &str) -> Finding {
        let mut finding = self.finding(Verdict::Raised, message);
        key.clone_into(&mut finding.subject.key);
        finding
    }
}

/// The static pod rules and their condition.
pub fn plan() -> Plan {
    let rule = |problem: Problem| Rule {
        condition: (problem != Problem::Stray).then(|| CONDITION.to_owned()),
        // Most nodes have no static pods, and should never show the condition.
        initial: Initial::Absent,
        ..Rule::new(&problem.id(), DETECTOR, problem.reason())
    };
    Plan {
        rules: Problem::all().map(rule).collect(),
        conditions: vec![ConditionSpec {
            kind: CONDITION.to_owned(),
            healthy_reason: "NoStaticPodProblem".to_owned(),
            healthy_message: "static pod manifests have no known problem".to_owned(),
        }],
        ..Plan::default()
    }
}
