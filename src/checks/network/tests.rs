//! Links and routes are real, in a namespace of the test's own. Bonds and counters are fixtures.

use std::time::Duration;

use futures_util::FutureExt;

use super::{
    allowances::Allowances,
    outages::Outages,
    snapshot::{Route, Snapshot},
};
use crate::{
    checks::tests::*,
    host::{
        fixture::{is_in_own_namespaces, shell},
        netlink::{Changes, Family, Link, LinkState, Routing},
    },
};

const NONE: [&str; 0] = [];
const DEFAULT: &str = "ip route add default via 10.0.0.1";

fn add_link(name: &str, subnet: u8) {
    shell(&format!(
        "ip link add {name} type veth peer name far-{name}
         ip link set far-{name} up; ip link set {name} up
         ip address add 10.0.{subnet}.2/24 dev {name}
         ip address add fd00:{subnet}::2/64 dev {name} nodad"
    ));
}

/// A node with the link `eth0`, for which a loss need not last.
fn node() -> Node {
    add_link("eth0", 0);
    at_once(Node::checking("network"))
}

fn at_once(mut node: Node) -> Node {
    node.runner.cx.is_one_look = true;
    node
}

/// The kernel can take a second to pass a carrier's change on.
async fn expect_after(node: &mut Node, script: &str, expected: &[&str]) {
    shell(script);
    let deadline = crate::host::uptime() + Duration::from_secs(30);
    loop {
        let mut raised = node.raised().await;
        raised.retain(|it| !it.starts_with("UplinkFlapping"));
        if raised == expected {
            return;
        }
        assert!(
            crate::host::uptime() < deadline,
            "after {script}: {raised:?}"
        );
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::test]
async fn each_loss_is_named_and_ends_with_its_repair() {
    if !is_in_own_namespaces() {
        return;
    }
    let mut node = node();
    let forwarding = |value| format!("echo {value} >/proc/sys/net/ipv4/ip_forward");
    let lost = "DefaultRouteLost: the IPv4 default route over eth0 is gone";
    for (script, expected) in [
        (&*forwarding(0), &NONE[..]),
        (DEFAULT, &[]),
        (
            "ip link set far-eth0 down",
            &["UplinkDown: the uplink eth0 has no carrier"],
        ),
        ("ip link set far-eth0 up", &[]),
        (
            "ip link set eth0 down",
            &["UplinkDown: the uplink eth0 is set down"],
        ),
        ("ip link set eth0 up", &[lost]),
        (DEFAULT, &[]),
        ("ip route replace blackhole default", &[lost]),
        ("ip route replace default via 10.0.0.1", &[]),
        (
            "ip link set lo down",
            &["LoopbackDown: the loopback link lo is down"],
        ),
        ("ip link set lo up", &[]),
        (&forwarding(1), &[]),
        (
            &forwarding(0),
            &["IpForwardingOff: net.ipv4.ip_forward was on, and is now 0"],
        ),
        (&forwarding(1), &[]),
        ("ip link del eth0", &["UplinkDown: the uplink eth0 is gone"]),
    ] {
        expect_after(&mut node, script, expected).await;
        node = at_once(node.reloaded("network"));
        expect_after(&mut node, "true", expected).await;
    }
}

#[tokio::test]
async fn only_the_route_that_the_kernel_takes_is_judged() {
    if !is_in_own_namespaces() {
        return;
    }
    let mut node = node();
    add_link("eth1", 1);
    let lost = "DefaultRouteLost: the IPv4 default route over eth0 is gone";
    for (script, expected) in [
        (DEFAULT, &NONE[..]),
        // A CNI's table and a standby's route come and go.
        (
            "ip route add default via 10.0.1.1 table 2; ip route add default via 10.0.1.1 metric 9",
            &[],
        ),
        ("ip link set eth1 down", &[]),
        (
            "ip link set eth1 up; ip route add default via 10.0.1.1 table 2",
            &[],
        ),
        ("ip route del default", &[lost]),
        ("ip rule add lookup 2 priority 40000", &[]),
        // The uplink is now eth1.
        ("ip link set eth0 down", &[]),
        ("ip route flush table 2", &[&lost.replace("eth0", "eth1")]),
    ] {
        expect_after(&mut node, script, expected).await;
    }
}

#[tokio::test]
async fn a_route_over_two_links_raises_its_condition_only_with_both_down() {
    if !is_in_own_namespaces() {
        return;
    }
    let mut node = node();
    add_link("eth1", 1);
    let down = ["eth0", "eth1"].map(|it| format!("UplinkDown: the uplink {it} has no carrier"));
    expect_after(
        &mut node,
        "ip route add default nexthop via 10.0.0.1 nexthop via 10.0.1.1",
        &[],
    )
    .await;
    expect_after(&mut node, "ip link set far-eth0 down", &[&down[0]]).await;
    assert!(!node.findings("UplinkDown").await[0].can_raise());
    expect_after(
        &mut node,
        "ip link set far-eth1 down",
        &[&down[0], &down[1]],
    )
    .await;
    assert!(node.findings("UplinkDown").await[0].can_raise());
}

#[tokio::test]
async fn an_advertised_ipv6_route_is_missed_only_by_a_node_that_uses_ipv6() {
    if !is_in_own_namespaces() {
        return;
    }
    let mut node = node();
    let lost = ["DefaultRouteLost: the IPv6 default route over eth0 is gone"];
    let (add, delete) = (
        "ip -6 route add default via fd00:0::1",
        "ip -6 route del default",
    );
    expect_after(&mut node, &format!("{add} proto ra"), &[]).await;
    expect_after(&mut node, delete, &lost).await;
    expect_after(&mut node, DEFAULT, &[]).await;
    node.cluster.send_modify(|view| view.has_ipv6 = true);
    expect_after(&mut node, "true", &lost).await;
    node.cluster.send_modify(|view| view.has_ipv6 = false);
    expect_after(&mut node, add, &[]).await;
    expect_after(&mut node, delete, &lost).await;
}

#[tokio::test]
async fn the_check_is_woken_by_its_uplink_and_not_by_pods() {
    if !is_in_own_namespaces() {
        return;
    }
    let mut node = node();
    expect_after(&mut node, DEFAULT, &[]).await;
    // No event of its own is pending for a link that is down.
    shell("ip link add idle type veth peer name far-idle");
    let links = [Routing::open().unwrap().link_named("idle").unwrap()];
    let changes = Changes::subscribe().unwrap();
    add_link("veth1", 7);
    shell("ip route add 10.9.0.0/24 dev veth1; ip link del veth1");
    tokio::task::yield_now().await;
    for _ in 0..99 {
        assert_eq!(changes.next(&links).now_or_never(), None);
        tokio::task::yield_now().await;
    }
    for script in [
        "ip link set idle up",
        "ip route del default",
        "echo 0 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv4/ip_forward",
        "ip link set lo down",
    ] {
        changes.clear();
        shell(script);
        let heard = tokio::time::timeout(Duration::from_secs(30), changes.next(&links));
        assert!(heard.await.is_ok(), "{script}");
    }
}

fn snapshot(state: LinkState, carrier_losses: u32, is_lost: bool) -> Snapshot {
    let link = Link {
        index: 2,
        name: "ens3".into(),
        state,
        carrier_losses,
    };
    Snapshot {
        loopback: None,
        routes: vec![Route {
            family: Family::V4,
            is_lost,
            links: vec![link],
        }],
        forwarding_off: Vec::new(),
    }
}

/// For each look at that millisecond: the reasons that are raised, and with `?` those that are kept.
fn timeline(looks: &[(u64, LinkState, u32, bool)]) -> Vec<String> {
    let mut outages = Outages::default();
    let look = |&(millis, state, losses, is_lost): &(u64, _, _, _)| {
        let findings = outages.judge(
            &snapshot(state, losses, is_lost),
            Duration::from_millis(millis),
            false,
        );
        let words = findings
            .iter()
            .filter(|it| it.verdict == Raised || it.keeps_problem);
        let words = words.map(|it| {
            it.rule
                .replace("check/", if it.keeps_problem { "?" } else { "" })
        });
        words.collect::<Vec<_>>().join(" ")
    };
    looks.iter().map(look).collect()
}

#[test]
fn a_loss_is_raised_after_ten_seconds_and_a_link_that_returns_has_ten_more_for_its_route() {
    use LinkState::{SetDown, Up};
    let looks = [
        (0, Up, 0, false),
        (1000, SetDown, 1, true),
        (10_999, SetDown, 1, true),
        (11_000, SetDown, 1, true),
        (20_000, Up, 1, true),
        (30_000, Up, 1, true),
        (31_000, Up, 1, false),
    ];
    let waiting = "?UplinkDown ?DefaultRouteLost";
    let expected = [
        "",
        waiting,
        waiting,
        "UplinkDown ?DefaultRouteLost",
        waiting,
        "DefaultRouteLost",
        "",
    ];
    assert_eq!(timeline(&looks), expected);
}

#[test]
fn three_short_losses_are_flapping_for_ten_minutes_and_lease_renewals_are_not() {
    use LinkState::{NoCarrier, Up};
    let flaps = timeline(&[
        (0, Up, 40, false),
        (1000, NoCarrier, 41, false),
        (2000, Up, 41, false),
        (3000, Up, 41, true),
        (4000, Up, 41, false),
        (5000, Up, 42, false),
        (604_500, Up, 42, false),
        (605_000, Up, 42, false),
    ]);
    assert_eq!(
        flaps[4..],
        ["?UplinkFlapping", "UplinkFlapping", "?UplinkFlapping", ""]
    );
    let renewals =
        (0..9).flat_map(|at| [(at * 1000, Up, 0, true), (at * 1000 + 200, Up, 0, false)]);
    assert_eq!(timeline(&renewals.collect::<Vec<_>>()).last().unwrap(), "");
}

#[tokio::test]
async fn a_bond_is_degraded_by_a_member_that_is_down_or_gone_and_not_by_one_that_is_released() {
    if !is_in_own_namespaces() {
        return;
    }
    let mut node = Node::checking("network");
    node.expect("BondDegraded", NotApplicable, "no bond").await;
    node.write("/sys/class/net/bonding_masters", "bond0\n");
    let set = |node: &Node, members: &str, states: &[(&str, &str)]| {
        node.write("/sys/class/net/bond0/bonding/slaves", members);
        for (link, state) in states {
            node.write(
                &format!("/sys/class/net/{link}/bonding_slave/mii_status"),
                state,
            );
        }
    };
    set(
        &node,
        "a b c\n",
        &[("a", "up\n"), ("b", "down\n"), ("c", "up\n")],
    );
    node.write("/sys/class/net/bond0/flags", "0x1402\n");
    node.expect("BondDegraded", Ok, "bond0 is set down").await;
    node.write("/sys/class/net/bond0/flags", "0x1403\n");
    node.expect(
        "BondDegraded",
        Raised,
        "2 of the 3 members of bond0 are up, b is down",
    )
    .await;
    set(&node, "a b c\n", &[("b", "?")]);
    node.expect("BondDegraded", Unknown, "mii_status").await;
    set(&node, "a b\n", &[("b", "up\n")]);
    node.expect("BondDegraded", Ok, "2 of the 2").await;
    set(&node, "a\n", &[]);
    std::fs::remove_dir_all(node.path("/sys/class/net/b")).unwrap();
    node.expect("BondDegraded", Raised, "b is gone").await;
}

#[tokio::test]
async fn errors_count_from_the_first_reading_on_the_nic_below_the_uplink() {
    if !is_in_own_namespaces() {
        return;
    }
    let mut node = node();
    shell(DEFAULT);
    node.write("/sys/class/net/eth0/lower_nic", "");
    for (packets, errors, verdict, text) in [
        ("1000", "900", Ok, "from now on"),
        ("1020", "902", Ok, "2 of the last 22"),
        (
            "1990",
            "932",
            Raised,
            "30 of the last 1000 packets that nic received were errors",
        ),
        ("99000", "999", Ok, ""),
        ("10", "0", Ok, "0 of the last 0"),
        ("10", "many", Unknown, "rx_errors"),
    ] {
        let counters = [
            ("rx_packets", packets),
            ("rx_errors", errors),
            ("tx_packets", "5"),
            ("tx_errors", "0"),
        ];
        for (file, count) in counters {
            node.write(&format!("/sys/class/net/nic/statistics/{file}"), count);
        }
        node.expect("NicErrors", verdict, text).await;
    }
}

#[test]
fn an_allowance_is_exceeded_past_a_burst_and_not_by_a_trickle_or_its_past() {
    let mut allowances = Allowances::default();
    let mut look = |minute, count| {
        let counters = vec![
            ("tx_timeout".into(), count),
            ("pps_allowance_exceeded".into(), count),
        ];
        let readings = vec![("ens5".into(), Result::Ok(counters))];
        allowances
            .judge(readings, Duration::from_mins(minute))
            .remove(0)
    };
    assert!((0..60).all(|minute| look(minute, 1_000_000 + minute * 20).verdict == Ok));
    let message =
        "NetworkAllowanceExceeded: pps_allowance_exceeded of ens5 has grown by 820, to 1002000";
    assert_eq!(raised(&[look(60, 1_002_000)]), [message]);
    assert!(look(61, 1_002_000).keeps_problem);
    let later = look(71, 1_002_000);
    assert_eq!((later.verdict, later.keeps_problem), (Ok, false));
}

#[tokio::test]
async fn a_pods_own_network_and_a_garbled_sysctl_are_unknown() {
    let mut node = Node::checking("network");
    node.write("/proc/sys/net/ipv4/ip_forward", "yes");
    node.expect(
        "IpForwardingOff",
        Unknown,
        "ip_forward: it has an unknown format",
    )
    .await;
    node.leave_the_hosts_network();
    node.expect("UplinkDown", Unknown, "hostNetwork").await;
}
