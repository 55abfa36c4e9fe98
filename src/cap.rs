//! The cap on how many nodes a gate taints at once. It has no I/O, clock or randomness of its own.
//!
//! Slot `N` of gate `G` is the Lease `nodevigil-G-N`. Its holder is a node's name. A free one has
//! no holder, and its `renewTime` says when it was freed, by the API server's clock. This is a
//! stored format.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::Deserialize;

use crate::model::node::{
    Metadata, Node, Slot, SlotRequest, annotation, list_value, time_if_readable,
};

pub const NODE_UID: &str = "nodevigil.io/node-uid";
/// A `Date` is cut to whole seconds, so a slot is dated this much later, and never rests too briefly.
pub const DATE_GRAIN: Duration = Duration::from_secs(1);
/// How far the clocks of a cluster's API servers may differ.
const SERVER_SKEW: Duration = Duration::from_secs(5);
/// How many holders a waiting node checks for deletion in one look.
const HOLDERS_CHECKED: usize = 3;

/// What this node asks of its gates' slots, and the answers so far.
#[derive(Debug, Default)]
pub struct Cap {
    pub requests: BTreeMap<String, SlotRequest>,
    answers: BTreeMap<String, Slot>,
}

impl Cap {
    pub fn slot(&self, gate: &str) -> Option<Slot> {
        self.answers.get(gate).copied()
    }

    /// Takes an answer, unless it is to a request that has since changed.
    pub fn answer(&mut self, gate: String, slot: Slot) {
        let fits = |request: &SlotRequest| (*request == SlotRequest::Free) == (slot == Slot::Freed);
        if self.requests.get(&gate).is_some_and(fits) {
            self.answers.insert(gate, slot);
        } else {
            self.answers.remove(&gate);
        }
    }

    pub fn forget_answers(&mut self) {
        self.answers.clear();
    }

    /// Works out the requests for the `wanted` slots, each with its `maxNodes` and `cooldown`.
    ///
    /// Returns the value of [`annotation::SLOTS`]. The Node names a gate there before its slot is
    /// taken and until it is freed, so a crash leaks none.
    pub fn step(
        &mut self,
        node: &Node,
        wanted: BTreeMap<String, (u32, Duration)>,
        is_removing_taint: bool,
    ) -> Option<String> {
        let claimed = node.listed(annotation::SLOTS);
        // A slot is freed after its taint, never with it.
        let unwanted =
            (claimed.iter()).filter(|gate| !is_removing_taint && !wanted.contains_key(**gate));
        let mut requests: BTreeMap<_, _> = unwanted
            .map(|gate| ((*gate).to_owned(), SlotRequest::Free))
            .collect();
        let kept = (claimed.iter().copied()).filter(|gate| self.slot(gate) != Some(Slot::Freed));
        let claims = list_value(kept.chain(wanted.keys().map(String::as_str)));
        for (gate, (max_nodes, cooldown)) in wanted {
            if claimed.contains(gate.as_str()) {
                let node_uid = node.metadata.uid.clone();
                requests.insert(
                    gate,
                    SlotRequest::Take {
                        node_uid,
                        max_nodes,
                        cooldown,
                    },
                );
            }
        }
        self.answers.retain(|gate, _| {
            (requests.get(gate)).is_some_and(|request| self.requests.get(gate) == Some(request))
        });
        self.requests = requests;
        claims
    }
}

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
        let rested = |freed| Duration::try_from(now.duration_since(freed)).unwrap_or_default();
        self.holder().is_some()
            || (self.spec.renew_time).is_some_and(|freed| rested(freed) < cooldown)
    }

    fn was_freed_in_the_future(&self, now: Timestamp) -> bool {
        let latest = now.checked_add(DATE_GRAIN + SERVER_SKEW).ok();
        self.holder().is_none() && self.spec.renew_time > latest
    }

    pub fn is_held_by(&self, node_uid: &str) -> bool {
        self.metadata
            .annotations
            .get(NODE_UID)
            .is_none_or(|uid| uid == node_uid)
    }
}

/// What to do about one request. Each write is conditional on its Lease's `resourceVersion`.
#[derive(Debug)]
pub enum Action {
    /// There is nothing to write.
    Answer(Slot),
    Take {
        lease: Lease,
        node_uid: String,
    },
    Free(Lease),
    /// All slots are busy.
    Wait {
        /// Dated anew, a slot that was freed in the future costs one cooldown only.
        redate: Vec<Lease>,
        /// Each is to be freed if its holder's Node has gone.
        check_holders: Vec<Lease>,
    },
}

/// Decides by a gate's Leases as just listed, and the API server's time of that list.
pub fn decide(
    gate: &str,
    node_name: &str,
    request: &SlotRequest,
    leases: Vec<Lease>,
    now: Timestamp,
    random: &mut fastrand::Rng,
) -> Action {
    let own = (leases.iter())
        .find(|lease| lease.holder() == Some(node_name))
        .cloned();
    let SlotRequest::Take {
        node_uid,
        max_nodes,
        cooldown,
    } = request
    else {
        return own.map_or(Action::Answer(Slot::Freed), Action::Free);
    };
    if own.as_ref().is_some_and(|own| own.is_held_by(node_uid)) {
        return Action::Answer(Slot::Held);
    }
    if let Some(lease) =
        own.or_else(|| random.choice(takeable(gate, &leases, *max_nodes, *cooldown, now)))
    {
        return Action::Take {
            lease,
            node_uid: node_uid.clone(),
        };
    }
    let (mut check_holders, mut redate): (Vec<_>, Vec<_>) = leases
        .into_iter()
        .partition(|lease| lease.holder().is_some());
    redate.retain(|lease| lease.was_freed_in_the_future(now));
    random.shuffle(&mut check_holders);
    check_holders.truncate(HOLDERS_CHECKED);
    Action::Wait {
        redate,
        check_holders,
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
    use serde_json::json;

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

    /// Nodes decide on lists of any age, and a write lands only on the version that it read.
    #[test]
    fn no_order_of_stale_lists_and_writes_passes_the_cap() {
        const MAX_NODES: u32 = 3;
        let mut random = fastrand::Rng::with_seed(1);
        let (mut stored, mut most) = (BTreeMap::<String, Lease>::new(), 0);
        let mut lists = vec![Vec::new(); 10];
        for version in 0..20_000 {
            let node = random.usize(..lists.len());
            if random.bool() {
                lists[node] = stored.values().cloned().collect();
                continue;
            }
            let (name, now) = (node.to_string(), Now::at(0).wall);
            let take = SlotRequest::Take {
                node_uid: name.clone(),
                max_nodes: MAX_NODES,
                cooldown: Duration::ZERO,
            };
            let request = if random.bool() {
                take
            } else {
                SlotRequest::Free
            };
            let (mut lease, holder) =
                match decide("g", &name, &request, lists[node].clone(), now, &mut random) {
                    Action::Take { lease, .. } => (lease, Some(name)),
                    Action::Free(lease) => (lease, None),
                    Action::Answer(_) | Action::Wait { .. } => continue,
                };
            let current = stored.get(&lease.metadata.name);
            if current.map_or("", |it| &it.metadata.resource_version)
                == lease.metadata.resource_version
            {
                assert!(holder.is_none() || current.and_then(Lease::holder).is_none());
                (lease.spec.holder_identity, lease.metadata.resource_version) =
                    (holder, version.to_string());
                stored.insert(lease.metadata.name.clone(), lease);
            }
            most = most.max(stored.values().filter_map(Lease::holder).count());
        }
        assert_eq!(most, MAX_NODES as usize);
    }
}
