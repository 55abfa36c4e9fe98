use std::fs;

use super::*;
use crate::{
    checks::tests::Node,
    model::finding::Verdict::{NotApplicable, Ok, Raised, Unknown},
};

const NONE: [&str; 0] = [];

fn set(node: &Node, device: &str, is_active: bool) {
    let (state, physical) = if is_active {
        ("4: ACTIVE\n", "5: LinkUp\n")
    } else {
        ("1: DOWN\n", "2: Polling\n")
    };
    node.write(&format!("{CLASS}/{device}/ports/1/state"), state);
    node.write(&format!("{CLASS}/{device}/ports/1/phys_state"), physical);
}

#[tokio::test]
async fn a_port_that_was_active_is_down_until_it_is_back_and_an_uncabled_one_never_is() {
    let mut node = Node::checking("infiniband");
    node.expect("InfinibandPortDown", NotApplicable, "no InfiniBand")
        .await;
    set(&node, "mlx5_0", true);
    set(&node, "mlx5_1", false);
    assert_eq!(node.raised().await, NONE);
    set(&node, "mlx5_0", false);
    let mut node = node.reloaded("infiniband");
    assert_eq!(
        node.raised().await,
        ["InfinibandPortDown: mlx5_0 port 1 was active, and is DOWN (Polling)"]
    );
    set(&node, "mlx5_0", true);
    assert_eq!(node.raised().await, NONE);
    node.write(&format!("{CLASS}/mlx5_0/ports/1/state"), "ACT");
    node.expect("InfinibandPortDown", Unknown, "mlx5_0/ports/1/state")
        .await;
}

#[tokio::test]
async fn a_device_that_vanishes_is_down_unless_it_is_still_on_the_bus() {
    let mut node = Node::checking("infiniband");
    for (device, address) in [("mlx5_0", "0000:0c:00.0"), ("mlx5_1", "0000:12:00.0")] {
        set(&node, device, true);
        node.write(&format!("{}/{address}/vendor", pci::DEVICES), "0x15b3\n");
        node.link(
            &format!("{CLASS}/{device}/device"),
            &format!("{}/{address}", pci::DEVICES),
        );
    }
    assert_eq!(node.raised().await, NONE);
    for gone in [CLASS, "/sys/bus/pci/devices/0000:12:00.0"] {
        fs::remove_dir_all(node.path(gone)).unwrap();
    }
    assert_eq!(
        node.raised().await,
        ["InfinibandPortDown: mlx5_1 port 1 was active, and is gone"]
    );
}

#[tokio::test]
async fn a_port_that_a_pod_can_set_down_raises_nothing() {
    let mut node = Node::checking("infiniband");
    let devices = ["virtual", "soft", "lent"];
    for device in devices {
        set(&node, device, true);
    }
    node.link(&format!("{CLASS}/virtual/device/physfn"), "../0000:0c:00.0");
    node.write(&format!("{CLASS}/soft/parent"), "eth0\n");
    node.write(&format!("{CLASS}/lent/ports/1/link_layer"), "Ethernet\n");
    node.write(&format!("{CLASS}/lent/device/net/eth1"), "");
    assert_eq!(node.raised().await, NONE);
    fs::remove_file(node.path(&format!("{CLASS}/lent/device/net/eth1"))).unwrap();
    for device in devices {
        set(&node, device, false);
    }
    assert_eq!(node.raised().await, NONE);
}

#[tokio::test]
async fn fewer_active_ports_than_expected_raise_from_the_start() {
    let mut node = Node::configured("infiniband", "expected: 2");
    node.expect("InfinibandPortDown", Raised, "0 of the 2 expected")
        .await;
    set(&node, "mlx5_0", true);
    set(&node, "mlx5_1", false);
    node.expect(
        "InfinibandPortDown",
        Raised,
        "1 of the 2 expected InfiniBand ports are active; mlx5_1 port 1 is DOWN",
    )
    .await;
    set(&node, "mlx5_1", true);
    node.expect("InfinibandPortDown", Ok, "active ports: 2")
        .await;
    set(&node, "mlx5_0", false);
    node.expect("InfinibandPortDown", Raised, "mlx5_0 port 1 was active")
        .await;
}

#[tokio::test]
async fn losses_between_two_looks_are_flaps_and_an_old_or_reset_count_is_none() {
    let mut node = Node::checking("infiniband");
    set(&node, "mlx5_0", true);
    for (downs, expected) in [(40, 0), (41, 0), (0, 0), (2, 1)] {
        node.write(
            &format!("{CLASS}/mlx5_0/ports/1/counters/link_downed"),
            format!("{downs}\n"),
        );
        assert_eq!(node.raised().await.len(), expected, "{downs}");
    }
    node.expect(
        "InfinibandPortFlapping",
        Raised,
        "mlx5_0 port 1 went down and came back 3 times in 10m",
    )
    .await;
}

#[test]
fn with_no_counter_the_returns_are_counted_until_they_leave_the_window() {
    let mut check = Infiniband {
        expected: None,
        histories: BTreeMap::new(),
    };
    let mut flaps_at = |second, is_active: bool| {
        let port = Port {
            mark: "efa_0 1 ".into(),
            trouble: (!is_active).then(|| "DOWN".into()),
            downs: None,
            is_lent: false,
        };
        let known = [port.mark.clone()];
        let findings = check.judge(&[port], &known, Duration::from_secs(second));
        findings
            .iter()
            .any(|it| it.rule == FLAPPING.id() && it.verdict == Raised)
    };
    let seen: Vec<_> = (0..7)
        .map(|second| flaps_at(second, second % 2 == 0))
        .collect();
    assert_eq!(seen, [false, false, false, false, false, false, true]);
    assert!(!flaps_at(603, true));
}
