//! The built-in detectors, as `kernelLog`, `checks` and `disable` tune them.

use std::time::Duration;

use super::{
    Context,
    keys::{self, MAX_FAILURES},
    reader::{Field, Table},
};
use crate::{
    checks::{CHECKS, CheckSpec},
    history, kernel,
    model::{
        options::{MAX_ITEMS, OptionKey, OptionType, OptionValue, Options},
        plan::{Fragment, JournalFilter, Log, LogSource},
    },
    pods,
};

pub const DEFAULT_LOOKBACK: Duration = Duration::from_mins(5);

/// Also returns every built-in reason, those that are off too.
pub fn read(root: &Table, kernel_log: Log, context: &Context) -> (Fragment, Vec<String>) {
    let check_names: Vec<_> = CHECKS.iter().map(|check| check.name).collect();
    let tuned = root.read("checks", |field| field.table_of(&check_names));
    let mut all = kernel::fragment(kernel_log, context.has_gpu);
    for check in CHECKS {
        all.extend(read_check(check, tuned.as_ref()));
    }
    all.extend(pods::fragment());
    all.extend(history::fragment());

    let mut reasons: Vec<_> = all.rules.iter().map(|rule| rule.reason.clone()).collect();
    // Also those of the checks that are off.
    reasons.extend((CHECKS.iter().flat_map(|check| check.reasons)).map(|it| it.name.to_owned()));
    let known: Vec<_> = reasons
        .iter()
        .map(String::as_str)
        .chain(check_names)
        .collect();
    let disabled: Vec<_> = (root.list("disable").iter())
        .filter_map(|item| item.reason("reason or check", &known, &all.rules))
        .collect();
    let Fragment {
        rules,
        conditions,
        logs,
        probes,
        ..
    } = &mut all;
    rules.retain(|rule| {
        let is_replaced = (context.monitors.rules.iter()).any(|other| other.reason == rule.reason);
        !(is_replaced || disabled.contains(&&*rule.reason) || disabled.contains(&&*rule.detector))
    });
    conditions
        .retain(|spec| (rules.iter()).any(|rule| rule.condition.as_deref() == Some(&spec.kind)));
    for log in logs {
        (log.triggers).retain(|trigger| rules.iter().any(|rule| rule.id == trigger.rule));
    }
    probes.retain(|probe| rules.iter().any(|rule| rule.detector == probe.name));
    (all, reasons)
}

pub fn read_kernel_log(root: &Table) -> Log {
    let mut log = Log::new(
        kernel::DETECTOR,
        LogSource::Kernel("/dev/kmsg".into()),
        DEFAULT_LOOKBACK,
    );
    let Some(table) = root.read("kernelLog", |field| field.table(keys::KERNEL_LOG)) else {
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

fn read_check(check: &CheckSpec, all: Option<&Table>) -> Fragment {
    let mut names = keys::names(keys::CHECK);
    names.extend(check.keys.iter().map(|key| key.name));
    let Some(table) = all.and_then(|all| all.read(check.name, |field| field.table_of(&names)))
    else {
        return check.fragment(None, None, Options::default());
    };
    let options = (check.keys.iter()).filter_map(|key| Some((key.name, read_option(key, &table)?)));
    let switches = check.keys.iter().filter(|key| key.turns_on);
    let switches: Vec<_> = switches.map(|key| key.name).collect();
    if !switches.is_empty() && switches.iter().all(|key| table.get(key).is_none()) {
        let own: Vec<_> = check.keys.iter().map(|key| key.name).collect();
        table.forbid(&own, &format!("needs {}", switches.join(" or ")));
    }
    check.fragment(
        table.read("interval", Field::span),
        table.read("failures", |field| field.count(MAX_FAILURES)),
        Options(options.collect()),
    )
}

/// An empty list counts as left out.
fn read_option(key: &OptionKey, table: &Table) -> Option<OptionValue> {
    let parse = |field: &Field| {
        (key.kind.parse(field.text()?)).map_or_else(|cause| field.refuse(cause), Some)
    };
    if matches!(key.kind, OptionType::Program) {
        // With no path, the check looks for it.
        return table.read(key.name, |field| match field.as_flag() {
            Some(is_on) => is_on.then(|| OptionValue::Path("".into())),
            None => parse(field),
        });
    }
    if !matches!(key.kind, OptionType::List(_)) {
        return table.read(key.name, parse);
    }
    let items = table.limited_list(key.name, MAX_ITEMS);
    let mut values = Vec::new();
    for value in items.iter().filter_map(parse) {
        // A pool may repeat what the config or another pool has.
        if !values.contains(&value) {
            values.push(value);
        }
    }
    (!values.is_empty()).then_some(OptionValue::List(values))
}
