//! The agent matters most when its node is in trouble, so it must outlast that trouble.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use crate::support::{Agent, KernelLog, Node, Value, items, nodevigil, run, text, wait_until};

pub const FAN_RULE: &str = "\
logs:
- name: fans
  kernel: true
  rules:
  - {reason: FanStopped, condition: FanProblem, pattern: fan stopped, clearPattern: fan runs}
";

pub fn assert_detects(agent: &Agent, node: &Node) {
    agent.kmsg.log("fan stopped");
    node.wait_for_condition("FanProblem", "True");
    node.wait_for_event("FanStopped");
    agent.kmsg.log("fan runs");
    node.wait_for_condition("FanProblem", "False");
}

/// Gives the agent mounts of its own, which `script` makes.
fn with_mounts(mut agent: Agent, script: &str) -> Agent {
    agent.wrapper = crate::support::unshared(&["--mount"], script);
    agent
}

/// How many incidents the events of this reason stand for.
pub fn reported(node: &Node, reason: &str) -> u64 {
    node.events(reason)
        .iter()
        .filter_map(|event| event["count"].as_u64())
        .sum()
}

#[test]
fn kill_9_at_random_points_loses_no_condition_and_repeats_no_event() {
    const FAULTS: usize = 8;
    const ROUNDS: usize = 24;
    let rule =
        |n| format!("  - {{reason: Fault{n}, condition: Problem{n}, pattern: fault {n} seen}}\n");
    let config = "logs:\n- name: faults\n  kernel: true\n  rules:\n".to_owned()
        + &(0..FAULTS).map(rule).collect::<String>();
    let node = Node::new();
    let mut agent = Agent::new(&node, &config);
    agent.kmsg = KernelLog::file();
    agent.start();
    let mut random = fastrand::Rng::with_seed(9);
    for round in 0..ROUNDS {
        agent
            .kmsg
            .log(format!("fault {} seen in round {round}", round % FAULTS));
        // The pause is the random point, and nothing is awaited.
        thread::sleep(Duration::from_millis(random.u64(..40)));
        agent.kill();
        if random.bool() {
            agent.start();
        } else {
            agent.spawn();
        }
    }
    for n in 0..FAULTS {
        node.wait_for_condition(&format!("Problem{n}"), "True");
        wait_until("every incident's event", || {
            node.events(&format!("Fault{n}")).len() >= ROUNDS / FAULTS
        });
    }
    agent.wait_for_route("/readyz");
    let counts = items(&agent.get("/history")).into_iter();
    let recorded: u64 = counts.filter_map(|entry| entry["count"].as_u64()).sum();
    assert_eq!(recorded, ROUNDS as u64);
    assert!(agent.stop().success());
    let total: u64 = (0..FAULTS)
        .map(|n| reported(&node, &format!("Fault{n}")))
        .sum();
    assert_eq!(total, ROUNDS as u64);
}

fn runs_on_with_state_folder(prepare: &str, cause: &str) {
    let node = Node::new();
    let agent = Agent::new(&node, FAN_RULE);
    fs::create_dir(agent.file("state")).unwrap();
    let mut agent = with_mounts(agent, prepare).started();
    assert_detects(&agent, &node);
    assert_eq!(agent.history("FanStopped").len(), 1);
    assert!(agent.stop().success());
    let log = agent.log();
    assert_eq!(
        log.lines()
            .filter(|line| line.contains("cannot save the state") && line.contains(cause))
            .count(),
        1,
        "{log}"
    );
}

#[test]
fn a_full_state_folder_costs_one_warning() {
    let fill = r#"mount -t tmpfs -o size=4k full "$NODEVIGIL_STATE_DIR" && echo >"$NODEVIGIL_STATE_DIR/filler""#;
    runs_on_with_state_folder(fill, "No space left");
}

#[test]
fn a_read_only_state_folder_costs_one_warning() {
    runs_on_with_state_folder(
        r#"mount -t tmpfs -o ro frozen "$NODEVIGIL_STATE_DIR""#,
        "Read-only file system",
    );
}

#[test]
fn a_hung_mount_blinds_only_the_checks_that_read_it() {
    let node = Node::new();
    let agent = Agent::new(
        &node,
        &format!("{FAN_RULE}checks: {{diskSpace: {{interval: 100ms}}}}"),
    );
    let folder = agent.host.path("/var/lib/kubelet");
    fs::create_dir_all(&folder).unwrap();
    let agent = agent.hanging(&[folder]).started();
    assert_detects(&agent, &node);
    agent.wait_for_metric(r#"nodevigil_detector_up{detector="diskSpace"}"#, 0);
    node.wait_for_condition("ResourceExhausted", "Unknown");
    agent.wait_for_metric(r#"nodevigil_detector_up{detector="pids"}"#, 1);
    assert_detects(&agent, &node);
}

#[test]
fn a_hung_state_folder_does_not_keep_the_agent_from_starting() {
    let node = Node::new();
    let agent = Agent::new(&node, FAN_RULE);
    let paths = ["state", "state/state.json"].map(|name| agent.file(name));
    let agent = agent.hanging(&paths).started();
    assert_detects(&agent, &node);
    agent.wait_for_log("cannot read the state");
}

#[test]
fn a_clock_that_jumps_either_way_moves_no_deadline() {
    let node = Node::new();
    let config = format!(
        "{FAN_RULE}  - {{reason: Hot, condition: Overheated, pattern: too hot, clearAfter: 1h}}\n  - {{reason: Warm, condition: Warming, pattern: warm, clearAfter: 1s}}"
    );
    let agent = Agent::new(&node, &config).with_own_clock().started();
    agent.kmsg.log("too hot");
    let raised = node.wait_for_condition("Overheated", "True");

    for (jump, days) in [("+30d", 30), ("-30d", -30)] {
        agent.set_clock(jump);
        agent.kmsg.log("warm");
        let since: jiff::Timestamp =
            text(&node.wait_for_condition("Warming", "True")["lastTransitionTime"])
                .parse()
                .unwrap();
        assert_eq!(
            (since.duration_since(jiff::Timestamp::now()).as_hours() + days * 12 / 30) / 24,
            days,
            "{since}"
        );
        node.wait_for_condition("Warming", "False");
        assert_detects(&agent, &node);
        let held = node.condition("Overheated");
        assert_eq!(
            (&held["status"], &held["lastTransitionTime"]),
            (&raised["status"], &raised["lastTransitionTime"])
        );
    }
}

#[test]
fn running_out_of_file_descriptors_is_outlived() {
    let node = Node::new();
    let mut agent = Agent::new(
        &node,
        &format!("{FAN_RULE}checks: {{pids: {{interval: 50ms}}}}"),
    )
    .started();
    node.wait_for_condition("ResourceExhausted", "False");
    agent.limit_descriptors(8);
    let waiting_client = TcpStream::connect(("127.0.0.1", agent.port.number)).unwrap();
    agent.kmsg.log("fan stopped");
    agent.wait_for_log("FanStopped");
    agent.wait_for_log("condition ResourceExhausted is Unknown");
    assert!(agent.is_running());

    agent.limit_descriptors(1024);
    drop(waiting_client);
    node.wait_for_condition("FanProblem", "True");
    node.wait_for_event("FanStopped");
    node.wait_for_condition("ResourceExhausted", "False");
    assert!(agent.request("/healthz").is_ok());
    agent.kill();
    agent.start();
    assert_eq!(
        agent.metric(r#"problem_gauge{type="FanProblem"}"#),
        Some(1.0)
    );
}

#[test]
fn silent_and_slow_clients_lock_nobody_out_and_are_dropped() {
    let agent = Agent::standalone("").started();
    let connect = |_| TcpStream::connect(("127.0.0.1", agent.metrics_port.number)).unwrap();
    let mut clients: Vec<_> = (0..100).map(connect).collect();
    for slow in clients.iter_mut().skip(50) {
        slow.write_all(b"GET /metrics HTTP/1.1\r\nHost: ").unwrap();
    }
    assert!(agent.request("/metrics").is_ok());
    for mut client in clients {
        client
            .set_read_timeout(Some(Duration::from_mins(1)))
            .unwrap();
        let ended = client.read(&mut [0]).map_err(|error| error.kind());
        assert!(
            matches!(ended, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)),
            "{ended:?}"
        );
    }
}

#[test]
fn a_storm_of_oom_kills_is_counted_exactly_and_hides_no_rare_fault() {
    const KILLS: u32 = 20_000;
    const KNOWN_PODS: u32 = 220;
    let node = Node::new();
    let known: Vec<_> = (0..KNOWN_PODS)
        .map(|n| {
            node.pod(&format!("app{n}"))
                .deployment(&format!("app{n}"))
                .create()
        })
        .collect();
    let mut agent = Agent::new(&node, FAN_RULE).started();
    agent.wait_for_metric(r#"nodevigil_pods{source="api"}"#, KNOWN_PODS + 1);

    let over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !over.load(Ordering::Relaxed) {
                agent.request("/healthz").text();
            }
        });
        for pid in 0..KILLS {
            let uid = known.get(pid as usize).map_or_else(
                || format!("00000000-0000-4000-8000-{pid:012x}"),
                |pod| pod.uid().to_owned(),
            );
            agent.kmsg.log_oom_kill(pid + 1000, &uid);
            if pid == KILLS / 2 {
                agent.kmsg.log("fan stopped");
            }
        }
        over.store(true, Ordering::Relaxed);
    });
    agent.wait_for_metric(r#"problem_counter{reason="OOMKilling"}"#, KILLS);
    node.wait_for_event("FanStopped");
    node.wait_for_condition("FanProblem", "True");
    let scrape = agent.request("/metrics").text();
    assert_eq!(
        scrape
            .lines()
            .filter(|line| line.starts_with("nodevigil_workload_problems_total"))
            .count(),
        200
    );
    let entries = agent.history("OOMKilling");
    let recorded: u64 = entries.iter().filter_map(|it| it["count"].as_u64()).sum();
    assert_eq!(recorded, u64::from(KILLS));
    assert!(entries.len() < 60, "{} entries", entries.len());
    assert_eq!(agent.history("FanStopped").len(), 1);

    assert!(agent.stop().success());
    // The node's own budget, and one event for each of 4 workloads in 16 namespaces.
    assert!(node.events("OOMKilling").len() <= 12 + 4 * 16);
    assert_eq!(reported(&node, "OOMKilling"), u64::from(KILLS));
}

#[test]
fn text_from_logs_plugins_and_manifests_stays_text() {
    const NASTY: &str = "\"q\" 95%s \\ {a=\"b\"} caf\u{e9}";
    let plugin = serde_json::json!({"reason": "Shouting", "condition": "Noise", "command": ["sh", "-c", r#"printf '%s\nnext\033[2J' "$0"; exit 1"#, NASTY]});
    let node = Node::new();
    let agent =
        Agent::new(&node, &format!("{FAN_RULE}plugins: [{plugin}]")).arg("--log-format=json");
    agent.host.write(
        "/etc/kubernetes/manifests/a\u{1b}[2J\n\"b\".yaml",
        "kind: [",
    );
    let agent = agent.started();
    agent
        .kmsg
        .log(format!("fan stopped {NASTY} \\x1b[2J\\x0aforged line"));

    let is_plain = |text: &str| {
        !text
            .chars()
            .any(|character| character.is_control() && character != '\n')
    };
    for (reason, kind, part) in [
        ("FanStopped", "FanProblem", "95%s"),
        ("Shouting", "Noise", NASTY),
        ("ManifestRefused", "StaticPodProblem", "\"b\""),
    ] {
        for told in [
            node.wait_for_event(reason),
            node.wait_for_condition(kind, "True"),
        ] {
            let message = text(&told["message"]);
            assert!(
                message.contains(part) && is_plain(message) && !message.contains('\n'),
                "{message:?}"
            );
        }
    }
    assert_eq!(items(&agent.get("/problems")).len(), 3);
    assert!(
        agent
            .log()
            .lines()
            .all(|line| serde_json::from_str::<Value>(line).is_ok())
    );
    let status = run(
        nodevigil().args(["status", &format!("--port={}", agent.port.number)]),
        "",
    )
    .success();
    assert!(status.contains(NASTY) && is_plain(&status), "{status:?}");
    assert!(
        !status
            .lines()
            .any(|line| line.starts_with("forged") || line.starts_with("next")),
        "{status}"
    );
}

#[test]
fn each_save_is_synced_before_its_rename_and_the_folder_after_it() {
    let mut agent = Agent::standalone(FAN_RULE);
    let trace = agent.file("trace");
    let strace =
        "strace --daemonize --follow-forks --decode-fds=path --trace=fsync,/^rename --output";
    agent.wrapper = strace
        .split(' ')
        .chain(trace.to_str())
        .map(String::from)
        .collect();
    agent.start();
    agent.kmsg.log("fan stopped");
    agent.wait_for_metric(r#"problem_gauge{type="FanProblem"}"#, 1);
    assert!(agent.stop().success());
    let step = |line: &str| match (line.contains("fsync("), line.contains("state.json.new")) {
        (true, true) => Some("sync "),
        (false, true) => Some("rename "),
        (true, false) if line.contains("/state>") => Some("folder "),
        _ => None,
    };
    let steps: String = fs::read_to_string(trace)
        .unwrap()
        .lines()
        .filter_map(step)
        .collect();
    let saves = steps.matches("rename").count();
    assert!(
        saves > 0 && steps.matches("sync rename folder").count() == saves,
        "{steps}"
    );
}
