//! A changed config, taken up by a running agent.

use std::{fs, os::unix::fs::symlink};

use crate::support::{Agent, Node, Signal, text, wait_until};

const SUCCEEDED: &str = r#"nodevigil_config_reloads_total{result="success"}"#;
const FAILED: &str = r#"nodevigil_config_reloads_total{result="failure"}"#;

const TAINT: &str = "example.com/reload";
const GATE: &str = "gates:\n- {name: g, taint: {key: example.com/reload}, requires: [{condition: {type: Signal, status: True}}]}\n";

/// Each name is a rule's pattern, reason and condition.
fn rules(names: &[&str]) -> String {
    let rule = |name| format!("  - {{reason: {name}, condition: {name}, pattern: {name}}}\n");
    let rules: String = names.iter().map(rule).collect();
    format!("logs:\n- name: site\n  kernel: true\n  rules:\n{rules}")
}

#[test]
fn an_edit_in_place_adds_and_retires_rules_and_keeps_what_was_raised() {
    let node = Node::new();
    let agent = Agent::new(&node, &rules(&["Alpha", "Beta"])).started();
    agent.kmsg.log("Alpha Beta");
    let alpha = node.wait_for_condition("Alpha", "True");
    node.wait_for_condition("Beta", "True");

    let path = agent.file("config.yaml");
    fs::write(
        &path,
        fs::read_to_string(&path).unwrap().replace("Beta", "Delta"),
    )
    .unwrap();
    node.wait_for_condition("Delta", "False");
    assert!(node.condition("Beta").is_null());
    agent.kmsg.log("Beta Delta");
    node.wait_for_condition("Delta", "True");
    assert_eq!(
        node.condition("Alpha")["lastTransitionTime"],
        alpha["lastTransitionTime"]
    );
    assert_eq!(
        agent.metric(r#"problem_counter{reason="Alpha"}"#),
        Some(1.0)
    );
    assert_eq!(agent.metric(r#"problem_counter{reason="Beta"}"#), None);
}

#[test]
fn a_config_map_is_followed_through_the_same_a_bad_and_a_new_text() {
    let node = Node::new();
    let mut agent = Agent::new(&node, &rules(&["Alpha"]));
    let (volume, path) = (agent.file(""), agent.file("config.yaml"));
    let first = fs::read_to_string(&path).unwrap();
    // As the kubelet does it: a new folder, a swapped link, and the old folder removed.
    let publish = |version: u32, text: &str| {
        let folder = |version| volume.join(format!("..{version}"));
        fs::create_dir(folder(version)).unwrap();
        fs::write(folder(version).join("config.yaml"), text).unwrap();
        symlink(format!("..{version}"), volume.join("..data_tmp")).unwrap();
        fs::rename(volume.join("..data_tmp"), volume.join("..data")).unwrap();
        fs::remove_dir_all(folder(version - 1)).ok();
    };
    publish(1, &first);
    fs::remove_file(&path).unwrap();
    symlink("..data/config.yaml", &path).unwrap();
    agent.start();

    publish(2, &first);
    publish(3, &first.replace("pattern: Alpha", "pattern: ("));
    let refusal = node.wait_for_event("ConfigRefused");
    let cause = "config.yaml:5: logs[0].rules[0].pattern: not a regular expression";
    assert!(text(&refusal["message"]).contains(cause), "{refusal}");
    assert!(text(&agent.get("/status")["configError"]).contains(cause));
    agent.kmsg.log("Alpha");
    node.wait_for_condition("Alpha", "True");

    publish(4, &first.replace("Alpha", "Beta"));
    node.wait_for_condition("Beta", "False");
    assert!(agent.get("/status")["configError"].is_null());
    assert_eq!(
        [SUCCEEDED, FAILED].map(|series| agent.metric(series)),
        [Some(1.0); 2]
    );
}

#[test]
fn an_empty_a_missing_and_a_huge_file_are_refused_and_the_rules_stay() {
    let agent = Agent::standalone(&rules(&["Alpha"])).started();
    let path = agent.file("config.yaml");
    let refused_as = |cause: &str| {
        wait_until(cause, || {
            text(&agent.get("/status")["configError"]).contains(cause)
        });
    };
    fs::write(&path, "").unwrap();
    refused_as("the config is empty");
    fs::remove_file(&path).unwrap();
    refused_as("No such file");
    fs::write(&path, "#".repeat(2 << 20)).unwrap();
    refused_as("larger than 1.0 MiB");

    agent.kmsg.log("Alpha");
    agent.wait_for_metric(r#"problem_gauge{type="Alpha"}"#, 1);
    agent.write_config(&rules(&["Alpha", "Beta"]));
    agent.wait_for_metric(SUCCEEDED, 1);
    assert_eq!(agent.metric(r#"problem_gauge{type="Alpha"}"#), Some(1.0));
}

#[test]
fn sighup_reloads_an_unchanged_file() {
    let agent = Agent::standalone("").started();
    agent.signal(Signal::SIGHUP);
    agent.wait_for_metric(SUCCEEDED, 1);
}

#[test]
fn a_check_and_a_plugin_take_their_new_settings() {
    let node = Node::new();
    let config = |threshold: u32, program: &str| {
        format!(
            "disable: [diskSpace]\nchecks: {{fileHandles: {{threshold: {threshold}, failures: 1}}}}\n\
             plugins: [{{reason: Failed, condition: Plugin, command: ['{program}']}}]"
        )
    };
    let mut agent = Agent::new(&node, &config(90, "true"));
    agent.host.write("/proc/sys/fs/file-nr", "500 0 1000\n");
    agent.start();
    node.wait_for_condition("ResourceExhausted", "False");
    node.wait_for_condition("Plugin", "False");
    agent.write_config(&config(40, "false"));
    node.wait_for_condition("ResourceExhausted", "True");
    node.wait_for_condition("Plugin", "True");
    agent.write_config("disable: [diskSpace, fileHandles]");
    node.wait_for_condition("ResourceExhausted", "False");
    assert!(node.condition("Plugin").is_null());
}

#[test]
fn a_bad_config_at_the_start_gives_way_to_the_last_good_one() {
    let node = Node::new();
    let mut agent = Agent::new(&node, &(rules(&["Alpha"]) + GATE)).started();
    assert!(agent.stop().success());
    agent.write_config("disable: []\nlog: []");
    node.taint(TAINT);
    node.set_condition("Signal", "True");
    agent.spawn();
    let cause = r#"config.yaml:2: unknown key "log"; the nearest is "logs""#;
    assert!(text(&node.wait_for_event("ConfigRefused")["message"]).contains(cause));
    node.wait_for_no_taint(TAINT);
    agent.kmsg.log("Alpha");
    node.wait_for_condition("Alpha", "True");
    assert_eq!(agent.request("/readyz").status, 503);
    agent.write_config(GATE);
    agent.wait_for_route("/readyz");
}

#[test]
fn a_bad_config_with_no_good_one_runs_the_built_in_rules_and_undoes_nothing() {
    let node = Node::new();
    node.set_condition("Signal", "False");
    let continuous = GATE.replace(
        "name: g,",
        "name: pending, mode: continuous, failingFor: 0s, stableFor: 0s, maxNodes: 1,",
    );
    let config = rules(&["Alpha"]) + &continuous;
    let mut agent = Agent::new(&node, &config).started();
    agent.kmsg.log("Alpha");
    node.wait_for_condition("Alpha", "True");
    node.wait_for_taint(TAINT);
    assert!(agent.stop().success());
    fs::remove_dir_all(agent.file("state")).unwrap();
    agent.write_config("gate: []");
    agent.spawn();
    node.wait_for_event("ConfigRefused");
    agent
        .host
        .write("/etc/kubernetes/manifests/web.yaml", "kind: Deployment");
    node.wait_for_condition("StaticPodProblem", "True");
    assert!(node.has_taint(TAINT));
    for kind in ["Alpha", "GatePendingClosed"] {
        assert_eq!(node.condition(kind)["status"], "True");
    }
    agent.write_config(&config);
    node.set_condition("Signal", "True");
    node.wait_for_no_taint(TAINT);
    assert_eq!(node.condition("Alpha")["status"], "True");
}
