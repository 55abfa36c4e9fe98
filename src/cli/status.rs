//! `nodevigil status`: asks the local agent, or with a node named, the API server.

use std::{io, time::Duration};

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use super::{
    Outcome, Shared, fleet,
    output::{self, BAD, Format, GOOD, Table, UNSURE},
    remote::Agent,
};
use crate::{
    gates::GateView,
    model::{
        condition::{Condition, Status},
        event::Incident,
        gate::Truth,
        selector::Selector,
        time::show_duration,
    },
    serve::AgentView,
};

const RECENT_SHOWN: usize = 20;

#[derive(Debug, Args)]
pub struct Flags {
    /// Read this Node from the API server, which works when its kubelet does not
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Read every Node, and list the sick ones, the closed gates and the silent agents
    #[arg(long, short = 'A', conflicts_with = "node")]
    all_nodes: bool,
    /// The same for the Nodes with these labels, as `kubectl get -l` takes them
    #[arg(long, short = 'l', conflicts_with = "node")]
    selector: Option<Selector>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Local {
    conditions: Vec<Condition>,
    problems: Vec<Incident>,
    gates: Vec<GateView>,
    #[serde(flatten)]
    agent: AgentView,
}

pub async fn run(shared: &Shared, flags: &Flags) -> Result<Outcome> {
    if flags.node.is_some() || flags.all_nodes || flags.selector.is_some() {
        return fleet::status(
            shared,
            flags.node.as_deref(),
            flags.selector.as_ref(),
            &flags.format,
        )
        .await;
    }
    let agent = Agent::local(shared);
    let local = Local {
        agent: agent.ask("/status").await?,
        conditions: agent.ask("/conditions").await?,
        problems: agent.ask("/problems").await?,
        gates: agent.ask("/gates").await?,
    };
    if flags.format.is_json() {
        output::json_line(&local)?;
    } else {
        local.print_conditions()?;
        local.print_problems()?;
        local.print_gates()?;
        local.print_silences()?;
        local.print_agent()?;
    }
    Ok(Outcome::Fine)
}

impl Local {
    fn print_conditions(&self) -> io::Result<()> {
        let mut worst_first: Vec<_> = self.conditions.iter().collect();
        worst_first
            .sort_by_key(|shown| (shown.status != Status::True, shown.status == Status::False));
        let mut table = Table::new(["CONDITION", "STATUS", "FOR", "REASON", "MESSAGE"]);
        for Condition {
            kind,
            status,
            transition,
            reason,
            message,
        } in worst_first
        {
            table.row(
                output::style_of(*status),
                [
                    kind,
                    status.name(),
                    &output::age(*transition),
                    reason,
                    message,
                ],
            )?;
        }
        table.finish()
    }

    fn print_problems(&self) -> io::Result<()> {
        let mut table = Table::new(["AGE", "PROBLEM", "MESSAGE"]);
        for incident in &self.problems[self.problems.len().saturating_sub(RECENT_SHOWN)..] {
            let (style, _) = output::condition_cell(incident);
            table.row(
                style,
                [
                    &incident.time.map(output::age).unwrap_or_default(),
                    &incident.reason,
                    &incident.message,
                ],
            )?;
        }
        table.finish()
    }

    fn print_gates(&self) -> io::Result<()> {
        let mut table = Table::new(["GATE", "STATE", "WHAT", "WHY"]);
        for gate in &self.gates {
            let waited = Duration::try_from_secs_f64(gate.wait_seconds.ceil()).unwrap_or_default();
            let (style, state) = match gate.open {
                Some(true) => (GOOD, "open".to_owned()),
                Some(false) => (BAD, format!("closed for {}", show_duration(waited))),
                None => (UNSURE, "unknown".to_owned()),
            };
            let manner = if gate.dry_run { " (dry run)" } else { "" };
            table.row(
                style,
                [
                    &gate.name,
                    &state,
                    &format!("taint {}", gate.taint),
                    &format!("{}{manner}", gate.reason),
                ],
            )?;
            for view in &gate.requirements {
                let (style, state) = match view.state {
                    Truth::Met => (GOOD, "met"),
                    Truth::Unmet => (BAD, "unmet"),
                    Truth::Unknown => (UNSURE, "unknown"),
                };
                table.row(style, ["", state, &view.requirement, &view.why])?;
            }
        }
        table.finish()
    }

    fn print_silences(&self) -> io::Result<()> {
        let mut table = Table::new(["SILENCED", "UNTIL", "BY", "MESSAGE", "COMMENT"]);
        for it in &self.agent.silences {
            let (until, message) = (
                format!("{:.0}", it.until),
                it.message.as_deref().unwrap_or("any"),
            );
            table.row(
                UNSURE,
                [&it.reason, &until, it.source.name(), message, &it.comment],
            )?;
        }
        table.finish()
    }

    fn print_agent(&self) -> io::Result<()> {
        let mut table = Table::new(["POD SOURCE", "STATE", "PODS", "ERROR"]);
        for source in &self.agent.pod_sources {
            let (style, state) = match (source.ready, source.stale) {
                (_, true) => (BAD, "stale"),
                (true, _) => (GOOD, "ready"),
                _ if source.error.is_some() => (BAD, "failed"),
                _ => (UNSURE, "starting"),
            };
            table.row(
                style,
                [
                    &source.source,
                    state,
                    &source.pods.to_string(),
                    source.error.as_deref().unwrap_or("-"),
                ],
            )?;
        }
        table.finish()?;
        for warning in &self.agent.manifest_warnings {
            output::line(&format!("warning: {warning}"))?;
        }
        let mut table = Table::new(["DETECTOR", "STATE", "ERROR"]);
        for (name, error) in self
            .agent
            .detectors
            .iter()
            .filter_map(|detector| Some((&detector.name, detector.error.as_ref()?)))
        {
            table.row(UNSURE, [name, "blind", error])?;
        }
        table.finish()?;
        for mistake in self
            .agent
            .config_error
            .iter()
            .flat_map(|error| error.lines())
        {
            output::line(&format!("The changed config is refused: {mistake}"))?;
        }
        if !self.agent.pools.is_empty() {
            output::line(&format!("Pools: {}", self.agent.pools.join(", ")))?;
        }
        output::line(&format!("nodevigil {}", self.agent.version))
    }
}
