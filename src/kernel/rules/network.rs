//! The network stack's tables, and network devices.

use super::{Reason, reason};
use crate::{
    kernel::wording::{after, starts},
    model::finding::Attribution,
};

#[rustfmt::skip]
pub static REASONS: &[Reason] = &[
    reason("ConntrackFull", Attribution::UNVERIFIED, &[starts("nf_conntrack: ", r"(?:nf_conntrack: )?table full(?: in netns \d+)?, dropping packet")]),
    reason("NeighbourTableOverflow", Attribution::UNVERIFIED, &[starts("neighbour: ", r"\w+: neighbou?r table overflow")]),
    reason("TcpOutOfMemory", Attribution::UNVERIFIED, &[starts("TCP: out of memory -- consider tuning tcp_mem", "")]),
    reason("SynFlood", Attribution::UNVERIFIED, &[
        starts("TCP: ", r"\w+: Possible SYN flooding on port (?<port>\S+)\. ").keyed("$port"),
    ]),
    reason("NicTransmitTimeout", Attribution::NODE, &[
        starts("NETDEV WATCHDOG: ", r"(?<device>\S+) \(.*\): transmit queue \d+ timed out"),
        after(r"(?:\S+ \S+ )?(?<device>[^\s\[]+): ", "NETDEV WATCHDOG: CPU: ", r"\d+: transmit queue \d+ timed out"),
    ]),
    reason("UnregisterNetDevice", Attribution::UNVERIFIED, &[starts("unregister_netdevice: waiting for ", r"(?<device>\S+) to become free")]),
];
