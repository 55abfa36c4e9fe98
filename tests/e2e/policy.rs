//! What the shipped RBAC and admission policy let an agent do, shown with pod-bound tokens.

use std::{fs, sync::Arc};

use crate::support::{
    Api, Cluster, JSON_PATCH, MERGE_PATCH, Node, Reply, STRATEGIC_PATCH, Value, items, json,
    program, repo, run, temp_dir, wait_until,
};

const BOTH: [&str; 2] = ["", "/status"];

/// A Node, and the API as its agent sees it.
struct Own {
    node: Node,
    api: Api,
}

impl Own {
    fn new() -> Self {
        Self::in_cluster(&Cluster::shared())
    }

    fn in_cluster(cluster: &Arc<Cluster>) -> Self {
        let node = Node::in_cluster(cluster);
        let api = node.cluster.api.with_token(&node.agent_token());
        Self { node, api }
    }

    fn patch(&self, subresource: &str, body: &Value) -> Reply {
        let path = format!("{}{subresource}", self.node.path());
        self.api.request(STRATEGIC_PATCH, &path, body)
    }

    fn set_taints(&self, taints: &[&Value]) -> Reply {
        let patch = json!([{"op": "add", "path": "/spec/taints", "value": taints}]);
        self.api.request(JSON_PATCH, &self.node.path(), &patch)
    }

    fn annotate(&self, subresource: &str, key: &str, value: Option<&str>) -> Reply {
        self.patch(
            subresource,
            &json!({"metadata": {"annotations": {key: value}}}),
        )
    }
}

fn taint(key: &str, effect: &str) -> Value {
    json!({"key": key, "effect": effect})
}

fn conditions(condition: &Value) -> Value {
    json!({"status": {"conditions": [condition]}})
}

#[track_caller]
fn assert_refused(reply: &Reply, why: &str) {
    assert!(reply.status == 403 && reply.body.contains(why), "{reply:?}");
}

#[test]
fn an_agent_writes_and_retires_conditions_beside_the_kubelets() {
    let own = Own::new();
    own.node.set_condition("Ready", "True");
    own.node.set_condition("DiskPressure", "False");
    own.node.patch_status(&json!({
        "capacity": {"cpu": "2", "memory": "8Gi"},
        "addresses": [{"type": "InternalIP", "address": "192.0.2.1"}],
    }));
    let raise = conditions(&json!({"type": "KernelDeadlock", "status": "True"}));
    own.patch("/status", &raise).text();
    assert_eq!(own.node.condition("KernelDeadlock")["status"], "True");
    let retire = conditions(&json!({"type": "KernelDeadlock", "$patch": "delete"}));
    own.patch("/status", &retire).text();
    assert_eq!(own.node.condition("KernelDeadlock"), Value::Null);
    assert_eq!(own.node.condition("Ready")["status"], "True");
}

#[test]
fn an_agent_adds_and_removes_taints_beside_those_of_kubernetes() {
    let own = Own::new();
    let mut unreachable = taint("node.kubernetes.io/unreachable", "NoExecute");
    unreachable["timeAdded"] = "2026-01-01T00:00:00Z".into();
    own.node
        .edit_taints(|taints| taints.push(unreachable.clone()));
    for key in [
        "nodevigil.io/not-ready",
        "readiness.k8s.io/network",
        "startup-taint.cluster-autoscaler.kubernetes.io/gpu",
    ] {
        own.node.cluster.allow_taints(&[key]);
        own.set_taints(&[&taint(key, "NoSchedule"), &unreachable])
            .text();
        assert!(own.node.has_taint(key));
        own.set_taints(&[&unreachable]).text();
        assert!(!own.node.has_taint(key));
    }
}

#[test]
fn an_agent_removes_a_no_execute_taint_but_adds_none() {
    let own = Own::new();
    own.node
        .cluster
        .allow_taints(&["node.cilium.io/agent-not-ready"]);
    let mut evicting = taint("node.cilium.io/agent-not-ready", "NoExecute");
    assert_refused(&own.set_taints(&[&evicting]), "NoExecute");
    own.node.edit_taints(|taints| taints.push(evicting.clone()));
    // A new value would evict the pods that tolerate only the old one.
    evicting["value"] = "other".into();
    assert_refused(&own.set_taints(&[&evicting]), "NoExecute");
    own.set_taints(&[]).text();
    assert!(own.node.taints().is_empty());
}

#[test]
fn an_agent_may_not_add_or_remove_the_taints_of_kubernetes() {
    let own = Own::new();
    for key in [
        "node.kubernetes.io/not-ready",
        "node-role.kubernetes.io/control-plane",
        "node.cloudprovider.kubernetes.io/uninitialized",
    ] {
        assert_refused(&own.set_taints(&[&taint(key, "NoSchedule")]), "own taints");
        own.node.taint(key);
        assert_refused(&own.set_taints(&[]), "own taints");
        own.node.untaint(key);
    }
}

#[test]
fn another_node_and_a_token_with_no_node_are_refused() {
    let (own, other) = (Own::new(), Node::new());
    let cluster = &other.cluster;
    let unbound = (cluster.api).with_token(&cluster.service_account_token(&Value::Null));
    let body = json!({"metadata": {"annotations": {"nodevigil.io/boot-id": "1"}}});
    for subresource in BOTH {
        let path = format!("{}{subresource}", other.path());
        for api in [&own.api, &unbound] {
            assert_refused(&api.request(MERGE_PATCH, &path, &body), "only the Node");
        }
    }
}

#[test]
fn an_agent_keeps_its_rights_when_its_node_is_recreated() {
    let own = Own::new();
    own.node.delete();
    own.node.create();
    own.annotate("", "nodevigil.io/boot-id", Some("1")).text();
    assert_eq!(own.node.annotation("nodevigil.io/boot-id").unwrap(), "1");
}

#[test]
fn an_agent_may_not_change_labels_owners_or_finalizers() {
    let own = Own::new();
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": "gone", "uid": "1"});
    for metadata in [
        json!({"labels": {"pool": "gpu"}}),
        json!({"labels": {"kubernetes.io/os": null}}),
        json!({"ownerReferences": [owner]}),
        json!({"finalizers": ["example.com/hold"]}),
    ] {
        for subresource in BOTH {
            let reply = own.patch(subresource, &json!({"metadata": metadata}));
            assert_refused(&reply, "labels, owners or finalizers");
        }
    }
}

#[test]
fn an_agent_changes_only_its_own_annotations() {
    let own = Own::new();
    own.node.annotate("example.com/owner", "storage");
    for subresource in BOTH {
        for value in [Some("1"), Some("2"), None] {
            own.annotate(subresource, "nodevigil.io/boot-id", value)
                .text();
            assert_eq!(
                own.node.annotation("nodevigil.io/boot-id").as_deref(),
                value
            );
            let reply = own.annotate(subresource, "example.com/owner", value);
            assert_refused(&reply, "only annotations under");
        }
        for key in ["example.com/new", "nodevigil.io/new"] {
            assert_refused(
                &own.annotate(subresource, key, Some("")),
                "only annotations under",
            );
        }
    }
}

#[test]
fn an_agent_removes_a_request_to_clear_but_makes_none() {
    let (own, key) = (Own::new(), "nodevigil.io/clear");
    for subresource in BOTH {
        assert_refused(&own.annotate(subresource, key, Some("A")), "an operator");
        own.node.annotate(key, "A");
        assert_refused(&own.annotate(subresource, key, Some("B")), "an operator");
        own.annotate(subresource, key, None).text();
        assert_eq!(own.node.annotation(key), None);
    }
}

#[test]
fn an_agent_may_not_touch_an_override() {
    let (own, key) = (Own::new(), "nodevigil.io/override");
    assert_refused(&own.annotate("", key, Some("a=open")), "an operator");
    own.node.annotate(key, "a=closed");
    for subresource in BOTH {
        for value in [Some("a=open"), None] {
            assert_refused(&own.annotate(subresource, key, value), "an operator");
        }
        own.annotate(subresource, "nodevigil.io/boot-id", Some(subresource))
            .text();
    }
}

#[test]
fn an_agent_may_not_change_the_rest_of_spec_or_status() {
    let own = Own::new();
    for spec in [
        json!({"unschedulable": true}),
        json!({"providerID": "cloud://other"}),
        json!({"podCIDR": "10.0.0.0/24"}),
    ] {
        assert_refused(&own.patch("", &json!({"spec": spec})), "nothing in spec");
    }
    own.node.patch(&json!({"spec": {"unschedulable": true}}));
    let uncordon = json!({"spec": {"unschedulable": null}});
    assert_refused(&own.patch("", &uncordon), "nothing in spec");
    for status in [
        json!({"allocatable": {"cpu": "1000"}}),
        json!({"addresses": [{"type": "InternalIP", "address": "192.0.2.2"}]}),
    ] {
        let reply = own.patch("/status", &json!({"status": status}));
        assert_refused(&reply, "nothing in status");
    }
}

#[test]
fn an_agent_may_not_add_change_or_remove_the_kubelets_conditions() {
    let own = Own::new();
    for kind in [
        "Ready",
        "MemoryPressure",
        "DiskPressure",
        "PIDPressure",
        "NetworkUnavailable",
    ] {
        let write = conditions(&json!({"type": kind, "status": "False"}));
        let delete = conditions(&json!({"type": kind, "$patch": "delete"}));
        assert_refused(&own.patch("/status", &write), "kubelet's conditions");
        own.node.set_condition(kind, "True");
        assert_refused(&own.patch("/status", &write), "kubelet's conditions");
        assert_refused(&own.patch("/status", &delete), "kubelet's conditions");
    }
}

#[test]
fn the_service_account_has_exactly_the_rights_that_the_agent_needs() {
    let own = Own::new();
    let rights_in = |namespace: &str| {
        let path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews";
        let review = own
            .api
            .create(path, &json!({"spec": {"namespace": namespace}}));
        let mut rights: Vec<_> = items(&review["status"]["resourceRules"])
            .iter()
            .map(|rule| {
                format!("{} {}", rule["resources"], rule["verbs"]).replace(['"', '[', ']'], "")
            })
            // Every user has these.
            .filter(|right| !right.starts_with("selfsubject"))
            .collect();
        rights.sort();
        rights
    };
    let mut expected = vec![
        "csinodes list,watch",
        "events create",
        "nodes get,list,watch,patch",
        "nodes/status patch",
        "pods list,watch",
    ];
    assert_eq!(rights_in("kube-system"), expected);
    expected.insert(2, "leases get,list,create,update");
    assert_eq!(rights_in("nodevigil"), expected);
}

const NO_GATES: &str = "only the taints of the gates";

#[test]
fn an_agent_may_not_move_a_taint_that_is_no_gates_or_record_it_as_its_own() {
    let (own, key) = (Own::new(), "example.com/untrusted");
    assert_refused(&own.set_taints(&[&taint(key, "NoSchedule")]), NO_GATES);
    own.node.taint(key);
    assert_refused(&own.set_taints(&[]), NO_GATES);
    for subresource in BOTH {
        for (record, value) in [
            ("gate-taints", key),
            ("taints", "example.com/untrusted:NoSchedule"),
        ] {
            let reply = own.annotate(subresource, &format!("nodevigil.io/{record}"), Some(value));
            assert_refused(&reply, NO_GATES);
        }
    }
}

#[test]
fn a_gate_in_the_config_map_is_all_that_its_taint_needs_however_it_is_written() {
    let cluster = Cluster::private();
    let own = Own::in_cluster(&cluster);
    cluster.set_config_map(
        "gates:\r\n\
         - taint: {key: a.io/flow, effect: NoSchedule}\r\n\
         - taint:\n    key: a.io/block # not a.io/remark\n\
         - taint:\n    key:\n      'a.io/next-line'\n\
         - {\"taint\":{\"key\":\"a.io/json\"}}\n\
         - taint: {effect: NoSchedule, key: &name a.io/anchored}\n\
         # - taint: {key: a.io/comment}\n\
         - requires: [{file: /a.io/path}] # key: a.io/trailing\n",
    );
    let add = |key: &str| own.set_taints(&[&taint(key, "NoSchedule")]);
    wait_until("the new ConfigMap to count", || add("a.io/flow").is_ok());
    for key in ["a.io/block", "a.io/next-line", "a.io/json", "a.io/anchored"] {
        add(key).text();
    }
    for key in [
        "a.io/remark",
        "a.io/comment",
        "a.io/trailing",
        "a.io/path",
        "a.io/flo",
        "io/flow",
        "nodevigil.io/not-ready",
    ] {
        assert_refused(&add(key), NO_GATES);
    }
}

#[test]
fn the_charts_policy_has_its_gates_keys_and_the_keys_that_webhooks_add() {
    let values = json!({
        "createNamespace": true,
        "config": {"gates": [{"name": "a", "taint": {"key": "example.com/a"}, "requires": [{"file": "/a"}]}]},
        "admissionPolicy": {"addedByWebhooks": {"labels": ["cost-center"], "annotations": ["audited"]}},
    });
    let mut helm = program("helm");
    helm.args([
        "template",
        "nodevigil",
        "--namespace=nodevigil",
        "--values=-",
    ]);
    let folder = temp_dir();
    let manifest = folder.path().join("manifest.yaml");
    fs::write(
        &manifest,
        run(helm.arg(repo("charts/nodevigil")), values.to_string()).success(),
    )
    .unwrap();
    let own = Own::in_cluster(&Cluster::installing(&manifest));
    for key in ["example.com/a", "nodevigil.io/not-ready"] {
        own.set_taints(&[&taint(key, "NoSchedule")]).text();
    }
    assert_refused(
        &own.set_taints(&[&taint("example.com/b", "NoSchedule")]),
        NO_GATES,
    );
    let set = |kind: &str, key: &str, value: Option<&str>| {
        own.patch("", &json!({"metadata": {kind: {key: value}}}))
    };
    for (kind, key) in [("labels", "cost-center"), ("annotations", "audited")] {
        set(kind, key, Some("7")).text();
        assert_refused(&set(kind, key, None), "addedByWebhooks");
        assert_refused(&set(kind, "other", Some("7")), "addedByWebhooks");
    }
}

#[test]
fn an_agent_creates_events_only_as_its_own_node_and_on_no_other() {
    let (own, other) = (Own::new(), Node::new());
    let create = |kind: &str, name: &str, host: &str| {
        let event = json!({
            "metadata": {"generateName": "probe-"}, "reason": "Probe", "source": {"host": host},
            "involvedObject": {"kind": kind, "name": name, "namespace": "default"},
        });
        own.api
            .request("POST", "/api/v1/namespaces/default/events", &event)
    };
    let name = &own.node.name;
    create("Node", name, name).text();
    create("Pod", "web", name).text();
    for (kind, object, host) in [
        ("Node", &*other.name, name),
        ("Node", &other.name, &other.name),
        ("Pod", "web", &other.name),
        ("Deployment", "web", name),
    ] {
        assert_refused(&create(kind, object, host), "only on its own Node");
    }
}

#[test]
fn an_agent_takes_only_a_free_slot_for_its_own_node_and_frees_no_live_nodes() {
    let (own, other) = (Own::new(), Own::new());
    let leases = "/apis/coordination.k8s.io/v1/namespaces/nodevigil/leases";
    let path = format!("{leases}/nodevigil-policed-0");
    let slot = |holder: &Own| {
        json!({
            "metadata": {"name": "nodevigil-policed-0", "labels": {"nodevigil.io/gate": "policed"}},
            "spec": {"holderIdentity": holder.node.name},
        })
    };
    assert_refused(
        &own.api.request("POST", leases, &slot(&other)),
        "only to its own node",
    );
    let election =
        json!({"metadata": {"name": "leader"}, "spec": {"holderIdentity": own.node.name}});
    assert_refused(&own.api.request("POST", leases, &election), "no Lease but");
    let mut lease = other.api.create(leases, &slot(&other));
    assert_refused(
        &own.api.request("DELETE", &path, &Value::Null),
        "cannot delete",
    );
    lease["spec"]["holderIdentity"] = own.node.name.clone().into();
    assert_refused(&own.api.request("PUT", &path, &lease), "an agent may");
    lease["spec"]["holderIdentity"] = Value::Null;
    let free = || {
        own.api
            .request("PUT", &format!("{path}?dryRun=All"), &lease)
    };
    wait_until("the policy to know the holder", || {
        free().body.contains("another Node that exists")
    });
    other.node.delete();
    wait_until("a deleted Node's slot to be freed", || free().is_ok());
}
