//! What `scripts/demo` runs: the agent's three jobs, on one Node of a throw-away control plane.

#[path = "../tests/support/mod.rs"]
mod support;

use support::{Agent, NETWORK_GATE, NOT_READY, Node, kubeadm, kubelet, text, wait_until};

const ETCD: &str = "/etc/kubernetes/manifests/etcd.yaml";

fn main() {
    step("Starting etcd and kube-apiserver on loopback, and applying daemonset.yaml");
    let node = Node::new();
    node.taint(NOT_READY);
    let cni = node.cni_pod().create();
    let web = node.pod("web").namespace("shop").deployment("web").create();

    step("Starting the agent on a tainted node, with this config");
    NETWORK_GATE.lines().for_each(show);
    let agent = Agent::new(&node, NETWORK_GATE);
    let [etcd, ..] = kubeadm::manifests(&node.name, "10.0.0.1");
    agent.host.write(ETCD, &etcd);
    kubeadm::mirror(&node, &etcd).set_ready(true);
    let agent = agent.started();
    agent.wait_for_pod(&web);

    step("The gate waits for the network's pod");
    show_condition(&node, "GateNetworkClosed", "True");
    show_taints(&node);

    step("That pod turns Ready, and the taint goes");
    cni.set_ready(true);
    node.wait_for_no_taint(NOT_READY);
    show_taints(&node);

    step("kubeadm's etcd.yaml is upgraded, and the kubelet's part is played");
    let upgraded = etcd
        .replace("/etcd:", "/etcd:new-")
        .replace("--snapshot-count=1", "--snapshot-count=2");
    wait_until("etcd", || agent.get("/pods/static")[0]["state"] == "ready");
    agent.host.write(ETCD, &upgraded);
    show(text(&node.wait_for_event("StaticPodChanged")["message"]));
    kubeadm::mirror(&node, &upgraded).set_ready(true);
    for command in [
        &["pods", "wait", "kube-system/etcd"][..],
        &["pods", "--static"],
    ] {
        show(&format!("$ nodevigil {}", command.join(" ")));
        agent.command(command).success().lines().for_each(show);
    }

    step("The kernel logs an OOM kill in a pod (a real capture, given this pod's UID)");
    agent.kmsg.play_oom_kill_in(&web);
    show(text(&node.wait_for_event("OOMKilling")["message"]));

    step("The kernel logs that containerd hangs (a real capture)");
    agent.hang_containerd();
    show_condition(&node, "KernelDeadlock", "True");
    node.wait_for_event("TaskHung");

    step(&format!("kubectl describe node {}", node.name));
    show_sections(&node.describe(), &["Taints:", "Conditions:", "Events:"]);

    step(&format!("nodevigil why {}", node.name));
    kubelet::forward_to(&agent, &node);
    let page = node.cluster.nodevigil(&["why", &node.name]).success();
    page.lines().for_each(show);

    step("Some of /metrics");
    let series = [
        "problem_",
        "nodevigil_workload_",
        "nodevigil_gate_open",
        "nodevigil_pods",
    ];
    (agent.request("/metrics").text().lines())
        .filter(|line| series.iter().any(|name| line.starts_with(name)) && !line.ends_with(" 0"))
        .for_each(show);
}

fn step(title: &str) {
    let bold = anstyle::Style::new().bold();
    anstream::println!("\n{bold}{title}{bold:#}");
}

fn show(line: &str) {
    println!("  {line}");
}

fn show_condition(node: &Node, kind: &str, status: &str) {
    let condition = node.wait_for_condition(kind, status);
    show(&format!("{kind}={status}: {}", text(&condition["message"])));
}

fn show_taints(node: &Node) {
    show_sections(&node.describe(), &["Taints:"]);
}

fn show_sections(description: &str, headings: &[&str]) {
    let mut wanted = false;
    for line in description.lines() {
        if !line.starts_with(' ') {
            wanted = headings.iter().any(|heading| line.starts_with(heading));
        }
        if wanted {
            show(line);
        }
    }
}
