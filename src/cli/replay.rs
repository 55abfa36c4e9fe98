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
    labels::LabelsFlag,
    legibility::{Legibility, why_no_log},
    output::{self, Format, PLAIN, Table, counted},
};
use crate::{
    host,
    kernel::{
        OwnershipCheck,
        saved_log::{Form, SavedLine, SavedLog},
    },
    matcher::{Matcher, NearMiss},
    model::{
        change::Change,
        event::Incident,
        finding::Match,
        input::{Input, LogBatch},
        plan::{JournalFilter, Log, LogSource, Plan},
        record::Record,
        time::Now,
        trigger::Kind,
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
    node: LabelsFlag,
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
    has_near_miss: bool,
}

pub fn run(shared: &Shared, flags: &Flags) -> Result<Outcome> {
    let plan = Arc::new(shared.plan(flags.node.get())?);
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
    let mut state = State::offline(plan.clone(), "node", host.boot(), started);
    state.assume_labels(flags.node.get(), started);
    let mut replay = Replay {
        state,
        started,
        ownership: shared
            .host_root
            .is_some()
            .then(|| OwnershipCheck::new(host)),
        table: (!flags.format.is_json())
            .then(|| Table::new(["RECORD", "REASON", "CONDITION", "MESSAGE"])),
        incidents: 0,
        has_unproven: false,
        has_near_miss: false,
    };

    let (mut saved, mut records, mut matches) = (SavedLog::new(input), 0, Vec::new());
    let (mut unfit, mut legibility) = (BTreeMap::new(), Legibility::new());
    while let Some(line) = saved.next_line().with_context(unreadable)? {
        records += 1;
        for (log, matcher) in &mut matchers {
            let record = match as_read_by(log, &line, started) {
                Ok(Some(record)) => record,
                Ok(None) => continue,
                Err(cause) => {
                    *unfit.entry((&log.name, cause)).or_insert(0) += 1;
                    continue;
                }
            };
            let has_users_rules =
                (log.triggers.last()).is_some_and(|it| !matches!(it.kind, Kind::Builtin(_)));
            legibility.take(&line, matcher.builtin(), has_users_rules);
            if (replay.ownership.as_mut()).is_some_and(|it| it.may_be_forged(&record)) {
                matcher.feed_forgeable(&record, &mut matches);
            } else {
                matcher.feed(&record, &mut matches);
            }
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
    let dropped =
        |((log, cause), lines)| format!("{log} drops {}: {cause}", counted(lines, "line"));
    let mut warnings: Vec<_> = unfit.into_iter().map(dropped).collect();
    warnings
        .extend((saved.cut() > 0).then(|| format!("lines over 64 KiB were cut: {}", saved.cut())));
    let unread =
        (legibility.why_unread()).filter(|_| replay.incidents == 0 && !replay.has_near_miss);
    warnings.extend(legibility.warning().filter(|_| unread.is_none()));
    for warning in warnings {
        writeln!(io::stderr(), "warning: {warning}")?;
    }
    if let Some(why) = unread {
        bail!("{}: {why}", unreadable());
    }
    replay.finish(records)?;
    Ok(Outcome::Fine)
}

/// Nothing if the log skips the line. The error is why it does not fit the log's format.
fn as_read_by<'a>(
    log: &Log,
    line: &SavedLine<'a>,
    now: Now,
) -> Result<Option<Record<'a>>, &'static str> {
    let whole = Record {
        text: line.whole,
        fields: "",
        ..line.record
    };
    let Some(format) = &log.format else {
        let is_kernel_log = matches!(
            log.source,
            LogSource::Kernel(_)
                | LogSource::Journal {
                    filter: JournalFilter::Kernel,
                    ..
                }
        );
        let record = if is_kernel_log || line.form == Form::Kernel {
            line.record
        } else {
            whole
        };
        return Ok((!log.skips(record.text)).then_some(record));
    };
    if log.skips(line.whole) {
        return Ok(None);
    }
    // No such rule counts time, so the zone makes no difference.
    let (_, text) = format.read(line.whole, now.wall, &TimeZone::UTC)?;
    Ok(Some(Record { text, ..whole }))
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
        self.has_near_miss = true;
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
