//! Where each distribution keeps its kubelet and its runtime.

use std::path::{Path, PathBuf};

use super::{CONTAINERD_SOCKET, CRI_DOCKERD_SOCKET, CRIO_SOCKET};
use crate::host::Host;

/// A relative path is below the platform's data folder.
#[derive(Debug)]
pub struct Platform {
    pub launcher: Launcher,
    pub units: &'static [&'static str],
    /// The unit of its own runtime, if that is not the kubelet's.
    runtime_unit: Option<&'static str>,
    data_dir: &'static str,
    root_dir: &'static str,
    /// One of these is there wherever it is installed. None means any node.
    markers: &'static [&'static str],
    configs: &'static [&'static str],
    drop_in_folders: &'static [&'static str],
    kubeconfigs: &'static [&'static str],
    pub args_files: &'static [&'static str],
    socket: &'static str,
    static_pods: Option<&'static str>,
    runtime_dir: &'static str,
}

/// What gives the kubelet its flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    /// Its unit, or failing that a file of variables.
    Unit,
    /// k3s or RKE2, by that name.
    Rancher(&'static str),
    K0s,
    /// MicroK8s, from a file of arguments.
    Snap,
}

/// kubeadm, kind, minikube, Kubespray, EKS, Bottlerocket, GKE, AKS, OpenShift and Talos.
const PLAIN: Platform = Platform {
    launcher: Launcher::Unit,
    units: &["kubelet.service"],
    runtime_unit: Some("containerd.service"),
    data_dir: "/",
    markers: &[],
    root_dir: "/var/lib/kubelet",
    // kubeadm's is last, since Kubespray has it too and uses its own.
    configs: &[
        "/etc/kubernetes/kubelet-config.yaml",
        "/etc/kubernetes/kubelet/config.json",
        "/etc/kubernetes/kubelet/kubelet-config.json",
        "/etc/kubernetes/kubelet/config",
        "/home/kubernetes/kubelet-config.yaml",
        "/etc/default/kubeletconfig.json",
        "/etc/kubernetes/kubelet.yaml",
        "/var/lib/kubelet/config.yaml",
        "/etc/kubernetes/kubelet.conf",
    ],
    drop_in_folders: &["/etc/kubernetes/kubelet/config.json.d"],
    kubeconfigs: &[
        "/var/lib/kubelet/kubeconfig",
        "/etc/kubernetes/kubelet.conf",
        "/etc/kubernetes/kubelet/kubeconfig",
        "/etc/kubernetes/kubeconfig-kubelet",
    ],
    args_files: &[
        "/var/lib/kubelet/kubeadm-flags.env",
        "/etc/kubernetes/kubelet.env",
        "/etc/eks/kubelet/environment",
        "/etc/sysconfig/kubelet",
        "/etc/default/kubelet",
    ],
    socket: CONTAINERD_SOCKET,
    static_pods: None,
    runtime_dir: "/var/lib/containerd",
};

const K3S: Platform = Platform {
    launcher: Launcher::Rancher("k3s"),
    units: &["k3s-agent.service", "k3s.service"],
    runtime_unit: None,
    data_dir: "/var/lib/rancher/k3s",
    markers: &["/var/lib/rancher/k3s", "/etc/rancher", "/run/k3s"],
    root_dir: "/var/lib/kubelet",
    configs: &[],
    drop_in_folders: &["agent/etc/kubelet.conf.d"],
    kubeconfigs: &["agent/kubelet.kubeconfig"],
    args_files: &[],
    socket: "/run/k3s/containerd/containerd.sock",
    static_pods: Some("agent/pod-manifests"),
    runtime_dir: "agent/containerd",
};

const RKE2: Platform = Platform {
    launcher: Launcher::Rancher("rke2"),
    units: &["rke2-agent.service", "rke2-server.service"],
    data_dir: "/var/lib/rancher/rke2",
    markers: &["/var/lib/rancher/rke2", "/etc/rancher", "/run/k3s"],
    ..K3S
};

const K0S: Platform = Platform {
    launcher: Launcher::K0s,
    units: &["k0sworker.service", "k0scontroller.service"],
    runtime_unit: None,
    data_dir: "/var/lib/k0s",
    markers: &["/var/lib/k0s", "/run/k0s"],
    root_dir: "kubelet",
    configs: &["/run/k0s/kubelet/config.yaml", "kubelet-config.yaml"],
    drop_in_folders: &[],
    kubeconfigs: &["kubelet.conf"],
    args_files: &[],
    socket: "/run/k0s/containerd.sock",
    static_pods: None,
    runtime_dir: "containerd",
};

const MICROK8S: Platform = Platform {
    launcher: Launcher::Snap,
    units: &["snap.microk8s.daemon-kubelite.service"],
    runtime_unit: Some("snap.microk8s.daemon-containerd.service"),
    data_dir: "/var/snap/microk8s",
    markers: &["/var/snap/microk8s"],
    root_dir: "common/var/lib/kubelet",
    configs: &[],
    drop_in_folders: &[],
    kubeconfigs: &["current/credentials/kubelet.config"],
    args_files: &["/var/snap/microk8s/current/args/kubelet"],
    socket: "/var/snap/microk8s/common/run/containerd.sock",
    static_pods: None,
    runtime_dir: "common/var/lib/containerd",
};

/// Of two that are equally likely, the first counts. The last is the one of most nodes.
pub static PLATFORMS: [Platform; 5] = [K3S, RKE2, K0S, MICROK8S, PLAIN];

impl Platform {
    /// Spares most nodes the reading of other distributions' units.
    pub fn may_be_installed(&self, host: &Host) -> bool {
        let has_unit = |unit: &&str| host.may_have(Path::new("/etc/systemd/system").join(unit));
        self.markers.is_empty()
            || self.markers.iter().any(|path| host.may_have(path))
            || self.units.iter().any(has_unit)
    }
}

/// A platform, with the folders that this node has for it.
#[derive(Debug)]
pub struct Layout {
    pub platform: &'static Platform,
    data_dir: PathBuf,
    pub root_dir: PathBuf,
}

impl Layout {
    pub fn new(platform: &'static Platform, data_dir: Option<PathBuf>) -> Self {
        let data_dir = data_dir.unwrap_or_else(|| platform.data_dir.into());
        Self {
            platform,
            root_dir: data_dir.join(platform.root_dir),
            data_dir,
        }
    }

    fn paths(&self, paths: &[&str]) -> Vec<PathBuf> {
        paths.iter().map(|path| self.data_dir.join(path)).collect()
    }

    pub fn configs(&self) -> Vec<PathBuf> {
        self.paths(self.platform.configs)
    }

    pub fn drop_in_folders(&self) -> Vec<PathBuf> {
        self.paths(self.platform.drop_in_folders)
    }

    pub fn kubeconfigs(&self) -> Vec<PathBuf> {
        self.paths(self.platform.kubeconfigs)
    }

    pub fn static_pods(&self) -> Option<PathBuf> {
        Some(self.data_dir.join(self.platform.static_pods?))
    }

    /// Whether a file is there that only a node with this platform's kubelet has.
    pub fn has_files(&self, host: &Host) -> bool {
        let files = [self.kubeconfigs(), self.configs(), self.drop_in_folders()];
        files.iter().flatten().any(|path| host.may_have(path))
    }

    /// For a kubelet whose flags are not known. CRI-O and cri-dockerd are installed on purpose,
    /// while a containerd may be Docker's.
    pub fn socket(&self, host: &Host) -> PathBuf {
        let others = [
            CRIO_SOCKET,
            "/run/crio/crio.sock",
            CRI_DOCKERD_SOCKET,
            "/run/cri-dockerd.sock",
        ];
        let other = (others.into_iter())
            .filter(|_| self.platform.launcher == Launcher::Unit)
            .find(|socket| host.resolve(socket).is_ok_and(|path| path.exists()));
        other.unwrap_or(self.platform.socket).into()
    }

    pub fn runtime_dirs(&self) -> Vec<PathBuf> {
        let mut dirs = self.paths(&[
            self.platform.runtime_dir,
            PLAIN.runtime_dir,
            "/var/lib/containers/storage",
            "/var/lib/docker",
        ]);
        dirs.dedup();
        dirs
    }

    /// The units that can hold the runtime which listens on `socket`.
    pub fn runtime_units(&self, socket: &Path, kubelet_units: &[String]) -> Vec<String> {
        let name = socket.file_name().and_then(|name| name.to_str());
        let unit = match name {
            _ if socket == Path::new(self.platform.socket) => self.platform.runtime_unit,
            Some("containerd.sock") => PLAIN.runtime_unit,
            Some("crio.sock") => Some("crio.service"),
            Some("cri-dockerd.sock") => Some("cri-docker.service"),
            _ => return Vec::new(),
        };
        unit.map_or_else(|| kubelet_units.to_vec(), |unit| vec![unit.to_owned()])
    }
}
