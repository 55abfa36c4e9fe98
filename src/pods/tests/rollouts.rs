//! A static pod's way from written to Ready, by its mirror and by its sandbox.

use serde_json::{Value, json};

use super::{folder, folder_of, scanned};
use crate::{
    model::{
        pod::{Content, Listing, PodInput, Trouble},
        sandbox::{ContainerRun, Sandbox},
    },
    pods::fixture::{NOTHING, Tracker, manifest, mirror_pod, with},
};

const POD: &str = "static pod default/demo-node-a of /etc/kubernetes/manifests/demo.yaml";
const NOT_READY: [&str; 1] = ["StaticPodNotReady default/demo-node-a"];
const LONG: u64 = 3600;

fn demo(tag: &str) -> PodInput {
    folder(&[("demo.yaml", &manifest("demo", &format!("app:{tag}")))])
}

fn mirror(tag: &str) -> Value {
    mirror_pod("demo", &format!("uid-{tag}"), &format!("app:{tag}"))
}

fn crashing(mirror: &Value) -> Value {
    let container = json!({"name": "c", "restartCount": 3,
        "state": {"waiting": {"reason": "CrashLoopBackOff", "message": "hunter2"}},
        "lastState": {"terminated": {"exitCode": 1}}});
    with(
        &unready(mirror),
        "status containerStatuses",
        json!([container]),
    )
}

fn unready(mirror: &Value) -> Value {
    with(mirror, "status conditions 0 status", json!("False"))
}

fn healthy() -> Tracker {
    let mut tracker = Tracker::new();
    tracker.step(demo("1"));
    tracker.list(&[&mirror("1")]);
    tracker.wait(LONG);
    tracker
}

impl Tracker {
    fn state(&self) -> String {
        self.pods.list_static(self.now).remove(0).state
    }

    /// The runtime has a sandbox that was made just now.
    fn runs(&mut self, tag: &str, reason: Option<&str>) {
        self.runs_after_restart(false, tag, reason);
    }

    fn runs_after_restart(&mut self, has_restarted: bool, tag: &str, reason: Option<&str>) {
        let trouble = reason.map(|it| Trouble {
            container: "c".into(),
            reason: it.into(),
            exit_code: Some(2),
        });
        let run = ContainerRun {
            name: "c".into(),
            created: self.now.wall,
            has_restarted,
            trouble,
        };
        self.step(PodInput::Sandboxes(Some(vec![Sandbox {
            key: "default/demo-node-a".into(),
            uid: format!("uid-{tag}"),
            is_up: true,
            created: self.now.wall,
            seen: None,
            containers: vec![run],
        }])));
    }

    fn raised_after(&mut self, seconds: u64) -> Vec<String> {
        self.wait(seconds);
        self.raised()
    }
}

#[test]
fn a_change_is_written_then_taken_then_ready_and_tells_both_times() {
    let mut tracker = healthy();
    assert_eq!(
        (tracker.events(), tracker.state()),
        (vec![], "ready".into())
    );
    tracker.step(demo("2"));
    assert_eq!(
        tracker.events(),
        [format!(
            "StaticPodChanged: {POD} has changed: image app:1 to app:2 (now image app:2)"
        )]
    );
    tracker.wait(2);
    assert_eq!(tracker.state(), "written");
    tracker.change(&unready(&mirror("2")));
    tracker.wait(12);
    assert_eq!(tracker.state(), "NotReady");
    tracker.change(&mirror("2"));
    assert_eq!(tracker.raised_after(LONG), NOTHING);
    let times = "taken by the kubelet after 2s, and Ready after 14s (image 1 to 2)";
    assert_eq!(
        tracker.events(),
        [format!("StaticPodRolledOut: {POD} has rolled out: {times}")]
    );
    assert_eq!(
        (tracker.state(), &tracker.pods.probe),
        ("ready".into(), &None)
    );
    assert_eq!(tracker.pods.stats()[0].ready_times.within[3..5], [0, 1]);
}

#[test]
fn a_rollout_goes_on_over_a_restart_and_repeats_no_event() {
    let mut tracker = healthy();
    tracker.step(demo("2"));
    tracker.wait(5);
    let mut tracker = tracker.restarted();
    assert_eq!(tracker.step(demo("2")), NOTHING);
    assert_eq!(tracker.list(&[&mirror("1")]), NOTHING);
    assert_eq!(
        (tracker.events(), tracker.state()),
        (vec![], "written".into())
    );
    tracker.change(&mirror("2"));
    tracker.wait(5);
    assert!(matches!(&tracker.events()[..], [event] if event.contains("Ready after 5s")));
}

#[test]
fn changes_while_the_agent_was_down_are_told_and_those_of_a_first_install_are_not() {
    let mut first = Tracker::new();
    first.step(folder_of("demo.yaml", Content::Unsettled));
    first.step(demo("1"));
    assert_eq!(first.events(), NOTHING);
    assert!(first.operations()[0].initial && first.pods.stats()[0].operations[0] == ("ADD", 0));

    let privileged = manifest("new", "app:9") + "    securityContext: {privileged: true}\n";
    let mut tracker = first.restarted();
    tracker.step(folder(&[("new.yaml", &privileged)]));
    tracker.wait(3);
    let added = "StaticPodAdded: static pod default/new-node-a of /etc/kubernetes/manifests/new.yaml was added (image app:9, privileged)";
    assert_eq!(
        tracker.events(),
        [
            added.to_owned(),
            format!("StaticPodRemoved: {POD} was removed (image app:1)")
        ]
    );
}

#[test]
fn a_file_that_is_being_written_or_cannot_be_read_at_a_restart_is_not_removed() {
    let unreadable = || Content::Unreadable("denied".into());
    for first in [
        folder_of("demo.yaml", Content::Unsettled),
        folder_of("demo.yaml", unreadable()),
        scanned(Listing::Unreadable("denied".into())),
    ] {
        let mut tracker = healthy().restarted();
        assert_eq!(tracker.step(first), NOTHING);
        tracker.wait(LONG);
        assert_eq!(
            (tracker.step(demo("1")), tracker.events()),
            (vec![], vec![])
        );
    }
}

#[test]
fn a_copy_a_rename_and_a_short_absence_are_no_change() {
    let same = manifest("demo", "app:1");
    for files in [
        &[("demo.yaml", &*same), ("demo.yaml.bak", &same)][..],
        &[("renamed.yaml", &same)],
        &[],
    ] {
        let mut tracker = healthy();
        tracker.step(folder(files));
        tracker.wait(2);
        tracker.step(demo("1"));
        assert_eq!(
            (tracker.raised_after(LONG), tracker.events()),
            (vec![], vec![])
        );
    }
}

#[test]
fn kubeadms_move_out_and_in_is_one_change() {
    let mut tracker = healthy();
    tracker.step(folder(&[]));
    tracker.wait(1);
    tracker.step(demo("2"));
    tracker.wait(60);
    assert!(matches!(&tracker.events()[..], [event] if event.starts_with("StaticPodChanged")));
}

#[test]
fn an_edit_that_a_backup_hides_is_not_what_runs() {
    let mut tracker = healthy();
    tracker.step(folder(&[
        ("demo.yaml", &manifest("demo", "app:2")),
        ("demo.yaml.bak", &manifest("demo", "app:1")),
    ]));
    assert_eq!(
        (tracker.events(), tracker.state()),
        (vec![], "shadowed".into())
    );
}

#[test]
fn the_mirror_of_a_first_edit_does_not_pass_for_a_second_edits() {
    let mut tracker = healthy();
    tracker.step(demo("2"));
    let seen = json!(tracker.now.wall);
    tracker.wait(10);
    tracker.step(demo("3"));
    tracker.change(&with(
        &mirror("2"),
        "metadata annotations kubernetes.io/config.seen",
        seen,
    ));
    tracker.wait(10);
    assert_eq!(tracker.state(), "written");
}

#[test]
fn a_crash_loop_is_raised_with_its_reason_and_change_until_a_fix_is_ready() {
    let mut tracker = healthy();
    tracker.step(demo("2"));
    tracker.change(&crashing(&mirror("2")));
    assert_eq!(tracker.raised_after(119), NOTHING);
    assert_eq!(tracker.raised_after(1), NOT_READY);
    let cause = "CrashLoopBackOff in container c (exit code 1); its last change, at 2027-01-15T09:16:40Z: image 1 to 2";
    assert_eq!(
        tracker.result("StaticPodNotReady").unwrap().message,
        format!("{POD} is not Ready: {cause}")
    );

    let restarted = json!([{"name": "c", "restartCount": 4}]);
    tracker.change(&with(&mirror("2"), "status containerStatuses", restarted));
    assert_eq!(
        tracker.raised_after(5),
        NOT_READY,
        "a run of five seconds is no recovery"
    );
    tracker.change(&crashing(&mirror("2")));
    tracker.step(demo("3"));
    assert_eq!(tracker.raised_after(30), NOT_READY);
    tracker.change(&mirror("3"));
    assert_eq!(tracker.raised_after(2), NOTHING);
}

#[test]
fn a_slow_start_within_its_probes_budget_and_a_sick_kubelet_raise_nothing() {
    let slow = manifest("demo", "app:1")
        + "    startupProbe: {tcpSocket: {port: 1}, failureThreshold: 24}\n";
    let mut tracker = Tracker::new();
    tracker.step(folder(&[("demo.yaml", &slow)]));
    tracker.list(&[&unready(&mirror("1"))]);
    assert_eq!(tracker.raised_after(359), NOTHING);
    assert_eq!(tracker.raised_after(1), NOT_READY);

    let mut tracker = healthy();
    tracker.kubelet_healthy = false;
    tracker.change(&unready(&mirror("1")));
    assert_eq!(tracker.raised_after(LONG), NOTHING);
}

#[test]
fn a_pod_that_has_run_to_its_end_is_no_problem() {
    let mut tracker = Tracker::new();
    tracker.step(folder(&[(
        "demo.yaml",
        &(manifest("demo", "app:1") + "  restartPolicy: Never\n"),
    )]));
    tracker.list(&[&with(
        &unready(&mirror("1")),
        "status phase",
        json!("Succeeded"),
    )]);
    assert_eq!(
        (tracker.raised_after(LONG), tracker.state()),
        (vec![], "completed".into())
    );
}

#[test]
fn the_runtime_shows_a_rollout_a_stale_pod_and_a_crash_while_the_api_is_down() {
    let mut tracker = healthy();
    tracker.step(PodInput::ApiLost);
    assert!(tracker.pods.probe.is_some());
    tracker.runs("1", None);
    tracker.step(demo("2"));
    assert_eq!(
        tracker.raised_after(120),
        ["MirrorPodStale default/demo-node-a"]
    );
    tracker.runs("2", None);
    tracker.wait(5);
    tracker.runs("2", None);
    let last = tracker.events().pop().unwrap();
    assert!(
        last.contains("Ready after 2m, as far as the runtime can tell"),
        "{last}"
    );

    tracker.step(demo("3"));
    tracker.runs("3", Some("CrashLoopBackOff"));
    assert_eq!(tracker.raised_after(120), NOT_READY);
}

#[test]
fn a_crash_loop_that_a_slow_runtime_shows_as_running_is_not_ready() {
    let probed = manifest("demo", "app:2") + "    readinessProbe: {tcpSocket: {port: 1}}\n";
    let mut tracker = healthy();
    tracker.step(PodInput::ApiLost);
    tracker.step(folder(&[("demo.yaml", &probed)]));
    for (reason, seconds) in [(None, 20), (None, 20), (Some("Error"), 20), (None, 30)] {
        tracker.runs_after_restart(true, "2", reason);
        tracker.wait(seconds);
        assert_ne!(tracker.state(), "ready");
    }
    tracker.runs_after_restart(true, "2", None);
    assert_eq!(tracker.state(), "ready");
}

#[test]
fn an_api_outage_does_not_make_a_pod_that_fails_its_probes_ready() {
    let probed = manifest("demo", "app:1") + "    readinessProbe: {tcpSocket: {port: 1}}\n";
    let mut tracker = Tracker::new();
    tracker.step(folder(&[("demo.yaml", &probed)]));
    tracker.list(&[&unready(&mirror("1"))]);
    tracker.wait(120);
    tracker.step(PodInput::ApiLost);
    tracker.runs("1", None);
    assert_eq!(tracker.raised_after(LONG), NOT_READY);
}

#[test]
fn the_runtime_is_asked_seldom_unless_a_pod_fails_or_the_api_is_lost() {
    let interval = |tracker: &Tracker| tracker.pods.probe.as_ref().unwrap().interval.as_secs();
    let mut tracker = Tracker::new();
    tracker.step(demo("1"));
    tracker.list(&[]);
    assert_eq!(interval(&tracker), 30);
    tracker.runs("1", Some("Error"));
    assert_eq!(interval(&tracker), 5);
    tracker.step(PodInput::Sandboxes(Some(Vec::new())));
    assert_eq!(interval(&tracker), 30);
    tracker.step(PodInput::ApiLost);
    assert_eq!(interval(&tracker), 5);
}

#[test]
fn a_missing_mirror_tells_whether_its_pod_runs_unseen() {
    let mut tracker = Tracker::new();
    tracker.step(folder(&[(
        "demo.yaml",
        &(manifest("demo", "app:1") + "    securityContext: {privileged: true}\n"),
    )]));
    tracker.list(&[]);
    tracker.runs("1", None);
    tracker.wait(120);
    let message = |tracker: &Tracker| tracker.result("MirrorPodMissing").unwrap().message.clone();
    assert!(message(&tracker).ends_with(": it is running unseen (image app:1, privileged)"));
    tracker.step(PodInput::Sandboxes(Some(Vec::new())));
    assert!(message(&tracker).contains(": it is not running"));
}
