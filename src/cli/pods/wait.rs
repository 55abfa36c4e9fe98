//! `nodevigil pods wait`: returns once a static pod's manifest is what runs, and is Ready.

use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Target, is_lasting};
use crate::{
    cli::{Outcome, output, remote::Agent},
    model::{
        text::one_line,
        time::{parse_duration, show_duration},
    },
    pods::StaticRow,
};

const INTERVAL: Duration = Duration::from_millis(500);
/// For the answers that show a pod to be Ready already, however short the timeout.
const FIRST_ANSWER: Duration = Duration::from_secs(5);

#[derive(Debug, Args)]
pub struct Flags {
    /// The static pod, with or without its node's name at the end
    #[arg(value_name = "NAMESPACE/NAME")]
    pod: String,
    /// Exit with 1 after this long
    #[arg(long, default_value = "5m", value_parser = span, value_name = "SPAN")]
    timeout: Duration,
}

fn span(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text).ok_or("write a span such as 90s or 5m")
}

impl Flags {
    fn names(&self, row: &StaticRow) -> bool {
        let (namespace, name) = self
            .pod
            .split_once('/')
            .unwrap_or((&row.namespace, &self.pod));
        row.namespace == namespace && (row.pod == name || row.name == name)
    }
}

pub async fn run(target: &Target<'_>, flags: &Flags) -> Result<Outcome> {
    let (began, mut agent, mut told) = (Instant::now(), None, String::new());
    let (deadline, mut has_answered) = (began + flags.timeout, false);
    loop {
        let patience =
            deadline.max(Instant::now() + if has_answered { INTERVAL } else { FIRST_ANSWER });
        let asked = Instant::now();
        let answer = timeout_at(patience, ask(target, &mut agent)).await;
        let mut is_confirming = false;
        let state = match answer.unwrap_or_else(|_| Err(anyhow!("the agent does not answer"))) {
            Err(error) if is_lasting(&error) || (!has_answered && Instant::now() >= deadline) => {
                return Err(error);
            }
            Err(error) => format!("{error:#}"),
            Ok(rows) => {
                has_answered = true;
                let named: Vec<_> = rows.iter().filter(|row| flags.names(row)).collect();
                match named[..] {
                    // An edit from just before this command may not have reached the agent yet.
                    [row]
                        if row.state == StaticRow::READY
                            && asked - began < Duration::from_secs(row.lag_seconds) =>
                    {
                        is_confirming = true;
                        told.clone()
                    }
                    [row] if row.state == StaticRow::READY => return print(row, target),
                    [row] => describe(row),
                    [] => {
                        let all: Vec<_> = rows
                            .iter()
                            .map(|it| format!("{}/{}", it.namespace, it.pod))
                            .collect();
                        format!(
                            "it has no manifest (the static pods are: {})",
                            all.join(", ")
                        )
                    }
                    _ => {
                        return Err(anyhow!(
                            "several static pods are named {}: give NAMESPACE/NAME",
                            flags.pod
                        ));
                    }
                }
            }
        };
        if Instant::now() >= deadline && !is_confirming {
            eprintln!(
                "{}",
                one_line(&format!(
                    "timed out after {} waiting for {}: {state}",
                    show_duration(flags.timeout),
                    flags.pod
                ))
            );
            return Ok(Outcome::Findings);
        }
        if state != told {
            eprintln!(
                "{}",
                one_line(&format!("waiting for {}: {state}", flags.pod))
            );
            told = state;
        }
        sleep(INTERVAL).await;
    }
}

/// A rollout of the API server, or a stopped kubelet, cuts the way to the agent for a while.
async fn ask(target: &Target<'_>, known: &mut Option<Agent>) -> Result<Vec<StaticRow>> {
    let agent = match known.take() {
        Some(agent) => agent,
        None => target.agent().await?,
    };
    let rows = agent.ask("/pods/static").await?;
    *known = Some(agent);
    Ok(rows)
}

fn describe(row: &StaticRow) -> String {
    let state = match &*row.state {
        "written" => "it is written, and the kubelet has not taken it",
        "NotReady" => "it is taken, and not Ready",
        "refused" => "the kubelet refuses its manifest",
        "removed" => "its manifest has been removed",
        other => other,
    };
    row.reason
        .as_ref()
        .map_or(state.to_owned(), |reason| format!("{state}: {reason}"))
}

fn print(row: &StaticRow, target: &Target) -> Result<Outcome> {
    output::unless_closed(if target.flags.format.is_json() {
        output::json_line(row)
    } else {
        let place = row.file.as_deref().unwrap_or("the manifest URL");
        output::line(&format!(
            "{}/{} runs what {place} holds, and is Ready",
            row.namespace, row.name
        ))
    })?;
    Ok(Outcome::Fine)
}
