use super::{KEY, SIGNAL, World, cni_pod};
use crate::model::condition::Status;

/// A Node that has registered with the taint, and whose signal is False.
fn closed(keys: &str) -> World {
    let mut world = World::with(&format!("{SIGNAL}, {keys}"));
    world.taint(KEY, "NoSchedule");
    world.signal(Status::False);
    world.settle();
    world
}

#[test]
fn the_event_tells_how_long_the_gate_waited() {
    let mut world = closed("");
    assert!(world.is_tainted_after(65));
    assert_eq!(
        world.view().message,
        "waiting for condition Signal=True (Signal is False)"
    );
    world.signal(Status::True);
    assert!(!world.is_tainted_after(0));
    assert_eq!(
        world.events,
        [
            "GateOpened: gate g removed the taint example.com/g after 1m5s: all requirements are met; \
          counted from when the node booted: condition Signal=True after 2m45s"
        ]
    );
}

#[test]
fn an_open_gate_never_adds_its_taint() {
    let mut world = World::with(SIGNAL);
    world.signal(Status::False);
    assert!(!world.is_tainted_after(3600));
    world.reboot();
    assert!(!world.is_tainted_after(3600));
    assert!(world.events.is_empty() && world.node.metadata.annotations.is_empty());
}

#[test]
fn a_gate_with_an_effect_leaves_the_other_effects_of_its_key() {
    for (effect, left) in [
        ("", &[][..]),
        ("effect: NoExecute", &["example.com/g:NoSchedule"]),
    ] {
        let mut world = World::of(&format!(
            "{{name: g, taint: {{key: {KEY}, {effect}}}, {SIGNAL}}}"
        ));
        world.taint(KEY, "NoSchedule");
        world.taint(KEY, "NoExecute");
        world.signal(Status::True);
        world.settle();
        assert_eq!(world.taints(), left);
    }
}

#[test]
fn the_hold_counts_from_the_last_requirement() {
    let mut world =
        World::with("requires: [{daemonSet: kube-system/cni}, {file: /up}], stableFor: 5s");
    world.taint(KEY, "NoSchedule");
    world.pods = Some(vec![cni_pod("cni", Some(100))]);
    world.answer_file("/up", false);
    assert!(world.is_tainted_after(12));
    world.answer_file("/up", true);
    assert!(world.is_tainted_after(4));
    assert_eq!(world.view().reason, "Stabilizing");
    assert!(!world.is_tainted_after(1));
}

#[test]
fn the_hold_starts_again_after_a_flap_an_unknown_or_a_lost_watch() {
    let lapses: [fn(&mut World); 3] = [
        |world| world.signal(Status::False),
        |world| world.signal(Status::Unknown),
        |world| world.sees_node = false,
    ];
    for lapse in lapses {
        let mut world = closed("stableFor: 10s");
        world.signal(Status::True);
        world.pass(9);
        lapse(&mut world);
        assert!(world.is_tainted_after(5));
        world.sees_node = true;
        world.signal(Status::True);
        assert!(world.is_tainted_after(9));
        assert!(!world.is_tainted_after(1));
    }
}

#[test]
fn a_late_taint_waits_for_a_fresh_look_at_a_file() {
    let mut world = World::with("requires: [{file: /up}]");
    world.answer_file("/up", true);
    world.pass(50);
    let interval = |world: &World| world.gates.probes().next().unwrap().interval.as_secs();
    assert_eq!(interval(&world), 60);
    world.taint(KEY, "NoSchedule");
    assert!(world.is_tainted_after(0));
    assert_eq!(interval(&world), 1);
    world.answer_file("/up", true);
    assert!(!world.is_tainted_after(0));
}

#[test]
fn a_gate_that_selects_the_node_again_forgets_what_it_polled_before() {
    let mut world = World::with("requires: [{file: /up}], nodeSelector: pool=blue");
    world.answer_file("/up", true);
    world.taint(KEY, "NoSchedule");
    assert!(world.is_tainted_after(3600));
    assert_eq!(
        world.gates.conditions().count() + world.gates.probes().count(),
        0
    );
    world.label("pool", "blue");
    assert!(world.is_tainted_after(0));
}

#[test]
fn a_timeout_warns_once_even_across_a_restart() {
    let mut world = closed("timeout: {after: 10m}");
    world.pass(599);
    assert!(world.events.is_empty());
    assert!(world.is_tainted_after(1) && world.view().timed_out);
    world.restart();
    assert!(world.is_tainted_after(3600) && world.view().timed_out);
    assert_eq!(world.reasons(), ["GateTimedOut"]);
}

#[test]
fn a_timeout_runs_through_unknown_and_a_restart() {
    let mut world = closed("timeout: {after: 10m, action: open}");
    world.signal(Status::Unknown);
    world.pass(400);
    world.restart();
    assert!(world.is_tainted_after(199));
    assert!(!world.is_tainted_after(2));
    assert_eq!(world.reasons(), ["GateTimedOut", "GateOpened"]);

    world.taint(KEY, "NoSchedule");
    assert!(
        world.is_tainted_after(599),
        "a new taint gets a new timeout"
    );
}

#[test]
fn a_reboot_rearms_once_and_old_readiness_does_not_count() {
    let mut world = World::with(REARMING);
    world.pods = Some(vec![cni_pod("cni", Some(50))]);
    assert!(!world.is_tainted_after(10));
    world.restart();
    assert!(!world.is_tainted_after(10));
    world.reboot();
    assert!(world.is_tainted_after(10));
    assert!(
        world
            .view()
            .message
            .contains("has not turned Ready since the node booted")
    );
    world.pods = Some(vec![cni_pod("cni", Some(world.seconds))]);
    assert!(!world.is_tainted_after(0));
    world.pods = Some(Vec::new());
    world.restart();
    assert!(!world.is_tainted_after(10));
    assert_eq!(world.reasons(), ["GateClosed", "GateOpened"]);
}

const REARMING: &str = "requires: [{daemonSet: kube-system/cni}], rearmOnReboot: true";

#[test]
fn readiness_from_before_the_boot_does_not_open_a_rearming_gate_on_a_new_node() {
    let mut world = World::with(REARMING);
    world.boot.began = super::Now::at(90).wall;
    world.pods = Some(vec![cni_pod("cni", Some(50))]);
    world.taint(KEY, "NoSchedule");
    assert!(world.is_tainted_after(10));
    world.pods = Some(vec![cni_pod("cni", Some(world.seconds))]);
    assert!(!world.is_tainted_after(0));
}

#[test]
fn old_readiness_is_distrusted_across_a_restart_until_the_pod_is_seen_to_turn_ready() {
    let mut world = World::with(REARMING);
    world.pods = Some(vec![cni_pod("cni", Some(50))]);
    world.pass(10);
    world.reboot();
    assert!(world.is_tainted_after(10));
    world.restart();
    assert!(world.is_tainted_after(10));
    world.pods = Some(vec![cni_pod("cni", None)]);
    assert!(world.is_tainted_after(1));
    world.pods = Some(vec![cni_pod("cni", Some(60))]);
    assert!(!world.is_tainted_after(0));
}

#[test]
fn a_new_boot_id_with_an_old_uptime_still_distrusts_old_readiness() {
    let mut world = World::with(REARMING);
    world.pods = Some(vec![cni_pod("cni", Some(50))]);
    world.pass(10);
    world.reboot();
    world.boot.began = super::Now::at(0).wall;
    assert!(world.is_tainted_after(10));
}

#[test]
fn a_gate_rearms_only_where_its_present_requirements_have_been_met() {
    let gate = |name| {
        format!(
            "{{name: g, taint: {{key: {KEY}}}, requires: [{{daemonSet: kube-system/{name}}}], rearmOnReboot: true}}"
        )
    };
    let mut world = World::of(&gate("cin"));
    let is_tainted_after_a_reboot = |world: &mut World| {
        world.pods = Some(vec![cni_pod("cni", Some(world.seconds))]);
        world.pass(10);
        world.reboot();
        world.is_tainted_after(10)
    };
    assert!(!is_tainted_after_a_reboot(&mut world));
    world.reload(&gate("cni"));
    assert!(is_tainted_after_a_reboot(&mut world));
    world.pods = Some(vec![cni_pod("cni", Some(world.seconds))]);
    assert!(!world.is_tainted_after(10));
    world.reload(&gate("cin"));
    assert!(!is_tainted_after_a_reboot(&mut world));
}

#[test]
fn another_programs_condition_counts_after_a_reboot_once_it_is_written_again() {
    let mut world = World::with(&format!("{SIGNAL}, rearmOnReboot: true"));
    world.signal(Status::True);
    world.pass(7200);
    world.restart();
    assert!(!world.is_tainted_after(10));
    world.reboot();
    assert!(world.is_tainted_after(40));
    assert!(
        world
            .view()
            .message
            .contains("has not been written since the node booted")
    );
    world.signal(Status::True);
    assert!(!world.is_tainted_after(0));
}

const CNI_CONFIG: &str = "/etc/cni/net.d/*.conflist";

/// A node whose gate was met by a file of second 50, and which has rebooted and seen it again.
fn rebooted_with_an_old_file(others: &str) -> World {
    let mut world = World::with(&format!(
        "requires: [{{file: '{CNI_CONFIG}'}}, {others}], rearmOnReboot: true"
    ));
    world.pods = Some(vec![cni_pod("cni", Some(50))]);
    world.answer_file_written(CNI_CONFIG, 50);
    assert!(!world.is_tainted_after(10));
    world.reboot();
    world.pass(5);
    world.answer_file_written(CNI_CONFIG, 50);
    world
}

#[test]
fn a_file_counts_after_a_reboot_once_it_is_written_again() {
    let mut world = rebooted_with_an_old_file("");
    assert!(world.is_tainted_after(10));
    world.answer_file_written(CNI_CONFIG, world.seconds);
    assert!(!world.is_tainted_after(0));
}

#[test]
fn an_old_file_counts_beside_a_pod_that_shows_the_new_boot() {
    let mut world = rebooted_with_an_old_file("{daemonSet: kube-system/cni}");
    assert!(world.is_tainted_after(10));
    world.pods = Some(vec![cni_pod("cni", Some(world.seconds))]);
    assert!(!world.is_tainted_after(0));
}

#[test]
fn a_dry_run_does_not_say_that_a_taint_is_gone() {
    let mut world = closed("dryRun: true");
    world.signal(Status::True);
    assert!(world.is_tainted_after(0));
    assert!(world.view().message.contains("would have no taint"));
}

#[test]
fn a_crash_before_the_rearming_write_does_not_lose_it() {
    let mut world = World::with(&format!("{SIGNAL}, rearmOnReboot: true"));
    world.signal(Status::True);
    world.pass(10);
    world.reboot();
    world.decide();
    world.restart();
    assert!(world.is_tainted_after(0));
}

#[test]
fn a_rearmed_gate_gives_a_new_boot_the_whole_timeout() {
    let mut world = closed("rearmOnReboot: true, timeout: {after: 10m, action: open}");
    world.seconds += 3600;
    world.reboot();
    assert!(world.is_tainted_after(599));
    assert!(!world.is_tainted_after(1));
}

const AFTER_G: &str =
    "name: next, taint: {key: next}, requires: [{condition: {type: GateGClosed, status: False}}]";

#[test]
fn gates_that_wait_on_each_other_rearm_together_and_open_in_order() {
    let mut world = World::of(&format!(
        "{{{AFTER_G}, rearmOnReboot: true}}, {{name: g, taint: {{key: {KEY}}}, {SIGNAL}, rearmOnReboot: true}}"
    ));
    world.signal(Status::True);
    world.pass(10);
    world.reboot();
    world.seconds += 1;
    world.settle();
    assert_eq!(
        world.taints(),
        ["example.com/g:NoSchedule", "next:NoSchedule"]
    );
    world.signal(Status::True);
    world.decide();
    world.write();
    assert_eq!(world.taints(), ["next:NoSchedule"]);
    world.settle();
    assert!(world.taints().is_empty());
}

#[test]
fn a_dry_run_says_what_it_would_do_and_opens_no_other_gate() {
    let mut world = World::of(&format!(
        "{{{AFTER_G}}}, {{name: g, taint: {{key: {KEY}}}, {SIGNAL}, dryRun: true}}"
    ));
    world.taint(KEY, "NoSchedule");
    world.taint("next", "NoSchedule");
    world.signal(Status::True);
    world.pass(60);
    assert_eq!(world.taints().len(), 2);
    assert_eq!(world.view().open, Some(true));
    assert_eq!(world.reasons(), ["GateOpened"]);
    assert!(world.events[0].contains("dry run: gate g removed"));
}

#[test]
fn an_override_wins_over_requirements_and_the_timeout() {
    let mut world = closed("timeout: {after: 1m, action: open}");
    world.set_override("g=open");
    assert!(!world.is_tainted_after(0));
    world.signal(Status::True);
    world.set_override(" g = closed ");
    assert!(world.is_tainted_after(3600));
    assert_eq!(world.view().reason, "Overridden");
    world.set_override("");
    assert!(!world.is_tainted_after(0));
}

#[test]
fn each_mistake_in_an_override_is_told_once() {
    let mut world = World::of(&format!(
        "{{name: g, taint: {{key: {KEY}, effect: NoExecute}}, {SIGNAL}}}"
    ));
    world.set_override("g,g=closed,h=open");
    assert!(!world.is_tainted_after(60));
    let causes = [
        "write GATE=open",
        "never adds a NoExecute",
        "no gate has that name",
    ];
    assert_eq!(world.reasons(), ["AnnotationIgnored"; 3]);
    for (event, cause) in world.events.iter().zip(causes) {
        assert!(event.contains(cause), "{event}");
    }
}

#[test]
fn a_taint_that_we_did_not_add_outlives_its_gate() {
    let mut world = closed("");
    world.reload("");
    assert!(world.is_tainted_after(60));
}
