//! Reads and writes the Leases of the [`cap`].

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::LeaseSpec, apimachinery::pkg::apis::meta::v1::MicroTime};
use serde_json::json;
use tokio::{sync::watch, time::timeout};

use super::{
    Link,
    api::{Api, Call, Failure},
    list::list,
    retry::{Retry, jittered},
};
use crate::cap::{self, Action, DATE_GRAIN, Lease, NODE_UID};
use crate::model::{
    input::Input,
    node::{Metadata, Slot, SlotRequest},
};

const GATE_LABEL: &str = "nodevigil.io/gate";
const FIRST_LOOK: Duration = Duration::from_secs(1);
/// A bad rule leaves a whole fleet waiting, and each look is up to four requests.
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
        self.api
            .date()
            .map_or_else(Timestamp::now, |(date, _)| date)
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

async fn grant(
    link: &Link,
    slots: &Slots,
    gate: &str,
    request: &SlotRequest,
) -> Result<Slot, Failure> {
    let (leases, name) = (slots.list(Some(gate)).await?, &link.node_name);
    let action = cap::decide(
        gate,
        name,
        request,
        leases,
        slots.now(),
        &mut fastrand::Rng::new(),
    );
    let slot = match action {
        Action::Answer(slot) => slot,
        Action::Take { lease, node_uid } => {
            slots.write(gate, &lease, Some((name, &node_uid))).await?;
            Slot::Held
        }
        Action::Free(lease) => {
            slots.write(gate, &lease, None).await?;
            Slot::Freed
        }
        Action::Wait {
            redate,
            check_holders,
        } => {
            for lease in redate {
                slots.write(gate, &lease, None).await?;
            }
            for lease in check_holders {
                let holder = link.read_node(lease.holder().unwrap_or_default()).await?;
                if holder.is_none_or(|node| !lease.is_held_by(&node.metadata.uid)) {
                    slots.write(gate, &lease, None).await?;
                }
            }
            Slot::AllTaken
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
