//! Whatever the API server does, the agent runs on, and what it found meanwhile arrives.

use std::{
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    thread,
    time::Duration,
};

use crate::support::{
    Agent, Cluster, Node, Pod, Proxy, Webhook, items, json, npd, text, wait_until,
};

const TAINT: &str = "nodevigil.io/not-ready";
const CONFIG: &str = "\
logs:
- name: fans
  kernel: true
  rules:
  - {reason: FanStopped, condition: FanProblem, pattern: fan stopped, clearPattern: fan runs}
gates:
- name: network
  taint: {key: nodevigil.io/not-ready}
  requires:
  - pod: {namespace: default, selector: app=cni}
";

/// An agent at rest, whose gate waits for `cni`.
struct Scene {
    node: Node,
    cni: Pod,
    agent: Agent,
}

impl Scene {
    fn on(node: Node) -> Self {
        Self::with(Agent::new(&node, CONFIG), node)
    }

    fn with(agent: Agent, node: Node) -> Self {
        node.taint(TAINT);
        let cni = node.pod("cni").label("app", "cni").create();
        let agent = agent.started();
        node.wait_for_condition("FanProblem", "False");
        wait_until("the gate's record", || {
            node.annotation("nodevigil.io/gate-taints").is_some()
        });
        Self { node, cni, agent }
    }

    /// Logs a fault, and waits until the agent has tried in vain to write it.
    fn meet_fault(&self, code: u16) {
        let refused = format!(r#"nodevigil_api_requests_total{{verb="patch",code="{code}"}}"#);
        let before = self.agent.metric(&refused);
        self.agent.kmsg.log("fan stopped");
        wait_until(&refused, || self.agent.metric(&refused) > before);
        assert!(self.agent.request("/healthz").is_ok() && self.agent.request("/readyz").is_ok());
        (self.agent).wait_for_metric(r#"problem_gauge{type="FanProblem"}"#, 1);
    }

    /// The fault has arrived once, and the watches work again.
    fn assert_recovered(&self) {
        self.node.wait_for_condition("FanProblem", "True");
        self.node.wait_for_event("FanStopped");
        assert!(self.node.has_taint(TAINT));
        self.cni.set_ready(true);
        self.node.wait_for_no_taint(TAINT);
        assert_eq!(self.node.events("FanStopped").len(), 1);
        assert_eq!(
            self.agent.metric("nodevigil_events_dropped_total"),
            Some(0.0)
        );
    }
}

#[test]
fn what_is_found_while_the_api_server_is_dead_arrives_after_its_restart() {
    let scene = Scene::on(Node::in_cluster(&Cluster::private()));
    scene.node.cluster.stop();
    scene.meet_fault(0);
    scene.node.cluster.start();
    scene.assert_recovered();
    let changes = items(&scene.agent.get("/pods/changes"));
    let of_cni = changes
        .iter()
        .filter(|change| change["name"] == scene.cni.name());
    assert_eq!(
        of_cni.map(|change| text(&change["op"])).collect::<Vec<_>>(),
        ["ADD", "RECONCILE"]
    );
}

#[test]
fn a_stalled_api_server_is_noticed_and_does_not_hold_up_a_stop() {
    let mut scene = Scene::on(Node::in_cluster(&Cluster::private()));
    scene.node.cluster.pause();
    scene.meet_fault(0);
    wait_until("the gate to distrust its watch", || {
        scene.agent.get("/gates")[0]["requirements"][0]["state"] == "unknown"
    });
    assert!(scene.agent.stop().success());
    scene.agent.start();
    scene.node.cluster.resume();
    scene.assert_recovered();
}

#[test]
fn a_permission_that_is_taken_away_is_named_once_and_the_rest_goes_on() {
    let scene = Scene::on(Node::in_cluster(&Cluster::private()));
    let (cluster, role) = (
        &scene.node.cluster,
        "/apis/rbac.authorization.k8s.io/v1/clusterroles/nodevigil",
    );
    let rules = items(&cluster.api.get(role)["rules"]);
    let fewer: Vec<_> = rules
        .iter()
        .filter(|rule| rule["resources"][0] != "nodes/status")
        .collect();
    cluster.api.patch(role, &json!({"rules": fewer}));
    let as_agent = cluster.api.with_token(&scene.node.agent_token());
    let status = format!("{}/status", scene.node.path());
    wait_until("RBAC to follow", || {
        as_agent
            .request(crate::support::MERGE_PATCH, &status, &json!({}))
            .status
            == 403
    });

    scene.meet_fault(403);
    let refusal = scene.node.wait_for_event("RequestRefused");
    assert!(
        text(&refusal["message"]).contains("nodes/status"),
        "{refusal}"
    );
    scene.node.wait_for_event("FanStopped");
    scene.cni.set_ready(true);
    scene.node.wait_for_no_taint(TAINT);

    cluster.api.patch(role, &json!({"rules": rules}));
    scene.node.wait_for_condition("FanProblem", "True");
    assert_eq!(scene.node.events("RequestRefused").len(), 1);
}

fn behind_proxy() -> (Scene, Proxy) {
    let node = Node::new();
    let agent = Agent::new(&node, CONFIG);
    let proxy = Proxy::before(&agent, &node);
    (Scene::with(agent, node), proxy)
}

#[test]
fn a_second_loss_of_the_right_to_watch_is_told_too() {
    let (scene, proxy) = behind_proxy();
    let told = |words| scene.agent.log().matches(words).count();
    proxy.fail_with(403);
    let refusal = "cannot watch the Node, and will keep trying: a fault of the test's (HTTP 403)";
    wait_until("the refusal", || told(refusal) == 1);
    proxy.heal();
    let recoveries = told("can watch the Node again");
    let mut changes = 0..;
    wait_until("the watch", || {
        let value = changes.next().unwrap().to_string();
        scene.node.label("change", &value);
        told("can watch the Node again") > recoveries
    });
    proxy.fail_with(403);
    wait_until("the second refusal", || told(refusal) == 2);
}

fn recovers_from(code: u16) {
    let (scene, proxy) = behind_proxy();
    proxy.fail_with(code);
    scene.meet_fault(code);
    wait_until("a list to fail", || {
        scene
            .agent
            .metric(&format!(
                r#"nodevigil_api_requests_total{{verb="list",code="{code}"}}"#
            ))
            .is_some()
    });
    if code == 429 {
        wait_until("a write to be tried again", || {
            !proxy.waits("/status").is_empty()
        });
        assert!(!proxy.waits("/status").contains(&false));
    }
    proxy.heal();
    scene.assert_recovered();
}

#[test]
fn too_many_requests_are_waited_out() {
    recovers_from(429);
}

#[test]
fn server_errors_are_waited_out() {
    recovers_from(500);
}

#[test]
fn a_410_on_every_request_is_outlived() {
    recovers_from(410);
}

#[test]
fn a_resource_version_that_expires_inside_a_watch_leads_to_a_new_list() {
    let (scene, proxy) = behind_proxy();
    let count = |verb: &str| {
        (scene.agent.metric(&format!(
            r#"nodevigil_api_requests_total{{verb="{verb}",code="200"}}"#
        )))
        .unwrap_or(0.0)
    };
    wait_until("both watches", || count("watch") >= 2.0);
    let before = count("list");
    proxy.expire_watches();
    wait_until("both lists", || count("list") >= before + 2.0);
    scene.agent.kmsg.log("fan stopped");
    scene.assert_recovered();
}

#[test]
fn a_rotated_token_is_used_as_soon_as_the_old_one_is_refused() {
    let node = Node::new();
    let agent = Agent::new(&node, CONFIG);
    let new_token = fs::read(agent.file("token")).unwrap();
    fs::write(agent.file("token"), "expired").unwrap();
    let agent = agent.started();
    agent.kmsg.log("fan stopped");
    agent.wait_for_log("HTTP 401");

    fs::write(agent.file("token"), new_token).unwrap();
    node.wait_for_condition("FanProblem", "True");
    node.wait_for_event("FanStopped");
    // Waiting for the client's own timer would have taken over twenty tries.
    assert!(
        agent
            .metric(r#"nodevigil_api_requests_total{code="401"}"#)
            .unwrap()
            < 18.0
    );
}

#[test]
fn what_is_found_while_the_node_is_deleted_reaches_its_successor() {
    let scene = Scene::on(Node::new());
    scene.node.delete();
    scene.agent.wait_for_log("the cluster has no Node named");
    scene.agent.kmsg.log("fan stopped");
    scene
        .agent
        .wait_for_metric(r#"problem_counter{reason="FanStopped"}"#, 1);
    scene.node.create();
    scene.node.taint(TAINT);
    scene.assert_recovered();
    assert_eq!(
        scene.node.events("FanStopped")[0]["involvedObject"]["uid"],
        scene.node.read()["metadata"]["uid"]
    );
}

#[test]
fn events_past_the_queues_bound_are_counted_as_dropped_and_the_rest_arrive() {
    const REASONS: u32 = 30;
    let rule = |n| json!({"reason": format!("Fault{n}"), "pattern": format!("fault {n} seen")});
    let rules: Vec<_> = (0..REASONS).map(rule).collect();
    let node = Node::new();
    let agent = Agent::new(
        &node,
        &format!(
            "logs: [{}]",
            json!({"name": "many", "kernel": true, "rules": rules})
        ),
    );
    let proxy = Proxy::before(&agent, &node);
    let agent = agent.started();
    node.wait_for_condition("KernelDeadlock", "False");
    proxy.fail_with(503);
    for n in 0..REASONS * 10 {
        agent.kmsg.log(format!("fault {} seen", n % REASONS));
    }
    agent.wait_for_metric("problem_counter", REASONS * 10);

    proxy.heal();
    let dropped = agent.metric("nodevigil_events_dropped_total").unwrap();
    // The queue holds 256.
    assert!(
        (1.0..=f64::from(REASONS * 10 - 256)).contains(&dropped),
        "{dropped}"
    );
    let events = format!(
        "/api/v1/events?fieldSelector=involvedObject.name={}",
        node.name
    );
    wait_until("every other event", || {
        node.cluster.api.list(&events).len() as f64 + dropped >= f64::from(REASONS * 10)
    });
}

#[test]
fn an_api_server_behind_an_https_proxy_is_reached_through_it() {
    let node = Node::new();
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", proxy.local_addr().unwrap());
    let server = node.cluster.api.url.replace("https://", "");
    let (tunnel_opened, tunnels) = mpsc::channel();
    thread::spawn(move || {
        for mut client in proxy.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            tunnel_opened.send(head).ok();
            let upstream = TcpStream::connect(&server).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok();
            for ends in [[&client, &upstream], [&upstream, &client]] {
                let [mut from, mut to] = ends.map(|end| end.try_clone().unwrap());
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    let agent = Agent::new(&node, CONFIG).env("HTTPS_PROXY", &url);
    // Loopback is never proxied, and only the proxy knows this name.
    let kubeconfig = fs::read_to_string(agent.file("kubeconfig")).unwrap();
    fs::write(
        agent.file("kubeconfig"),
        kubeconfig.replace("127.0.0.1", "api.test"),
    )
    .unwrap();
    let _agent = agent.started();
    node.wait_for_condition("FanProblem", "False");
    assert!(tunnels.try_recv().unwrap()[0].starts_with("CONNECT api.test:"));
}

#[test]
fn a_server_whose_cache_is_behind_opens_no_gate() {
    let node = Node::new();
    let agent = Agent::new(
        &node,
        &CONFIG.replace("  requires:", "  stableFor: 0s\n  requires:"),
    );
    let proxy = Proxy::before(&agent, &node);
    let cni = node.pod("cni").label("app", "cni").create();
    cni.set_ready(true);
    let old = (node.cluster.api).get(&format!(
        "/api/v1/pods?fieldSelector=spec.nodeName={}",
        node.name
    ));
    cni.set_ready(false);
    node.taint(TAINT);
    let agent = agent.started();
    let wait_for_state = |states: &[&str]| {
        wait_until(&format!("the requirement to be {states:?}"), || {
            states.contains(&text(&agent.get("/gates")[0]["requirements"][0]["state"]))
        });
    };
    wait_for_state(&["unmet"]);
    proxy.serve_cached_pods(old);
    proxy.fail_with(503);
    wait_for_state(&["unknown"]);
    proxy.heal();
    wait_for_state(&["unmet", "met"]);
    let changes = items(&agent.get("/pods/changes"));
    assert!(
        changes.iter().all(|change| change["op"] == "ADD"),
        "{changes:?}"
    );
    assert!(node.has_taint(TAINT));
}

#[test]
fn a_time_in_the_year_9999_on_another_programs_condition_stops_nothing() {
    let node = Node::new();
    let end = "9999-12-31T23:59:59Z";
    node.patch_status(&json!({"conditions": [
        {"type": "Leased", "status": "True", "lastHeartbeatTime": end, "lastTransitionTime": end},
    ]}));
    let scene = Scene::on(node);
    scene.agent.kmsg.log("fan stopped");
    scene.assert_recovered();
    assert_eq!(scene.node.condition("Leased")["lastHeartbeatTime"], end);
}

#[test]
fn a_condition_that_the_policy_refuses_holds_back_no_other() {
    let node = Node::new();
    let monitor = json!({
        "conditions": [npd::condition("NetworkUnavailable"), npd::condition("Broken")],
        "rules": [npd::permanent("Broken", "Broke", "it broke")],
    });
    // The pipe is left to the monitor.
    let mut agent = Agent::new(&node, "kernelLog: {journal: true}").kernel_monitor(monitor);
    agent.start();
    agent.kmsg.log("it broke");
    node.wait_for_condition("Broken", "True");
    node.wait_for_event("RequestRefused");
    assert!(node.condition("NetworkUnavailable").is_null());
}

fn watches(agent: &Agent) -> Option<f64> {
    agent.metric(r#"nodevigil_api_requests_total{verb="watch"}"#)
}

#[test]
fn writes_through_a_slow_webhook_land_and_leave_the_watches_alone() {
    let scene = Scene::on(Node::new());
    let webhook = Webhook::on(&scene.node, &["nodes", "nodes/status"]);
    let before = watches(&scene.agent);
    webhook.delay(Duration::from_secs(10));
    scene.agent.kmsg.log("fan stopped");
    scene.assert_recovered();
    assert_eq!(watches(&scene.agent), before);
    assert_eq!(
        scene
            .agent
            .metric(r#"nodevigil_api_requests_total{code="0"}"#),
        None
    );
}

#[test]
fn slow_events_freeze_no_gates_timer() {
    let node = Node::new();
    let config = CONFIG.replace("  requires:", "  stableFor: 15s\n  requires:");
    let scene = Scene::with(Agent::new(&node, &config), node);
    let webhook = Webhook::on(&scene.node, &["events"]);
    let before = watches(&scene.agent);
    webhook.delay(Duration::from_secs(10));
    for _ in 0..10 {
        scene.agent.kmsg.log("fan stopped");
    }
    scene.cni.set_ready(true);
    scene.node.wait_for_no_taint(TAINT);
    scene.node.wait_for_event("FanStopped");
    assert_eq!(watches(&scene.agent), before);
}

#[test]
fn a_webhooks_refusal_gives_an_event_whatever_its_code() {
    for code in [None, Some(409), Some(422), Some(500)] {
        let scene = Scene::on(Node::new());
        let webhook = Webhook::on(&scene.node, &["nodes", "nodes/status"]);
        webhook.refuse(Some(
            json!({"code": code, "message": "a change freeze is on"}),
        ));
        scene.agent.kmsg.log("fan stopped");
        let refusal = scene.node.wait_for_event("RequestRefused");
        assert!(
            text(&refusal["message"]).contains("a change freeze is on"),
            "{refusal}"
        );
        webhook.refuse(None);
        scene.assert_recovered();
    }
}

#[test]
fn a_connection_that_is_dropped_in_silence_is_replaced() {
    let node = Node::new();
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let agent = Agent::new(&node, CONFIG);
    let server = node.cluster.api.url.replace("https://", "");
    let kubeconfig = fs::read_to_string(agent.file("kubeconfig")).unwrap();
    let kubeconfig = kubeconfig.replace(&server, &relay.local_addr().unwrap().to_string());
    fs::write(agent.file("kubeconfig"), kubeconfig).unwrap();
    // A connection passes bytes only while this is what it was at its start.
    let era = Arc::new(AtomicUsize::new(0));
    let shared = era.clone();
    thread::spawn(move || {
        for client in relay.incoming().flatten() {
            let upstream = TcpStream::connect(&server).unwrap();
            for ends in [[&client, &upstream], [&upstream, &client]] {
                let [mut from, mut to] = ends.map(|end| end.try_clone().unwrap());
                let (era, first, mut bytes) =
                    (shared.clone(), shared.load(Ordering::SeqCst), [0; 4096]);
                thread::spawn(move || {
                    while let Ok(length @ 1..) = from.read(&mut bytes) {
                        if era.load(Ordering::SeqCst) == first {
                            to.write_all(&bytes[..length]).ok();
                        }
                    }
                });
            }
        }
    });
    let scene = Scene::with(agent, node);
    era.store(1, Ordering::SeqCst);
    scene.cni.set_ready(true);
    scene.node.wait_for_no_taint(TAINT);
}

#[test]
fn annotations_that_another_program_has_filled_hold_back_no_condition() {
    let node = Node::new();
    node.annotate("filler", &"x".repeat((256 << 10) - 60));
    node.taint(TAINT);
    let scene = Scene {
        cni: node.pod("cni").label("app", "cni").create(),
        agent: Agent::new(&node, CONFIG).started(),
        node,
    };
    scene.agent.kmsg.log("fan stopped");
    scene.assert_recovered();
}
