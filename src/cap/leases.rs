//! What one look at the slots and the tainted Nodes leads to.
//!
//! Slot `N` of gate `G` is the Lease `nodevigil-G-N`. Its holder is a node's name. A free one has
//! no holder, and its `renewTime` says when it was freed, by the API server's clock. This is a
//! stored format.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::LeaseSpec, apimachinery::pkg::apis::meta::v1::MicroTime};
use serde::Deserialize;
use serde_json::{Value, json};

use super::tainted::TaintedNode;
use crate::model::{
    node::{Metadata, Taint, time_if_readable},
    slot::{Purpose, Slot, SlotClaim, SlotRequest},
    time::between,
};

pub const GATE_LABEL: &str = "nodevigil.io/gate";
const NODE_UID: &str = "nodevigil.io/node-uid";
/// The taint that a slot is held for, by which a renamed gate knows its old slots.
const TAINT: &str = "nodevigil.io/taint";
/// The order that it was taken for. A new one rewrites the Lease, so that no late write frees it.
const ORDER: &str = "nodevigil.io/order";
/// A `Date` is cut to whole seconds, so a slot is dated this much later, and never rests too briefly.
const DATE_GRAIN: Duration = Duration::from_secs(1);
/// How far the clocks of a cluster's API servers may differ.
const SERVER_SKEW: Duration = Duration::from_secs(5);
/// How many holders a waiting node checks for deletion in one look.
const HOLDERS_CHECKED: usize = 3;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Lease {
    pub metadata: Metadata,
    spec: Spec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    holder_identity: Option<String>,
    #[serde(deserialize_with = "time_if_readable")]
    renew_time: Option<Timestamp>,
}

impl Lease {
    pub fn holder(&self) -> Option<&str> {
        self.spec
            .holder_identity
            .as_deref()
            .filter(|name| !name.is_empty())
    }

    fn is_busy(&self, cooldown: Duration, now: Timestamp) -> bool {
        self.holder().is_some()
            || (self.spec.renew_time).is_some_and(|freed| between(freed, now) < cooldown)
    }

    fn was_freed_in_the_future(&self, now: Timestamp) -> bool {
        let latest = now.checked_add(DATE_GRAIN + SERVER_SKEW).ok();
        self.holder().is_none() && self.spec.renew_time > latest
    }

    pub fn is_held_by(&self, node_uid: &str) -> bool {
        self.annotation(NODE_UID).is_none_or(|uid| uid == node_uid)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.get(key).map(String::as_str)
    }

    fn gate(&self) -> Option<&str> {
        self.metadata.labels.get(GATE_LABEL).map(String::as_str)
    }

    fn is_for(&self, taint: &Taint) -> bool {
        self.annotation(TAINT) == Some(&taint.to_string())
    }

    /// A held Lease is not written, so its version tells when it was taken.
    fn was_taken_after(&self, other: &Self) -> bool {
        let version = |lease: &Self| lease.metadata.resource_version.parse::<u64>().ok();
        (version(self).zip(version(other))).is_some_and(|(own, other)| own > other)
    }

    /// The object that gives this slot to a node, by its name, or frees it. It holds the version
    /// that was read, so a write of it fails if another was faster.
    pub fn written(&self, holder: Option<(&str, &SlotClaim)>, now: Timestamp) -> Value {
        let now = now.checked_add(DATE_GRAIN).ok().map(MicroTime);
        let spec = LeaseSpec {
            holder_identity: holder.map(|(name, _)| name.to_owned()),
            acquire_time: holder.and(now.clone()),
            renew_time: now,
            ..LeaseSpec::default()
        };
        let mut annotations = BTreeMap::new();
        if let Some((_, claim)) = holder {
            annotations.insert(NODE_UID, claim.node_uid.clone());
            annotations.insert(TAINT, claim.taint.to_string());
            if let Purpose::AddTaint { order, .. } = &claim.purpose {
                annotations.insert(ORDER, order.clone());
            }
        }
        json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": self.metadata.name,
                "resourceVersion": self.metadata.resource_version,
                "labels": {GATE_LABEL: self.gate()},
                "annotations": annotations,
            },
            "spec": spec,
        })
    }
}

/// What to do next about one request.
#[derive(Debug)]
pub enum Action<'a> {
    /// There is nothing to write.
    Answer(Slot),
    /// List the Nodes with this taint's label, and decide again by the same Leases.
    Count(&'a Taint),
    /// Count the cluster's Nodes, of which the cap is a percentage, and decide again.
    CountNodes,
    /// Write the Lease, list the Leases, and decide again.
    Take(Lease, &'a SlotClaim),
    /// Free these, and answer [`Slot::Freed`].
    Free(Vec<Lease>),
    /// Answer [`Slot::AllTaken`].
    Wait {
        /// Dated anew, a slot that was freed in the future costs one cooldown only.
        redate: Vec<Lease>,
        /// Each is to be freed if its holder's Node has gone.
        check_holders: Vec<Lease>,
    },
}

/// What a node has read for one of its gates. Both lists must be consistent reads.
#[derive(Debug)]
pub struct Look {
    pub gate: String,
    pub node_name: String,
    /// Those of all gates.
    pub leases: Vec<Lease>,
    /// The API server's time of that list.
    pub now: Timestamp,
    /// Listed after the Leases, so that a node which loses its Lease in between is in one of the two.
    pub tainted: Option<Vec<TaintedNode>>,
    pub nodes: Option<u32>,
}

impl Look {
    pub fn decide<'a>(&self, request: &'a SlotRequest, random: &mut fastrand::Rng) -> Action<'a> {
        let mut own = (self.of_gate()).filter(|lease| lease.holder() == Some(&self.node_name));
        let SlotRequest::Take(claim) = request else {
            return Action::Free(own.cloned().collect());
        };
        let is_held = |own: &Lease| own.is_held_by(&claim.node_uid);
        let own = own.next();
        if claim.purpose == Purpose::KeepTaint && own.is_some_and(is_held) {
            return Action::Answer(Slot::Kept);
        }
        let Some(cap) = claim.max_nodes.among(self.nodes) else {
            return Action::CountNodes;
        };
        match (&claim.purpose, own, &self.tainted) {
            (Purpose::Recount { .. }, _, None) => Action::Count(&claim.taint),
            (Purpose::Recount { limit, .. }, _, Some(tainted)) => {
                Action::Answer(self.recount(claim, cap.max(*limit), tainted))
            }
            (Purpose::AddTaint { order, .. }, Some(own), tainted)
                if is_held(own)
                    && own.is_for(&claim.taint)
                    && own.annotation(ORDER) == Some(order) =>
            {
                match tainted {
                    Some(tainted) => self.grant(claim, cap, own, tainted, random),
                    None => Action::Count(&claim.taint),
                }
            }
            (_, Some(own), _) => Action::Take(own.clone(), claim),
            (_, None, _) => self.take_or_wait(claim, cap, random),
        }
    }

    fn of_gate(&self) -> impl Iterator<Item = &Lease> {
        (self.leases.iter()).filter(|lease| lease.gate() == Some(&self.gate))
    }

    /// The held slots of this gate, and of any earlier name that it had.
    fn held_for<'a>(&'a self, taint: &'a Taint) -> impl Iterator<Item = (&'a str, &'a Lease)> {
        (self.leases.iter())
            .filter(move |lease| lease.gate() == Some(&self.gate) || lease.is_for(taint))
            .filter_map(|lease| Some((lease.holder()?, lease)))
    }

    fn take_or_wait<'a>(
        &self,
        claim: &'a SlotClaim,
        cap: u32,
        random: &mut fastrand::Rng,
    ) -> Action<'a> {
        let leases: Vec<_> = self.of_gate().cloned().collect();
        let free = takeable(&self.gate, &leases, cap, claim.cooldown, self.now);
        if let Some(lease) = random.choice(free) {
            return Action::Take(lease, claim);
        }
        let (held, mut redate): (Vec<_>, Vec<_>) =
            leases.into_iter().partition(|it| it.holder().is_some());
        redate.retain(|lease| lease.was_freed_in_the_future(self.now));
        wait(redate, held, random)
    }

    /// Counts the tainted nodes, and those that took a slot earlier. Any that took one later count us.
    ///
    /// A node that finds no room keeps its slot, so that it alone goes on counting.
    fn grant<'a>(
        &self,
        claim: &SlotClaim,
        cap: u32,
        own: &Lease,
        tainted: &[TaintedNode],
        random: &mut fastrand::Rng,
    ) -> Action<'a> {
        let mut counted: BTreeSet<_> = tainted.iter().map(|node| &*node.name).collect();
        counted.insert(&self.node_name);
        let mut ahead = Vec::new();
        for (holder, lease) in self.held_for(&claim.taint) {
            if !lease.was_taken_after(own) && counted.insert(holder) {
                ahead.push(lease.clone());
            }
        }
        if counted.len() <= cap as usize {
            Action::Answer(Slot::Granted)
        } else {
            wait(Vec::new(), ahead, random)
        }
    }

    /// Only a write whose Lease was deleted under it can have passed the cap. An override or a
    /// higher cap elsewhere leaves no capped node without a slot.
    fn recount(&self, claim: &SlotClaim, limit: u32, tainted: &[TaintedNode]) -> Slot {
        let holders: BTreeSet<_> = self.held_for(&claim.taint).map(|(name, _)| name).collect();
        let lacks_slot = |node: &TaintedNode| node.is_capped && !holders.contains(&*node.name);
        if tainted.len() > limit as usize && tainted.iter().any(lacks_slot) {
            Slot::OverCap
        } else {
            Slot::WithinCap
        }
    }
}

fn wait<'a>(redate: Vec<Lease>, mut held: Vec<Lease>, random: &mut fastrand::Rng) -> Action<'a> {
    random.shuffle(&mut held);
    held.truncate(HOLDERS_CHECKED);
    Action::Wait {
        redate,
        check_holders: held,
    }
}

/// The slots that may be taken now. Busy ones above a lowered cap count too, and every node works
/// out the same few from the same list, so no race can pass the cap.
fn takeable(
    gate: &str,
    leases: &[Lease],
    max_nodes: u32,
    cooldown: Duration,
    now: Timestamp,
) -> Vec<Lease> {
    let busy = leases
        .iter()
        .filter(|lease| lease.is_busy(cooldown, now))
        .count();
    let by_name: BTreeMap<_, _> = leases
        .iter()
        .map(|lease| (&lease.metadata.name, lease))
        .collect();
    let slot = |number| {
        let name = format!("nodevigil-{gate}-{number}");
        let existing = by_name.get(&name).map(|lease| (*lease).clone());
        existing.unwrap_or_else(|| Lease {
            metadata: Metadata {
                name,
                labels: [(GATE_LABEL.to_owned(), gate.to_owned())].into(),
                ..Metadata::default()
            },
            ..Lease::default()
        })
    };
    let free = (0..max_nodes)
        .map(slot)
        .filter(|lease| !lease.is_busy(cooldown, now));
    free.take((max_nodes as usize).saturating_sub(busy))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::Now;

    fn lease(number: u32, holder: Option<&str>, changed_at: u64) -> Lease {
        let spec = json!({"holderIdentity": holder, "renewTime": Now::at(changed_at).wall});
        serde_json::from_value(
            json!({"metadata": {"name": format!("nodevigil-g-{number}")}, "spec": spec}),
        )
        .unwrap()
    }

    fn names(leases: &[Lease], max_nodes: u32) -> Vec<String> {
        let free = takeable(
            "g",
            leases,
            max_nodes,
            Duration::from_mins(5),
            Now::at(1000).wall,
        );
        free.into_iter().map(|lease| lease.metadata.name).collect()
    }

    #[test]
    fn a_freed_slot_rests_for_the_cooldown() {
        let leases = [
            lease(0, Some("a"), 0),
            lease(1, None, 800),
            lease(2, None, 600),
        ];
        assert_eq!(names(&leases, 4), ["nodevigil-g-2", "nodevigil-g-3"]);
    }

    #[test]
    fn slots_held_above_a_lowered_cap_count_against_it() {
        assert_eq!(names(&[lease(7, Some("a"), 0)], 2), ["nodevigil-g-0"]);
        assert!(names(&[lease(7, Some("a"), 0), lease(8, Some("b"), 0)], 2).is_empty());
    }
}
