//! The user's own detectors: `logs` and `plugins`.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    builtin::DEFAULT_LOOKBACK,
    examples,
    keys::{self, MAX_FAILURES},
    reader::{Field, Table},
};
use crate::{
    kernel,
    model::{
        condition::KUBERNETES_TYPES,
        pattern::Pattern,
        plan::{Fragment, JournalFilter, Log, LogSource, Place, Probe, Task},
        plugin::Plugin,
        rule::{ConditionSpec, Counting, Repeats, Rule},
        text::{MAX_MESSAGE, fingerprint},
        totals::Totals,
        trigger::{Kind, Trigger},
    },
};

const MAX_LOGS: usize = 64;
const MAX_PLUGINS: usize = 100;
const MAX_RULES: usize = 1000;

/// By their text, so that trying each pool compiles none twice.
pub type Patterns = RefCell<BTreeMap<String, Result<Pattern, String>>>;

/// The user's detectors, as far as they are read.
#[derive(Default)]
pub struct Own {
    pub fragment: Fragment,
    pub kinds: BTreeSet<String>,
    /// By the start of their IDs: how many rules have one origin, reason and condition.
    twins: BTreeMap<String, usize>,
    /// With the monitors'.
    totals: Totals,
}

impl Own {
    /// Past a limit no more is read, so that a refusal is quick.
    pub fn read_each(&mut self, items: Vec<Field>, read: impl Fn(&Field, &mut Self)) {
        for item in items {
            if self.totals.check().is_err() {
                return;
            }
            read(&item, self);
            if let Err(cause) = self.totals.check() {
                item.complain(cause);
            }
        }
    }
}

/// `kernel_log` has no triggers yet. Its one reader serves the user's rules too.
pub fn read(root: &Table, kernel_log: Log, monitors: &Fragment, patterns: &Patterns) -> Own {
    let mut own = Own {
        totals: Totals::of(monitors),
        ..Own::default()
    };
    own.fragment.logs.push(kernel_log);
    read_logs(root, &mut own, monitors, patterns);
    own.read_each(root.limited_list("plugins", MAX_PLUGINS), read_plugin);
    own
}

fn read_logs(root: &Table, own: &mut Own, monitors: &Fragment, patterns: &Patterns) {
    let mut names = Vec::new();
    for item in root.limited_list("logs", MAX_LOGS) {
        let Some(table) = item.table(keys::LOG) else {
            continue;
        };
        let source = read_source(&table);
        let name = table.require("name").and_then(|field| {
            let name = field.name()?;
            let is_monitors = || monitors.rules.iter().any(|rule| *rule.detector == *name);
            if names.contains(&name) || (source.is_some() && is_monitors()) {
                field.complain(format_args!("another log or monitor is named {name:?}"));
            }
            Some(name)
        });
        let name = name.unwrap_or_default();
        names.push(name);
        let at = match source {
            Some(source) => {
                let lookback = table
                    .read("lookback", Field::duration)
                    .unwrap_or(DEFAULT_LOOKBACK);
                // The kernel log's cursor is stored under its name.
                let name = if name == kernel::DETECTOR {
                    "log:kernel"
                } else {
                    name
                };
                own.fragment.logs.push(Log::new(name, source, lookback));
                own.fragment.logs.len() - 1
            }
            None => 0,
        };
        table.require("rules");
        own.read_each(table.limited_list("rules", MAX_RULES), |rule, own| {
            read_rule(rule, name, at, own, patterns);
        });
    }
}

/// Nothing for the kernel log, whose one reader serves the user's rules too.
fn read_source(table: &Table) -> Option<LogSource> {
    match table.choice(&["kernel", "file", "journal"])? {
        ("file", field) => Some(LogSource::File(Place::Node(field.node_path()?))),
        ("journal", field) => {
            let (key, field) = field
                .table(keys::JOURNAL)?
                .choice(&keys::names(keys::JOURNAL))?;
            let name = field
                .text_that(|text| !text.is_empty(), "a name")?
                .to_owned();
            let filter = if key == "unit" {
                JournalFilter::Unit(name)
            } else {
                JournalFilter::Identifier(name)
            };
            Some(LogSource::Journal {
                filter,
                folder: None,
            })
        }
        (_, field) => {
            table.forbid(&["lookback"], "the kernel log's is kernelLog.lookback");
            field
                .flag()
                .filter(|on| !on)
                .and_then(|_| field.refuse("must be true; or name a file or a journal"))
        }
    }
}

fn read_rule(item: &Field, log_name: &str, log: usize, own: &mut Own, patterns: &Patterns) {
    let Some(table) = item.table(keys::RULE) else {
        return;
    };
    let detector = own.fragment.logs[log].name.clone();
    let mut rule = read_meaning(&table, &format!("log/{log_name}"), own);
    rule.detector = detector;
    rule.counting = Counting::EachMatch;
    rule.pattern_hash = table.read("pattern", |field| {
        Some(fingerprint(&[field.text()?.trim_end_matches('\n')]))
    });
    rule.clear_after = table.read("clearAfter", Field::span);
    rule.clear_on_reboot = table.read("clearOnReboot", Field::flag).unwrap_or(true);
    if table.get("condition").is_none() {
        table.forbid(
            &["clearPattern", "clearAfter", "clearOnReboot"],
            "needs a condition to clear",
        );
    }
    if table.get("count").is_some() || table.get("within").is_some() {
        let count = table
            .require("count")
            .and_then(|field| field.count(MAX_FAILURES));
        let within = table.require("within").and_then(|field| field.span());
        rule.repeats = count
            .zip(within)
            .map(|(count, within)| Repeats { count, within });
    }
    let is_kernels = log == 0
        || matches!(&own.fragment.logs[log].source, LogSource::Journal { filter: JournalFilter::Identifier(name), .. } if name == "kernel");
    let mut trigger = |field: Field, kind: fn(Pattern) -> Kind| {
        // A block scalar ends in a line break, which no line holds.
        let pattern = field.text()?.trim_end_matches('\n');
        if pattern.is_empty() {
            return field.refuse("is empty, so it would match every line");
        }
        let compiled = (patterns.borrow_mut().entry(pattern.to_owned()))
            .or_insert_with(|| Pattern::new(pattern, false))
            .clone();
        let compiled = compiled.map_or_else(|cause| field.refuse(cause), Some)?;
        let trigger = Trigger::new(&rule.id, kind(compiled));
        own.totals.add(&trigger);
        Some(Trigger {
            distrusts_task_names: is_kernels && rule.condition.is_some(),
            ..trigger
        })
    };
    let raising = (table.require("pattern")).and_then(|field| trigger(field, Kind::Raising));
    let clearing = (table.get("clearPattern")).and_then(|field| trigger(field, Kind::Clearing));
    let has_pattern = raising.is_some();
    let triggers: Vec<_> = raising.into_iter().chain(clearing).collect();
    if let Some(field) = table.get("examples").filter(|_| has_pattern) {
        examples::run(&field, &triggers);
    }
    own.fragment.logs[log].triggers.extend(triggers);
    own.fragment.rules.push(rule);
}

fn read_plugin(item: &Field, own: &mut Own) {
    let Some(table) = item.table(keys::PLUGIN) else {
        return;
    };
    let mut rule = read_meaning(&table, "plugin", own);
    rule.detector = format!("plugin/{}", rule.reason).into();
    rule.failures = table
        .read("failures", |field| field.count(MAX_FAILURES))
        .unwrap_or(1);
    let plugin = Plugin {
        rule: rule.id.clone(),
        command: table
            .require("command")
            .map(|field| read_command(&field))
            .unwrap_or_default(),
        timeout: table
            .read("timeout", Field::span)
            .unwrap_or(Duration::from_secs(5)),
        max_output: MAX_MESSAGE / 4,
        pool: None,
    };
    let interval = table
        .read("interval", Field::span)
        .unwrap_or(Duration::from_secs(30));
    own.fragment.probes.push(Probe {
        name: rule.id.clone(),
        interval,
        task: Task::Plugin(plugin),
    });
    own.fragment.rules.push(rule);
}

fn read_command(field: &Field) -> Vec<String> {
    let words = field
        .non_empty_list("must be a list of the program and its arguments, since no shell reads it");
    if let Some(program) = words.first().filter(|program| program.is("")) {
        program.complain("is empty; name a program");
    }
    words
        .iter()
        .filter_map(Field::text)
        .map(str::to_owned)
        .collect()
}

/// A rule's reason and condition. Its ID rests on those alone, so editing the rest keeps its state.
pub fn read_meaning(table: &Table, origin: &str, own: &mut Own) -> Rule {
    let reason = table
        .require("reason")
        .and_then(|field| field.name())
        .unwrap_or_default();
    let condition = table.read("condition", |field| match field.name()? {
        kind if KUBERNETES_TYPES.contains(&kind) => {
            field.refuse(format_args!("{kind} belongs to Kubernetes itself"))
        }
        kind => Some(kind),
    });
    let stem = format!("{origin}/{reason}/{}/", condition.unwrap_or_default());
    let twins = own.twins.entry(stem.clone()).or_default();
    let id = format!("{stem}{twins}");
    *twins += 1;
    own.totals.rules += 1;
    if let Some(kind) = condition.filter(|kind| own.kinds.insert((*kind).to_owned())) {
        own.totals.conditions += 1;
        own.fragment.conditions.push(ConditionSpec {
            kind: kind.to_owned().into(),
            healthy_reason: "NoProblem".into(),
            healthy_message: "no problem is seen".into(),
        });
    }
    Rule {
        condition: condition.map(str::to_owned),
        ..Rule::new(&id, "", reason)
    }
}
