//! node-problem-detector's flags.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::Args;

use super::pflag::{self, List, Switch};
use crate::model::names;

const HEADING: &str = "node-problem-detector's options";

#[derive(Debug, Args)]
#[command(about = None, long_about = None, next_help_heading = HEADING)]
pub struct MonitorFlags {
    /// Log monitors' JSON files. Without --config, only the monitors run
    #[arg(long = "config.system-log-monitor", global = true, value_parser = pflag::list, value_name = "FILES")]
    logs: Vec<List>,
    /// Custom plugin monitors' JSON files
    #[arg(long = "config.custom-plugin-monitor", global = true, value_parser = pflag::list, value_name = "FILES")]
    plugins: Vec<List>,
    /// System stats monitors' JSON files
    #[arg(long = "config.system-stats-monitor", global = true, value_parser = pflag::list, value_name = "FILES")]
    stats: Vec<List>,
    #[arg(long, global = true, hide = true, value_parser = pflag::list)]
    system_log_monitors: Vec<List>,
    #[arg(long, global = true, hide = true, value_parser = pflag::list)]
    custom_plugin_monitors: Vec<List>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Log,
    Plugin,
    Stats,
}

/// The monitors' files, each once.
#[derive(Debug, Default)]
pub struct Files {
    pub paths: Vec<(Kind, PathBuf)>,
    pub warnings: Vec<String>,
}

impl MonitorFlags {
    pub fn files(&self) -> Result<Files> {
        let mut files = Files::default();
        for (kind, flag, new, old) in [
            (
                Kind::Log,
                "system-log-monitor",
                &self.logs,
                &*self.system_log_monitors,
            ),
            (
                Kind::Plugin,
                "custom-plugin-monitor",
                &self.plugins,
                &self.custom_plugin_monitors,
            ),
            (Kind::Stats, "system-stats-monitor", &self.stats, &[]),
        ] {
            let is_given = |lists: &[List]| lists.iter().any(|list| !list.0.is_empty());
            if is_given(old) {
                ensure!(
                    !is_given(new),
                    "--{flag}s is the old name of --config.{flag}: give only one"
                );
                files
                    .warnings
                    .push(format!("--{flag}s is deprecated: use --config.{flag}"));
            }
            for path in new.iter().chain(old).flat_map(|list| &list.0) {
                if files.paths.iter().any(|(_, seen)| seen == path) {
                    files
                        .warnings
                        .push(format!("{path} is named twice, and is read once"));
                } else {
                    files.paths.push((kind, path.into()));
                }
            }
        }
        Ok(files)
    }
}

#[derive(Debug, Args)]
#[command(about = None, long_about = None, next_help_heading = HEADING)]
pub struct ExporterFlags {
    /// Whether to use the cluster at all
    #[arg(long, switch = true)]
    pub enable_k8s_exporter: bool,
    /// The API server, with the options inClusterConfig, auth, insecure and useServiceAccount
    #[arg(
        long,
        default_value = "",
        hide_default_value = true,
        value_name = "URI"
    )]
    pub apiserver_override: String,
    /// Whether to send events
    #[arg(long, switch = true)]
    pub k8s_exporter_write_events: bool,
    /// Whether to write the Node's conditions
    #[arg(long, switch = true)]
    pub k8s_exporter_update_node_conditions: bool,
    /// The longest time between two writes of the conditions [default: 5 to 6 minutes]
    #[arg(long, value_parser = pflag::duration, value_name = "DURATION")]
    pub k8s_exporter_heartbeat_period: Option<Duration>,
    /// Where the Node's events go [default: default]
    #[arg(long, default_value = "", hide_default_value = true, value_parser = namespace, value_name = "NAME")]
    pub event_namespace: String,
    #[arg(long = "exporter.stackdriver", hide = true, value_parser = no_stackdriver)]
    stackdriver: Option<()>,
    // The agent waits for the API server without end, and paces its own writes.
    #[arg(long, hide = true, value_parser = pflag::duration)]
    apiserver_wait_timeout: Option<Duration>,
    #[arg(long, hide = true, value_parser = pflag::duration)]
    apiserver_wait_interval: Option<Duration>,
    #[arg(long, hide = true)]
    kube_api_qps: Option<f32>,
    #[arg(long, hide = true, value_parser = crate::model::integer::parse)]
    kube_api_burst: Option<i64>,
    #[command(flatten)]
    logging: pflag::Logging,
}

fn namespace(text: &str) -> Result<String, &'static str> {
    (text.is_empty() || names::is_dns_label(text))
        .then(|| text.to_owned())
        .ok_or("it cannot be a namespace's name")
}

fn no_stackdriver(file: &str) -> Result<(), &'static str> {
    file.is_empty().then_some(()).ok_or(
        "there is no Stackdriver exporter. Drop the flag, and have Google Cloud Managed Service for Prometheus scrape /metrics on --prometheus-port",
    )
}
