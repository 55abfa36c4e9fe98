//! Silences, by the config and by an operator's annotation.

use std::{fs, time::Duration};

use jiff::Timestamp;

use crate::support::{Agent, KernelLog, MERGE_PATCH, Node, Value, json, text, unique, wait_until};

const SILENCE: &str = "nodevigil.io/silence";
const RULE: &str = "logs: [{name: l, kernel: true, rules: [{reason: Empty, pattern: pool empty, condition: Pool}]}]\n";

#[test]
fn an_annotation_silences_a_live_problem_until_its_end() {
    let node = Node::new();
    let agent = Agent::new(&node, RULE).started();
    agent.kmsg.log("pool empty");
    node.wait_for_condition("Pool", "True");
    node.wait_for_event("Empty");

    node.annotate(SILENCE, "Empty=2099-01-01T00:00:00Z");
    let shown = node.wait_for_condition("Pool", "False");
    assert_eq!(
        (text(&shown["reason"]), text(&shown["message"])),
        ("Silenced", "pool empty")
    );
    agent.kmsg.log("pool empty again");
    agent.wait_for_metric(r#"nodevigil_problems_silenced_total{reason="Empty"}"#, 1);
    assert_eq!(agent.history("Empty")[0]["silenced"], true);
    let pool = unique("pool");
    node.label("pool", &pool);
    let selected = node
        .cluster
        .nodevigil(&[
            "status",
            "--context=test",
            "--selector",
            &format!("pool={pool}"),
        ])
        .success();
    assert!(selected.contains("1 node: 0 sick"), "{selected}");
    for status in [agent.command(&["status"]).success(), selected] {
        assert!(
            status.contains("2099-01-01T00:00:00Z") && status.contains("Silenced"),
            "{status}"
        );
    }

    node.annotate(
        SILENCE,
        &format!("Empty={}", Timestamp::now() + Duration::from_secs(3)),
    );
    node.wait_for_condition("Pool", "True");
    wait_until("a second event", || node.events("Empty").len() == 2);
    let marks: Vec<_> = agent
        .history("Empty")
        .iter()
        .map(|it| (it["silenced"] == true, it["ended"].is_null()))
        .collect();
    assert_eq!(marks, [(true, false), (false, true)]);
}

#[test]
fn a_silenced_problem_is_not_taken_for_a_cleared_one_after_a_restart() {
    let node = Node::new();
    let mut agent = Agent::new(&node, RULE);
    agent.kmsg = KernelLog::file();
    agent.start();
    agent.kmsg.log("pool empty");
    node.wait_for_condition("Pool", "True");
    node.wait_for_event("Empty");
    for keeps_state in [true, false] {
        node.annotate(SILENCE, "Empty=2099-01-01");
        node.wait_for_condition("Pool", "False");
        agent.stop();
        if !keeps_state {
            fs::remove_dir_all(agent.file("state")).unwrap();
        }
        agent.start();
        agent.wait_for_metric(r#"nodevigil_condition{status="False",type="Pool"}"#, 1);
        node.patch(&json!({"metadata": {"annotations": {SILENCE: Value::Null}}}));
        node.wait_for_condition("Pool", "True");
    }
}

#[test]
fn the_configs_silence_holds_from_the_first_line_on_the_nodes_that_it_selects() {
    let config = "silences: [{reason: NvmeTimeout, message: 'nvme[12]', nodeSelector: pool=db, until: 2099-01-01, comment: firmware}]";
    for (pool, events) in [("db", 1), ("web", 2)] {
        let node = Node::new();
        node.label("pool", pool);
        let mut agent = Agent::new(&node, config);
        agent.kmsg = KernelLog::file();
        agent.kmsg.log("nvme nvme1: I/O 1 QID 1 timeout, aborting");
        agent.kmsg.log("nvme nvme3: I/O 1 QID 1 timeout, aborting");
        agent.start();
        wait_until("the last line's event", || {
            (node.events("NvmeTimeout").iter()).any(|it| text(&it["message"]).contains("nvme3"))
        });
        assert_eq!(node.events("NvmeTimeout").len(), events);
        let history = agent.history("NvmeTimeout");
        assert_eq!(
            history.iter().filter(|it| it["silenced"] == true).count(),
            2 - events,
            "{history:?}"
        );
        assert_eq!(
            agent.command(&["status"]).success().contains("firmware"),
            pool == "db"
        );
    }
}

#[test]
fn a_bad_item_is_an_event_and_the_good_ones_count() {
    let node = Node::new();
    let agent = Agent::new(&node, RULE).started();
    node.annotate(SILENCE, "Emptty=2099-01-01, Pool=2099-01-01,Empty=tomorrow,Empty,TaskHung=2001-01-01, SoftLockup=2099-01-01");
    wait_until("an event for each", || {
        node.events("AnnotationIgnored").len() == 5
    });
    let told = Value::from(node.events("AnnotationIgnored")).to_string();
    for cause in [
        "the nearest is Empty",
        "the reasons that raise it: Empty",
        "its end is not a time",
        "write REASON=TIME",
        "has passed",
    ] {
        assert!(told.contains(cause), "{told}");
    }
    assert_eq!(
        agent.get("/status")["silences"].as_array().unwrap().len(),
        1
    );
    agent.kmsg.log("pool empty");
    node.wait_for_condition("Pool", "True");
}

#[test]
fn an_agent_can_neither_set_change_nor_remove_a_silence() {
    let node = Node::new();
    let api = node.cluster.api.with_token(&node.agent_token());
    let assert_refused = |value: Option<&str>| {
        for subresource in ["", "/status"] {
            let patch = json!({"metadata": {"annotations": {SILENCE: value}}});
            let reply = api.request(
                MERGE_PATCH,
                &format!("{}{subresource}", node.path()),
                &patch,
            );
            assert!(
                reply.status == 403 && reply.body.contains("only an operator"),
                "{reply:?}"
            );
        }
    };
    assert_refused(Some("TaskHung=2099-01-01"));
    node.annotate(SILENCE, "TaskHung=2030-01-01");
    assert_refused(Some("TaskHung=2099-01-01"));
    assert_refused(None);
}
