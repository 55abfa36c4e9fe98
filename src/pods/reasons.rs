//! The rules behind the `StaticPodProblem` condition.

use crate::model::{
    builtin_conditions::STATIC_POD_PROBLEM,
    finding::{Attribution, Finding, Verdict},
    plan::Fragment,
    rule::{Initial, Rule},
    text::one_line,
};

const DETECTOR: &str = "staticPods";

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
    Fragment {
        rules: Problem::all().map(rule).collect(),
        conditions: vec![STATIC_POD_PROBLEM.clone()],
        ..Fragment::default()
    }
}
