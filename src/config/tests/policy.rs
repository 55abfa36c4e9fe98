//! Pools, promotion, silences, examples and the keys that go with them.

use crate::{
    model::{
        gate::Need,
        max_nodes::MaxNodes,
        plan::{NodeLabels, Plan, Task},
    },
    plan::{Loader, of_text},
};

const POOLS: &str = "
disable: [zombies]
checks:
  units: {critical: [a.service], interval: 10s}
pools:
- name: gpu
  nodeSelector: pool=gpu
  disable: [SynFlood]
  checks: {gpu: {expected: 8}, units: {critical: [a.service, b.service], failures: 2}}
  logs: [{name: fabric, file: /f, rules: [{reason: FabricDown, pattern: down, condition: Fabric}]}]
- name: big
  nodeSelector: size in (xl)
  checks: {gpu: {expected: 16}}
silences: [{reason: FabricDown, until: 2099-01-01}]
gates: [{name: g, taint: {key: a/b}, requires: [{condition: {type: Fabric, status: False}}]}]
";

fn plan_for(labels: NodeLabels) -> Plan {
    let loader = Loader {
        labels,
        ..Loader::default()
    };
    loader.load_whole(Some(&Ok(POOLS.into()))).unwrap()
}

fn labelled(labels: &[(&str, &str)]) -> Plan {
    plan_for(NodeLabels::Known(
        labels
            .iter()
            .map(|&(key, value)| (key.into(), value.into()))
            .collect(),
    ))
}

fn option(plan: &Plan, check: &str, key: &str) -> Option<String> {
    plan.probes.iter().find_map(|probe| match &probe.task {
        Task::Check { name, options } if *name == check => Some(options.0.get(key)?.to_string()),
        _ => None,
    })
}

#[track_caller]
fn assert_refused(config: &str, mistake: &str) {
    let mistakes = of_text(config).unwrap_err();
    assert!(
        mistakes.contains(mistake) && !mistakes.contains('\n'),
        "{mistakes}"
    );
}

#[test]
fn pools_add_to_lists_and_merge_maps_in_their_order() {
    let has = |plan: &Plan, reason: &str| plan.rules.iter().any(|rule| rule.reason == reason);
    let (plain, gpu) = (labelled(&[]), labelled(&[("pool", "gpu")]));
    assert_eq!(option(&plain, "gpu", "expected"), None);
    assert_eq!(option(&gpu, "gpu", "expected").unwrap(), "8");
    assert_eq!(
        option(&gpu, "units", "critical").unwrap(),
        "[a.service, b.service]"
    );
    let units = gpu.probes.iter().find(|it| &*it.name == "units").unwrap();
    assert_eq!(units.interval.as_secs(), 10);
    let reasons = ["TooManyZombies", "SynFlood", "FabricDown"];
    assert_eq!(reasons.map(|it| has(&plain, it)), [false, true, false]);
    assert_eq!(reasons.map(|it| has(&gpu, it)), [false, false, true]);

    let both = labelled(&[("pool", "gpu"), ("size", "xl")]);
    assert_eq!(option(&both, "gpu", "expected").unwrap(), "16");
    assert_eq!(both.settings.laid_pools.unwrap(), ["gpu", "big"]);
}

#[test]
fn a_pools_condition_is_the_agents_own_on_every_node() {
    assert!(matches!(
        labelled(&[]).gates[0].needs()[..],
        [Need::OwnCondition { .. }]
    ));
}

#[test]
fn pools_are_pending_until_the_labels_are_known() {
    assert!(plan_for(NodeLabels::Awaited).has_pending_source);
    assert!(!plan_for(NodeLabels::NoNode).has_pending_source);
}

#[test]
fn each_pool_is_tried_alone_and_all_together() {
    let log = "logs: [{name: l, file: /l, rules: [{reason: R, pattern: p}]}]";
    let pool =
        |name: &str, keys: &str| format!("- {{name: {name}, nodeSelector: {name}, {keys}}}\n");
    for (pools, mistake) in [
        (
            pool("a", "checks: {gpu: {expectd: 8}}"),
            "c.yaml:2: pools[0].checks.gpu: unknown key \"expectd\"; the nearest is \"expected\"",
        ),
        (
            pool("a", log) + &pool("b", log),
            "c.yaml:3: pools[1].logs[0].name: another log or monitor is named \"l\" (with all pools together)",
        ),
        (
            pool("a", "") + &pool("a", ""),
            "c.yaml:3: pools[1].name: another pool",
        ),
        (pool("a", "gates: []"), "pools[0]: unknown key \"gates\""),
        (
            pool("a", "pods: {api: false}"),
            "pools[0].pods: unknown key \"api\"",
        ),
        (
            "- name: a\n".to_owned(),
            "the key \"nodeSelector\" is missing",
        ),
        (
            "- {name: a, nodeSelector: ''}\n".to_owned(),
            "would select every node",
        ),
        (
            pool("a", "disable: [kubelet]")
                + "gates: [{name: g, taint: {key: a/b}, requires: [{condition: {type: KubeletUnhealthy, status: False}}]}]",
            "c.yaml:3: gates[0].requires[0].condition.type: all that raises KubeletUnhealthy is disabled (with the pool a)",
        ),
        (
            pool("a", "") + &pool("b", "") + "disable: [zombie]",
            "the nearest is \"zombies\"",
        ),
    ] {
        assert_refused(&format!("pools:\n{pools}"), mistake);
    }
}

#[test]
fn a_promotion_needs_a_reason_that_can_count() {
    let promote = |reason: &str| {
        format!("promote: [{{count: 3, within: 1h, condition: C, reason: {reason}}}]")
    };
    for reason in [
        "SoftLockup",
        "NvmeTimeout",
        "IOError",
        "Ext4Error",
        "UncleanReboot",
        "UnitFailed",
        "OOMKilling, includeWorkloads: true",
    ] {
        assert!(
            of_text(&*promote(reason)).unwrap().has_condition("C"),
            "{reason}"
        );
    }
    for (reason, mistake) in [
        (
            "SoftLockUp",
            "c.yaml:1: promote[0].reason: unknown reason \"SoftLockUp\"; the nearest is \"SoftLockup\"",
        ),
        ("OOMKilling", "set includeWorkloads: true"),
        ("PidLimitReached", "set includeWorkloads: true"),
        ("TooManyZombies", "set includeWorkloads: true"),
        (
            "KernelDeadlock",
            "is a condition; name the reasons that raise it: TaskHung",
        ),
        ("DnsFailing", "its check is off"),
        ("StaticPodAdded", "tells of no problem"),
    ] {
        assert_refused(&promote(reason), mistake);
    }
    assert_refused(
        &promote("SoftLockup").replace(": C,", ": Ready,"),
        "belongs to Kubernetes",
    );
}

#[test]
fn a_silence_needs_a_known_reason_and_an_end() {
    let silence = |keys: &str| format!("silences: [{{reason: NvmeTimeout, {keys}}}]");
    for until in [
        "2027-02-01",
        "2027-02-01T00:00:00Z",
        "'2027-02-01 01:00:00+01:00'",
    ] {
        let plan = of_text(&*silence(&format!("until: {until}"))).unwrap();
        assert_eq!(
            plan.settings.silences[0].until.to_string(),
            "2027-02-01T00:00:00Z"
        );
    }
    for (keys, mistake) in [
        ("comment: for ever", "the key \"until\" is missing"),
        ("until: 7d", "is not a time such as"),
        ("until: 2027-02-01T10:00:00", "is not a time such as"),
        ("until: 2027-02-01, message: '('", "silences[0].message: "),
        ("until: 2027-02-01, message: ", "is empty"),
    ] {
        assert_refused(&silence(keys), mistake);
    }
    assert_refused(
        "silences: [{reason: NVMeTimeout, until: 2027-02-01}]",
        "the nearest is \"NvmeTimeout\"",
    );
}

#[test]
fn each_example_that_fails_is_a_mistake_on_its_line() {
    let rule = "logs:\n- name: l\n  file: /l\n  rules:\n  - reason: R\n    condition: C\n    pattern: pool empty$\n    clearPattern: ^was\n    examples:\n";
    let with = |examples: &str| format!("{rule}      {examples}\n");
    of_text(&*with(
        "{match: [the pool empty], noMatch: [pool emptied, was pool empty]}",
    ))
    .unwrap();
    assert_refused(
        &with("match: [pool emptied]"),
        "c.yaml:10: logs[0].rules[0].examples.match[0]: the pattern does not match it",
    );
    assert_refused(
        &with("noMatch: [pool empty]"),
        "noMatch[0]: the pattern matches it",
    );
    assert_refused(&with("match: [was pool empty]"), "it only clears");
    assert_refused(&with("nomatch: [a]"), "the nearest is \"noMatch\"");
}

#[test]
fn a_cap_is_a_number_a_percentage_or_unlimited() {
    let rules = |keys: &str| format!("nodeReadinessRules: {{{keys}}}");
    let cap = |keys: &str| {
        of_text(&*rules(keys))
            .unwrap()
            .settings
            .readiness_rules
            .map(|it| it.max_nodes)
    };
    assert_eq!(cap("maxNodes: 3"), None);
    assert_eq!(cap("enabled: true"), Some(Some(MaxNodes::Percent(10))));
    assert_eq!(
        cap("enabled: true, maxNodes: 100%"),
        Some(Some(MaxNodes::Percent(100)))
    );
    assert_eq!(cap("enabled: true, maxNodes: unlimited"), Some(None));
    for bad in ["0%", "101%", "0.1", "2.5%", "ten", "0"] {
        assert_refused(
            &rules(&format!("maxNodes: {bad}")),
            "a whole percentage such as 10%",
        );
    }
}

#[test]
fn a_near_miss_of_an_own_condition_is_refused_and_another_programs_is_not() {
    let gate = |kind: &str| {
        format!(
            "gates:\n- {{name: storage, taint: {{key: a/s}}, requires: [{{file: /s}}]}}\n\
             - {{name: g, taint: {{key: a/b}}, requires: [{{condition: {{status: False, type: {kind}}}}}]}}"
        )
    };
    for (typed, ours) in [
        ("GPUProblem", "GpuProblem"),
        ("GpuProblems", "GpuProblem"),
        ("KernelDeadLock", "KernelDeadlock"),
        ("KubeletUnhealty", "KubeletUnhealthy"),
        ("ReadOnlyFileSystem", "ReadonlyFilesystem"),
        ("GateStoragClosed", "GateStorageClosed"),
    ] {
        assert_refused(
            &gate(typed),
            &format!(
                "c.yaml:3: gates[1].requires[0].condition.type: the agent writes no {typed}, and the nearest is {ours:?}"
            ),
        );
        of_text(&*gate(&format!("{typed}, ifAbsent: met"))).unwrap();
    }
    for other in [
        "CpuProblem",
        "NTPProblem",
        "DNSProblem",
        "KubeletHealthy",
        "NetworkUnavailable",
        "FrequentDockerRestart",
        "Ready",
        "GateStorageClosed",
    ] {
        assert_eq!(of_text(&*gate(other)).err(), None);
    }
}
