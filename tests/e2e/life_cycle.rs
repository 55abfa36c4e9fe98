//! How conditions come and go on a Node: clearing, restarts, reboots and other writers.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use crate::support::{Agent, KernelLog, Node, Value, items, text, wait_until};

const CLEAR: &str = "nodevigil.io/clear";
const RULES: &str = "\
disable: [diskSpace]
logs:
- name: site
  kernel: true
  rules:
  - {reason: FanStopped, condition: FanProblem, pattern: fan stopped}
  - {reason: DimmFailed, condition: DimmProblem, pattern: dimm failed, clearOnReboot: false}
  - {reason: Marker, pattern: marker}
";

/// Its kernel log keeps its records over a restart.
fn agent_with_ring(node: &Node, config: &str) -> Agent {
    let mut agent = Agent::new(node, config);
    agent.kmsg = KernelLog::file();
    agent
}

/// Events go out in order, so all that came before the marker has been delivered.
fn deliver_all(agent: &Agent, node: &Node) {
    let before = node.events("Marker").len();
    agent.kmsg.log("marker");
    wait_until("the marker", || node.events("Marker").len() > before);
}

fn without_heartbeats(node: &Value) -> Vec<Value> {
    let mut conditions = items(&node["status"]["conditions"]);
    for condition in &mut conditions {
        condition["lastHeartbeatTime"].take();
    }
    conditions.sort_by_key(|condition| text(&condition["type"]).to_owned());
    conditions
}

fn wait_for_the_next_second() {
    let second = jiff::Timestamp::now().as_second();
    wait_until("a later transition time", || {
        jiff::Timestamp::now().as_second() > second
    });
}

#[test]
fn the_clear_annotation_clears_for_good_and_is_removed_each_time() {
    let node = Node::new();
    let mut agent = agent_with_ring(&node, RULES).started();
    for _ in 0..2 {
        agent.kmsg.log("fan stopped, dimm failed");
        node.wait_for_condition("FanProblem", "True");
        node.wait_for_condition("DimmProblem", "True");
        let order = format!("{CLEAR}=FanProblem, DimmProblem,Ready");
        node.cluster
            .kubectl(&["annotate", "node", &node.name, &order]);
        node.wait_for_condition("FanProblem", "False");
        node.wait_for_condition("DimmProblem", "False");
        wait_until("the annotation to go", || node.annotation(CLEAR).is_none());
    }
    agent.restart();
    deliver_all(&agent, &node);
    assert_eq!(
        agent.metric(r#"problem_gauge{type="FanProblem"}"#),
        Some(0.0)
    );
    assert_eq!(node.events("ConditionCleared").len(), 4);
    assert!(text(&node.wait_for_event("AnnotationIgnored")["message"]).starts_with("Ready, "));
}

#[test]
fn a_cleared_condition_stays_cleared_when_the_state_is_lost_until_its_line_comes_again() {
    let node = Node::new();
    let mut agent = agent_with_ring(&node, RULES).started();
    agent.kmsg.log("dimm failed");
    node.wait_for_condition("DimmProblem", "True");
    node.annotate(CLEAR, "DimmProblem");
    node.wait_for_condition("DimmProblem", "False");
    wait_until("the annotation to go", || node.annotation(CLEAR).is_none());
    assert!(agent.stop().success());
    fs::remove_dir_all(agent.file("state")).unwrap();
    agent.start();
    deliver_all(&agent, &node);
    assert_eq!(
        agent.metric(r#"problem_gauge{type="DimmProblem"}"#),
        Some(0.0)
    );
    assert_eq!(node.condition("DimmProblem")["status"], "False");
    agent.kmsg.log("dimm failed");
    node.wait_for_condition("DimmProblem", "True");
}

#[test]
fn only_the_agents_user_can_read_its_state() {
    let mut agent = Agent::standalone(RULES);
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    agent.start();
    agent.kmsg.log("fan stopped");
    agent.wait_for_metric(r#"problem_gauge{type="FanProblem"}"#, 1);
    assert!(agent.stop().success());
    let files = fs::read_dir(agent.file("state")).unwrap();
    let modes: Vec<_> = files.map(|file| mode(&file.unwrap().path())).collect();
    assert_eq!(mode(&agent.file("state")), 0o700);
    assert!(modes.len() > 3 && modes.iter().all(|it| *it == 0o600));
}

#[test]
fn a_remount_is_unknown_while_the_mount_table_cannot_be_read_and_is_judged_then() {
    for (device, status) in [("/dev/vda1", "True"), ("/dev/vdb1", "False")] {
        let node = Node::new();
        let mut agent = Agent::new(&node, "");
        agent.host.remove("/proc/1/mountinfo");
        agent.start();
        agent
            .kmsg
            .log("EXT4-fs (vda1): Remounting filesystem read-only");
        let unknown = node.wait_for_condition("ReadonlyFilesystem", "Unknown");
        assert!(text(&unknown["message"]).contains("mountinfo"), "{unknown}");
        agent.host.mounts(&[(device, "/", "ext4")]);
        node.wait_for_condition("ReadonlyFilesystem", status);
    }
}

#[test]
fn an_order_given_while_the_agent_is_down_outlasts_the_backlog() {
    let node = Node::new();
    let mut agent = agent_with_ring(&node, RULES);
    agent.kmsg.log("fan stopped");
    node.annotate(CLEAR, "FanProblem");
    agent.start();
    wait_until("the annotation to go", || node.annotation(CLEAR).is_none());
    assert_eq!(node.condition("FanProblem")["status"], "False");
}

#[test]
fn a_recovery_line_and_a_quiet_spell_each_clear_their_condition() {
    let node = Node::new();
    let config = "\
logs:
- name: netd
  file: /var/log/netd.log
  rules:
  - {reason: PoolEmpty, condition: Pool, pattern: pool empty, clearPattern: refilled}
  - {reason: Unreachable, condition: Network, pattern: unreachable, clearAfter: 2s}
";
    let mut agent = Agent::new(&node, config);
    agent.host.write("/var/log/netd.log", "");
    agent.start();
    node.wait_for_condition("Network", "False");
    let mut network = node
        .watch()
        .map(|node| Node::condition_in(&node, "Network"));
    agent.host.write(
        "/var/log/netd.log",
        "pool empty\r\ncontrol plane unreachable, retrying\r\n",
    );
    network
        .find(|condition| condition["status"] == "True")
        .unwrap();
    node.wait_for_condition("Network", "False");
    assert_eq!(
        node.wait_for_condition("Pool", "True")["message"],
        "pool empty"
    );
    agent.host.write("/var/log/netd.log", "refilled\n");
    node.wait_for_condition("Pool", "False");
}

#[test]
fn a_deadlock_ends_with_its_task_also_after_a_restart() {
    let node = Node::new();
    let mut agent = Agent::new(&node, "").started();
    agent.hang_containerd();
    node.wait_for_condition("KernelDeadlock", "True");
    agent.restart();
    assert_eq!(
        agent.metric(r#"problem_gauge{type="KernelDeadlock"}"#),
        Some(1.0)
    );
    (agent.host).process(109, "containerd", 'S', "/system.slice/containerd.service");
    node.wait_for_condition("KernelDeadlock", "False");
}

#[test]
fn only_the_nodes_own_read_only_filesystem_is_a_condition_and_it_ends_with_the_mount() {
    let node = Node::new();
    let mut agent = Agent::new(&node, "");
    let root = ("/dev/vda1", "/", "ext4");
    let volume = ("/dev/vdd", "/var/lib/kubelet/pods/a/volumes/data", "ext4");
    (agent.host).mounts(&[root, volume, ("/dev/vdc", "/var/lib/kubelet", "ext4")]);
    agent.start();
    agent
        .kmsg
        .log("EXT4-fs (vdd): Remounting filesystem read-only");
    node.wait_for_event("FilesystemIsReadOnly");
    assert_eq!(
        agent.metric(r#"problem_gauge{type="ReadonlyFilesystem"}"#),
        Some(0.0)
    );

    agent
        .kmsg
        .log("EXT4-fs (vdc): Remounting filesystem read-only");
    let condition = node.wait_for_condition("ReadonlyFilesystem", "True");
    assert!(text(&condition["message"]).contains("vdc"), "{condition}");
    agent.host.mounts(&[root, volume]);
    node.wait_for_condition("ReadonlyFilesystem", "False");
    agent.wait_for_metric(r#"problem_gauge{type="ReadonlyFilesystem"}"#, 0);
}

#[test]
fn a_condition_that_leaves_the_config_leaves_the_node_and_a_foreign_one_stays() {
    let node = Node::new();
    node.set_condition("Gamma", "True");
    let mut agent = Agent::new(&node, RULES).started();
    agent.kmsg.log("dimm failed");
    node.wait_for_condition("DimmProblem", "True");
    agent.stop();
    agent.write_config(&RULES.replace("condition: DimmProblem", "condition: FanProblem"));
    agent.start();
    wait_until("DimmProblem to go", || {
        node.condition("DimmProblem").is_null()
    });
    assert_eq!(node.condition("FanProblem")["status"], "False");
    assert_eq!(node.condition("Gamma")["status"], "True");
}

#[test]
fn a_restart_changes_no_condition_and_repeats_no_event_even_with_its_state_damaged_or_gone() {
    let node = Node::new();
    let plugin = "plugins: [{reason: Slow, condition: Storage, command: [sh, -c, 'sleep 0.5; echo slow; exit 1']}]";
    let mut agent = agent_with_ring(&node, &format!("{RULES}{plugin}")).started();
    agent.kmsg.log("fan stopped");
    node.wait_for_condition("FanProblem", "True");
    node.wait_for_condition("Storage", "True");
    for kind in [
        "StaticPodProblem",
        "ResourceExhausted",
        "ClockUnsynchronized",
    ] {
        node.wait_for_condition(kind, "False");
    }
    deliver_all(&agent, &node);
    let before = without_heartbeats(&node.read());
    let versions = node.watch();
    wait_for_the_next_second();

    let state = agent.file("state/state.json");
    let harms: [&dyn Fn(); 3] = [
        &|| (),
        &|| fs::write(&state, "{\"version\":1,\"no").unwrap(),
        &|| fs::remove_file(&state).unwrap(),
    ];
    for harm in harms {
        assert!(agent.stop().success());
        harm();
        agent.start();
        agent.wait_for_metric(r#"nodevigil_detector_up{detector="plugin/Slow"}"#, 1);
        deliver_all(&agent, &node);
    }
    agent.stop();
    node.label("end", "yes");
    for version in versions.take_while(|node| node["metadata"]["labels"]["end"].is_null()) {
        assert_eq!(without_heartbeats(&version), before);
    }
    let events = ["FanStopped", "Slow", "Marker"].map(|reason| node.events(reason).len());
    assert_eq!(events, [1, 1, 4]);
    assert_eq!(
        agent.log().matches("is damaged and is set aside").count(),
        1
    );
    let aside = fs::read_to_string(agent.file("state/state.json.damaged")).unwrap();
    assert_eq!(aside, "{\"version\":1,\"no");
}

#[test]
fn a_new_boot_starts_clean_but_for_what_outlasts_one_with_or_without_the_state() {
    let node = Node::new();
    let mut agent = agent_with_ring(&node, RULES).started();
    agent.kmsg.log("dimm failed");
    let dimm = node.wait_for_condition("DimmProblem", "True");
    wait_for_the_next_second();
    for keeps_state in [true, false] {
        agent.kmsg.log("fan stopped");
        node.wait_for_condition("FanProblem", "True");
        agent.stop();
        agent.host.new_boot_id();
        agent.kmsg = KernelLog::file();
        agent.kmsg.log("marker");
        if !keeps_state {
            fs::remove_dir_all(agent.file("state")).unwrap();
        }
        agent.start();
        node.wait_for_condition("FanProblem", "False");
        for field in ["status", "message", "lastTransitionTime"] {
            assert_eq!(node.condition("DimmProblem")[field], dimm[field]);
        }
    }
    // Each boot's record 1 counts.
    wait_until("both markers", || node.events("Marker").len() == 2);
}

#[test]
fn an_unwritable_state_folder_is_one_warning() {
    let mut agent = Agent::standalone(RULES)
        .arg("--state-dir=/dev/null/state")
        .started();
    agent.wait_for_log("cannot save the state");
    agent.kmsg.log("fan stopped");
    agent.wait_for_metric(r#"problem_gauge{type="FanProblem"}"#, 1);
    assert!(agent.stop().success());
    assert_eq!(agent.log().matches("cannot save the state").count(), 1);
}

#[test]
fn a_shadow_sees_everything_and_writes_nothing() {
    let node = Node::new();
    node.taint("nodevigil.io/not-ready");
    let gate =
        "gates: [{name: g, taint: {key: nodevigil.io/not-ready}, requires: [file: /proc/uptime]}]";
    let mut agent = Agent::new(&node, &format!("{RULES}{gate}"))
        .arg("--shadow")
        .started();
    let before = node.read();
    agent.wait_for_pod(node.agent_pod());
    agent.kmsg.log("fan stopped");
    agent.wait_for_metric(r#"problem_gauge{type="FanProblem"}"#, 1);
    agent.wait_for_metric("nodevigil_gate_requirement_met", 1);
    assert!(agent.stop().success());

    assert_eq!(node.read(), before);
    let requests = node.agent_requests();
    assert!(!requests.is_empty());
    for request in requests {
        assert!(
            ["get", "list", "watch"].contains(&text(&request["verb"])),
            "{request}"
        );
    }
}

#[test]
fn with_a_prefix_another_detectors_conditions_are_left_alone() {
    let node = Node::new();
    node.set_condition("KernelDeadlock", "False");
    let theirs = node.condition("KernelDeadlock");
    let agent = Agent::new(&node, "conditionPrefix: Vigil").started();
    agent.hang_containerd();
    node.wait_for_condition("VigilKernelDeadlock", "True");
    assert_eq!(node.condition("KernelDeadlock"), theirs);
    assert!(node.condition("DiskProblem").is_null());
}

#[test]
fn a_providers_true_stays_and_ours_appears_beside_it_for_gates_restarts_and_clearing() {
    let node = Node::new();
    node.set_condition("FanProblem", "True");
    let (theirs, alias, taint) = (
        node.condition("FanProblem"),
        "nodevigil.io/FanProblem",
        "example.com/fan",
    );
    node.taint(taint);
    let gate = format!(
        "gates: [{{name: fan, taint: {{key: {taint}}}, requires: [condition: {{type: FanProblem, status: 'False'}}, condition: {{type: {alias}, status: 'False'}}]}}]"
    );
    let mut agent = Agent::new(&node, &format!("{RULES}{gate}")).started();
    node.wait_for_condition(alias, "False");
    node.wait_for_no_taint(taint);
    agent.kmsg.log("fan stopped");
    let ours = node.wait_for_condition(alias, "True");

    agent.stop();
    fs::remove_file(agent.file("state/state.json")).unwrap();
    agent.start();
    deliver_all(&agent, &node);
    assert_eq!(
        node.condition(alias)["lastTransitionTime"],
        ours["lastTransitionTime"]
    );
    node.annotate("nodevigil.io/clear", alias);
    node.wait_for_condition(alias, "False");
    assert_eq!(node.condition("FanProblem"), theirs);
}

#[test]
fn a_type_is_left_to_a_program_that_starts_to_write_it_also_while_the_agent_is_down() {
    let node = Node::new();
    let mut agent = Agent::new(&node, RULES).started();
    node.wait_for_condition("FanProblem", "False");
    node.set_condition("FanProblem", "True");
    node.wait_for_condition("nodevigil.io/FanProblem", "False");
    let event = node.wait_for_event("ConditionYielded");
    assert!(
        text(&event["message"]).contains("nodevigil.io/FanProblem"),
        "{event}"
    );
    agent.stop();
    node.set_condition("DimmProblem", "True");
    agent.start();
    node.wait_for_condition("nodevigil.io/DimmProblem", "False");
    for kind in ["FanProblem", "DimmProblem"] {
        let theirs = node.condition(kind);
        assert!(
            theirs["status"] == "True" && theirs["reason"] == "SetByTest",
            "{theirs}"
        );
    }
    assert!(node.condition("nodevigil.io/KernelDeadlock").is_null());
}
