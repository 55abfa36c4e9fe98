//! From the API's lists and watch events to operations.

use std::{collections::BTreeMap, sync::Arc};

use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use crate::{
    model::pod::{Pod, PodInput, PodSources},
    pods::{
        decode,
        fixture::{NOTHING, Tracker, api_pod, slim, with},
        merge::{Op, Table},
    },
};

/// The operations when pod `a` goes from one state to another, by relist and by watch alike.
fn operations(before: &Value, after: &Value) -> Vec<String> {
    let (mut listed, mut watched) = (Tracker::new(), Tracker::new());
    listed.list(&[before]);
    watched.list(&[before]);
    let operations = listed.list(&[after]);
    assert_eq!(watched.change(after), operations);
    operations
}

fn on_setting(path: &str, value: Value) -> Vec<String> {
    operations(&api_pod("a"), &with(&api_pod("a"), path, value))
}

fn terminating(name: &str) -> Value {
    let pod = with(
        &api_pod(name),
        "metadata deletionGracePeriodSeconds",
        json!(30),
    );
    with(
        &pod,
        "metadata deletionTimestamp",
        json!("2027-01-15T08:00:30Z"),
    )
}

fn made_ready(pod: &Value) -> Value {
    with(pod, "status conditions 0 status", json!("True"))
}

fn relabelled(pod: &Value) -> Value {
    with(pod, "metadata labels tier", json!("web"))
}

#[test]
fn an_empty_snapshot_makes_the_source_ready_and_is_no_pod_operation() {
    let mut tracker = Tracker::new();
    assert!(!tracker.pods.stats()[1].ready);
    assert_eq!(tracker.list(&[]), NOTHING);
    assert_eq!(tracker.list(&[]), NOTHING);
    let api = &tracker.pods.stats()[1];
    assert_eq!(
        (api.source, api.ready, api.operations[0]),
        ("api", true, ("ADD", 0))
    );
}

#[test]
fn a_first_snapshot_adds_its_pods() {
    let added = Tracker::new().list(&[&api_pod("a"), &api_pod("b")]);
    assert_eq!(added, ["ADD a", "ADD b"]);
}

#[test]
fn a_new_resource_version_finalizer_or_owner_is_nothing() {
    assert_eq!(on_setting("metadata resourceVersion", json!("7")), NOTHING);
    assert_eq!(
        on_setting("metadata finalizers", json!(["example.com/f"])),
        NOTHING
    );
    let owners = json!([{"kind": "Job", "name": "j", "controller": true}]);
    assert_eq!(on_setting("metadata ownerReferences", owners), NOTHING);
}

#[test]
fn a_new_label_or_image_is_an_update() {
    assert_eq!(
        on_setting("metadata labels tier", json!("web")),
        ["UPDATE a"]
    );
    assert_eq!(
        on_setting("spec containers 0 image", json!("demo:2")),
        ["UPDATE a"]
    );
}

#[test]
fn the_annotations_that_the_kubelet_sets_are_ignored() {
    for key in ["seen", "mirror", "source"] {
        let path = format!("metadata annotations kubernetes.io/config.{key}");
        assert_eq!(on_setting(&path, json!("x")), NOTHING, "{key}");
    }
}

#[test]
fn a_new_config_hash_is_an_update() {
    let path = "metadata annotations kubernetes.io/config.hash";
    assert_eq!(on_setting(path, json!("x")), ["UPDATE a"]);
}

#[test]
fn turning_ready_is_a_reconcile() {
    assert_eq!(
        on_setting("status conditions 0 status", json!("True")),
        ["RECONCILE a"]
    );
}

#[test]
fn a_change_to_a_field_that_is_not_kept_still_counts() {
    assert_eq!(
        on_setting("spec activeDeadlineSeconds", json!(9)),
        ["UPDATE a"]
    );
    assert_eq!(
        on_setting("spec fieldOfALaterRelease", json!(true)),
        ["UPDATE a"]
    );
    assert_eq!(
        on_setting("status podIP", json!("10.0.0.7")),
        ["RECONCILE a"]
    );
}

#[test]
fn an_annotation_and_the_status_changing_together_are_only_an_update() {
    let after = with(
        &made_ready(&api_pod("a")),
        "metadata annotations note",
        json!("x"),
    );
    assert_eq!(operations(&api_pod("a"), &after), ["UPDATE a"]);
}

#[test]
fn a_deletion_timestamp_is_a_delete_and_the_pod_stays_stored() {
    assert_eq!(operations(&api_pod("a"), &terminating("a")), ["DELETE a"]);
    let mut tracker = Tracker::new();
    tracker.list(&[&api_pod("a")]);
    tracker.change(&terminating("a"));
    assert!(tracker.pods.api().unwrap().next().unwrap().terminating);
}

#[test]
fn a_terminating_pod_with_a_shorter_grace_or_a_new_label_is_deleted_again() {
    let pod = terminating("a");
    let hurried = with(&pod, "metadata deletionGracePeriodSeconds", json!(0));
    assert_eq!(operations(&pod, &hurried), ["DELETE a"]);
    assert_eq!(operations(&pod, &relabelled(&pod)), ["DELETE a"]);
}

#[test]
fn a_terminating_pod_with_a_new_status_is_reconciled() {
    let pod = terminating("a");
    assert_eq!(operations(&pod, &made_ready(&pod)), ["RECONCILE a"]);
}

#[test]
fn a_pod_that_is_gone_is_only_removed() {
    for pod in [api_pod("a"), terminating("a")] {
        let mut tracker = Tracker::new();
        tracker.list(&[&pod]);
        assert_eq!(tracker.list(&[]), ["REMOVE a"]);
        tracker.change(&pod);
        assert_eq!(tracker.delete(&pod), ["REMOVE a"]);
        assert_eq!(tracker.delete(&pod), NOTHING);
    }
}

#[test]
fn a_pod_first_seen_terminating_is_added() {
    assert_eq!(Tracker::new().list(&[&terminating("a")]), ["ADD a"]);
}

#[test]
fn a_namesake_with_a_new_uid_is_a_remove_and_then_an_add() {
    assert_eq!(
        on_setting("metadata uid", json!("2")),
        ["REMOVE a", "ADD a"]
    );
}

#[test]
fn of_two_namesakes_in_one_snapshot_the_first_stays() {
    let mut tracker = Tracker::new();
    let second = with(&api_pod("a"), "metadata uid", json!("2"));
    assert_eq!(tracker.list(&[&api_pod("a"), &second]), ["ADD a"]);
    assert_eq!(tracker.rows()[0]["uid"], "uid-a");
}

#[test]
fn a_relist_gives_just_the_missed_operations_in_the_order_of_delivery() {
    let mut tracker = Tracker::new();
    let before = ["a", "b", "c", "d", "same"].map(api_pod);
    tracker.list(&before.each_ref());
    assert_eq!(tracker.step(PodInput::ApiLost), NOTHING);
    let after = [
        made_ready(&api_pod("d")),
        terminating("c"),
        api_pod("same"),
        relabelled(&api_pod("b")),
        api_pod("e"),
    ];
    assert_eq!(
        tracker.list(&after.each_ref()),
        ["REMOVE a", "ADD e", "UPDATE b", "DELETE c", "RECONCILE d"]
    );
    assert_eq!(
        tracker.pods.stats()[1].operations,
        [
            ("ADD", 1),
            ("UPDATE", 1),
            ("DELETE", 1),
            ("REMOVE", 1),
            ("RECONCILE", 1)
        ]
    );
}

#[test]
fn gates_see_no_pods_before_the_first_list_or_while_the_watch_is_down() {
    let mut tracker = Tracker::new();
    assert!(tracker.pods.api().is_none());
    tracker.list(&[&api_pod("a")]);
    assert_eq!(tracker.pods.api().unwrap().count(), 1);
    tracker.step(PodInput::ApiLost);
    assert!(tracker.pods.api().is_none());
    assert_eq!(tracker.rows().len(), 1);
    assert_eq!(
        tracker.pods.stats()[1].error.as_deref(),
        Some("the watch is down")
    );
}

#[test]
fn a_pod_that_turns_undecodable_is_kept() {
    let mut tracker = Tracker::new();
    tracker.list(&[&api_pod("a"), &api_pod("b")]);
    let relist = PodInput::ApiListed {
        pods: Vec::new(),
        undecodable: vec!["uid-a".to_owned()],
    };
    assert_eq!(tracker.step(relist), ["REMOVE b"]);
}

#[test]
fn an_undecodable_pod_is_named_without_its_content() {
    let broken = with(&api_pod("a"), "metadata labels", json!("hunter2"));
    let error = decode(&broken.to_string()).unwrap_err();
    assert_eq!(error.uid.as_deref(), Some("uid-a"));
    assert_eq!(error.to_string(), "pod default/a cannot be decoded");
    assert_eq!(decode("[1").unwrap_err().uid, None);
}

#[test]
fn a_list_item_and_a_watch_object_decode_alike() {
    let typed = with(&api_pod("a"), "kind", json!("Pod"));
    assert_eq!(
        slim(&with(&typed, "apiVersion", json!("v1"))),
        slim(&api_pod("a"))
    );
}

#[test]
fn readiness_and_its_time_are_kept() {
    let time = "2027-01-15T08:00:00Z";
    let pod = made_ready(&api_pod("a"));
    let pod = slim(&with(
        &pod,
        "status conditions 0 lastTransitionTime",
        json!(time),
    ));
    assert_eq!((pod.ready, pod.ready_since), (true, time.parse().ok()));
}

#[test]
fn a_reload_keeps_the_pods_unless_it_turns_their_source_off() {
    let api_only = PodSources {
        api: true,
        ..PodSources::default()
    };
    let mut tracker = Tracker::new();
    tracker.list(&[&api_pod("a")]);
    tracker.pods.configure(&api_only, tracker.now);
    assert_eq!(tracker.pods.api().unwrap().count(), 1);
    tracker.pods.configure(&PodSources::default(), tracker.now);
    assert_eq!(tracker.change(&api_pod("late")), ["REMOVE a"]);
    assert!(tracker.rows().is_empty() && tracker.pods.stats().is_empty());
}

#[test]
fn the_routes_show_their_fields_and_nothing_of_the_spec() {
    let mut tracker = Tracker::new();
    tracker.list(&[&made_ready(&api_pod("a"))]);
    let pod = json!({"source": "api", "namespace": "default", "name": "a", "uid": "uid-a",
        "workload": "Pod/a", "phase": "Running", "ready": true, "file": null, "images": ["example.com/demo:1"]});
    assert_eq!(tracker.rows(), [pod]);
    let change = json!({"seq": 0, "time": "2027-01-15T08:16:40Z", "source": "api", "op": "ADD",
        "namespace": "default", "name": "a", "uid": "uid-a", "workload": "Pod/a", "phase": "Running",
        "ready": true, "file": null, "images": ["example.com/demo:1"], "changed": [], "initial": true});
    assert_eq!(json!(tracker.operations()), json!([change]));
}

/// Few UIDs and states, so that every operation comes up. Two UIDs share each name.
fn any_pod() -> impl Strategy<Value = Arc<Pod>> {
    (0..8u8, 0..2u64, 0..2u64, any::<bool>()).prop_map(|(uid, intent, status, terminating)| {
        Arc::new(Pod {
            name: (uid / 2).to_string(),
            uid: uid.to_string(),
            terminating,
            intent_hash: intent * 2 + u64::from(terminating),
            status_hash: status,
            ..Pod::default()
        })
    })
}

#[derive(Clone, Debug)]
enum Event {
    Snapshot(Vec<Arc<Pod>>),
    Changed(Arc<Pod>),
    Gone(Arc<Pod>),
}

fn any_event() -> impl Strategy<Value = Event> {
    prop_oneof![
        vec(any_pod(), 0..6).prop_map(Event::Snapshot),
        any_pod().prop_map(Event::Changed),
        any_pod().prop_map(Event::Gone),
    ]
}

/// Applies an operation as a consumer would, taking from the pod only what the operation is about.
fn replay(pods: &mut BTreeMap<String, Pod>, op: Op, pod: &Pod) {
    let stored = pods.remove(&pod.name);
    assert_eq!(
        stored.as_ref().map(|old| &old.uid),
        (op != Op::Add).then_some(&pod.uid)
    );
    assert_eq!(stored.as_ref() == Some(pod), op == Op::Remove);
    let next = match op {
        Op::Remove => return,
        Op::Add => pod.clone(),
        Op::Update | Op::Delete => Pod {
            terminating: op == Op::Delete,
            ..pod.clone()
        },
        Op::Reconcile => Pod {
            status_hash: pod.status_hash,
            ..stored.unwrap()
        },
    };
    pods.insert(pod.name.clone(), next);
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn replaying_the_operations_rebuilds_the_last_snapshot(events in vec(any_event(), 1..30)) {
        let mut table = Table::default();
        let (mut truth, mut replayed) = (BTreeMap::<String, Pod>::new(), BTreeMap::new());
        for event in events {
            let named = |pod: &Arc<Pod>| (pod.name.clone(), Pod::clone(pod));
            let operations = match event {
                Event::Snapshot(pods) => {
                    truth.clear();
                    truth.extend(pods.iter().rev().map(named));
                    table.replace(&pods, &|_| false)
                }
                Event::Changed(pod) => {
                    truth.extend([named(&pod)]);
                    table.put(pod)
                }
                Event::Gone(pod) => {
                    truth.retain(|_, old| old.uid != pod.uid);
                    table.remove(&pod.uid)
                }
            };
            for (op, pod, _) in operations {
                replay(&mut replayed, op, &pod);
            }
            prop_assert_eq!(&replayed, &truth);
        }
    }

    #[test]
    fn a_damaged_pod_is_decoded_or_named_but_never_quoted(at in 0..400usize, junk in "[\\[\\]{}\",:0a\\\\]{0,3}") {
        let mut json = with(&api_pod("a"), "spec containers 0 args", json!(["hunter2"])).to_string();
        let at = at % json.len();
        json.replace_range(at..=at, &junk);
        let outcome = format!("{:?}", decode(&json));
        prop_assert!(!outcome.contains("hunter2"));
    }
}

#[test]
fn a_restart_gives_only_the_operations_that_were_missed() {
    let [stays, goes, changes] = ["stays", "goes", "changes"].map(api_pod);
    let mut tracker = Tracker::new();
    tracker.list(&[
        &stays,
        &with(
            &goes,
            "metadata ownerReferences",
            json!([{"kind": "PyTorchJob", "name": "train", "controller": true}]),
        ),
        &changes,
    ]);
    let mut tracker = tracker.restarted();
    let changed = with(&changes, "spec containers 0 image", json!("other"));
    assert_eq!(
        tracker.list(&[&stays, &changed, &api_pod("new")]),
        ["REMOVE goes", "ADD new", "UPDATE changes"]
    );
    let operations = &tracker.operations()[3..];
    assert_eq!(operations[0].pod.workload, "PyTorchJob/train");
    assert_eq!(operations[2].changed, ["spec.containers[c].image"]);
    assert!(operations.iter().all(|it| !it.initial));
}

#[test]
fn only_a_pod_that_was_seen_to_come_is_timed_until_ready() {
    let ready = |pod: &Value| with(pod, "status conditions 0 status", json!("True"));
    let [old, new] = ["old", "new"].map(api_pod);
    let mut tracker = Tracker::new();
    tracker.list(&[&old]);
    tracker.change(&new);
    tracker.wait(7);
    for pod in [
        ready(&old),
        ready(&new),
        new.clone(),
        ready(&new),
        ready(&api_pod("late")),
    ] {
        tracker.change(&pod);
    }
    let times = tracker.pods.stats().pop().unwrap().ready_times;
    assert_eq!((times.count, times.seconds), (1, 7.0));
}
