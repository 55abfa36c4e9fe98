//! `nodevigil run`: checks the flags, and only then starts the agent.

use std::{
    env,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

use super::{Outcome, Shared, listen_address, logging, port_number};
use crate::{
    agent::{self, Launch},
    cluster::{self, Access, Api, Reporting},
    host::Host,
    model::{names, node::DEFAULT_HEARTBEAT},
    npd::{Monitors, flags::ExporterFlags, server_uri},
    plan::Refusal,
    serve::{self, Port},
};

#[derive(Debug, Args)]
#[command(next_help_heading = "The agent's options")]
#[group(id = "agent")]
pub struct Flags {
    /// Where the agent keeps what must survive its restarts
    #[arg(
        long,
        global = true,
        env = "NODEVIGIL_STATE_DIR",
        default_value = "/run/nodevigil",
        value_name = "DIR"
    )]
    state_dir: PathBuf,
    /// Do everything but write to the cluster
    #[arg(long, global = true)]
    shadow: bool,
    /// The address of /metrics
    #[arg(long, global = true, default_value = "127.0.0.1", value_parser = listen_address, value_name = "ADDRESS")]
    prometheus_address: IpAddr,
    /// The port of /metrics, or 0 for none
    #[arg(long, global = true, default_value_t = 20267, value_parser = port_number, value_name = "PORT")]
    prometheus_port: u16,
    #[arg(
        long,
        global = true,
        value_enum,
        default_value_t,
        value_name = "FORMAT"
    )]
    log_format: logging::Format,
    /// off, error, warn, info or debug
    #[arg(long, global = true, default_value = "info", value_name = "LEVEL")]
    log_level: LevelFilter,
}

/// What ends node-problem-detector with the status 255, where a bad flag gives 2.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct Fatal(anyhow::Error);

pub async fn run(shared: &Shared, flags: Flags, exporter: &ExporterFlags) -> Result<Outcome> {
    // First, since its default is to end the process, and loading can take a while.
    let hang_up = signal(SignalKind::hangup())?;
    let fatal = |error| {
        if shared.stands_in {
            Fatal(error).into()
        } else {
            error
        }
    };
    let (host, node_name) = (shared.host()?, shared.node_name()?);
    ensure!(
        !shared.stands_in || shared.config.is_some() || !shared.monitors.files()?.paths.is_empty(),
        "there is nothing to run: give --config.system-log-monitor, --config.custom-plugin-monitor, --config.system-stats-monitor or --config"
    );
    let monitors = shared.monitors().map_err(|error| {
        if error.is::<Refusal>() {
            fatal(error)
        } else {
            error
        }
    })?;
    let loader = shared.loader(monitors.as_ref())?;
    if !exporter.enable_k8s_exporter && flags.prometheus_port == 0 {
        return Err(fatal(anyhow!(
            "nothing would be reported: --enable-k8s-exporter and --prometheus-port are both off"
        )));
    }
    let cluster = connect(shared, &flags, exporter, &host, &node_name).await?;
    let ports = ports(shared, &flags).map_err(fatal)?;

    let _logging = logging::start(flags.log_format, flags.log_level)?;
    let manner = match (&cluster, flags.shadow) {
        (None, _) => "standalone, since no cluster is named",
        (Some(_), true) => "in shadow mode, writing nothing to the cluster",
        (Some(_), false) => "in a cluster",
    };
    tracing::info!(
        node = node_name,
        "nodevigil {} runs {manner}",
        env!("CARGO_PKG_VERSION")
    );
    let Monitors {
        stats, warnings, ..
    } = monitors.unwrap_or_default();
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    Box::pin(agent::run(Launch {
        node_name,
        host,
        stats,
        loader,
        state_dir: flags.state_dir,
        cluster,
        ports,
        hang_up,
    }))
    .await?;
    Ok(Outcome::Fine)
}

/// The agent opens its ports as it runs. node-problem-detector exits if it cannot, and so do we for it.
fn ports(shared: &Shared, flags: &Flags) -> Result<Vec<Port>> {
    let mut ports = Vec::new();
    for (address, routes) in [
        (
            SocketAddr::new(shared.address, shared.port),
            serve::STATUS_ROUTES,
        ),
        (
            SocketAddr::new(flags.prometheus_address, flags.prometheus_port),
            serve::METRICS_ROUTES,
        ),
    ] {
        if address.port() != 0 {
            let bind =
                || serve::bind(address).with_context(|| format!("cannot listen on {address}"));
            ports.push(Port {
                address,
                routes,
                listener: shared.stands_in.then(bind).transpose()?,
            });
        }
    }
    Ok(ports)
}

async fn connect(
    shared: &Shared,
    flags: &Flags,
    exporter: &ExporterFlags,
    host: &Host,
    node_name: &str,
) -> Result<Option<(Api, Reporting)>> {
    let access = match exporter.apiserver_override.as_str() {
        "" if shared.context.is_some() => {
            ensure!(shared.kubeconfig.is_some(), "--context needs --kubeconfig");
            Some(Access::for_operator(
                shared.kubeconfig.clone(),
                shared.context.clone(),
            )?)
        }
        "" => Access::for_agent(shared.kubeconfig.clone()),
        uri => Some(server_uri::access(uri).context("cannot use --apiserver-override")?),
    };
    let Some(access) = access.filter(|_| exporter.enable_k8s_exporter) else {
        return Ok(None);
    };
    ensure!(
        names::is_dns_subdomain(node_name),
        "{node_name:?} cannot be a Node's name: give --node-name"
    );
    let namespace = env::var("POD_NAMESPACE")
        .ok()
        .filter(|name| !name.is_empty());
    let namespace = namespace.unwrap_or_else(|| cluster::DEFAULT_NAMESPACE.to_owned());
    ensure!(
        names::is_dns_label(&namespace),
        "POD_NAMESPACE is {namespace:?}, which cannot be a namespace's name"
    );
    let writes = !flags.shadow;
    let longest = exporter.k8s_exporter_heartbeat_period;
    let heartbeat = longest.map_or(DEFAULT_HEARTBEAT, |longest| {
        longest.max(Duration::from_secs(1))
    });
    let reporting = Reporting {
        taints: writes,
        heartbeat: (writes && exporter.k8s_exporter_update_node_conditions).then_some(heartbeat),
        events: writes && exporter.k8s_exporter_write_events,
        event_namespace: Some(exporter.event_namespace.clone()).filter(|name| !name.is_empty()),
        namespace,
        watch_is_optional: shared.config.is_none() && shared.stands_in,
    };
    Ok(Some((access.connect(host).await?, reporting)))
}
