//! The kubelet, the runtime, their units and the static pods are found on each distribution.
//!
//! A file in `tests/data/platforms` has what should be found, and then a node's files, each after
//! `-- PATH`. They were written from each distribution's source, and are no copies of real nodes.

use std::fs;

use crate::support::{
    Agent, HostRoot, Journal, KernelLog, Node, Port, json, nodevigil, repo, run, text,
    unshared_command, wait_until,
};

const TAINT: &str = "nodevigil.io/not-ready";
const GATE: &str = "\
checks: {kubelet: {interval: 50ms}, runtime: {interval: 50ms}}
gates:
- name: node-health
  taint: {key: nodevigil.io/not-ready}
  requires: [{condition: {type: KubeletUnhealthy, status: False}}]
";

struct Platform {
    name: String,
    text: String,
    /// The kubelet's health port, on which nothing listens.
    port: Port,
}

impl Platform {
    fn all() -> Vec<Self> {
        let files = fs::read_dir(repo("tests/data/platforms")).unwrap();
        let read = |file: fs::DirEntry| {
            let port = Port::reserve();
            let text = fs::read_to_string(file.path()).unwrap();
            Self {
                name: file.file_name().into_string().unwrap(),
                text: text.replace("$PORT", &port.number.to_string()),
                port,
            }
        };
        let all: Vec<_> = files.flatten().map(read).collect();
        assert_eq!(all.len(), 14);
        all
    }

    fn expected(&self, what: &str) -> &str {
        let mut lines = self.text.lines();
        lines
            .find_map(|line| line.strip_prefix(what)?.strip_prefix(": "))
            .unwrap()
    }

    fn install(&self, host: &HostRoot) {
        for folder in ["/run", "/var/run"] {
            fs::create_dir_all(host.path(folder)).unwrap();
        }
        for file in self.text.split("\n-- ").skip(1) {
            let (path, content) = file.split_once('\n').unwrap_or((file, ""));
            host.write(path, format!("{content}\n"));
        }
    }
}

/// The table of `nodevigil check`, run where no port of this machine can answer.
fn check(host: &HostRoot) -> String {
    let kmsg = KernelLog::file();
    let config = format!(
        "disable: [diskSpace]\nkernelLog: {{path: {}}}",
        kmsg.path.display()
    );
    let mut check = unshared_command(&["--net"], "ip link set lo up");
    check
        .arg(nodevigil().get_program())
        .args(["check", "--config=/dev/stdin", "--host-root"])
        .arg(host.path("/"));
    run(&mut check, config).stdout
}

#[test]
fn check_finds_the_kubelet_the_runtime_their_units_and_the_static_pods() {
    let journal = Journal::new();
    for platform in Platform::all() {
        let host = HostRoot::new();
        platform.install(&host);
        let mut parts = vec![
            format!("{}/healthz", platform.port.url()),
            platform.expected("runtime socket").to_owned(),
        ];
        if platform.expected("kubelet unit") != "none" {
            host.journal(&journal);
            parts.extend(
                ["kubelet unit", "runtime unit"]
                    .map(|unit| format!("starts of {} ", platform.expected(unit))),
            );
        }
        match platform.expected("static pods") {
            "none" => {}
            "url" => parts.push(format!("manifests from 127.0.0.1:{}", platform.port.number)),
            folder => {
                host.write(&format!("{folder}/web.yaml"), "kind: Deployment");
                parts.push("web.yaml".to_owned());
            }
        }
        let table = check(&host);
        for part in parts {
            assert!(
                table.contains(&part),
                "{}: no {part:?} in\n{table}",
                platform.name
            );
        }
    }
}

#[test]
fn a_dead_kubelet_keeps_the_gate_shut_on_each_platform() {
    for platform in Platform::all() {
        let node = Node::new();
        node.taint(TAINT);
        let mut agent = Agent::new(&node, GATE);
        platform.install(&agent.host);
        agent.start();
        for kind in [
            "KubeletUnhealthy",
            "ContainerRuntimeUnhealthy",
            "GateNodeHealthClosed",
        ] {
            node.wait_for_condition(kind, "True");
        }
        assert!(node.has_taint(TAINT), "{}", platform.name);
    }
}

#[test]
fn a_kubeconfig_a_config_or_a_file_of_arguments_alone_proves_a_kubelet_on_the_default_port() {
    for (path, content) in [
        ("/var/lib/kubelet/kubeconfig", "kind: Config"),
        ("/etc/kubernetes/kubelet.conf", "kind: Config"),
        ("/etc/kubernetes/kubeconfig-kubelet", "kind: Config"),
        (
            "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
            "kind: Config",
        ),
        (
            "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
            "kind: Config",
        ),
        ("/var/lib/k0s/kubelet.conf", "kind: Config"),
        ("/run/k0s/kubelet/config.yaml", "kind: KubeletConfiguration"),
        ("/var/snap/microk8s/current/args/kubelet", "--v=2"),
        ("/etc/default/kubelet", "KUBELET_FLAGS=--v=2"),
    ] {
        let host = HostRoot::new();
        host.write(path, content);
        let table = check(&host);
        let row = table
            .lines()
            .find(|row| row.starts_with("kubelet"))
            .unwrap();
        assert!(
            row.contains("problem") && row.contains("127.0.0.1:10248"),
            "{path}: {row}"
        );
    }
}

#[test]
fn a_health_port_that_cannot_be_worked_out_is_unknown_until_the_config_names_it() {
    let (node, port) = (Node::new(), Port::reserve());
    node.taint(TAINT);
    node.patch_status(&json!({"nodeInfo": {"kubeletVersion": "v1.34.1"}}));
    let mut agent = Agent::new(&node, GATE);
    agent.host.write(
        "/etc/systemd/system/kubelet.service",
        "[Service]\nEnvironmentFile=/gone\nExecStart=/bin/kubelet --healthz-port=${PORT}",
    );
    agent.start();
    wait_until("the key to be named", || {
        text(&node.wait_for_condition("KubeletUnhealthy", "Unknown")["message"])
            .contains("checks.kubelet.address")
    });
    assert!(node.has_taint(TAINT));
    agent.write_config(&GATE.replace(
        "{kubelet: {",
        &format!("{{kubelet: {{address: '127.0.0.1:{}', ", port.number),
    ));
    node.wait_for_condition("KubeletUnhealthy", "True");
}
