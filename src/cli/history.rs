//! `nodevigil history`: a node's incidents as a timeline.

use anyhow::{Context, Result};
use clap::Args;
use jiff::Timestamp;

use super::{
    Outcome, Shared,
    output::{self, BAD, Format, PLAIN, Table, UNSURE},
    remote::{Agent, Forbidden, Namespace, TooOld, needing, read_node_if_allowed},
    when,
};
use crate::{
    cluster::{Api, nodes},
    history::{Entry, Filter},
    model::{event::Incident, time::between},
};

#[derive(Debug, Args)]
pub struct Flags {
    /// Ask this node's agent, through the API server [default: the agent on this machine]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    #[command(flatten)]
    namespace: Namespace,
    /// Only what went on since then: a span such as 90m or 7d, or a time
    #[arg(long, value_parser = when::parse, value_name = "WHEN")]
    since: Option<Timestamp>,
    /// Only these reasons
    #[arg(long, value_delimiter = ',', value_name = "REASON")]
    reason: Vec<String>,
    /// Also print each incident's evidence, which JSON always has
    #[arg(long)]
    evidence: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(shared: &Shared, flags: &Flags) -> Result<Outcome> {
    let filter = Filter {
        since: flags.since,
        reasons: flags.reason.clone(),
        omits_evidence: !flags.evidence && !flags.format.is_json(),
    };
    let print = |(entries, shortfall): (Vec<Entry>, Option<String>)| {
        if let Some(shortfall) = shortfall {
            eprintln!("warning: {shortfall}");
        }
        print(entries.iter().filter(|it| filter.admits(it)), flags)
    };
    let Some(name) = &flags.node else {
        return print(entries(&Agent::local(shared), &filter).await?);
    };
    let api = shared.operators_api().await?;
    let node = read_node_if_allowed(&api, name).await?;
    let asked = async {
        let agent = Agent::on_node(shared, &api, &flags.namespace, name, node.as_ref()).await?;
        entries(&agent, &filter).await
    };
    let error = match asked.await {
        Ok(entries) => return print(entries),
        Err(error) => error,
    };
    let events = events(&api, name)
        .await
        .with_context(|| format!("{error:#}"))?;
    let events = events.into_iter().map(|(entry, _)| entry).collect();
    let stand_in = "these are the Node's events, which the cluster keeps for about an hour";
    if error.is::<Forbidden>() {
        print((events, Some(stand_in.to_owned())))?;
        return Err(error);
    }
    let cause = crate::model::text::one_line(&format!("{error:#}"));
    print((events, Some(format!("{cause}; {stand_in}"))))
}

/// From an older agent, what it has instead, with a word on that.
pub async fn entries(agent: &Agent, filter: &Filter) -> Result<(Vec<Entry>, Option<String>)> {
    let too_old = match agent.ask(&format!("/history?{}", filter.to_query())).await {
        Err(error) if error.is::<TooOld>() => error,
        entries => return Ok((entries?, None)),
    };
    let incidents: Vec<Incident> = agent.ask("/problems").await?;
    let entries = incidents.into_iter().map(|incident| Entry {
        time: incident.time.unwrap_or_default(),
        ended: incident.time,
        reason: incident.reason,
        message: incident.message,
        condition: incident.condition,
        count: 1,
        ..Entry::default()
    });
    let shortfall = format!("{too_old}, so only the problems since its start are known");
    Ok((entries.collect(), Some(shortfall)))
}

/// The Node's events as entries, oldest first, each with whether it is a warning.
pub async fn events(api: &Api, name: &str) -> Result<Vec<(Entry, bool)>> {
    let events = nodes::read_events(api, "involvedObject.name", name).await;
    let events = events.map_err(|it| needing("list events in the namespace default", it))?;
    let entry = |event: nodes::NodeEvent| {
        let time = (event
            .first_timestamp
            .or(event.event_time)
            .or(event.last_timestamp))
        .unwrap_or_default();
        let (namespace, workload) = workload_in(&event.message).unzip();
        let entry = Entry {
            time,
            ended: event.last_timestamp.or(Some(time)),
            count: event.count.unwrap_or(1),
            reason: event.reason,
            message: event.message,
            namespace,
            workload,
            ..Entry::default()
        };
        (entry, event.kind == "Warning")
    };
    let mut entries: Vec<_> = events.into_iter().map(entry).collect();
    entries.sort_by_key(|(entry, _)| entry.time);
    Ok(entries)
}

/// The namespace and workload of the first `pod NAMESPACE/NAME (KIND/NAME)` in one of our messages.
pub fn workload_in(message: &str) -> Option<(String, String)> {
    let folded = || {
        let (workload, namespace) = message
            .split_once(" pods of ")?
            .1
            .split_once(" in namespace ")?;
        Some((namespace.to_owned(), workload.to_owned()))
    };
    let mut pods = message.split("pod ").skip(1).filter_map(|rest| {
        let (pod, rest) = rest.split_once(' ')?;
        let (workload, _) = rest.strip_prefix('(')?.split_once(')')?;
        Some((pod.split_once('/')?.0.to_owned(), workload.to_owned()))
    });
    pods.next().or_else(folded)
}

/// How long an incident went on.
pub fn lasted(entry: &Entry) -> String {
    match entry
        .ended
        .map(|ended| between(entry.time, ended).as_secs())
    {
        None => "ongoing".to_owned(),
        Some(0) => "-".to_owned(),
        Some(seconds) => output::roughly(seconds),
    }
}

fn print<'a>(mut entries: impl Iterator<Item = &'a Entry>, flags: &Flags) -> Result<Outcome> {
    if flags.format.is_json() {
        entries.try_for_each(output::json_line)?;
        return Ok(Outcome::Fine);
    }
    let mut table = Table::new([
        "TIME (UTC)",
        "REASON",
        "LASTED",
        "COUNT",
        "CONDITION",
        "MESSAGE",
    ]);
    let mut count = 0;
    for entry in entries {
        let condition = match (&entry.condition, entry.silenced) {
            (_, true) => "(silenced)",
            (kind, false) => kind.as_deref().unwrap_or("-"),
        };
        let style = if entry.condition.is_some() {
            BAD
        } else {
            UNSURE
        };
        let (time, times) = (output::date(entry.time), entry.count.to_string());
        table.row(
            style,
            [
                &time,
                &entry.reason,
                &lasted(entry),
                &times,
                condition,
                &entry.message,
            ],
        )?;
        for line in entry.evidence.iter().filter(|_| flags.evidence) {
            table.row(PLAIN, ["", "", "", "", "", &format!("| {line}")])?;
        }
        count += 1;
    }
    table.finish()?;
    output::line(&output::counted(count, "incident"))?;
    Ok(Outcome::Fine)
}
