//! NodeReadinessRule objects as gates, under the chart's RBAC and policy for that feature.

use std::{
    fs,
    sync::{Arc, LazyLock},
};

use super::wait_for_words;
use crate::support::{
    Agent, Cluster, MERGE_PATCH, Node, Value, items, json, program, repo, run, temp_dir, text,
    unique, wait_for, wait_until,
};

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const CRD: &str = "nodereadinessrules.readiness.node.x-k8s.io";
const RULES: &str = "/apis/readiness.node.x-k8s.io/v1alpha1/nodereadinessrules";
const ENABLED: &str = "nodeReadinessRules: {enabled: true}";

fn cluster_without_crd() -> Arc<Cluster> {
    let mut helm = program("helm");
    helm.args([
        "template",
        "nodevigil",
        "--namespace=nodevigil",
        "--set=createNamespace=true",
    ]);
    helm.arg("--set=config.nodeReadinessRules.enabled=true")
        .arg(repo("charts/nodevigil"));
    let folder = temp_dir();
    let manifest = folder.path().join("manifest.yaml");
    fs::write(&manifest, run(&mut helm, "").success()).unwrap();
    Cluster::installing(&manifest)
}

/// It has no schema, so that it takes malformed rules too.
fn install_crd(cluster: &Cluster) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": "v1alpha1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let names = json!({"kind": "NodeReadinessRule", "plural": "nodereadinessrules"});
    let spec = json!({"group": "readiness.node.x-k8s.io", "scope": "Cluster", "names": names, "versions": [version]});
    cluster
        .api
        .create(CRDS, &json!({"metadata": {"name": CRD}, "spec": spec}));
    wait_until("the rules to be served", || {
        cluster.api.request("GET", RULES, &Value::Null).is_ok()
    });
}

fn shared_cluster() -> Arc<Cluster> {
    static SHARED: LazyLock<Arc<Cluster>> = LazyLock::new(|| {
        let cluster = cluster_without_crd();
        install_crd(&cluster);
        cluster
    });
    Arc::clone(&SHARED)
}

/// A rule for one node, which wants its condition `Signal` to be True.
struct Rule {
    cluster: Arc<Cluster>,
    name: String,
    key: String,
    object: Value,
}

impl Rule {
    fn new(node: &Node, mode: &str) -> Self {
        let name = unique("rule");
        let key = format!("readiness.k8s.io/{name}");
        node.label("name", &node.name);
        let spec = json!({
            "conditions": [{"type": "Signal", "requiredStatus": "True"}],
            "enforcementMode": mode,
            "taint": {"key": key, "effect": "NoSchedule"},
            "nodeSelector": {"matchLabels": {"name": node.name}},
        });
        let object = json!({"apiVersion": "readiness.node.x-k8s.io/v1alpha1", "kind": "NodeReadinessRule", "metadata": {"name": name}, "spec": spec});
        Self {
            cluster: node.cluster.clone(),
            name,
            key,
            object,
        }
    }

    fn with(mut self, field: &str, value: Value) -> Self {
        self.object["spec"][field] = value;
        self
    }

    fn create(mut self) -> Self {
        self.object = self.cluster.api.create(RULES, &self.object);
        self
    }

    fn path(&self) -> String {
        format!("{RULES}/{}", self.name)
    }

    fn condition(&self) -> String {
        format!("GateRule{}Closed", self.name.trim_start_matches("rule-"))
    }

    fn completion(&self) -> String {
        format!(
            "readiness.k8s.io/bootstrap-completed-{}",
            text(&self.object["metadata"]["uid"])
        )
    }
}

fn started(cluster: &Arc<Cluster>) -> (Node, Agent) {
    let node = Node::in_cluster(cluster);
    let agent = Agent::new(&node, ENABLED).started();
    (node, agent)
}

/// Returns once the agent has decided on all that has happened so far.
fn catch_up(node: &Node) {
    let rule = Rule::new(node, "continuous")
        .with(
            "conditions",
            json!([{"type": "Never", "requiredStatus": "True"}]),
        )
        .create();
    node.wait_for_taint(&rule.key);
    node.cluster.api.delete(&rule.path());
    node.wait_for_no_taint(&rule.key);
}

#[test]
fn a_continuous_rule_taints_on_anything_but_its_status() {
    let (node, _agent) = started(&shared_cluster());
    let rule = Rule::new(&node, "continuous").create();
    node.wait_for_taint(&rule.key);
    wait_for_words(&node, &rule.condition(), "no one writes it");
    for status in ["Unknown", "False"] {
        node.set_condition("Signal", "True");
        node.wait_for_no_taint(&rule.key);
        node.set_condition("Signal", status);
        node.wait_for_taint(&rule.key);
    }
    assert_eq!(node.annotation(&rule.completion()), None);
}

#[test]
fn a_bootstrap_rule_marks_completion_in_the_write_that_removes_its_taint_and_then_stops() {
    let (node, mut agent) = started(&shared_cluster());
    let rule = Rule::new(&node, "bootstrap-only").create();
    node.wait_for_taint(&rule.key);
    let mut versions = node.watch();
    node.set_condition("Signal", "True");
    let mut was_tainted = false;
    let opened = versions.find(|it| {
        let is_tainted = super::has_taint_in(it, &rule.key);
        assert!(!is_tainted || it["metadata"]["annotations"][rule.completion()].is_null());
        std::mem::replace(&mut was_tainted, is_tainted) && !is_tainted
    });
    assert_eq!(
        opened.unwrap()["metadata"]["annotations"][rule.completion()],
        json!({"rule-name": rule.name}).to_string()
    );

    node.set_condition("Signal", "False");
    agent.restart();
    catch_up(&node);
    assert!(!node.has_taint(&rule.key));
    node.set_condition("Signal", "True");
    node.taint(&rule.key);
    wait_for_words(&node, &rule.condition(), "left to whoever added it");
    assert!(node.has_taint(&rule.key));
}

#[test]
fn a_bootstrap_rule_that_is_met_at_once_is_marked_alone_and_an_older_mark_counts() {
    let (node, _agent) = started(&shared_cluster());
    let old = Rule::new(&node, "bootstrap-only");
    node.annotate(
        &format!("readiness.k8s.io/bootstrap-completed-{}", old.name),
        "true",
    );
    let old = old.create();
    let conditions =
        json!([{"type": "Broken", "requiredStatus": "False", "defaultStatus": "False"}]);
    let met = Rule::new(&node, "bootstrap-only")
        .with("conditions", conditions)
        .create();
    wait_for("the annotation", || node.annotation(&met.completion()));
    catch_up(&node);
    assert_eq!(
        (node.taints(), node.annotation(&old.completion())),
        (vec![], None)
    );
}

#[test]
fn any_of_is_met_by_one_condition() {
    let (node, _agent) = started(&shared_cluster());
    let conditions =
        json!([{"type": "A", "requiredStatus": "True"}, {"type": "B", "requiredStatus": "True"}]);
    let all = Rule::new(&node, "continuous")
        .with("conditions", conditions.clone())
        .create();
    let any = Rule::new(&node, "continuous")
        .with("conditions", conditions)
        .with("conditionPolicy", json!("anyOf"))
        .create();
    node.wait_for_taint(&all.key);
    node.wait_for_taint(&any.key);
    node.set_condition("B", "True");
    node.wait_for_no_taint(&any.key);
    assert!(node.has_taint(&all.key));
}

#[test]
fn a_dry_run_moves_no_taint_and_marks_nothing_until_it_is_turned_off() {
    let (node, _agent) = started(&shared_cluster());
    let rule = Rule::new(&node, "bootstrap-only")
        .with("dryRun", json!(true))
        .create();
    wait_for_words(&node, &rule.condition(), "dry run: waiting");
    assert!(!node.has_taint(&rule.key));
    node.taint(&rule.key);
    node.set_condition("Signal", "True");
    catch_up(&node);
    assert!(node.has_taint(&rule.key) && node.annotation(&rule.completion()).is_none());
    (node.cluster.api)
        .request(
            MERGE_PATCH,
            &rule.path(),
            &json!({"spec": {"dryRun": false}}),
        )
        .text();
    node.wait_for_no_taint(&rule.key);
}

#[test]
fn deleting_a_rule_removes_its_taint_whoever_added_it() {
    let (node, _agent) = started(&shared_cluster());
    for finalizers in [json!([]), json!(["readiness.node.x-k8s.io/cleanup-taints"])] {
        let mut rule = Rule::new(&node, "bootstrap-only");
        rule.object["metadata"]["finalizers"] = finalizers;
        node.taint(&rule.key);
        let rule = rule.create();
        wait_for_words(&node, &rule.condition(), "Waiting");
        node.cluster.api.delete(&rule.path());
        node.wait_for_no_taint(&rule.key);
        catch_up(&node);
        assert!(!node.has_taint(&rule.key) && node.annotation(&rule.completion()).is_none());
    }
}

#[test]
fn no_execute_is_added_as_no_schedule_and_removed_as_either() {
    let (node, _agent) = started(&shared_cluster());
    let mut rule = Rule::new(&node, "continuous");
    rule.object["spec"]["taint"] =
        json!({"key": rule.key, "effect": "NoExecute", "value": "pending"});
    let rule = rule.create();
    node.wait_for_taint(&rule.key);
    assert_eq!(
        node.read()["spec"]["taints"],
        json!([{"key": rule.key, "effect": "NoSchedule", "value": "pending"}])
    );
    node.edit_taints(|taints| taints.push(json!({"key": rule.key, "effect": "NoExecute"})));
    node.set_condition("Signal", "True");
    node.wait_for_no_taint(&rule.key);
}

#[test]
fn two_rules_on_one_taint_keep_it_until_both_are_met() {
    let (node, _agent) = started(&shared_cluster());
    let first = Rule::new(&node, "continuous").create();
    let conditions = json!([{"type": "Other", "requiredStatus": "True"}]);
    let second = Rule::new(&node, "continuous").with("conditions", conditions);
    let second = second
        .with("taint", first.object["spec"]["taint"].clone())
        .create();
    wait_for_words(&node, &second.condition(), "Waiting");
    node.set_condition("Signal", "True");
    wait_for_words(&node, &first.condition(), "it has the same taint");
    assert!(node.has_taint(&first.key) && node.events("GateOpened").is_empty());
    node.set_condition("Other", "True");
    node.wait_for_no_taint(&first.key);
}

#[test]
fn a_late_crd_is_not_polled_for_a_bad_rule_refuses_itself_alone_and_the_crd_may_go() {
    let cluster = cluster_without_crd();
    let (node, agent) = started(&cluster);
    let asked = |resource: &str| -> Vec<_> {
        let requests = node.agent_requests().into_iter();
        requests
            .filter(|it| it["objectRef"]["resource"] == resource)
            .map(|it| text(&it["verb"]).to_owned())
            .collect()
    };
    wait_until("the watch", || {
        asked("customresourcedefinitions") == ["list", "watch"]
    });
    assert_eq!(asked("nodereadinessrules").len(), 0);

    install_crd(&cluster);
    let bad = [
        (
            "taint",
            json!({"key": "example.com/other", "effect": "NoSchedule"}),
            "is no name under readiness.k8s.io/",
        ),
        (
            "nodeSelector",
            json!({"matchExpressions": [{"key": "a", "operator": "Like"}]}),
            "the operator must be",
        ),
        ("nodeSelector", Value::Null, "spec: "),
        ("conditions", json!([]), "1 to 32 conditions"),
        (
            "conditions",
            json!([{"type": "A", "requiredStatus": "yes"}]),
            "is not True, False or Unknown",
        ),
    ];
    for (field, value, _) in &bad {
        Rule::new(&node, "continuous")
            .with(field, value.clone())
            .create();
    }
    let good = Rule::new(&node, "continuous")
        .with("nodeSelector", json!({}))
        .create();
    node.wait_for_taint(&good.key);
    wait_until("an event for each", || {
        node.events("ReadinessRuleRefused").len() == bad.len()
    });
    let told = Value::from(node.events("ReadinessRuleRefused")).to_string();
    assert!(bad.iter().all(|(.., cause)| told.contains(cause)), "{told}");
    assert_eq!(node.taints(), [&*good.key]);

    for round in 0..5 {
        let status = json!({"status": {"round": round}});
        (cluster.api)
            .request(MERGE_PATCH, &format!("{}/status", good.path()), &status)
            .text();
    }
    catch_up(&node);
    let verbs = asked("nodereadinessrules");
    assert_eq!(
        verbs.iter().filter(|verb| *verb == "get").count(),
        bad.len() + 2,
        "{verbs:?}"
    );
    assert!(
        verbs
            .iter()
            .all(|verb| ["get", "list", "watch"].contains(&&**verb))
    );

    cluster.api.delete(&format!("{CRDS}/{CRD}"));
    node.wait_for_no_taint(&good.key);
    wait_until("its condition and slot to go", || {
        node.condition(&good.condition()).is_null()
            && node.annotation("nodevigil.io/slots").is_none()
    });
    wait_until("the CRD to go", || cluster.api.list(CRDS).is_empty());
    install_crd(&cluster);
    catch_up(&node);
    assert_eq!(
        agent.metric(r#"nodevigil_api_requests_total{code="403"}"#),
        None
    );
}

#[test]
fn a_restart_that_cannot_read_the_rules_moves_no_taint_condition_or_slot() {
    let cluster = cluster_without_crd();
    install_crd(&cluster);
    let (node, mut agent) = started(&cluster);
    let rule = Rule::new(&node, "continuous").create();
    node.wait_for_event("GateClosed");
    let closed = node.wait_for_condition(&rule.condition(), "True");
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/nodevigil";
    let rights = items(&cluster.api.get(role)["rules"]);
    let fewer: Vec<_> = rights
        .iter()
        .filter(|it| it["resources"][0] != "nodereadinessrules")
        .collect();

    agent.stop();
    cluster.api.patch(role, &json!({"rules": fewer}));
    cluster.stop();
    fs::remove_dir_all(agent.file("state")).unwrap();
    agent.start();
    cluster.start();
    wait_until("the refusal", || {
        Value::from(node.events("RequestRefused"))
            .to_string()
            .contains("watch the NodeReadinessRules")
    });
    agent.hang_containerd();
    node.wait_for_condition("KernelDeadlock", "True");
    assert_eq!(
        node.condition(&rule.condition())["lastTransitionTime"],
        closed["lastTransitionTime"]
    );
    assert_eq!(
        (node.taints(), node.annotation("nodevigil.io/slots")),
        (vec![rule.key.clone()], Some(rule.name.clone()))
    );

    cluster.api.patch(role, &json!({"rules": rights}));
    agent.wait_for_metric("nodevigil_gate_open", 0);
    assert_eq!(
        (
            node.events("GateOpened").len(),
            node.events("GateClosed").len()
        ),
        (0, 1)
    );
}

#[test]
fn a_percentage_caps_a_rule_and_only_a_node_that_wants_a_slot_counts() {
    let cluster = cluster_without_crd();
    install_crd(&cluster);
    let nodes: Vec<_> = (0..11).map(|_| Node::in_cluster(&cluster)).collect();
    nodes[3].set_condition("Signal", "True");
    let agents: Vec<_> = nodes[..4]
        .iter()
        .map(|node| Agent::new(node, ENABLED).started())
        .collect();
    let rule = Rule::new(&nodes[0], "continuous")
        .with("nodeSelector", json!({}))
        .create();
    let tainted = || {
        nodes
            .iter()
            .filter(|node| node.has_taint(&rule.key))
            .count()
    };
    let waiting = || {
        agents
            .iter()
            .filter(|it| it.metric("nodevigil_gate_out_of_slots") == Some(1.0))
            .count()
    };
    wait_until("a tenth of 11 nodes, rounded up", || {
        (tainted(), waiting()) == (2, 1)
    });

    let lists = |node: &Node| -> Vec<_> {
        let uris = node
            .agent_requests()
            .into_iter()
            .map(|it| text(&it["requestURI"]).to_owned());
        uris.filter(|uri| uri.starts_with("/api/v1/nodes?") && !uri.contains("Selector="))
            .collect()
    };
    assert!(
        lists(&nodes[0])
            .iter()
            .all(|uri| uri == "/api/v1/nodes?limit=1")
            && !lists(&nodes[0]).is_empty()
    );
    assert_eq!(lists(&nodes[3]).len(), 0);
    for _ in 0..10 {
        Node::in_cluster(&cluster);
    }
    wait_until("the cap to grow with the cluster", || tainted() == 3);
}

#[test]
fn the_policy_allows_these_taints_and_marks_only_with_the_feature_on() {
    let (taint, mark) = (
        json!({"key": "readiness.k8s.io/any", "effect": "NoSchedule"}),
        "readiness.k8s.io/bootstrap-completed-1",
    );
    for (cluster, status) in [(Cluster::shared(), 403), (shared_cluster(), 200)] {
        let node = Node::in_cluster(&cluster);
        let api = cluster.api.with_token(&node.agent_token());
        let patch = |patch: Value| api.request(MERGE_PATCH, &node.path(), &patch).status;
        assert_eq!(patch(json!({"spec": {"taints": [taint]}})), status);
        assert_eq!(
            patch(json!({"metadata": {"annotations": {mark: "{}"}}})),
            status
        );
        node.annotate(mark, "{}");
        assert_eq!(
            patch(json!({"metadata": {"annotations": {mark: null}}})),
            403
        );
        assert_eq!(api.request("GET", RULES, &Value::Null).status, status);
        assert_eq!(
            api.request("POST", RULES, &Rule::new(&node, "continuous").object)
                .status,
            403
        );
        assert_eq!(api.request("GET", CRDS, &Value::Null).status, 403);
    }
}
