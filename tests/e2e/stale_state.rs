//! What the agent remembers is true of this machine, this Node and this moment.

use std::fs;

use crate::{
    hardship::{FAN_RULE, reported},
    support::{Agent, Cluster, KernelLog, Node, Proxy, Value, json, text, wait_until},
};

const FAN: &str = r#"problem_gauge{type="FanProblem"}"#;
const LASTING: &str = "logs: [{name: fans, kernel: true, rules: \
    [{reason: FanStopped, condition: FanProblem, pattern: fan stopped, clearOnReboot: false}]}]";

fn saved(agent: &Agent) -> Value {
    serde_json::from_slice(&fs::read(agent.file("state/state.json")).unwrap()).unwrap()
}

#[test]
fn a_state_file_that_missed_the_last_saves_revives_nothing() {
    for reboots in [false, true] {
        let node = Node::new();
        let mut agent = Agent::new(&node, LASTING).started();
        agent.kmsg.log("fan stopped");
        let raised = node.wait_for_condition("FanProblem", "True");
        let raised: jiff::Timestamp = text(&raised["lastTransitionTime"]).parse().unwrap();
        agent.restart();
        let stale = saved(&agent).to_string();
        wait_until("the Node's next second", || {
            jiff::Timestamp::now().as_second() > raised.as_second()
        });
        node.annotate("nodevigil.io/clear", "FanProblem");
        node.wait_for_condition("FanProblem", "False");
        wait_until("the order to go", || {
            node.annotation("nodevigil.io/clear").is_none()
        });
        assert!(agent.stop().success());
        fs::write(agent.file("state/state.json"), stale).unwrap();
        if reboots {
            agent.host.new_boot_id();
        }
        agent.start();
        assert_eq!(agent.metric(FAN), Some(0.0));
        assert_eq!(node.condition("FanProblem")["status"], "False");
    }
}

#[test]
fn a_save_that_has_failed_is_tried_again_with_no_further_change() {
    let agent = Agent::standalone(FAN_RULE);
    fs::create_dir_all(agent.file("state/state.json.new")).unwrap();
    let agent = agent.started();
    agent.kmsg.log("fan stopped");
    agent.wait_for_metric(FAN, 1);
    agent.wait_for_log("cannot save the state");
    fs::remove_dir(agent.file("state/state.json.new")).unwrap();
    wait_until("the save", || {
        fs::read_to_string(agent.file("state/state.json"))
            .is_ok_and(|it| it.contains("fan stopped"))
    });
}

#[test]
fn a_fault_outlasts_a_reboot_of_its_machine_and_does_not_pass_to_a_clone() {
    let node = Node::new();
    let mut agent = Agent::new(&node, LASTING);
    let mut boot = |machine: char| {
        agent.kill();
        agent.host.new_boot_id();
        let id = machine.to_string().repeat(32);
        agent.host.write("/etc/machine-id", &id);
        agent.host.write("/sys/class/dmi/id/product_uuid", &id);
        agent.start();
        let found = agent.metric(FAN);
        if machine == 'a' {
            agent.kmsg.log("fan stopped");
            node.wait_for_condition("FanProblem", "True");
            assert!(agent.stop().success());
        }
        found
    };
    assert_eq!(['a', 'a'].map(&mut boot), [Some(0.0), Some(1.0)]);
    // The Node still says True, and is not believed either.
    assert_eq!(boot('b'), Some(0.0));
    node.wait_for_condition("FanProblem", "False");
}

#[test]
fn a_second_agent_on_the_state_folder_says_so_and_hides_no_line() {
    let mut first = Agent::standalone(FAN_RULE);
    first.kmsg = KernelLog::file();
    first.start();
    let config = format!(
        "{FAN_RULE}kernelLog: {{path: {}}}",
        first.kmsg.path.display()
    );
    let state = format!("--state-dir={}", first.file("state").display());
    let second = Agent::standalone(&config).arg(state).started();
    second.wait_for_log("cannot save the state");
    assert!(second.log().contains("another agent has locked the folder"));
    assert!(first.stop().success());
    let before = saved(&first);
    first.kmsg.log("fan stopped");
    second.wait_for_metric(FAN, 1);
    first.start();
    first.wait_for_metric(r#"problem_counter{reason="FanStopped"}"#, 1);
    assert_eq!(saved(&first)["bootId"], before["bootId"]);
    assert!(!first.log().contains("another agent"));
}

#[test]
fn the_survivor_of_two_agents_takes_the_other_for_no_rival() {
    let node = Node::new();
    let [mut old, new] = [(); 2].map(|()| Agent::new(&node, FAN_RULE).started());
    old.kmsg.log("fan stopped");
    let writes = |agent: &Agent| agent.metric(r#"nodevigil_api_requests_total{verb="patch"}"#);
    let before = writes(&new).unwrap_or(0.0);
    wait_until("several overwrites", || {
        writes(&new) >= Some(before + 4.0) && node.condition("FanProblem")["status"] == "True"
    });
    old.kill();
    node.wait_for_condition("FanProblem", "False");
    assert!(node.events("ConditionYielded").is_empty());
    let listed = node.annotation("nodevigil.io/conditions").unwrap();
    assert!(listed.contains("FanProblem"), "{listed}");
}

#[test]
fn restores_of_etcd_are_no_rival() {
    let node = Node::in_cluster(&Cluster::private());
    let agent = Agent::new(&node, FAN_RULE).started();
    node.wait_for_condition("FanProblem", "False");
    node.cluster.copy_etcd("etcd", "snapshot");
    agent.kmsg.log("fan stopped");
    for _ in 0..3 {
        node.wait_for_condition("FanProblem", "True");
        node.cluster.copy_etcd("snapshot", "etcd");
    }
    node.wait_for_condition("FanProblem", "True");
    assert!(!agent.log().contains("ConditionYielded"));
}

#[test]
fn a_stop_with_a_full_queue_and_folded_events_drops_none() {
    const REASONS: u32 = 25;
    const EACH: u32 = 12;
    let rule = |n| json!({"reason": format!("Fault{n}"), "pattern": format!("fault {n} seen")});
    let log = json!({"name": "many", "kernel": true, "rules": (0..REASONS).map(rule).collect::<Vec<_>>()});
    let node = Node::new();
    let agent = Agent::new(&node, &format!("logs: [{log}]"));
    let proxy = Proxy::before(&agent, &node);
    let mut agent = agent.started();
    node.wait_for_condition("KernelDeadlock", "False");
    proxy.fail_with(503);
    for n in 0..REASONS * EACH {
        agent.kmsg.log(format!("fault {} seen", n % REASONS));
    }
    agent.wait_for_metric("problem_counter", REASONS * EACH);
    agent.restart();
    agent.kmsg.log("fault 0 seen");
    agent.wait_for_metric("problem_counter", 1);
    proxy.heal();
    for n in 0..REASONS {
        wait_until("every incident", || {
            reported(&node, &format!("Fault{n}")) == u64::from(EACH + u32::from(n == 0))
        });
    }
}
