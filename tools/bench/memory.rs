//! Memory, as pods and the journal grow.

use std::{fs, thread, time::Duration};

use crate::{
    GATE,
    gauge::Gauge,
    support::{Agent, HostRoot, Journal, Node, Pod, json},
};

const POD_CHANGES: u32 = 10_000;
const JOURNAL_RULE: &str = "\
logs:
- name: app
  journal: {unit: app.service}
  rules: [{reason: LastWords, pattern: last words}]
";

pub fn run() {
    with_pods();
    with_journal();
}

fn with_pods() {
    let node = Node::new();
    let mut agent = Agent::new(&node, GATE).started();
    node.wait_for_condition("GateNetworkClosed", "False");
    report("Idle, after a scrape", &agent, 0);

    let mut pods = Vec::new();
    for count in [110, 1100] {
        pods.extend((pods.len()..count).map(|number| large_pod(&node, number)));
        report(&format!("{count} pods of 10 KiB"), &agent, count);
    }

    for (pod, change) in pods.iter().cycle().zip(0..POD_CHANGES) {
        pod.patch(&json!({"metadata": {"labels": {"change": change.to_string()}}}));
    }
    agent.wait_for_metric(
        r#"nodevigil_pod_operations_total{op="UPDATE"}"#,
        POD_CHANGES,
    );
    report(
        &format!("After {POD_CHANGES} changes to them"),
        &agent,
        pods.len(),
    );

    agent.restart();
    report("Restarted, having listed them", &agent, pods.len());
}

pub fn large_pod(node: &Node, number: usize) -> Pod {
    let variable = |n| json!({"name": format!("SETTING_{n:02}"), "value": "x".repeat(992)});
    let mut pod = node.pod(&format!("app{number}")).deployment("app");
    pod.object["spec"]["containers"][0]["env"] = (0..10).map(variable).collect();
    pod.create()
}

fn with_journal() {
    for entries in [1, 100_000] {
        let agent = Agent::new(&Node::new(), JOURNAL_RULE);
        let mib = write_journal(&agent.host, entries) >> 20;
        let agent = agent.started();
        agent.wait_for_metric(r#"problem_counter{reason="LastWords"}"#, 1);
        report(
            &format!("Having read {entries} journal entries, {mib} MiB"),
            &agent,
            0,
        );
    }
}

/// Has systemd write a journal of this boot, and returns its size.
pub fn write_journal(host: &HostRoot, entries: u64) -> u64 {
    let entry = |n| {
        let end = if n == entries {
            "last words"
        } else {
            "all is well"
        };
        let filler: String = (0..440).map(|_| fastrand::alphanumeric()).collect();
        format!("_SYSTEMD_UNIT=app.service\nMESSAGE={filler} {end}\nREQUEST={n} {filler}")
    };
    let machine = "0123456789abcdef0123456789abcdef";
    host.write("/etc/machine-id", machine);
    let folder = host.path(&format!("/var/log/journal/{machine}"));
    fs::create_dir_all(&folder).unwrap();
    Journal::write(&folder, &host.path("/"), (1..=entries).map(entry));
    let files = fs::read_dir(folder).unwrap();
    files
        .map(|file| file.unwrap().metadata().unwrap().len())
        .sum()
}

pub fn report(what: &str, agent: &Agent, pods: usize) {
    let with_its_own = u32::try_from(pods).unwrap() + 1;
    agent.wait_for_metric(r#"nodevigil_pods{source="api"}"#, with_its_own);
    thread::sleep(Duration::from_secs(3));
    let [rss, anonymous, peak] = Gauge::of(agent.process()).memory();
    println!("{what:<46} RSS {rss:5.1} MiB   anonymous {anonymous:4.1} MiB   peak {peak:5.1} MiB");
}
