use super::{KEY, SIGNAL, World};
use crate::model::{condition::Status, node::annotation};

fn gate(keys: &str) -> String {
    format!("{{name: g, taint: {{key: {KEY}}}, {SIGNAL}, mode: continuous, maxNodes: 1, {keys}}}")
}

fn failing(keys: &str) -> World {
    let mut world = World::of(&gate(keys));
    world.label("pool", "blue");
    world.signal(Status::False);
    world
}

fn closed(keys: &str) -> World {
    let mut world = failing(keys);
    assert!(world.is_tainted_after(60) && world.holds_slot);
    world
}

#[test]
fn by_default_it_closes_after_a_minute_and_opens_after_a_minute() {
    let mut world = failing("");
    assert!(!world.is_tainted_after(59) && !world.holds_slot);
    assert!(world.is_tainted_after(1) && world.holds_slot);
    assert_eq!(
        world.node.annotation(annotation::TAINTS),
        Some("example.com/g:NoSchedule")
    );
    world.signal(Status::True);
    assert!(world.is_tainted_after(59));
    assert!(!world.is_tainted_after(1) && !world.holds_slot);
    assert!(world.node.metadata.annotations.is_empty());
    assert_eq!(world.reasons(), ["GateClosed", "GateOpened"]);
}

#[test]
fn unknown_neither_closes_nor_opens_it() {
    let mut world = failing("");
    world.pass(59);
    world.signal(Status::Unknown);
    assert!(!world.is_tainted_after(3600));
    world.signal(Status::False);
    assert!(!world.is_tainted_after(59));
    assert!(world.is_tainted_after(1));
    world.signal(Status::Unknown);
    assert!(world.is_tainted_after(3600));
}

#[test]
fn without_a_slot_it_says_so_once_and_takes_the_next() {
    let mut world = failing("");
    world.slot_is_free = false;
    assert!(!world.is_tainted_after(3600));
    assert_eq!(world.view().reason, "NoSlot");
    world.slot_is_free = true;
    assert!(world.is_tainted_after(0));
    assert_eq!(world.reasons(), ["GateOutOfSlots", "GateClosed"]);
}

#[test]
fn a_slot_outlasts_a_write_that_may_still_land() {
    let mut world = failing("failingFor: 0s");
    world.slot_is_free = false;
    world.settle();
    world.slot_is_free = true;
    world.serve_slots();
    world.decide();
    assert_eq!(world.gates.change.add.len(), 1);
    // The writer tries in vain all this while, and the gates hear nothing of it.
    world.seconds += 100;
    world.signal(Status::True);
    world.decide();
    world.serve_slots();
    assert!(
        world.holds_slot,
        "the Node still has the order that the write tests"
    );
    assert!(!world.is_tainted_after(0) && !world.holds_slot);

    world.taint(KEY, "NoSchedule");
    world.signal(Status::False);
    world.settle();
    assert_eq!(
        world.reasons(),
        ["GateOutOfSlots"],
        "that taint is not our doing"
    );
}

#[test]
fn a_restart_keeps_the_slot_of_a_tainted_node_even_under_an_override() {
    for order in ["", "g=closed"] {
        let mut world = closed("");
        world.set_override(order);
        world.signal(Status::Unknown);
        world.slot_is_free = false;
        world.restart();
        assert!(world.is_tainted_after(60) && world.holds_slot, "{order}");
    }
}

#[test]
fn a_restart_frees_a_slot_whose_taint_was_never_written() {
    let mut world = closed("");
    world.node.spec.taints.clear();
    world.signal(Status::True);
    world.restart();
    assert!(!world.is_tainted_after(0) && !world.holds_slot);
}

#[test]
fn no_slot_is_taken_while_the_nodes_watch_is_down() {
    let mut world = failing("");
    world.slot_is_free = false;
    world.pass(60);
    (world.sees_node, world.slot_is_free) = (false, true);
    assert!(!world.is_tainted_after(60) && !world.holds_slot);
}

#[test]
fn a_taint_from_registration_needs_no_slot() {
    let mut world = failing("");
    world.taint(KEY, "NoSchedule");
    assert!(world.is_tainted_after(600) && !world.holds_slot);
    world.signal(Status::True);
    assert!(!world.is_tainted_after(60));
}

#[test]
fn our_taint_and_slot_go_when_the_gate_no_longer_acts() {
    let endings: [fn(&mut World); 3] = [
        |world| world.label("pool", "green"),
        |world| world.reload(""),
        |world| world.reload(&gate("dryRun: true")),
    ];
    for end in endings {
        let mut world = closed("nodeSelector: pool=blue");
        world.taint("example.com/other", "NoSchedule");
        end(&mut world);
        world.settle();
        assert_eq!(world.taints(), ["example.com/other:NoSchedule"]);
        assert!(!world.holds_slot && world.node.metadata.annotations.is_empty());
        assert!(
            world.events[1].contains("no longer acts"),
            "{:?}",
            world.events
        );
    }
}

#[test]
fn a_timeout_that_opened_it_holds_until_the_requirements_were_met_once() {
    let mut world = closed("timeout: {after: 10m, action: open}");
    assert!(!world.is_tainted_after(600) && !world.holds_slot);
    world.restart();
    assert!(!world.is_tainted_after(300));
    world.signal(Status::True);
    world.settle();
    world.signal(Status::False);
    assert!(world.is_tainted_after(60));
}

#[test]
fn a_dry_run_touches_neither_the_taints_nor_a_slot() {
    let mut world = failing("dryRun: true");
    assert!(!world.is_tainted_after(600) && !world.holds_slot);
    assert_eq!(world.view().open, Some(false));
    world.signal(Status::True);
    world.pass(60);
    assert_eq!(world.reasons(), ["GateClosed", "GateOpened"]);
    assert!(world.node.metadata.annotations.is_empty());
}

#[test]
fn a_fight_over_the_taint_is_slowed_down_and_told_once_and_won_after_its_end() {
    for is_failing in [true, false] {
        let mut world = closed("stableFor: 0s");
        world.signal(if is_failing {
            Status::False
        } else {
            Status::True
        });
        let mut rounds = 0;
        for _ in 0..300 {
            while world.is_tainted_after(0) == is_failing {
                rounds += 1;
                world.node.spec.taints.clear();
                if !is_failing {
                    world.taint(KEY, "NoSchedule");
                }
            }
            assert_eq!(world.view().reason, "Contested");
            world.seconds += 1;
        }
        assert!((15..25).contains(&rounds), "{rounds}");
        assert_eq!(
            world
                .reasons()
                .iter()
                .filter(|it| **it == "GateContested")
                .count(),
            1
        );
        assert_eq!(world.is_tainted_after(20), is_failing);
    }
}

#[test]
fn a_gate_that_flaps_by_itself_or_is_undone_now_and_then_is_in_no_fight() {
    let mut world = failing("failingFor: 0s, stableFor: 0s");
    for _ in 0..10 {
        for (signal, is_tainted) in [(Status::False, true), (Status::True, false)] {
            world.signal(signal);
            assert_eq!(world.is_tainted_after(0), is_tainted);
        }
    }
    // Another controller that taints the node while it fails agrees with the gate.
    for _ in 0..10 {
        world.signal(Status::Unknown);
        assert!(!world.is_tainted_after(0));
        world.taint(KEY, "NoSchedule");
        assert!(world.is_tainted_after(0));
        world.signal(Status::False);
        assert!(world.is_tainted_after(0));
        world.signal(Status::True);
        assert!(!world.is_tainted_after(0));
    }
    for _ in 0..10 {
        world.taint(KEY, "NoSchedule");
        assert!(!world.is_tainted_after(0));
        world.pass(120);
    }
    assert!(!world.reasons().contains(&"GateContested"));
}
