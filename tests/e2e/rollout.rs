//! Upgrades by Helm, with the DaemonSet's real controller. The test plays the kubelets.

use std::collections::BTreeSet;

use crate::support::{
    Agent, Cluster, Node, Process, Value, http, json, program, repo, run, temp_dir, text, wait_for,
    wait_until,
};

const NODES: usize = 3;
const PODS: &str = "/api/v1/namespaces/trial/pods";

fn config_map(pod: &Value) -> String {
    text(&pod["spec"]["volumes"][0]["configMap"]["name"]).to_owned()
}

/// Starts the agent on the pod's ConfigMap and on the state that it has, and gives the pod its readiness.
fn run_pod(cluster: &Cluster, agent: &mut Agent, pod: &Value) -> bool {
    let config = cluster.api.get(&format!(
        "/api/v1/namespaces/trial/configmaps/{}",
        config_map(pod)
    ));
    agent.stop();
    agent.write_config(text(&config["data"]["config.yaml"]));
    agent.spawn();
    let is_ready = wait_for("the agent's verdict", || {
        let reply = http(&format!("{}/readyz", agent.port.url()));
        (reply.is_ok() || reply.body.contains("config")).then_some(reply.is_ok())
    });
    let status = if is_ready { "True" } else { "False" };
    // Long enough ago for `minReadySeconds`.
    let ready =
        json!({"type": "Ready", "status": status, "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let path = format!("{PODS}/{}/status", text(&pod["metadata"]["name"]));
    cluster.api.patch(
        &path,
        &json!({"status": {"phase": "Running", "conditions": [ready]}}),
    );
    is_ready
}

#[test]
fn a_bad_config_stops_at_its_first_node_with_the_old_pods_intact_and_is_rolled_back() {
    roll_out_with("helm");
}

#[test]
fn helm_3_rolls_a_bad_config_back_too() {
    roll_out_with("helm-3");
}

fn roll_out_with(helm: &str) {
    let (cluster, folder) = (Cluster::private(), temp_dir());
    for _ in 0..NODES {
        let node = Node::in_cluster(&cluster);
        node.label("kubernetes.io/os", "linux");
        node.label("kubernetes.io/arch", "arm64");
    }
    let fargate = Node::in_cluster(&cluster);
    fargate.patch(&json!({"metadata": {"labels": {
        "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", "eks.amazonaws.com/compute-type": "fargate",
    }}}));
    let mut manager = program("kube-controller-manager");
    manager.args([
        "--controllers=daemonset,resourcequota",
        "--leader-elect=false",
        "--secure-port=0",
    ]);
    let _manager = Process::spawn(
        manager.arg("--kubeconfig").arg(cluster.kubeconfig()),
        &folder.path().join("log"),
    );
    let helm = |words: &str, values: &Value| {
        let mut helm = program(helm);
        helm.env("KUBECONFIG", cluster.kubeconfig())
            .current_dir(repo(""));
        run(
            helm.arg("--namespace=trial").args(words.split(' ')),
            values.to_string(),
        )
    };
    let upgrade = |config: Value| {
        helm(
            "upgrade --install trial charts/nodevigil --create-namespace --values=-",
            &json!({"config": config}),
        )
    };
    // The next pod that no kubelet has started, once every node has one.
    let new_pod = || {
        wait_for("a new pod", || {
            let pods = Some(cluster.api.list(PODS)).filter(|pods| pods.len() == NODES)?;
            pods.into_iter()
                .find(|pod| pod["status"]["phase"] == "Pending")
        })
    };
    let names = || -> BTreeSet<_> {
        cluster
            .api
            .list(PODS)
            .iter()
            .map(|pod| pod["metadata"]["name"].to_string())
            .collect()
    };
    let status = || {
        cluster
            .api
            .get("/apis/apps/v1/namespaces/trial/daemonsets/trial-nodevigil")
    };
    let mut agent = Agent::standalone("").started();

    upgrade(json!({"disable": ["zombies"]})).success();
    let good = config_map(&new_pod());
    for _ in 0..NODES {
        assert!(run_pod(&cluster, &mut agent, &new_pod()));
    }
    let old_pods = names();

    let typo = upgrade(json!({"checks": {"contrack": {}}}));
    assert!(
        typo.code == Some(1) && typo.stderr.contains("contrack"),
        "{typo:?}"
    );
    assert_eq!(status()["metadata"]["generation"], 1);

    // No schema can tell this mistake.
    upgrade(json!({"disable": ["contrack"]})).success();
    assert!(!run_pod(&cluster, &mut agent, &new_pod()));
    wait_until("the controller to see the pod", || {
        let seen = status()["status"].take();
        seen["observedGeneration"] == 2
            && seen["updatedNumberScheduled"] == 1
            && seen["numberUnavailable"] == 1
    });
    assert_eq!(names().intersection(&old_pods).count(), NODES - 1);
    cluster
        .api
        .get(&format!("/api/v1/namespaces/trial/configmaps/{good}"));

    helm("rollback trial", &json!({})).success();
    let pod = new_pod();
    assert!(config_map(&pod) == good && run_pod(&cluster, &mut agent, &pod));
    wait_until("all to be available", || {
        status()["status"]["numberAvailable"] == NODES
    });
    assert_eq!(names().intersection(&old_pods).count(), NODES - 1);
    helm("uninstall trial", &json!({})).success();
    assert_eq!(
        cluster.api.list("/api/v1/namespaces/trial/configmaps"),
        [Value::Null; 0]
    );
}
