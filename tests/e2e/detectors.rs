//! Logs, checks, plugins and manifests, from the node's files to the Node's conditions and events.

use std::fs;

use crate::support::{
    Agent, KernelLog, NETWORK_GATE, NOT_READY, Node, Port, items, json, text, wait_until,
};

const MANIFESTS: &str = "/etc/kubernetes/manifests";
const OOM_KILL: &str = "Memory cgroup out of memory: Killed process 812 (demo) total-vm:90000kB, \
    anon-rss:64000kB, file-rss:120kB, shmem-rss:0kB, UID:1000 pgtables:200kB oom_score_adj:990";

fn manifest(metadata: &str, tag: u32) -> String {
    format!(
        "apiVersion: v1\nkind: Pod\nmetadata: {{{metadata}}}\n\
         spec: {{containers: [{{name: c, image: 'example.com/demo:{tag}'}}]}}\n"
    )
}

fn oom_kill_in(agent: &Agent, pod_uid: &str, container_id: &str) {
    let cgroup = format!("/kubepods/pod{pod_uid}/{container_id}");
    agent.kmsg.log(format!(
        "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=abc,mems_allowed=0,\
         oom_memcg={cgroup},task_memcg={cgroup},task=demo,pid=812,uid=1000"
    ));
    agent.kmsg.log(OOM_KILL);
}

#[test]
fn a_log_that_cannot_be_read_turns_its_condition_unknown_until_it_can() {
    let node = Node::new();
    let config = "logs: [{name: ipam, file: /var/log/ipam.log, rules: [{reason: Empty, condition: Pool, pattern: empty}]}]";
    let agent = Agent::new(&node, config).started();
    let up = r#"nodevigil_detector_up{detector="ipam"}"#;
    for _ in 0..2 {
        wait_until("the file to be named", || {
            text(&node.wait_for_condition("Pool", "Unknown")["message"]).contains("ipam.log")
        });
        assert_eq!(agent.metric(up), Some(0.0));
        assert_eq!(node.condition("KernelDeadlock")["status"], "False");
        assert!(agent.request("/healthz").is_ok());

        agent.host.write("/var/log/ipam.log", "");
        node.wait_for_condition("Pool", "False");
        assert_eq!(agent.metric(up), Some(1.0));
        agent.host.remove("/var/log/ipam.log");
    }
}

#[test]
fn a_missing_kernel_log_and_a_missing_journal_are_never_called_healthy() {
    for source in ["{path: /nonexistent/kmsg}", "{journal: true}"] {
        let node = Node::new();
        let agent = Agent::new(&node, &format!("kernelLog: {source}")).started();
        let condition = node.wait_for_condition("KernelDeadlock", "Unknown");
        assert_eq!(condition["reason"], "CouldNotCheck");
        agent.wait_for_metric(r#"nodevigil_detector_up{detector="kernel"}"#, 0);
    }
}

#[test]
fn a_gap_in_the_kernel_log_is_counted_and_the_next_record_is_read() {
    let agent = Agent::standalone("").started();
    agent.kmsg.log("filler");
    agent.kmsg.lose(8899);
    agent
        .kmsg
        .log("INFO: task worker:77 blocked for more than 120 seconds.");
    agent.wait_for_metric(r#"problem_counter{reason="TaskHung"}"#, 1);
    agent.wait_for_metric("nodevigil_log_records_lost_total", 8899);
}

#[test]
fn a_kubelet_that_does_not_answer_is_reported_with_the_address_tried() {
    let (node, port) = (Node::new(), Port::reserve());
    let mut agent = Agent::new(
        &node,
        "disable: [runtime]\nchecks: {kubelet: {interval: 50ms}}",
    );
    let kubelet = format!("healthzPort: {}", port.number);
    agent.host.write("/var/lib/kubelet/config.yaml", kubelet);
    agent.start();
    let condition = node.wait_for_condition("KubeletUnhealthy", "True");
    assert!(
        text(&condition["message"]).contains(&port.url()),
        "{condition}"
    );
}

#[test]
fn a_node_without_kubelet_runtime_or_gpu_has_none_of_their_conditions() {
    let node = Node::new();
    let mut agent = Agent::new(&node, "disable: [diskSpace]").started();
    for kind in ["ResourceExhausted", "NetworkProblem", "ClockUnsynchronized"] {
        node.wait_for_condition(kind, "False");
    }
    agent.stop();
    let conditions = items(&node.read()["status"]["conditions"]);
    let mut kinds: Vec<_> = conditions
        .iter()
        .map(|condition| text(&condition["type"]))
        .collect();
    kinds.sort_unstable();
    let expected = "ClockUnsynchronized DiskProblem HardwareProblem KernelDeadlock NetworkProblem \
                    ReadonlyFilesystem ResourceExhausted StaticPodProblem XfsShutdown";
    assert_eq!(kinds.join(" "), expected);
    assert!(
        conditions
            .iter()
            .all(|condition| condition["status"] == "False")
    );
}

#[test]
fn a_plugin_raises_on_its_third_failure_in_a_row_while_another_hangs() {
    let node = Node::new();
    let mut agent = Agent::new(&node, "");
    let (script, runs) = (agent.file("check.sh"), agent.file("runs"));
    let body = r#"echo >>"$1"; n=$(wc -l <"$1"); echo "run $n"; [ "$n" = 2 ]"#;
    fs::write(&script, body).unwrap();
    let plugins = json!([
        {"reason": "Flaky", "condition": "Storage", "command": ["sh", script, runs], "interval": "50ms", "failures": 3},
        {"reason": "Hung", "condition": "Clock", "command": ["sh", "-c", "sleep 300 & wait"], "timeout": "200ms"},
    ]);
    agent.write_config(&format!("plugins: {plugins}"));
    agent.start();
    assert_eq!(node.wait_for_event("Flaky")["message"], "run 5");
    node.wait_for_condition("Storage", "True");
    wait_until("the timeout", || {
        text(&node.condition("Clock")["message"]).contains("Timeout")
    });
    assert_eq!(node.condition("Clock")["status"], "Unknown");
    assert_eq!(node.events("Flaky").len(), 1);
}

#[test]
fn an_oom_kill_names_its_container_pod_and_workload_on_the_node_and_the_pod() {
    let node = Node::new();
    let pod = node.pod("api").namespace("shop").deployment("api").create();
    let container_id = "ab".repeat(32);
    pod.set_container_id(&container_id);
    let mut agent = Agent::new(&node, "");
    // The kill is in the backlog, which has to wait for the first list of pods.
    agent.kmsg = KernelLog::file();
    oom_kill_in(&agent, pod.uid(), &container_id);
    agent.start();

    let expected = format!(
        "OOM killer ended demo in container main of pod shop/{} (Deployment/api): \
         container limit reached, 62.6 MiB resident",
        pod.name()
    );
    let (on_node, on_pod) = (
        node.wait_for_event("OOMKilling"),
        pod.wait_for_event("OOMKilling"),
    );
    assert_eq!(
        [text(&on_node["message"]), text(&on_pod["message"])],
        [&expected; 2]
    );
    let uid = &node.read()["metadata"]["uid"];
    let reference = json!({"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": uid});
    assert_eq!(on_node["involvedObject"], reference);
    assert_eq!(on_pod["involvedObject"]["uid"], pod.uid());
    assert_eq!(agent.get("/problems")[0]["containerId"], container_id);
}

#[test]
fn an_oom_kill_names_a_static_pod_and_one_that_has_gone() {
    let node = Node::new();
    let hash = "0123456789abcdef0123456789abcdef";
    let mirror = (node.pod("etcd"))
        .annotation("kubernetes.io/config.hash", hash)
        .annotation("kubernetes.io/config.mirror", hash)
        .create();
    let gone = node.pod("job").create();
    let agent = Agent::new(&node, "").started();
    agent.wait_for_pod(&gone);
    gone.remove();
    wait_until("the pod to go", || {
        !agent.request("/pods").text().contains(gone.name())
    });

    oom_kill_in(&agent, hash, "abc");
    assert_eq!(
        mirror.wait_for_event("OOMKilling")["involvedObject"]["uid"],
        hash
    );
    oom_kill_in(&agent, gone.uid(), "abc");
    wait_until("the removed pod's name", || {
        (node.events("OOMKilling").iter())
            .any(|event| text(&event["message"]).contains(gone.name()))
    });
}

#[test]
fn a_backup_and_a_broken_manifest_are_a_condition_until_they_go() {
    let node = Node::new();
    let mut agent = Agent::new(&node, "");
    let write = |agent: &Agent, name: &str, text: &str| {
        agent.host.write(&format!("{MANIFESTS}/{name}"), text);
    };
    write(&agent, "demo.yaml", &manifest("name: demo", 2));
    write(&agent, ".demo.yaml.swp", "\0");
    write(&agent, "README", "Static pods live here.");
    agent.start();
    assert!(text(&node.wait_for_event("ManifestRefused")["message"]).contains("README"));
    node.wait_for_condition("StaticPodProblem", "False");

    let nameless = manifest("labels: {a: secret}", 1);
    for (file, content, reason, part) in [
        (
            "demo.yaml.orig",
            &manifest("name: demo", 1),
            "ManifestShadowed",
            "demo.yaml",
        ),
        ("web.yaml", &nameless, "ManifestRefused", "metadata.name"),
    ] {
        write(&agent, file, content);
        let condition = node.wait_for_condition("StaticPodProblem", "True");
        let message = text(&condition["message"]);
        assert_eq!(condition["reason"], reason);
        assert!(
            message.contains(file) && message.contains(part),
            "{message}"
        );
        wait_until("its event", || {
            node.events(reason)
                .iter()
                .any(|event| event["message"] == message)
        });
        agent.restart();
        agent.host.remove(&format!("{MANIFESTS}/{file}"));
        node.wait_for_condition("StaticPodProblem", "False");
    }
    agent.stop();
    let events = ["ManifestShadowed", "ManifestRefused"].map(|reason| node.events(reason).len());
    assert_eq!(events, [1, 2]);
    assert!(!agent.log().contains("secret"));
}

#[test]
fn a_manifest_is_judged_as_the_nodes_own_kubelet_would() {
    let node = Node::new();
    let upgrade = |version| node.patch_status(&json!({"nodeInfo": {"kubeletVersion": version}}));
    upgrade("v1.33.5");
    // A kubelet that has registered would be looked for on this machine's own port.
    let mut agent = Agent::new(&node, "disable: [kubelet]");
    let text = manifest("name: demo", 1).replace("spec: {", "spec: {serviceAccountName: reader, ");
    agent.host.write(&format!("{MANIFESTS}/demo.yaml"), text);
    agent.start();
    agent.wait_for_metric(r#"nodevigil_pods{source="file"}"#, 1);
    assert_eq!(
        agent.metric(r#"problem_counter{reason="ManifestRefused"}"#),
        Some(0.0)
    );
    upgrade("v1.34.1");
    let condition = node.wait_for_condition("StaticPodProblem", "True");
    assert!(
        condition.to_string().contains("serviceAccountName"),
        "{condition}"
    );
}

#[test]
fn the_debug_log_tells_what_was_found_about_what_and_why_nothing_came_of_it() {
    let node = Node::new();
    node.taint(NOT_READY);
    let mut agent = Agent::new(&node, NETWORK_GATE).arg("--log-level=debug");
    agent.host.write("/proc/sys/fs/file-nr", "99 0 100\n");
    agent.start();
    agent
        .kmsg
        .log("EXT4-fs (vdc): Remounting filesystem read-only");
    for parts in [
        ["the filesystem is not the node's own", r#"subject="vdc""#],
        ["failure 1 of the 3", "check/FileHandlesLow"],
        ["no pod matches", "taint=Keep"],
    ] {
        wait_until(parts[0], || {
            (agent.log().lines()).any(|line| parts.iter().all(|part| line.contains(part)))
        });
    }
}
