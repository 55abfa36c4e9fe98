//! `nodevigil check`: one look at this machine, through the agent's own state.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use anstyle::Style;
use anyhow::{Result, ensure};
use clap::Args;
use futures_util::future::join_all;
use tokio::sync::watch;

use super::{
    Outcome, Shared,
    labels::LabelsFlag,
    output::{self, BAD, Format, GOOD, PLAIN, Table, UNSURE, counted},
};
use crate::{
    checks,
    host::{self, Host},
    kernel, logs,
    model::{
        change::Change,
        event::Incident,
        finding::{Finding, Verdict},
        input::Input,
        plan::{LogSource, Plan},
    },
    plugins::Plugins,
    pods::sources,
    probes::Runner,
    state::State,
};

const MANIFESTS: &str = "manifests";
/// Someone waits for this command, so a slower read is Unknown.
const READ_TIMEOUT: Duration = Duration::from_millis(700);

#[derive(Debug, Args)]
pub struct Flags {
    #[command(flatten)]
    node: LabelsFlag,
    #[command(flatten)]
    format: Format,
}

struct Look {
    state: State,
    /// By detector: its worst verdict, and the messages that have it.
    verdicts: BTreeMap<Arc<str>, (Verdict, Vec<String>)>,
    incidents: Vec<Incident>,
}

pub async fn run(shared: &Shared, flags: &Flags) -> Result<Outcome> {
    let (host, node_name, plan) = (
        shared.host()?,
        shared.node_name()?,
        Arc::new(for_one_look(shared.plan(flags.node.get())?)),
    );
    let mut state = State::offline(plan.clone(), &node_name, host.boot(), host::now());
    state.assume_labels(flags.node.get(), host::now());
    let mut look = Look {
        state,
        verdicts: BTreeMap::new(),
        incidents: Vec::new(),
    };
    look.at_manifests(&host, &node_name).await;
    look.at_logs(&host);
    let plugins = Plugins::new()?;
    let for_checks = checks::Shared::new(
        &host,
        &node_name,
        watch::Sender::default().subscribe(),
        &plugins,
    );
    let mut runners: Vec<_> = (plan.probes.iter())
        .map(|probe| Runner::new(probe, &for_checks, &plugins))
        .collect();
    for runner in &mut runners {
        if let Runner::Check(check) = runner {
            (check.cx.read_timeout, check.cx.is_one_look) = (READ_TIMEOUT, true);
        }
    }
    for input in join_all(runners.iter_mut().map(Runner::run))
        .await
        .into_iter()
        .flatten()
    {
        look.take(input);
    }

    output::unless_closed(if flags.format.is_json() {
        for warning in look.state.pods.warnings() {
            eprintln!("warning: {warning}");
        }
        look.incidents.iter().try_for_each(output::json_line)
    } else {
        look.print()
    })?;
    let unknown: Vec<_> = (look.verdicts.iter())
        .filter(|(_, (verdict, _))| *verdict == Verdict::Unknown)
        .map(|(detector, (_, causes))| {
            let what = if **detector == *kernel::DETECTOR {
                "the kernel log"
            } else {
                detector
            };
            format!("{what} was not checked: {}", causes.join("; "))
        })
        .collect();
    ensure!(
        unknown.is_empty() || !look.incidents.is_empty(),
        "{}",
        unknown.join("\n")
    );
    Ok(Outcome::of(!look.incidents.is_empty()))
}

/// There is no second run to confirm a failure, and no API to ask.
fn for_one_look(mut plan: Plan) -> Plan {
    for rule in &mut plan.rules {
        rule.failures = 1;
    }
    for log in plan
        .logs
        .iter_mut()
        .filter(|log| *log.name == *kernel::DETECTOR || matches!(log.source, LogSource::Kernel(_)))
    {
        log.lookback = Duration::MAX;
    }
    (plan.settings.pods.api, plan.settings.pods.grace) = (false, Duration::ZERO);
    plan.gates.clear();
    plan
}

impl Look {
    async fn at_manifests(&mut self, host: &Host, node_name: &str) {
        if !self.state.plan.settings.pods.static_pods {
            return;
        }
        let found = sources::look_once(&self.state.plan.settings.pods, node_name, host).await;
        let found = found.map_err(|error| error.to_string()).map(|inputs| {
            for input in inputs {
                self.take(Input::Pods(input));
            }
            self.take(Input::Tick);
        });
        let stats = self.state.pods.stats();
        let pods = stats.iter().map(|source| source.pods).sum();
        let error = stats.into_iter().find_map(|source| source.error);
        let (verdict, message) = match (found.and(error.map_or(Ok(()), Err)), pods) {
            (_, _) if !self.incidents.is_empty() => (
                Verdict::Raised,
                counted(self.incidents.len(), "problem") + ", listed below",
            ),
            (Err(cause), _) => (Verdict::Unknown, cause),
            (Ok(()), 0) => (
                Verdict::NotApplicable,
                "there are no static pods".to_owned(),
            ),
            (Ok(()), pods) => (Verdict::Ok, counted(pods, "static pod")),
        };
        self.note(MANIFESTS.into(), verdict, message);
    }

    fn at_logs(&mut self, host: &Host) {
        for log in &self.state.plan.clone().logs {
            let before = self.incidents.len();
            let read = logs::read_backlog(log, host, |batch| self.take(Input::Log(batch)));
            let (verdict, message) = match (read, self.incidents.len() - before) {
                (Err(error), _) => (Verdict::Unknown, error.to_string()),
                (Ok(()), 0) => (Verdict::Ok, "no fault is logged".to_owned()),
                (Ok(()), found) => (
                    Verdict::Raised,
                    counted(found, "problem") + ", listed below",
                ),
            };
            self.note(log.name.clone(), verdict, message);
        }
    }

    fn take(&mut self, input: Input) {
        if let Input::Polled(poll) = &input {
            for finding in &poll.findings {
                self.note_finding(finding);
            }
        }
        let changes = self.state.step(input, host::now());
        self.incidents
            .extend(changes.into_iter().filter_map(Change::into_incident));
    }

    fn note_finding(&mut self, finding: &Finding) {
        if let Some(rule) = self
            .state
            .plan
            .rules
            .iter()
            .find(|rule| rule.id == finding.rule)
        {
            let message = [Some(&finding.message), finding.detail.as_ref()]
                .into_iter()
                .flatten()
                .cloned();
            self.note(
                rule.detector.clone(),
                finding.verdict,
                message.collect::<Vec<_>>().join(": "),
            );
        }
    }

    fn note(&mut self, detector: Arc<str>, verdict: Verdict, message: String) {
        let (worst, messages) = self
            .verdicts
            .entry(detector)
            .or_insert((verdict, Vec::new()));
        if gravity(verdict).0 > gravity(*worst).0 {
            (*worst, *messages) = (verdict, Vec::new());
        }
        if verdict == *worst && !messages.contains(&message) {
            messages.push(message);
        }
    }

    fn print(&self) -> io::Result<()> {
        let mut table = Table::new(["CHECK", "RESULT", "MESSAGE"]);
        for (detector, (verdict, messages)) in &self.verdicts {
            let (_, style, word) = gravity(*verdict);
            for (at, message) in messages.iter().enumerate() {
                table.row(
                    style,
                    if at == 0 {
                        [detector, word, message]
                    } else {
                        ["", "", message]
                    },
                )?;
            }
        }
        for warning in self.state.pods.warnings() {
            table.row(UNSURE, [MANIFESTS, "warning", &warning])?;
        }
        table.finish()?;
        let mut table = Table::new(["AGE", "REASON", "CONDITION", "MESSAGE"]);
        for incident in &self.incidents {
            let (style, condition) = output::condition_cell(incident);
            table.row(
                style,
                [
                    &incident.time.map(output::age).unwrap_or_default(),
                    &incident.reason,
                    &condition,
                    &incident.message,
                ],
            )?;
        }
        table.finish()?;
        let unknown = self
            .verdicts
            .values()
            .filter(|(verdict, _)| *verdict == Verdict::Unknown)
            .count();
        let mut summary = vec![counted(self.incidents.len(), "problem")];
        summary
            .extend((unknown > 0).then(|| format!("{} could not look", counted(unknown, "check"))));
        let silenced: u64 = self.state.problems.tally.silenced.values().sum();
        summary.extend((silenced > 0).then(|| format!("{silenced} silenced")));
        output::line(&summary.join("; "))
    }
}

fn gravity(verdict: Verdict) -> (u8, Style, &'static str) {
    match verdict {
        Verdict::NotApplicable => (0, PLAIN, "n/a"),
        Verdict::Ok => (1, GOOD, "ok"),
        Verdict::Unknown => (2, UNSURE, "unknown"),
        Verdict::Raised => (3, BAD, "problem"),
    }
}
