//! `nodevigil pods changes`: the record's operations, and with `--follow` those to come.

use std::{io, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use http::StatusCode;
use http_body_util::BodyExt;
use jiff::Timestamp;

use super::{Target, ask_with_header, is_lasting};
use crate::{
    cli::{
        Outcome,
        output::{self, Format, PLAIN, Table},
        when,
    },
    history::pods::{ChangesQuery, Operation},
    model::{pod::Source, text::one_line},
    serve::SEQ_HEADER,
};

const RETRY: Duration = Duration::from_secs(1);
/// A tunnel can die with no sign, so a silent watch is opened anew.
const MAX_SILENCE: Duration = Duration::from_mins(1);
const MAX_LINE: usize = 1 << 20;

#[derive(Debug, Args)]
pub struct Flags {
    /// Go on printing them as they come
    #[arg(long, short)]
    follow: bool,
    /// Only those since then: a span such as 90m or 7d, or a time
    #[arg(long, value_parser = when::parse, value_name = "WHEN")]
    since: Option<Timestamp>,
    /// Only these sources
    #[arg(long, value_enum, value_delimiter = ',')]
    source: Vec<Source>,
}

struct Follower<'a> {
    format: &'a Format,
    table: Table<6>,
    query: ChangesQuery,
    /// Of the last entry that has been dealt with.
    seq: u64,
    is_cut_off: bool,
}

pub async fn run(target: &Target<'_>, flags: &Flags) -> Result<Outcome> {
    let mut follower = Follower {
        format: &target.flags.format,
        table: Table::new(["TIME (UTC)", "OP", "SOURCE", "POD", "WORKLOAD", "CHANGE"]),
        query: ChangesQuery {
            since: flags.since,
            sources: flags.source.clone(),
            ..ChangesQuery::default()
        },
        seq: 0,
        is_cut_off: false,
    };
    let count = follower.list(target).await?;
    if !flags.follow {
        follower.table.finish()?;
        if !follower.format.is_json() {
            output::line(&output::counted(count, "operation"))?;
        }
        return Ok(Outcome::Fine);
    }
    loop {
        follower.flush()?;
        let Err(error) = follower.watch(target).await else {
            continue;
        };
        if is_lasting(&error) || output::is_closed(&error) {
            return Err(error);
        }
        if !std::mem::replace(&mut follower.is_cut_off, true) {
            eprintln!("warning: {}; trying again", one_line(&format!("{error:#}")));
        }
        tokio::time::sleep(RETRY).await;
    }
}

impl Follower<'_> {
    /// Prints what the record has after `seq`, and returns how many entries the answer had.
    async fn list(&mut self, target: &Target<'_>) -> Result<usize> {
        let route = format!("/pods/changes?{}", self.query.to_query());
        let (entries, last): (Vec<Operation>, _) =
            ask_with_header(&target.agent().await?, &route, SEQ_HEADER).await?;
        let last = last.parse().context("the answer is not an agent's")?;
        let known = if last < self.seq { 0 } else { self.seq };
        entries
            .iter()
            .filter(|it| it.seq > known)
            .try_for_each(|it| self.print(it))?;
        self.seq = last;
        Ok(entries.len())
    }

    /// Returns when it should be called again at once.
    async fn watch(&mut self, target: &Target<'_>) -> Result<()> {
        // Every source is watched, so that `seq` keeps up with the record.
        let query = ChangesQuery {
            after: Some(self.seq),
            watches: true,
            ..ChangesQuery::default()
        };
        let response = target
            .agent()
            .await?
            .open(&format!("/pods/changes?{}", query.to_query()))
            .await?;
        if response.status() == StatusCode::GONE {
            eprintln!(
                "warning: some operations may have been missed, since the record no longer has them"
            );
            return self.list(target).await.map(drop);
        }
        ensure!(
            response.status().is_success(),
            "the agent answers {}",
            response.status()
        );
        self.is_cut_off = false;
        let (mut body, mut pending) = (response.into_body(), Vec::new());
        while let Ok(frame) = tokio::time::timeout(MAX_SILENCE, body.frame()).await {
            let Some(Ok(frame)) = frame else {
                bail!("the watch has ended")
            };
            pending.extend(frame.into_data().unwrap_or_default());
            let whole = pending
                .iter()
                .rposition(|byte| *byte == b'\n')
                .map_or(0, |at| at + 1);
            for entry in serde_json::Deserializer::from_slice(&pending[..whole]).into_iter() {
                let entry: Operation = entry.context("the answer is not an agent's")?;
                if self.query.admits(&entry) {
                    self.print(&entry)?;
                }
                self.seq = entry.seq;
            }
            pending.drain(..whole);
            ensure!(pending.len() < MAX_LINE, "the answer is not an agent's");
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.format.is_json() {
            Ok(())
        } else {
            self.table.print()
        }
    }

    fn print(&mut self, entry: &Operation) -> io::Result<()> {
        if self.format.is_json() {
            return output::json_line(entry);
        }
        let pod = &entry.pod;
        let status = (pod.source == Source::Api).then(|| match (&pod.exit_reason, pod.ready) {
            (Some(reason), _) => format!("{} ({reason})", pod.phase),
            (None, true) => "Ready".to_owned(),
            (None, false) => pod.phase.clone(),
        });
        let paths = entry
            .changed
            .iter()
            .filter(|it| !it.starts_with("status"))
            .cloned();
        let words = entry
            .change
            .clone()
            .or_else(|| paths.reduce(|all, next| format!("{all}, {next}")));
        let parts = [
            entry.initial.then(|| "(initial)".to_owned()),
            pod.file.clone(),
            status,
            words,
        ];
        let change = parts.into_iter().flatten().collect::<Vec<_>>().join("; ");
        let name = format!("{}/{}", pod.namespace, pod.name);
        self.table.row(
            PLAIN,
            [
                &output::date(entry.time),
                &entry.op,
                pod.source.name(),
                &name,
                &pod.workload,
                &change,
            ],
        )
    }
}
