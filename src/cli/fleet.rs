//! `nodevigil status --node` and `--all-nodes`: what the agents have written on their Nodes.

use std::{io, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    Outcome, Shared,
    output::{self, BAD, Format, GOOD, Table, UNSURE, counted},
};
use crate::{
    cluster::nodes,
    model::{
        condition::Status,
        node::{DEFAULT_HEARTBEAT, Node, NodeCondition, annotation},
        selector::Selector,
        silence::{self, SILENCED, SilenceView},
        time::{between, parse_duration},
    },
};

/// A short period is no promise that the caller's clock agrees with the node's to the second.
const SHORTEST_SILENCE: Duration = Duration::from_mins(1);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report<'a> {
    node: &'a str,
    pub agent: Agent,
    pub last_heartbeat: Option<Timestamp>,
    pub conditions: Vec<&'a NodeCondition>,
    /// Those of its annotation. The config's are known only to its agent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    silences: Vec<SilenceView>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Agent {
    Alive,
    Silent,
    Absent,
}

pub async fn status(
    shared: &Shared,
    name: Option<&str>,
    selector: Option<&Selector>,
    format: &Format,
) -> Result<Outcome> {
    let api = shared.operators_api().await?;
    let mut nodes = Vec::new();
    let read = match selector {
        Some(_) => nodes::select_nodes(&api, selector, nodes::decode_node).await?,
        None => nodes::read_nodes(&api, name, nodes::decode_node).await?,
    };
    for node in read {
        match node {
            Ok(node) => nodes.push(node),
            Err(error) if name.is_some() => return Err(error.into()),
            Err(error) => eprintln!("warning: {error}, and is left out"),
        }
    }
    let reports: Vec<_> = nodes
        .iter()
        .map(|node| Report::of(node, Timestamp::now()))
        .collect();
    if format.is_json() {
        reports.iter().try_for_each(output::json_line)?;
        return Ok(Outcome::Fine);
    }
    let mut table = Table::new(["NODE", "STATE", "FOR", "CONDITION", "REASON", "MESSAGE"]);
    for report in &reports {
        report.add_rows(&mut table, name.is_some())?;
    }
    table.finish()?;
    let count =
        |test: &dyn Fn(&Report) -> bool| reports.iter().filter(|report| test(report)).count();
    output::line(&format!(
        "{}: {} sick, {} with a closed gate, {} with a silent agent, {} with no agent",
        counted(reports.len(), "node"),
        count(&|report| report.has("sick")),
        count(&|report| report.has("closed")),
        count(&|report| report.agent == Agent::Silent),
        count(&|report| report.agent == Agent::Absent),
    ))?;
    Ok(Outcome::Fine)
}

pub fn state_of(condition: &NodeCondition) -> &'static str {
    match (condition.status, crate::gates::is_gate_condition(condition)) {
        (Status::True, true) => "closed",
        (Status::True, false) => "sick",
        (Status::False, true) if condition.reason == "NoSlot" => "no slot",
        (Status::False, _) if condition.reason == SILENCED => "silenced",
        (Status::False, _) => "ok",
        (Status::Unknown, _) => "unknown",
    }
}

impl<'a> Report<'a> {
    pub fn of(node: &'a Node, now: Timestamp) -> Self {
        let conditions: Vec<_> = node
            .own_types()
            .iter()
            .filter_map(|kind| node.condition(kind))
            .collect();
        let last_heartbeat = conditions
            .iter()
            .filter_map(|condition| condition.last_heartbeat_time)
            .max();
        let period = node
            .annotation(annotation::HEARTBEAT_PERIOD)
            .and_then(parse_duration);
        let silent_after = SHORTEST_SILENCE.max(period.unwrap_or(DEFAULT_HEARTBEAT) * 2);
        let agent = match last_heartbeat {
            Some(beat) if between(beat, now) > silent_after => Agent::Silent,
            Some(_) => Agent::Alive,
            None => Agent::Absent,
        };
        let silences =
            silence::of_annotation(node.annotation(annotation::SILENCE).unwrap_or_default());
        let silences = silences
            .filter_map(|(_, it)| it.ok())
            .filter(|it| it.until > now);
        Self {
            silences: silences.map(|it| it.view()).collect(),
            node: &node.metadata.name,
            agent,
            last_heartbeat,
            conditions,
        }
    }

    fn has(&self, state: &str) -> bool {
        self.conditions
            .iter()
            .any(|condition| state_of(condition) == state)
    }

    fn add_rows(&self, table: &mut Table<6>, healthy_too: bool) -> io::Result<()> {
        let age = |time: Option<Timestamp>| time.map_or("-".to_owned(), output::age);
        let trouble = match self.agent {
            Agent::Alive => None,
            Agent::Silent => Some((
                "silent",
                "the agent has stopped writing, so its conditions may be stale",
            )),
            Agent::Absent => Some(("no agent", "no agent has written to this Node")),
        };
        if let Some((state, message)) = trouble {
            table.row(
                UNSURE,
                [
                    self.node,
                    state,
                    &age(self.last_heartbeat),
                    "-",
                    "-",
                    message,
                ],
            )?;
        }
        for SilenceView { reason, until, .. } in &self.silences {
            let message = format!(
                "until {until:.0}, by the annotation {}",
                annotation::SILENCE
            );
            table.row(UNSURE, [self.node, "silence", "-", "-", reason, &message])?;
        }
        for condition in self
            .conditions
            .iter()
            .filter(|condition| healthy_too || state_of(condition) != "ok")
        {
            let NodeCondition {
                kind,
                reason,
                message,
                last_transition_time,
                ..
            } = condition;
            let style = match state_of(condition) {
                "ok" => GOOD,
                "unknown" | "silenced" => UNSURE,
                _ => BAD,
            };
            table.row(
                style,
                [
                    self.node,
                    state_of(condition),
                    &age(*last_transition_time),
                    kind,
                    reason,
                    message,
                ],
            )?;
        }
        Ok(())
    }
}
