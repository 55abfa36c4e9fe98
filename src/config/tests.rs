use std::{fs, time::Duration};

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;
use crate::model::{
    options::{OptionValue, Options},
    plan::{JournalFilter, LogSource, Place, Plan, Task},
    rule::{Repeats, Rule},
    trigger::Trigger,
};

const FULL: &str = "\
kernelLog: {path: /tmp/kmsg, lookback: 1h}
disable: [ProcessCrashed, zombies]
checks:
  conntrack: {interval: 10s, threshold: 80.5, failures: 6}
logs:
- name: ipam
  file: /var/log/ipam.log
  lookback: 0s
  rules:
  - reason: PoolEmpty
    pattern: pool épuisé
    condition: AddressPoolEmpty
    clearPattern: refilled
    clearAfter: 10m
    clearOnReboot: false
    count: 3
    within: 20m
- {name: unit, journal: {unit: a.service}, rules: [{reason: A, pattern: a}]}
- {name: fans, kernel: true, rules: [{reason: Fan, pattern: fan}]}
plugins:
- {reason: NTPIsDown, condition: NTPProblem, command: [/plugins/ntp, -n, 010], timeout: 2s}
pods:
  manifests: /srv/pods
  url: http://127.0.0.1:1/pods
  headers: {X-Token: secret}
  api: false
";

fn try_plan(text: impl Into<Text>) -> Result<Plan, String> {
    let mut plan = crate::plan::of_text(text)?;
    (plan.settings.config_hash, plan.settings.config_text) = Default::default();
    Ok(plan)
}

#[track_caller]
fn plan(text: impl Into<Text>) -> Plan {
    try_plan(text).unwrap()
}

#[track_caller]
fn mistakes(text: impl Into<Text>) -> String {
    try_plan(text).map(drop).unwrap_err()
}

fn rule<'a>(plan: &'a Plan, reason: &str) -> Option<&'a Rule> {
    plan.rules.iter().find(|rule| rule.reason == reason)
}

fn check_with(name: &'static str, threshold: f64) -> Task {
    let options = Options([("threshold", OptionValue::Number(threshold))].into());
    Task::Check { name, options }
}

fn with_rule(keys: &str) -> String {
    format!("logs: [{{name: a, file: /a, rules: [{{{keys}}}]}}]")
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
fn a_pattern_in_a_block_is_the_same_pattern() {
    let block =
        "logs:\n- name: a\n  file: /a\n  rules:\n  - reason: A\n    pattern: |\n      a: b\n";
    assert_eq!(plan(block), plan(&with_rule("reason: A, pattern: 'a: b'")));
}

#[test]
fn one_run_names_every_mistake_with_its_file_and_line() {
    let text = FULL
        .replace("clearAfter: 10m", "clearAfter: 10")
        .replace("  api:", "  API:")
        .replace("lookback: 1h", "lookBack: 1h")
        .replace("zombies", "zombie");
    let expected = [
        r#"c.yaml:1: kernelLog: unknown key "lookBack"; the nearest is "lookback" (known: path, journal, lookback)"#,
        r#"c.yaml:2: disable[1]: unknown reason or check "zombie"; the nearest is "zombies""#,
        r#"c.yaml:14: logs[0].rules[0].clearAfter: "10" is not a duration such as 30s, 5m or 1h30m"#,
        r#"c.yaml:26: pods: unknown key "API"; the nearest is "api""#,
    ];
    assert_eq!(mistakes(&text).lines().collect::<Vec<_>>(), expected);
}

#[test]
fn a_secret_that_yaml_reads_as_a_tag_is_not_shown() {
    for text in [
        "plugins:\n- reason: A\n  command:\n  - /bin/check\n  - !s3cret\n",
        "pools: [{name: a, nodeSelector: a=b, plugins: [{reason: A, command: [/a, !s3cret , b]}]}]",
        "pods:\n  url: http://a\n  headers:\n    Token: !s3cret\n",
    ] {
        let told = try_plan(text).err().unwrap_or_default();
        assert!(
            told.contains("as a tag") && !told.contains("s3cret"),
            "{told}"
        );
    }
}

#[test]
fn each_mistake_is_told_once_with_its_cause() {
    let plugin = |keys| format!("plugins: [{{reason: A, {keys}}}]");
    let log = |keys| format!("logs: [{{{keys}, rules: []}}]");
    let rule = |keys| with_rule(&format!("reason: A, pattern: a, {keys}"));
    #[rustfmt::skip]
    let cases: [(&str, &str); 45] = [
        ("", "1: the config is empty; write {} for the defaults"),
        ("# only a note\n", "1: the config is empty"),
        ("{}\n---\n{}", "3: the config must be one YAML document"),
        ("- a", "1: must be a map"),
        ("checks:\n\tpids: {}", "2: "),
        ("logs: []\nlogs: []", r#"2: the key "logs" is given twice"#),
        ("kernel_log: {}", r#"unknown key "kernel_log"; the nearest is "kernelLog""#),
        ("disable: zombies", "disable: must be a list"),
        ("disable: [[a]]", "disable[0]: must be a single value"),
        ("disable: [DiskProblem]", "is a condition; name the reasons that raise it: IOError, NvmeControllerFailed"),
        ("kernelLog: {journal: true, path: /a}", "kernelLog.path: cannot be given together with journal"),
        ("kernelLog: {journal: maybe}", r#""maybe" is not true or false"#),
        ("kernelLog: {lookback: -5m}", "is not a duration"),
        ("conditionPrefix: 'my '", "which is no condition type"),
        (&(rule("condition: Pressure") + "\nconditionPrefix: Disk"), "2: conditionPrefix: gives DiskPressure, which belongs"),
        ("checks: {contrack: {}}", r#"the nearest is "conntrack""#),
        ("checks: {pids: {threshold: 101}}", "must be a percentage such as 80%, above 0 and at most 100%"),
        ("checks: {fileHandles: {threshold: 0.8}}", "0.8 can be read two ways: write 80% or 0.8%"),
        ("checks: {diskSpace: {threshold: 1}}", "write 100% or 1%"),
        ("checks: {zombies: {threshold: 90%}}", "must be a number of"),
        (&with_rule("reason: A, pattern: !a b"), "!a can be read two ways"),
        ("checks: {kubelet: {threshold: 1}}", r#"unknown key "threshold""#),
        ("checks: {pids: {failures: 0}}", "is not a whole number from 1 to 1000"),
        ("checks: {pids: {interval: 0s}}", "must be at least 10ms"),
        (&log("file: /a"), r#"logs[0]: the key "name" is missing"#),
        (&log("name: a"), "needs exactly one of kernel, file, journal"),
        (&log("name: a, file: a.log"), "is not an absolute path"),
        (&log("name: a, kernel: false"), "must be true"),
        (&log("name: a, kernel: true, lookback: 1m"), "kernelLog.lookback"),
        (&log("name: a, journal: {unit: a, identifier: b}"), "needs exactly one of unit, identifier"),
        (&log("name: a, file: /a, rules: []}, {name: a, file: /b"), "logs[1].name: another log"),
        (&with_rule("reason: A"), r#"the key "pattern" is missing"#),
        (&with_rule("reason: Pool empty, pattern: a"), "is not a name such as DiskFailing"),
        (&with_rule("reason: A, pattern: ''"), "would match every line"),
        (&with_rule("reason: A, pattern: ("), "not a regular expression: unclosed group"),
        (&with_rule("reason: A, pattern: [error]"), "put text that starts with [ or { in quotes"),
        (&with_rule("reason: A, pattern: '((a{999}){999}){999}'"), "compiles to more than 4.0 MiB"),
        (&rule("condition: Ready"), "Ready belongs to Kubernetes itself"),
        (&rule("clearAfter: 1m"), "clearAfter: needs a condition to clear"),
        (&rule("count: 3"), r#"the key "within" is missing"#),
        (&plugin("command: /bin/check --all"), "must be a list of the program and its arguments"),
        (&plugin("command: ['', a]"), "command[0]: is empty; name a program"),
        ("pods: {url: 'ftp://user:secret@host'}", "pods.url: must be a URL that starts with http"),
        ("pods: {url: 'http://a', headers: {a b: secret}}", "write each HTTP header once"),
        ("pods: {headers: {A: secret}}", "pods.headers: needs pods.url"),
    ];
    for (text, cause) in cases {
        let told = try_plan(text).err().unwrap_or_default();
        assert!(
            told.starts_with("c.yaml:") && told.contains(cause),
            "{text}: {told}"
        );
        assert!(
            !told.contains('\n') && !told.contains("secret"),
            "{text}: {told}"
        );
    }
}

#[test]
fn a_long_value_does_not_push_its_cause_out_of_the_message() {
    let long = "x".repeat(5000);
    assert!(mistakes(&format!("kernelLog: {{lookback: {long}}}")).ends_with("1h30m"));
    assert!(mistakes(&format!("disable: [{long}]")).contains("the nearest is"));
}

#[test]
fn lists_are_taken_up_to_their_limit_and_refused_past_it() {
    let repeated = |count, item: &str| {
        let items: Vec<_> = (0..count)
            .map(|at: usize| item.replace('#', &at.to_string()))
            .collect();
        items.join(", ")
    };
    for (max, name, frame, item) in [
        (64, "logs", "logs: [#]", "{name: a#, file: /a, rules: []}"),
        (100, "plugins", "plugins: [#]", "{reason: A#, command: [a]}"),
        (
            1000,
            "rules",
            "logs: [{name: a, file: /a, rules: [#]}]",
            "{reason: A#, pattern: a}",
        ),
    ] {
        plan(&frame.replace('#', &repeated(max, item)));
        let told = mistakes(&frame.replace('#', &repeated(max + 1, item)));
        assert!(
            told.ends_with(&format!("there can be at most {max} {name}")),
            "{told}"
        );
    }
}

#[test]
fn a_file_over_a_mebibyte_and_a_missing_one_are_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("c.yaml");
    assert!(read(&path).unwrap_err().contains("c.yaml: No such file"));
    fs::write(&path, "#".repeat(1 << 20)).unwrap();
    assert!(read(&path).is_ok());
    fs::write(&path, "#".repeat((1 << 20) + 1)).unwrap();
    assert!(
        read(&path)
            .unwrap_err()
            .ends_with("c.yaml: larger than 1.0 MiB")
    );
}

#[test]
fn a_config_saved_another_way_gives_the_same_plan() {
    let utf16 = format!("\u{feff}{FULL}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let texts = [
        FULL.replace('\n', "\r\n"),
        format!("\u{feff}{FULL}"),
        format!("  {}", FULL.replace('\n', "  \n  ")),
        format!("---\n{}", FULL.trim_end()),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        fs::write(&file, bytes).unwrap();
        assert_eq!(plan(read(file.path()).unwrap()), plan(FULL));
    }
}

#[test]
fn latin_1_is_harmless_in_a_comment_and_refused_in_a_value() {
    let saved_as_latin_1 = |text: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let bytes = text.chars().map(|letter| u8::try_from(letter).unwrap());
        fs::write(&file, bytes.collect::<Vec<_>>()).unwrap();
        read(file.path()).unwrap()
    };
    assert_eq!(plan(saved_as_latin_1("# épuisé\n{}")), plan("{}"));
    assert_eq!(
        mistakes(saved_as_latin_1(FULL)),
        "c.yaml:11: logs[0].rules[0].pattern: holds bytes that are not UTF-8; save the file as UTF-8"
    );
}

#[test]
fn the_table_of_reasons_has_each_built_in_rule_with_its_condition_and_its_way_back() {
    let page = include_str!("../../docs/detections.md");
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
fn no_mistake_in_the_headers_shows_their_text() {
    for headers in [
        "{Authorization:Bearer secret}",
        "\n    Authorization:Bearer secret",
        "\n    - Authorization: Bearer secret",
        "{Authorization: [secret]}",
        "{Authorization: {secret: a}}",
        "{Authorization: !secret }",
        "{Authorization: *secret}",
        "{Authorization: \"secret\\n\"}",
        "{secret: a, secret: b}",
        "{Authorization: 'secret}",
        "\n  Authorization:Bearer secret:",
    ] {
        let told = mistakes(&format!("pods:\n  url: http://a\n  headers: {headers}\n"));
        assert!(
            told.starts_with("c.yaml:") && !told.contains("secret"),
            "{headers}: {told}"
        );
    }
}

#[test]
fn a_first_config_with_mistakes_gives_way_to_the_last_good_one_or_to_the_defaults() {
    let first = |text: Result<&str, &str>, last_good: Option<&str>| {
        let (text, last_good) = (
            text.map(Into::into).map_err(str::to_owned),
            last_good.map(Into::into),
        );
        let (plan, refusals) =
            crate::plan::Loader::default().load_what_works(Some(&text), last_good.as_ref());
        (
            rule(&plan, "PoolEmpty").is_some(),
            plan.has_pending_source,
            !refusals.is_empty(),
        )
    };
    assert_eq!(first(Ok("{}"), Some(FULL)), (false, false, false));
    assert_eq!(first(Ok("gatse: []"), Some(FULL)), (true, false, true));
    assert_eq!(
        first(Err("c.yaml: No such file"), Some(FULL)),
        (true, false, true)
    );
    assert_eq!(first(Ok("gatse: []"), None), (false, true, true));
    assert_eq!(
        first(Ok("gatse: []"), Some("lgos: []")),
        (false, true, true)
    );
}

#[test]
fn a_replacement_character_in_a_valid_file_is_text() {
    plan(&with_rule("reason: A, pattern: 'bad \u{fffd} byte'"));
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

#[test]
fn a_checks_lists_and_choices_are_refused_with_their_cause() {
    let many = format!("diskSpace: {{paths: [{}]}}", "/a, ".repeat(65));
    for (checks, cause) in [
        ("cloud: {provider: ibm}", "must be one of aws, gce, azure"),
        (
            "cloud: {endpoint: 'http://127.0.0.1:1'}",
            "endpoint: needs provider",
        ),
        ("units: {critical: iscsid}", "must be a list"),
        (
            "units: {ignore: ['a b']}",
            "ignore[0]: must be a unit's name",
        ),
        ("reachability: {names: ['https://a']}", "must be a DNS name"),
        ("reachability: {urls: [a.example]}", "must be a URL"),
        ("diskSpace: {paths: [data]}", "must be an absolute path"),
        (&many, "at most 64 paths"),
    ] {
        let mistakes = mistakes(&*format!("checks: {{{checks}}}"));
        assert!(mistakes.contains(cause), "{mistakes}");
    }
}
