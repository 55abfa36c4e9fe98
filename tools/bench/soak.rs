//! Ten minutes of everything at once. It fails unless memory and descriptors stay flat.

use std::{
    fs::{self, File},
    io::Write,
    thread,
    time::{Duration, Instant},
};

use crate::{
    GATE, TAINT,
    gauge::Gauge,
    support::{Agent, Node, repo},
};

const MINUTES: usize = 10;
/// The bounded histories are full by then.
const WARM_UP_MINUTES: usize = 4;
/// Of anonymous memory, since the kernel can hide growth in RSS by taking back pages of code.
const ALLOWED_GROWTH_MIB: f64 = 0.5;

fn config(round: u32) -> String {
    format!(
        "{GATE}logs:
- name: app
  file: /var/log/app.log
  rules:
  - {{reason: Failed, condition: AppProblem, pattern: failed|variant {round}, clearPattern: recovered}}
plugins:
- {{reason: Flaky, condition: Flakiness, command: [sh, -c, 'echo $$; exit $(($$ % 3))'], interval: 200ms}}
- {{reason: Slow, command: [sleep, '9'], interval: 1s, timeout: 300ms}}
promote: [{{reason: OOMKilling, includeWorkloads: true, count: 3, within: 1s, condition: Tight}}]
silences: [{{reason: Flaky, message: '7$', until: 2099-01-01}}]
pools: [{{name: db, nodeSelector: pool=db, checks: {{units: {{critical: [a.service]}}}}, pods: {{expected: [etcd]}}}}]
"
    )
}

pub fn run() {
    let node = Node::new();
    let agent = Agent::new(&node, &config(0));
    agent.host.write("/var/log/app.log", "");
    let agent = agent.started();
    let gauge = Gauge::of(agent.process());
    let (mut rounds, mut samples) = (0, Vec::new());
    for minute in 1..=MINUTES {
        // The least of a minute, since a plugin's run holds a few for a moment.
        let (start, mut descriptors) = (Instant::now(), usize::MAX);
        while start.elapsed() < Duration::from_mins(1) {
            rounds += 1;
            churn(&node, &agent, rounds);
            descriptors = descriptors.min(gauge.descriptors());
        }
        let [resident, anonymous, _] = gauge.memory();
        println!(
            "Minute {minute:2}: RSS {resident:5.2} MiB   anonymous {anonymous:4.2} MiB   {descriptors} descriptors"
        );
        samples.push((anonymous, descriptors));
    }
    agent.wait_for_metric(r#"problem_counter{reason="OOMKilling"}"#, rounds);
    agent.wait_for_metric(r#"problem_counter{reason="Failed"}"#, rounds);
    let reloads = agent.metric("nodevigil_config_reloads_total").unwrap();
    println!("{rounds} pods, OOM kills and log faults, all counted, and {reloads} reloads");
    let (warm, last) = (samples[WARM_UP_MINUTES - 1], samples[MINUTES - 1]);
    assert!(last.0 - warm.0 < ALLOWED_GROWTH_MIB, "memory grows");
    assert!(last.1 <= warm.1, "descriptors leak");
}

fn churn(node: &Node, agent: &Agent, round: u32) {
    let name = format!("app{round}");
    let pod = node
        .pod(&name)
        .deployment(&name)
        .namespace("kube-system")
        .label("k8s-app", "cni")
        .create();
    pod.set_ready(true);
    agent.kmsg.play_oom_kill_in(&pod);
    let log = agent.host.path("/var/log/app.log");
    let mut writer = File::options()
        .create(true)
        .append(true)
        .open(&log)
        .unwrap();
    writeln!(writer, "request {round} failed\nrecovered").unwrap();
    thread::sleep(Duration::from_millis(100));
    pod.remove();
    match round % 20 {
        0 => agent.write_config(&config(round)),
        5 => fs::rename(&log, log.with_extension("1")).unwrap(),
        10 => {
            let manifest = fs::read(repo("tests/data/manifests/more/etcd.yaml")).unwrap();
            agent
                .host
                .write("/etc/kubernetes/manifests/etcd.yaml", manifest);
        }
        7 => node.label("pool", "db"),
        12 => node.annotate(
            "nodevigil.io/silence",
            &format!("SoftLockup={}-01-01", 2100 + round % 1000),
        ),
        13 => drop((
            agent.get("/history?reason=Failed"),
            agent.get("/pods/static"),
        )),
        17 => node.label("pool", "web"),
        15 if !node.has_taint(TAINT) => node.taint(TAINT),
        19 => agent.host.remove("/etc/kubernetes/manifests/etcd.yaml"),
        _ => drop(agent.request("/metrics").text()),
    }
}
