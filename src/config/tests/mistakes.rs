//! What a config with mistakes is told, and what runs in its place.

use super::*;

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
