//! What reaches the API server and the ports, under node-problem-detector's role.

use std::fs;

use jiff::Timestamp;

use crate::support::{
    Agent, Cluster, Node, Process, Value, json, nodevigil,
    npd::{self, permanent, temporary},
    text, unique, wait_until,
};

fn fan_monitor(agent: Agent) -> Agent {
    agent.kernel_monitor(json!({"rules": [permanent("Broken", "Fan", "fan stopped"), temporary("Noise", r"noise \d+")]}))
}

#[test]
fn the_built_in_role_is_enough_and_its_lack_of_a_watch_goes_unmentioned() {
    let node = Node::new();
    let mut agent = fan_monitor(Agent::detector(Some(&node))).started();
    agent.kmsg.log("fan stopped");
    node.wait_for_condition("Broken", "True");
    node.wait_for_event("Fan");
    agent.stop();
    assert!(node.describe().contains("reason: Fan"));
    let refused = node
        .agent_requests()
        .into_iter()
        .filter(|request| request["responseStatus"]["code"] == 403);
    assert_eq!(
        refused
            .map(|request| request["verb"].clone())
            .collect::<Vec<_>>(),
        ["list"]
    );
    assert!(node.events("RequestRefused").is_empty() && !agent.log().contains("watch"));
}

#[test]
fn a_condition_that_its_predecessor_raised_is_taken_over_only_from_this_boot() {
    for (beat, status) in [
        (Timestamp::now(), "True"),
        (Timestamp::constant(1_000_000_000, 0), "False"),
    ] {
        let node = Node::new();
        let beat = format!("{beat:.0}");
        let left = json!({"type": "Broken", "status": "True", "reason": "Fan", "message": "left", "lastHeartbeatTime": beat, "lastTransitionTime": beat});
        node.patch_status(&json!({"conditions": [left]}));
        let _agent = fan_monitor(Agent::detector(Some(&node))).started();
        wait_until("the agent's first write", || {
            node.annotation("nodevigil.io/conditions").is_some()
        });
        assert_eq!(node.condition("Broken")["status"], status);
    }
}

#[test]
fn monitoring_starts_without_the_api_server_and_reports_when_it_comes() {
    let node = Node::in_cluster(&Cluster::private());
    let mut agent = fan_monitor(Agent::detector(Some(&node)));
    node.cluster.stop();
    agent.start();
    agent.kmsg.log("fan stopped");
    agent.wait_for_metric("problem_gauge", 1);
    node.cluster.start();
    node.wait_for_condition("Broken", "True");
    node.wait_for_event("Fan");
}

#[test]
fn events_carry_the_uid_of_a_node_that_was_made_anew() {
    let node = Node::new();
    let agent = Agent::detector(Some(&node)).arg("--k8s-exporter-heartbeat-period=1s");
    // The usual token dies with its Node, and this one outlives it.
    let account = npd::token_bound_to(&node, &json!(null));
    node.cluster.write_kubeconfig(&agent.file(""), &account);
    let agent = fan_monitor(agent).started();
    node.wait_for_condition("Broken", "False");
    node.delete();
    node.create();
    node.wait_for_condition("Broken", "False");
    agent.kmsg.log("noise 1");
    assert_eq!(
        node.wait_for_event("Noise")["involvedObject"]["uid"],
        node.read()["metadata"]["uid"]
    );
}

#[test]
fn an_empty_healthy_message_replaces_the_old_one() {
    let node = Node::new();
    node.patch_status(&json!({"conditions": [{"type": "Broken", "status": "Unknown", "reason": "Old", "message": "old"}]}));
    let _agent = Agent::detector(Some(&node))
        .kernel_monitor(json!({"conditions": [{"type": "Broken"}]}))
        .started();
    let healthy = node.wait_for_condition("Broken", "False");
    assert_eq!(
        [text(&healthy["reason"]), text(&healthy["message"])],
        ["", ""]
    );
}

#[test]
fn a_noisy_reason_hides_no_other_and_long_text_is_cut() {
    let node = Node::new();
    let rules = [
        temporary("Noise", "noise"),
        temporary("\u{dc}berhitzt", "hot"),
    ];
    let agent = Agent::detector(Some(&node))
        .kernel_monitor(json!({"rules": rules}))
        .started();
    for _ in 0..100 {
        agent.kmsg.log("noise");
    }
    agent.kmsg.log("very ".repeat(1000) + "hot");
    assert!(text(&node.wait_for_event("%C3%9Cberhitzt")["message"]).len() <= 1000);
    assert_eq!(
        agent.metric(r#"problem_counter{reason="Noise"}"#),
        Some(100.0)
    );
    assert_eq!(
        agent.metric("problem_counter{reason=\"\u{dc}berhitzt\"}"),
        Some(1.0)
    );
}

#[test]
fn each_output_can_be_switched_off_or_moved() {
    let (node, namespace) = (Node::new(), unique("problems"));
    node.cluster.ensure_namespace(&namespace);
    let agent = Agent::detector(Some(&node)).arg("--k8s-exporter-update-node-conditions=false");
    let mut agent = fan_monitor(agent.arg(format!("--event-namespace={namespace}"))).started();
    agent.kmsg.log("fan stopped");
    assert_eq!(
        node.wait_for_event("Fan")["metadata"]["namespace"],
        namespace
    );
    agent.stop();
    assert!(
        node.agent_requests()
            .iter()
            .all(|request| request["verb"] != "patch")
    );

    let node = Node::new();
    let agent = Agent::detector(Some(&node)).arg("--k8s-exporter-write-events=false");
    let mut agent = agent
        .kernel_monitor(
            json!({"rules": [permanent("Broken", "Fan", "fan")], "metricsReporting": false}),
        )
        .started();
    agent.kmsg.log("fan");
    node.wait_for_condition("Broken", "True");
    assert_eq!(
        [
            agent.metric("problem_counter"),
            agent.metric("problem_gauge")
        ],
        [None, None]
    );
    agent.stop();
    assert!(node.events("Fan").is_empty());
}

#[test]
fn health_is_served_without_the_exporter_and_no_profiler_is() {
    let node = Node::new();
    let agent =
        fan_monitor(Agent::detector(Some(&node)).arg("--enable-k8s-exporter=false")).started();
    assert_eq!(agent.request("/healthz").text(), "ok");
    assert_eq!(agent.request("/debug/pprof/").status, 404);
    assert_eq!(agent.metric("nodevigil_api_requests_total"), None);
}

#[test]
fn a_server_named_only_by_its_url_is_checked_unless_it_is_called_insecure() {
    let node = Node::new();
    for (option, code) in [("insecure=false", "0"), ("insecure=true", "403")] {
        let uri = format!(
            "--apiserver-override={}/dropped?inClusterConfig=false&{option}",
            node.cluster.api.url
        );
        let agent = fan_monitor(Agent::detector(None).arg(uri)).started();
        let answered = format!("nodevigil_api_requests_total{{code=\"{code}\"}}");
        wait_until(&answered, || agent.metric(&answered).is_some());
    }
}

#[test]
fn a_pods_service_account_reaches_the_server_that_the_uri_names() {
    for options in [
        "",
        "?inClusterConfig=false&useServiceAccount=true&insecure=true",
    ] {
        let node = Node::new();
        let files = Agent::detector(Some(&node));
        let kubeconfig: Value =
            serde_json::from_slice(&fs::read(files.file("kubeconfig")).unwrap()).unwrap();
        fs::copy(
            text(&kubeconfig["clusters"][0]["cluster"]["certificate-authority"]),
            files.file("ca.crt"),
        )
        .unwrap();
        fs::write(files.file("namespace"), "default").unwrap();
        let monitor = json!({"plugin": "custom", "conditions": [npd::condition("Broken")]});
        fs::write(files.file("m.json"), monitor.to_string()).unwrap();

        let as_in_a_pod = "mount -n -t tmpfs none /var/run && mkdir -p /var/run/secrets/kubernetes.io \
                           && ln -s \"$PWD\" /var/run/secrets/kubernetes.io/serviceaccount";
        let mut command = crate::support::unshared_command(&["--mount"], as_in_a_pod);
        command
            .arg(nodevigil().get_program())
            .args([
                "--config.custom-plugin-monitor=m.json",
                "--port=0",
                "--prometheus-port=0",
            ])
            .arg(format!(
                "--apiserver-override={}{options}",
                node.cluster.api.url
            ))
            .env("NODE_NAME", &node.name)
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            .env("KUBERNETES_SERVICE_PORT", files.port.number.to_string())
            .current_dir(files.file(""));
        let _agent = Process::spawn(&mut command, &files.file("log"));
        node.wait_for_condition("Broken", "False");
    }
}
