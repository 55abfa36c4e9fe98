//! `nodevigil replay`: runs the rules over a saved log, through the agent's own state.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use jiff::tz::TimeZone;
use serde_json::json;

use super::{
    Outcome, Shared,
    output::{self, Format, PLAIN, Table, counted},
};
use crate::{
    host,
    kernel::{OwnershipCheck, saved_log::SavedLog},
    matcher::{Matcher, NearMiss},
    model::{
        change::Change,
        event::Incident,
        finding::Match,
        input::{Input, LogBatch},
        plan::{Log, Plan},
        record::Record,
        time::Now,
    },
    state::State,
};

/// No log's clock counts beyond this, so that no sum of times can overflow.
const LATEST: Duration = Duration::from_secs(1 << 40);

#[derive(Debug, Args)]
pub struct Flags {
    /// Records of /dev/kmsg, or what dmesg or journalctl printed. `-` is standard input
    file: PathBuf,
    /// Run only the rules of this log, such as `kernel` [default: those of every log]
    #[arg(long, value_name = "NAME")]
    log: Option<String>,
    /// Also say why a rule nearly matched a line
    #[arg(long)]
    explain: bool,
    #[command(flatten)]
    format: Format,
}

struct Replay {
    state: State,
    started: Now,
    /// Only with `--host-root`, since a saved log is seldom this machine's.
    ownership: Option<OwnershipCheck>,
    /// Absent for JSON.
    table: Option<Table<4>>,
    incidents: usize,
    has_unproven: bool,
}

pub fn run(shared: &Shared, flags: &Flags) -> Result<Outcome> {
    let plan = Arc::new(shared.plan()?);
    let logs = chosen_logs(&plan, flags.log.as_deref())?;
    let mut matchers: Vec<_> = logs
        .into_iter()
        .map(|log| (log, Matcher::new(&log.triggers)))
        .collect();
    let unreadable = || format!("cannot read {}", flags.file.display());
    let input: Box<dyn Read> = if flags.file.as_os_str() == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(&flags.file).with_context(unreadable)?)
    };
    let mut input = BufReader::new(input);
    if let Some(why) = why_no_log(input.fill_buf().with_context(unreadable)?) {
        bail!("{}: {why}", unreadable());
    }
    let (host, started) = (shared.host()?, host::now());
    let mut replay = Replay {
        state: State::offline(plan.clone(), "node", host.boot(), started),
        started,
        ownership: shared
            .host_root
            .is_some()
            .then(|| OwnershipCheck::new(host)),
        table: (!flags.format.is_json())
            .then(|| Table::new(["RECORD", "REASON", "CONDITION", "MESSAGE"])),
        incidents: 0,
        has_unproven: false,
    };

    let (mut saved, mut records, mut matches) = (SavedLog::new(input), 0, Vec::new());
    let mut unfit = BTreeMap::new();
    while let Some((line, record)) = saved.next_line().with_context(unreadable)? {
        records += 1;
        for (log, matcher) in &mut matchers {
            let record = match as_read_by(log, line, record, started) {
                Ok(Some(record)) => record,
                Ok(None) => continue,
                Err(cause) => {
                    *unfit.entry((&log.name, cause)).or_insert(0) += 1;
                    continue;
                }
            };
            matcher.feed(&record, &mut matches);
            replay.take(log, &mut matches)?;
            if flags.explain {
                matcher
                    .explain(&record)
                    .iter()
                    .try_for_each(|miss| replay.explain(&record, miss))?;
            }
        }
    }
    for (log, matcher) in &mut matchers {
        matcher.flush(&mut matches);
        replay.take(log, &mut matches)?;
    }
    for ((log, cause), lines) in unfit {
        writeln!(
            io::stderr(),
            "warning: {log} drops {}: {cause}",
            counted(lines, "line")
        )?;
    }
    if saved.cut() > 0 {
        writeln!(
            io::stderr(),
            "warning: lines over 64 KiB were cut: {}",
            saved.cut()
        )?;
    }
    replay.finish(records)?;
    Ok(Outcome::Fine)
}

/// Tells by a file's first bytes what would otherwise pass for a log with no fault in it.
fn why_no_log(head: &[u8]) -> Option<&'static str> {
    let holds = |part: &[u8]| memchr::memmem::find(head, part).is_some();
    let is_control = |byte: &&u8| matches!(byte, 1..=8 | 14..=26 | 28..=31);
    // UTF-16 has single zero bytes, and a log that a crash cut short can begin with many.
    let first_line = head.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let has_zeros = first_line
        .windows(4)
        .any(|bytes| matches!(bytes, [1..=255, 0, 0, 0]));
    if has_zeros
        || first_line.iter().any(|byte| is_control(&byte))
        || head.iter().filter(is_control).count() > head.len() / 32 + 8
    {
        Some(
            "no line was understood, since it is not text; if it is compressed, unpack it as in \
             `zcat FILE | nodevigil replay -`, and print a journal file with `journalctl -k --file FILE`",
        )
    } else if holds(b"__CURSOR") || holds(b"\"dmesg\": [") {
        Some("it is a structured export; save the plain output of journalctl or dmesg")
    } else if !holds(b"\n") && memchr::memchr_iter(b'\r', head).count() > 1 {
        Some("its lines end in CR alone; convert them with `tr '\\r' '\\n'`")
    } else {
        None
    }
}

/// Nothing if the log skips the line. The error is why it does not fit the log's format.
fn as_read_by<'a>(
    log: &Log,
    line: &'a str,
    record: Record<'a>,
    now: Now,
) -> Result<Option<Record<'a>>, &'static str> {
    let Some(format) = &log.format else {
        return Ok((!log.skips(record.text)).then_some(record));
    };
    if log.skips(line) {
        return Ok(None);
    }
    // No such rule counts time, so the zone makes no difference.
    let (_, text) = format.read(line, now.wall, &TimeZone::UTC)?;
    Ok(Some(Record {
        text,
        fields: "",
        ..record
    }))
}

fn chosen_logs<'a>(plan: &'a Plan, name: Option<&str>) -> Result<Vec<&'a Log>> {
    let chosen: Vec<_> = plan
        .logs
        .iter()
        .filter(|log| name.is_none_or(|name| *log.name == *name))
        .collect();
    let known: Vec<_> = plan.logs.iter().map(|log| &*log.name).collect();
    ensure!(
        !chosen.is_empty(),
        "there are no rules for that log; the config's logs are [{}]",
        known.join(", ")
    );
    Ok(chosen)
}

impl Replay {
    fn take(&mut self, log: &Log, matches: &mut Vec<Match>) -> io::Result<()> {
        if let Some(ownership) = &mut self.ownership {
            for found in &mut *matches {
                ownership.examine(found);
            }
        }
        for of_record in matches.chunk_by(|one, next| one.position == next.position) {
            let position = of_record[0].position;
            let batch = LogBatch {
                log: log.name.clone(),
                matches: of_record.to_vec(),
                ..LogBatch::default()
            };
            // The log's clock, so that `clearAfter` passes as it did then.
            let now = Now {
                uptime: position.time.min(LATEST),
                ..self.started
            };
            self.state.step(Input::Tick, now);
            let changes = self.state.step(Input::Log(batch), now);
            for incident in changes.into_iter().filter_map(Change::into_incident) {
                self.show(
                    position.cursor.position,
                    &Incident {
                        time: None,
                        ..incident
                    },
                )?;
            }
        }
        matches.clear();
        Ok(())
    }

    fn show(&mut self, record: u64, incident: &Incident) -> io::Result<()> {
        self.incidents += 1;
        self.has_unproven |= incident.condition_if_own.is_some();
        let Some(table) = &mut self.table else {
            return output::json_line(incident);
        };
        let (style, condition) = output::condition_cell(incident);
        table.row(
            style,
            [
                &record.to_string(),
                &incident.reason,
                &condition,
                &incident.message,
            ],
        )
    }

    /// As JSON it goes to standard error, so that each line of the output is an incident.
    fn explain(&mut self, record: &Record, miss: &NearMiss) -> io::Result<()> {
        let rule = self
            .state
            .plan
            .rules
            .iter()
            .find(|rule| rule.id == miss.rule);
        let (reason, number) = (
            rule.map_or("", |rule| &rule.reason),
            record.position.cursor.position,
        );
        let Some(table) = &mut self.table else {
            return writeln!(
                io::stderr(),
                "{}",
                json!({"record": number, "nearly": reason, "why": miss.why, "line": record.text})
            );
        };
        table.row(
            PLAIN,
            [
                &number.to_string(),
                &format!("nearly {reason}"),
                "-",
                &format!("{}; the line is: {}", miss.why, record.text),
            ],
        )
    }

    fn finish(self, records: usize) -> io::Result<()> {
        let Some(table) = self.table else {
            return Ok(());
        };
        table.finish()?;
        output::line(&format!(
            "{} in {}",
            counted(self.incidents, "incident"),
            counted(records, "record")
        ))?;
        if self.has_unproven {
            output::line(
                "A condition in parentheses needs proof that the task or device is the node's own, which no log holds.",
            )?;
        }
        Ok(())
    }
}
