//! `nodevigil pods`: a node's pods, now or earlier, and its static pods' rollouts.

mod changes;
mod wait;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::{
    Outcome, Shared,
    output::{self, BAD, Format, GOOD, PLAIN, Table, UNSURE},
    remote::{Agent, Forbidden, Namespace, NoSuchNode, TooOld, body_of, read_node_if_allowed},
    when,
};
use crate::{
    history::pods::PodRow,
    model::time::between,
    pods::StaticRow,
    serve::{AgentView, BEGINS_HEADER},
};

#[derive(Debug, Args)]
pub struct Flags {
    #[command(subcommand)]
    command: Option<Command>,
    /// Show each static pod's last change: when it was written, taken by the kubelet and Ready
    #[arg(long = "static")]
    only_static: bool,
    /// Show the pods of that time: a span before now such as 1h, or a time
    #[arg(long, value_parser = when::parse, value_name = "WHEN")]
    at: Option<Timestamp>,
    /// Ask this node's agent, through the API server [default: the agent on this machine]
    #[arg(long, global = true, value_name = "NAME")]
    node: Option<String>,
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// List the operations of all three sources
    Changes(changes::Flags),
    /// Wait until the manifest that is now on disk is what runs, and is Ready
    Wait(wait::Flags),
}

/// The way to one node's agent. Each use finds its pod anew, since that can be replaced.
struct Target<'a> {
    shared: &'a Shared,
    flags: &'a Flags,
    api: Option<crate::cluster::Api>,
}

impl Target<'_> {
    async fn agent(&self) -> Result<Agent> {
        let Some((api, name)) = self.api.as_ref().zip(self.flags.node.as_ref()) else {
            return Ok(Agent::local(self.shared));
        };
        let node = read_node_if_allowed(api, name).await?;
        Agent::on_node(self.shared, api, &self.flags.namespace, name, node.as_ref()).await
    }
}

/// Whether asking again cannot help.
fn is_lasting(error: &anyhow::Error) -> bool {
    error.is::<Forbidden>() || error.is::<TooOld>() || error.is::<NoSuchNode>()
}

/// An older agent ignores a query, and gives itself away by sending no `header`.
async fn ask_with_header<T: DeserializeOwned>(
    agent: &Agent,
    route: &str,
    header: &str,
) -> Result<(T, String)> {
    let response = agent.open(route).await?;
    let value = response
        .headers()
        .get(header)
        .map(|it| String::from_utf8_lossy(it.as_bytes()).into_owned());
    let body = body_of(response, route).await?;
    let value = value.ok_or_else(|| TooOld("record of pods".to_owned()))?;
    Ok((
        serde_json::from_slice(&body).context("the answer is not an agent's")?,
        value,
    ))
}

pub async fn run(shared: &Shared, flags: &Flags) -> Result<Outcome> {
    ensure!(
        flags.command.is_none() || !(flags.only_static || flags.at.is_some()),
        "--static and --at are for `pods` alone"
    );
    let api = match flags.node {
        Some(_) => Some(shared.operators_api().await?),
        None => None,
    };
    let target = Target { shared, flags, api };
    match &flags.command {
        Some(Command::Changes(own)) => return changes::run(&target, own).await,
        Some(Command::Wait(own)) => return wait::run(&target, own).await,
        None => {}
    }
    let agent = target.agent().await?;
    if let Some(time) = flags.at {
        let (mut rows, lacking): (Vec<PodRow>, _) =
            ask_with_header(&agent, &format!("/pods?at={time}"), BEGINS_HEADER).await?;
        for (source, began) in lacking.split(',').filter_map(|it| it.split_once('=')) {
            eprintln!("warning: the record of the source {source} only begins at {began}");
        }
        rows.retain(|it| !flags.only_static || it.source != crate::model::pod::Source::Api);
        return print_pods(&rows, &flags.format);
    }
    let view: AgentView = agent.ask("/status").await?;
    for (name, error) in view
        .pod_sources
        .iter()
        .filter_map(|it| Some((&it.source, it.error.as_ref()?)))
    {
        eprintln!("warning: the source {name} is stale: {error}");
    }
    if flags.only_static {
        print_static(&agent.ask::<Vec<_>>("/pods/static").await?, &flags.format)
    } else {
        print_pods(&agent.ask::<Vec<_>>("/pods").await?, &flags.format)
    }
}

fn print_pods(rows: &[PodRow], format: &Format) -> Result<Outcome> {
    if format.is_json() {
        rows.iter().try_for_each(output::json_line)?;
        return Ok(Outcome::Fine);
    }
    let mut table = Table::new([
        "POD",
        "PHASE",
        "SOURCE",
        "WORKLOAD",
        "STARTED (UTC)",
        "ENDED",
        "EXIT",
        "IMAGES",
    ]);
    let date = |time: Option<Timestamp>| time.map_or("-".to_owned(), output::date);
    for row in rows {
        // A manifest has no status: its mirror has.
        let (style, phase) = match &*row.phase {
            _ if row.source != crate::model::pod::Source::Api => (PLAIN, "-"),
            _ if row.ready => (GOOD, "Ready"),
            "Failed" => (BAD, "Failed"),
            phase => (PLAIN, phase),
        };
        let code = row
            .exit_code
            .filter(|code| *code != 0)
            .map(|code| format!(" ({code})"));
        let exit = format!(
            "{}{}",
            row.exit_reason.as_deref().unwrap_or("-"),
            code.unwrap_or_default()
        );
        let (name, images) = (
            format!("{}/{}", row.namespace, row.name),
            row.images.join(", "),
        );
        table.row(
            style,
            [
                &name,
                phase,
                row.source.name(),
                &row.workload,
                &date(row.started),
                &date(row.ended),
                &exit,
                &images,
            ],
        )?;
    }
    table.finish()?;
    output::line(&output::counted(rows.len(), "pod"))?;
    Ok(Outcome::Fine)
}

fn print_static(rows: &[StaticRow], format: &Format) -> Result<Outcome> {
    if format.is_json() {
        rows.iter().try_for_each(output::json_line)?;
        return Ok(Outcome::Fine);
    }
    let mut table = Table::new([
        "POD", "FILE", "CHANGED", "TAKEN", "READY", "STATE", "CHANGE",
    ])
    .styling(5);
    let today = output::date(Timestamp::now());
    for row in rows {
        let after = |time: Option<Timestamp>| {
            let seconds = time.map(|time| between(row.changed, time).as_secs());
            seconds.map_or("-".to_owned(), |it| {
                if it == 0 {
                    "+0s".to_owned()
                } else {
                    format!("+{}", output::roughly(it))
                }
            })
        };
        let changed = output::date(row.changed);
        let changed = changed
            .strip_prefix(&today[..="2027-01-31".len()])
            .unwrap_or(&changed);
        let style = match &*row.state {
            StaticRow::READY | "completed" => GOOD,
            "written" | "unknown" => UNSURE,
            _ => BAD,
        };
        let words = [Some(&*row.change), row.reason.as_deref()]
            .into_iter()
            .flatten();
        let words: Vec<_> = words.filter(|it| !it.is_empty()).collect();
        let file = row.file.as_deref().unwrap_or("(URL)");
        table.row(
            style,
            [
                &row.pod,
                file,
                changed,
                &after(row.taken),
                &after(row.ready),
                &row.state,
                &words.join("; "),
            ],
        )?;
    }
    table.finish()?;
    output::line(&format!(
        "{}; times are in UTC",
        output::counted(rows.len(), "static pod")
    ))?;
    Ok(Outcome::Fine)
}
