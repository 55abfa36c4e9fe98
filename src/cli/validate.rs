//! `nodevigil validate`: checks the config, and static pod manifests, with no cluster.

use std::{
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::json;

use super::{
    Outcome, Shared,
    labels::LabelsFlag,
    node_plan,
    output::{self, BAD, Format, GOOD, PLAIN, Table, UNSURE, counted},
};
use crate::{
    config,
    model::plan::Plan,
    npd::Monitors,
    plan::{Loader, Refusal},
    pods::sources::{self, FileVerdict},
};

#[derive(Debug, Args)]
pub struct Flags {
    /// Judge this static pod manifest, or this folder of them, as a kubelet would
    #[arg(long, value_name = "PATH")]
    manifests: Option<PathBuf>,
    /// The version of that kubelet
    #[arg(long, default_value = "1.34", value_parser = minor_version, value_name = "VERSION")]
    kubelet_version: u32,
    /// Also fail on a field that the kubelet ignores and, with --host-root, on a hostPath that must exist and does not
    #[arg(long, requires = "manifests")]
    strict: bool,
    /// Check the config in this file of the Helm chart's values
    #[arg(long, value_name = "FILE")]
    values: Option<PathBuf>,
    /// Print the config's JSON Schema, for an editor or a linter
    #[arg(long, conflicts_with_all = ["manifests", "kubelet_version", "values", "labels"])]
    schema: bool,
    #[command(flatten)]
    node: LabelsFlag,
    #[command(flatten)]
    format: Format,
}

fn minor_version(text: &str) -> Result<u32, &'static str> {
    let minor = text
        .trim_start_matches('v')
        .strip_prefix("1.")
        .and_then(|rest| rest.split('.').next()?.parse().ok());
    minor.ok_or("write a version such as 1.34")
}

pub fn run(shared: &Shared, flags: &Flags) -> Result<Outcome> {
    if flags.schema {
        ensure!(shared.config.is_none(), "--schema checks no --config");
        output::json_line(&config::json_schema())?;
        return Ok(Outcome::Fine);
    }
    let (mut valid, values) = (true, flags.values.as_ref());
    ensure!(
        values.is_none() || shared.config.is_none(),
        "give --values or --config, not both"
    );
    if values.or(shared.config.as_ref()).is_some() || shared.stands_in || flags.manifests.is_none()
    {
        valid &= config(shared, flags)?;
    }
    if let Some(path) = &flags.manifests {
        valid &= manifests(path, shared, flags)?;
    }
    Ok(Outcome::of(!valid))
}

fn config(shared: &Shared, flags: &Flags) -> Result<bool> {
    let values = flags.values.as_ref();
    let (file, files) = (values.or(shared.config.as_ref()), shared.monitors.files()?);
    let monitors = (!files.paths.is_empty())
        .then(|| Monitors::load(&files))
        .transpose();
    let plan = match &monitors {
        Ok(monitors) => Loader {
            file: file.cloned(),
            is_values: values.is_some(),
            labels: flags.node.get(),
            ..shared.loader(monitors.as_ref())?
        }
        .load(),
        Err(refusal) => Err(refusal.clone()),
    };
    let plan = match plan {
        Err(Refusal::Unreadable(cause)) => bail!(cause),
        plan => plan.map_err(|mistakes| mistakes.to_string()),
    };
    let mut warnings = monitors.ok().flatten().unwrap_or_default().warnings;
    let silences = plan.iter().flat_map(|plan| &plan.settings.silences);
    let ended = silences.filter(|it| it.until <= jiff::Timestamp::now());
    warnings.extend(ended.map(|it| format!("the silence of {} ended at {}", it.reason, it.until)));
    let paths = file
        .into_iter()
        .chain(files.paths.iter().map(|(_, path)| path));
    let name = paths
        .map(|path| path.display().to_string())
        .reduce(|all, next| format!("{all} with {next}"));
    output::unless_closed(print_config(name.as_deref(), &plan, &warnings, flags))?;
    Ok(plan.is_ok())
}

fn print_config(
    name: Option<&str>,
    plan: &Result<Plan, String>,
    warnings: &[String],
    Flags { format, node, .. }: &Flags,
) -> io::Result<()> {
    let parts = (plan.as_ref().ok().zip(node.labels.as_ref()))
        .map(|(plan, labels)| node_plan::parts(plan, labels));
    let mistakes: Vec<_> = plan
        .as_ref()
        .err()
        .map_or("", String::as_str)
        .lines()
        .collect();
    if format.is_json() {
        let mut verdict = json!({"config": name, "valid": plan.is_ok(), "mistakes": mistakes});
        if !warnings.is_empty() {
            verdict["warnings"] = json!(warnings);
        }
        if let (Some(parts), Ok(plan)) = (parts, plan) {
            (verdict["pools"], verdict["runs"]) = (json!(plan.settings.laid_pools), json!(parts));
        }
        return output::json_line(&verdict);
    }
    for warning in warnings {
        output::line(&format!("warning: {warning}"))?;
    }
    let Ok(plan) = plan else {
        return mistakes.into_iter().try_for_each(output::line);
    };
    let mut table = Table::new(["KIND", "NAME", "SETTINGS"]);
    for part in parts.iter().flatten() {
        table.row(PLAIN, [part.kind, &part.name, &part.settings])?;
    }
    table.finish()?;
    let name = name.unwrap_or("no --config is given, and the default config");
    output::line(&format!("{name} is valid: {}", summary(plan)))
}

fn summary(plan: &Plan) -> String {
    let parts = [
        (plan.rules.len(), "rule"),
        (plan.conditions.len(), "condition"),
        (plan.gates.len(), "gate"),
    ];
    let pools = Some((plan.settings.pools.len(), "pool")).filter(|(count, _)| *count > 0);
    let counts = parts
        .into_iter()
        .chain(pools)
        .map(|(count, noun)| counted(count, noun));
    counts.collect::<Vec<_>>().join(", ")
}

fn manifests(path: &Path, shared: &Shared, flags: &Flags) -> Result<bool> {
    let (kubelet_minor, format) = (flags.kubelet_version, &flags.format);
    let node = shared
        .host_root
        .as_ref()
        .map(|_| shared.host())
        .transpose()?;
    let verdicts = sources::verdicts(path, shared.given_node_name(), kubelet_minor, node.as_ref())
        .with_context(|| format!("cannot read {}", path.display()))?;
    let faulty = verdicts
        .iter()
        .filter(|verdict| !verdict.accepted || verdict.shadowed_by.is_some())
        .count();
    output::unless_closed(if format.is_json() {
        verdicts.iter().try_for_each(output::json_line)
    } else {
        print_manifests(&verdicts, faulty, kubelet_minor)
    })?;
    let warnings = verdicts.iter().map(|it| it.warnings.len()).sum();
    if flags.strict && warnings > 0 {
        eprintln!("--strict fails on {}", counted(warnings, "warning"));
    }
    Ok(faulty == 0 && !(flags.strict && warnings > 0))
}

fn print_manifests(verdicts: &[FileVerdict], faulty: usize, kubelet_minor: u32) -> io::Result<()> {
    let mut table = Table::new(["FILE", "VERDICT", "WHY"]);
    for verdict in verdicts {
        let (style, word, why) = match (&verdict.cause, &verdict.shadowed_by) {
            (Some(cause), _) => (
                BAD,
                if verdict.is_past_limit {
                    "not judged"
                } else {
                    "refused"
                },
                cause
                    .strip_prefix(&format!("{}: ", verdict.file))
                    .unwrap_or(cause)
                    .to_owned(),
            ),
            (None, Some(winner)) => (
                BAD,
                "shadowed",
                format!("the kubelet runs {winner}, which holds the same pod"),
            ),
            (None, None) => (GOOD, "accepted", String::new()),
        };
        table.row(style, [&verdict.file, word, &why])?;
        for warning in &verdict.warnings {
            table.row(UNSURE, ["", "warning", warning])?;
        }
    }
    table.finish()?;
    let is_sure = verdicts.iter().all(|it| !it.is_past_limit);
    output::line(&format!(
        "{}, of which a 1.{kubelet_minor} kubelet would run {}{}",
        counted(verdicts.len(), "file"),
        if is_sure { "" } else { "at least " },
        verdicts.len() - faulty
    ))
}
