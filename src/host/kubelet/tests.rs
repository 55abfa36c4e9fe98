use std::path::Path;

use super::*;
use crate::host::fixture::Fixture;

const CONFIG: &str = "/var/lib/kubelet/config.yaml";

const UNIT: &str = "/lib/systemd/system/kubelet.service";

fn port(number: u16) -> Address<SocketAddr> {
    Address::Known(([127, 0, 0, 1], number).into())
}

fn discover(files: &[(&str, &str)]) -> Kubelet {
    Kubelet::discover(&Fixture::with(files).host)
}

#[test]
fn the_kubelets_package_alone_is_no_kubelet() {
    let unit = "[Service]\nEnvironmentFile=-/etc/default/kubelet\n\
                    ExecStart=/usr/bin/kubelet --config=/var/lib/kubelet/config.yaml $KUBELET_EXTRA_ARGS";
    let kubelet = discover(&[
        (UNIT, unit),
        ("/etc/default/kubelet", "KUBELET_EXTRA_ARGS="),
    ]);
    assert!(!kubelet.configured);
    assert!(matches!(kubelet.healthz, Address::Guessed(address, _) if address.port() == 10248));
}

#[test]
fn a_config_file_alone_is_enough_and_the_rest_has_the_kubelets_defaults() {
    let kubelet = discover(&[(CONFIG, "\u{feff}staticPodPath: pods\r\n")]);
    assert!(kubelet.configured && !kubelet.running);
    assert_eq!(
        kubelet.static_pod_path,
        Some("/var/lib/kubelet/pods".into())
    );
    assert_eq!(kubelet.healthz, port(10248));
    assert_eq!(
        kubelet.runtime_socket,
        Address::Known(CONTAINERD_SOCKET.into())
    );
}

#[test]
fn live_flags_win_over_drop_ins_and_those_over_the_config_file() {
    let command = "/usr/bin/kubelet\0--config\0/k/main.json\0--config-dir=/k/d\0\
            --healthz_port=7\0--root-dir=/data/kubelet\0--kubeconfig=/k/access\0";
    let main = r#"{"healthzPort": 5, "healthzBindAddress": "::", "staticPodPath": "/a",
            "staticPodURL": "http://a/", "staticPodURLHeader": {"A": ["1"], "B": ["2"]}}"#;
    let kubelet = discover(&[
        (
            "/sys/fs/cgroup/system.slice/kubelet.service/cgroup.procs",
            "8\n9\n",
        ),
        ("/proc/8/cmdline", "mount\0--config=/other\0"),
        ("/proc/9/cmdline", command),
        (CONFIG, "containerRuntimeEndpoint: /unused"),
        ("/k/main.json", main),
        ("/k/d/10.conf", "staticPodPath: /b\nhealthzPort: 6"),
        (
            "/k/d/20.conf",
            "staticPodPath: /c\nstaticPodURLHeader: {A: [x, z]}",
        ),
        ("/k/d/30.conf.bak", "staticPodPath: /d"),
    ]);
    let headers = [("B", "2"), ("A", "x"), ("A", "z")];
    let expected = Kubelet {
        cert_dir: None,
        cluster_dns: Vec::new(),
        cluster_domain: None,
        configured: true,
        running: true,
        static_pod_path: Some("/c".into()),
        static_pod_url: Some("http://a/".into()),
        static_pod_url_headers: headers.map(|(k, v)| (k.into(), v.into())).into(),
        units: vec!["kubelet.service".into()],
        runtime_units: vec!["containerd.service".into()],
        healthz: Address::Known("[::1]:7".parse().unwrap()),
        runtime_socket: Address::Known(CONTAINERD_SOCKET.into()),
        kubeconfig: Some("/k/access".into()),
        root_dir: "/data/kubelet".into(),
        runtime_dirs: kubelet.runtime_dirs.clone(),
    };
    assert_eq!(kubelet, expected);
}

#[test]
fn a_stopped_kubelet_has_the_flags_of_its_unit_and_of_no_other_file() {
    let unit = "[Service]\nEnvironmentFile=/k.env\nExecStart=/bin/kubelet --config /k.yaml $ARGS\n\
                    ExecStartPost=/bin/other --healthz-port=9";
    let kubelet = discover(&[
        (UNIT, unit),
        (
            "/k.env",
            "ARGS=--container-runtime-endpoint=unix:///run/crio/crio.sock",
        ),
        ("/k.yaml", "healthzPort: 5"),
        ("/etc/default/kubelet", "ARGS=--healthz-port=8"),
        (CONFIG, "healthzPort: 7"),
    ]);
    assert_eq!(kubelet.healthz, port(5));
    assert_eq!(
        kubelet.runtime_socket,
        Address::Known("/run/crio/crio.sock".into())
    );
    assert_eq!(kubelet.runtime_units, ["crio.service"]);
}

#[test]
fn what_cannot_be_worked_out_is_never_a_known_default() {
    let with = |command: &str, config| {
        let unit = format!("[Service]\nExecStart={command}");
        discover(&[(UNIT, &unit), (CONFIG, config)]).healthz
    };
    for flag in [
        "--healthz-port=${PORT}",
        "--healthz-port=10999#",
        "--config=/etc/%H.yaml",
    ] {
        let healthz = with(&format!("/bin/kubelet {flag}"), "{}");
        assert!(matches!(healthz, Address::Unresolved(_)), "{healthz:?}");
    }
    let named = format!("/bin/kubelet --config={CONFIG}");
    for healthz in [with("/opt/start.sh", "{}"), with(&named, "a: [")] {
        assert!(matches!(healthz, Address::Guessed(..)), "{healthz:?}");
    }
    assert_eq!(
        with("/bin/kubelet --node-ip=${IP}", "healthzPort: 7"),
        port(10248)
    );
}

/// As the agent's pod sees the node: `cgroup.procs` hides each PID.
fn with_process(cgroup: &str, user: u32, command: &str) -> Kubelet {
    discover(&[
        (
            "/sys/fs/cgroup/system.slice/kubelet.service/cgroup.procs",
            "0\n",
        ),
        (
            "/proc/9/stat",
            &crate::host::fixture::stat_line(9, "kubelet", 'S', 1, 0, 1),
        ),
        (
            "/proc/9/status",
            &format!("Uid:\t{user}\t{user}\t{user}\t{user}\n"),
        ),
        ("/proc/9/cgroup", &format!("0::{cgroup}\n")),
        ("/proc/9/cmdline", &command.replace(' ', "\0")),
    ])
}

#[test]
fn a_live_kubelet_is_found_in_any_unit_of_the_node() {
    let kubelet = with_process(
        "/../../site.slice/agent.service",
        0,
        "/opt/kubelet --healthz-port=7",
    );
    assert_eq!(
        (kubelet.healthz, &*kubelet.units[0]),
        (port(7), "agent.service")
    );
}

#[test]
fn a_tenants_or_a_users_process_called_kubelet_is_none() {
    for (cgroup, user) in [
        ("/kubepods/besteffort/pod1/abc", 0),
        ("/user.slice/user-0.slice/session-1.scope", 0),
        ("/system.slice/cron.service", 1000),
    ] {
        assert!(!with_process(cgroup, user, "kubelet --healthz-port=7").configured);
    }
}

#[test]
fn of_two_distributions_the_one_whose_unit_is_in_use_counts() {
    let unit = "[Service]\nExecStart=/usr/local/bin/k3s agent";
    let node = Fixture::with(&[
        (CONFIG, "{}"),
        ("/var/lib/rancher/k3s/agent/kubelet.kubeconfig", ""),
        ("/etc/systemd/system/k3s-agent.service", unit),
    ]);
    assert_eq!(Kubelet::discover(&node.host).units[0], "k3s-agent.service");
    node.write(
        "/etc/systemd/system/multi-user.target.wants/kubelet.service",
        "",
    );
    assert_eq!(Kubelet::discover(&node.host).units[0], "kubelet.service");
}

#[test]
fn k3s_takes_the_kubelets_flags_from_its_config_files_or_its_own_flags() {
    let node = Fixture::with(&[
        (
            "/etc/rancher/k3s/config.yaml",
            "data-dir: /k3s\nkubelet-arg: [healthz-port=5]",
        ),
        (
            "/etc/rancher/k3s/config.yaml.d/a.yaml",
            "kubelet-arg+: --root-dir=/pods",
        ),
    ]);
    let kubelet = Kubelet::discover(&node.host);
    assert_eq!(
        (kubelet.healthz, kubelet.root_dir),
        (port(5), "/pods".into())
    );
    assert_eq!(
        kubelet.static_pod_path,
        Some("/k3s/agent/pod-manifests".into())
    );
    let unit =
        "[Service]\nExecStart=/bin/k3s \\\n server \\\n '--kubelet-arg' 'healthz-port=6' \\\n\n";
    node.write("/etc/systemd/system/k3s.service", unit);
    assert_eq!(Kubelet::discover(&node.host).healthz, port(6));
}

#[test]
fn own_dirs_follow_a_moved_containerd_root() {
    let config = "version = 2\nroot = '/data/containerd' # moved\n[plugins]\nroot = '/x'\n";
    let dirs = discover(&[("/etc/containerd/config.toml", config)]).own_dirs();
    assert_eq!(dirs[..2], ["/", "/var/lib/kubelet"].map(PathBuf::from));
    assert_eq!(dirs.last().unwrap(), Path::new("/data/containerd"));
}

#[test]
fn a_healthy_kubelets_config_is_not_read_again_at_each_look() {
    let node = Fixture::with(&[(CONFIG, "healthzPort: 1")]);
    let healthz = || node.host.facts_unless_settled().kubelet.healthz.clone();
    node.host.note_kubelet_health(true);
    assert_eq!(healthz(), port(1));
    node.write(CONFIG, "healthzPort: 2");
    assert_eq!(healthz(), port(1));
    node.host.note_kubelet_health(false);
    assert_eq!(healthz(), port(2));
}
