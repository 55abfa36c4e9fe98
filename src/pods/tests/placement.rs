//! From a cgroup's pod UID and container ID to names.

use serde_json::{Value, json};

use super::folder;
use crate::{
    model::finding::ContainerRef,
    pods::{
        Placement,
        fixture::{Tracker, api_pod, manifest, mirror_pod, slim, with},
        placement::{MAX_REMEMBERED, workload},
    },
};

fn locate(tracker: &Tracker, uid: &str, container: Option<&str>) -> Option<Placement> {
    tracker.pods.locate(&ContainerRef {
        pod_uid: uid.to_owned(),
        container_id: container.map(str::to_owned),
    })
}

fn with_containers(pod: &Value) -> Value {
    let status = json!({
        "containerStatuses": [{"name": "app", "containerID": "containerd://now",
            "lastState": {"terminated": {"containerID": "containerd://before"}}}],
        "initContainerStatuses": [{"name": "setup", "containerID": "cri-o://init"}],
        "ephemeralContainerStatuses": [{"name": "debug", "containerID": "containerd://guest"}],
    });
    with(pod, "status", status)
}

#[test]
fn current_last_init_and_ephemeral_containers_are_named() {
    let mut tracker = Tracker::new();
    tracker.list(&[&with_containers(&api_pod("a"))]);
    let named = ["now", "before", "init", "guest", "sandbox"].map(|id| {
        locate(&tracker, "uid-a", Some(id))
            .unwrap()
            .container
            .unwrap_or_default()
    });
    assert_eq!(named, ["app", "app", "setup", "debug", ""]);
    assert_eq!(locate(&tracker, "uid-b", Some("now")), None);
}

#[test]
fn a_static_pod_resolves_through_its_mirror() {
    let mut tracker = Tracker::new();
    tracker.list(&[&with_containers(&mirror_pod("etcd", "0123abcd", "v1"))]);
    let expected = Placement {
        namespace: "default".to_owned(),
        name: "etcd-node-a".to_owned(),
        event_uid: "0123abcd".to_owned(),
        container: Some("app".to_owned()),
        workload: "Pod/etcd-node-a".to_owned(),
    };
    assert_eq!(
        locate(&tracker, "0123abcd", Some("now")),
        Some(expected.clone())
    );
    tracker.list(&[]);
    assert_eq!(locate(&tracker, "0123abcd", Some("now")), Some(expected));
}

#[test]
fn a_manifest_with_its_own_uid_needs_no_mirror() {
    let text = manifest("demo", "v1").replace("metadata:\n", "metadata:\n  uid: fixed\n");
    let mut tracker = Tracker::new();
    tracker.step(folder(&[("demo.yaml", &text)]));
    assert_eq!(locate(&tracker, "fixed", None).unwrap().name, "demo-node-a");
}

#[test]
fn a_removed_pod_is_remembered_for_ten_minutes() {
    let mut tracker = Tracker::new();
    tracker.list(&[&api_pod("a")]);
    tracker.list(&[]);
    for (seconds, known) in [(599, true), (1, false)] {
        tracker.wait(seconds);
        tracker.review();
        assert_eq!(locate(&tracker, "uid-a", None).is_some(), known);
    }
}

#[test]
fn only_the_latest_removed_pods_are_remembered() {
    let mut tracker = Tracker::new();
    for number in 0..=MAX_REMEMBERED {
        tracker.list(&[&api_pod(&number.to_string())]);
    }
    tracker.list(&[]);
    assert_eq!(locate(&tracker, "uid-0", None), None);
    assert_eq!(locate(&tracker, "uid-1", None).unwrap().name, "1");
}

#[test]
fn the_workload_comes_from_the_controller_alone() {
    let cases = [
        ("ReplicaSet", "api-7d9c5b6f4", true, "Deployment/api"),
        ("ReplicaSet", "api-canary", true, "ReplicaSet/api-canary"),
        ("StatefulSet", "db", true, "StatefulSet/db"),
        ("DaemonSet", "cni", true, "DaemonSet/cni"),
        ("Job", "nightly-backup-29345678", true, "Job/nightly-backup"),
        ("Job", "migrate-20260101", true, "Job/migrate-20260101"),
        ("Job", "migrate-2", true, "Job/migrate-2"),
        ("Job", "bystander", false, "Pod/a"),
        ("Workflow", "build", true, "Workflow/build"),
    ];
    let pod = with(
        &api_pod("a"),
        "metadata labels pod-template-hash",
        json!("7d9c5b6f4"),
    );
    for (kind, name, controller, expected) in cases {
        let owners = json!([{"kind": kind, "name": name, "controller": controller}]);
        let owned = slim(&with(&pod, "metadata ownerReferences", owners));
        assert_eq!(workload(&owned), expected);
    }
}
