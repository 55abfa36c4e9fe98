//! Translates a custom plugin monitor's file.

use std::{path::Path, time::Duration};

use super::{json::Json, monitor::Monitor};
use crate::model::{
    plan::{Fragment, Probe, Task},
    plugin::{Plugin, Pool},
    rule::Initial,
    time::show_duration,
};

/// A file's `pluginConfig`.
struct Settings {
    interval: Duration,
    timeout: Duration,
    max_output: usize,
    concurrency: usize,
    message_too: bool,
    initial: Initial,
}

pub fn read(root: &Json, name: &str, warnings: &mut Vec<String>) -> Result<Fragment, String> {
    let plugin = root.field("plugin")?;
    if plugin.text()? != "custom" {
        return Err(plugin.remark("must be \"custom\""));
    }
    let settings = read_settings(&root.field("pluginConfig")?, warnings)?;
    let mut monitor = Monitor::read(root, name, settings.initial, warnings)?;
    for item in Monitor::rules(root)? {
        let mut rule = monitor.rule(&item, settings.message_too)?;
        if monitor.is_undeclared(&rule) && item.field("type")?.text()? == "permanent" {
            return Err(item
                .field("condition")?
                .remark("is not among the file's conditions"));
        }
        let mut conditions = monitor.fragment.conditions.iter();
        let condition = conditions.find(|spec| Some(&*spec.kind) == rule.condition.as_deref());
        rule.unknown_reason = condition.map(|spec| spec.healthy_reason.to_string());
        rule.detector = format!("{name}/{}", rule.reason).into();

        let own_timeout = item.field("timeout")?;
        let timeout = own_timeout.duration()?.unwrap_or(settings.timeout);
        if timeout > settings.timeout {
            let limit = show_duration(settings.timeout);
            return Err(
                own_timeout.remark(format_args!("is longer than pluginConfig.timeout, {limit}"))
            );
        } else if timeout.is_zero() {
            monitor
                .warnings
                .push(item.remark("can never pass: its timeout is zero"));
        }
        let probe = Probe {
            name: rule.id.clone(),
            interval: item
                .field("invoke_interval")?
                .interval()?
                .unwrap_or(settings.interval),
            task: Task::Plugin(Plugin {
                rule: rule.id.clone(),
                command: read_command(&item, monitor.warnings)?,
                timeout,
                max_output: settings.max_output,
                pool: Some(Pool {
                    name: name.into(),
                    size: settings.concurrency,
                }),
            }),
        };
        monitor
            .fragment
            .probes
            .extend((settings.concurrency > 0).then_some(probe));
        monitor.fragment.rules.push(rule);
    }
    Ok(monitor.finish())
}

fn read_settings(table: &Json, warnings: &mut Vec<String>) -> Result<Settings, String> {
    let is_on = |name| Ok::<_, String>(table.field(name)?.flag()? == Some(true));
    let concurrency = table.field("concurrency")?;
    if concurrency.count()? == Some(0) {
        warnings.push(concurrency.remark("is 0, so no rule of this file can fire"));
    }
    Ok(Settings {
        interval: table
            .field("invoke_interval")?
            .interval()?
            .unwrap_or(Duration::from_secs(30)),
        timeout: table
            .field("timeout")?
            .duration()?
            .unwrap_or(Duration::from_secs(5)),
        max_output: table.field("max_output_length")?.count()?.unwrap_or(80),
        concurrency: concurrency.count()?.unwrap_or(3),
        message_too: is_on("enable_message_change_based_condition_update")?,
        initial: if is_on("skip_initial_status")? {
            Initial::Absent
        } else {
            Initial::Healthy
        },
    })
}

/// A missing program is only a warning, since a config is often checked far from its node.
fn read_command(item: &Json, warnings: &mut Vec<String>) -> Result<Vec<String>, String> {
    let field = item.field("path")?;
    let path = field.text()?;
    if path.is_empty() {
        return Err(field.remark("is missing"));
    } else if !Path::new(&path).exists() {
        warnings.push(field.remark(format_args!(
            "{path} does not exist here, and gives Unknown until it does"
        )));
    }
    let arguments = item.field("args")?.items()?;
    [Ok(path)]
        .into_iter()
        .chain(arguments.iter().map(Json::text))
        .collect()
}
