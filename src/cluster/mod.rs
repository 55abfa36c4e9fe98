//! All that speaks to the API server: watches, the Node writer, events and slots.

mod access;
mod aliases;
mod api;
mod conditions;
mod events;
mod follow;
mod kubeconfig;
mod list;
pub mod marks;
mod node_cache;
pub mod nodes;
mod pages;
mod proxy;
mod readiness_rules;
mod retry;
mod server;
mod slots;
pub mod taints;
pub mod tunnel;
mod watch;
mod writer;

use std::{collections::BTreeMap, time::Duration};

use tokio::{
    sync::{
        mpsc,
        watch::{Receiver, Sender},
    },
    task::{AbortHandle, JoinSet},
};

pub use self::{
    access::{Access, Trust},
    api::{Api, Failure},
};
use self::{
    conditions::{ConditionWriter, Types},
    events::Delivery,
    writer::Writer,
};
use crate::{
    model::{
        input::{Input, Inputs},
        node::{Desired, Node},
        slot::SlotRequest,
        time::Boot,
    },
    state::State,
};

/// Where the slots are, unless `POD_NAMESPACE` says otherwise.
pub const DEFAULT_NAMESPACE: &str = "nodevigil";

/// What the agent may write to the cluster, and how.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reporting {
    pub taints: bool,
    /// The longest time between two writes of the conditions. Without it they are not written at all.
    pub heartbeat: Option<Duration>,
    pub events: bool,
    /// Where the Node's events go, if not to `default`.
    pub event_namespace: Option<String>,
    /// Where the slots' Leases are.
    pub namespace: String,
    /// Whether a role that may not watch the Node is to be expected, and so not worth a warning.
    pub watch_is_optional: bool,
}

/// What each of the cluster's tasks works with.
#[derive(Clone)]
struct Link {
    api: Api,
    node_name: String,
    inputs: Inputs,
    desired: Receiver<Desired>,
}

impl Link {
    async fn tell(&self, input: Input) {
        // The queue closes only when the process ends.
        let _ = self.inputs.send(input).await;
    }

    async fn read_node(&self, name: &str) -> Result<Option<Node>, Failure> {
        nodes::read_node(&self.api, name).await
    }
}

/// The agent's handle on the cluster's tasks.
pub struct Cluster {
    link: Link,
    desired: Sender<Desired>,
    delivery: Sender<Option<Delivery>>,
    slot_requests: Sender<BTreeMap<String, SlotRequest>>,
    pods: Option<AbortHandle>,
    /// Whether the pods' watch began with a list that a gate may rest on.
    pods_are_for_gates: bool,
    csi_node: Option<AbortHandle>,
    readiness_rules: Option<AbortHandle>,
}

impl Cluster {
    pub fn start(
        api: Api,
        node_name: &str,
        boot: &Boot,
        reporting: Reporting,
        inputs: Inputs,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let (desired, delivery, slot_requests) =
            (Sender::default(), Sender::default(), Sender::default());
        let link = Link {
            api,
            node_name: node_name.to_owned(),
            inputs,
            desired: desired.subscribe(),
        };
        let (news, heard) = mpsc::channel(4);
        let conditions = (reporting.heartbeat.into_iter()).flat_map(|heartbeat| {
            Types::BOTH.map(|types| ConditionWriter::new(types, boot.clone(), heartbeat))
        });
        tasks.spawn(follow::follow_node(
            link.clone(),
            news,
            reporting.watch_is_optional,
        ));
        tasks.spawn(
            Writer::new(link.clone(), reporting.taints, conditions).run(desired.subscribe(), heard),
        );
        tasks.spawn(events::deliver(
            link.clone(),
            delivery.subscribe(),
            reporting.event_namespace,
        ));
        if reporting.taints {
            tasks.spawn(slots::serve(
                link.clone(),
                reporting.namespace,
                slot_requests.subscribe(),
            ));
        }
        Self {
            link,
            desired,
            delivery,
            slot_requests,
            pods: None,
            pods_are_for_gates: false,
            csi_node: None,
            readiness_rules: None,
        }
    }

    /// Hands the tasks what the state wants now, and runs just the watches that its plan needs.
    pub fn follow(&mut self, state: &State, tasks: &mut JoinSet<()>) {
        let head = state.problems.outbox.next().zip(state.node());
        let delivery = head.map(|(event, node)| Delivery {
            event: event.clone(),
            node_uid: node.metadata.uid.clone(),
        });
        publish(&self.desired, state.desired());
        publish(&self.delivery, delivery);
        publish(&self.slot_requests, state.gates.cap.requests.clone());
        let link = &self.link;
        let for_gates = state.plan.gates_need_pods();
        if !std::mem::replace(&mut self.pods_are_for_gates, for_gates) && for_gates {
            self.pods.take().inspect(AbortHandle::abort);
        }
        switch(&mut self.pods, state.plan.settings.pods.api, || {
            tasks.spawn(follow::follow_pods(link.clone(), for_gates))
        });
        switch(&mut self.csi_node, state.plan.needs_csi_node(), || {
            tasks.spawn(follow::follow_csi_node(link.clone()))
        });
        switch(
            &mut self.readiness_rules,
            state.plan.settings.readiness_rules.is_some(),
            || tasks.spawn(readiness_rules::follow(link.clone())),
        );
    }

    pub fn api(&self) -> &Api {
        &self.link.api
    }
}

fn publish<T: PartialEq>(channel: &Sender<T>, value: T) {
    if *channel.borrow() != value {
        channel.send_replace(value);
    }
}

fn switch(task: &mut Option<AbortHandle>, wanted: bool, start: impl FnOnce() -> AbortHandle) {
    if wanted {
        task.get_or_insert_with(start);
    } else if let Some(running) = task.take() {
        running.abort();
    }
}
