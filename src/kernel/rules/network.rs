//! The network stack's tables, and the devices that it makes itself.

use super::{Reason, reason};
use crate::{
    kernel::wording::{of, starts},
    model::finding::Attribution,
};

const BOND: &str = r"(?<device>[^\s:]+)";

#[rustfmt::skip]
pub static REASONS: &[Reason] = &[
    reason("ConntrackFull", Attribution::UNVERIFIED, &[starts("nf_conntrack: ", r"(?:nf_conntrack: )?table full(?: in netns \d+)?, dropping packet")]),
    reason("NeighbourTableOverflow", Attribution::UNVERIFIED, &[starts("neighbour: ", r"\w+: neighbou?r table overflow")]),
    reason("TcpOutOfMemory", Attribution::UNVERIFIED, &[starts("TCP: out of memory -- consider tuning tcp_mem", "")]),
    reason("SynFlood", Attribution::UNVERIFIED, &[
        starts("TCP: ", r"\w+: Possible SYN flooding on port (?<port>\S+)\. ").keyed("$port"),
    ]),
    // A pod can make a bond of its own, under any name.
    reason("BondDegraded", Attribution::NODE_EVENT, &[
        of(BOND, "(slave ", r"\S+\): link status definitely down"),
        of(BOND, "link status definitely down for interface ", ""),
        of(BOND, "now running without any active interface", ""),
    ]),
    reason("UnregisterNetDevice", Attribution::UNVERIFIED, &[starts("unregister_netdevice: waiting for ", r"(?<device>\S+) to become free")]),
];
