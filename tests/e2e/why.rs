//! `why`, `history --node` and `explain`, from outside and through the real API server.

use std::{env, os::unix::fs::symlink, path::Path};

use crate::{
    hardship::{FAN_RULE, assert_detects},
    support::{
        Agent, Node, Outcome, Value, json, kubelet, nodevigil, run, serve_bytes, temp_dir, text,
        unique, wait_until,
    },
};

/// Its containerd hangs, and one of its pods has been killed for memory.
fn sick_node() -> (Node, Agent) {
    let node = Node::new();
    node.set_condition("Ready", "True");
    let web = node.pod("web").namespace("shop").deployment("web").create();
    let agent = Agent::new(&node, FAN_RULE).started();
    kubelet::forward_to(&agent, &node);
    agent.wait_for_pod(&web);
    agent.kmsg.play_oom_kill_in(&web);
    agent.hang_containerd();
    node.wait_for_condition("KernelDeadlock", "True");
    node.wait_for_event("OOMKilling");
    node.wait_for_event("TaskHung");
    (node, agent)
}

fn why(node: &Node) -> String {
    node.cluster.nodevigil(&["why", &node.name]).success()
}

#[track_caller]
pub fn assert_in_order(page: &str, parts: &[&str]) {
    parts.iter().fold(page, |rest, part| {
        let found = rest.split_once(part);
        found
            .unwrap_or_else(|| panic!("no {part:?} in its place in:\n{page}"))
            .1
    });
}

/// As a user who has only these rules.
fn run_with_rights(node: &Node, rules: &Value, args: &[&str]) -> Outcome {
    let (name, api, folder) = (unique("on-call"), &node.cluster.api, temp_dir());
    let (metadata, rbac) = (json!({"name": name}), "/apis/rbac.authorization.k8s.io/v1");
    let accounts = "/api/v1/namespaces/default/serviceaccounts";
    api.create(accounts, &json!({"metadata": metadata}));
    api.create(
        &format!("{rbac}/clusterroles"),
        &json!({"metadata": metadata, "rules": rules}),
    );
    let binding = json!({
        "metadata": metadata, "roleRef": {"kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
    });
    api.create(&format!("{rbac}/clusterrolebindings"), &binding);
    let token = api.create(&format!("{accounts}/{name}/token"), &json!({}));
    let token = text(&token["status"]["token"]);
    wait_until("the role to be in force", || {
        (api.with_token(token)
            .request("GET", &node.path(), &Value::Null))
        .is_ok()
    });
    let kubeconfig = node.cluster.write_kubeconfig(folder.path(), token);
    run(nodevigil().env("KUBECONFIG", kubeconfig).args(args), "")
}

#[test]
fn why_gives_one_screen_with_the_worst_first() {
    let (node, agent) = sick_node();
    assert_detects(&agent, &node);
    agent.kmsg.log("fan stopped");
    node.wait_for_condition("FanProblem", "True");
    let page = why(&node);
    assert_in_order(
        &page,
        &[
            "is Ready, and has 2 problems",
            "Workloads hit",
            "Deployment/web in shop: OOMKilling",
            "Last reboot: none on record",
        ],
    );
    assert_in_order(
        &page,
        &[
            "KernelDeadlock (TaskHung) for ",
            "containerd",
            "What to do:",
            "Before:     never",
            "Elsewhere:",
        ],
    );
    assert_in_order(
        &page,
        &[
            "FanProblem (FanStopped)",
            "not a built-in reason",
            "Before:     1 time",
        ],
    );
    assert!(
        page.lines().count() <= 30 && !page.contains("Not known"),
        "{page}"
    );

    let json = node
        .cluster
        .nodevigil(&["why", &node.name, "-o", "json"])
        .success();
    let json: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(
        json["workloadsHit"][0]["workload"],
        "Deployment/web in shop"
    );
}

#[test]
fn with_the_agent_dead_why_and_history_answer_from_the_node_and_its_events() {
    let (node, mut agent) = sick_node();
    let history = || node.cluster.nodevigil(&["history", "--node", &node.name]);
    let recorded = history();
    assert_eq!(recorded.stderr, "");
    assert_in_order(
        &recorded.stdout,
        &["OOMKilling", "TaskHung", "ongoing", "KernelDeadlock"],
    );
    agent.kill();
    assert_in_order(
        &why(&node),
        &[
            "KernelDeadlock (TaskHung)",
            "What to do:",
            "Deployment/web in shop",
            "Last reboot: not known",
            "cannot reach the agent nodevigil/",
        ],
    );
    node.set_condition("Ready", "Unknown");
    let stand_in = history();
    assert_in_order(
        &stand_in.stderr,
        &["the kubelet is down", "the Node's events"],
    );
    assert!(stand_in.success().contains("TaskHung"));
}

#[test]
fn a_node_with_no_agent_is_not_called_healthy() {
    let node = Node::new();
    assert_in_order(
        &why(&node),
        &["may have problems that do not show", "no agent's pod is on"],
    );
    let missing = node.cluster.nodevigil(&["why", "no-such-node"]);
    assert!(missing.code == Some(2) && missing.stderr.contains("there is no Node"));
}

#[test]
fn a_missing_right_is_named() {
    let (node, _agent) = sick_node();
    let rule = |verbs: &[&str], resources: &[&str]| json!({"apiGroups": [""], "verbs": verbs, "resources": resources});
    let few = json!([rule(&["get"], &["nodes"])]);
    let page = run_with_rights(&node, &few, &["why", &node.name]).success();
    assert_in_order(
        &page,
        &[
            "KernelDeadlock",
            "right to list pods in the namespace nodevigil",
            "right to list events",
            "right to list nodes",
        ],
    );

    let reader = rule(&["get", "list"], &["nodes", "pods", "events"]);
    let history = ["history", "--node", &node.name];
    let refused = run_with_rights(&node, &json!([reader]), &history);
    assert!(
        refused.code == Some(2) && refused.stderr.contains("pods/portforward"),
        "{}",
        refused.stderr
    );
    let enough = json!([reader, rule(&["get", "create"], &["pods/portforward"])]);
    assert!(
        run_with_rights(&node, &enough, &history)
            .success()
            .contains("ongoing")
    );
}

#[test]
fn it_is_a_plugin_of_kubectl() {
    let (node, folder) = (Node::new(), temp_dir());
    symlink(
        nodevigil().get_program(),
        folder.path().join("kubectl-nodevigil"),
    )
    .unwrap();
    let path = format!("{}:{}", folder.path().display(), env::var("PATH").unwrap());
    let mut kubectl = node.cluster.kubectl_command();
    kubectl
        .env("PATH", path)
        .args(["nodevigil", "why", &node.name, "--context=test"]);
    assert!(run(&mut kubectl, "").success().starts_with(&node.name));
    // With no command it must not become an agent on a laptop.
    let bare = run(
        &mut std::process::Command::new(Path::new(&folder.path()).join("kubectl-nodevigil")),
        "",
    );
    assert!((bare.stdout + &bare.stderr).contains("Usage: kubectl nodevigil"));
}

#[test]
fn what_is_no_agent_is_not_taken_for_one() {
    let url = serve_bytes(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi".to_vec());
    let port = url.trim_end_matches('/').rsplit(':').next().unwrap();
    let outcome = run(nodevigil().args(["history", "--port", port]), "");
    assert!(outcome.code == Some(2) && outcome.stderr.contains("not an agent's"));
}

#[test]
fn an_older_agent_gives_the_problems_since_its_start() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port().to_string();
    let problems = r#"[{"time":"2027-01-01T00:00:00Z","reason":"TaskHung","message":"m","condition":"KernelDeadlock"}]"#;
    std::thread::spawn(move || {
        use std::io::{Read, Write};
        for (mut stream, (status, body)) in server
            .incoming()
            .flatten()
            .zip([(404, ""), (200, problems)])
        {
            let _ = stream.read(&mut [0; 4096]);
            write!(
                stream,
                "HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            )
            .unwrap();
        }
    });
    let outcome = run(nodevigil().args(["history", "--port", &port]), "");
    assert!(
        outcome.stderr.contains("an older one"),
        "{}",
        outcome.stderr
    );
    assert!(outcome.success().contains("TaskHung"));
}

#[test]
fn explain_gives_the_runbook_of_a_reason_or_a_condition_and_corrects_a_misspelling() {
    let explain = |name| run(nodevigil().args(["explain", name]), "");
    assert_in_order(
        &explain("taskhung").success(),
        &[
            "TaskHung",
            "Means:",
            "KernelDeadlock",
            "Clears:",
            "What to do:",
        ],
    );
    assert_in_order(
        &explain("NetworkProblem").success(),
        &["UplinkDown", "InfinibandPortDown"],
    );
    let wrong = explain("TaskHang");
    assert!(wrong.code == Some(2) && wrong.stderr.contains("the nearest is TaskHung"));
}
