//! Each config in `examples/`, run against pods and objects as their projects ship them.

use std::fs;

use super::{register_drivers, wait_for_words};
use crate::support::{Agent, Node, example_configs, json, nodevigil, repo, run, wait_until};

fn example(name: &str) -> String {
    fs::read_to_string(repo(&format!("examples/{name}.yaml"))).unwrap()
}

/// Runs the example on a Node with the taint that its comment names, until `bring_up` opens it.
fn opens(name: &str, bring_up: impl FnOnce(&Node, &Agent)) {
    let config = example(name);
    let taint = config
        .lines()
        .find_map(|line| line.strip_prefix("# Register nodes with: "));
    let key = taint.unwrap().strip_suffix(":NoSchedule").unwrap();
    assert!(config.contains(&format!("#   - {{key: {key}, operator: Exists}}")));
    let node = Node::new();
    node.taint(key);
    let agent = Agent::new(&node, &config.replace("stableFor: 5s", "stableFor: 50ms")).started();
    wait_until("the gate to wait", || {
        agent.get("/gates")[0]["reason"] == "Waiting"
    });
    bring_up(&node, &agent);
    node.wait_for_no_taint(key);
}

fn ready_pod(node: &Node, namespace: &str, label: &str, name: &str) {
    let pod = node.pod(name).namespace(namespace).label(label, name);
    pod.owner("DaemonSet", name).create().set_ready(true);
}

#[test]
fn every_example_is_valid() {
    let files = example_configs();
    assert!(files.len() >= 7);
    for file in files {
        run(nodevigil().args(["validate", "--config"]).arg(file), "").success();
    }
}

#[test]
fn istio_waits_for_ztunnel_too() {
    opens("istio", |node, _| {
        ready_pod(node, "istio-system", "k8s-app", "istio-cni-node");
        wait_for_words(node, "GateIstioCniClosed", "waiting for pod app=ztunnel");
        ready_pod(node, "istio-system", "app", "ztunnel");
    });
}

#[test]
fn cilium_waits_for_its_agent_and_cni_config() {
    opens("cilium", |node, agent| {
        ready_pod(node, "kube-system", "k8s-app", "cilium");
        agent.host.write("/etc/cni/net.d/05-cilium.conflist", "{}");
    });
}

#[test]
fn calico_waits_for_kube_proxy_too() {
    opens("calico", |node, agent| {
        ready_pod(node, "calico-system", "k8s-app", "calico-node");
        agent.host.write("/etc/cni/net.d/10-calico.conflist", "{}");
        wait_for_words(node, "GateNetworkClosed", "k8s-app=kube-proxy");
        ready_pod(node, "kube-system", "component", "kube-proxy");
    });
}

#[test]
fn kube_network_policies_waits_for_its_pod() {
    opens("kube-network-policies", |node, _| {
        ready_pod(node, "kube-system", "app", "kube-network-policies");
    });
}

#[test]
fn ebs_waits_for_the_volume_limit() {
    opens("ebs-csi", |node, _| {
        ready_pod(node, "kube-system", "app", "ebs-csi-node");
        register_drivers(node, &[("ebs.csi.aws.com", Some(25))]);
    });
}

#[test]
fn nvidia_waits_for_all_of_an_instances_gpus() {
    opens("nvidia-gpu", |node, _| {
        node.label("node.kubernetes.io/instance-type", "p5.48xlarge");
        node.patch_status(&json!({"allocatable": {"nvidia.com/gpu": "7"}}));
        wait_for_words(
            node,
            "GateGpuClosed",
            "offers 7 nvidia.com/gpu, and 8 are needed",
        );
        node.patch_status(&json!({"allocatable": {"nvidia.com/gpu": "8"}}));
    });
}

#[test]
fn taint_on_problem_closes_on_a_lost_gpu() {
    let node = Node::new();
    let config = example("taint-on-problem").replace("failingFor: 1m", "failingFor: 50ms");
    let agent = Agent::new(&node, &config).started();
    wait_for_words(&node, "GateProblemsClosed", "all requirements are met");
    agent
        .kmsg
        .log("NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.");
    node.wait_for_taint("nodevigil.io/unhealthy");
}

#[test]
fn the_gpu_pool_waits_for_its_gpus_and_ports() {
    let node = Node::new();
    node.taint("nodevigil.io/gpu-not-ready");
    let config = example("gpu-pool").replace("interval: 1m", "interval: 50ms");
    let agent = Agent::new(
        &node,
        &config.replace("{expected: 8}", "{expected: 8, interval: 50ms}"),
    )
    .started();
    node.patch_status(&json!({"allocatable": {"nvidia.com/gpu": "8"}}));
    for kind in ["GpuProblem", "NetworkProblem"] {
        node.wait_for_condition(kind, "True");
    }
    for at in 0..8 {
        let device = format!("/sys/bus/pci/devices/0000:1{at}:00.0");
        agent.host.write(&format!("{device}/class"), "0x030200");
        agent.host.write(&format!("{device}/vendor"), "0x10de");
        agent.host.write(
            &format!("/sys/class/infiniband/mlx5_{at}/ports/1/state"),
            "4: ACTIVE",
        );
    }
    node.wait_for_no_taint("nodevigil.io/gpu-not-ready");
}

#[test]
fn taint_on_problem_closes_on_a_hung_runtime() {
    let node = Node::new();
    let config = example("taint-on-problem").replace("failingFor: 1m", "failingFor: 50ms");
    let agent = Agent::new(&node, &config).started();
    wait_for_words(&node, "GateProblemsClosed", "all requirements are met");
    agent.hang_containerd();
    node.wait_for_taint("nodevigil.io/unhealthy");
}
