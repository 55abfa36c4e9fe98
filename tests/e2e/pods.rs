//! Static pods' rollouts, the record of pods, and the commands that show them.

use std::fs;

use crate::support::{
    Agent, Cluster, NETWORK_GATE, NOT_READY, Node, Process, Value, items, json, kubeadm, kubelet,
    nodevigil, run, text, wait_for, wait_until,
};

const ETCD: &str = "/etc/kubernetes/manifests/etcd.yaml";
const SECRET: &str = "hunter2";

fn web(image: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Pod\nmetadata: {{name: web}}\nspec:\n  containers:\n  - name: c\n    image: {image}\n"
    )
}

fn wait_for_state(agent: &Agent, state: &str) -> Value {
    wait_for(&format!("the state {state}"), || {
        items(&agent.get("/pods/static"))
            .pop()
            .filter(|row| row["state"] == state)
    })
}

/// A control plane's node whose etcd is Ready.
fn with_etcd(node: &Node, config: &str) -> (Agent, String) {
    let [etcd, ..] = kubeadm::manifests(&node.name, "10.0.0.1");
    let agent = kubeadm::agent_on(node, config);
    agent.host.write(ETCD, &etcd);
    kubeadm::mirror(node, &etcd).set_ready(true);
    let agent = agent.started();
    wait_for_state(&agent, "ready");
    (agent, etcd)
}

fn lines_of(output: &str) -> Vec<Value> {
    output
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn an_upgrade_is_written_taken_and_ready_over_a_restart_and_wait_holds_until_then() {
    let node = Node::new();
    let (mut agent, etcd) = with_etcd(&node, "");
    kubelet::forward_to(&agent, &node);
    let remote = |args: &[&str]| {
        node.cluster
            .nodevigil(&[&["pods", "--node", &node.name], args].concat())
    };
    remote(&["wait", "kube-system/etcd", "--timeout=0s"]).success();

    agent.host.write(ETCD, format!("# saved again\n{etcd}"));
    let upgraded = (etcd.replace("etcd:3.6.5-0", "etcd:3.6.6-0"))
        .replace(
            "--snapshot-count=10000",
            &format!("--snapshot-count={SECRET}"),
        )
        .replace(
            "    name: etcd\n",
            &format!("    name: etcd\n    env: [{{name: TOKEN, value: {SECRET}}}]\n"),
        );
    agent.host.remove(ETCD);
    agent.host.write(ETCD, &upgraded);
    let early = remote(&["wait", "kube-system/etcd", "--timeout=2s"]);
    assert!(
        early.code == Some(1) && early.stderr.contains("has not taken it"),
        "{early:?}"
    );
    let changed = node.wait_for_event("StaticPodChanged");
    let parts = [
        ETCD,
        "etcd:3.6.5-0 to registry.k8s.io/etcd:3.6.6-0",
        "--snapshot-count",
        "env[TOKEN]",
    ];
    assert!(
        changed["type"] == "Normal"
            && parts
                .iter()
                .all(|it| text(&changed["message"]).contains(it)),
        "{changed}"
    );

    agent.restart();
    wait_for_state(&agent, "written");
    let mirror = kubeadm::mirror(&node, &upgraded);
    wait_for_state(&agent, "NotReady");
    mirror.set_ready(true);
    remote(&["wait", &format!("kube-system/etcd-{}", node.name)]).success();
    assert!(
        text(&node.wait_for_event("StaticPodRolledOut")["message"])
            .contains("taken by the kubelet after")
    );
    agent.wait_for_metric(r#"nodevigil_pod_ready_seconds_count{source="file"}"#, 1);
    let table = remote(&["--static"]).success();
    let cells: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert!(
        cells[..2] == ["etcd", "etcd.yaml"]
            && table.contains("ready  image 3.6.5-0 to 3.6.6-0; --snapshot-count"),
        "{table}"
    );
    let counts =
        ["StaticPodAdded", "StaticPodChanged", "StaticPodRemoved"].map(|it| node.events(it).len());
    assert_eq!(counts, [0, 1, 0]);

    let mut seen = [
        "/pods",
        "/pods/static",
        "/pods/changes",
        "/history",
        "/status",
    ]
    .map(|it| agent.request(it).text())
    .concat();
    assert!(agent.stop().success());
    seen.extend(
        fs::read_dir(agent.file("state"))
            .unwrap()
            .map(|it| fs::read_to_string(it.unwrap().path()).unwrap()),
    );
    seen.extend([agent.log(), node.describe()]);
    assert!(!seen.contains(SECRET));
}

#[test]
fn a_crash_loop_and_a_missing_manifest_are_conditions_that_name_the_change() {
    let node = Node::new();
    let agent = kubeadm::agent_on(&node, "  grace: 1s\n  expected: [web]\n");
    let file = "/etc/kubernetes/manifests/web.yaml";
    agent.host.write(file, web("web:1"));
    kubeadm::mirror(&node, &web("web:1")).set_ready(true);
    let agent = agent.started();
    kubelet::forward_to(&agent, &node);
    wait_for_state(&agent, "ready");
    let reason_is = |reason: &str| {
        wait_for(reason, || {
            Some(node.condition("StaticPodProblem")).filter(|it| it["reason"] == reason)
        })
    };

    let broken = web("web:1") + "    args: [--typo=1]\n";
    agent.host.write(file, &broken);
    reason_is("MirrorPodStale");
    let mirror = kubeadm::mirror(&node, &broken);
    let waiting = json!({"name": "c", "image": "web:1", "state": {"waiting": {"reason": "CrashLoopBackOff"}}});
    mirror.patch_status(&json!({"containerStatuses": [waiting]}));
    wait_until("the container's reason", || {
        text(&reason_is("StaticPodNotReady")["message"]).contains("CrashLoopBackOff")
    });
    assert!(text(&node.condition("StaticPodProblem")["message"]).ends_with("added --typo"));
    let page = node.cluster.nodevigil(&["why", &node.name]).success();
    crate::why::assert_in_order(
        &page,
        &[
            "StaticPodNotReady",
            "changed just before",
            "web.yaml",
            "added --typo",
        ],
    );

    mirror.set_ready(true);
    node.wait_for_condition("StaticPodProblem", "False");
    mirror.remove();
    agent.host.remove(file);
    reason_is("StaticPodMissing");
    node.wait_for_event("StaticPodRemoved");
}

#[test]
fn a_restart_is_no_churn_and_a_follower_misses_nothing_over_it() {
    let node = Node::new();
    let (stays, goes) = (
        node.pod("stays").create(),
        node.pod("goes").owner("PyTorchJob", "train").create(),
    );
    let mut agent = Agent::new(&node, "").started();
    agent.wait_for_pod(&goes);
    let added = r#"nodevigil_pod_operations_total{source="api",op="ADD"}"#;
    assert_eq!(agent.metric(added), Some(0.0));
    let mut follow = nodevigil();
    follow.args([
        "pods",
        "changes",
        "--follow",
        "-o",
        "json",
        "--source=api",
        &format!("--port={}", agent.port.number),
    ]);
    let printed = agent.file("followed");
    let _follower = Process::spawn(&mut follow, &printed);
    let followed = |count: usize| {
        wait_for("the follower", || {
            let log = fs::read_to_string(&printed).unwrap();
            let entries = log
                .lines()
                .filter_map(|line| serde_json::from_str::<Value>(line).ok());
            Some(entries.collect::<Vec<_>>()).filter(|all| all.len() >= count)
        })
    };
    // With the agent's own pod.
    followed(3);
    stays.set_ready(true);
    followed(4);

    assert!(agent.stop().success());
    goes.remove();
    node.pod("comes").create();
    agent.start();
    let all = followed(6);
    let brief = |it: &Value| json!([it["op"], it["initial"]]);
    let expected = json!([
        ["ADD", true],
        ["ADD", true],
        ["ADD", true],
        ["RECONCILE", false],
        ["REMOVE", false],
        ["ADD", false]
    ]);
    assert_eq!(
        (
            all.iter().map(brief).collect::<Value>(),
            &all[4]["workload"]
        ),
        (expected, &json!("PyTorchJob/train"))
    );
    assert_eq!(agent.metric(added), Some(1.0));
    let last = all[5]["seq"].as_u64().unwrap();
    assert_eq!(
        items(&agent.get(&format!("/pods/changes?after={}", last - 2))),
        all[4..]
    );
    for (query, status) in [
        (format!("after={}", last + 1), 410),
        ("after=1&watch=1".into(), 410),
        ("after=x".into(), 400),
    ] {
        assert_eq!(
            agent.request(&format!("/pods/changes?{query}")).status,
            status,
            "{query}"
        );
    }
}

#[test]
fn the_pods_of_an_earlier_time_show_how_they_ended() {
    let node = Node::new();
    let agent = Agent::new(&node, "").started();
    let job = node.pod("job").owner("Job", "report").create();
    agent.wait_for_pod(&job);
    let then = format!("--at={}", jiff::Timestamp::now());
    let ended = json!({"name": "main", "image": "app:1", "state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}});
    job.patch_status(&json!({"phase": "Failed", "containerStatuses": [ended]}));
    job.remove();
    wait_until("the pod to go", || {
        !agent.command(&["pods"]).success().contains(job.name())
    });
    let table = agent.command(&["pods", &then]).success();
    crate::why::assert_in_order(
        &table,
        &[job.name(), "api", "Job/report", "OOMKilled (137)", "app:1"],
    );
    assert!(
        lines_of(&agent.command(&["pods", &then, "--output=json"]).success())
            .iter()
            .any(|it| it["ended"].is_string())
    );
    let too_early = agent.command(&["pods", "--at=1h"]);
    assert!(
        too_early.stderr.contains("only begins at") && !too_early.stdout.contains(job.name()),
        "{too_early:?}"
    );
    crate::why::assert_in_order(
        &agent.command(&["pods", "changes", "--since=1h"]).success(),
        &["ADD", "Failed (OOMKilled)", "REMOVE"],
    );
}

#[test]
fn a_source_that_has_failed_is_stale_until_it_is_back() {
    let node = Node::in_cluster(&Cluster::private());
    let agent = Agent::new(&node, "").started();
    let up = r#"nodevigil_pod_source_up{source="api"}"#;
    agent.wait_for_metric(up, 1);
    node.cluster.stop();
    agent.wait_for_metric(up, 0);
    let status = agent.command(&["status"]).success();
    assert!(
        status
            .lines()
            .any(|line| line.split_whitespace().take(2).eq(["api", "stale"])),
        "{status}"
    );
    assert!(agent.command(&["pods"]).stderr.contains("api is stale"));
    node.cluster.start();
    agent.wait_for_metric(up, 1);
}

#[test]
fn an_ignored_field_shows_everywhere_with_the_nodes_path_and_fails_only_a_strict_validation() {
    let agent = Agent::standalone("disable: [kubelet, runtime]");
    let file = "/etc/kubernetes/manifests/web.yaml";
    agent.host.write(file, web("web:1") + "    comand: [x]\n");
    let agent = agent.started();
    let (root, config) = (agent.host.path("/"), agent.file("config.yaml"));
    let named = format!(" {file}: line 8");
    agent.wait_for_log(&named);
    assert!(agent.command(&["status"]).success().contains(&named));
    fs::write(
        &config,
        "kernelLog: {path: /dev/null}\ndisable: [kubelet, runtime]",
    )
    .unwrap();
    let checked = run(
        nodevigil()
            .args(["check", "--config"])
            .arg(&config)
            .arg("--host-root")
            .arg(&root),
        "",
    );
    assert!(checked.stdout.contains(&named), "{checked:?}");

    let validate = |flags: &[&str]| {
        run(
            nodevigil()
                .args(["validate", "--manifests"])
                .arg(agent.host.path(file))
                .args(flags),
            "",
        )
    };
    assert_eq!(
        [validate(&[]).code, validate(&["--strict"]).code],
        [Some(0), Some(1)]
    );
    let volumes = "  volumes:\n  - {name: a, hostPath: {path: /data, type: Directory}}\n  - {name: b, hostPath: {path: /b, type: FileOrCreate}}\n";
    agent.host.write(file, web("web:1") + volumes);
    let on_node = ["--strict", "--host-root", root.to_str().unwrap()];
    validate(&["--strict"]).success();
    let lacking = validate(&on_node);
    assert!(
        lacking.code == Some(1)
            && lacking
                .stdout
                .contains("hostPath /data must be a Directory"),
        "{lacking:?}"
    );
    agent.host.write("/data/x", "");
    validate(&on_node).success();
}

#[test]
fn a_gate_gives_its_pods_own_reason_and_then_says_where_the_time_went() {
    let node = Node::new();
    node.taint(NOT_READY);
    let agent = Agent::new(
        &node,
        &format!("{NETWORK_GATE}  - file: /proc/sys/fs/file-nr\n"),
    )
    .started();
    let message = || text(&node.condition("GateNetworkClosed")["message"]).to_owned();
    wait_until("the gate to wait", || {
        message().ends_with("(no pod matches)")
    });
    let cni = node.cni_pod().create();
    let waiting = json!({"name": "main", "image": "app:1", "state": {"waiting": {"reason": "ImagePullBackOff"}}});
    cni.patch_status(&json!({"containerStatuses": [waiting]}));
    wait_until("the pod's reason", || {
        message().contains("is not Ready: ImagePullBackOff")
    });
    cni.set_ready(true);
    let opened = node.wait_for_event("GateOpened");
    crate::why::assert_in_order(
        text(&opened["message"]),
        &[
            "the Node was created",
            "file /proc/sys/fs/file-nr after",
            "pod k8s-app=cni in kube-system after",
        ],
    );
    let wait = |name: &str| {
        agent
            .metric(&format!(
                r#"nodevigil_gate_requirement_wait_seconds{{requirement="{name}"}}"#
            ))
            .unwrap()
    };
    let kept = wait("file /proc/sys/fs/file-nr");
    assert!(kept.total_cmp(&wait("file /proc/sys/fs/file-nr")).is_eq());
}
