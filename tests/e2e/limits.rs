//! No input takes the agent past its pod's memory limit. One past a stated limit is refused by name.

use std::fs;

use crate::support::{
    Agent, NETWORK_GATE, NOT_READY, Node, Value, items, json, nodevigil, run, serve_bytes, text,
    wait_for, wait_until,
};

/// In MiB: the limit of 64, less the release build's code.
const ROOM: u64 = 56;
const MANIFESTS: &str = "/etc/kubernetes/manifests";

#[track_caller]
fn assert_within_limit(agent: &Agent) {
    let peak = agent.peak_memory();
    println!("peak: {peak} MiB");
    assert!(peak < ROOM, "{peak} MiB");
}

/// Kernel logs of up to a thousand rules each.
fn rules(count: usize, rule: impl Fn(usize) -> Value) -> String {
    let rules: Vec<_> = (0..count).map(rule).collect();
    let log = |(n, rules)| json!({"name": format!("l{n}"), "kernel": true, "rules": rules});
    format!(
        "logs: {}",
        rules.chunks(1000).enumerate().map(log).collect::<Value>()
    )
}

fn patterns(count: usize, pattern: impl Fn(usize) -> String) -> String {
    rules(
        count,
        |n| json!({"reason": format!("R{n}"), "pattern": pattern(n)}),
    )
}

#[test]
fn rules_with_unicode_repeats_all_fire_within_the_limit() {
    let config = patterns(300, |n| format!(r"^job{n} \w{{1,63}} failed"));
    let agent = Agent::standalone(&config).started();
    for n in 0..300 {
        agent.kmsg.log(format!("job{n} caf\u{e9} failed"));
    }
    agent.wait_for_metric("problem_counter", 300);
    assert_within_limit(&agent);
}

#[test]
fn the_most_rules_all_fire_and_reload_within_the_limit() {
    let agent = Agent::standalone(&patterns(3000, |n| format!("p{n} .* bad"))).started();
    for n in 0..3000 {
        agent.kmsg.log(format!("p{n} is bad"));
    }
    agent.wait_for_metric("problem_counter", 3000);
    agent.write_config(&patterns(3000, |n| format!("q{n} .* bad")));
    agent.wait_for_log("reloaded the config");
    assert_within_limit(&agent);
}

#[test]
fn a_config_past_a_limit_is_refused_by_a_reload_and_by_validate_alike() {
    let agent = Agent::standalone("").started();
    let condition = |n| json!({"reason": "R", "condition": format!("C{n}"), "pattern": "bad"});
    let files: Vec<_> = (0..64).map(|n| json!({"file": format!("/f{n}")})).collect();
    let gate =
        |n| json!({"name": format!("g{n}"), "taint": {"key": format!("t{n}")}, "requires": files});
    for (config, limit) in [
        (
            patterns(21_000, |n| format!("p{n} bad")),
            "limit of 100000 values",
        ),
        (
            patterns(3001, |n| format!("p{n} bad")),
            "limit of 3000 rules",
        ),
        (rules(2000, condition), "limit of 500 conditions"),
        (
            patterns(900, |n| format!("{n}.{{1000}}")),
            "limit of 16.0 MiB of compiled patterns",
        ),
        (
            patterns(1, |_| r"\w".repeat(15_000)),
            "longer than 16.0 KiB",
        ),
        (patterns(1, |_| r"\w".repeat(8000)), "more than 500 classes"),
        (
            format!("gates: {}", (0..5).map(gate).collect::<Value>()),
            "limit of 256 file and http",
        ),
    ] {
        agent.write_config(&config);
        agent.wait_for_log(limit);
        let outcome = run(
            nodevigil()
                .arg("validate")
                .arg("--config")
                .arg(agent.file("config.yaml")),
            "",
        );
        assert!(
            outcome.code != Some(0) && format!("{outcome:?}").contains(limit),
            "{outcome:?}"
        );
    }
    assert_within_limit(&agent);
}

#[test]
fn long_lines_that_match_many_rules_are_all_counted_within_the_limit() {
    let rule = |n| json!({"reason": format!("R{n}"), "condition": "Noise", "pattern": "^bad"});
    let config = rules(50, rule).replace(r#""kernel":true"#, r#""file":"/log""#);
    let agent = Agent::standalone(&config);
    agent
        .host
        .write("/log", format!("bad{}\n", "x".repeat(64 << 10)).repeat(600));
    let agent = agent.started();
    agent.wait_for_metric("problem_counter", 50 * 600);
    assert_within_limit(&agent);
}

#[test]
fn pods_with_huge_labels_and_owners_leave_room_and_hide_no_ordinary_pod() {
    let node = Node::new();
    node.taint(NOT_READY);
    let agent = Agent::new(
        &node,
        &format!("{NETWORK_GATE}metrics: {{workloadNames: true}}"),
    )
    .started();
    let labels: serde_json::Map<_, _> = (0..30_000).map(|n| (format!("a{n}"), "".into())).collect();
    for n in 0..16 {
        let mut pod = node.pod(&format!("labels{n}")).namespace("kube-system");
        pod.object["metadata"]["labels"] = labels.clone().into();
        pod.create().set_ready(true);
    }
    let owned = |n| {
        let mut pod = node.pod(&format!("owned{n}")).owner("DaemonSet", "a");
        pod.object["metadata"]["ownerReferences"][0]["name"] =
            format!("a\u{1b}[2J{}", "b".repeat(1 << 20)).into();
        pod.create()
    };
    let last = (0..48).map(owned).last().unwrap();
    agent.wait_for_pod(&last);
    let requirement = &agent.get("/gates")[0]["requirements"][0];
    assert!(
        text(&requirement["why"]).contains("nodevigil's limit of 8.0 KiB"),
        "{requirement}"
    );
    assert!(requirement["state"] == "unknown" && node.has_taint(NOT_READY));
    node.cni_pod().create().set_ready(true);
    node.wait_for_no_taint(NOT_READY);

    agent.kmsg.log_oom_kill(1000, last.uid());
    let event = last.wait_for_event("OOMKilling");
    let told = agent.request("/metrics").text() + text(&event["message"]);
    assert!(told.contains(r"DaemonSet/a\\u{1b}[2Jbbb"), "{told}");
    assert!(
        told.lines()
            .all(|line| line.len() <= 1000 && !line.contains('\u{1b}'))
    );
    assert_within_limit(&agent);
    let pods = format!(
        "/api/v1/namespaces/default/pods?fieldSelector=spec.nodeName={}&gracePeriodSeconds=0",
        node.name
    );
    for path in [pods.replace("default", "kube-system"), pods] {
        node.cluster.api.request("DELETE", &path, &Value::Null);
    }
}

fn pod(name: &str, variables: usize, length: usize) -> Value {
    let variable = |n| json!({"name": format!("V{n}"), "value": "x".repeat(length)});
    let env: Vec<_> = (0..variables).map(variable).collect();
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name},
        "spec": {"containers": [{"name": "c", "image": "i", "env": env}]},
    })
}

/// The message of `StaticPodProblem`, once it has this status.
#[track_caller]
fn static_pod_problem(agent: &Agent, status: &str) -> String {
    wait_for(&format!("StaticPodProblem={status}"), || {
        let mut conditions = items(&agent.get("/conditions")).into_iter();
        let found = conditions.find(|it| it["type"] == "StaticPodProblem")?;
        (found["status"] == status && found["reason"] != "NotCheckedYet")
            .then(|| text(&found["message"]).to_owned())
    })
}

#[test]
fn manifests_within_their_limits_are_judged_within_the_memory_limit() {
    let agent = Agent::standalone("");
    let write = |name: &str, pod: &Value| {
        agent
            .host
            .write(&format!("{MANIFESTS}/{name}.json"), pod.to_string());
    };
    write("large", &pod("large", 19_900, 490));
    let labels: serde_json::Map<_, _> =
        (0..49_000).map(|n| (format!("a{n}"), "b".into())).collect();
    for n in 0..70 {
        let mut pod = pod(&format!("p{n}"), 0, 0);
        if n < 10 {
            pod["metadata"]["labels"] = labels.clone().into();
        } else {
            pod["metadata"]["uid"] = format!("{n}{}", "u".repeat(500_000)).into();
        }
        write(&format!("p{n}"), &pod);
    }
    let agent = agent.started();
    agent.wait_for_metric(r#"nodevigil_pods{source="file"}"#, 71);
    assert_within_limit(&agent);
}

#[test]
fn a_file_past_a_limit_of_our_own_is_unknown_and_not_the_kubelets_refusal() {
    let agent = Agent::standalone("");
    let path = format!("{MANIFESTS}/web.json");
    agent.host.write(&path, "{");
    let agent = agent.started();
    let latin_1 = pod("web", 1, 10_000_000).to_string().into_bytes();
    let latin_1: Vec<_> = latin_1
        .iter()
        .map(|it| if *it == b'x' { 0xe9 } else { *it })
        .collect();
    for (content, limit) in [
        (
            pod("web", 21_000, 1).to_string().into_bytes(),
            "100000 values",
        ),
        (latin_1, "10 MiB of text"),
    ] {
        static_pod_problem(&agent, "True");
        agent.host.write(&path, content);
        let message = static_pod_problem(&agent, "Unknown");
        assert!(
            message.contains(&format!("nodevigil's limit of {limit}")),
            "{message}"
        );
        let mut validate = crate::support::nodevigil();
        validate.args(["validate", "--manifests"]);
        let told = crate::support::run(validate.arg(agent.host.path(&path)), "").stdout;
        assert!(
            told.contains("not judged") && told.contains("at least 0"),
            "{told}"
        );
        agent.host.write(&path, "{");
    }
    assert_within_limit(&agent);
}

fn polling(body: &[u8], chunk: usize) -> Agent {
    let mut reply = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n".to_vec();
    for chunk in body.chunks(chunk).chain([&[][..]]) {
        reply.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    Agent::standalone(&format!("pods: {{url: '{}'}}", serve_bytes(reply))).started()
}

fn pod_list(pods: usize, variables: usize) -> Vec<u8> {
    let items: Vec<_> = (0..pods)
        .map(|n| pod(&format!("p{n}"), variables, 10))
        .collect();
    json!({"apiVersion": "v1", "kind": "PodList", "items": items})
        .to_string()
        .into()
}

#[test]
fn a_pod_lists_values_count_by_item_and_small_chunks_cost_no_more_memory() {
    for (body, chunk, pods) in [(pod_list(250, 180), 4096, 250), (pod_list(20, 180), 1, 20)] {
        let agent = polling(&body, chunk);
        agent.wait_for_metric(r#"nodevigil_pods{source="http"}"#, pods);
        static_pod_problem(&agent, "False");
        assert_within_limit(&agent);
    }
}

#[test]
fn a_urls_body_is_refused_at_the_kubelets_limit_and_unknown_at_ours() {
    for (body, status, cause) in [
        (vec![b' '; 11 << 20], "True", "must be smaller than 10 MiB"),
        (
            pod_list(1, 21_000),
            "Unknown",
            "nodevigil's limit of 100000 values in a pod",
        ),
        (
            pod_list(1001, 0),
            "Unknown",
            "nodevigil's limit of 1000 pods",
        ),
    ] {
        let agent = polling(&body, 1 << 20);
        let message = static_pod_problem(&agent, status);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_state_file_with_countless_events_or_values_loads_within_the_limit() {
    let node = Node::new();
    let mut agent = Agent::new(&node, "").started();
    assert!(agent.stop().success());
    let path = agent.file("state/state.json");
    let mut saved: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let time = jiff::Timestamp::now();
    let event = |id| json!({"id": id, "warning": true, "reason": "Many", "message": "m", "component": "c", "first": time, "last": time, "count": 1});
    saved["events"] = (0..80_000).map(event).collect();
    fs::write(&path, saved.to_string()).unwrap();
    agent.start();
    wait_until("every incident", || {
        crate::hardship::reported(&node, "Many") == 80_000
    });
    assert_eq!(node.events("Many").len(), 513);
    assert_within_limit(&agent);

    assert!(agent.stop().success());
    saved["events"] = json!([]);
    saved["seen"] = (0..900_000).map(|n| n.to_string()).collect();
    fs::write(&path, saved.to_string()).unwrap();
    agent.start();
    agent.wait_for_log("passes nodevigil's limit");
    assert_within_limit(&agent);
}
