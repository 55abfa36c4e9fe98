use super::{World, cni_pod};
use crate::model::{
    condition::Status,
    gate::Truth::{self, Met, Unknown, Unmet},
    node::CsiDriver,
    pod::Pod,
};

/// How `requirement` stands once `arrange` has changed an empty node.
fn judged(requirement: &str, arrange: impl FnOnce(&mut World)) -> (Truth, String) {
    let mut world = World::with(&format!("requires: [{{{requirement}}}]"));
    arrange(&mut world);
    world.decide();
    let view = world.view().requirements.remove(0);
    (view.state, view.why)
}

#[test]
fn the_pod_nearest_to_ready_is_named() {
    let old = Pod {
        terminating: true,
        ..cni_pod("old", Some(1))
    };
    let finished = |phase: &str| Pod {
        phase: phase.into(),
        ..cni_pod("evicted", Some(1))
    };
    let cases = [
        (None, Unknown, "the node's pods are not known"),
        (
            Some(vec![]),
            Unmet,
            "no pod matches; its DaemonSet has to tolerate the taint",
        ),
        (
            Some(vec![finished("Failed")]),
            Unmet,
            "pod evicted has finished",
        ),
        (
            Some(vec![finished("Succeeded")]),
            Unmet,
            "pod evicted has finished",
        ),
        (Some(vec![old.clone()]), Unmet, "pod old is terminating"),
        (
            Some(vec![old.clone(), cni_pod("new", None)]),
            Unmet,
            "pod new is not Ready",
        ),
        (
            Some(vec![cni_pod("new", Some(1)), old]),
            Met,
            "pod new is Ready",
        ),
    ];
    for requirement in [
        "pod: {namespace: kube-system, selector: 'app in (cni, x),!canary'}",
        "daemonSet: kube-system/cni",
    ] {
        for (pods, state, why) in cases.clone() {
            let why = if requirement.starts_with("pod") {
                why.split("; its DaemonSet").next().unwrap()
            } else {
                why
            };
            assert_eq!(
                judged(requirement, |world| world.pods = pods),
                (state, why.to_owned())
            );
        }
    }
}

#[test]
fn a_lookalike_pod_does_not_count() {
    let elsewhere = Pod {
        namespace: "default".to_owned(),
        ..cni_pod("a", Some(1))
    };
    let owner = Some(("ReplicaSet".to_owned(), "cni".to_owned()));
    let replica = Pod {
        owner,
        ..cni_pod("b", Some(1))
    };
    for (requirement, pod) in [
        (
            "pod: {namespace: kube-system, selector: app=cni}",
            elsewhere.clone(),
        ),
        ("daemonSet: kube-system/cni", elsewhere),
        ("daemonSet: kube-system/cni", replica),
    ] {
        assert_eq!(
            judged(requirement, |world| world.pods = Some(vec![pod])).0,
            Unmet
        );
    }
}

#[test]
fn an_absent_condition_of_another_owner_is_unknown_unless_told() {
    for (keys, state) in [
        ("", Unknown),
        ("ifAbsent: met", Met),
        ("ifAbsent: unmet", Unmet),
    ] {
        let requirement = format!("condition: {{type: Signal, status: False, {keys}}}");
        assert_eq!(judged(&requirement, |_| {}).0, state);
        assert_eq!(
            judged(&requirement, |world| world.signal(Status::Unknown)).0,
            Unknown
        );
    }
}

#[test]
fn our_own_condition_counts_as_false_where_it_does_not_apply() {
    for (keys, ours, state) in [
        ("status: False", None, Met),
        ("status: True", None, Unmet),
        ("status: False, ifAbsent: unmet", None, Unmet),
        ("status: False", Some(Status::True), Unmet),
        ("status: False", Some(Status::Unknown), Unknown),
    ] {
        let requirement = format!("condition: {{type: KernelDeadlock, {keys}}}");
        assert_eq!(
            judged(&requirement, |world| world.kernel_deadlock = ours).0,
            state,
            "{keys}"
        );
    }
}

#[test]
fn a_driver_needs_its_volume_limit_only_if_asked() {
    let state = |requirement, volume_limit| {
        let driver = CsiDriver {
            name: "ebs".to_owned(),
            volume_limit,
        };
        judged(requirement, |world| world.drivers = Some(vec![driver])).0
    };
    assert_eq!(state("csiDriver: ebs", None), Met);
    assert_eq!(state("csiDriver: efs", None), Unmet);
    assert_eq!(
        state("csiDriver: {name: ebs, volumeLimit: true}", None),
        Unmet
    );
    assert_eq!(
        state("csiDriver: {name: ebs, volumeLimit: true}", Some(25)),
        Met
    );
    assert_eq!(
        judged("csiDriver: ebs", |world| world.drivers = None).0,
        Unknown
    );
}

#[test]
fn resources_are_compared_as_quantities() {
    for (offered, min, state) in [
        ("0", "1", Unmet),
        ("7", "8", Unmet),
        ("10", "8", Met),
        ("1k", "1000", Met),
        ("2G", "2Gi", Unmet),
    ] {
        let offer = |world: &mut World| {
            world.node.status.allocatable = [("x".to_owned(), offered.to_owned())].into();
        };
        assert_eq!(
            judged(&format!("resource: {{name: x, min: {min}}}"), offer).0,
            state,
            "{offered}"
        );
    }
}

#[test]
fn any_of_takes_its_best_alternative() {
    let requirement = "anyOf: [{csiDriver: ebs}, {condition: {type: Signal, status: True}}]";
    for (signal, state) in [
        (Status::True, Met),
        (Status::Unknown, Unknown),
        (Status::False, Unmet),
    ] {
        assert_eq!(judged(requirement, |world| world.signal(signal)).0, state);
    }
}

#[test]
fn a_requirement_for_other_nodes_is_met_alone_and_left_out_of_an_any_of() {
    let single = "csiDriver: ebs, nodeSelector: cloud=aws";
    let either = format!("anyOf: [{{{single}}}, {{csiDriver: pd, nodeSelector: cloud=gcp}}]");
    let nested = format!("anyOf: [{{anyOf: [{{{single}}}]}}, {{csiDriver: pd}}]");
    for (requirement, cloud, state) in [
        (single, "aws", Unmet),
        (single, "gcp", Met),
        (&either, "aws", Unmet),
        (&either, "gcp", Unmet),
        (&either, "azure", Met),
        (&nested, "gcp", Unmet),
    ] {
        assert_eq!(
            judged(requirement, |world| world.label("cloud", cloud)).0,
            state,
            "{requirement} on {cloud}"
        );
    }
    assert_eq!(judged(&either, |world| world.sees_node = false).0, Unknown);
}

#[test]
fn a_condition_whose_heartbeat_passes_its_max_age_is_unmet_until_the_next() {
    let mut world = World::with(
        "requires: [{condition: {type: Signal, status: True, maxAge: 5m}}], \
         mode: continuous, maxNodes: 1, failingFor: 0s",
    );
    world.signal(Status::True);
    assert!(!world.is_tainted_after(299));
    assert!(world.is_tainted_after(1));
    assert!(
        world
            .view()
            .message
            .contains("its heartbeat is 5m old (maxAge: 5m)")
    );
    world.signal(Status::True);
    assert!(!world.is_tainted_after(60));

    let mut world = World::with(super::SIGNAL);
    world.signal(Status::True);
    world.pass(7200);
    assert_eq!(world.view().requirements[0].state, Met);
}
