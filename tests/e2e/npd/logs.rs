//! Log monitors.

use std::{fs, io::Write};

use jiff::{SignedDuration, Timestamp};

use crate::support::{
    Agent, Journal, KernelLog, Node, items, json,
    npd::{condition, permanent, temporary},
    text, wait_for, wait_until,
};

fn count(reason: &str) -> String {
    format!("problem_counter{{reason=\"{reason}\"}}")
}

/// The messages of all problems so far, once the last of them is `last`.
#[track_caller]
fn messages_up_to(agent: &Agent, last: &str) -> Vec<String> {
    wait_for(last, || {
        let problems = items(&agent.get("/problems"));
        let messages: Vec<_> = problems
            .iter()
            .map(|problem| text(&problem["message"]).to_owned())
            .collect();
        messages
            .last()
            .is_some_and(|message| message == last)
            .then_some(messages)
    })
}

#[test]
fn a_permanent_rule_reports_each_change_of_reason_and_keeps_its_first_message() {
    let node = Node::new();
    let rules = [
        permanent("Broken", "Fan", r"fan \d stopped.*"),
        permanent("Broken", "Pump", "pump dry"),
        temporary("End", "end"),
    ];
    let agent = Agent::detector(Some(&node))
        .kernel_monitor(json!({"rules": rules}))
        .started();
    let healthy = node.wait_for_condition("Broken", "False");
    assert_eq!(
        [&healthy["reason"], &healthy["message"]],
        ["NoBroken", "all is well"]
    );

    for line in ["fan 1 stopped at \"95%\"", "fan 2 stopped", "end"] {
        agent.kmsg.log(line);
    }
    node.wait_for_event("End");
    assert_eq!(
        node.wait_for_condition("Broken", "True")["message"],
        "fan 1 stopped at \"95%\""
    );
    let events = node.events("Fan");
    let change =
        r#"Node condition Broken is now: True, reason: Fan, message: "fan 1 stopped at \"95%\"""#;
    assert_eq!((events.len(), text(&events[0]["message"])), (1, change));
    assert_eq!(
        events[0]["source"],
        json!({"component": "kernel-monitor", "host": node.name})
    );

    agent.kmsg.log("pump dry");
    agent.wait_for_metric(r#"problem_gauge{reason="Pump",type="Broken"}"#, 1);
    assert_eq!(agent.metric(r#"problem_gauge{reason="Fan"}"#), Some(0.0));
    assert_eq!(agent.metric(&count("Fan")), Some(1.0));
}

#[test]
fn of_two_rules_that_match_one_entry_the_later_names_the_condition() {
    let rules = [
        permanent("Broken", "First", r"a\sb"),
        permanent("Broken", "Second", "b"),
    ];
    let agent = Agent::detector(None)
        .kernel_monitor(json!({"rules": rules}))
        .started();
    agent.kmsg.log("a b");
    agent.wait_for_metric("problem_counter", 2);
    assert_eq!(agent.get("/conditions")[0]["reason"], "Second");
}

#[test]
fn each_match_counts_once_with_its_lines_and_no_branch_fires_again() {
    let mut two_lines = temporary("Pair", r"begin\nfinish \d");
    two_lines["patternGeneratedMessageSuffix"] = json!("see the manual");
    let rules = [
        temporary("Either", r"early|la\ste"),
        two_lines,
        temporary("Device", "reset"),
        temporary("End", "end"),
    ];
    let agent = Agent::detector(None)
        .kernel_monitor(json!({"rules": rules, "skipList": ["audit"]}))
        .started();
    for line in [
        "early bird",
        "x begin",
        "finish 1",
        "finish 2 late",
        "audit reset",
        "reset\n DEVICE=b8:0",
        "reset",
        "end",
    ] {
        agent.kmsg.log(line);
    }
    let expected = [
        "early bird",
        r"x begin\nfinish 1; see the manual",
        "reset",
        "reset",
        "end",
    ];
    assert_eq!(messages_up_to(&agent, "end"), expected);
}

#[test]
fn records_after_an_overrun_are_read_and_the_gap_is_counted() {
    let agent = Agent::detector(None)
        .kernel_monitor(json!({"rules": [temporary("Seen", "x")]}))
        .started();
    agent.kmsg.log("x");
    agent.kmsg.lose(7);
    agent.kmsg.log("x");
    agent.wait_for_metric(&count("Seen"), 2);
    agent.wait_for_metric("nodevigil_log_records_lost_total", 7);
}

#[test]
fn a_restart_keeps_a_condition_and_repeats_no_event_and_the_annotation_clears_it() {
    let node = Node::new();
    let rules = [
        permanent("Broken", "Fan", "fan stopped"),
        temporary("End", "end"),
    ];
    let mut agent =
        Agent::detector(Some(&node)).kernel_monitor(json!({"rules": rules, "lookback": "0"}));
    agent.kmsg = KernelLog::file();
    agent.start();
    agent.kmsg.log("fan stopped");
    let raised = node.wait_for_condition("Broken", "True");
    node.wait_for_event("Fan");

    for keeps_state in [true, false] {
        agent.stop();
        if !keeps_state {
            fs::remove_dir_all(agent.file("state")).unwrap();
        }
        agent.start();
        wait_until("the condition", || {
            agent.get("/conditions")[0]["status"] == "True"
        });
    }
    agent.kmsg.log("end");
    node.wait_for_event("End");
    assert_eq!(
        node.condition("Broken")["lastTransitionTime"],
        raised["lastTransitionTime"]
    );
    assert_eq!(node.events("Fan").len(), 1);

    // Without a watch, the annotation is seen only at the next read.
    node.annotate("nodevigil.io/clear", "Broken");
    agent.restart();
    node.wait_for_condition("Broken", "False");
    wait_until("the annotation to go", || {
        node.annotation("nodevigil.io/clear").is_none()
    });
}

#[test]
fn a_monitor_whose_format_fits_no_line_is_unknown_and_strays_are_only_counted() {
    let good = format!("{} app: up\n", Timestamp::now().strftime("%b %e %T"));
    let dated = good.replace("app:", "other:");
    for (message, lines, cause) in [
        (
            "app: (.*)",
            "2026-02-11T08:15:42+00:00 app: pump stopped\n".repeat(50),
            "the timestamp does not fit",
        ),
        ("app: (.*)", dated.repeat(50), "the message pattern"),
        (
            "app: (.*)",
            good.clone() + &"  at main.go:7\n".repeat(25) + &dated.repeat(25),
            "",
        ),
        (
            "pump stopped",
            "?\n".repeat(5) + &dated + &("?\n".repeat(9) + &dated).repeat(5),
            "",
        ),
    ] {
        let agent = Agent::detector(None).env("TZ", "UTC");
        let path = agent.file("app.log");
        fs::write(&path, &lines).unwrap();
        let config = json!({
            "plugin": "filelog", "logPath": path, "lookback": "5m",
            "conditions": [condition("Broken")], "rules": [permanent("Broken", "Stopped", "pump stopped")],
            "pluginConfig": {"timestamp": "^.{15}", "timestampFormat": "Jan _2 15:04:05", "message": message},
        });
        let agent = agent.monitor("system-log", &config).started();
        agent.wait_for_metric("nodevigil_log_lines_dropped_total", 50);
        let status = || agent.get("/conditions")[0]["status"].clone();
        if !cause.is_empty() {
            wait_until("Unknown", || status() == "Unknown");
            assert!(agent.get("/status").to_string().contains(cause));
            fs::File::options()
                .append(true)
                .open(&path)
                .unwrap()
                .write_all(good.as_bytes())
                .unwrap();
        }
        wait_until("False", || status() == "False");
    }
}

#[test]
fn a_log_file_is_dated_and_followed_through_truncation_and_rotation() {
    let agent = Agent::detector(None).env("TZ", "UTC");
    let path = agent.file("app.log");
    let line = |ago: SignedDuration, text: &str| {
        format!(
            "{} app: {text}\n",
            (Timestamp::now() - ago).strftime("%b %e %T")
        )
    };
    let append = |text: &str| {
        let mut file = fs::File::options()
            .append(true)
            .create(true)
            .open(&path)
            .unwrap();
        file.write_all(line(SignedDuration::ZERO, text).as_bytes())
            .unwrap();
    };
    // With no year, a date that seems to lie ahead is last year's.
    let ahead = line(SignedDuration::from_hours(-24 * 30), "failed last year");
    let old = line(SignedDuration::from_mins(6), "failed long ago");
    fs::write(&path, [&ahead, &old, "no date\nnor here\n"].concat()).unwrap();
    append("failed of late");
    let config = json!({
        "plugin": "filelog", "logPath": path, "lookback": "5m", "rules": [temporary("Failed", "failed.*")],
        "pluginConfig": {"timestamp": "^.{15}", "timestampFormat": "Jan _2 15:04:05", "message": "app: (.*)"},
    });
    let agent = agent.monitor("system-log", &config).started();
    messages_up_to(&agent, "failed of late");

    fs::write(&path, "").unwrap();
    append("failed anew");
    messages_up_to(&agent, "failed anew");
    append("failed last");
    fs::rename(&path, agent.file("app.log.1")).unwrap();
    append("failed first");
    assert_eq!(
        messages_up_to(&agent, "failed first"),
        [
            "failed of late",
            "failed anew",
            "failed last",
            "failed first"
        ]
    );
    assert_eq!(agent.log().matches("dropping lines").count(), 1);
}

#[test]
fn a_journal_that_is_missing_is_unknown_until_it_appears_and_its_skip_list_holds() {
    // The journal's entries are of the real boot.
    let agent = Agent::detector(None).arg("--host-root=/");
    let (folder, journal) = (agent.file("journal"), Journal::new());
    let config = json!({
        "plugin": "journald", "pluginConfig": {"source": "app"}, "logPath": folder, "lookback": "5m",
        "skipList": ["harmless"], "conditions": [condition("Broken")], "rules": [temporary("Failed", "failed.*")],
    });
    let mut agent = agent.monitor("system-log", &config).started();
    assert_eq!(agent.get("/conditions")[0]["status"], "Unknown");
    assert_eq!(agent.metric("nodevigil_detector_up"), Some(0.0));

    std::os::unix::fs::symlink(journal.path(), folder).unwrap();
    agent.wait_for_metric("nodevigil_detector_up", 1);
    journal.log("other", &["failed elsewhere"]);
    journal.log("app", &["failed but harmless", "failed here"]);
    assert_eq!(messages_up_to(&agent, "failed here"), ["failed here"]);
    assert_eq!(agent.get("/conditions")[0]["status"], "False");
    assert_eq!(agent.stop().code(), Some(0));
}

#[test]
fn monitors_run_alone_or_beside_a_config_whose_rule_of_the_same_reason_they_replace() {
    let alone = Agent::detector(None)
        .kernel_monitor(json!({"rules": [temporary("OOMKilling", "Killed process.*")]}))
        .started();
    assert_eq!(items(&alone.get("/conditions")).len(), 1);
    assert_eq!(
        [
            alone.metric(&count("KernelOops")),
            alone.metric("nodevigil_pods")
        ],
        [None, None]
    );

    let mut both = Agent::standalone("")
        .kernel_monitor(json!({"rules": [temporary("OOMKilling", "my own wording")]}));
    both.kmsg = KernelLog::file();
    both.start();
    both.kmsg.play("oom_global.6.1");
    both.kmsg.play("oops_null_pointer.6.1");
    both.kmsg.log("my own wording");
    both.wait_for_metric(&count("KernelOops"), 1);
    wait_until("the monitor's rule", || {
        both.get("/problems").to_string().contains("my own wording")
    });
    assert_eq!(both.metric(&count("OOMKilling")), Some(1.0));
}
