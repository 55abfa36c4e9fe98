//! How this node's kubelet is set up: by its live process, else by the files that start it.

mod config;
mod flags;
mod launch;
mod platforms;
mod process;
#[cfg(test)]
mod tests;

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

pub use self::process::{Search, cgroups};
use self::{config::Config, launch::Launch};
use super::Host;

const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";
const CRIO_SOCKET: &str = "/var/run/crio/crio.sock";
const CRI_DOCKERD_SOCKET: &str = "/var/run/cri-dockerd.sock";

/// Where to ask the kubelet or the runtime.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address<T> {
    Known(T),
    /// Worth a try, but silence there proves nothing. It holds why it is not known.
    Guessed(T, String),
    /// The flag that sets it could not be resolved.
    Unresolved(String),
    /// There is none: the health port is 0, or the runtime has no Unix socket.
    Off,
}

/// All paths are the node's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kubelet {
    /// Whether there is a kubelet's process, or its flags, config or kubeconfig.
    pub configured: bool,
    /// Whether the flags are those of a live process, and not of the files that start one.
    pub running: bool,
    /// The systemd units that can hold it, the likeliest first.
    pub units: Vec<String>,
    pub runtime_units: Vec<String>,
    pub static_pod_path: Option<PathBuf>,
    pub static_pod_url: Option<String>,
    pub static_pod_url_headers: Vec<(String, String)>,
    pub healthz: Address<SocketAddr>,
    pub runtime_socket: Address<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
    pub cert_dir: Option<PathBuf>,
    pub cluster_dns: Vec<IpAddr>,
    pub cluster_domain: Option<String>,
    pub root_dir: PathBuf,
    /// Where runtimes keep their data. Some need not exist.
    pub runtime_dirs: Vec<PathBuf>,
}

impl Kubelet {
    /// Blocks on small reads, and now and then on a scan of `/proc`.
    pub fn discover(host: &Host) -> Self {
        let launch = Launch::find(host);
        let Launch {
            layout, running, ..
        } = &launch;
        let usual = (!launch.is_complete).then_some(layout);
        let config = Config::read(host, launch.flags.clone(), usual);
        let kubeconfig = config.flags.path("kubeconfig").or_else(|| {
            let mut usual = layout.kubeconfigs().into_iter();
            usual.find(|path| host.may_have(path))
        });
        let configured = launch.is_proven
            || config.has_file
            || kubeconfig.as_ref().is_some_and(|path| host.may_have(path));
        let lost_file = (config.flags.path("config"))
            .filter(|path| *running && !host.may_have(path))
            .map(|path| format!("the kubelet's {} is not there", path.display()));
        let doubt = (!configured)
            .then(|| "no kubelet's process, unit or config is found".to_owned())
            .or(launch.doubt.clone())
            .or(config.doubt.clone())
            .or(lost_file);

        let socket = match config.text("container-runtime-endpoint", "containerRuntimeEndpoint") {
            Some(named) => Some(named.trim_start_matches("unix://").into()),
            None if launch.is_complete => Some(CONTAINERD_SOCKET.into()),
            None => Some(layout.socket(host)),
        };
        let socket = socket.filter(|path: &PathBuf| path.is_absolute());
        let doubt = doubt.as_deref();
        let mut runtime_dirs = layout.runtime_dirs();
        runtime_dirs.extend(containerd_root(host).filter(|root| !runtime_dirs.contains(root)));
        Self {
            configured,
            running: *running,
            runtime_units: (socket.as_deref())
                .map(|socket| layout.runtime_units(socket, &launch.units))
                .unwrap_or_default(),
            static_pod_path: (config.static_pod_path()).or_else(|| usual?.static_pods()),
            static_pod_url: (config.text("manifest-url", "staticPodURL")).map(str::to_owned),
            static_pod_url_headers: config.static_pod_url_headers(),
            healthz: address(
                config.healthz(),
                &config,
                &["healthz-port", "healthz-bind-address"],
                doubt,
            ),
            runtime_socket: address(Ok(socket), &config, &["container-runtime-endpoint"], doubt),
            kubeconfig,
            cert_dir: config.flags.path("cert-dir"),
            cluster_dns: config.cluster_dns(),
            cluster_domain: (config.text("cluster-domain", "clusterDomain")).map(str::to_owned),
            root_dir: (config.flags.path("root-dir")).unwrap_or_else(|| layout.root_dir.clone()),
            runtime_dirs,
            units: launch.units,
        }
    }

    /// When it got its credentials. Until then it fails in a loop, by design.
    pub fn joined(&self, host: &Host) -> Option<jiff::Timestamp> {
        let path = self.kubeconfig.as_ref()?;
        let kubeconfig = host.resolve(path).ok()?.metadata().ok()?;
        // k3s and RKE2 write over theirs at each start.
        let written = if path.ends_with("agent/kubelet.kubeconfig") {
            kubeconfig.created()
        } else {
            kubeconfig.modified()
        };
        written.ok()?.try_into().ok()
    }

    /// The folders whose filesystems are the node's own. Some need not exist.
    pub fn own_dirs(&self) -> Vec<PathBuf> {
        let dirs = [PathBuf::from("/"), self.root_dir.clone()].into_iter();
        dirs.chain(self.runtime_dirs.iter().cloned()).collect()
    }
}

/// `flags` are those that set it. The first one settles it, whatever else is in doubt.
fn address<T>(
    value: Result<Option<T>, String>,
    config: &Config,
    flags: &[&str],
    doubt: Option<&str>,
) -> Address<T> {
    let is_given = config.flags.has(flags[0]);
    let files = ["config", "config-dir"].iter().filter(|_| !is_given);
    let mut deciding = flags.iter().chain(files);
    if let Some(flag) = deciding.find(|flag| config.flags.is_unresolved(flag)) {
        return Address::Unresolved(format!(
            "the kubelet's --{flag} holds a variable with no known value"
        ));
    }
    match (value, doubt.filter(|_| !is_given)) {
        (Ok(Some(value)), Some(doubt)) => Address::Guessed(value, doubt.to_owned()),
        (Ok(Some(value)), None) => Address::Known(value),
        (Ok(None), _) => Address::Off,
        (Err(cause), _) => Address::Unresolved(cause),
    }
}

/// The top-level `root` key, which in TOML comes before the first table.
fn containerd_root(host: &Host) -> Option<PathBuf> {
    let config = host.read_config("/etc/containerd/config.toml").ok()?;
    let (_, value) = config
        .lines()
        .take_while(|line| !line.trim_start().starts_with('['))
        .filter_map(|line| line.split_once('='))
        .find(|(key, _)| key.trim() == "root")?;
    let root = value.split(['"', '\'']).nth(1)?;
    root.starts_with('/').then(|| root.into())
}
