//! Each input at its usual size and at ten times that: the CPU of a start that takes it all in, and the memory after it.

use std::{fmt::Write, fs, thread, time::Duration};

use jiff::Timestamp;

use crate::{
    gauge::Gauge,
    memory,
    support::{Agent, Node, json, unshared, wait_until},
};

const STARTS: usize = 5;
type Grow = fn(&Node, &mut Agent, u32);

pub fn run() {
    let inputs: [(_, _, Grow); 7] = [
        ("nothing", 0, |_, _, _| {}),
        ("pods", 110, pods),
        ("processes", 500, processes),
        ("mounts", 200, mounts),
        ("links", 100, links),
        ("rules", 50, rules),
        ("incidents in the history", 600, history),
    ];
    for (what, usual, grow) in inputs {
        for size in [usual, 10 * usual].into_iter().skip((usual == 0).into()) {
            let node = Node::new();
            let mut agent = Agent::new(&node, "");
            grow(&node, &mut agent, size);
            let costs: Vec<_> = (0..STARTS).map(|_| cost_of_a_start(&mut agent)).collect();
            let least = |at: usize| costs.iter().map(|it| it[at]).fold(f64::MAX, f64::min);
            println!(
                "{size:5} {what:<26} {:6.1} ms   anonymous {:4.1} MiB",
                least(0) * 1e3,
                least(1)
            );
        }
    }
}

fn cost_of_a_start(agent: &mut Agent) -> [f64; 2] {
    let starts = |agent: &Agent| agent.log().matches(" runs in a cluster").count();
    let before = starts(agent);
    agent.spawn();
    wait_until("the agent to run", || starts(agent) > before);
    thread::sleep(Duration::from_secs(2));
    let gauge = Gauge::of(agent.process());
    let cost = [gauge.cpu(), gauge.memory()[1]];
    assert!(agent.stop().success());
    cost
}

fn pods(node: &Node, _: &mut Agent, count: u32) {
    (0..count as usize).for_each(|number| drop(memory::large_pod(node, number)));
}

fn processes(_: &Node, agent: &mut Agent, count: u32) {
    for pid in 100..100 + count {
        agent
            .host
            .process(pid, "worker", 'S', "/system.slice/app.service");
    }
}

fn mounts(_: &Node, agent: &mut Agent, count: u32) {
    let point = |n| {
        format!(
            "/var/lib/kubelet/pods/00000000-0000-4000-8000-{n:012x}/volumes/kubernetes.io~projected/token"
        )
    };
    let points: Vec<_> = (0..count).map(point).collect();
    let of_pods = points.iter().map(|point| ("tmpfs", &**point, "tmpfs"));
    agent.host.mounts(
        &[("/dev/vda1", "/", "ext4")]
            .into_iter()
            .chain(of_pods)
            .collect::<Vec<_>>(),
    );
}

/// The agent is in a network of its own, out of the API server's reach and ours.
fn links(_: &Node, agent: &mut Agent, count: u32) {
    let pairs = format!(
        "seq {} | sed 's/.*/link add a& type veth peer name b&/' | ip -batch -",
        count / 2
    );
    let route = "ip link set lo up && ip link set a1 up && ip link set b1 up && ip route add default dev a1";
    agent.wrapper = unshared(&["--net"], &format!("{pairs} && {route}"));
}

fn rules(_: &Node, agent: &mut Agent, count: u32) {
    let mut config = "logs:\n- name: many\n  kernel: true\n  rules:\n".to_owned();
    for n in 0..count {
        writeln!(
            config,
            "  - {{reason: Reason{n}, pattern: 'word{n} .* other{n} failed'}}"
        )
        .unwrap();
    }
    agent.write_config(&config);
}

/// 6,000 of these fill it.
fn history(node: &Node, agent: &mut Agent, count: u32) {
    let mut lines = format!(
        "{}\n",
        json!({"history": {"version": 1, "node": node.name}})
    );
    for id in 0..count {
        let time = Timestamp::now() - Duration::from_mins((count - id).into());
        let entry = json!({"time": time, "ended": time, "reason": "SoftLockup", "message": "x".repeat(100), "count": 1});
        let evidence = json!({"evidence": {"id": id, "lines": vec!["y".repeat(100); 10]}});
        writeln!(
            lines,
            "{}\n{evidence}",
            json!({"incident": {"id": id, "key": id, "entry": entry}})
        )
        .unwrap();
    }
    fs::create_dir(agent.file("state")).unwrap();
    fs::write(agent.file("state/history.jsonl"), lines).unwrap();
}
