//! Each kind of requirement holds the taint, says why, and lets it go.

use super::{CLOSED, TAINT, assert_held, gate, register_drivers, tainted_node, wait_for_words};
use crate::support::{Agent, Node, json, nodevigil, run, serve_bytes, text};

const HINT: &str = "has to tolerate the taint";

fn waiting_for(requirements: &str) -> (Node, Agent) {
    let node = tainted_node();
    let agent = Agent::new(&node, &gate(&format!("requires: [{requirements}]"))).started();
    (node, agent)
}

#[test]
fn every_view_names_the_pod_that_a_gate_waits_for() {
    let (node, agent) =
        waiting_for("{pod: {namespace: default, selector: 'app in (cni, mesh),!canary'}}");
    assert_held(&node, "(no pod matches)");
    let canary = node.pod("canary").label("app", "cni").label("canary", "");
    canary.create().set_ready(true);
    let pod = node.pod("cni").label("app", "cni").create();
    let why = format!("pod {} is not Ready", pod.name());
    assert_held(&node, &why);
    assert_eq!(agent.get("/gates")[0]["requirements"][0]["why"], why);
    let port = format!("--port={}", agent.port.number);
    let status = run(nodevigil().args(["status", &port]), "");
    assert!(status.stdout.contains(&why), "{status:?}");
    let met = r#"nodevigil_gate_requirement_met{gate="g",requirement="pod app in (cni, mesh),!canary in default"}"#;
    assert_eq!(agent.metric(met), Some(0.0));
    assert_eq!(agent.metric("nodevigil_gate_open"), Some(0.0));

    pod.set_ready(true);
    node.wait_for_no_taint(TAINT);
    let event = node.wait_for_event("GateOpened");
    assert!(
        text(&event["message"]).contains(&format!("{TAINT} after ")),
        "{event}"
    );
    agent.wait_for_metric(met, 1);
    agent.wait_for_metric("nodevigil_gate_open", 1);
    let resources = node
        .agent_requests()
        .into_iter()
        .map(|request| request["objectRef"]["resource"].clone());
    assert_eq!(
        resources
            .filter(|resource| resource == "csinodes" || resource == "leases")
            .count(),
        0
    );
}

#[test]
fn a_daemon_sets_terminating_pod_and_its_pod_on_another_node_do_not_count() {
    let node = tainted_node();
    let pod = |node: &Node, name| {
        let pod = node.pod(name).owner("DaemonSet", "cni").create();
        pod.set_ready(true);
        pod
    };
    pod(&Node::new(), "elsewhere");
    pod(&node, "old").delete();
    let _agent = Agent::new(&node, &gate("requires: [{daemonSet: default/cni}]")).started();
    assert_held(&node, "is terminating");
    pod(&node, "new");
    node.wait_for_no_taint(TAINT);
}

#[test]
fn another_programs_condition_is_awaited_through_absent_and_unknown() {
    let (node, _agent) = waiting_for("{condition: {type: Warm, status: True}}");
    assert_held(&node, "the Node has no condition Warm");
    for status in ["Unknown", "False"] {
        node.set_condition("Warm", status);
        assert_held(&node, &format!("Warm is {status}"));
    }
    node.set_condition("Warm", "True");
    node.wait_for_no_taint(TAINT);
}

#[test]
fn a_fault_from_before_the_start_holds_the_taint_until_it_is_cleared() {
    let node = tainted_node();
    let agent = Agent::new(
        &node,
        &gate("requires: [{condition: {type: KernelDeadlock, status: False}}]"),
    );
    agent.hang_containerd();
    let _agent = agent.started();
    assert_held(&node, "KernelDeadlock is True");
    node.annotate("nodevigil.io/clear", "KernelDeadlock");
    node.wait_for_no_taint(TAINT);
}

#[test]
fn a_csi_driver_is_awaited_with_its_volume_limit() {
    let (node, _agent) = waiting_for("{csiDriver: {name: disk.example.com, volumeLimit: true}}");
    assert_held(&node, &format!("is not registered; its pod {HINT}"));
    register_drivers(
        &node,
        &[("other.example.com", Some(8)), ("disk.example.com", None)],
    );
    assert_held(&node, "has not published its volume limit");
    register_drivers(&node, &[("disk.example.com", Some(25))]);
    node.wait_for_no_taint(TAINT);
}

#[test]
fn a_resource_is_awaited_only_on_the_nodes_that_its_selector_names() {
    let node = Node::new();
    node.label("pool", "gpu");
    node.taint(TAINT);
    let config =
        gate("requires: [{resource: {name: nvidia.com/gpu, min: 8}, nodeSelector: pool=gpu}]");
    let _agent = Agent::new(&node, &config).started();
    let offer = |count| node.patch_status(&json!({"allocatable": {"nvidia.com/gpu": count}}));
    assert_held(
        &node,
        &format!("offers no nvidia.com/gpu; its device plugin {HINT}"),
    );
    offer("8");
    node.wait_for_no_taint(TAINT);

    offer("7");
    node.taint(TAINT);
    assert_held(&node, "offers 7 nvidia.com/gpu");
    node.label("pool", "cpu");
    node.wait_for_no_taint(TAINT);
}

#[test]
fn any_of_opens_on_one_file() {
    let (node, agent) =
        waiting_for("{anyOf: [{csiDriver: absent}, {file: /etc/cni/net.d/*.conflist}]}");
    assert_held(&node, "no file matches");
    agent.host.write("/etc/cni/net.d/10-calico.conflist", "{}");
    node.wait_for_no_taint(TAINT);
}

#[test]
fn an_http_endpoint_must_answer_with_success() {
    let mut server = Agent::standalone("");
    let url = server.port.url();
    let (node, agent) = waiting_for(&format!("{{http: '{url}/missing'}}"));
    assert_held(&node, "Connection refused");
    server.start();
    assert_held(&node, "it answers 404");
    agent.write_config(&gate(&format!("requires: [{{http: '{url}/healthz'}}]")));
    node.wait_for_no_taint(TAINT);
}

#[test]
fn a_gate_opens_after_the_gate_that_it_waits_on() {
    let node = tainted_node();
    node.taint("example.com/first");
    let config = gate("requires: [{condition: {type: GateFirstClosed, status: False}}]")
        + "- {name: first, taint: {key: example.com/first}, requires: [{condition: {type: Signal, status: True}}]}";
    let _agent = Agent::new(&node, &config).started();
    assert_held(&node, "GateFirstClosed is True");
    node.set_condition("Signal", "True");
    wait_for_words(&node, CLOSED, "Open");
    assert!(node.taints().is_empty());
}

#[test]
fn with_no_kernel_log_the_mount_table_decides_whether_a_filesystem_holds_the_gate() {
    let node = super::tainted_node();
    let requires = "requires: [{condition: {type: ReadonlyFilesystem, status: False}}, \
                    {condition: {type: XfsShutdown, status: False}}]";
    let config = super::gate(requires) + "kernelLog: {path: /nonexistent/kmsg}";
    let mut agent = Agent::new(&node, &config);
    let table =
        |superblock: &str| format!("21 1 254:1 / / rw,relatime - ext4 /dev/vda1 {superblock}\n");
    agent
        .host
        .write("/proc/1/mountinfo", table("ro,errors=remount-ro"));
    agent.start();
    node.wait_for_condition("ReadonlyFilesystem", "True");
    assert_held(&node, "ReadonlyFilesystem is True");
    agent
        .host
        .write("/proc/1/mountinfo", table("rw,errors=remount-ro"));
    node.wait_for_no_taint(TAINT);
    node.wait_for_condition("ReadonlyFilesystem", "Unknown");
}

/// A continuous gate on the API server's own `/version`, whose certificate no usual bundle has.
fn https_gate(node: &Node) -> Agent {
    let keys = format!(
        "{}, maxNodes: unlimited, requires: [http: '{}/version']",
        super::CONTINUOUS,
        node.cluster.api.url
    );
    let agent = Agent::new(node, &super::gate(&keys));
    agent
        .env("SSL_CERT_FILE", "/dev/null")
        .env("SSL_CERT_DIR", "/nonexistent")
}

fn wait_for_requirement(agent: &Agent, state: &str, why: &str) {
    crate::support::wait_until(&format!("{state}: {why}"), || {
        let requirement = &agent.get("/gates")[0]["requirements"][0];
        requirement["state"] == state && text(&requirement["why"]).contains(why)
    });
}

#[test]
fn an_https_requirement_is_unknown_with_no_certificate_authorities_and_takes_the_nodes() {
    let node = Node::new();
    let agent = https_gate(&node).started();
    wait_for_requirement(&agent, "unknown", "no certificate authorities");
    let bundle = std::fs::read(node.cluster.kubeconfig().with_file_name("server.crt")).unwrap();
    agent.host.write("/etc/pki/tls/certs/ca-bundle.crt", bundle);
    wait_for_requirement(&agent, "met", "200");
    assert!(!agent.log().contains("GateClosed") && !node.has_taint(TAINT));
}

#[test]
fn an_agent_that_is_out_of_descriptors_taints_no_healthy_node() {
    let node = Node::new();
    let bundle = node.cluster.kubeconfig().with_file_name("server.crt");
    let agent = https_gate(&node)
        .env("SSL_CERT_FILE", bundle.to_str().unwrap())
        .arg("--log-level=debug")
        .started();
    wait_for_requirement(&agent, "met", "200");
    agent.limit_descriptors(8);
    // The checks fail too, so only the gate's own line shows that it has polled.
    crate::support::wait_until("the gate's poll to fail", || {
        let log = agent.log();
        log.contains("cannot ask: Too many open files") || log.contains("GateClosed")
    });
    agent.limit_descriptors(1024);
    wait_for_requirement(&agent, "met", "200");
    assert!(!agent.log().contains("GateClosed") && !node.has_taint(TAINT));
}

#[test]
fn any_success_meets_an_http_requirement_whatever_its_body() {
    for (length, sent) in [(2 << 20, 2 << 20), (100, 1)] {
        let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {length}\r\n\r\n");
        let url = serve_bytes([head.into_bytes(), vec![b'x'; sent]].concat());
        let (node, _agent) = waiting_for(&format!("{{http: '{url}'}}"));
        node.wait_for_no_taint(TAINT);
    }
}

#[test]
fn a_glob_over_links_in_a_circle_ends_at_its_limit() {
    let (node, agent) = waiting_for("{file: /loop/*/*/*/*/*/*/ready}");
    agent.host.write("/loop/.keep", "");
    for n in 0..30 {
        std::os::unix::fs::symlink(".", agent.host.path(&format!("/loop/{n}"))).unwrap();
    }
    wait_for_requirement(&agent, "unknown", "nodevigil's limit of 5000 names matched");
    agent.host.write("/loop/ready", "");
    node.wait_for_no_taint(TAINT);
}
