//! Pools follow the Node's labels, and a promoted reason reaches the Node.

use std::fs;

use crate::support::{
    Agent, Cluster, Node, Value, json, nodevigil, run, temp_dir, text, wait_until,
};

const POOLS: &str = "
pools:
- name: db
  nodeSelector: pool=db
  disable: [SoftLockup]
  checks: {units: {critical: [postgresql.service]}}
  logs: [{name: wal, kernel: true, rules: [{reason: WalFull, pattern: wal is full, condition: Wal}]}]
gates:
- name: g
  taint: {key: example.com/wal}
  mode: continuous
  maxNodes: unlimited
  failingFor: 0s
  stableFor: 0s
  requires: [{condition: {type: Wal, status: False}}]
";
const LOCKUP: &str = "watchdog: BUG: soft lockup - CPU#1 stuck for 22s!";

#[test]
fn a_pool_comes_and_goes_with_the_nodes_label() {
    let node = Node::new();
    let agent = Agent::new(&node, POOLS).started();
    node.wait_for_condition("GateGClosed", "False");
    assert_eq!(
        (node.condition("Wal"), agent.metric("nodevigil_pool_info")),
        (Value::Null, None)
    );

    node.label("pool", "db");
    node.wait_for_condition("Wal", "False");
    agent.wait_for_metric(r#"nodevigil_pool_info{pool="db"}"#, 1);
    agent.kmsg.log(format!("{LOCKUP} [a:1]"));
    agent.kmsg.log("wal is full");
    node.wait_for_taint("example.com/wal");
    node.wait_for_event("WalFull");
    assert_eq!(node.events("SoftLockup").len(), 0);
    assert!(agent.command(&["status"]).success().contains("Pools: db"));
    assert_eq!(agent.metric("nodevigil_config_reloads_total"), Some(0.0));

    node.label("pool", "web");
    node.wait_for_no_taint("example.com/wal");
    wait_until("the pool's condition to go", || {
        node.condition("Wal").is_null()
    });
}

#[test]
fn a_restart_with_the_api_server_down_keeps_a_pools_condition_and_taint() {
    let cluster = Cluster::private();
    let node = Node::in_cluster(&cluster);
    node.label("pool", "db");
    let mut agent = Agent::new(&node, POOLS).started();
    agent.kmsg.log("wal is full");
    node.wait_for_taint("example.com/wal");
    let raised = node.wait_for_condition("Wal", "True");
    node.wait_for_event("GateClosed");

    for keeps_state in [true, false] {
        agent.stop();
        cluster.stop();
        if !keeps_state {
            fs::remove_dir_all(agent.file("state")).unwrap();
        }
        agent.start();
        assert_eq!(agent.metric("nodevigil_pool_info").is_some(), keeps_state);
        agent.kmsg.log(format!("{LOCKUP} [a:1]"));
        cluster.start();
        agent.wait_for_metric("nodevigil_gate_open", 0);
        agent.kmsg.log(format!(
            "BUG: Bad page state in process sentinel{keeps_state}  pfn:1"
        ));
        wait_until("a later event", || {
            node.events("BadPage").len() == 2 - usize::from(keeps_state)
        });
        assert_eq!(
            node.condition("Wal")["lastTransitionTime"],
            raised["lastTransitionTime"]
        );
        assert!(node.has_taint("example.com/wal"));
        assert_eq!(
            ["GateOpened", "SoftLockup"].map(|it| node.events(it).len()),
            [0, 0]
        );
    }
}

#[test]
fn a_refused_reload_keeps_the_last_good_pools_and_shows_in_a_series() {
    let node = Node::new();
    let agent = Agent::new(&node, POOLS).started();
    agent.wait_for_metric("nodevigil_config_valid", 1);
    agent.write_config(&POOLS.replace("critical:", "critcal:"));
    agent.wait_for_metric("nodevigil_config_valid", 0);
    assert!(
        text(&node.wait_for_event("ConfigRefused")["message"])
            .contains("the nearest is \"critical\"")
    );
    node.label("pool", "db");
    node.wait_for_condition("Wal", "False");
    assert_eq!(agent.metric("nodevigil_config_valid"), Some(0.0));
    agent.write_config(POOLS);
    agent.wait_for_metric("nodevigil_config_valid", 1);
    assert_eq!(agent.metric("nodevigil_pool_info"), Some(1.0));
}

#[test]
fn validate_prints_what_a_node_with_some_labels_would_run() {
    let folder = temp_dir();
    let file = folder.path().join("c.yaml");
    fs::write(&file, POOLS).unwrap();
    let validate = |args: &[&str]| {
        run(
            nodevigil()
                .args(["validate", "--config"])
                .arg(&file)
                .args(args),
            "",
        )
    };
    let of_db = validate(&["--labels", "zone=a, pool=db"]).success();
    assert!(
        [
            "pool=db",
            "critical [postgresql.service]",
            "WalFull sets Wal"
        ]
        .iter()
        .all(|it| of_db.contains(it)),
        "{of_db}"
    );
    let of_web = validate(&["--labels=pool=web"]).success();
    assert!(
        !of_web.contains("postgresql") && of_web.contains("taint example.com/wal"),
        "{of_web}"
    );
    let verdict: Value =
        serde_json::from_str(&validate(&["--labels=pool=db", "--output=json"]).success()).unwrap();
    assert_eq!(verdict["pools"], json!(["db"]));
    assert!(
        validate(&["--labels=pool"])
            .stderr
            .contains("is not a label such as pool=gpu")
    );
}

#[test]
fn a_promoted_reason_is_counted_over_a_restart_and_becomes_a_condition() {
    let node = Node::new();
    let config = "promote: [{reason: SoftLockup, count: 3, within: 1h, condition: KernelUnstable}]";
    let mut agent = Agent::new(&node, config).started();
    agent.kmsg.log(format!("{LOCKUP} [a:1]"));
    agent.kmsg.log(format!("{LOCKUP} [b:2]"));
    agent.wait_for_metric(r#"problem_counter{reason="SoftLockup"}"#, 2);
    node.wait_for_condition("KernelUnstable", "False");
    agent.restart();
    agent.kmsg.log(format!("{LOCKUP} [c:3]"));
    assert_eq!(
        node.wait_for_condition("KernelUnstable", "True")["reason"],
        "SoftLockup"
    );
    let history = agent.history("SoftLockup");
    assert_eq!(
        history
            .iter()
            .filter(|it| it["condition"] == "KernelUnstable")
            .count(),
        1,
        "{history:?}"
    );
    node.annotate("nodevigil.io/clear", "KernelUnstable");
    node.wait_for_condition("KernelUnstable", "False");
}
