//! The cap on how many nodes a gate taints at once. It has no I/O, clock or randomness of its own.
//!
//! A node adds its taint in four steps, and can die after any of them:
//!
//! 1. It names the gate in its annotations `slots` and `wanted-slots`.
//! 2. It takes one of the gate's [`leases`], which keeps a fleet from all asking at once.
//! 3. It counts the [`tainted`] Nodes, since Leases can be deleted, renamed or outnumbered.
//! 4. It writes the taint and the label by which others count it, if `wanted-slots` is unchanged.
//!
//! A slot is freed only once `wanted-slots` has lost the gate, so no late write can land without one.

pub mod leases;
#[cfg(test)]
mod simulation;
pub mod tainted;

use std::{collections::BTreeMap, time::Duration};

use self::tainted::Mark;
use crate::model::{
    gate::{Gate, Mode},
    node::{Node, Taint, TaintChange, annotation, list_value},
    slot::{Purpose, Slot, SlotClaim, SlotRequest},
};

/// How long after its grant a taint's write may begin.
const GRANT_LIFE: Duration = Duration::from_secs(2);
/// By then, every write that was in flight beside ours has landed or has timed out on the server.
const LAST_RECOUNT_AFTER: Duration = Duration::from_secs(40);

/// What a gate's last decision needs of the cap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotNeed {
    Nothing,
    ToAdd,
    /// The taint is there, or an override adds it.
    ToKeep,
}

/// What this node asks of its gates' slots, and the answers so far.
#[derive(Debug, Default)]
pub struct Cap {
    pub requests: BTreeMap<String, SlotRequest>,
    /// Each is to its gate's present request, and has the uptime at which it came.
    answers: BTreeMap<String, (Slot, Duration)>,
    /// By gate: when the last recount of its new taint is due.
    last_recounts: BTreeMap<String, Duration>,
    attempt: u64,
    pub deadline: Option<Duration>,
}

impl Cap {
    /// The answer, unless the gate or the Node has changed since the question.
    pub fn slot(&self, gate: &Gate, node: &Node) -> Option<Slot> {
        let SlotRequest::Take(claim) = self.requests.get(&gate.name)? else {
            return None;
        };
        let is_current = match &claim.purpose {
            Purpose::AddTaint { order, .. } => order_of(node, &gate.name) == Some(order),
            Purpose::Recount { .. } | Purpose::KeepTaint => true,
        };
        let asked_again = claim_for(gate, node, claim.purpose.clone());
        let (slot, _) = self.answers.get(&gate.name)?;
        (is_current && asked_again.as_ref() == Some(claim)).then_some(*slot)
    }

    /// Takes an answer, unless its request has since changed.
    pub fn answer(&mut self, gate: String, request: &SlotRequest, slot: Slot, now: Duration) {
        if self.requests.get(&gate) == Some(request) {
            self.answers.insert(gate, (slot, now));
        }
    }

    /// Has every grant asked for again.
    pub fn expire_grants(&mut self) {
        self.attempt += 1;
        self.answers.retain(|_, (slot, _)| *slot != Slot::Granted);
    }

    /// No slot is taken for a Node that may be gone, and one that is held is looked at anew.
    pub fn pause(&mut self) {
        self.expire_grants();
        self.requests.clear();
        self.answers.clear();
        self.deadline = None;
    }

    /// Works out the requests, and adds the cap's annotations and labels to `change`.
    ///
    /// `gates` are those that act on the node. `own` are our taints as they will be after `change`.
    /// A gate that `is_in_doubt` may act and is not known, so its slot stays.
    pub fn step(
        &mut self,
        node: &Node,
        gates: &[(&Gate, SlotNeed)],
        own: &[Taint],
        is_in_doubt: impl Fn(&str) -> bool,
        change: &mut TaintChange,
        now: Duration,
    ) {
        self.label(node, gates, own, change);
        let claimed = node.listed(annotation::SLOTS);
        let (mut requests, mut claims, mut orders) = (BTreeMap::new(), Vec::new(), Vec::new());
        let mut last_recounts = BTreeMap::new();
        for &(gate, need) in gates.iter().filter(|(gate, _)| gate.cap().is_some()) {
            let name = &gate.name;
            let purpose = match (need, unconfirmed_limit(gate, node)) {
                (SlotNeed::Nothing, _) => continue,
                (SlotNeed::ToAdd, _) => self.order(gate, node, change, &mut orders),
                (SlotNeed::ToKeep, Some(limit)) => {
                    let due = self.last_recounts.get(name).copied();
                    let due = due.unwrap_or(now + LAST_RECOUNT_AFTER);
                    last_recounts.insert(name.clone(), due);
                    let is_last = now >= due;
                    Some(Purpose::Recount { limit, is_last })
                }
                (SlotNeed::ToKeep, None) => Some(Purpose::KeepTaint),
            };
            claims.push(name.as_str());
            let claim = purpose.and_then(|purpose| claim_for(gate, node, purpose));
            if let Some(claim) = claim.filter(|_| claimed.contains(name.as_str())) {
                requests.insert(name.clone(), SlotRequest::Take(claim));
            }
        }
        // A slot is freed after its taint has gone, or has the label that counts in its place.
        let is_settled = change.remove.is_empty() && change.labels.is_empty();
        for gate in claimed {
            if claims.contains(&gate) {
                continue;
            }
            let may_free = is_settled && order_of(node, gate).is_none() && !is_in_doubt(gate);
            if may_free {
                requests.insert(gate.to_owned(), SlotRequest::Free);
            }
            if !(may_free && matches!(self.answers.get(gate), Some((Slot::Freed, _)))) {
                claims.push(gate);
            }
        }
        change.annotate(node, annotation::SLOTS, list_value(claims));
        let orders = list_value(orders.iter().map(String::as_str));
        change.annotate(node, annotation::WANTED_SLOTS, orders);
        self.answers.retain(|gate, _| {
            (requests.get(gate)).is_some_and(|request| self.requests.get(gate) == Some(request))
        });
        self.deadline = last_recounts.values().copied().filter(|at| *at > now).min();
        (self.requests, self.last_recounts) = (requests, last_recounts);
    }

    /// Keeps the gate in `orders` until the write that adds its taint.
    fn order(
        &self,
        gate: &Gate,
        node: &Node,
        change: &mut TaintChange,
        orders: &mut Vec<String>,
    ) -> Option<Purpose> {
        let order = order_of(node, &gate.name);
        match self.answers.get(&gate.name) {
            Some((_, granted)) if change.add.iter().any(|taint| gate.taint.covers(taint)) => {
                let until = *granted + GRANT_LIFE;
                change.granted_until = Some(change.granted_until.map_or(until, |it| it.min(until)));
            }
            // The Node's version is never used twice, so neither is an order.
            _ => orders.push(order.map_or_else(
                || format!("{}={}", gate.name, node.metadata.resource_version),
                str::to_owned,
            )),
        }
        order.map(|order| Purpose::AddTaint {
            order: order.to_owned(),
            attempt: self.attempt,
        })
    }

    /// Gives each of a continuous gate's taints its label, and takes the other labels off.
    fn label(
        &self,
        node: &Node,
        gates: &[(&Gate, SlotNeed)],
        own: &[Taint],
        change: &mut TaintChange,
    ) {
        let mut marks = BTreeMap::new();
        for taint in own {
            let gate = gates.iter().find(|(gate, _)| {
                gate.taint.covers(taint) && matches!(gate.mode, Mode::Continuous { .. })
            });
            let capped = gate.and_then(|&(gate, need)| Some((gate, gate.cap()?.0, need)));
            let is_new = change.add.contains(taint);
            let mark = match (Mark::of(node, taint).filter(|_| !is_new), capped) {
                (Some(Mark::Unconfirmed(limit)), Some((gate, ..))) if !self.has_confirmed(gate) => {
                    Mark::Unconfirmed(limit)
                }
                (Some(Mark::Unconfirmed(_)), _) => Mark::Capped,
                (Some(mark), _) => mark,
                // A percentage is worked out anew at each recount.
                (None, Some((_, max_nodes, SlotNeed::ToAdd))) => {
                    Mark::Unconfirmed(max_nodes.among(None).unwrap_or(0))
                }
                (None, Some(_)) if !is_new => Mark::Capped,
                (None, _) if gate.is_some() => Mark::Uncapped,
                (None, _) => continue,
            };
            marks.insert(taint.label(), mark.to_string());
        }
        let stale = node.taint_labels().filter(|key| !marks.contains_key(*key));
        change.labels.extend(stale.map(|key| (key.clone(), None)));
        marks.retain(|key, value| node.metadata.labels.get(key) != Some(value));
        (change.labels).extend(marks.into_iter().map(|(key, value)| (key, Some(value))));
    }

    fn has_confirmed(&self, gate: &Gate) -> bool {
        let Some(SlotRequest::Take(claim)) = self.requests.get(&gate.name) else {
            return false;
        };
        matches!(claim.purpose, Purpose::Recount { is_last: true, .. })
            && matches!(self.answers.get(&gate.name), Some((Slot::WithinCap, _)))
    }
}

fn claim_for(gate: &Gate, node: &Node, purpose: Purpose) -> Option<SlotClaim> {
    let (max_nodes, cooldown) = gate.cap()?;
    Some(SlotClaim {
        node_uid: node.metadata.uid.clone(),
        taint: gate.taint.to_add()?,
        max_nodes,
        cooldown,
        purpose,
    })
}

/// The gate's item in [`annotation::WANTED_SLOTS`].
fn order_of<'a>(node: &'a Node, gate: &str) -> Option<&'a str> {
    let mut orders = node.listed(annotation::WANTED_SLOTS).into_iter();
    orders.find(|order| order.split('=').next() == Some(gate))
}

fn unconfirmed_limit(gate: &Gate, node: &Node) -> Option<u32> {
    let taint = gate.taint.to_add()?;
    match Mark::of(node, &taint).filter(|_| node.has_taint(&taint))? {
        Mark::Unconfirmed(limit) => Some(limit),
        Mark::Capped | Mark::Uncapped => None,
    }
}
