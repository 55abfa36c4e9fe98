//! The Nodes that have a gate's taint, which a label lets one list find.

use std::fmt;

use crate::model::node::{Node, Taint};

/// The value of a [`Taint::label`]. It is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// Added under this `maxNodes`, and not yet recounted for the last time.
    Unconfirmed(u32),
    Capped,
    /// Added by an override, or with no cap.
    Uncapped,
}

impl Mark {
    pub fn of(node: &Node, taint: &Taint) -> Option<Self> {
        Self::parse(node.metadata.labels.get(&taint.label())?)
    }

    fn parse(value: &str) -> Option<Self> {
        match value {
            "capped" => Some(Self::Capped),
            "uncapped" => Some(Self::Uncapped),
            _ => (value.strip_prefix("new-of-")?.parse().ok()).map(Self::Unconfirmed),
        }
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unconfirmed(limit) => write!(formatter, "new-of-{limit}"),
            Self::Capped => formatter.write_str("capped"),
            Self::Uncapped => formatter.write_str("uncapped"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct TaintedNode {
    pub name: String,
    /// Whether it had to take a slot.
    pub is_capped: bool,
}

impl TaintedNode {
    /// Nothing if the label has outlived the taint, as when a person removes that under a dead agent.
    pub fn of(node: &Node, taint: &Taint) -> Option<Self> {
        let value = node.metadata.labels.get(&taint.label())?;
        node.has_taint(taint).then(|| Self {
            name: node.metadata.name.clone(),
            is_capped: Mark::parse(value) != Some(Mark::Uncapped),
        })
    }
}
