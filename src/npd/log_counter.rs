//! `log-counter`: a plugin that fails when the journal has had enough matching entries of late.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, anyhow, ensure};
use clap::Parser;

use super::{go_regex, pflag, report::Report};
use crate::{
    host::{self, Host},
    logs::journal::Reader,
    matcher::Matcher,
    model::{
        plan::{JournalFilter, Place},
        record::{Arrival, Cursor, LogPosition, Record},
        trigger::{MAX_LINES, Trigger},
    },
};

const ADDS: &str = "--pattern";
const REVERTS: &str = "--revert-pattern";

/// Exits 1 if the journal has had enough matching entries of late, and 2 if it cannot tell.
#[derive(Debug, Parser)]
#[command(name = "log-counter")]
pub struct Flags {
    /// The entries' SYSLOG_IDENTIFIER
    #[arg(long, value_name = "NAME")]
    journald_source: Option<String>,
    /// The journal's folder [default: /var/log/journal and /run/log/journal]
    #[arg(long, value_name = "DIR")]
    log_path: Option<String>,
    /// How far back to count
    #[arg(long, value_name = "DURATION")]
    lookback: Option<String>,
    /// Leave out the entries of this long after boot
    #[arg(long, value_name = "DURATION")]
    delay: Option<String>,
    /// Each entry whose end this matches adds one
    #[arg(long)]
    pattern: Option<String>,
    /// Each entry whose end this matches takes one away
    #[arg(long, value_name = "PATTERN")]
    revert_pattern: Option<String>,
    /// The total that is a problem
    #[arg(long, default_value_t = 1, value_parser = crate::model::integer::parse)]
    count: i64,
    #[command(flatten)]
    logging: pflag::Logging,
}

pub fn run(flags: &Flags) -> Report {
    let span = |name, text| {
        let span = given(text).map(pflag::duration).transpose();
        span.map(Option::unwrap_or_default)
            .map_err(|cause| format!("--{name}: {cause}"))
    };
    let total = match (
        span("lookback", flags.lookback.as_deref()),
        span("delay", flags.delay.as_deref()),
    ) {
        (Ok(lookback), Ok(delay)) => count(flags, lookback, delay),
        (Err(cause), _) | (_, Err(cause)) => return Report::Fatal(cause),
    };
    match total {
        Ok(total) if total < flags.count => Report::Healthy,
        Ok(total) => Report::Problem(format!(
            "Found {total} matching logs, which meets the threshold of {}",
            flags.count
        )),
        Err(error) => Report::Unknown(format!("{error:#}")),
    }
}

fn given(text: Option<&str>) -> Option<&str> {
    text.filter(|text| !text.is_empty())
}

fn count(flags: &Flags, lookback: Duration, delay: Duration) -> Result<i64> {
    let source = flags.journald_source.clone().unwrap_or_default();
    ensure!(!source.is_empty(), "--journald-source is required");
    let patterns = [
        (ADDS, Some(flags.pattern.as_deref().unwrap_or_default())),
        (REVERTS, given(flags.revert_pattern.as_deref())),
    ];
    let mut triggers = Vec::new();
    for (flag, pattern) in patterns
        .into_iter()
        .filter_map(|(flag, pattern)| Some((flag, pattern?)))
    {
        let trigger = go_regex::translate(pattern)
            .and_then(|pattern| Trigger::ending(&flag.into(), &pattern, MAX_LINES, ""));
        triggers.push(trigger.map_err(|cause| anyhow!("{flag}: {cause}"))?);
    }

    let now = host::now();
    let folder = given(flags.log_path.as_deref()).map(|path| Place::Agent(PathBuf::from(path)));
    let filter = JournalFilter::Identifier(source);
    let mut journal = Reader::open(
        &Host::new("/"),
        folder.as_ref(),
        &filter,
        Some(now.ago(lookback)),
    )?;
    let (mut matcher, mut found, mut total) = (Matcher::new(&triggers), Vec::new(), 0);
    while let Some(entry) = journal.next_before(now)? {
        if entry.uptime < delay {
            continue;
        }
        let record = Record {
            text: &entry.message(),
            fields: "",
            is_fragment: false,
            is_error: false,
            position: LogPosition {
                cursor: Cursor::default(),
                time: entry.uptime,
                arrival: Arrival::Live,
            },
        };
        matcher.feed(&record, &mut found);
        for hit in found.drain(..) {
            total += if *hit.finding.rule == *ADDS { 1 } else { -1 };
        }
    }
    Ok(total)
}
