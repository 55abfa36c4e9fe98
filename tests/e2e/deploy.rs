//! The Helm chart, `daemonset.yaml`, and what ships in `dashboards/`.

use std::{fs, os::unix::fs::symlink, process::Command};

use crate::support::{
    Cluster, Outcome, Value, example_configs, items, json, nodevigil, program, repo, run, temp_dir,
    text,
};

const DASHBOARDS: [&str; 2] = ["fleet.json", "node.json"];

fn helm_template(values: &Value) -> Outcome {
    let mut helm = program("helm");
    helm.args(["template", "trial", "--namespace=default", "--values=-"]);
    run(helm.arg(repo("charts/nodevigil")), values.to_string())
}

/// The chart's objects as the API server would store them.
fn install(values: &Value) -> Vec<Value> {
    dry_run(&helm_template(values).success())
}

fn dry_run(manifest: &str) -> Vec<Value> {
    let mut kubectl = Cluster::shared().kubectl_command();
    kubectl.args([
        "create",
        "--dry-run=server",
        "--validate=strict",
        "-ojson",
        "-f-",
    ]);
    parse_objects(&run(&mut kubectl, manifest).success())
}

fn parse_objects(json: &str) -> Vec<Value> {
    let objects = serde_json::Deserializer::from_str(json).into_iter();
    objects.map(Result::unwrap).collect()
}

fn monitoring_file(name: &str) -> String {
    fs::read_to_string(repo("dashboards").join(name)).unwrap()
}

#[track_caller]
fn find<'a>(objects: &'a [Value], kind: &str, name_prefix: &str) -> &'a Value {
    let is_named = |object: &Value| text(&object["metadata"]["name"]).starts_with(name_prefix);
    let found = (objects.iter()).find(|object| object["kind"] == kind && is_named(object));
    found.unwrap_or_else(|| panic!("no {kind} {name_prefix}"))
}

fn pod_spec(objects: &[Value]) -> &Value {
    &find(objects, "DaemonSet", "trial")["spec"]["template"]["spec"]
}

#[test]
fn the_manifest_is_what_the_chart_renders() {
    let rendered = run(Command::new(repo("scripts/render-manifest")).arg("-"), "").success();
    let shipped = fs::read_to_string(repo("daemonset.yaml")).unwrap();
    assert!(rendered == shipped, "run scripts/render-manifest");
}

#[test]
fn the_api_server_admits_the_manifests_pod_with_the_image_of_this_version() {
    let api = &Cluster::shared().api;
    let daemon_set = api.get("/apis/apps/v1/namespaces/nodevigil/daemonsets/nodevigil");
    let mut pod = daemon_set["spec"]["template"].clone();
    pod["metadata"]["name"] = "trial".into();
    let pod = api.create("/api/v1/namespaces/nodevigil/pods?dryRun=All", &pod);
    let image = concat!("nodevigil:", env!("CARGO_PKG_VERSION"));
    assert_eq!(pod["spec"]["containers"][0]["image"], image);
    assert_eq!(pod["spec"]["priority"], 2_000_001_000);
}

#[test]
fn a_new_config_rolls_out_with_the_daemon_set_unless_reload_is_live() {
    let mounted = |values: Value| {
        let objects = install(&values);
        let name = &find(&objects, "ConfigMap", "trial-nodevigil-config")["metadata"]["name"];
        assert_eq!(&pod_spec(&objects)["volumes"][0]["configMap"]["name"], name);
        name.clone()
    };
    let config = json!({"disable": ["zombies"]});
    assert_ne!(mounted(json!({})), mounted(json!({"config": config})));
    assert_eq!(
        mounted(json!({"config": config, "liveReload": true})),
        "trial-nodevigil-config"
    );
}

#[test]
fn the_charts_options_reach_the_objects() {
    let (mode, script) = (
        "addonmanager.kubernetes.io/mode",
        "#!/bin/sh\necho \"é: {{ ok }}\"\n",
    );
    let objects = install(&json!({
        "shadow": true,
        "plugins": {"ntp": script},
        "apiServer": {"host": "api.example.com", "port": 6443},
        "metrics": {"address": "::"},
        "extraLabels": {mode: "Reconcile"},
    }));
    for object in &objects {
        assert_eq!(object["metadata"]["labels"][mode], "Reconcile", "{object}");
    }
    let container = &pod_spec(&objects)["containers"][0];
    for arg in ["--shadow", "--prometheus-address=::"] {
        assert!(items(&container["args"]).contains(&arg.into()), "{arg}");
    }
    for (name, value) in [("HOST", "api.example.com"), ("PORT", "6443")] {
        let variable = json!({"name": format!("KUBERNETES_SERVICE_{name}"), "value": value});
        assert!(items(&container["env"]).contains(&variable), "{variable}");
    }
    let plugins = find(&objects, "ConfigMap", "trial-nodevigil-plugins");
    assert_eq!(plugins["data"]["ntp"], script);
    let source = json!({"name": plugins["metadata"]["name"], "defaultMode": 0o555});
    let volume = json!({"name": "plugins", "configMap": source});
    assert!(items(&pod_spec(&objects)["volumes"]).contains(&volume));
}

/// The names of the gates in the chart's config, which `validate` must accept.
fn gates_with(values: &Value) -> Vec<String> {
    let objects = install(values);
    let config =
        text(&find(&objects, "ConfigMap", "trial-nodevigil-config")["data"]["config.yaml"]);
    run(
        nodevigil().args(["validate", "--config=/dev/stdin"]),
        config,
    )
    .success();
    let gates = config.split("gates:").nth(1).unwrap_or_default().lines();
    let names = gates.filter_map(|line| {
        line.strip_prefix("- name: ")
            .or(line.strip_prefix("  name: "))
    });
    names.map(str::to_owned).collect()
}

#[test]
fn the_users_gates_are_added_to_the_default_one() {
    let with = |name: &str, key: &str| json!({"config": {"gates": [{"name": name, "taint": {"key": key}, "requires": [{"file": "/up"}]}]}});
    assert_eq!(
        gates_with(&with("mesh", "example.com/mesh")),
        ["node-health", "mesh"]
    );
    assert_eq!(gates_with(&with("own", "nodevigil.io/not-ready")), ["own"]);
    assert_eq!(
        gates_with(&with("node-health", "example.com/a")),
        ["node-health"]
    );
    assert_eq!(
        gates_with(&json!({"config": {"disable": ["kubelet"]}})),
        ["node-health"]
    );
    assert!(gates_with(&json!({"nodeHealth": {"enabled": false}})).is_empty());
}

#[test]
fn the_chart_renders_as_a_dependency_and_under_names_that_are_numbers() {
    let parent = temp_dir();
    let chart = "{apiVersion: v2, name: platform, version: 1.0.0, \
                 dependencies: [{name: nodevigil, version: '*', condition: nodevigil.enabled}]}";
    fs::write(parent.path().join("Chart.yaml"), chart).unwrap();
    fs::create_dir(parent.path().join("charts")).unwrap();
    symlink(
        repo("charts/nodevigil"),
        parent.path().join("charts/nodevigil"),
    )
    .unwrap();
    let mut helm = program("helm");
    helm.args([
        "template",
        "7",
        "--namespace=2024",
        "--set=nodevigil.enabled=true",
    ]);
    let rendered = run(helm.arg(parent.path()), "").success();
    Cluster::shared().ensure_namespace("2024");
    let objects = dry_run(&rendered);
    find(&objects, "ClusterRole", "7-nodevigil");
    for object in objects {
        assert!(
            text(&object["metadata"]["name"]).contains("nodevigil"),
            "{object}"
        );
    }
}

#[test]
fn the_published_schemas_are_those_of_the_configs_keys() {
    let read =
        |path| serde_json::from_str::<Value>(&fs::read_to_string(repo(path)).unwrap()).unwrap();
    let schema = run(nodevigil().args(["validate", "--schema"]), "").success();
    let schema: Value = serde_json::from_str(&schema).unwrap();
    let chart = &read("charts/nodevigil/values.schema.json")["definitions"];
    let mut gate = schema["properties"]["gates"]["else"]["items"]["properties"].clone();
    gate["enabled"] = json!({"type": "boolean"});
    gate.as_object_mut().unwrap().remove("name");
    let is_current = read("config.schema.json") == schema
        && chart["config"]["properties"] == schema["properties"]
        && chart["requirement"] == schema["definitions"]["requirement"]
        && chart["nodeHealth"]["properties"] == gate;
    assert!(is_current, "run scripts/render-schemas");
}

#[test]
fn validate_finds_the_config_among_the_values_of_the_chart_or_of_its_parent() {
    let shipped = fs::read_to_string(repo("charts/nodevigil/values.yaml")).unwrap();
    for (values, mistake) in [
        (&*shipped, ""),
        ("# nothing is set\n", ""),
        ("shadow: true\nconfig:\n", ""),
        (
            "other: {a: 1}\nnodevigil: {config: {disable: [zombies]}}",
            "",
        ),
        (
            "shadow: true\nconfig:\n  disable: [contrack]",
            ":3: config.disable[0]: ",
        ),
        (
            "nodevigil:\n  config: {gatse: []}",
            ":2: nodevigil.config: unknown key",
        ),
        ("confg: {}", "the nearest is \"config\""),
    ] {
        let outcome = run(
            nodevigil().args(["validate", "--values=/dev/stdin"]),
            values,
        );
        assert_eq!(
            outcome.code,
            Some((!mistake.is_empty()).into()),
            "{values}: {outcome:?}"
        );
        assert!(outcome.stdout.contains(mistake), "{outcome:?}");
    }
}

#[test]
fn the_values_for_the_pod_are_added_to_what_the_agent_needs() {
    let term = json!({"key": "pool", "operator": "In", "values": ["gpu"]});
    let required = "requiredDuringSchedulingIgnoredDuringExecution";
    let digest = format!("sha256:{}", "a".repeat(64));
    let objects = install(&json!({
        "image": {"digest": digest},
        "podLabels": {"team": "nodes", "app.kubernetes.io/name": "other"},
        "podAnnotations": {"a": "b"},
        "tolerations": [{"key": "gpu", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {required: {"nodeSelectorTerms": [{"matchExpressions": [term]}]}}},
        "extraEnv": [{"name": "TZ", "value": "UTC"}],
        "extraVolumes": [{"name": "scratch", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "scratch", "mountPath": "/tmp"}],
    }));
    let (pod, last) = (pod_spec(&objects), |list: &Value| {
        items(list).pop().unwrap()
    });
    let container = &pod["containers"][0];
    assert_eq!(container["image"], format!("nodevigil@{digest}"));
    assert_eq!(
        pod["tolerations"],
        json!([{"key": "gpu", "operator": "Exists"}])
    );
    let expressions = items(
        &pod["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"][0]["matchExpressions"],
    );
    let keys: Vec<_> = expressions.iter().map(|it| text(&it["key"])).collect();
    assert_eq!(
        keys,
        [
            "pool",
            "kubernetes.io/arch",
            "eks.amazonaws.com/compute-type"
        ]
    );
    let added = [
        &container["env"],
        &container["volumeMounts"],
        &pod["volumes"],
    ]
    .map(|list| last(list)["name"].take());
    assert_eq!(added, ["TZ", "scratch", "scratch"]);
    let labels = &find(&objects, "DaemonSet", "trial")["spec"]["template"]["metadata"]["labels"];
    assert!(
        labels["team"] == "nodes" && labels["app.kubernetes.io/name"] == "nodevigil",
        "{labels}"
    );
}

#[test]
fn gke_gets_its_quota_and_openshift_its_binding() {
    let scc = "system:openshift:scc:privileged";
    let plain = install(&json!({}));
    let scope =
        &find(&plain, "ResourceQuota", "trial")["spec"]["scopeSelector"]["matchExpressions"][0];
    assert_eq!(
        scope["values"],
        json!([pod_spec(&plain)["priorityClassName"]])
    );
    assert!(!json!(plain).to_string().contains(scc));
    let asked = install(&json!({"openshift": {"enabled": true}}));
    assert_eq!(
        find(&asked, "RoleBinding", "trial-nodevigil-scc")["roleRef"]["name"],
        scc
    );
    let mut helm = program("helm");
    helm.args(["template", "--api-versions=security.openshift.io/v1"]);
    assert!(
        run(helm.arg(repo("charts/nodevigil")), "")
            .success()
            .contains(scc)
    );
}

#[test]
fn with_no_privilege_the_kernels_log_comes_from_the_journal_and_only_the_state_is_writable() {
    let objects = install(&json!({"privileged": false}));
    let container = &pod_spec(&objects)["containers"][0];
    let context = &container["securityContext"];
    assert!(
        context["privileged"] == false && context["capabilities"] == json!({"drop": ["ALL"]}),
        "{context}"
    );
    for mount in items(&container["volumeMounts"]) {
        assert!(
            mount["name"] != "kmsg" && (mount["readOnly"] == true) != (mount["name"] == "state"),
            "{mount}"
        );
    }
    let config = &find(&objects, "ConfigMap", "trial-nodevigil-config")["data"]["config.yaml"];
    assert!(
        text(config).contains("kernelLog:\n  journal: true"),
        "{config}"
    );
}

#[test]
fn the_chart_takes_a_fleets_policy_and_refuses_a_pool_that_blinds_the_default_gate() {
    let with_pool = |disabled: &str| {
        json!({"config": {
            "pools": [{"name": "db", "nodeSelector": "pool=db", "disable": [disabled], "checks": {"units": {"critical": ["a.service"]}}}],
            "promote": [{"reason": "SoftLockup", "count": 3, "within": "1h", "condition": "KernelUnstable"}],
            "silences": [{"reason": "NvmeTimeout", "until": "2099-02-01T00:00:00Z"}],
            "nodeReadinessRules": {"enabled": true, "maxNodes": "5%"},
        }})
    };
    let objects = install(&with_pool("zombies"));
    let config = text(&find(&objects, "ConfigMap", "trial")["data"]["config.yaml"]);
    run(
        nodevigil().args(["validate", "--config=/dev/stdin"]),
        config,
    )
    .success();
    assert!(
        helm_template(&with_pool("kubelet"))
            .stderr
            .contains("the pool db disables kubelet")
    );
}

#[test]
fn a_base_url_makes_each_runbook_a_link() {
    let values =
        json!({"prometheusRule": {"enabled": true, "runbookBaseUrl": "https://git.example/n/"}});
    let rendered = helm_template(&values).success();
    let links = rendered.matches("runbook_url: https://git.example/n/docs/alerts.md#nodevigil");
    assert_eq!(links.count(), rendered.matches("- alert: ").count());
    let plain = helm_template(&json!({"prometheusRule": {"enabled": true}})).success();
    assert!(!plain.contains("runbook_url"));
}

#[test]
fn by_the_configs_schema_helm_takes_every_key_and_example_and_names_a_mistake() {
    let check = |config: &str| {
        let mut helm = program("helm");
        helm.args(["template", "--values=-"])
            .arg(repo("charts/nodevigil"));
        run(
            &mut helm,
            format!("config:\n  {}", config.replace('\n', "\n  ")),
        )
    };
    let examples = example_configs().into_iter();
    for file in examples.chain([repo("tests/data/released/4668e2e/every-key.yaml")]) {
        check(&fs::read_to_string(file).unwrap()).success();
    }
    for (config, named) in [
        ("checks: {stuckPods: {treshold: 1m}}", "treshold"),
        ("checks: {pids: {interval: 10}}", "interval"),
        (
            "gates: [{name: a, taint: {key: a}, requires: [anyOf: [pod: {selector: a}]]}]",
            "namespace",
        ),
    ] {
        let outcome = check(config);
        assert!(
            outcome.code == Some(1) && outcome.stderr.contains(named),
            "{outcome:?}"
        );
    }
}

#[test]
fn the_schema_names_a_mistaken_value() {
    for (values, named) in [
        (json!({"shadwo": true}), "shadwo"),
        (json!({"nodeHealth": {"timeout": {"afetr": "5m"}}}), "afetr"),
        (json!({"metrics": {"port": 70000}}), "port"),
        (json!({"apiServer": {"host": "https://api"}}), "host"),
    ] {
        let outcome = helm_template(&values);
        assert!(
            outcome.code == Some(1) && outcome.stderr.contains(named),
            "{outcome:?}"
        );
    }
}

#[test]
fn the_chart_ships_the_dashboards_and_the_alerts_unchanged() {
    let objects = install(&json!({"dashboards": {"enabled": true}}));
    let dashboards = find(&objects, "ConfigMap", "trial-nodevigil-dashboards");
    assert_eq!(dashboards["metadata"]["labels"]["grafana_dashboard"], "1");
    for name in DASHBOARDS {
        let shipped = &dashboards["data"][format!("nodevigil-{name}")];
        assert_eq!(text(shipped), monitoring_file(name));
    }

    // The operator's kinds are unknown to the API server, but kubectl can still read them.
    let values = json!({"podMonitor": {"enabled": true}, "prometheusRule": {"enabled": true}});
    let mut kubectl = Cluster::shared().kubectl_command();
    kubectl.args(["label", "--local", "-ojson", "-f-", "read=yes"]);
    let objects = parse_objects(&run(&mut kubectl, helm_template(&values).success()).success());
    let selector = &find(&objects, "DaemonSet", "trial")["spec"]["selector"];
    assert_eq!(
        &find(&objects, "PodMonitor", "trial")["spec"]["selector"],
        selector
    );
    let folder = temp_dir();
    let rules = &find(&objects, "PrometheusRule", "trial")["spec"];
    fs::write(folder.path().join("alerts.yaml"), rules.to_string()).unwrap();
    fs::write(
        folder.path().join("test.yaml"),
        monitoring_file("alerts.test.yaml"),
    )
    .unwrap();
    let mut promtool = program("promtool");
    run(
        promtool
            .current_dir(&folder)
            .args(["test", "rules", "test.yaml"]),
        "",
    )
    .success();
}

#[test]
fn every_alert_has_a_unit_test_a_runbook_and_the_command_to_run() {
    let (alerts, tests) = (
        monitoring_file("alerts.yaml"),
        monitoring_file("alerts.test.yaml"),
    );
    let runbook = fs::read_to_string(repo("docs/alerts.md")).unwrap();
    let rules: Vec<_> = alerts.split("- alert: ").skip(1).collect();
    assert!(!rules.is_empty());
    for rule in rules {
        let name = rule.lines().next().unwrap();
        let words: Vec<_> = rule
            .split("description: ")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .collect();
        assert!(
            words.join(" ").contains("`nodevigil why "),
            "{name} lacks the command"
        );
        assert!(
            runbook.contains(&format!("\n## {name}\n")),
            "the link of {name} leads nowhere"
        );
        assert!(
            tests.contains(&format!("alertname=\"{name}\"")),
            "{name} has no test"
        );
    }
}
