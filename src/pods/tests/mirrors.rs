//! When a mirror pod is missing, stale or orphaned, and when it only looks so.

use serde_json::{Value, json};

use super::{folder, folder_of, listing, scan, scanned};
use crate::{
    model::{
        finding::Verdict,
        pod::{Content, Listing, PodInput, PodSources, Scan},
    },
    pods::fixture::{NOTHING, Tracker, manifest, mirror_pod, with},
};

const MISSING: [&str; 1] = ["MirrorPodMissing default/demo-node-a"];
const STALE: [&str; 1] = ["MirrorPodStale default/demo-node-a"];
const ORPHANED: [&str; 1] = ["MirrorPodOrphaned default/demo-node-a"];
const LONG: u64 = 3600;

fn demo(image: &str) -> PodInput {
    folder(&[("demo.yaml", &manifest("demo", image))])
}

fn mirror(hash: &str, image: &str) -> Value {
    mirror_pod("demo", hash, image)
}

fn node_with(files: PodInput, api: &[&Value]) -> Tracker {
    let mut tracker = Tracker::new();
    tracker.step(files);
    tracker.list(api);
    tracker
}

fn healthy() -> Tracker {
    node_with(demo("v1"), &[&mirror("h1", "v1")])
}

fn raised_after(tracker: &mut Tracker, seconds: u64) -> Vec<String> {
    tracker.wait(seconds);
    tracker.raised()
}

#[test]
fn a_node_whose_mirrors_match_is_healthy_and_sets_no_timer() {
    let tracker = healthy();
    let verdicts: Vec<_> = tracker
        .results
        .iter()
        .map(|result| result.verdict)
        .collect();
    assert_eq!(verdicts[0], Verdict::NotApplicable, "no pod is expected");
    assert_eq!(verdicts[1..], [Verdict::Ok; 7]);
    assert_eq!(tracker.pods.probe, None);
    assert_eq!(tracker.pods.next_deadline(), None);
}

#[test]
fn a_missing_mirror_is_raised_after_two_minutes_and_clears_when_it_comes() {
    let on_the_host = manifest("demo", "v1") + "  hostNetwork: true\n";
    let mut tracker = node_with(folder(&[("demo.yaml", &on_the_host)]), &[]);
    assert_eq!(raised_after(&mut tracker, 119), NOTHING);
    assert_eq!(raised_after(&mut tracker, 1), MISSING);
    let finding = tracker.result("MirrorPodMissing").unwrap();
    assert_eq!(
        finding.message,
        "static pod default/demo-node-a of demo.yaml has no mirror pod: \
         the runtime does not tell whether it runs (image v1, not privileged)"
    );
    assert!(finding.can_raise());
    tracker.change(&mirror("h1", "v1"));
    assert_eq!(tracker.verdict("MirrorPodMissing"), Some(Verdict::Ok));
}

#[test]
fn the_grace_starts_again_after_the_kubelet_was_unhealthy() {
    let mut tracker = node_with(demo("v1"), &[]);
    tracker.wait(100);
    tracker.kubelet_healthy = false;
    tracker.review();
    assert_eq!(raised_after(&mut tracker, LONG), NOTHING);
    tracker.kubelet_healthy = true;
    tracker.review();
    assert_eq!(raised_after(&mut tracker, 119), NOTHING);
    assert_eq!(raised_after(&mut tracker, 1), MISSING);
}

#[test]
fn a_long_api_outage_is_unknown_and_the_grace_starts_again_after_it() {
    let mut tracker = healthy();
    tracker.delete(&mirror("h1", "v1"));
    tracker.wait(100);
    tracker.step(PodInput::ApiLost);
    tracker.wait(119);
    assert_eq!(tracker.verdict("MirrorPodMissing"), Some(Verdict::Ok));
    tracker.wait(LONG);
    assert_eq!(tracker.verdict("MirrorPodMissing"), Some(Verdict::Unknown));
    tracker.list(&[]);
    assert_eq!(raised_after(&mut tracker, 119), NOTHING);
    assert_eq!(raised_after(&mut tracker, 1), MISSING);
}

#[test]
fn an_api_that_was_never_reached_is_unknown() {
    let mut tracker = Tracker::new();
    tracker.step(demo("v1"));
    tracker.wait(LONG);
    assert_eq!(tracker.verdict("MirrorPodMissing"), Some(Verdict::Unknown));
}

#[test]
fn what_is_raised_stays_raised_through_an_outage() {
    let mut tracker = node_with(demo("v1"), &[]);
    tracker.wait(120);
    tracker.kubelet_healthy = false;
    tracker.step(PodInput::ApiLost);
    assert_eq!(raised_after(&mut tracker, LONG), MISSING);
    tracker.list(&[]);
    assert_eq!(tracker.raised(), MISSING);
}

#[test]
fn a_restart_does_not_clear_what_may_have_been_raised_before_it() {
    assert_eq!(node_with(demo("v1"), &[]).verdict("MirrorPodMissing"), None);
    let mut tracker = node_with(demo("v2"), &[&mirror("h1", "v1")]);
    tracker.wait(LONG);
    assert_eq!(tracker.verdict("MirrorPodStale"), None);
    tracker.change(&mirror("h2", "v2"));
    assert_eq!(tracker.verdict("MirrorPodStale"), Some(Verdict::Ok));
}

#[test]
fn mirrors_are_not_judged_against_a_guessed_folder_or_without_the_api() {
    let guessed = PodInput::Scanned(Scan {
        path_named: false,
        ..scan(listing(&[("other.yaml", &manifest("other", "v1"))]))
    });
    let mut standalone = Tracker::following(&PodSources {
        static_pods: true,
        ..PodSources::default()
    });
    standalone.step(demo("v1"));
    for mut tracker in [node_with(guessed, &[&mirror("h1", "v1")]), standalone] {
        assert_eq!(raised_after(&mut tracker, LONG), NOTHING);
        assert_eq!(
            tracker.verdict("MirrorPodMissing"),
            Some(Verdict::NotApplicable)
        );
    }
}

#[test]
fn the_missing_mirror_of_a_pod_that_runs_once_is_an_event_only() {
    let once = manifest("demo", "v1") + "  restartPolicy: Never\n";
    let ended = with(&mirror("h1", "v1"), "status phase", json!("Succeeded"));
    let mut tracker = node_with(folder(&[("demo.yaml", &once)]), &[&ended]);
    tracker.delete(&ended);
    assert_eq!(raised_after(&mut tracker, 120), MISSING);
    assert!(!tracker.result("MirrorPodMissing").unwrap().can_raise());
}

#[test]
fn no_mirror_is_missing_while_a_listed_pod_cannot_be_decoded() {
    let mut tracker = Tracker::new();
    tracker.step(demo("v1"));
    tracker.step(PodInput::ApiListed {
        pods: Vec::new(),
        undecodable: vec!["odd".to_owned()],
    });
    assert_eq!(raised_after(&mut tracker, LONG), NOTHING);
    tracker.step(PodInput::ApiGone {
        uid: "odd".to_owned(),
    });
    assert_eq!(raised_after(&mut tracker, 120), MISSING);
}

#[test]
fn an_edit_that_leaves_the_mirror_s_hash_alone_is_stale_until_the_mirror_is_replaced() {
    let edits = [
        manifest("demo", "v2"),
        manifest("demo", "v1") + "    command: [sleep]\n",
        manifest("demo", "v1") + "    args: [--verbose]\n",
        manifest("demo", "v1") + "  volumes: [{name: data, hostPath: {path: /restored}}]\n",
        manifest("demo", "v1") + "  tolerations: [{operator: Exists}]\n",
        manifest("demo", "v1").replace("metadata:\n", "metadata:\n  labels: {tier: a}\n"),
    ];
    for edit in edits {
        let mut tracker = healthy();
        tracker.step(folder(&[("demo.yaml", &edit)]));
        assert_eq!(raised_after(&mut tracker, 119), NOTHING);
        assert_eq!(raised_after(&mut tracker, 1), STALE);
        tracker.change(&mirror("h2", "v2"));
        assert_eq!(raised_after(&mut tracker, LONG), NOTHING);
    }
}

#[test]
fn an_edit_made_by_moving_the_file_out_and_back_can_be_stale() {
    let mut tracker = healthy();
    tracker.step(folder(&[]));
    tracker.step(demo("v2"));
    assert_eq!(raised_after(&mut tracker, 120), STALE);
}

#[test]
fn a_mirror_that_admission_rewrote_is_stale_only_from_an_edit_to_its_undoing() {
    let mut tracker = node_with(demo("v1"), &[&mirror("h1", "proxy/v1")]);
    assert_eq!(raised_after(&mut tracker, LONG), NOTHING);
    tracker.step(demo("v2"));
    assert_eq!(raised_after(&mut tracker, 120), STALE);
    tracker.step(demo("v1"));
    assert_eq!(tracker.raised(), NOTHING);
}

#[test]
fn a_kubelet_that_acts_on_an_edit_before_we_see_it_leaves_nothing_stale() {
    for image in ["v2", "proxy/v2"] {
        let mut tracker = healthy();
        tracker.delete(&mirror("h1", "v1"));
        tracker.change(&mirror("h2", image));
        tracker.wait(20);
        tracker.step(demo("v2"));
        assert_eq!(raised_after(&mut tracker, LONG), NOTHING, "{image}");
    }
}

#[test]
fn spelling_out_defaults_or_editing_a_manifest_with_a_uid_is_never_stale() {
    let with_uid = |image| manifest("demo", image).replace("metadata:\n", "metadata:\n  uid: h1\n");
    let defaults_spelled_out = manifest("demo", "v1") + "    args: []\n  restartPolicy: Always\n";
    for (before, after) in [
        (with_uid("v1"), with_uid("v2")),
        (manifest("demo", "v1"), defaults_spelled_out),
    ] {
        let mut tracker = node_with(folder(&[("demo.yaml", &before)]), &[&mirror("h1", "v1")]);
        tracker.step(folder(&[("demo.yaml", &after)]));
        assert_eq!(raised_after(&mut tracker, LONG), NOTHING);
    }
}

#[test]
fn a_pod_that_stops_slowly_gets_a_longer_grace() {
    let slow = with(
        &mirror("h1", "v1"),
        "spec terminationGracePeriodSeconds",
        json!(600),
    );
    for (change, problem) in [(demo("v2"), STALE), (folder(&[]), ORPHANED)] {
        let mut tracker = node_with(demo("v1"), &[&slow]);
        tracker.step(change);
        assert_eq!(raised_after(&mut tracker, 659), NOTHING);
        assert_eq!(raised_after(&mut tracker, 1), problem);
    }
}

#[test]
fn a_mirror_without_a_manifest_is_orphaned_until_it_goes() {
    let mut tracker = healthy();
    tracker.step(folder(&[("README", "Static pods.")]));
    tracker.wait(119);
    assert_eq!(tracker.verdict("MirrorPodOrphaned"), Some(Verdict::Ok));
    tracker.wait(1);
    assert_eq!(tracker.raised()[1..], ORPHANED);
    assert!(tracker.result("MirrorPodOrphaned").unwrap().can_raise());
    tracker.delete(&mirror("h1", "v1"));
    assert_eq!(tracker.verdict("MirrorPodOrphaned"), Some(Verdict::Ok));
}

#[test]
fn a_mirror_is_no_orphan_if_its_manifest_may_be_unreadable() {
    let from_a_file = mirror("h1", "v1");
    let source = "metadata annotations kubernetes.io/config.source";
    let cases = [
        (scanned(Listing::Missing), &from_a_file),
        (
            scanned(Listing::Unreadable("denied".to_owned())),
            &from_a_file,
        ),
        (
            folder_of("demo", Content::Unreadable("denied".to_owned())),
            &from_a_file,
        ),
        (folder(&[("demo.yaml", "{")]), &from_a_file),
        (folder(&[]), &with(&from_a_file, source, json!("http"))),
    ];
    for (files, mirror) in cases {
        let mut tracker = node_with(files, &[mirror]);
        tracker.wait(LONG);
        assert_eq!(tracker.verdict("MirrorPodOrphaned"), Some(Verdict::Ok));
    }
}

#[test]
fn a_pod_that_only_claims_to_be_a_mirror_is_an_event_only() {
    let mut tracker = node_with(folder(&[]), &[&mirror("h1", "v1")]);
    assert_eq!(raised_after(&mut tracker, 120), ORPHANED);
    assert!(!tracker.result("MirrorPodOrphaned").unwrap().can_raise());
}

/// The agent starts again, with what the state file holds.
fn restarted(before: &Tracker, files: PodInput, api: &[&Value]) -> Tracker {
    let mut tracker = before.restarted();
    tracker.step(files);
    tracker.list(api);
    tracker
}

#[test]
fn a_manifest_that_changed_while_the_agent_was_down_is_judged_as_if_it_had_seen_that() {
    for (files, api, raised) in [
        (demo("v2"), mirror("h1", "v1"), &STALE[..]),
        (folder(&[]), mirror("h1", "v1"), &ORPHANED),
        (demo("v2"), mirror("h2", "v2"), &[]),
        (demo("v1"), mirror("h1", "v1"), &[]),
    ] {
        let mut tracker = restarted(&healthy(), files, &[&api]);
        assert_eq!(raised_after(&mut tracker, 120), raised);
        assert!(
            tracker
                .results
                .iter()
                .all(crate::model::finding::Finding::can_raise)
        );
    }
}

#[test]
fn a_stale_mirror_that_the_first_release_has_saved_stays_stale() {
    let programs = xxhash_rust::xxh3::xxh3_64(br#"[["v1",[],[]]]"#);
    let pairing = json!({"staticUid": "h1", "programsHash": programs, "replacedAt": null, "unexplained": false});
    let saved =
        json!({"seen": ["default/demo-node-a"], "pairings": {"default/demo-node-a": pairing}});
    for (image, raised) in [("v2", &STALE[..]), ("v1", &[])] {
        let mut tracker = Tracker::new();
        tracker.pods.memory = serde_json::from_value(saved.clone()).unwrap();
        tracker.step(demo(image));
        tracker.list(&[&mirror("h1", "proxy/v1")]);
        assert_eq!(raised_after(&mut tracker, 120), raised);
    }
}
