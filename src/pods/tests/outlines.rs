//! Which edits of a manifest are changes, and the words for them.

use super::folder;
use crate::pods::fixture::{Tracker, manifest};

/// The words and the paths of the change between two ends of a manifest.
fn change(before: &str, after: &str) -> Option<(String, Vec<String>)> {
    let mut tracker = Tracker::new();
    for end in [before, after] {
        tracker.step(folder(&[(
            "a.yaml",
            &(manifest("a", "example.com/a:1") + end),
        )]));
        assert_eq!(tracker.rows().len(), 1, "{end} is refused");
    }
    let last = (*tracker.operations().last().unwrap()).clone();
    assert_eq!(tracker.events().len(), usize::from(last.change.is_some()));
    Some((last.change?, last.changed))
}

fn words(before: &str, after: &str) -> String {
    change(before, after).unwrap().0
}

#[test]
fn what_kubernetes_reads_the_same_way_is_no_change() {
    let same = [
        ("", "# a comment\n"),
        (
            "",
            "    imagePullPolicy: IfNotPresent\n    resources: {}\n    args: []\n    stdin: false\n",
        ),
        (
            "",
            "  dnsPolicy: ClusterFirst\n  terminationGracePeriodSeconds: 30\n  securityContext: {}\nstatus: {}\n",
        ),
        (
            "    resources: {limits: {cpu: 0.5, memory: 1Gi}}\n",
            "    resources: {limits: {cpu: 500m, memory: 1024Mi}, requests: {cpu: 500m}}\n",
        ),
        (
            "    livenessProbe: {httpGet: {port: 80}}\n",
            "    livenessProbe: {periodSeconds: 10, httpGet: {port: 80, path: /, scheme: HTTP}}\n",
        ),
        (
            "    ports: [{containerPort: 80}]\n  hostNetwork: true\n",
            "    ports: [{containerPort: 80, hostPort: 80, protocol: TCP}]\n  hostNetwork: true\n",
        ),
    ];
    for (before, after) in same {
        assert_eq!(change(before, after), None, "{after}");
    }
}

#[test]
fn a_zero_that_differs_from_the_default_is_a_change() {
    for (after, expected) in [
        (
            "  terminationGracePeriodSeconds: 0\n",
            "added spec.terminationGracePeriodSeconds",
        ),
        (
            "    securityContext: {runAsUser: 0}\n",
            "added spec.containers[c].securityContext.runAsUser",
        ),
        (
            "    imagePullPolicy: Always\n",
            "added spec.containers[c].imagePullPolicy",
        ),
    ] {
        assert_eq!(words("", after), expected);
    }
}

#[test]
fn flags_are_named_however_they_are_spelled() {
    let args = |words: &str| format!("    args: [{words}]\n");
    for (before, after, expected) in [
        ("--a=1, --b=1", "--a=1, --b=2", "--b"),
        ("--a, '1'", "--a, '2'", "--a"),
        (
            "--leader-elect=true",
            "--leader-elekt=true",
            "added --leader-elekt, removed --leader-elect",
        ),
        ("", "-v=2, --debug", "added --debug, -v"),
        ("serve, --a", "run, --a", "spec.containers[c].args"),
        ("--a, --b", "--b, --a", "the order of a list"),
    ] {
        assert_eq!(words(&args(before), &args(after)), expected);
    }
}

#[test]
fn an_item_is_known_by_its_name_and_not_by_its_place() {
    let data = |path: &str| format!("{{name: data, hostPath: {{path: {path}}}}}");
    let before = format!("  volumes: [{}]\n", data("/a"));
    let after = format!(
        "  volumes: [{{name: new, hostPath: {{path: /n}}}}, {}]\n",
        data("/b")
    );
    let paths = change(&before, &after).unwrap().1;
    assert_eq!(
        paths,
        ["spec.volumes[data].hostPath.path", "spec.volumes[new]"]
    );
}

#[test]
fn no_value_of_an_argument_or_a_variable_is_kept_or_told() {
    let secret = "hunter2";
    let ends = [
        "    env: [{name: TOKEN, value: hunter2}]\n",
        "    args: [--password=hunter2, hunter2, -phunter2, -hunter2, 'A=hunter2', '--x hunter2']\n",
        "    args: [--password, --hunter2, --, --hunter2=1]\n",
        "    command: [sh, -c, 'run --key=hunter2']\n",
        "    livenessProbe: {exec: {command: [check, hunter2]}}\n",
    ];
    let mut tracker = Tracker::new();
    for end in ends {
        tracker.step(folder(&[("a.yaml", &(manifest("a", "a:1") + end))]));
    }
    let events = tracker.events();
    assert_eq!(events.len(), ends.len() - 1);
    let all = format!(
        "{events:?} {:?} {:?}",
        tracker.lines,
        tracker.pods.list_static(tracker.now)
    );
    assert!(all.contains("--password") && !all.contains(secret), "{all}");
}

#[test]
fn a_change_in_a_manifest_too_large_to_outline_names_the_list_that_holds_it() {
    let env = |last: &str| {
        let items: Vec<_> = (0..2000)
            .map(|n| format!("{{name: V{n}, value: x}}"))
            .collect();
        format!(
            "    env: [{}, {{name: LAST, value: {last}}}]\n",
            items.join(", ")
        )
    };
    assert_eq!(words(&env("a"), &env("b")), "spec.containers[c].env");
}
