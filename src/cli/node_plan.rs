//! `nodevigil validate --labels`: what a node with those labels would run.

use serde::Serialize;

use crate::{
    checks, kernel,
    model::{
        gate::Mode,
        plan::{NodeLabels, Plan, Probe, Task},
        rule::{CHECK_ID, KERNEL_ID, Rule},
        time::show_duration,
    },
};

#[derive(Debug, Serialize)]
pub struct Part {
    pub kind: &'static str,
    pub name: String,
    pub settings: String,
}

fn part(kind: &'static str, name: &str, settings: impl IntoIterator<Item = String>) -> Part {
    let (name, settings) = (name.to_owned(), Vec::from_iter(settings).join(", "));
    Part {
        kind,
        name,
        settings,
    }
}

/// What is turned off is left out.
pub fn parts(plan: &Plan, labels: &NodeLabels) -> Vec<Part> {
    let settings = &plan.settings;
    let pools = (settings
        .pools
        .iter()
        .filter(|pool| labels.matches(&pool.nodes)))
    .map(|pool| part("pool", &pool.name, [pool.nodes.to_string()]));
    let logs = plan.logs.iter().map(|log| {
        let is_builtin = |rule: &&Rule| rule.id.starts_with(KERNEL_ID);
        let (builtin, own): (Vec<_>, Vec<_>) =
            (plan.rules.iter().filter(|rule| rule.detector == log.name)).partition(is_builtin);
        let builtin =
            (*log.name == *kernel::DETECTOR).then(|| format!("{} built-in reasons", builtin.len()));
        part(
            "log",
            &log.name,
            [log.source.identity()]
                .into_iter()
                .chain(builtin)
                .chain(own.into_iter().map(meaning)),
        )
    });
    let promotions = plan.rules.iter().filter_map(|rule| {
        let (repeats, promotion) = (rule.repeats?, rule.promotion?);
        let words = [
            Some(format!(
                "{} within {} set {}",
                repeats.count,
                show_duration(repeats.within),
                rule.condition.as_ref()?
            )),
            rule.clear_after
                .map(|it| format!("clearAfter {}", show_duration(it))),
            promotion
                .includes_workloads
                .then(|| "includeWorkloads".to_owned()),
        ];
        Some(part("promote", &rule.reason, words.into_iter().flatten()))
    });
    let silences = (settings
        .silences
        .iter()
        .filter(|it| labels.matches(&it.nodes)))
    .map(|it| {
        let message = it
            .message
            .as_ref()
            .map(|it| format!("message {}", it.source));
        part(
            "silence",
            &it.reason,
            [format!("until {}", it.until)].into_iter().chain(message),
        )
    });
    let expected = (settings.pods.expected.iter())
        .map(|name| part("static pod", name, ["expected".to_owned()]));
    let gates = (plan.gates.iter().filter(|gate| labels.matches(&gate.nodes))).map(|gate| {
        let mode = if matches!(gate.mode, Mode::Startup { .. }) {
            "startup"
        } else {
            "continuous"
        };
        let cap = gate
            .cap()
            .map(|(max_nodes, _)| format!("maxNodes {max_nodes}"));
        part(
            "gate",
            &gate.name,
            [mode.to_owned(), format!("taint {}", gate.taint)]
                .into_iter()
                .chain(cap),
        )
    });
    let probes = plan.probes.iter().filter_map(|probe| of_probe(probe, plan));
    (pools
        .chain(logs)
        .chain(probes)
        .chain(promotions)
        .chain(silences)
        .chain(expected)
        .chain(gates))
    .collect()
}

fn meaning(rule: &Rule) -> String {
    match &rule.condition {
        Some(condition) => format!("{} sets {condition}", rule.reason),
        None => rule.reason.clone(),
    }
}

fn of_probe(probe: &Probe, plan: &Plan) -> Option<Part> {
    let every = format!("every {}", show_duration(probe.interval));
    match &probe.task {
        Task::Check { name, options } => {
            let reasons = checks::find(name)?.reasons.iter();
            let rules = reasons.filter_map(|it| {
                plan.rules
                    .iter()
                    .find(|rule| rule.id.strip_prefix(CHECK_ID) == Some(it.name))
            });
            let failures = format!("failures {}", rules.map(|rule| rule.failures).max()?);
            let options = options
                .0
                .iter()
                .map(|(key, value)| format!("{key} {value}"));
            Some(part(
                "check",
                name,
                [every, failures].into_iter().chain(options),
            ))
        }
        Task::Plugin(plugin) => {
            let rule = plan.rules.iter().find(|rule| rule.id == plugin.rule)?;
            // An argument can be a secret.
            Some(part(
                "plugin",
                plugin.command.first()?,
                [every, meaning(rule)],
            ))
        }
        _ => None,
    }
}
