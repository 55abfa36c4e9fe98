//! `nodevigil cleanup`, after an uninstall.

use std::{io, process::Command};

use super::{CONTINUOUS, SIGNAL};
use crate::support::{Agent, Cluster, Node, Outcome, Value, items, json, nodevigil, run, text};

const ADDED: &str = "example.com/added";
const REGISTERED: &str = "example.com/registered";
const FOREIGN: &str = "example.com/foreign";

/// Leaves on `node` all that an agent can: conditions, annotations, a taint and a slot.
fn run_agent(node: &Node, gate: &str) {
    node.taint(FOREIGN);
    node.taint(REGISTERED);
    node.annotate("example.com/note", "kept");
    node.set_condition("Signal", "False");
    let config = format!(
        "gates:\n- {{name: {gate}, taint: {{key: {ADDED}}}, {CONTINUOUS}, {SIGNAL}, maxNodes: 2}}\n\
         - {{name: start, taint: {{key: {REGISTERED}}}, {SIGNAL}, rearmOnReboot: true}}"
    );
    let mut agent = Agent::new(node, &config).started();
    node.wait_for_taint(ADDED);
    assert!(agent.stop().success());
}

/// The same, and then an uninstall.
fn mark(node: &Node, gate: &str) {
    run_agent(node, gate);
    node.agent_pod().remove();
}

fn command(cluster: &Cluster, args: &[&str]) -> Command {
    let mut command = nodevigil();
    command.env("KUBECONFIG", cluster.kubeconfig());
    command.arg("cleanup").args(args);
    command
}

fn cleanup(cluster: &Cluster, args: &[&str]) -> Outcome {
    run(&mut command(cluster, args), "")
}

fn leases(cluster: &Cluster, gate: &str) -> Vec<Value> {
    let path = "/apis/coordination.k8s.io/v1/namespaces/nodevigil/leases";
    cluster
        .api
        .list(&format!("{path}?labelSelector=nodevigil.io/gate={gate}"))
}

#[track_caller]
fn assert_clean(node: &Node, taints: &[&str]) {
    let object = node.read();
    assert_eq!(
        object["metadata"]["annotations"],
        json!({"example.com/note": "kept"})
    );
    let conditions = items(&object["status"]["conditions"]);
    assert_eq!(
        conditions
            .iter()
            .map(|it| text(&it["type"]))
            .collect::<Vec<_>>(),
        ["Signal"]
    );
    assert_eq!(node.taints(), taints);
}

#[test]
fn one_node_is_cleaned_as_the_dry_run_said_and_the_taint_left_is_listed() {
    let (node, other) = (Node::new(), Node::new());
    mark(&node, "tidy");
    mark(&other, "tidy");
    let before = (node.read(), other.read());
    let args = ["--node", &node.name, "--output=json"];
    let planned = cleanup(&node.cluster, &[&args[..], &["--dry-run"]].concat()).success();
    assert_eq!(node.read(), before.0);
    assert_eq!(leases(&node.cluster, "tidy").len(), 2);

    let done = cleanup(&node.cluster, &args).success();
    assert_eq!(done, planned.replace("would remove", "removed"));
    let rows = done
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let left: Vec<_> = rows
        .filter(|row| row["action"] == "left")
        .map(|row| row["name"].clone())
        .collect();
    assert_eq!(left, [format!("{REGISTERED}:NoSchedule")]);
    assert_clean(&node, &[FOREIGN, REGISTERED]);
    assert_eq!(other.read(), before.1);
    let holders = leases(&node.cluster, "tidy")
        .into_iter()
        .map(|lease| lease["spec"]["holderIdentity"].clone());
    assert_eq!(holders.collect::<Vec<_>>(), [other.name]);

    cleanup(
        &node.cluster,
        &["--node", &node.name, "--taint", REGISTERED],
    )
    .success();
    assert_clean(&node, &[FOREIGN]);
}

#[test]
fn every_node_and_slot_is_cleaned_and_a_second_run_finds_nothing() {
    let cluster = Cluster::private();
    let nodes = [Node::in_cluster(&cluster), Node::in_cluster(&cluster)];
    for node in &nodes {
        mark(node, "sweep");
    }
    nodes[1].delete();
    let untouched = Node::in_cluster(&cluster);
    let before = untouched.read();
    cleanup(&cluster, &["--all-nodes", "--taint", REGISTERED]).success();
    assert_clean(&nodes[0], &[FOREIGN]);
    assert_eq!(untouched.read(), before);
    assert!(leases(&cluster, "sweep").is_empty());
    let again = cleanup(&cluster, &["--all-nodes"]).success();
    assert!(again.contains("removed 0 items"), "{again}");
}

#[test]
fn a_mistaken_command_names_the_cause() {
    for (args, cause) in [
        (&[][..], "--node NAME or --all-nodes"),
        (&["--node=absent", "--shadow"], "give --dry-run"),
        (&["--node=absent"], r#"there is no Node "absent""#),
        (
            &["--node=absent", "--taint=node.kubernetes.io/unschedulable"],
            "belongs to Kubernetes",
        ),
        (
            &["--node=absent", "--taint=a/b:NoSchedule"],
            "give the key alone",
        ),
    ] {
        let outcome = cleanup(&Cluster::shared(), args);
        assert!(
            outcome.code == Some(2) && outcome.stderr.contains(cause),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_node_with_an_agents_pod_is_skipped_and_an_operators_annotation_always_stays() {
    let node = Node::new();
    run_agent(&node, "live");
    node.annotate("nodevigil.io/override", "live=closed");
    let before = node.read();
    let skipped = cleanup(&node.cluster, &["--node", &node.name]);
    assert!(
        skipped.code == Some(1) && skipped.stdout.contains(node.agent_pod().name()),
        "{skipped:?}"
    );
    assert_eq!(node.read(), before);
    assert_eq!(leases(&node.cluster, "live").len(), 1);

    node.agent_pod().remove();
    // A tenant's pod that only has our label holds nothing up.
    node.pod("copy")
        .label("app.kubernetes.io/name", "nodevigil")
        .create();
    cleanup(&node.cluster, &["--node", &node.name]).success();
    assert_eq!(
        node.read()["metadata"]["annotations"],
        json!({"example.com/note": "kept", "nodevigil.io/override": "live=closed"})
    );
}

#[test]
fn a_condition_that_another_program_wrote_last_stays() {
    let node = Node::new();
    mark(&node, "foreign");
    node.set_condition("KernelDeadlock", "True");
    cleanup(&node.cluster, &["--node", &node.name]).success();
    assert_eq!(node.condition("KernelDeadlock")["status"], "True");
    assert!(node.condition("ReadonlyFilesystem").is_null());
}

#[test]
fn the_work_is_finished_when_nobody_reads_the_output() {
    let node = Node::new();
    mark(&node, "unread");
    let (_, closed) = io::pipe().unwrap();
    let mut command = command(&node.cluster, &["--node", &node.name, "-o", "json"]);
    assert!(command.stdout(closed).status().unwrap().success());
    assert_clean(&node, &[FOREIGN, REGISTERED]);
    assert!(leases(&node.cluster, "unread").is_empty());
}
