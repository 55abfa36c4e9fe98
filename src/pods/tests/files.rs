//! From scans of the manifest path to operations and findings.

use super::{content, folder, folder_of, listing, scan, scanned};
use crate::{
    model::{
        finding::Verdict,
        pod::{Content, Fetch, Listing, PodInput, PodSources, Scan},
    },
    pods::{
        fixture::{NOTHING, Tracker, manifest},
        fragment,
    },
};

const REPLACED: [&str; 2] = ["REMOVE demo-node-a", "ADD demo-node-a"];
const CONFIG_MAP: &str = "  volumes:\n  - {name: v, configMap: {name: settings}}\n";

fn demo(tag: u8) -> String {
    manifest("demo", &format!("example.com/demo:{tag}"))
}

/// A tracker that has seen `a.yaml` with this text.
fn running(text: &str) -> Tracker {
    let mut tracker = Tracker::new();
    assert_eq!(
        tracker.step(folder(&[("a.yaml", text)])),
        ["ADD demo-node-a"]
    );
    tracker
}

#[test]
fn a_static_pod_gets_the_node_s_name_the_default_namespace_and_a_hash_for_a_uid() {
    let row = &running(&demo(1)).rows()[0];
    let shown = ["source", "namespace", "name", "workload", "file"].map(|key| row[key].clone());
    assert_eq!(
        shown,
        [
            "file",
            "default",
            "demo-node-a",
            "Pod/demo-node-a",
            "a.yaml"
        ]
    );
    let uid = row["uid"].as_str().unwrap();
    assert!(uid.len() == 32 && uid.chars().all(|digit| digit.is_ascii_hexdigit()));
}

#[test]
fn a_comment_or_an_unknown_field_changes_nothing() {
    let edited = format!("# note\n{}    limits: {{cpu: 1}}\n", demo(1));
    assert_eq!(
        running(&demo(1)).step(folder(&[("a.yaml", &edited)])),
        NOTHING
    );
}

#[test]
fn a_manifest_saved_another_way_is_the_same_pod() {
    let json = r#"{"spec": {"containers": [{"image": "example.com/demo:1", "name": "c"}]},
        "metadata": {"name": "demo"}, "kind": "Pod", "apiVersion": "v1"}"#;
    let windows = format!("\u{feff}# caf\u{e9}\n{}", demo(1)).replace('\n', "\r\n");
    let indented = demo(1).replace("\n  ", "\n      ");
    for text in [json, &windows, &indented] {
        assert_eq!(
            running(&demo(1)).step(folder(&[("a.yaml", text)])),
            NOTHING,
            "{text}"
        );
    }
}

#[test]
fn an_edit_without_a_uid_replaces_the_pod() {
    let mut tracker = running(&demo(1));
    let before = tracker.rows();
    assert_eq!(tracker.step(folder(&[("a.yaml", &demo(2))])), REPLACED);
    assert_ne!(tracker.rows()[0]["uid"], before[0]["uid"]);
}

#[test]
fn an_edit_with_a_uid_is_an_update() {
    let with_uid = |tag| demo(tag).replace("metadata:\n", "metadata:\n  uid: fixed\n");
    let mut tracker = running(&with_uid(1));
    assert_eq!(
        tracker.step(folder(&[("a.yaml", &with_uid(2))])),
        ["UPDATE demo-node-a"]
    );
    assert_eq!(tracker.rows()[0]["uid"], "fixed");
}

#[test]
fn a_renamed_file_replaces_the_pod() {
    assert_eq!(
        running(&demo(1)).step(folder(&[("b.yaml", &demo(1))])),
        REPLACED
    );
}

#[test]
fn a_backup_copy_takes_over_and_is_reported_until_it_goes() {
    let mut tracker = running(&demo(1));
    let both = || folder(&[("a.yaml", &demo(1)), ("a.yaml.bak", &demo(1))]);
    assert_eq!(tracker.step(both()), REPLACED);
    assert_eq!(tracker.step(both()), NOTHING);
    assert_eq!(tracker.rows()[0]["file"], "a.yaml.bak");
    assert_eq!(tracker.raised(), ["ManifestShadowed a.yaml"]);
    assert_eq!(
        tracker.result("ManifestShadowed").unwrap().message,
        "a.yaml and a.yaml.bak in /etc/kubernetes/manifests both define pod \
         default/demo-node-a: the kubelet runs a.yaml.bak"
    );
    tracker.step(folder(&[("a.yaml", &demo(1))]));
    assert_eq!(tracker.verdict("ManifestShadowed"), Some(Verdict::Ok));
}

#[test]
fn one_name_in_two_namespaces_is_no_conflict() {
    let elsewhere = demo(1).replace("metadata:\n", "metadata:\n  namespace: shop\n");
    let mut tracker = Tracker::new();
    tracker.step(folder(&[("a.yaml", &demo(1)), ("b.yaml", &elsewhere)]));
    assert_eq!((tracker.rows().len(), tracker.raised().len()), (2, 0));
}

#[test]
fn a_file_that_is_emptied_or_given_a_config_map_loses_its_pod_once_it_has_settled() {
    for broken in [String::new(), demo(1) + CONFIG_MAP] {
        let mut tracker = running(&demo(1));
        assert_eq!(
            tracker.step(folder_of("a.yaml", Content::Unsettled)),
            NOTHING
        );
        assert_eq!(tracker.raised(), NOTHING);
        assert_eq!(
            tracker.step(folder(&[("a.yaml", &broken)])),
            ["REMOVE demo-node-a"]
        );
        assert_eq!(tracker.raised(), ["ManifestRefused a.yaml"]);
        tracker.step(folder(&[("a.yaml", &demo(1))]));
        assert_eq!(tracker.verdict("ManifestRefused"), Some(Verdict::Ok));
    }
}

#[test]
fn a_path_that_is_one_file_keeps_its_pod_when_that_turns_invalid() {
    let alone = |text: &str| scanned(Listing::File("pod".to_owned(), content("pod", text)));
    let mut tracker = Tracker::new();
    tracker.step(alone("{"));
    assert!(!tracker.pods.stats()[0].ready);
    assert_eq!(tracker.raised(), ["ManifestRefused pod"]);
    assert_eq!(tracker.step(alone(&demo(1))), ["ADD demo-node-a"]);
    assert_eq!(tracker.step(alone("{")), NOTHING);
    assert_eq!(tracker.raised(), ["ManifestRefused pod"]);
}

#[test]
fn a_refusal_names_the_file_and_the_field_but_no_value() {
    let inputs = [
        (
            demo(1) + "  serviceAccountName: hunter2\n",
            "serviceAccountName",
        ),
        (
            demo(1).replace("name: demo", "labels: {a: hunter2}"),
            "metadata.name",
        ),
        (demo(1).replace("kind: Pod", "kind: DaemonSet"), "kind"),
    ];
    for (text, field) in inputs {
        let mut tracker = Tracker::new();
        tracker.step(folder(&[("a.yaml", &text)]));
        let message = &tracker.result("ManifestRefused").unwrap().message;
        assert!(
            message.contains("/etc/kubernetes/manifests/a.yaml"),
            "{message}"
        );
        assert!(
            message.contains(field) && !message.contains("hunter2"),
            "{message}"
        );
    }
}

#[test]
fn a_stray_file_is_an_event_only_unless_it_once_held_a_pod() {
    let mut tracker = Tracker::new();
    tracker.step(folder(&[("README", "Static pods."), ("demo", &demo(1))]));
    assert_eq!(tracker.raised(), ["StrayFile README"]);
    tracker.step(folder(&[("demo", "Static pods.")]));
    assert_eq!(tracker.raised(), ["ManifestRefused demo"]);

    let rules = fragment().rules;
    let event_only: Vec<_> = (rules
        .iter()
        .filter(|rule| rule.condition.is_none() && rule.in_metrics))
    .map(|rule| (&*rule.id, &*rule.reason))
    .collect();
    assert_eq!(event_only, [("staticPods/StrayFile", "ManifestRefused")]);
}

#[test]
fn a_file_s_name_stays_on_one_line() {
    let mut tracker = Tracker::new();
    tracker.step(folder(&[("a\n\u{1b}.yaml", "")]));
    let message = &tracker.result("ManifestRefused").unwrap().message;
    assert!(message.contains("a\\n\\u{1b}.yaml"), "{message}");
}

#[test]
fn what_we_cannot_read_is_unknown_and_keeps_its_pods() {
    let denied = || "Permission denied".to_owned();
    for input in [
        scanned(Listing::Unreadable(denied())),
        folder_of("a.yaml", Content::Unreadable(denied())),
    ] {
        let mut tracker = running(&demo(1));
        assert_eq!(tracker.step(input), NOTHING);
        assert_eq!(tracker.verdict("ManifestRefused"), Some(Verdict::Unknown));
        assert!(
            tracker.pods.stats()[0]
                .error
                .as_ref()
                .unwrap()
                .ends_with(&denied())
        );
    }
}

#[test]
fn nothing_is_said_of_a_file_that_has_not_settled_since_the_start() {
    let mut tracker = Tracker::new();
    tracker.review();
    assert_eq!(tracker.results, []);
    tracker.step(folder_of("a.yaml", Content::Unsettled));
    assert_eq!(tracker.verdict("ManifestRefused"), None);
}

#[test]
fn a_file_that_never_settles_does_not_hold_a_condition_up() {
    let mut tracker = Tracker::new();
    tracker.step(folder(&[("a.yaml", "")]));
    tracker.step(folder_of("growing.log", Content::Unsettled));
    assert_eq!(tracker.verdict("ManifestRefused"), Some(Verdict::Ok));
}

#[test]
fn the_rules_do_not_apply_where_nothing_is_named_and_the_default_folder_is_missing() {
    let mut guessed = Tracker::new();
    guessed.step(PodInput::Scanned(Scan {
        path_named: false,
        ..scan(Listing::Missing)
    }));
    let mut turned_off = Tracker::following(&PodSources::default());
    turned_off.review();
    for tracker in [guessed, turned_off] {
        let results = tracker
            .results
            .iter()
            .map(|finding| (finding.rule.clone(), finding.verdict));
        let rules = fragment().rules.into_iter().filter(|rule| rule.in_metrics);
        let absent = rules.map(|rule| (rule.id, Verdict::NotApplicable));
        assert_eq!(
            results.collect::<std::collections::BTreeMap<_, _>>(),
            absent.collect()
        );
    }
    let mut named = Tracker::new();
    named.step(scanned(Listing::Missing));
    assert_eq!(named.verdict("ManifestRefused"), Some(Verdict::Ok));
}

#[test]
fn a_review_says_nothing_until_its_result_changes() {
    let mut tracker = running(&demo(1));
    tracker
        .pods
        .step(folder(&[("a.yaml", &demo(2))]), tracker.now);
    assert_eq!(tracker.pods.review(Some(true), tracker.now), None);
    tracker.pods.step(folder(&[("a.yaml", "")]), tracker.now);
    assert!(tracker.pods.review(Some(true), tracker.now).is_some());
    assert_eq!(tracker.pods.review(Some(true), tracker.now), None);
}

/// A tracker whose kubelet names a URL, and an answer of that URL with one pod.
fn awaiting_url() -> (Tracker, impl Fn() -> PodInput) {
    let Content::Pod(pod) = content("a.yaml", &demo(1)) else {
        panic!("refused");
    };
    let mut tracker = Tracker::new();
    tracker.step(PodInput::Scanned(Scan {
        url_named: true,
        ..scan(listing(&[]))
    }));
    (tracker, move || {
        PodInput::Fetched(Fetch::Pods(vec![pod.clone()]))
    })
}

#[test]
fn a_url_s_pods_and_refusal_go_when_it_is_no_longer_named() {
    let (mut tracker, serve_pod) = awaiting_url();
    assert_eq!(tracker.verdict("ManifestRefused"), None);
    tracker.step(serve_pod());
    tracker.step(PodInput::Fetched(Fetch::Refused(
        "kind is wrong".to_owned(),
    )));
    tracker.step(PodInput::Fetched(Fetch::Failed("status 500".to_owned())));
    assert_eq!(tracker.raised(), ["ManifestRefused /url"]);
    assert_eq!(tracker.step(folder(&[])), ["REMOVE demo-node-a"]);
    assert_eq!(tracker.step(serve_pod()), NOTHING);
    assert_eq!(tracker.raised(), NOTHING);
}

#[test]
fn the_pods_of_a_source_that_is_turned_off_over_a_restart_are_removed() {
    let (mut tracker, serve_pod) = awaiting_url();
    tracker.step(serve_pod());
    tracker.list(&[&crate::pods::fixture::api_pod("web")]);

    let mut tracker = tracker.restarted_following(&crate::model::pod::PodSources {
        static_pods: true,
        ..Default::default()
    });
    let hung = scanned(Listing::Unreadable("no answer".to_owned()));
    assert_eq!(tracker.step(hung), ["REMOVE web"]);
    assert_eq!(tracker.step(folder(&[])), ["REMOVE demo-node-a"]);
}

#[test]
fn an_expected_pod_is_missing_after_the_grace_and_unknown_while_the_folder_is_unreadable() {
    let expected = vec!["demo".to_owned()];
    let mut tracker = Tracker::following(&PodSources {
        static_pods: true,
        expected,
        ..PodSources::default()
    });
    tracker.step(folder(&[("demo.yaml", &demo(1))]));
    tracker.step(folder(&[]));
    tracker.wait(100);
    tracker.step(folder(&[("demo.yaml", &demo(1))]));
    tracker.wait(3600);
    assert_eq!(tracker.raised(), NOTHING);
    tracker.step(folder(&[]));
    tracker.wait(120);
    assert_eq!(tracker.raised(), ["StaticPodMissing demo"]);
    assert!(
        tracker
            .result("StaticPodMissing")
            .unwrap()
            .message
            .contains("demo.yaml was removed at")
    );
    tracker.step(folder(&[("demo.yaml", &demo(1))]));
    assert_eq!(tracker.verdict("StaticPodMissing"), Some(Verdict::Ok));

    let mut tracker = tracker.restarted();
    tracker.step(scanned(Listing::Unreadable("denied".into())));
    tracker.wait(3600);
    assert_eq!(tracker.verdict("StaticPodMissing"), Some(Verdict::Unknown));
}
