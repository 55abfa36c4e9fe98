//! Where the agent listens, and what it tells whom.

use std::{net::TcpListener, process::Command};

use crate::support::{Agent, Node, Reply, run, unshared, wait_for, wait_until};

/// An address of the agent's own network namespace that is not loopback.
const NODE_ADDRESS: &str = "192.0.2.1";

/// Starts it with the manifest's wildcard address, where nothing else can reach it.
fn isolated(agent: Agent) -> Agent {
    let mut agent = agent.arg("--prometheus-address=0.0.0.0");
    let setup = format!("ip link set lo up && ip address add {NODE_ADDRESS} dev lo");
    agent.wrapper = unshared(&["--net"], &setup);
    agent.spawn();
    agent.wait_for_log("nodevigil");
    agent
}

fn scrape(agent: &Agent, address: &str) -> String {
    let mut bash = Command::new("nsenter");
    bash.arg(format!("--target={}", agent.process().pid()))
        .args(["--user", "--net", "--preserve-credentials", "bash", "-c"])
        .arg(r#"exec 3<>"/dev/tcp/$0/$1" && printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3 && cat <&3"#)
        .args([address, &agent.metrics_port.number.to_string()]);
    wait_for(&format!("metrics at {address}"), || {
        Some(run(&mut bash, "").stdout).filter(|reply| reply.contains("problem_counter"))
    })
}

#[test]
fn a_wildcard_address_takes_both_families() {
    let agent = isolated(Agent::standalone(""));
    for address in ["127.0.0.1", "::1"] {
        assert!(scrape(&agent, address).contains("200 OK"));
    }
}

#[test]
fn workloads_are_named_beyond_loopback_only_if_the_config_says_so() {
    let mut agent = Agent::standalone("");
    agent.host.write(
        "/etc/kubernetes/manifests/valuation.yaml",
        "apiVersion: v1\nkind: Pod\nspec: {containers: [{name: c, image: i}]}\n\
         metadata: {name: valuation, namespace: merger, uid: 00000000-0000-4000-8000-000000000001}",
    );
    agent = isolated(agent);
    wait_until("the pod", || {
        scrape(&agent, "127.0.0.1").contains("nodevigil_pods{source=\"file\"} 1")
    });
    agent
        .kmsg
        .log_oom_kill(812, "00000000-0000-4000-8000-000000000001");
    let names = |address| scrape(&agent, address).contains(r#"namespace="merger""#);
    wait_until("the names on loopback", || names("127.0.0.1"));
    let open = scrape(&agent, NODE_ADDRESS);
    assert!(
        !open.contains("merger") && !open.contains("valuation"),
        "{open}"
    );
    assert!(
        open.contains(r#"nodevigil_workload_problems_total{reason="OOMKilling"} 1"#),
        "{open}"
    );
    agent.write_config("metrics: {workloadNames: true}");
    wait_until("the names on the node's address", || names(NODE_ADDRESS));
}

#[test]
fn a_taken_port_stops_neither_detection_nor_untainting_and_is_tried_again() {
    let node = Node::new();
    node.taint("example.com/port");
    let gate = "gates: [{name: g, taint: {key: example.com/port}, requires: [file: /proc/uptime]}]";
    let mut agent = Agent::new(&node, gate);
    let holder = TcpListener::bind(("127.0.0.1", agent.metrics_port.number)).unwrap();
    agent.spawn();
    node.wait_for_no_taint("example.com/port");
    agent.hang_containerd();
    node.wait_for_condition("KernelDeadlock", "True");
    let Reply { status, body } = agent.request("/readyz");
    assert!(status == 503 && body.contains("cannot listen"), "{body}");
    drop(holder);
    agent.wait_for_route("/readyz");
    agent.wait_for_route("/metrics");
}
