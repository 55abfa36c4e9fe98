//! Why the node rebooted, and why it was NotReady.

use std::fs;

use jiff::{SignedDuration, Timestamp};

use crate::{
    hardship::{FAN_RULE, assert_detects},
    support::{Agent, Journal, Node, Proxy, Value, items, json, text, wait_for, wait_until},
};

const PANIC: &str = "Panic#1 Part1\n<6>[  91.000001] sysrq: Trigger a crash\n\
    <0>[  91.000002] Kernel panic - not syncing: sysrq triggered crash\n<4>[  91.000003] CPU: 1 PID: 7\n";
const REBOOTS: [&str; 3] = ["NodeRebooted", "KernelPanicked", "UncleanReboot"];

/// An agent that has marked its boot.
fn running(node: &Node) -> Agent {
    let agent = Agent::new(node, FAN_RULE).started();
    wait_for_boot_mark(&agent);
    agent
}

fn boot_id(agent: &Agent) -> String {
    let id = fs::read_to_string(agent.host.path("/proc/sys/kernel/random/boot_id"));
    id.unwrap().trim().to_owned()
}

fn wait_for_boot_mark(agent: &Agent) {
    let mark = format!(r#"{{"boot":{{"bootId":"{}""#, boot_id(agent));
    wait_until("the boot's mark", || {
        fs::read_to_string(agent.file("state/history.jsonl")).is_ok_and(|it| it.contains(&mark))
    });
}

fn reboot(agent: &mut Agent) {
    agent.kill();
    agent.host.new_boot_id();
    agent.start();
    wait_for_boot_mark(agent);
}

fn reboots(agent: &Agent) -> Vec<String> {
    let reasons = items(&agent.get("/history")).into_iter();
    (reasons.map(|it| text(&it["reason"]).to_owned()))
        .filter(|it| REBOOTS.contains(&&**it))
        .collect()
}

#[test]
fn a_first_install_and_a_restart_are_no_reboot() {
    let node = Node::new();
    let mut agent = Agent::new(&node, FAN_RULE);
    agent.host.write("/sys/fs/pstore/dmesg-ramoops-0", PANIC);
    agent.start();
    wait_for_boot_mark(&agent);
    agent.restart();
    assert_detects(&agent, &node);
    assert!(REBOOTS.iter().all(|reason| node.events(reason).is_empty()));
}

#[test]
fn a_reboot_of_unknown_cause_is_normal_is_told_once_and_is_not_called_clean() {
    let node = Node::new();
    let mut agent = running(&node);
    agent.kmsg.log("fan stopped");
    node.wait_for_condition("FanProblem", "True");
    agent.stop();
    reboot(&mut agent);
    let event = node.wait_for_event("NodeRebooted");
    let message = text(&event["message"]);
    assert_eq!(event["type"], "Normal");
    assert!(
        message.contains("unknown cause") && !message.contains("clean"),
        "{message}"
    );
    assert!(message.contains("FanStopped (still going on)"), "{message}");
    agent.restart();
    assert_detects(&agent, &node);
    assert_eq!(
        (reboots(&agent).len(), node.events("NodeRebooted").len()),
        (1, 1)
    );
    assert!(agent.history("FanStopped")[0]["ended"].is_string());
}

#[test]
fn a_panic_is_named_from_pstore_and_is_not_blamed_for_the_next_reboot() {
    let node = Node::new();
    let mut agent = running(&node);
    agent.host.write("/sys/fs/pstore/dmesg-ramoops-0", PANIC);
    reboot(&mut agent);
    let event = node.wait_for_event("KernelPanicked");
    assert!(text(&event["message"]).contains("not syncing: sysrq triggered crash"));
    assert_eq!(event["type"], "Warning");
    assert!(
        agent.history("KernelPanicked")[0]["evidence"]
            .to_string()
            .contains("Trigger a crash")
    );

    agent
        .host
        .write("/var/lib/systemd/pstore/dmesg-ramoops-0", PANIC);
    reboot(&mut agent);
    assert_eq!(reboots(&agent), ["KernelPanicked", "NodeRebooted"]);
}

#[test]
fn a_journal_tells_a_shutdown_from_a_reset() {
    let stopped = "MESSAGE_ID=d93fb3c9c24d451a97cea615ce59c00b\n";
    for (fields, reason) in [(stopped, "NodeRebooted"), ("", "UncleanReboot")] {
        let (node, journal) = (Node::new(), Journal::new());
        journal.log_with(
            &format!("{fields}SYSLOG_IDENTIFIER=test\n"),
            &["last words"],
        );
        let mut agent = Agent::new(&node, "");
        agent.host.journal(&journal);
        agent.start();
        wait_for_boot_mark(&agent);
        reboot(&mut agent);
        assert!(text(&node.wait_for_event(reason)["message"]).contains("the journal"));
    }
}

fn set_ready(node: &Node, status: &str, seconds_from_now: i64) {
    let since = Timestamp::now() + SignedDuration::from_secs(seconds_from_now);
    let message = if status == "False" {
        "PLEG is not healthy"
    } else {
        ""
    };
    let ready =
        json!({"type": "Ready", "status": status, "lastTransitionTime": since, "message": message});
    node.patch_status(&json!({"conditions": [ready]}));
}

fn wait_until_seen(agent: &Agent, is_ready: bool) {
    wait_until("the agent to see Ready", || {
        let saved = fs::read(agent.file("state/state.json")).unwrap_or_default();
        serde_json::from_slice::<Value>(&saved).is_ok_and(|it| it["ready"]["isReady"] == is_ready)
    });
}

fn ready_node() -> (Node, Agent) {
    let node = Node::new();
    set_ready(&node, "True", -600);
    let agent = Agent::new(&node, FAN_RULE);
    (node, agent)
}

fn explanation(node: &Node) -> String {
    text(&node.wait_for_event("NodeWasNotReady")["message"]).to_owned()
}

#[test]
fn not_ready_is_explained_by_what_the_agent_saw_in_it() {
    let (node, agent) = ready_node();
    let agent = agent.started();
    wait_until_seen(&agent, true);
    let stalled = "some avg10=90.00 avg60=9.00 avg300=1.00 total=1\nfull avg10=71.00 avg60=7.00 avg300=1.00 total=1\n";
    agent.host.write("/proc/pressure/memory", stalled);
    set_ready(&node, "False", 0);
    wait_until_seen(&agent, false);
    assert_detects(&agent, &node);
    set_ready(&node, "True", 95);
    let message = explanation(&node);
    for part in [
        "NotReady for 1m3",
        "memory was stalled, for up to 71%",
        "FanStopped",
        "PLEG is not healthy",
    ] {
        assert!(message.contains(part), "{message}");
    }
    assert!(
        agent.history("NodeWasNotReady")[0]["evidence"]
            .to_string()
            .contains("memory pressure 71%")
    );
}

#[test]
fn a_not_ready_that_passed_while_the_api_server_was_out_of_reach_is_told() {
    let (node, agent) = ready_node();
    let proxy = Proxy::before(&agent, &node);
    let agent = agent.started();
    wait_until_seen(&agent, true);
    proxy.fail_with(503);
    wait_for("a second try of the watch", || {
        (!proxy.waits("/nodes?").is_empty()).then_some(())
    });
    set_ready(&node, "Unknown", 0);
    set_ready(&node, "True", 1);
    proxy.heal();
    let message = explanation(&node);
    assert!(
        message.contains("the API server was out of reach"),
        "{message}"
    );
}

#[test]
fn a_node_that_joins_was_not_not_ready() {
    let node = Node::new();
    set_ready(&node, "False", 0);
    let agent = Agent::new(&node, FAN_RULE).started();
    wait_until_seen(&agent, false);
    set_ready(&node, "True", 5);
    wait_until_seen(&agent, true);
    assert_detects(&agent, &node);
    assert!(node.events("NodeWasNotReady").is_empty());
}
