//! The built-in detectors, as `kernelLog`, `checks` and `disable` tune them.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    time::Duration,
};

use super::{
    Context,
    reader::{Field, Table},
};
use crate::{
    checks, kernel,
    model::plan::{JournalFilter, Log, LogSource, Plan},
    pods,
};

pub const DEFAULT_LOOKBACK: Duration = Duration::from_mins(5);
pub const MAX_FAILURES: u32 = 1000;

/// Also returns the type of every built-in condition, whether it is disabled or not.
pub fn read(root: &Table, context: &Context) -> (Plan, Vec<String>) {
    let mut settings = read_checks(root);
    let mut plan = all(read_kernel_log(root), &settings, context);
    let kinds = plan
        .conditions
        .iter()
        .map(|condition| condition.kind.clone())
        .collect();

    let reasons: Vec<_> = plan.rules.iter().map(|rule| rule.reason.clone()).collect();
    let known: Vec<_> = reasons
        .iter()
        .map(String::as_str)
        .chain(checks::NAMES)
        .collect();
    let disabled: Vec<_> = root
        .list("disable")
        .iter()
        .filter_map(|item| read_disabled(item, &known, &plan))
        .collect();
    plan.rules.retain(|rule| {
        let replaced = context
            .beside
            .rules
            .iter()
            .any(|other| other.reason == rule.reason);
        !(replaced || disabled.contains(&&*rule.reason) || disabled.contains(&&*rule.detector))
    });

    let Plan {
        rules,
        conditions,
        logs,
        probes,
        ..
    } = &mut plan;
    conditions.retain(|condition| {
        rules
            .iter()
            .any(|rule| rule.condition.as_ref() == Some(&condition.kind))
    });
    for log in logs {
        log.triggers
            .retain(|trigger| rules.iter().any(|rule| rule.id == trigger.rule));
    }
    settings.retain(|name, _| rules.iter().any(|rule| *rule.detector == **name));
    *probes = checks::plan(&settings).probes;
    (plan, kinds)
}

fn read_disabled<'k>(item: &Field, known: &[&'k str], plan: &Plan) -> Option<&'k str> {
    let name = item.text()?;
    let raisers: BTreeSet<_> = (plan.rules.iter())
        .filter(|rule| rule.condition.as_deref() == Some(name))
        .map(|rule| rule.reason.as_str())
        .collect();
    if raisers.is_empty() || known.contains(&name) {
        return item.one_of("reason or check", known);
    }
    item.refuse(format_args!(
        "{name} is a condition; name the reasons that raise it: {}",
        Vec::from_iter(raisers).join(", ")
    ))
}

fn all(mut log: Log, settings: &BTreeMap<&str, checks::Settings>, context: &Context) -> Plan {
    let kernel::Builtin {
        rules,
        conditions,
        triggers,
    } = kernel::builtin(context.has_gpu);
    log.triggers = triggers;
    let mut plan = Plan {
        rules,
        conditions,
        logs: vec![log],
        ..Plan::default()
    };
    plan.add_detectors(checks::plan(settings));
    plan.add_detectors(pods::plan());
    plan
}

fn read_kernel_log(root: &Table) -> Log {
    let mut log = Log::new(
        kernel::DETECTOR,
        LogSource::Kernel("/dev/kmsg".into()),
        DEFAULT_LOOKBACK,
    );
    let Some(table) = root.read("kernelLog", |field| {
        field.table(&["path", "journal", "lookback"])
    }) else {
        return log;
    };
    log.lookback = table
        .read("lookback", Field::duration)
        .unwrap_or(DEFAULT_LOOKBACK);
    if table.read("journal", Field::flag) == Some(true) {
        table.forbid(&["path"], "cannot be given together with journal: true");
        log.source = LogSource::Journal {
            filter: JournalFilter::Kernel,
            folder: None,
        };
    } else if let Some(path) = table.read("path", |field| {
        field.text_that(|text| !text.is_empty(), "a path")
    }) {
        log.source = LogSource::Kernel(path.into());
    }
    log
}

fn read_checks(root: &Table) -> BTreeMap<&'static str, checks::Settings> {
    let tuned = root.read("checks", |field| field.table(&checks::NAMES));
    let settings = |name| {
        let table = tuned.as_ref()?.read(name, |field| {
            let own_key = match name {
                "kubelet" => Some("address"),
                "runtime" => Some("socket"),
                _ => None,
            };
            let keys = ["interval", "threshold", "failures"].into_iter();
            field.table(&keys.chain(own_key).collect::<Vec<_>>())
        })?;
        let threshold = |field: &Field| {
            checks::parse_threshold(name, field.text()?)
                .map_or_else(|cause| field.refuse(cause), Some)
        };
        let is_address = |text: &str| text.parse::<SocketAddr>().is_ok();
        let is_socket = |text: &str| text.trim_start_matches("unix://").starts_with('/');
        Some(checks::Settings {
            address: table.read("address", |field| {
                let wanted = "an IP address and a port, such as 127.0.0.1:10248";
                field.text_that(is_address, wanted)?.parse().ok()
            }),
            socket: table.read("socket", |field| {
                let path = field.text_that(is_socket, "an absolute path")?;
                Some(path.trim_start_matches("unix://").into())
            }),
            interval: table.read("interval", Field::span),
            threshold: table.read("threshold", threshold),
            failures: table.read("failures", |field| field.count(MAX_FAILURES)),
        })
    };
    checks::NAMES
        .into_iter()
        .map(|name| (name, settings(name).unwrap_or_default()))
        .collect()
}
