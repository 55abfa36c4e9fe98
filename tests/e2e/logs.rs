//! Whose lines count, and that none is lost while the agent is down.

use std::{fs, io::Write};

use nix::time::ClockId;

use crate::support::{Agent, Journal, items, text, wait_until};

const LOG: &str = "/var/log/messages";
const RULES: &str = "rules: [{reason: FanStopped, condition: Fan, pattern: '^fan stopped', \
                     clearPattern: '^fan runs'}, {reason: Marker, pattern: marker}]";
const FAN: &str = r#"problem_gauge{type="Fan"}"#;
const MARKERS: &str = r#"problem_counter{reason="Marker"}"#;

fn following(source: &str) -> Agent {
    Agent::standalone(&format!("logs: [{{name: site, {source}, {RULES}}}]"))
}

fn append(agent: &Agent, line: &str) {
    let mut file = fs::File::options()
        .append(true)
        .open(agent.host.path(LOG))
        .unwrap();
    writeln!(file, "{line}").unwrap();
}

/// An agent that has read the log to its end, and has been stopped.
fn stopped_at_the_end() -> Agent {
    let mut agent = following(&format!("file: {LOG}"));
    agent.host.write(LOG, "");
    agent.start();
    append(&agent, "marker");
    agent.wait_for_metric(MARKERS, 1);
    assert!(agent.stop().success());
    agent
}

#[test]
fn a_line_between_the_boot_and_the_agents_start_is_read() {
    let mut agent = stopped_at_the_end();
    agent.host.new_boot_id();
    // In a time namespace, the boot begins after the file's creation.
    let uptime = || ClockId::CLOCK_MONOTONIC.now().unwrap().tv_sec();
    let boot = uptime() + 1;
    wait_until("the new boot", || uptime() >= boot);
    let offsets = ["monotonic", "boottime"].map(|clock| format!("--{clock}=-{boot}"));
    let unshare = ["unshare", "--map-root-user", "--fork", "--time"].map(String::from);
    agent.wrapper = unshare.into_iter().chain(offsets).collect();
    agent.host.write("/proc/uptime", "0.00 0.00\n");
    append(&agent, "fan stopped");
    agent.start();
    agent.wait_for_metric(FAN, 1);
}

#[test]
fn a_line_that_is_rotated_away_during_a_restart_is_read() {
    let mut agent = stopped_at_the_end();
    append(&agent, "fan stopped");
    fs::rename(agent.host.path(LOG), agent.host.path("/var/log/messages.1")).unwrap();
    agent.host.write(LOG, "");
    agent.start();
    agent.wait_for_metric(FAN, 1);
}

#[test]
fn a_tasks_name_neither_raises_nor_clears_a_kernel_rules_condition() {
    let agent = following("kernel: true").started();
    let crash =
        |name: &str| format!("{name}[812]: segfault at 0 ip 1 sp 2 error 4 in a[400000+1000]");
    for (markers, (line, raised)) in (1..).zip([
        (crash("fan stopped"), 0.0),
        ("fan stopped in bay 2".to_owned(), 1.0),
        (crash("fan runs"), 1.0),
        ("fan runs".to_owned(), 0.0),
    ]) {
        agent.kmsg.log(&line);
        agent.kmsg.log("marker");
        agent.wait_for_metric(MARKERS, markers);
        assert_eq!(agent.metric(FAN), Some(raised), "{line}");
    }
}

/// Whether `fan stopped` with these fields raises the condition, or nothing if it is not selected.
fn raises(filter: &str, fields: &str) -> Option<bool> {
    let journal = Journal::new();
    journal.log_with(fields, &["fan stopped"]);
    journal.log("fand", &["marker"]);
    let mut agent = following(&format!("journal: {{{filter}}}"));
    agent.host.journal(&journal);
    agent.start();
    let has = |reason: &str| {
        items(&agent.get("/problems"))
            .iter()
            .any(|it| text(&it["reason"]) == reason)
    };
    wait_until("the marker", || has("Marker"));
    has("FanStopped").then(|| agent.metric(FAN) == Some(1.0))
}

#[test]
fn an_entry_under_an_identifier_raises_a_condition_only_from_root_or_a_system_unit() {
    for (sender, is_raised) in [
        ("_UID=1000\n_SYSTEMD_UNIT=session-3.scope", false),
        ("_UID=0\n_SYSTEMD_UNIT=session-3.scope", true),
        ("_UID=113\n_SYSTEMD_UNIT=sensors.service", true),
    ] {
        let fields = format!("SYSLOG_IDENTIFIER=fand\n{sender}");
        assert_eq!(
            raises("identifier: fand", &fields),
            Some(is_raised),
            "{sender}"
        );
    }
}

#[test]
fn what_systemds_helpers_say_about_a_unit_is_the_units() {
    let from = |cgroup: &str| {
        raises(
            "unit: fand.service",
            &format!("UNIT=fand.service\n_UID=0\n_SYSTEMD_CGROUP={cgroup}"),
        )
    };
    assert_eq!(from("/init.scope"), Some(true));
    assert_eq!(from("/user.slice"), None);
}
