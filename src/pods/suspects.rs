//! A static pod's fault is only a suspect until it has lasted for its grace.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use super::reasons::Problem;
use crate::model::finding::{Attribution, Finding, Verdict};

#[derive(Debug)]
pub struct Suspect {
    finding: Finding,
    grace: Duration,
    /// With another, the grace starts again.
    version: Option<Timestamp>,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Paused,
    Due(Duration),
    Raised,
}

impl Suspect {
    pub fn new(problem: Problem, key: &str, message: &str, grace: Duration) -> Self {
        Self {
            finding: problem.raised(key, message),
            grace,
            version: None,
            stage: Stage::Paused,
        }
    }

    pub fn event_only_if(mut self, is_so: bool) -> Self {
        if is_so {
            self.finding.attribution = Attribution::UNVERIFIED;
        }
        self
    }

    pub fn of_version(self, changed: Timestamp) -> Self {
        Self {
            version: Some(changed),
            ..self
        }
    }
}

#[derive(Debug, Default)]
pub struct Suspects {
    all: BTreeMap<Problem, BTreeMap<String, Suspect>>,
    /// The rules that have had a result since the agent started.
    decided: BTreeSet<Problem>,
}

impl Suspects {
    pub fn next_deadline(&self) -> Option<Duration> {
        let due = |suspect: &Suspect| match suspect.stage {
            Stage::Due(at) => Some(at),
            _ => None,
        };
        self.all
            .values()
            .flat_map(BTreeMap::values)
            .filter_map(due)
            .min()
    }

    /// With no `now`, each grace is paused and will start again. What is raised stays while `is_unseen`.
    pub fn follow(
        &mut self,
        problem: Problem,
        found: Vec<Suspect>,
        is_unseen: &dyn Fn(&str) -> bool,
        now: Option<Duration>,
    ) {
        let mut before = self.all.remove(&problem).unwrap_or_default();
        let mut after = BTreeMap::new();
        for mut suspect in found {
            let key = suspect.finding.subject.key.clone();
            let earlier = before
                .remove(&key)
                .map(|it| (it.stage, it.version == suspect.version));
            suspect.stage = match (earlier, now) {
                (Some((Stage::Raised, _)), _) => Stage::Raised,
                (_, None) => Stage::Paused,
                (Some((Stage::Due(at), true)), Some(now)) if at <= now => Stage::Raised,
                (Some((due @ Stage::Due(_), true)), _) => due,
                (_, Some(now)) => Stage::Due(now.saturating_add(suspect.grace)),
            };
            after.insert(key, suspect);
        }
        before.retain(|key, suspect| suspect.stage == Stage::Raised && is_unseen(key));
        after.append(&mut before);
        self.all.insert(problem, after);
    }

    fn of(&self, problem: Problem) -> impl Iterator<Item = &Suspect> {
        self.all
            .get(&problem)
            .into_iter()
            .flat_map(BTreeMap::values)
    }

    pub fn raised(&self, problem: Problem) -> Vec<Finding> {
        let raised = self.of(problem).filter(|it| it.stage == Stage::Raised);
        raised.map(|suspect| suspect.finding.clone()).collect()
    }

    /// What is raised, or else `verdict`.
    pub fn raised_or(&mut self, problem: Problem, verdict: Verdict, message: &str) -> Vec<Finding> {
        self.decided.insert(problem);
        let mut findings = self.raised(problem);
        if findings.is_empty() {
            findings.push(problem.finding(verdict, message));
        }
        findings
    }

    /// The first result waits while it could clear what was raised before the agent restarted.
    pub fn result(&mut self, problem: Problem, is_in_doubt: bool) -> Vec<Finding> {
        let is_in_doubt = is_in_doubt || self.of(problem).any(|it| it.finding.can_raise());
        if is_in_doubt && !self.decided.contains(&problem) && self.raised(problem).is_empty() {
            return Vec::new();
        }
        self.raised_or(problem, Verdict::Ok, "")
    }

    pub fn not_applicable(&mut self, problem: Problem) -> Finding {
        self.all.remove(&problem);
        problem.finding(Verdict::NotApplicable, "")
    }
}
