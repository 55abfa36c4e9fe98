use crate::model::{gate::Need, plan::Plan};

const FILE: &str = "requires: [{file: /up}]";

fn load(text: &str) -> Result<Plan, String> {
    crate::plan::of_text(text)
}

/// The config has one mistake, which is told with `cause`.
#[track_caller]
fn assert_refused(text: &str, cause: &str) {
    let error = load(text).expect_err(text);
    assert!(
        error.contains(cause) && error.lines().count() == 1,
        "{text}\n{error}"
    );
}

fn gate(keys: &str) -> String {
    format!("gates: [{{name: g, taint: {{key: k}}, {keys}}}]")
}

fn two_gates(one: &str, other: &str) -> String {
    format!("gates: [{{{one}, {FILE}}}, {{{other}, {FILE}}}]")
}

fn waiting(name: &str, on: &str) -> String {
    let condition = format!("{{condition: {{type: Gate{on}Closed, status: False}}}}");
    format!("{{name: {name}, taint: {{key: {name}}}, requires: [{{anyOf: [{condition}]}}]}}")
}

#[test]
fn a_mistake_is_told_with_its_line_and_path() {
    let text = "gates:\n- name: g\n  taint: {key: k}\n  requires:\n  - daemonSet: cni\n";
    assert_eq!(
        load(text).unwrap_err(),
        r#"c.yaml:5: gates[0].requires[0].daemonSet: "cni" is not of the form namespace/name"#
    );
}

#[test]
fn an_invalid_taint_or_one_of_kubernetes_is_refused() {
    for (taint, cause) in [
        ("{key: not ready}", "is not a taint's key"),
        ("{key: 'a/b:NoSchedule'}", "is not a taint's key"),
        ("{key: k, value: a b}", "is not a taint's value"),
        (
            "{key: k, effect: NoScheduled}",
            r#"the nearest is "NoSchedule""#,
        ),
        ("{effect: NoSchedule}", r#"the key "key" is missing"#),
        ("k", "must be a map"),
        (
            "{key: node.kubernetes.io/not-ready}",
            "belongs to Kubernetes",
        ),
        (
            "{key: node-role.kubernetes.io/control-plane}",
            "belongs to Kubernetes",
        ),
        (
            "{key: node.cloudprovider.kubernetes.io/uninitialized}",
            "belongs to Kubernetes",
        ),
    ] {
        assert_refused(
            &format!("gates: [{{name: g, taint: {taint}, {FILE}}}]"),
            cause,
        );
    }
}

#[test]
fn the_autoscalers_startup_taints_are_accepted() {
    let key = "startup-taint.cluster-autoscaler.kubernetes.io/cni";
    let plan = load(&format!(
        "gates: [{{name: g, taint: {{key: {key}}}, {FILE}}}]"
    ));
    assert_eq!(plan.unwrap().gates[0].taint.key, key);
}

#[test]
fn no_execute_is_only_for_a_gate_that_never_adds() {
    let with = |keys: &str| {
        format!("gates: [{{name: g, taint: {{key: k, effect: NoExecute}}, {FILE}, {keys}}}]")
    };
    assert!(load(&with("")).is_ok());
    for keys in ["rearmOnReboot: true", "mode: continuous, maxNodes: 1"] {
        assert_refused(&with(keys), "NoExecute would evict");
    }
}

#[test]
fn two_gates_cannot_share_a_taint_or_a_condition() {
    let one = "name: a-1, taint: {key: k, effect: NoSchedule}";
    for (other, cause) in [
        (
            "name: b, taint: {key: k, effect: NoSchedule}",
            "the same taint",
        ),
        ("name: b, taint: {key: k}", "the same taint"),
        ("name: a-1, taint: {key: other}", "the same name"),
        (
            "name: a1, taint: {key: other}",
            "the same name or condition",
        ),
    ] {
        assert_refused(&two_gates(one, other), cause);
    }
    assert!(
        load(&two_gates(
            one,
            "name: b, taint: {key: k, effect: NoExecute}"
        ))
        .is_ok()
    );
}

#[test]
fn a_setting_that_is_invalid_or_for_the_other_mode_is_refused() {
    for (keys, cause) in [
        ("mode: continuous", "a continuous gate needs maxNodes"),
        (
            "mode: continuous, maxNodes: null",
            "a continuous gate needs maxNodes",
        ),
        ("mode: continuous, maxNodes: 0", "from 1 to 5000"),
        ("mode: continuous, maxNodes: 110%", "a whole percentage"),
        (
            "mode: continuous, maxNodes: 1, rearmOnReboot: true",
            "only for mode: startup",
        ),
        (
            "mode: continous, maxNodes: 1",
            r#"the nearest is "continuous""#,
        ),
        ("maxNodes: 1", "only for mode: continuous"),
        ("failingFor: 1m", "only for mode: continuous"),
        ("stableFor: 5", "is not a duration"),
        ("timeout: {after: 0s}", "at least 10ms"),
        ("timeout: {action: open}", r#"the key "after" is missing"#),
        ("timeout: {after: 1m, action: evict}", "unknown action"),
        ("dryrun: true", r#"the nearest is "dryRun""#),
        ("nodeSelector: pool in gpu", "belong in parentheses"),
        ("nodeSelector: {pool: gpu}", "as `kubectl get -l` takes it"),
    ] {
        assert_refused(&gate(&format!("{FILE}, {keys}")), cause);
    }
}

#[test]
fn a_gate_needs_a_name_and_something_to_wait_for() {
    assert_refused(&gate(""), r#"the key "requires" is missing"#);
    assert_refused(&gate("requires: []"), "at least one requirement");
    assert_refused(&gate(FILE).replace("name: g", "name: Net"), "lower-case");
    assert_refused(
        &gate(&format!("requires: [{}]", "{file: /a},".repeat(65))),
        "at most 64 requirements",
    );
}

#[test]
fn an_invalid_requirement_is_refused() {
    for (requirement, cause) in [
        ("", "needs exactly one of"),
        ("file: /a, csiDriver: b", "needs exactly one of"),
        ("anyOf: []", "at least one requirement"),
        ("pod: {selector: app=cni}", "needs a namespace"),
        ("pod: {namespace: , selector: app=cni}", "needs a namespace"),
        ("pod: {namespace: '', selector: app=cni}", "namespace"),
        (
            "pod: {namespace: a, selector: ' '}",
            "would match every pod",
        ),
        (
            "pod: {namespace: a, selector: 'app: cni'}",
            "must be followed by",
        ),
        (
            "pod: {namespace: a, selector: {app: cni}}",
            "as `kubectl get -l` takes it",
        ),
        ("pod: {namespace: Kube, selector: a}", "is not a namespace"),
        ("condition: {type: A}", r#"the key "status" is missing"#),
        ("condition: {type: A, status: ok}", "True, False or Unknown"),
        (
            "condition: {type: A, status: True, ifAbsent: open}",
            "unknown value",
        ),
        ("csiDriver: a b", "is not a CSI driver's name"),
        ("resource: {name: a, min: 0}", "above zero"),
        ("file: etc/cni", "an absolute path"),
        ("file: /etc/**/a", "wildcards"),
        ("http: 127.0.0.1/ready", "must be a URL"),
        ("file: /a, nodeSelector: '=b'", "is not a label key"),
    ] {
        assert_refused(&gate(&format!("requires: [{{{requirement}}}]")), cause);
    }
}

#[test]
fn no_secret_in_a_url_is_shown() {
    let error = load(&gate("requires: [{http: 'http://me:secret@127.0.0.1/'}]")).unwrap_err();
    assert!(
        error.contains("user or password") && !error.contains("secret"),
        "{error}"
    );
    let plan = load(&gate(
        "requires: [{http: 'http://127.0.0.1:9/up?key=secret'}]",
    ))
    .unwrap();
    assert_eq!(plan.gates[0].requires[0].to_string(), "http 127.0.0.1:9/up");
}

#[test]
fn a_requirement_on_what_is_switched_off_is_refused() {
    let clock = gate("requires: [{condition: {type: ClockUnsynchronized, status: False}}]");
    assert_refused(&format!("disable: [clock]\n{clock}"), "is disabled");
    let pod = gate("requires: [{daemonSet: a/b}]");
    assert_refused(&format!("pods: {{api: false}}\n{pod}"), "pods.api is false");
}

#[test]
fn our_own_condition_is_found_with_or_without_its_prefix() {
    for written in ["KernelDeadlock", "VigilKernelDeadlock"] {
        let gate = gate(&format!(
            "requires: [{{condition: {{type: {written}, status: False}}}}]"
        ));
        let plan = load(&format!("conditionPrefix: Vigil\n{gate}")).unwrap();
        let need = &plan.gates[0].requires[0].need;
        assert!(
            matches!(need, Need::OwnCondition { kind, .. } if kind == "VigilKernelDeadlock"),
            "{need:?}"
        );
    }
}

#[test]
fn gates_are_ordered_by_what_they_wait_on_and_a_cycle_is_refused() {
    let chain = |last| {
        format!(
            "gates: [{}, {}, {}]",
            waiting("a", "B"),
            waiting("b", "C"),
            waiting("c", last)
        )
    };
    let gates = load(&chain("Elsewhere")).unwrap().gates;
    assert_eq!(
        gates.iter().map(|gate| &gate.name).collect::<Vec<_>>(),
        ["c", "b", "a"]
    );
    assert_refused(&chain("A"), "cycle, so these can never open: a, b, c");
    assert_refused(&format!("gates: [{}]", waiting("a", "A")), "cycle");
}

#[test]
fn a_selector_that_yaml_would_empty_is_refused() {
    let on_gate = |selector: &str| {
        format!("gates:\n- name: g\n  taint: {{key: k}}\n  {FILE}\n  nodeSelector: {selector}\n")
    };
    let on_requirement = |selector: &str| {
        format!(
            "gates:\n- name: g\n  taint: {{key: k}}\n  requires:\n  - file: /up\n    nodeSelector: {selector}\n"
        )
    };
    for (selector, cause) in [
        ("!spot", r#"in quotes: "!spot""#),
        ("!spot pool=a", r#"in quotes: "!spot""#),
        ("", "would select every node"),
        ("''", "would select every node"),
        ("' '", "would select every node"),
    ] {
        assert_refused(&on_gate(selector), cause);
        assert_refused(&on_requirement(selector), cause);
    }
    assert!(
        !load(&on_gate("'!spot'")).unwrap().gates[0]
            .nodes
            .selects_all()
    );
}

#[test]
fn a_rearming_gate_needs_something_that_can_show_the_new_boot() {
    assert_refused(
        &gate("rearmOnReboot: true, requires: [{csiDriver: ebs}]"),
        "nothing here can show the new boot",
    );
    load(&gate(
        "rearmOnReboot: true, requires: [{csiDriver: ebs}, {daemonSet: a/ebs}]",
    ))
    .unwrap();
}
