//! `nodevigil drift`, on the mirrors of real kubeadm manifests.

use crate::support::{Cluster, Node, Outcome, Value, json, kubeadm, unique};

struct ControlPlane {
    nodes: Vec<(Node, [String; 4])>,
    selector: String,
}

impl ControlPlane {
    /// One address is the start of another, and one node advertises an address that its Node lacks.
    fn of_three() -> Self {
        let (pool, mut members) = (unique("pool"), Vec::new());
        let nodes = ["10.0.0.1", "10.0.0.10", "192.168.7.3"].map(|address| {
            let node = Node::new();
            node.label("pool", &pool);
            let listed = address.replace("192.168", "172.16");
            node.patch_status(&json!({"addresses": [{"type": "InternalIP", "address": listed}]}));
            let mut manifests = kubeadm::manifests(&node.name, address);
            members.push(format!("{}=https://{address}:2380", node.name));
            // As `kubeadm join` writes it.
            if let [.., _, own] = &members[..] {
                let joined = format!(
                    "{}\n    - --initial-cluster-state=existing",
                    members.join(",")
                );
                manifests[0] = manifests[0].replace(own, &joined);
            }
            for manifest in &manifests {
                kubeadm::mirror(&node, manifest);
            }
            (node, manifests)
        });
        Self {
            nodes: nodes.into(),
            selector: format!("--selector=pool={pool}"),
        }
    }

    fn drift(&self, flags: &[&str]) -> Outcome {
        self.nodes[0]
            .0
            .cluster
            .nodevigil(&[&["drift", &self.selector], flags].concat())
    }
}

#[test]
fn equal_kubeadm_nodes_have_no_drift_and_each_difference_names_the_odd_node() {
    let plane = ControlPlane::of_three();
    assert_eq!(
        plane.drift(&[]).success(),
        "0 differences in 4 static pods on 3 nodes\n"
    );

    let (odd, [etcd, api_server, ..]) = &plane.nodes[1];
    kubeadm::mirror(
        odd,
        &etcd.replace("--snapshot-count=10000", "--snapshot-count=500"),
    );
    kubeadm::mirror(odd, &api_server.replace(":v1.34.3", ":v1.34.4"));
    let scheduler = format!(
        "/api/v1/namespaces/kube-system/pods/kube-scheduler-{}?gracePeriodSeconds=0",
        odd.name
    );
    odd.cluster.api.delete(&scheduler);
    let found = plane.drift(&["--output=json"]);
    let lines: Vec<Value> = found
        .stdout
        .lines()
        .map(|it| serde_json::from_str(it).unwrap())
        .collect();
    let fields: Vec<_> = lines.iter().map(|it| it["field"].clone()).collect();
    let expected = [
        "spec.containers[etcd].command[--snapshot-count]",
        "spec.containers[kube-apiserver].image",
        "(pod)",
    ];
    assert_eq!((found.code, json!(fields)), (Some(1), json!(expected)));
    assert_eq!(
        lines[0]["groups"][1],
        json!({"nodes": [odd.name], "value": "500", "odd": true})
    );
    assert_eq!(lines[0]["groups"][0]["odd"], false);
    assert!(plane.drift(&[]).stdout.contains("--snapshot-count"));

    plane
        .drift(&[
            "--ignore",
            "--snapshot-count",
            "--ignore=spec.containers.image,kube-scheduler",
        ])
        .success();
    assert_eq!(
        plane.drift(&["--ignore=snapshot-count,image"]).code,
        Some(1)
    );
}

#[test]
fn a_selector_that_is_wrong_or_matches_nothing_is_an_error() {
    for (selector, cause) in [
        ("no=such", "no Node matches"),
        ("a b", "must be followed by"),
    ] {
        let outcome = Cluster::shared().nodevigil(&["drift", "-l", selector]);
        assert!(
            outcome.code == Some(2) && outcome.stderr.contains(cause),
            "{outcome:?}"
        );
    }
}
