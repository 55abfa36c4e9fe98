//! Manifests from the real kubeadm, and the mirrors that a kubelet would make of them.

use std::fs;

use super::{Agent, Node, Pod, Value, json, program, run, temp_dir, text, unique};

pub const PODS: [&str; 4] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];

/// In the order of [`PODS`].
pub fn manifests(node: &str, address: &str) -> [String; 4] {
    let folder = temp_dir();
    let config = folder.path().join("kubeadm.conf");
    let init = json!({"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "InitConfiguration",
        "localAPIEndpoint": {"advertiseAddress": address},
        "nodeRegistration": {"name": node, "criSocket": "unix:///nonexistent"}});
    let cluster = json!({"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration", "kubernetesVersion": "v1.34.3"});
    fs::write(&config, format!("{init}\n---\n{cluster}\n")).unwrap();
    for phase in [["etcd", "local"], ["control-plane", "all"]] {
        let mut kubeadm = program("kubeadm");
        kubeadm
            .args(["init", "phase"])
            .args(phase)
            .args(["--dry-run", "--config"])
            .arg(&config);
        run(kubeadm.env("KUBEADM_INIT_DRYRUN_DIR", folder.path()), "").success();
    }
    PODS.map(|name| fs::read_to_string(folder.path().join(format!("{name}.yaml"))).unwrap())
}

/// An agent that is not started, on a node whose kubelet is Ready and reads the usual folder.
pub fn agent_on(node: &Node, config: &str) -> Agent {
    node.set_condition("Ready", "True");
    let pods = "disable: [kubelet, runtime]\npods:\n  manifests: /etc/kubernetes/manifests\n";
    Agent::new(node, &format!("{pods}{config}"))
}

/// Takes the place of the last mirror of that name, and is not Ready. The API server fills its defaults in.
pub fn mirror(node: &Node, manifest: &str) -> Pod {
    let mut kubectl = node.cluster.kubectl_command();
    kubectl.args([
        "create",
        "--dry-run=client",
        "--validate=false",
        "--output=json",
        "--filename=-",
    ]);
    let parsed: Value = serde_json::from_str(&run(&mut kubectl, manifest).success()).unwrap();
    let mut pod = node.pod(text(&parsed["metadata"]["name"]));
    let name = pod.name().to_owned();
    pod.object = parsed;
    pod.object["metadata"]["name"] = name.into();
    pod.object["spec"]["nodeName"] = node.name.clone().into();
    (node.cluster.api).request(
        "DELETE",
        &format!("{}?gracePeriodSeconds=0", pod.path()),
        &Value::Null,
    );
    let hash = unique("hash");
    pod.annotation("kubernetes.io/config.mirror", &hash)
        .annotation("kubernetes.io/config.hash", &hash)
        .annotation("kubernetes.io/config.source", "file")
        .annotation(
            "kubernetes.io/config.seen",
            &jiff::Timestamp::now().to_string(),
        )
        .create()
}
