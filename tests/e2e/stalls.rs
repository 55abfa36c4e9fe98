//! Nothing outside the agent can stall it, or make its own log grow without bound.

use std::{
    fs,
    io::{Read, Write},
    os::unix::fs::OpenOptionsExt,
};

use crate::{
    hardship::{FAN_RULE, assert_detects},
    support::{Agent, Node, Signal, program, run, text, wait_until},
};

#[test]
fn a_log_pipe_that_nobody_reads_costs_lines_and_nothing_else() {
    let node = Node::new();
    let mut agent = Agent::new(&node, FAN_RULE).arg("--log-level=debug");
    let path = agent.file("stderr");
    run(program("mkfifo").arg(&path), "").success();
    let mut reading = fs::File::options();
    reading.read(true).custom_flags(nix::libc::O_NONBLOCK);
    let mut pipe = reading.open(&path).unwrap();
    let script = format!(r#"exec "$@" 2>{}"#, path.display());
    agent.wrapper = ["sh", "-c", &script, "sh"].map(String::from).into();
    agent.start();
    let flood = |agent: &Agent, total| {
        for _ in 0..2000 {
            agent.kmsg.log(format!("fan stopped {}", "x".repeat(900)));
        }
        agent.wait_for_metric(r#"problem_counter{reason="FanStopped"}"#, total);
    };
    flood(&agent, 2000);
    assert_detects(&agent, &node);
    assert!(agent.request("/healthz").is_ok());

    let mut log = Vec::new();
    wait_until("the count of the dropped lines", || {
        pipe.read_to_end(&mut log).ok();
        String::from_utf8_lossy(&log).contains("lines, since stderr took no more")
    });
    flood(&agent, 4001);
    assert!(agent.stop().success());
}

#[test]
fn a_flapping_condition_gets_a_burst_of_lines_and_then_a_summary() {
    let mut agent = Agent::standalone(FAN_RULE).started();
    for _ in 0..1000 {
        agent.kmsg.log("fan stopped");
        agent.kmsg.log("fan runs");
    }
    agent.kmsg.log("fan stopped");
    agent.wait_for_metric(r#"problem_counter{reason="FanStopped"}"#, 1001);
    assert!(agent.stop().success());
    let log = agent.log();
    assert!(log.lines().count() < 40, "{log}");
    let summary =
        r#"lines on condition "FanProblem", of which the last was: condition FanProblem is True"#;
    assert!(log.contains(summary), "{log}");
}

#[test]
fn a_dead_mount_under_the_runtimes_socket_makes_only_its_condition_unknown() {
    let config = format!("{FAN_RULE}checks: {{runtime: {{socket: /run/cri.sock}}}}");
    // strace cannot pick a connect by its path, so this agent has no other to make.
    let agent = Agent::standalone(&format!("{config}\ndisable: [kubelet]"));
    agent.host.write("/run/cri.sock", "");
    let agent = (agent.delaying("connect:delay_enter=3600s", [].into_iter())).started();
    agent.wait_for_metric(r#"nodevigil_detector_up{detector="runtime"}"#, 0);
    let conditions = agent.get("/conditions").to_string();
    assert!(
        conditions.contains("cannot ask the runtime"),
        "{conditions}"
    );
    agent.kmsg.log("fan stopped");
    agent.wait_for_metric(r#"problem_gauge{type="FanProblem"}"#, 1);
}

#[test]
fn a_log_whose_read_hangs_is_unknown_until_the_read_ends() {
    const UP: &str = r#"nodevigil_detector_up{detector="site"}"#;
    let node = Node::new();
    let rules = "rules: [{reason: FanStopped, condition: Fan, pattern: fan stopped}]";
    let agent = Agent::new(
        &node,
        &format!("logs: [{{name: site, file: /var/log/site, {rules}}}]"),
    );
    agent.host.write("/var/log/site", "");
    // Well after the log has been read to its end, one look at it takes this long.
    let inject = "inotify_add_watch:delay_enter=45s:when=4";
    let path = format!("-P{}", agent.host.path("/var/log/site").display());
    let agent = agent.delaying(inject, [path].into_iter()).started();
    node.wait_for_condition("Fan", "False");
    wait_until("the log to be down", || {
        agent.append("/var/log/site", "harmless");
        agent.metric(UP) == Some(0.0)
    });
    let unknown = node.wait_for_condition("Fan", "Unknown");
    assert!(text(&unknown["message"]).contains("has hung"), "{unknown}");
    node.wait_for_condition("Fan", "False");
    assert_eq!(agent.metric(UP), Some(1.0));
}

#[test]
fn a_sighup_while_the_files_load_is_a_reload() {
    let agent = Agent::standalone(FAN_RULE);
    let monitor = agent.file("monitor.json");
    run(program("mkfifo").arg(&monitor), "").success();
    let mut agent = agent.arg(format!(
        "--config.system-stats-monitor={}",
        monitor.display()
    ));
    agent.spawn();
    // This returns once the agent has opened the file, which it then waits for.
    let mut writer = fs::File::options().write(true).open(&monitor).unwrap();
    agent.signal(Signal::SIGHUP);
    writer.write_all(b"{}").unwrap();
    drop(writer);
    agent.wait_for_log("reloaded the config");
    assert!(agent.is_running());
}
