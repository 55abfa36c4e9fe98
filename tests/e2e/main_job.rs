//! The agent's main job from end to end: detect a fault, track pods, remove a taint, report it all.

use crate::support::{
    Agent, Cluster, NETWORK_GATE, Node, items, json, program, run, text, unique, wait_until,
};

const TAINT: &str = "nodevigil.io/not-ready";
const FAN_RULE: &str = "\
logs:
- name: fans
  kernel: true
  rules:
  - {reason: FanStopped, condition: FanProblem, pattern: fan stopped}
";

/// Waits until these are all of the pod's operations in `/pods/changes`.
#[track_caller]
fn wait_for_operations(agent: &Agent, source: &str, pod: &str, expected: &[&str]) {
    let mut seen = Vec::new();
    wait_until(&format!("{expected:?}"), || {
        seen = (items(&agent.get("/pods/changes")).iter())
            .filter(|change| change["source"] == source && change["name"] == pod)
            .map(|change| text(&change["op"]).to_owned())
            .collect();
        seen.len() >= expected.len()
    });
    assert_eq!(seen, expected);
}

#[test]
fn an_oom_kill_shows_under_kubectl_describe_with_its_workload() {
    let node = Node::new();
    let pod = node.pod("web").deployment("web").create();
    let agent = Agent::new(&node, "").started();
    agent.wait_for_pod(&pod);
    agent.kmsg.play_oom_kill_in(&pod);

    node.wait_for_event("OOMKilling");
    let description = node.describe();
    let line = description.lines().find(|line| line.contains("OOMKilling"));
    let line = line.unwrap_or_else(|| panic!("{description}"));
    assert!(
        ["Warning", "java", pod.name()]
            .iter()
            .all(|part| line.contains(part)),
        "{line}"
    );
    pod.wait_for_event("OOMKilling");
    let described_pod = node.cluster.kubectl(&["describe", "pod", pod.name()]);
    assert!(described_pod.contains("OOMKilling"), "{described_pod}");
    agent.wait_for_metric(r#"problem_counter{reason="OOMKilling"}"#, 1);
    agent.wait_for_metric(
        r#"nodevigil_workload_problems_total{workload="Deployment/web"}"#,
        1,
    );
    assert_eq!(node.events("OOMKilling").len(), 1);
}

#[test]
fn a_hung_containerd_turns_a_condition_true_beside_the_kubelets() {
    let node = Node::new();
    node.set_condition("Ready", "True");
    let agent = Agent::new(&node, "").started();
    node.wait_for_condition("KernelDeadlock", "False");
    agent.hang_containerd();

    let condition = node.wait_for_condition("KernelDeadlock", "True");
    assert!(
        text(&condition["message"]).contains("containerd"),
        "{condition}"
    );
    assert_eq!(node.condition("Ready")["status"], "True");
    agent.wait_for_metric(r#"problem_gauge{type="KernelDeadlock"}"#, 1);
}

#[test]
fn our_taint_goes_when_the_pod_is_ready_and_a_foreign_one_stays() {
    let node = Node::new();
    node.taint(TAINT);
    node.taint("example.com/dedicated");
    let pod = node
        .pod("cni")
        .namespace("kube-system")
        .label("k8s-app", "cni")
        .create();
    let _agent = Agent::new(&node, NETWORK_GATE).started();
    wait_until("the gate to name the pod", || {
        text(&node.condition("GateNetworkClosed")["message"]).contains(pod.name())
    });
    assert!(node.has_taint(TAINT));

    pod.set_ready(true);
    node.wait_for_no_taint(TAINT);
    assert_eq!(node.taints(), ["example.com/dedicated"]);
    node.wait_for_condition("GateNetworkClosed", "False");
}

#[test]
fn the_manifests_own_config_untaints_a_healthy_node_with_no_request_refused() {
    let node = Node::in_cluster(&Cluster::private());
    node.taint(TAINT);
    let config_map = "/api/v1/namespaces/nodevigil/configmaps/nodevigil-config";
    let config_map = node.cluster.api.get(config_map);
    let mut agent = Agent::new(&node, "");
    agent.cluster = None;
    agent.write_config(text(&config_map["data"]["config.yaml"]));
    agent.start();
    node.wait_for_no_taint(TAINT);
    node.wait_for_condition("GateNodeHealthClosed", "False");
    assert!(agent.stop().success());

    let requests = node.agent_requests();
    assert!(requests.iter().any(|request| request["verb"] == "patch"));
    for request in requests {
        assert_ne!(request["responseStatus"]["code"], 403, "{request}");
        if request["verb"] == "list" || request["verb"] == "watch" {
            assert!(
                text(&request["requestURI"]).contains(&node.name),
                "{request}"
            );
        }
    }
}

#[test]
fn a_pod_of_the_api_goes_through_all_five_operations() {
    let (node, other_node) = (Node::new(), Node::new());
    let agent = Agent::new(&node, "").started();
    let elsewhere = other_node.pod("web").create();
    let pod = node.pod("web").create();
    let operations = ["ADD", "UPDATE", "RECONCILE", "DELETE", "REMOVE"];
    let expect = |count| wait_for_operations(&agent, "api", pod.name(), &operations[..count]);
    expect(1);
    // The agent keeps no such field, only a hash of the whole spec.
    pod.patch(&json!({"spec": {"activeDeadlineSeconds": 600}}));
    expect(2);
    pod.set_ready(true);
    expect(3);
    pod.delete();
    expect(4);
    pod.remove();
    wait_until("the pod to leave /pods", || {
        !agent.request("/pods").text().contains(pod.name())
    });

    // The last deletion may first shorten the grace period, which is one more DELETE.
    for op in ["UPDATE", "RECONCILE", "REMOVE"] {
        let series = format!(r#"nodevigil_pod_operations_total{{source="api",op="{op}"}}"#);
        agent.wait_for_metric(&series, 1);
    }
    assert_eq!(
        items(&agent.get("/pods/changes")).pop().unwrap()["op"],
        operations[4]
    );
    wait_for_operations(&agent, "api", elsewhere.name(), &[]);
}

#[test]
fn a_manifest_file_is_added_updated_and_removed() {
    let agent = Agent::standalone("").started();
    let file = "/etc/kubernetes/manifests/web.yaml";
    // With no UID of its own, a changed manifest would be a new pod.
    let manifest = |image: &str| {
        let metadata = json!({"name": "web", "uid": "0123456789abcdef"});
        let spec = json!({"containers": [{"name": "main", "image": image}]});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}).to_string()
    };
    let expect = |operations| wait_for_operations(&agent, "file", "web-standalone", operations);
    agent.host.write(file, manifest("web:1"));
    expect(&["ADD"]);
    agent.wait_for_metric(r#"nodevigil_pods{source="file"}"#, 1);
    agent.host.write(file, manifest("web:2"));
    expect(&["ADD", "UPDATE"]);
    agent.host.remove(file);
    expect(&["ADD", "UPDATE", "REMOVE"]);
    assert_eq!(agent.get("/pods"), json!([]));
}

#[test]
fn promtool_objects_only_to_the_inherited_metric_names() {
    let node = Node::new();
    let pod = node.pod("web").deployment("web").create();
    let agent = Agent::new(&node, NETWORK_GATE).started();
    agent.wait_for_pod(&pod);
    agent.kmsg.play_oom_kill_in(&pod);
    agent.wait_for_metric("nodevigil_workload_problems_total", 1);

    let scrape = agent.request("/metrics").text();
    let outcome = run(program("promtool").args(["check", "metrics"]), scrape);
    assert!(outcome.stderr.contains("problem_counter"), "{outcome:?}");
    for objection in outcome.stderr.lines() {
        let name = objection.split(' ').next();
        assert!(
            matches!(name, Some("problem_counter" | "problem_gauge")),
            "{objection}"
        );
    }
}

#[test]
fn sigterm_delivers_what_was_found_and_exits_0() {
    let node = Node::new();
    let mut agent = Agent::new(&node, FAN_RULE).started();
    node.wait_for_condition("FanProblem", "False");
    agent.kmsg.log("fan stopped");
    agent.wait_for_metric(r#"problem_counter{reason="FanStopped"}"#, 1);

    assert_eq!(agent.stop().code(), Some(0));
    assert_eq!(node.condition("FanProblem")["status"], "True");
    assert_eq!(node.events("FanStopped").len(), 1);
}

#[test]
fn a_node_that_is_missing_at_first_gets_what_was_found_meanwhile() {
    let node = Node::unregistered(&Cluster::shared(), &unique("late"));
    let mut agent = Agent::new(&node, FAN_RULE);
    agent.spawn();
    agent.wait_for_route("/healthz");
    agent.kmsg.log("fan stopped");
    agent.wait_for_metric(r#"problem_counter{reason="FanStopped"}"#, 1);
    wait_until("the agent to look for its Node", || {
        (node.agent_requests().iter()).any(|request| request["objectRef"]["resource"] == "nodes")
    });

    node.create();
    node.wait_for_condition("FanProblem", "True");
    let event = node.wait_for_event("FanStopped");
    assert_eq!(
        event["involvedObject"]["uid"],
        node.read()["metadata"]["uid"]
    );
}

#[test]
fn invalid_utf8_and_a_huge_record_do_not_stop_the_reader() {
    let node = Node::new();
    let agent = Agent::new(&node, FAN_RULE).started();
    agent.kmsg.log(vec![b'x'; 4 << 20]);
    agent.kmsg.write(b"\xff\x00 not a record\n");
    agent.kmsg.log(b"\xff\xfe fan stopped in bay 7 \xc3");

    let condition = node.wait_for_condition("FanProblem", "True");
    assert!(
        text(&condition["message"]).contains("fan stopped in bay 7"),
        "{condition}"
    );
    node.wait_for_event("FanStopped");
    assert!(agent.request("/healthz").is_ok());
}
