//! Whose lines count, and that none is lost while the agent is down.

use std::fs;

use nix::time::ClockId;

use crate::support::{Agent, Journal, KernelLog, items, text, wait_until};

const LOG: &str = "/var/log/messages";
const RULES: &str = "rules: [{reason: FanStopped, condition: Fan, pattern: '^fan stopped', \
                     clearPattern: '^fan runs'}, {reason: Marker, pattern: marker}]";
const FAN: &str = r#"problem_gauge{type="Fan"}"#;
const MARKERS: &str = r#"problem_counter{reason="Marker"}"#;

fn following(source: &str) -> Agent {
    Agent::standalone(&format!("logs: [{{name: site, {source}, {RULES}}}]"))
}

/// An agent that has read the log to its end, and has been stopped.
fn stopped_at_the_end() -> Agent {
    let mut agent = following(&format!("file: {LOG}"));
    agent.host.write(LOG, "");
    agent.start();
    agent.append(LOG, "marker");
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
    agent.append(LOG, "fan stopped");
    agent.start();
    agent.wait_for_metric(FAN, 1);
}

#[test]
fn a_line_that_is_rotated_away_during_a_restart_is_read() {
    let mut agent = stopped_at_the_end();
    agent.append(LOG, "fan stopped");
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

/// Waits until a condition of an agent with no cluster has this status.
#[track_caller]
fn wait_for_status(agent: &Agent, kind: &str, status: &str) {
    wait_until(&format!("{kind}={status}"), || {
        let conditions = items(&agent.get("/conditions"));
        (conditions.iter()).any(|it| it["type"] == kind && it["status"] == status)
    });
}

/// Takes on a new config, by a reload or over a restart.
fn change(agent: &mut Agent, config: &str, restarts: bool) {
    if restarts {
        assert!(agent.stop().success());
        agent.write_config(config);
        agent.start();
    } else {
        let reloads = |agent: &Agent| agent.log().matches("reloaded the config").count();
        let before = reloads(agent);
        agent.write_config(config);
        wait_until("the reload", || reloads(agent) > before);
    }
}

#[test]
fn a_changed_journal_source_is_read_from_its_start_and_ends_the_last_ones_problems() {
    for restarts in [false, true] {
        let journal = Journal::new();
        journal.log("new", &["fan stopped"]);
        journal.log("old", &["marker"]);
        let mut agent = following("journal: {identifier: old}");
        agent.host.journal(&journal);
        agent.start();
        agent.wait_for_metric(MARKERS, 1);
        for (name, status) in [("new", "True"), ("old", "False")] {
            let config =
                format!("logs: [{{name: site, journal: {{identifier: {name}}}, {RULES}}}]");
            change(&mut agent, &config, restarts);
            wait_for_status(&agent, "Fan", status);
        }
    }
}

#[test]
fn a_new_rule_is_shown_the_backlog_for_its_condition_and_gives_no_event() {
    for (source, restarts) in [
        ("file", false),
        ("file", true),
        ("kernel", false),
        ("kernel", true),
    ] {
        let config = |rules: &[&str]| {
            let place = if source == "file" { LOG } else { "true" };
            let rule = |it| {
                format!(
                    ", {{reason: {it}Broke, condition: {it}, pattern: {it} broke, clearPattern: {it} runs}}"
                )
            };
            let rules: String = rules.iter().map(rule).collect::<Vec<_>>().concat();
            format!(
                "logs: [{{name: site, {source}: {place}, rules: [{{reason: Marker, pattern: marker}}{rules}]}}]"
            )
        };
        let mut agent = Agent::standalone(&config(&[]));
        agent.kmsg = KernelLog::file();
        agent.host.write(LOG, "");
        agent.start();
        for line in ["Fan broke", "Pump broke", "Pump runs", "marker"] {
            agent.append(LOG, line);
            agent.kmsg.log(line);
        }
        agent.wait_for_metric(MARKERS, 1);
        // The second time, they are rules that were taken out and put back.
        for _ in 0..2 {
            change(&mut agent, &config(&["Fan", "Pump"]), restarts);
            wait_for_status(&agent, "Fan", "True");
            wait_for_status(&agent, "Pump", "False");
            assert_eq!(
                agent.metric(r#"problem_counter{reason="FanBroke"}"#),
                Some(0.0)
            );
            change(&mut agent, &config(&[]), restarts);
        }
        assert!(!agent.log().contains("Pump is True"));
        assert_eq!(agent.log().matches(r#"reason="Marker""#).count(), 1);
    }
}

#[test]
fn lookback_holds_for_a_file_that_takes_anothers_place_over_a_restart() {
    let mut agent = stopped_at_the_end();
    agent.host.write("/var/log/other", "marker\nfan stopped\n");
    agent.write_config(&format!(
        "logs: [{{name: site, file: /var/log/other, lookback: 0s, {RULES}}}]"
    ));
    agent.start();
    agent.wait_for_metric(FAN, 1);
    assert_eq!(agent.metric(MARKERS), Some(0.0));
}

#[test]
fn all_logs_share_one_inotify_instance_and_each_hears_of_its_lines() {
    let log = |n| format!("- {{name: l{n}, file: /var/log/{}, {RULES}}}\n", n / 2);
    let logs: String = (0..64).map(log).collect();
    let agent = Agent::standalone(&format!("disable: [units, restarts]\nlogs:\n{logs}"));
    let paths: Vec<_> = (0..32).map(|n| format!("/var/log/{n}")).collect();
    for path in &paths {
        agent.host.write(path, "");
    }
    let agent = agent.started();
    for path in &paths {
        agent.append(path, "marker");
    }
    agent.wait_for_metric(MARKERS, 64);
    let descriptors = fs::read_dir(format!("/proc/{}/fd", agent.process().pid())).unwrap();
    let targets = descriptors.filter_map(|entry| entry.ok()?.path().read_link().ok());
    // The config and the manifest folder have one each.
    assert_eq!(
        targets
            .filter(|it| it.ends_with("anon_inode:inotify"))
            .count(),
        3
    );
}
