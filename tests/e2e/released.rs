//! What a release stored and documented, recorded with its own binary in `tests/data/released`.

use std::{fs, path::PathBuf};

use crate::support::{
    Agent, Cluster, KernelLog, Node, Value, items, json, nodevigil, repo, run, text, wait_until,
};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/nodevigil/leases";

fn path(name: &str) -> PathBuf {
    repo("tests/data/released/4668e2e").join(name)
}

fn read(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

fn object(name: &str) -> Value {
    serde_json::from_str(&read(name)).unwrap()
}

/// A recorded object, without what the API server gave it.
fn to_create(name: &str) -> Value {
    let mut object = object(name);
    for field in ["uid", "resourceVersion", "managedFields"] {
        object["metadata"][field].take();
    }
    object
}

/// The agent of the recorded Node, on the machine that the release left.
fn agent_of(node: &Node) -> Agent {
    let mut agent = Agent::new(node, &read("config.yaml"));
    agent.kmsg = KernelLog::file();
    agent.kmsg.write(read("kmsg").as_bytes());
    let host = &agent.host;
    let boot = object("state.json");
    host.write("/proc/sys/kernel/random/boot_id", text(&boot["bootId"]));
    host.write("/proc/sys/fs/file-nr", "99 0 100\n");
    host.write("/etc/kubernetes/manifests/web.yaml", "kind: Deployment");
    host.process(109, "containerd", 'D', "/system.slice/containerd.service");
    fs::create_dir(agent.file("state")).unwrap();
    fs::copy(path("state.json"), agent.file("state/state.json")).unwrap();
    agent
}

/// The conditions that the release did not have.
const NEW_TYPES: [&str; 2] = ["ClockUnsynchronized", "NetworkProblem"];

fn taints_and_conditions(node: &Value) -> (Value, Vec<Value>) {
    let mut conditions = items(&node["status"]["conditions"]);
    conditions.retain(|it| !(NEW_TYPES.contains(&text(&it["type"])) && it["status"] == "False"));
    for condition in &mut conditions {
        condition["lastHeartbeatTime"].take();
    }
    conditions.sort_by_key(|condition| text(&condition["type"]).to_owned());
    (node["spec"]["taints"].clone(), conditions)
}

/// `manifests` are applied in order, and the agent then starts on what the release left.
fn assert_upgrade_moves_nothing(manifests: &[PathBuf]) {
    let cluster = Cluster::installing(&manifests[0]);
    let before = (cluster.api).create("/api/v1/nodes", &to_create("node.json"));
    let mut lease = to_create("lease.json");
    lease["metadata"]["annotations"]["nodevigil.io/node-uid"] = before["metadata"]["uid"].clone();
    let lease = cluster.api.create(LEASES, &lease);
    let node = Node::unregistered(&cluster, "upgraded");
    let versions = node.watch();
    for manifest in &manifests[1..] {
        cluster.kubectl(&["apply", "-f", manifest.to_str().unwrap()]);
        cluster.wait_for_policies();
    }

    let mut agent = agent_of(&node).started();
    let undelivered = node.wait_for_event("OOMKilling");
    assert!(text(&undelivered["message"]).contains("shop/web-upgraded"));
    agent.wait_for_metric(r#"nodevigil_detector_up{detector="staticPods"}"#, 1);
    wait_until("a look at the slot, and a heartbeat", || {
        let requests = node.agent_requests();
        let asked_for = |field: &str, name: &str| {
            (requests.iter()).any(|request| request["objectRef"][field] == name)
        };
        asked_for("resource", "leases") && asked_for("subresource", "status")
    });
    assert!(agent.stop().success());

    node.label("end", "yes");
    for version in versions.take_while(|node| node["metadata"]["labels"]["end"].is_null()) {
        assert_eq!(
            taints_and_conditions(&version),
            taints_and_conditions(&before)
        );
    }
    for (key, value) in before["metadata"]["annotations"].as_object().unwrap() {
        let now = node.annotation(key).unwrap();
        let kept: Vec<_> = (now.split(',').filter(|it| !NEW_TYPES.contains(it))).collect();
        assert_eq!(kept.join(","), text(value), "{key}");
    }
    let slot = cluster.api.get(&format!("{LEASES}/nodevigil-problems-0"));
    assert_eq!(slot, lease);
    let mut events = cluster.api.list("/api/v1/namespaces/default/events");
    // The released policy allows no label, by which the cap counts, and the agent says so.
    events.retain(|event| manifests.len() > 1 || event["reason"] != "RequestRefused");
    assert_eq!(json!(events), json!([undelivered]));

    let saved = fs::read(agent.file("state/state.json")).unwrap();
    let mut saved: Value = serde_json::from_slice(&saved).unwrap();
    let conditions = saved["conditions"].as_array_mut().unwrap();
    conditions.retain(|it| !NEW_TYPES.contains(&text(&it["type"])));
    let (recorded, counting) = (object("state.json"), "log/site/LinkFlapping/LinkProblem/0");
    for field in ["holds", "matches"] {
        assert_eq!(
            saved["rules"][counting][field],
            recorded["rules"][counting][field]
        );
    }
    for field in ["version", "conditions", "episodes", "cursors"] {
        assert_eq!(saved[field], recorded[field], "{field}");
    }
}

#[test]
fn a_new_image_under_the_released_manifest_moves_no_taint_and_no_condition() {
    assert_upgrade_moves_nothing(&[path("daemonset.yaml")]);
}

#[test]
fn the_new_manifest_over_the_released_one_moves_no_taint_and_no_condition() {
    assert_upgrade_moves_nothing(&[path("daemonset.yaml"), repo("daemonset.yaml")]);
}

#[test]
fn every_documented_flag_and_config_key_is_still_there() {
    for (command, flags) in object("interface.json")["flags"].as_object().unwrap() {
        let words = [command, "--help"].into_iter();
        let help = run(nodevigil().args(words.filter(|word| *word != "run")), "").success();
        let offered: Vec<_> = help.split([' ', ',', '[', ']', '\n']).collect();
        for flag in items(flags) {
            let flag = format!("--{}", text(&flag));
            assert!(offered.contains(&&*flag), "{command} lacks {flag}");
        }
    }
    let mut validate = nodevigil();
    validate.args(["validate", "--config"]);
    run(validate.arg(path("every-key.yaml")), "").success();
}

#[test]
fn every_documented_route_and_series_is_still_there() {
    let node = Node::new();
    let pod = node.pod("web").deployment("web").create();
    let agent = Agent::new(&node, &read("config.yaml")).started();
    agent.wait_for_pod(&pod);
    agent.kmsg.log_oom_kill(7, pod.uid());
    node.wait_for_event("OOMKilling");
    let interface = object("interface.json");
    for route in items(&interface["routes"]) {
        agent.request(text(&route)).text();
    }
    let scrape = agent.request("/metrics").text();
    for (name, labels) in interface["series"].as_object().unwrap() {
        let series = scrape
            .lines()
            .find(|line| line.starts_with(&format!("{name}{{")));
        let series = series.unwrap_or_else(|| panic!("{name} is gone"));
        for label in items(labels) {
            assert!(series.contains(&format!("{}=", text(&label))), "{series}");
        }
    }
}
