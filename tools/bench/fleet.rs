//! Many agents on one API server. Requests are counted in the server's own audit log.

use std::{
    collections::{BTreeMap, BTreeSet},
    thread,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use crate::{
    GATE, TAINT,
    support::{Agent, Cluster, Node, Value, items, text, wait_until},
};

const NODES: usize = 200;
const PODS_A_NODE: usize = 5;
/// Two heartbeats at their slowest.
const STEADY: Duration = Duration::from_mins(12);
/// Longer than a resting agent stays away.
const RETURN: Duration = Duration::from_mins(1);
const CAPPED: &str = "\
- name: sick
  taint: {key: example.com/sick}
  mode: continuous
  maxNodes: 10%
  requires: [{condition: {type: ReadonlyFilesystem, status: False}}]
";
/// Long enough for the agents' backoff to reach its ceiling.
const OUTAGE: Duration = Duration::from_secs(30);

pub fn run() {
    let cluster = Cluster::private();
    let nodes: Vec<_> = (0..NODES).map(|_| Node::in_cluster(&cluster)).collect();
    let (mut agents, mut awaited) = (Vec::new(), Vec::new());
    for node in &nodes {
        node.taint(TAINT);
        awaited.push(node.cni_pod().create());
        for number in 2..PODS_A_NODE {
            node.pod(&format!("app{number}")).create();
        }
        agents.push(Agent::new(node, &[GATE, CAPPED].concat()).started());
        node.wait_for_condition("GateNetworkClosed", "True");
    }
    println!("{NODES} agents run, each with {PODS_A_NODE} pods");

    let turn_ready = || {
        thread::scope(|scope| {
            for pods in awaited.chunks(NODES / 10) {
                scope.spawn(|| pods.iter().for_each(|pod| pod.set_ready(true)));
            }
        });
    };
    let took = time_until_all(&cluster, turn_ready, |node| {
        items(&node["spec"]["taints"]).is_empty()
    });
    println!("All pods turn Ready, and all taints are gone after {took:.1?}");

    for node in &nodes {
        node.wait_for_event("GateOpened");
        node.wait_for_condition("GateNetworkClosed", "False");
    }
    let mut by_kind = BTreeMap::<_, usize>::new();
    for request in requests_during(&cluster, || thread::sleep(STEADY)) {
        let kind = format!(
            "{} {}",
            text(&request["verb"]),
            text(&request["objectRef"]["resource"])
        );
        *by_kind.entry(kind).or_default() += 1;
    }
    for (kind, count) in by_kind {
        let rate = count as f64 / NODES as f64 * 300.0 / STEADY.as_secs_f64();
        println!("At rest, a node in 5 minutes: {rate:.2} {kind}");
    }

    cluster.stop();
    thread::sleep(OUTAGE);
    let requests = requests_during(&cluster, || {
        cluster.start();
        thread::sleep(RETURN);
    });
    let mut by_second = BTreeMap::<_, usize>::new();
    for request in &requests {
        *by_second.entry(received(request).as_second()).or_default() += 1;
    }
    let by_second: Vec<_> = by_second.into_values().collect();
    println!(
        "After a restart of the API server: {} requests, by second {by_second:?}",
        requests.len()
    );

    cluster.stop();
    agents.iter().for_each(Agent::hang_containerd);
    thread::sleep(OUTAGE);
    cluster.start();
    let took = time_until_all(
        &cluster,
        || {},
        |node| Node::condition_in(node, "KernelDeadlock")["status"] == "True",
    );
    println!(
        "A fault on every node during an outage shows on all of them {took:.1?} after its end"
    );
    wait_until("every fault's event", || {
        cluster
            .api
            .list("/api/v1/events?fieldSelector=reason=TaskHung")
            .len()
            >= NODES
    });
}

fn time_until_all(
    cluster: &Cluster,
    cause: impl FnOnce() + Send,
    effect: impl Fn(&Value) -> bool,
) -> Duration {
    let watch = cluster.api.watch("/api/v1/nodes?watch=1&resourceVersion=0");
    let (start, mut done) = (Instant::now(), BTreeSet::new());
    thread::scope(|scope| {
        scope.spawn(cause);
        let mut affected = watch.filter(effect);
        while done.len() < NODES {
            done.insert(affected.next().unwrap()["metadata"]["name"].to_string());
        }
        start.elapsed()
    })
}

fn received(request: &Value) -> Timestamp {
    text(&request["requestReceivedTimestamp"]).parse().unwrap()
}

fn requests_during(cluster: &Cluster, work: impl FnOnce()) -> Vec<Value> {
    let start = Timestamp::now();
    work();
    let mut requests = cluster.requests_from(None);
    requests.retain(|request| received(request) >= start);
    requests
}
