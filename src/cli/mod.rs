//! The command line: the flags that all commands share, and one file for each command.

mod check;
mod cleanup;
mod drift;
mod explain;
mod fleet;
mod history;
mod invocation;
mod labels;
mod legibility;
mod logging;
mod node_plan;
mod obeyed;
mod output;
mod pods;
mod remote;
mod replay;
mod run;
mod status;
mod validate;
mod when;
mod why;

use std::{ffi::OsString, net::IpAddr, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser, Subcommand};

use self::invocation::Program;
use crate::{
    cluster::{Access, Api},
    host::Host,
    model::{
        integer,
        plan::{NodeLabels, Plan},
        text::one_line,
    },
    npd::{
        Monitors,
        flags::{ExporterFlags, MonitorFlags},
        health, log_counter,
        report::Report,
    },
    plan::Loader,
};

const OTHER_PROGRAMS: &str = "Called as node-problem-detector, log-counter or health-checker, by a link or as the first word, it is that program.";

/// Detects node problems, tracks pods and removes readiness taints.
#[derive(Debug, Parser)]
#[command(name = "nodevigil", version, after_help = OTHER_PROGRAMS)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    shared: Shared,
    #[command(flatten)]
    run: run::Flags,
    #[command(flatten)]
    exporter: ExporterFlags,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the agent. This is the default
    Run,
    /// Say what is wrong with a node, whether it has happened before, and what to do
    Why(why::Flags),
    /// List a node's incidents, over restarts and reboots
    History(history::Flags),
    /// List a node's pods or its static pods' rollouts, follow their changes, or wait for one
    Pods(pods::Flags),
    /// Show where nodes' static pods differ
    Drift(drift::Flags),
    /// Say what a reason means, how it clears and what to do
    Explain(explain::Flags),
    /// Look at this machine once: host checks, the kernel log since boot, and manifests
    Check(check::Flags),
    /// Run the rules over a saved log
    Replay(replay::Flags),
    /// Check the config, or static pod manifests
    Validate(validate::Flags),
    /// Ask the local agent how the node is, or the API server how any node is
    Status(status::Flags),
    /// Take the agent's conditions, annotations, leases and added taints off Nodes
    Cleanup(cleanup::Flags),
}

#[derive(Debug, Args)]
struct Shared {
    /// The config. Without it: all built-in rules and checks, and no gates
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// This node's name [default: the host name]
    #[arg(
        long,
        global = true,
        visible_alias = "hostname-override",
        env = "NODE_NAME",
        value_name = "NAME"
    )]
    node_name: Option<String>,
    /// How to reach the cluster [default: the pod's service account]
    #[arg(long, global = true, env = "KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<OsString>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// Where the node's root filesystem is [default: /]
    #[arg(long, global = true, value_name = "DIR")]
    host_root: Option<PathBuf>,
    /// The address of the agent's status routes
    #[arg(long, global = true, default_value = "127.0.0.1", value_parser = listen_address)]
    address: IpAddr,
    /// The port of the agent's status routes, or 0 for none
    #[arg(long, global = true, default_value_t = 20266, value_parser = port_number)]
    port: u16,
    #[command(flatten)]
    monitors: MonitorFlags,
    /// Whether the command line is node-problem-detector's, and with it the exit statuses.
    #[arg(skip)]
    stands_in: bool,
}

/// How a command that ran to its end went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Fine,
    Findings,
}

impl Outcome {
    fn of(has_findings: bool) -> Self {
        if has_findings {
            Self::Findings
        } else {
            Self::Fine
        }
    }
}

/// Runs the command that the process's arguments name, and returns its exit status.
#[must_use]
pub fn main() -> ExitCode {
    match invocation::read() {
        Program::Nodevigil(cli) => run_command(*cli),
        Program::LogCounter(flags) => log_counter::run(&flags).deliver(),
        Program::HealthChecker(flags) => block_on(async { Ok(health::run(&flags).await) })
            .unwrap_or_else(|error| Report::Unknown(error.to_string()))
            .deliver(),
    }
}

fn run_command(cli: Cli) -> ExitCode {
    let Cli {
        command,
        shared,
        run,
        exporter,
    } = cli;
    let outcome = match command {
        None | Some(Command::Run) => block_on(run::run(&shared, run, &exporter)),
        Some(Command::Why(flags)) => block_on(why::run(&shared, &flags)),
        Some(Command::History(flags)) => block_on(history::run(&shared, &flags)),
        Some(Command::Pods(flags)) => block_on(pods::run(&shared, &flags)),
        Some(Command::Drift(flags)) => block_on(drift::run(&shared, &flags)),
        Some(Command::Explain(flags)) => explain::run(&flags),
        Some(Command::Check(flags)) => block_on(check::run(&shared, &flags)),
        Some(Command::Replay(flags)) => replay::run(&shared, &flags),
        Some(Command::Validate(flags)) => validate::run(&shared, &flags),
        Some(Command::Status(flags)) => block_on(status::run(&shared, &flags)),
        Some(Command::Cleanup(flags)) => block_on(cleanup::run(&shared, &flags)),
    };
    match outcome {
        Ok(Outcome::Fine) => ExitCode::SUCCESS,
        Ok(Outcome::Findings) => ExitCode::from(1),
        Err(error) if output::is_closed(&error) => ExitCode::SUCCESS,
        Err(error) => {
            for line in format!("{error:#}").lines() {
                eprintln!("error: {}", one_line(line));
            }
            ExitCode::from(if error.is::<run::Fatal>() { 255 } else { 2 })
        }
    }
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(work);
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

/// An empty address means every interface.
fn listen_address(text: &str) -> Result<IpAddr, std::net::AddrParseError> {
    match text {
        "" => "::",
        "localhost" => "127.0.0.1",
        _ => text.trim_matches(['[', ']']),
    }
    .parse()
}

/// Zero and below turn a server off.
fn port_number(text: &str) -> Result<u16, String> {
    u16::try_from(integer::parse(text)?.max(0)).map_err(|_| "the highest port is 65535".to_owned())
}

impl Shared {
    fn host(&self) -> Result<Host> {
        let root = self.host_root.clone().unwrap_or_else(|| "/".into());
        ensure!(
            root.is_dir(),
            "--host-root {} is not a folder",
            root.display()
        );
        Ok(Host::new(root))
    }

    async fn operators_api(&self) -> Result<Api> {
        let access = Access::for_operator(self.kubeconfig.clone(), self.context.clone())?;
        access.connect(&self.host()?).await
    }

    fn given_node_name(&self) -> Option<&str> {
        self.node_name
            .as_deref()
            .map(str::trim)
            .filter(|name| !name.is_empty())
    }

    /// Like the kubelet, it takes the host name in lower case.
    fn node_name(&self) -> Result<String> {
        let host_name = || {
            crate::host::host_name()
                .ok()
                .map(|name| name.to_lowercase())
        };
        self.given_node_name()
            .map(str::to_owned)
            .or_else(host_name)
            .context("the host has no name: give --node-name")
    }

    /// Nothing unless a flag names one of node-problem-detector's files.
    fn monitors(&self) -> Result<Option<Monitors>> {
        let files = self.monitors.files()?;
        Ok((!files.paths.is_empty())
            .then(|| Monitors::load(&files))
            .transpose()?)
    }

    fn loader(&self, monitors: Option<&Monitors>) -> Result<Loader> {
        Ok(Loader {
            file: self.config.clone(),
            is_values: false,
            labels: NodeLabels::NoNode,
            has_gpu: self.host()?.has_gpu(),
            monitors: monitors.map(|monitors| (monitors.fragment.clone(), monitors.hash)),
        })
    }

    fn plan(&self, labels: NodeLabels) -> Result<Plan> {
        let monitors = self.monitors()?;
        for warning in monitors.iter().flat_map(|monitors| &monitors.warnings) {
            eprintln!("warning: {warning}");
        }
        Ok(Loader {
            labels,
            ..self.loader(monitors.as_ref())?
        }
        .load()?)
    }
}
