//! A Node object with no kubelet behind it, as an administrator sees and changes it.

use std::sync::{Arc, OnceLock};

use super::{Cluster, Pod, Value, items, json, text, unique, wait_for, wait_until};

pub struct Node {
    pub name: String,
    pub cluster: Arc<Cluster>,
    agent_pod: OnceLock<Pod>,
}

impl Node {
    /// A new Node in the shared cluster.
    pub fn new() -> Self {
        Self::in_cluster(&Cluster::shared())
    }

    pub fn in_cluster(cluster: &Arc<Cluster>) -> Self {
        let node = Self::unregistered(cluster, &unique("node"));
        node.create();
        node
    }

    /// A Node that the API server does not have until `create`.
    pub fn unregistered(cluster: &Arc<Cluster>, name: &str) -> Self {
        Self {
            name: name.to_owned(),
            cluster: Arc::clone(cluster),
            agent_pod: OnceLock::new(),
        }
    }

    pub fn create(&self) {
        let metadata = json!({"name": self.name, "labels": {"kubernetes.io/os": "linux"}});
        (self.cluster.api).create("/api/v1/nodes", &json!({"metadata": metadata}));
    }

    pub fn delete(&self) {
        self.cluster.api.delete(&self.path());
    }

    pub fn path(&self) -> String {
        format!("/api/v1/nodes/{}", self.name)
    }

    pub fn read(&self) -> Value {
        self.cluster.api.get(&self.path())
    }

    /// The Node as it is now, then after each change.
    pub fn watch(&self) -> impl Iterator<Item = Value> + use<> {
        let name = &self.name;
        let query = format!("watch=1&resourceVersion=0&fieldSelector=metadata.name={name}");
        self.cluster.api.watch(&format!("/api/v1/nodes?{query}"))
    }

    pub fn describe(&self) -> String {
        self.cluster.kubectl(&["describe", "node", &self.name])
    }

    pub fn patch(&self, patch: &Value) {
        self.cluster.api.patch(&self.path(), patch);
    }

    pub fn patch_status(&self, status: &Value) {
        let path = format!("{}/status", self.path());
        self.cluster.api.patch(&path, &json!({"status": status}));
    }

    pub fn label(&self, key: &str, value: &str) {
        self.patch(&json!({"metadata": {"labels": {key: value}}}));
    }

    pub fn annotate(&self, key: &str, value: &str) {
        self.patch(&json!({"metadata": {"annotations": {key: value}}}));
    }

    pub fn annotation(&self, key: &str) -> Option<String> {
        (self.read()["metadata"]["annotations"][key].as_str()).map(String::from)
    }

    /// Adds a `NoSchedule` taint.
    pub fn taint(&self, key: &str) {
        self.edit_taints(|taints| taints.push(json!({"key": key, "effect": "NoSchedule"})));
    }

    pub fn untaint(&self, key: &str) {
        self.edit_taints(|taints| taints.retain(|taint| taint["key"] != key));
    }

    /// Changes the taints without undoing another writer's change.
    pub fn edit_taints(&self, edit: impl Fn(&mut Vec<Value>)) {
        wait_until("a write with no conflict", || {
            let mut node = self.read();
            let mut taints = items(&node["spec"]["taints"]);
            edit(&mut taints);
            node["spec"]["taints"] = taints.into();
            let reply = self.cluster.api.request("PUT", &self.path(), &node);
            assert!(matches!(reply.status, 200 | 409), "{reply:?}");
            reply.is_ok()
        });
    }

    /// The keys of the taints, in the Node's order.
    pub fn taints(&self) -> Vec<String> {
        let taints = items(&self.read()["spec"]["taints"]);
        (taints.iter().map(|taint| text(&taint["key"]).to_owned())).collect()
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints().iter().any(|taint| taint == key)
    }

    #[track_caller]
    pub fn wait_for_taint(&self, key: &str) {
        wait_until(&format!("the taint {key}"), || self.has_taint(key));
    }

    #[track_caller]
    pub fn wait_for_no_taint(&self, key: &str) {
        wait_until(&format!("the taint {key} to go"), || !self.has_taint(key));
    }

    /// Writes a condition, as another program would.
    pub fn set_condition(&self, kind: &str, status: &str) {
        let condition = json!({"type": kind, "status": status, "reason": "SetByTest"});
        self.patch_status(&json!({"conditions": [condition]}));
    }

    /// Null if the Node has no such condition.
    pub fn condition(&self, kind: &str) -> Value {
        Self::condition_in(&self.read(), kind)
    }

    pub fn condition_in(node: &Value, kind: &str) -> Value {
        let mut conditions = items(&node["status"]["conditions"]).into_iter();
        (conditions.find(|condition| condition["type"] == kind)).unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_condition(&self, kind: &str, status: &str) -> Value {
        wait_for(&format!("{kind}={status}"), || {
            Some(self.condition(kind)).filter(|condition| condition["status"] == status)
        })
    }

    pub fn events(&self, reason: &str) -> Vec<Value> {
        events(&self.cluster, "Node", &self.name, reason)
    }

    #[track_caller]
    pub fn wait_for_event(&self, reason: &str) -> Value {
        wait_for(&format!("the event {reason}"), || self.events(reason).pop())
    }

    /// A pod for this Node, to be shaped and then `create`d. Its name is `NAME-NODE`.
    pub fn pod(&self, name: &str) -> Pod {
        Pod::new(self, name)
    }

    /// The pod that [`super::NETWORK_GATE`] waits for, to be `create`d.
    pub fn cni_pod(&self) -> Pod {
        self.pod("cni")
            .namespace("kube-system")
            .label("k8s-app", "cni")
    }

    /// The pod that the agent's tokens are bound to. The agent sees it among its node's pods.
    pub fn agent_pod(&self) -> &Pod {
        self.agent_pod.get_or_init(|| {
            let mut pod = self.pod("nodevigil").namespace("nodevigil");
            pod.object["spec"]["serviceAccountName"] = "nodevigil".into();
            pod.owner("DaemonSet", "nodevigil").create()
        })
    }

    /// A new token such as the kubelet would mount into the agent's pod.
    pub fn agent_token(&self) -> String {
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "name": self.agent_pod().name()});
        self.cluster.service_account_token(&pod)
    }

    /// What this Node's agent has asked of the API server, as entries of the audit log.
    pub fn agent_requests(&self) -> Vec<Value> {
        self.cluster.requests_from(Some(&self.name))
    }
}

pub(super) fn events(cluster: &Cluster, kind: &str, name: &str, reason: &str) -> Vec<Value> {
    let selector = format!("involvedObject.kind={kind},involvedObject.name={name},reason={reason}");
    (cluster.api).list(&format!("/api/v1/events?fieldSelector={selector}"))
}
