//! `health-checker`: a plugin that probes one of the node's daemons, and has systemd restart it.

mod grep;
mod probe;

use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use nix::sys::signal::Signal;
use regex::Regex;

use self::probe::Answer;
use super::{
    pflag::{self, Switch},
    report::Report,
};
use crate::host::systemd::dbus::Unit;
use crate::{
    host::{self, Host},
    logs::journal::Reader,
    model::plan::JournalFilter,
};

/// Exits 1 if a daemon of the node is unhealthy, and 2 if it cannot tell.
#[derive(Debug, Parser)]
#[command(name = "health-checker")]
pub struct Flags {
    #[arg(long, value_enum, default_value_t = Component::Kubelet)]
    component: Component,
    /// Its systemd unit [default: the component's name, or containerd for cri]
    #[arg(long, alias = "systemd-service", value_name = "UNIT")]
    service: Option<String>,
    /// Whether to kill an unhealthy daemon, for systemd to start it again
    #[arg(long, switch = true)]
    enable_repair: bool,
    /// How long the daemon must have run before it is killed
    #[arg(long, default_value = "2m", value_parser = pflag::duration, value_name = "DURATION")]
    cooldown_time: Duration,
    /// How long the daemon has to answer
    #[arg(long, default_value = "10s", value_parser = pflag::duration, value_name = "DURATION")]
    health_check_timeout: Duration,
    #[arg(
        long,
        default_value = "unix:///var/run/containerd/containerd.sock",
        value_name = "SOCKET"
    )]
    cri_socket_path: String,
    /// How long the container runtime has to answer, if that is less
    #[arg(long, default_value = "2s", value_parser = pflag::duration, value_name = "DURATION")]
    cri_timeout: Duration,
    /// Unhealthy if the unit has logged so many lines that `grep -i` would find
    #[arg(long, value_delimiter = ',', value_parser = log_pattern, value_name = "COUNT:PATTERN")]
    log_pattern: Vec<(u64, Regex)>,
    /// How far back to count lines, or 0 for since the unit started
    #[arg(long, default_value = "0", value_parser = pflag::duration, value_name = "DURATION")]
    loopback_time: Duration,
    #[arg(long, hide = true)]
    crictl_path: Option<String>,
    #[command(flatten)]
    logging: pflag::Logging,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Component {
    Kubelet,
    KubeProxy,
    Docker,
    Cri,
}

impl Component {
    fn name(self) -> &'static str {
        match self {
            Self::Kubelet => "kubelet",
            Self::KubeProxy => "kube-proxy",
            Self::Docker => "docker",
            Self::Cri => "cri",
        }
    }
}

fn log_pattern(text: &str) -> Result<(u64, Regex), String> {
    let parts = text
        .split_once(':')
        .filter(|(_, pattern)| !pattern.is_empty());
    match parts.map(|(count, pattern)| (count.parse(), pattern)) {
        Some((Ok(count @ 1..), pattern)) => Ok((count, grep::compile(pattern)?)),
        _ => Err("write a count above 0, a colon and a pattern".to_owned()),
    }
}

pub async fn run(flags: &Flags) -> Report {
    let component = flags.component.name();
    let service = match flags.service.as_deref().unwrap_or_default() {
        "" if flags.component == Component::Cri => "containerd",
        "" => component,
        service => service,
    };
    match check(flags, &Unit::new(service)).await {
        Ok(true) => Report::Healthy,
        Ok(false) => Report::Problem(format!(
            "{component}:{service} was found unhealthy; repair flag : {}",
            flags.enable_repair
        )),
        Err(error) => Report::Unknown(format!("error checking {component} health: {error:#}")),
    }
}

/// Whether the daemon is healthy.
async fn check(flags: &Flags, unit: &Unit) -> Result<bool> {
    let answer = probe::ask(flags, unit).await?;
    let cause = match (answer, logged_too_much(flags, unit)?) {
        (Answer::Fine, None) => return Ok(true),
        (Answer::Failing(cause), _) | (_, Some(cause)) => cause,
        (Answer::OutOfReach(cause), None) => {
            eprintln!("{cause}; the fault may be the checker's, so nothing is repaired");
            return Ok(false);
        }
    };
    eprintln!("{cause}");
    if flags.enable_repair
        && let Err(error) = repair(flags, unit)
    {
        eprintln!("cannot repair {}: {error:#}", unit.name);
    }
    Ok(false)
}

fn repair(flags: &Flags, unit: &Unit) -> Result<()> {
    if unit.uptime()? <= flags.cooldown_time {
        return Ok(());
    }
    if flags.component == Component::Docker {
        // It then writes its goroutines' stacks to a file.
        unit.kill(Signal::SIGUSR1)?;
    }
    unit.kill(Signal::SIGTERM)?;
    eprintln!("killed {}", unit.name);
    Ok(())
}

/// Says which pattern has reached its count, if any.
fn logged_too_much(flags: &Flags, unit: &Unit) -> Result<Option<String>> {
    if flags.log_pattern.is_empty() {
        return Ok(None);
    }
    let span = match (unit.uptime()?, flags.loopback_time) {
        (uptime, Duration::ZERO) => uptime,
        (uptime, limit) => uptime.min(limit),
    };
    let (now, filter) = (host::now(), JournalFilter::Unit(unit.name.clone()));
    let mut journal = Reader::open(&Host::new("/"), None, &filter, Some(now.ago(span)))?;
    let machine = host::host_name()?;
    let mut counts = vec![0; flags.log_pattern.len()];
    while let Some(entry) = journal.next_before(now)? {
        // Patterns were written for what journalctl prints.
        let [program, pid] =
            ["SYSLOG_IDENTIFIER", "_PID"].map(|name| entry.field(name).unwrap_or_default());
        let date = entry.wall.strftime("%b %d %H:%M:%S");
        let text = format!("{date} {machine} {program}[{pid}]: {}", entry.message());
        for ((enough, pattern), count) in flags.log_pattern.iter().zip(&mut counts) {
            *count += text.lines().filter(|line| pattern.is_match(line)).count() as u64;
            if *count >= *enough {
                return Ok(Some(format!(
                    "{} has logged {count} lines that match {pattern}",
                    unit.name
                )));
            }
        }
    }
    Ok(None)
}
