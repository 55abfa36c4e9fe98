//! What a continuous gate asks of the cap, and the answers.

use std::time::Duration;

use super::{max_nodes::MaxNodes, node::Taint};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SlotRequest {
    Take(SlotClaim),
    Free,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlotClaim {
    pub node_uid: String,
    pub taint: Taint,
    pub max_nodes: MaxNodes,
    pub cooldown: Duration,
    pub purpose: Purpose,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// `order` is the gate's item in the Node's `wanted-slots`. Each `attempt` is looked at anew.
    AddTaint {
        order: String,
        attempt: u64,
    },
    /// The taint is new: have more nodes got it than `limit` allows? No slot is taken.
    Recount {
        limit: u32,
        is_last: bool,
    },
    KeepTaint,
}

/// What came of a [`SlotRequest`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// The node holds a slot, and the tainted nodes leave room for it.
    Granted,
    /// The node has the taint, and holds a slot.
    Kept,
    AllTaken,
    WithinCap,
    OverCap,
    Freed,
}
