//! The record of incidents: what it holds, what it outlasts, and who may read it.

use std::{
    fmt::Write as _,
    fs,
    io::Write,
    net::TcpStream,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::PathBuf,
    thread,
};

use jiff::Timestamp;

use crate::{
    hardship::{FAN_RULE, assert_detects},
    support::{Agent, KernelLog, Node, Value, items, json, repo, text, wait_for, wait_until},
};

fn file(agent: &Agent) -> PathBuf {
    agent.file("state/history.jsonl")
}

fn on_disk(agent: &Agent) -> String {
    fs::read_to_string(file(agent)).unwrap_or_default()
}

fn store(agent: &Agent, lines: &str) {
    fs::create_dir_all(agent.file("state")).unwrap();
    fs::write(file(agent), lines).unwrap();
}

fn reasons(agent: &Agent) -> Vec<String> {
    let entries = items(&agent.get("/history?evidence=false"));
    (entries.iter().map(|it| text(&it["reason"]).to_owned())).collect()
}

/// The lines of an incident of another boot that ended `days` ago.
fn past_incident(id: u32, reason: &str, days: i64, evidence_bytes: usize) -> String {
    let time = Timestamp::now() - jiff::SignedDuration::from_hours(24 * days);
    let entry = json!({"time": time, "ended": time, "reason": reason, "message": format!("number {id}"), "bootId": "old", "count": 1});
    let (incident, evidence) = (
        json!({"incident": {"id": id, "entry": entry}}),
        json!({"evidence": {"id": id, "lines": ["x".repeat(evidence_bytes)]}}),
    );
    format!("{incident}\n{evidence}\n")
}

/// Just under 8 MiB, with last week's GPU fault as its oldest entry.
fn full_history() -> String {
    let mut lines = past_incident(0, "GpuXid", 7, 100);
    for id in 1.. {
        let room = ((8 << 20) - 100_usize).saturating_sub(lines.len() + 400);
        write!(
            lines,
            "{}",
            past_incident(id, "OOMKilling", 1, room.min(1500))
        )
        .unwrap();
        if room <= 1500 {
            break;
        }
    }
    lines
}

#[test]
fn an_incident_is_kept_with_its_end_and_the_lines_around_it_over_a_reboot() {
    let node = Node::new();
    let mut agent = Agent::new(&node, FAN_RULE).started();
    for line in ["hwmon: fan 2 slows", "fan stopped", "hwmon: giving up"] {
        agent.kmsg.log(line);
    }
    node.wait_for_condition("FanProblem", "True");
    assert_eq!(agent.history("FanStopped")[0]["ended"], Value::Null);
    agent.kmsg.log("fan runs");
    node.wait_for_condition("FanProblem", "False");
    let boot_id = fs::read_to_string(agent.host.path("/proc/sys/kernel/random/boot_id")).unwrap();
    agent.host.new_boot_id();
    agent.restart();

    let [entry] = &agent.history("FanStopped")[..] else {
        panic!("{}", on_disk(&agent))
    };
    let time = |field: &str| text(&entry[field]).parse::<Timestamp>().unwrap();
    assert!(time("time") <= time("ended"));
    let fields = ["message", "condition", "bootId", "count", "silenced"].map(|it| &entry[it]);
    let expected = json!(["fan stopped", "FanProblem", boot_id.trim(), 1, false]);
    assert_eq!(json!(fields), expected);
    assert_eq!(
        items(&entry["evidence"])[..3],
        ["hwmon: fan 2 slows", "fan stopped", "hwmon: giving up"]
    );
    let timeline = agent.command(&["history", "--since=1h", "--reason=fanstopped", "--evidence"]);
    let timeline = timeline.success();
    assert!(timeline.contains("| hwmon: fan 2 slows") && timeline.ends_with("1 incident\n"));
}

#[test]
fn a_problem_that_outlasts_a_restart_is_one_entry_and_no_repeat() {
    let node = Node::new();
    let mut agent = Agent::new(
        &node,
        &format!("{FAN_RULE}checks: {{pids: {{interval: 50ms}}}}"),
    );
    agent.kmsg = KernelLog::file();
    agent
        .host
        .write("/proc/loadavg", "0.1 0.1 0.1 1/59999 4000\n");
    agent.start();
    agent.kmsg.log("fan stopped");
    node.wait_for_condition("FanProblem", "True");
    node.wait_for_condition("ResourceExhausted", "True");
    agent.restart();
    agent.kmsg.log("fan runs");
    agent
        .host
        .write("/proc/loadavg", "0.1 0.1 0.1 1/200 4000\n");
    node.wait_for_condition("FanProblem", "False");
    node.wait_for_condition("ResourceExhausted", "False");
    for reason in ["FanStopped", "PidsLow"] {
        let entries = agent.history(reason);
        assert!(
            entries.len() == 1 && entries[0]["ended"].is_string(),
            "{entries:?}"
        );
    }
    assert!(
        agent.history("PidsLow")[0]["evidence"]
            .to_string()
            .contains("59999")
    );
}

#[test]
fn a_conditions_message_counts_its_repeats_over_restarts() {
    let node = Node::new();
    let mut agent = Agent::new(&node, FAN_RULE).started();
    for suffix in ["", " (2nd time in 7 days)", " (3rd time in 7 days)"] {
        agent.kmsg.log("fan stopped");
        let message = node.wait_for_condition("FanProblem", "True")["message"].take();
        assert_eq!(message, format!("fan stopped{suffix}"));
        agent.kmsg.log("fan runs");
        node.wait_for_condition("FanProblem", "False");
        agent.restart();
    }
}

#[test]
fn a_torn_last_write_costs_only_its_own_entry() {
    let node = Node::new();
    let mut agent = Agent::new(&node, FAN_RULE);
    let torn = past_incident(2, "Torn", 1, 10);
    store(&agent, &(past_incident(1, "Whole", 2, 10) + &torn[..60]));
    agent.start();
    assert_detects(&agent, &node);
    agent.restart();
    assert_eq!(reasons(&agent), ["Whole", "FanStopped"]);
}

#[test]
fn what_is_older_than_30_days_goes_but_a_jump_of_the_clock_takes_nothing() {
    let node = Node::new();
    let mut agent = Agent::new(&node, FAN_RULE).with_own_clock();
    store(
        &agent,
        &(past_incident(1, "Old", 31, 1) + &past_incident(2, "Recent", 29, 1)),
    );
    agent.start();
    assert_detects(&agent, &node);
    for jump in ["+400d", "-400d", "+0"] {
        agent.set_clock(jump);
        agent.restart();
        let mut kept = reasons(&agent);
        kept.retain(|reason| !reason.starts_with("Clock") && (reason != "Old" || jump != "-400d"));
        assert_eq!(kept, ["Recent", "FanStopped"], "at {jump}");
    }
}

#[test]
fn a_full_file_gives_up_its_noisiest_reason_and_keeps_last_weeks_gpu_fault() {
    let node = Node::new();
    let mut agent = Agent::new(&node, FAN_RULE);
    store(&agent, &full_history());
    agent.start();
    assert_detects(&agent, &node);
    wait_until("the file to shrink", || on_disk(&agent).len() < 7 << 20);
    let kept = reasons(&agent);
    assert_eq!([&kept[0], &kept[kept.len() - 1]], ["GpuXid", "FanStopped"]);
    assert!(kept.len() > 3000);
}

#[test]
fn many_readers_of_a_full_history_all_get_it_whole_and_take_no_more_memory() {
    let mut agent = Agent::standalone("");
    store(&agent, &full_history());
    agent.start();
    let (count, before) = (reasons(&agent).len(), agent.peak_memory());
    let mut stalled = TcpStream::connect(("127.0.0.1", agent.port.number)).unwrap();
    (stalled.write_all(b"GET /history HTTP/1.1\r\nHost: a\r\n\r\n")).unwrap();
    thread::scope(|scope| {
        for _ in 0..10 {
            scope.spawn(|| assert_eq!(items(&agent.get("/history")).len(), count));
        }
        assert!(agent.request("/healthz").is_ok());
    });
    assert!(agent.peak_memory() <= before + 8, "{}", agent.peak_memory());
}

#[test]
fn nothing_is_written_at_rest_and_only_its_user_can_read_the_file() {
    let agent = Agent::standalone("checks: {pids: {interval: 10ms}}").started();
    let first = wait_for("the boot's mark", || {
        Some(on_disk(&agent)).filter(|it| it.contains("boot"))
    });
    for _ in 0..200 {
        agent.kmsg.log("usb 1-1: new high-speed USB device");
        agent.get("/history");
    }
    assert_eq!(on_disk(&agent), first);
    let metadata = fs::metadata(file(&agent)).unwrap();
    assert_eq!(
        (metadata.permissions().mode() & 0o777, metadata.nlink()),
        (0o600, 1)
    );
}

#[test]
fn evidence_holds_no_arguments_and_no_environment() {
    let mut agent = Agent::standalone(FAN_RULE).started();
    for line in [
        r#"audit: type=1309 audit(1.2:3): argc=2 a0="db" a1="--password=hunter2""#,
        "fan stopped",
        "runc: start failed: Env:[TOKEN=hunter2]",
    ] {
        agent.kmsg.log(line);
    }
    wait_until("the last line", || on_disk(&agent).contains("start failed"));
    assert!(agent.stop().success());
    assert!(!on_disk(&agent).contains("hunter2"), "{}", on_disk(&agent));
}

#[test]
fn a_history_of_a_later_format_is_set_aside_whole() {
    let agent = Agent::standalone(FAN_RULE);
    let later = r#"{"history":{"version":2,"node":"standalone"}}"#.to_owned()
        + "\n"
        + &past_incident(1, "Later", 1, 1);
    store(&agent, &later);
    let agent = agent.started();
    agent.wait_for_log("it has format 2");
    assert_eq!(
        fs::read_to_string(agent.file("state/history.jsonl.other")).unwrap(),
        later
    );
    assert!(reasons(&agent).is_empty());
}

#[test]
fn a_stored_history_of_version_1_opens_whole() {
    let stored = fs::read_to_string(repo("tests/data/state/history-version-1.jsonl")).unwrap();
    let shown = fs::read_to_string(repo("tests/data/state/history-version-1.shown.json")).unwrap();
    let shown = items(&serde_json::from_str(&shown).unwrap());
    let agent = Agent::standalone("")
        .env("NODE_NAME", "vm")
        .with_own_clock();
    let written: Timestamp = text(&shown[shown.len() - 1]["time"]).parse().unwrap();
    let offset = written.duration_since(Timestamp::now()).as_secs() + 24 * 3600;
    agent.set_clock(&format!("{offset:+}"));
    store(&agent, &stored);
    let agent = agent.started();
    let mut entries = items(&agent.get("/history"));
    entries.retain(|entry| shown.iter().any(|it| it["bootId"] == entry["bootId"]));
    assert_eq!(entries, shown);
}

#[test]
fn a_bad_since_is_refused_with_an_example() {
    let agent = Agent::standalone("").started();
    let reply = agent.request("/history?since=yesterday");
    assert!(
        reply.status == 400 && reply.body.contains("such as"),
        "{reply:?}"
    );
    let outcome = agent.command(&["history", "--since=yesterday"]);
    assert!(outcome.code == Some(2) && outcome.stderr.contains("such as 90m"));
}
