//! The Leases that cap how many nodes a continuous gate taints at once.
//!
//! Slot `N` of gate `G` is the Lease `nodevigil-G-N`. Its holder is a node's name. A free one has
//! no holder, and its `renewTime` says when it was freed, by the API server's clock. This is a
//! stored format.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::LeaseSpec, apimachinery::pkg::apis::meta::v1::MicroTime};
use serde::Deserialize;
use serde_json::json;
use tokio::{sync::watch, time::timeout};

use super::{
    Link,
    api::{Api, Call, Failure},
    list::list,
    retry::{Retry, jittered},
};
use crate::model::{
    input::Input,
    node::{Metadata, Node, Slot, SlotRequest, time_if_readable},
};

const GATE_LABEL: &str = "nodevigil.io/gate";
const NODE_UID: &str = "nodevigil.io/node-uid";
const FIRST_LOOK: Duration = Duration::from_secs(1);
/// A bad rule leaves a whole fleet waiting, and each look is up to four requests.
const SLOWEST_LOOK: Duration = Duration::from_mins(1);
/// How many holders a waiting node checks for deletion in one look.
const HOLDERS_CHECKED: usize = 3;
/// A `Date` is cut to whole seconds, so a slot is dated this much later, and never rests too briefly.
const DATE_GRAIN: Duration = Duration::from_secs(1);
/// How far the clocks of a cluster's API servers may differ.
const SERVER_SKEW: Duration = Duration::from_secs(5);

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

    fn is_held_by(&self, node_uid: &str) -> bool {
        self.metadata
            .annotations
            .get(NODE_UID)
            .is_none_or(|uid| uid == node_uid)
    }
}

/// The slots in one namespace.
pub struct Slots {
    api: Api,
    collection: String,
}

impl Slots {
    pub fn new(api: Api, namespace: &str) -> Self {
        Self {
            api,
            collection: format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"),
        }
    }

    /// Those of one gate, or of all. The read is consistent, since the cap rests on it.
    pub async fn list(&self, gate: Option<&str>) -> Result<Vec<Lease>, Failure> {
        let value = gate.map(|gate| format!("%3D{gate}")).unwrap_or_default();
        let path = format!(
            "{}?labelSelector={}{value}",
            self.collection,
            GATE_LABEL.replace('/', "%2F")
        );
        let (leases, _) = list(&self.api, path, |json| serde_json::from_str::<Lease>(json)).await?;
        Ok(leases.into_iter().collect::<Result<_, _>>()?)
    }

    pub async fn delete(&self, lease: &Lease) -> Result<(), Failure> {
        self.api
            .call(Call::delete(format!(
                "{}/{}",
                self.collection, lease.metadata.name
            )))
            .await
            .map(drop)
    }

    /// By the answer to the list that comes before each decision. Nodes' own clocks differ.
    fn now(&self) -> Timestamp {
        self.api.date().unwrap_or_else(Timestamp::now)
    }

    /// Gives a slot to `holder`, a node's name and UID, or frees it. A 409 means someone was faster.
    async fn write(
        &self,
        gate: &str,
        lease: &Lease,
        holder: Option<(&str, &str)>,
    ) -> Result<(), Failure> {
        let Metadata {
            name,
            resource_version,
            ..
        } = &lease.metadata;
        let now = self.now().checked_add(DATE_GRAIN).ok().map(MicroTime);
        let spec = LeaseSpec {
            holder_identity: holder.map(|(name, _)| name.to_owned()),
            acquire_time: holder.and(now.clone()),
            renew_time: now,
            ..LeaseSpec::default()
        };
        let body = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": name,
                "resourceVersion": resource_version,
                "labels": {GATE_LABEL: gate},
                "annotations": holder.map(|(_, uid)| json!({NODE_UID: uid})),
            },
            "spec": spec,
        });
        let call = if resource_version.is_empty() {
            Call::create(self.collection.clone(), &body)
        } else {
            Call::update(format!("{}/{name}", self.collection), &body)
        };
        self.api.call(call).await.map(drop)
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

async fn grant(
    link: &Link,
    slots: &Slots,
    gate: &str,
    request: &SlotRequest,
) -> Result<Slot, Failure> {
    let mut leases = slots.list(Some(gate)).await?;
    let own = leases
        .iter()
        .find(|lease| lease.holder() == Some(&link.node_name));
    let SlotRequest::Take {
        node_uid,
        max_nodes,
        cooldown,
    } = request
    else {
        if let Some(own) = own {
            slots.write(gate, own, None).await?;
        }
        return Ok(Slot::Freed);
    };
    if own.is_some_and(|own| own.is_held_by(node_uid)) {
        return Ok(Slot::Held);
    }
    let free = || fastrand::choice(takeable(gate, &leases, *max_nodes, *cooldown, slots.now()));
    if let Some(lease) = own.cloned().or_else(free) {
        slots
            .write(gate, &lease, Some((&link.node_name, node_uid)))
            .await?;
        return Ok(Slot::Held);
    }
    // Dated anew, such a slot costs one cooldown, and not all the time until its date.
    for lease in (leases.iter()).filter(|lease| lease.was_freed_in_the_future(slots.now())) {
        slots.write(gate, lease, None).await?;
    }
    fastrand::shuffle(&mut leases);
    for (lease, holder) in leases
        .iter()
        .filter_map(|lease| Some((lease, lease.holder()?)))
        .take(HOLDERS_CHECKED)
    {
        let node: Option<Node> = link.read_node(holder).await?;
        if node.is_none_or(|node| !lease.is_held_by(&node.metadata.uid)) {
            slots.write(gate, lease, None).await?;
        }
    }
    Ok(Slot::AllTaken)
}

/// Carries out the gates' requests. Leases are read only while a request is open.
pub async fn serve(
    link: Link,
    namespace: String,
    mut requests: watch::Receiver<BTreeMap<String, SlotRequest>>,
) {
    let slots = Slots::new(link.api.clone(), &namespace);
    let mut retry = Retry::new("take or free a gate's slot", &link.inputs);
    let (mut open, mut pause) = (BTreeMap::<String, SlotRequest>::new(), FIRST_LOOK);
    loop {
        let mut failure = None;
        for (gate, request) in std::mem::take(&mut open) {
            let outcome = grant(&link, &slots, &gate, &request).await;
            if !matches!(outcome, Ok(Slot::Held | Slot::Freed)) {
                open.insert(gate.clone(), request);
            }
            match outcome {
                Ok(slot) => link.tell(Input::Slot { gate, slot }).await,
                Err(cause) => failure = Some(cause),
            }
        }
        let wait = if let Some(failure) = failure {
            retry.failed(&failure).await
        } else {
            retry.succeeded();
            if open.is_empty() {
                Duration::MAX
            } else {
                jittered(pause)
            }
        };
        pause = (pause * 3 / 2).min(SLOWEST_LOOK);
        if let Ok(Ok(())) = timeout(wait, requests.changed()).await {
            (open, pause) = (requests.borrow_and_update().clone(), FIRST_LOOK);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::Now;

    fn lease(number: u32, holder: Option<&str>, changed_at: u64) -> Lease {
        let spec =
            json!({"holderIdentity": holder, "renewTime": MicroTime(Now::at(changed_at).wall)});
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
