//! What a valid config turns into.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;

fn check_with(name: &'static str, threshold: f64) -> Task {
    let options = Options([("threshold", OptionValue::Number(threshold))].into());
    Task::Check { name, options }
}

#[test]
fn no_file_and_keys_with_no_value_give_the_defaults() {
    let defaults = plan("{}");
    assert_eq!(
        defaults.logs[0].source,
        LogSource::Kernel("/dev/kmsg".into())
    );
    assert!(defaults.gates.is_empty() && defaults.settings.pods.api);
    assert_eq!(
        crate::plan::Loader::default().load().unwrap().rules,
        defaults.rules
    );
    assert_eq!(
        plan("---\nlogs:\ngates:\nchecks: {pids: }\nconditionPrefix: ''\n---\n"),
        defaults
    );
}

#[test]
fn every_key_reaches_the_plan() {
    let plan = plan(FULL);
    let logs: Vec<_> = (plan.logs.iter())
        .map(|log| (log.source.clone(), log.lookback.as_secs()))
        .collect();
    let journal = LogSource::Journal {
        filter: JournalFilter::Unit("a.service".to_owned()),
        folder: None,
    };
    let file = LogSource::File(Place::Node("/var/log/ipam.log".into()));
    assert_eq!(
        logs,
        [
            (LogSource::Kernel("/tmp/kmsg".into()), 3600),
            (file, 0),
            (journal, 300)
        ]
    );
    assert_eq!(&*rule(&plan, "Fan").unwrap().detector, "kernel");

    let pool = rule(&plan, "PoolEmpty").unwrap();
    let (count, within) = (3, Duration::from_mins(20));
    assert_eq!(pool.repeats, Some(Repeats { count, within }));
    assert_eq!(
        (pool.clear_after, pool.clear_on_reboot),
        (Some(Duration::from_mins(10)), false)
    );
    let triggers = [
        Trigger::raising(&pool.id, "pool épuisé"),
        Trigger::clearing(&pool.id, "refilled"),
    ];
    assert_eq!(plan.logs[1].triggers, triggers.map(Result::unwrap));

    let conntrack = plan
        .probes
        .iter()
        .find(|probe| &*probe.name == "conntrack")
        .unwrap();
    assert_eq!(conntrack.interval, Duration::from_secs(10));
    assert_eq!(conntrack.task, check_with("conntrack", 80.5));
    assert!(
        plan.rules
            .iter()
            .any(|rule| &*rule.detector == "conntrack" && rule.failures == 6)
    );
    let Task::Plugin(plugin) = &plan.probes.last().unwrap().task else {
        panic!("the last probe is no plugin");
    };
    assert_eq!(plugin.command, ["/plugins/ntp", "-n", "010"]);
    assert_eq!(plugin.timeout, Duration::from_secs(2));

    assert_eq!(
        (plan.settings.pods.manifests, plan.settings.pods.api),
        (Some("/srv/pods".into()), false)
    );
    assert_eq!(plan.settings.pods.url.unwrap(), "http://127.0.0.1:1/pods");
    assert_eq!(plan.settings.pods.url_headers["x-token"], "secret");
}

#[test]
fn a_condition_and_a_probe_go_with_the_last_of_their_rules() {
    let polls = |plan: &Plan, name| plan.probes.iter().any(|probe| &*probe.name == name);
    let partly = plan("disable: [IOError, zombies]");
    assert!(rule(&partly, "IOError").is_none());
    assert!(
        partly.has_condition("DiskProblem")
            && polls(&partly, "stuckTasks")
            && !polls(&partly, "zombies")
    );
    let wholly = plan(
        "disable: [IOError, NvmeControllerFailed, RaidFailed, zombies, stuckTasks, KubeletUnhealthy]",
    );
    assert!(!wholly.has_condition("DiskProblem") && !wholly.has_condition("KubeletUnhealthy"));
    assert!(!polls(&wholly, "stuckTasks") && !polls(&wholly, "kubelet"));
}

#[test]
fn with_everything_disabled_nothing_is_read() {
    let reasons: Vec<_> = plan("{}")
        .rules
        .into_iter()
        .map(|rule| rule.reason)
        .collect();
    let plan = plan(&format!("disable: [{}]", reasons.join(", ")));
    assert_eq!(
        (plan.logs, plan.probes, plan.conditions),
        (vec![], vec![], vec![])
    );
}

#[test]
fn the_prefix_is_on_every_condition_and_no_reason() {
    let plan = plan(&format!("{FULL}conditionPrefix: example.com/"));
    assert!(
        plan.conditions
            .iter()
            .all(|spec| spec.kind.starts_with("example.com/"))
    );
    let kinds = ["TaskHung", "PoolEmpty"].map(|reason| rule(&plan, reason)?.condition.as_deref());
    assert_eq!(
        kinds,
        ["example.com/KernelDeadlock", "example.com/AddressPoolEmpty"].map(Some)
    );
}

#[test]
fn rules_of_one_reason_have_their_own_ids() {
    let plan = plan(&with_rule("reason: A, pattern: a}, {reason: A, pattern: b"));
    assert_ne!(plan.logs[1].triggers[0].rule, plan.logs[1].triggers[1].rule);
}

#[test]
fn the_table_of_reasons_has_each_built_in_rule_with_its_condition_and_its_way_back() {
    let page = include_str!("../../../docs/detections.md");
    let (of_rules, _) = page.split_once("## Other reasons").unwrap();
    let rows = of_rules.lines().filter(|line| line.starts_with("| `"));
    let all_on = "checks: {cloud: {provider: aws}, reachability: {names: [a]}}";
    let mut rules = plan(all_on).rules;
    for row in rows {
        let cells: Vec<_> = row
            .split('|')
            .map(|cell| cell.trim_matches([' ', '`']))
            .collect();
        let ["", reason, source, signal, condition, clears, remedy, ""] = cells[..] else {
            panic!("{row}");
        };
        let listed = rules.iter().position(|rule| {
            (
                &*rule.reason,
                &*rule.detector,
                rule.condition.as_deref().unwrap_or("none"),
            ) == (reason, source, condition)
        });
        let rule = rules.remove(listed.unwrap_or_else(|| panic!("no rule is {row}")));
        assert!(!signal.is_empty() && !remedy.is_empty(), "{row}");
        assert_eq!(clears.is_empty(), rule.condition.is_none(), "{row}");
        assert_eq!(
            clears == "By the annotation only",
            !rule.clear_on_reboot,
            "{row}"
        );
        let minutes = clears
            .strip_prefix("After ")
            .and_then(|rest| rest.split(' ').next()?.parse().ok());
        assert_eq!(minutes.map(Duration::from_mins), rule.clear_after, "{row}");
    }
    assert_eq!(rules, []);
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_config_is_read_or_refused_with_a_line(
        edits in prop::collection::vec((0..FULL.len() - 20, 0..6_usize, "[ -~\n\t]{0,3}"), 1..4),
    ) {
        let mut bytes = FULL.as_bytes().to_vec();
        for (at, length, text) in edits {
            bytes.splice(at..at + length, text.into_bytes());
        }
        for mistake in try_plan(&String::from_utf8_lossy(&bytes)).err().unwrap_or_default().lines() {
            let line = mistake.split(':').nth(1).and_then(|line| line.parse::<usize>().ok());
            prop_assert!(line.is_some_and(|line| (1..40).contains(&line)), "{mistake}");
        }
    }
}

#[test]
fn a_percentage_may_have_its_sign() {
    let with = |threshold| {
        plan(&format!(
            "checks: {{fileHandles: {{threshold: {threshold}}}}}"
        ))
    };
    assert_eq!(with("80%"), with("80"));
    let check = check_with("fileHandles", 0.8);
    assert!(with("0.8%").probes.iter().any(|probe| probe.task == check));
}

#[test]
fn a_users_log_reason_and_condition_run_beside_built_in_ones_of_their_names() {
    let rules = "rules: [{reason: KubeletUnhealthy, condition: KubeletUnhealthy, pattern: a}]";
    let plan = plan(&format!(
        "logs: [{{name: kubelet, file: /a, {rules}}}, {{name: kernel, file: /b, {rules}}}]"
    ));
    let namesakes = plan
        .rules
        .iter()
        .filter(|rule| rule.reason == "KubeletUnhealthy");
    let detectors: Vec<_> = namesakes.map(|rule| &*rule.detector).collect();
    assert_eq!(detectors, ["check:kubelet", "kubelet", "log:kernel"]);
    assert_eq!(plan.logs.len(), 3);
    assert!(plan.probes.iter().any(|probe| &*probe.name == "kubelet"));
}

#[test]
fn a_check_that_is_off_runs_only_once_it_is_told_what_to_ask() {
    for (config, is_on) in [
        ("{}", [false, false]),
        ("disable: [cloud, DnsFailing]", [false, false]),
        (
            "checks: {cloud: {interval: 1s}, reachability: {names: []}}",
            [false, false],
        ),
        ("checks: {cloud: {provider: gce}}", [true, false]),
        (
            "checks: {reachability: {urls: ['https://a.example/']}}",
            [false, true],
        ),
    ] {
        let probes = plan(config).probes;
        let polls = |name: &str| probes.iter().any(|probe| *probe.name == *name);
        assert_eq!(["cloud", "reachability"].map(polls), is_on, "{config}");
    }
}
