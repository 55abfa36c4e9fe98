//! Joins the fragments of all sources into one plan.

use std::collections::BTreeSet;

use super::Refusal;
use crate::model::plan::{Fragment, Plan, Settings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceId {
    Monitors,
    Builtin,
    ConfigFile,
}

#[derive(Debug)]
pub enum Loaded {
    /// The source has never loaded. Unlike an empty source, it retires no condition.
    Pending(Refusal),
    Ready(Fragment),
    Refused {
        last_good: Fragment,
        refusal: Refusal,
    },
}

/// A condition that several sources have keeps the first one's wording, and logs of one name share a reader.
pub fn assemble(settings: Settings, sources: Vec<(SourceId, Loaded)>) -> (Plan, Vec<Refusal>) {
    let mut plan = Plan {
        settings,
        ..Plan::default()
    };
    plan.has_pending_source = plan.awaits_labels();
    let (mut fragments, mut refusals) = (Vec::new(), Vec::new());
    for (source, loaded) in sources {
        match loaded {
            Loaded::Pending(refusal) => {
                plan.has_pending_source = true;
                refusals.push(refusal);
            }
            Loaded::Ready(fragment) => fragments.push((source, fragment)),
            Loaded::Refused { last_good, refusal } => {
                fragments.push((source, last_good));
                refusals.push(refusal);
            }
        }
    }
    let logs = fragments.iter().flat_map(|(_, fragment)| &fragment.logs);
    let log_names: BTreeSet<_> = logs.map(|log| log.name.clone()).collect();
    let mut kinds = BTreeSet::new();
    for (source, fragment) in fragments {
        for mut rule in fragment.rules {
            // A user's log keeps its name when a release adds a check of that name.
            let is_polled = || fragment.logs.iter().all(|log| log.name != rule.detector);
            if source == SourceId::Builtin && log_names.contains(&rule.detector) && is_polled() {
                rule.detector = format!("check:{}", rule.detector).into();
            }
            plan.rules.push(rule);
        }
        let conditions = fragment.conditions.into_iter();
        (plan.conditions)
            .extend(conditions.filter(|condition| kinds.insert(condition.kind.clone())));
        for log in fragment.logs {
            match plan.logs.iter_mut().find(|known| known.name == log.name) {
                Some(known) => known.triggers.extend(log.triggers),
                None => plan.logs.push(log),
            }
        }
        plan.probes.extend(fragment.probes);
        plan.gates.extend(fragment.gates);
    }
    plan.logs.retain(|log| !log.triggers.is_empty());
    (plan, refusals)
}
