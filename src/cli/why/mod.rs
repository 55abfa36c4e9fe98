//! `nodevigil why`: gathers what the cluster and the agent know of one node. What cannot be had is named.

mod page;
mod print;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, anyhow};
use clap::Args;
use jiff::Timestamp;

use self::page::{Facts, Page};
use super::{
    Outcome, Shared, history,
    output::{self, Format},
    remote::{Agent, Forbidden, Namespace, needing, read_node},
};
use crate::{
    cluster::{Api, nodes},
    history::Filter,
    model::node::Node,
};

/// The other nodes are not worth a longer wait.
const FLEET_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Args)]
pub struct Flags {
    /// The Node's name
    #[arg(value_name = "NODE")]
    node: String,
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    format: Format,
}

pub async fn run(shared: &Shared, flags: &Flags) -> Result<Outcome> {
    let api = shared.operators_api().await?;
    let name = flags.node.trim_start_matches("node/");
    let mut facts = Facts::new(name, Timestamp::now());
    let node = match read_node(&api, name).await {
        Err(error) if !error.is::<Forbidden>() => return Err(error),
        node => facts.or_gap("The Node's conditions", node),
    };
    let recorded = async {
        let agent = Agent::on_node(shared, &api, &flags.namespace, name, node.as_ref()).await?;
        let brief = Filter {
            omits_evidence: true,
            ..Filter::default()
        };
        let entries = history::entries(&agent, &brief).await?;
        let changes = agent
            .ask::<Vec<_>>("/pods/changes?source=file&source=http")
            .await;
        Ok((entries, changes))
    };
    let (recorded, events) = tokio::join!(recorded, history::events(&api, name));
    if let Some(((entries, shortfall), changes)) = facts.or_gap("The agent's history", recorded) {
        if shortfall.is_none() {
            facts.manifest_changes = facts
                .or_gap("The static pods' changes", changes)
                .unwrap_or_default();
        }
        facts.has_whole_history = shortfall.is_none();
        facts
            .gaps
            .extend(shortfall.map(|it| format!("The agent's history: {it}")));
        facts.history = Some(entries);
    }
    facts.events = facts.or_gap("The Node's events", events);
    if node.is_none() && facts.history.is_none() && facts.events.is_none() {
        return Err(anyhow!(facts.gaps.join("\n")));
    }
    facts.node = node;
    let mut page = Page::of(&facts);
    let counted = tokio::time::timeout(FLEET_TIMEOUT, count_others(&api, &mut page)).await;
    if let Err(error) = counted.unwrap_or_else(|_| Err(anyhow!("the list took too long"))) {
        page.not_known.push(format!("The other nodes: {error:#}"));
    }
    if flags.format.is_json() {
        output::json_line(&page)?;
    } else {
        print::page(&page, facts.now)?;
    }
    Ok(Outcome::Fine)
}

/// A condition shows on the other Nodes, and a problem with none in their events.
async fn count_others(api: &Api, page: &mut Page) -> Result<()> {
    if page.problems.is_empty() {
        return Ok(());
    }
    let conditions_only = |json: &str| {
        let Node {
            metadata, status, ..
        } = nodes::decode_node(json).unwrap_or_default();
        (metadata.name, status.conditions)
    };
    let all = nodes::read_nodes(api, None, conditions_only).await;
    let mut others = all.map_err(|failure| needing("list nodes", failure))?;
    others.retain(|(name, _)| *name != page.node);
    page.other_nodes = Some(others.len());
    for problem in page.problems.iter_mut().take(print::DETAILED) {
        problem.other_nodes_with_it = Some(if problem.condition.is_some() {
            let has_it = |conditions: &[_]| conditions.iter().any(|it| problem.is_shown_by(it));
            others.iter().filter(|(_, it)| has_it(it)).count()
        } else {
            let events = nodes::read_events(api, "reason", &problem.reason).await;
            let events =
                events.map_err(|it| needing("list events in the namespace default", it))?;
            let names: BTreeSet<_> = events.iter().map(|it| &it.involved_object.name).collect();
            others
                .iter()
                .filter(|(name, _)| names.contains(name))
                .count()
        });
    }
    Ok(())
}
