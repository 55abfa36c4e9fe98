//! Translates a log monitor's file.

use regex_syntax::hir::Look;

use super::{go_regex, json::Json, monitor::Monitor};
use crate::model::{
    line_format::LineFormat,
    plan::{Fragment, JournalFilter, Log, LogSource, Place},
    rule::Initial,
    totals::Totals,
    trigger::{MAX_LINES, Trigger},
};

const KMSG: &str = "/dev/kmsg";
const DEFAULT_LINES: usize = 10;

/// `totals` are those of the earlier files.
pub fn read(
    root: &Json,
    name: &str,
    mut totals: Totals,
    warnings: &mut Vec<String>,
) -> Result<Fragment, String> {
    let mut log = read_log(root, name, warnings)?;
    // With nothing to read, nothing is known to be healthy.
    let initial = log.as_ref().map_or(Initial::Absent, |_| Initial::Healthy);
    let size = root.field("bufferSize")?;
    let lines = size
        .count()?
        .filter(|lines| *lines > 0)
        .unwrap_or(DEFAULT_LINES);
    if lines > MAX_LINES {
        warnings.push(size.remark(format_args!("a pattern sees at most {MAX_LINES} entries")));
    }
    let mut monitor = Monitor::read(root, name, initial, warnings)?;
    for item in Monitor::rules(root)? {
        let rule = monitor.rule(&item, false)?;
        let (field, suffix) = (
            item.field("pattern")?,
            item.field("patternGeneratedMessageSuffix")?.text()?,
        );
        let pattern = read_pattern(&field)?;
        let trigger = Trigger::ending(&rule.id, &pattern, lines, &suffix)
            .map_err(|cause| field.remark(cause))?;
        totals.add(&trigger);
        totals.check().map_err(|cause| field.remark(cause))?;
        if lines > 1 && is_anchored_at_start(&pattern) {
            monitor.warnings.push(field.remark(format_args!(
                "^ is the start of the last {lines} entries, so a pattern for one line can never fire; begin it with (?m)"
            )));
        }
        if let Some(log) = log.as_mut().filter(|_| !monitor.is_undeclared(&rule)) {
            log.triggers.push(trigger);
        }
        monitor.fragment.rules.push(rule);
    }
    monitor.fragment.logs.extend(log);
    Ok(monitor.finish())
}

/// Nothing, with a warning, if the file does not say how to read its log.
fn read_log(root: &Json, name: &str, warnings: &mut Vec<String>) -> Result<Option<Log>, String> {
    let (plugin, settings) = (root.field("plugin")?, root.field("pluginConfig")?);
    let path_field = root.field("logPath")?;
    let path = path_field.text()?;
    let lookback = root.field("lookback")?.duration()?.unwrap_or_default();
    let boot_delay = root.field("delay")?.duration()?.unwrap_or_default();
    let skip = root.field("skipList")?.items()?;
    let skip = skip.iter().map(Json::text).collect::<Result<_, _>>()?;
    let mut lacks = |field: &Json| -> Result<bool, String> {
        let lacking = field.text()?.is_empty();
        if lacking {
            warnings.push(field.remark("is missing, so no rule of this file can fire"));
        }
        Ok(lacking)
    };
    let (source, format) = match plugin.text()?.as_str() {
        "kmsg" if path.is_empty() || path == KMSG => (LogSource::Kernel(KMSG.into()), None),
        "kmsg" => {
            let cause = format_args!(
                "kernel records are read from {path}; node-problem-detector reads {KMSG} whatever this says"
            );
            warnings.push(path_field.remark(cause));
            (LogSource::Kernel(path.into()), None)
        }
        "journald" => {
            let identifier = settings.entry("source")?;
            if lacks(&identifier)? {
                return Ok(None);
            }
            let filter = JournalFilter::Identifier(identifier.text()?);
            let folder = (!path.is_empty()).then(|| Place::Agent(path.into()));
            (LogSource::Journal { filter, folder }, None)
        }
        "filelog" => {
            let (stamp, message) = (settings.entry("timestamp")?, settings.entry("message")?);
            let layout = settings.entry("timestampFormat")?;
            if lacks(&path_field)? || lacks(&stamp)? || lacks(&message)? || lacks(&layout)? {
                return Ok(None);
            }
            match LineFormat::new(
                &read_pattern(&stamp)?,
                &layout.text()?,
                &read_pattern(&message)?,
            ) {
                Ok(format) => (LogSource::File(Place::Agent(path.into())), Some(format)),
                Err(cause) => {
                    warnings.push(
                        settings.remark(format_args!("no rule of this file can fire: {cause}")),
                    );
                    return Ok(None);
                }
            }
        }
        other => {
            return Err(plugin.remark(format_args!(
                "must be kmsg, filelog or journald, not {other:?}"
            )));
        }
    };
    Ok(Some(Log {
        older_raises: false,
        boot_delay,
        skip,
        format,
        ..Log::new(name, source, lookback)
    }))
}

pub fn read_pattern(field: &Json) -> Result<String, String> {
    go_regex::translate(&field.text()?).map_err(|cause| field.remark(cause))
}

fn is_anchored_at_start(pattern: &str) -> bool {
    regex_syntax::parse(pattern)
        .is_ok_and(|hir| hir.properties().look_set_prefix().contains(Look::Start))
}
