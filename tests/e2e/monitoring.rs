//! A real Prometheus finds the agent with our scrape config, and answers our dashboards' queries.

use std::{fmt::Write, fs};

use crate::support::{
    Agent, NETWORK_GATE, Node, Port, Process, Value, http, items, json, program, repo, temp_dir,
    text, wait_until,
};

/// A condition that cannot be known because its log cannot be read.
const CONFIG: &str = "\
logs:
- name: ipam
  file: /etc/kubernetes
  rules:
  - {reason: PoolEmpty, condition: AddressPoolEmpty, pattern: pool empty}
pods: {url: 'http://127.0.0.1:1/'}
silences: [{reason: SynFlood, until: 2099-01-01}]
pools: [{name: all, nodeSelector: kubernetes.io/os}]
";

/// Makes a pod like the DaemonSet's, with the address of this agent.
fn publish(node: &Node, agent: &Agent) {
    let daemon_set = "/apis/apps/v1/namespaces/nodevigil/daemonsets/nodevigil";
    let template = &node.cluster.api.get(daemon_set)["spec"]["template"];
    let mut ports = template["spec"]["containers"][0]["ports"].clone();
    ports[0]["containerPort"] = agent.metrics_port.number.into();
    let mut pod = node.pod("scraped").namespace("nodevigil");
    pod.object["metadata"]["labels"] = template["metadata"]["labels"].clone();
    pod.object["spec"]["containers"][0]["ports"] = ports;
    pod.create()
        .patch_status(&json!({"phase": "Running", "podIP": "127.0.0.1"}));
}

fn query(prometheus: &Port, expression: &str) -> Vec<Value> {
    let mut url = format!("{}/api/v1/query?query=", prometheus.url());
    for byte in expression.bytes() {
        write!(url, "%{byte:02x}").unwrap();
    }
    items(&http(&url).json()["data"]["result"])
}

#[test]
fn every_panel_has_data_for_a_node_in_trouble() {
    let node = Node::new();
    node.taint("nodevigil.io/not-ready");
    let pod = node.pod("web").deployment("web").create();
    let mut agent = Agent::new(&node, &[NETWORK_GATE, CONFIG].concat()).started();
    wait_until("the boot to be on record", || {
        agent.file("state/state.json").exists()
    });
    agent.stop();
    agent.host.new_boot_id();
    agent.host.write("/proc/uptime", "1.00 0.00\n");
    agent.start();
    publish(&node, &agent);

    let (folder, port) = (temp_dir(), Port::reserve());
    let from_outside = format!(
        "- role: pod\n        kubeconfig_file: {}",
        node.cluster.kubeconfig().display()
    );
    let scrape = fs::read_to_string(repo("dashboards/scrape-config.yaml")).unwrap();
    let config = scrape.replace("- role: pod", &from_outside) + "global: {scrape_interval: 1s}\n";
    fs::write(folder.path().join("prometheus.yml"), config).unwrap();
    let mut command = program("prometheus");
    command.current_dir(&folder).args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        &format!("--web.listen-address=127.0.0.1:{}", port.number),
    ]);
    let _prometheus = Process::spawn(&mut command, &folder.path().join("log"));
    wait_until("Prometheus to start", || {
        http(&format!("{}/-/ready", port.url())).is_ok()
    });
    let counters = format!(r#"problem_counter{{node="{}"}}"#, node.name);
    wait_until("a first scrape", || !query(&port, &counters).is_empty());

    agent.kmsg.play_oom_kill_in(&pod);
    agent.hang_containerd();
    for controller in 1..=3 {
        agent.kmsg.log(format!(
            "nvme nvme{controller}: I/O 1 QID 1 timeout, aborting"
        ));
    }
    for dashboard in ["dashboards/fleet.json", "dashboards/node.json"] {
        let dashboard = (fs::read_to_string(repo(dashboard)).unwrap())
            .replace("$node", &node.name)
            .replace("$__rate_interval", "5m")
            .replace("$__range", "1h");
        let panels = items(&serde_json::from_str::<Value>(&dashboard).unwrap()["panels"]);
        assert!(!panels.is_empty());
        for target in panels.iter().flat_map(|panel| items(&panel["targets"])) {
            let expression = text(&target["expr"]);
            wait_until(expression, || !query(&port, expression).is_empty());
        }
    }

    let hit = items(
        &serde_json::from_str::<Value>(&fs::read_to_string(repo("dashboards/fleet.json")).unwrap())
            .unwrap()["panels"],
    )
    .into_iter()
    .find(|panel| text(&panel["title"]).starts_with("Workloads hit"));
    let hit = text(&hit.unwrap()["targets"][0]["expr"]).replace("$__range", "1h");
    agent.restart();
    let counter = format!(
        r#"nodevigil_workload_problems_total{{node="{}"}}"#,
        node.name
    );
    wait_until("the workload's series to end", || {
        query(&port, &counter).is_empty()
    });
    assert_eq!(query(&port, &hit)[0]["value"][1], "1");
    agent.kmsg.log_oom_kill(7, pod.uid());
    wait_until("the workload's series to be back", || {
        !query(&port, &counter).is_empty()
    });

    // The alerts' own tests use made-up series, and a panel that ends in `or vector(0)` has data
    // whatever it asks for. So neither would notice a misspelt metric.
    for file in ["alerts.yaml", "fleet.json", "node.json"] {
        let queries = fs::read_to_string(repo("dashboards").join(file)).unwrap();
        let words = queries.split(|c: char| !c.is_alphanumeric() && c != '_');
        for name in
            words.filter(|word| word.starts_with("nodevigil_") || word.starts_with("problem_"))
        {
            assert!(
                !query(&port, name).is_empty(),
                "{file}: {name} is not scraped"
            );
        }
    }
}
