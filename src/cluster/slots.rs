//! Reads and writes the Leases of the [`cap`](crate::cap), and counts the tainted Nodes.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use tokio::{sync::watch, time::timeout};

use super::{
    Link,
    api::{Api, Call, Failure},
    list::{list, list_by},
    retry::{Retry, jittered},
};
use crate::{
    cap::{
        leases::{Action, GATE_LABEL, Lease, Look},
        tainted::TaintedNode,
    },
    model::{
        input::Input,
        node::{Node, Taint},
        slot::{Slot, SlotClaim, SlotRequest},
    },
};

const FIRST_LOOK: Duration = Duration::from_secs(1);
/// A bad rule leaves a whole fleet waiting, and each look is up to five requests.
const SLOWEST_LOOK: Duration = Duration::from_mins(1);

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

    /// Those of all gates. The read is consistent, since the cap rests on it.
    pub async fn list(&self) -> Result<Vec<Lease>, Failure> {
        let path = with_label(&self.collection, GATE_LABEL);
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
        self.api
            .date()
            .map_or_else(Timestamp::now, |(date, _)| date)
    }

    /// Gives a slot to a node, by its name, or frees it. A 409 means someone was faster.
    async fn write(
        &self,
        lease: &Lease,
        holder: Option<(&str, &SlotClaim)>,
    ) -> Result<(), Failure> {
        let body = lease.written(holder, self.now());
        let call = if lease.metadata.resource_version.is_empty() {
            Call::create(self.collection.clone(), &body)
        } else {
            Call::update(
                format!("{}/{}", self.collection, lease.metadata.name),
                &body,
            )
        };
        self.api.call(call).await.map(drop)
    }

    async fn free(&self, leases: &[Lease]) -> Result<(), Failure> {
        for lease in leases {
            self.write(lease, None).await?;
        }
        Ok(())
    }

    async fn look(&self, gate: &str, node_name: &str) -> Result<Look, Failure> {
        Ok(Look {
            gate: gate.to_owned(),
            node_name: node_name.to_owned(),
            leases: self.list().await?,
            now: self.now(),
            tainted: None,
            nodes: None,
        })
    }
}

fn with_label(collection: &str, key: &str) -> String {
    format!("{collection}?labelSelector={}", key.replace('/', "%2F"))
}

async fn list_tainted(api: &Api, taint: &Taint) -> Result<Vec<TaintedNode>, Failure> {
    let (path, taint) = (with_label("/api/v1/nodes", &taint.label()), taint.clone());
    let decode =
        move |json: &str| serde_json::from_str::<Node>(json).map(|it| TaintedNode::of(&it, &taint));
    let (nodes, _) = list(api, path, decode).await?;
    let nodes = nodes.into_iter().filter_map(Result::transpose);
    Ok(nodes.collect::<Result<_, _>>()?)
}

/// The server gives the number only for a list with no selector and no version.
async fn count_nodes(api: &Api) -> Result<u32, Failure> {
    let call = Call::read("list", "/api/v1/nodes?limit=1".to_owned()).metadata_only();
    let (first, page) = list_by(api, call, |_| ()).await?;
    let rest = page
        .remaining_item_count
        .or(page.next.is_empty().then_some(0));
    let count = rest.zip(u32::try_from(first.len()).ok());
    (count.map(|(rest, first)| rest.saturating_add(first))).ok_or_else(|| {
        Failure::new(
            422,
            "the API server does not say how many Nodes there are; give maxNodes as a number",
        )
    })
}

async fn answer(
    link: &Link,
    slots: &Slots,
    gate: &str,
    request: &SlotRequest,
) -> Result<Slot, Failure> {
    let (name, mut has_taken) = (&link.node_name, false);
    let mut look = slots.look(gate, name).await?;
    let slot = loop {
        match look.decide(request, &mut fastrand::Rng::new()) {
            Action::Answer(slot) => break slot,
            Action::Count(taint) => look.tainted = Some(list_tainted(&link.api, taint).await?),
            Action::CountNodes => look.nodes = Some(count_nodes(&link.api).await?),
            Action::Take(..) if has_taken => {
                return Err(Failure::new(
                    0,
                    "the slot's Lease has not stayed as written",
                ));
            }
            Action::Take(lease, claim) => {
                slots.write(&lease, Some((name, claim))).await?;
                let nodes = look.nodes;
                (look, has_taken) = (
                    Look {
                        nodes,
                        ..slots.look(gate, name).await?
                    },
                    true,
                );
            }
            Action::Free(leases) => {
                slots.free(&leases).await?;
                break Slot::Freed;
            }
            Action::Wait {
                redate,
                check_holders,
            } => {
                slots.free(&redate).await?;
                for lease in check_holders {
                    let holder = link.read_node(lease.holder().unwrap_or_default()).await?;
                    if holder.is_none_or(|node| !lease.is_held_by(&node.metadata.uid)) {
                        slots.write(&lease, None).await?;
                    }
                }
                break Slot::AllTaken;
            }
        }
    };
    tracing::debug!(gate, ?request, ?slot, "looked at the gate's slots");
    Ok(slot)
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
            let outcome = answer(&link, &slots, &gate, &request).await;
            if matches!(outcome, Ok(Slot::AllTaken) | Err(_)) {
                open.insert(gate.clone(), request.clone());
            }
            match outcome {
                Ok(slot) => {
                    link.tell(Input::Slot {
                        gate,
                        request,
                        slot,
                    })
                    .await;
                }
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
