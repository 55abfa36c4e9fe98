//! Delivers events, one at a time.

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};

use super::{
    Link,
    api::{Call, Failure},
    retry::Retry,
};
use crate::model::{
    event::{Event, Notice},
    input::Input,
};

/// The event at the head of the queue, and the UID without which `kubectl describe` hides it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub event: Event,
    pub node_uid: String,
}

/// `namespace` is where the Node's events go, if not to `default`.
pub async fn deliver(
    link: Link,
    mut head: watch::Receiver<Option<Delivery>>,
    namespace: Option<String>,
) {
    let mut retry = Retry::new("create events", &link.inputs);
    loop {
        let Some(delivery) = head.borrow_and_update().clone() else {
            let _ = head.changed().await;
            continue;
        };
        let id = delivery.event.id;
        let delivered = match post_both(&link, &delivery, namespace.as_deref()).await {
            Ok(()) => {
                retry.succeeded();
                true
            }
            // Only this event is at fault, so the others need not wait behind it.
            Err(failure) if is_final(&failure) => {
                retry.tell(&failure, ", so one is dropped").await;
                false
            }
            Err(failure) => {
                sleep(retry.failed(&failure).await).await;
                continue;
            }
        };
        link.tell(Input::EventSettled { id, delivered }).await;
        let _ = head
            .wait_for(|head| head.as_ref().is_none_or(|next| next.event.id != id))
            .await;
    }
}

/// A webhook's denial is of this event, unless its code asks for another try.
fn is_final(failure: &Failure) -> bool {
    let is_denied = failure.is_by_webhook() && !matches!(failure.code, 429 | 500..);
    is_denied || matches!(failure.code, 400 | 404 | 413 | 422)
}

async fn post_both(
    link: &Link,
    delivery: &Delivery,
    namespace: Option<&str>,
) -> Result<(), Failure> {
    let Delivery { event, node_uid } = delivery;
    let node = json!({"apiVersion": "v1", "kind": "Node", "name": link.node_name, "uid": node_uid, "namespace": namespace});
    post(link, event, event.id, namespace.unwrap_or("default"), &node).await?;
    let Some(pod) = &event.pod else { return Ok(()) };
    let object = json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "namespace": pod.namespace});
    // Another ID, since a pod in `default` can have its node's name.
    match post(link, event, !event.id, &pod.namespace, &object).await {
        // The pod's namespace may be gone, or going.
        Err(failure) if failure.is_by_webhook() => {
            let notice = Notice {
                warning: true,
                reason: "RequestRefused",
                message: format!("an event reached the Node but not its pod: {failure}"),
            };
            link.tell(Input::Notice(notice)).await;
            Ok(())
        }
        Err(failure) if failure.is_refusal() && failure.code != 401 => {
            tracing::info!(
                pod = pod.name,
                "an event reached the Node but not its pod: {failure}"
            );
            Ok(())
        }
        outcome => outcome,
    }
}

async fn post(
    link: &Link,
    event: &Event,
    id: u64,
    namespace: &str,
    object: &Value,
) -> Result<(), Failure> {
    let owner = object["name"].as_str().unwrap_or_default();
    let stem = owner[..owner.floor_char_boundary(200)]
        .trim_end_matches(['.', '-'])
        .to_lowercase();
    let seconds = |time: Timestamp| format!("{time:.0}");
    let body = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": format!("{stem}.{id:016x}")},
        "involvedObject": object,
        "type": if event.warning { "Warning" } else { "Normal" },
        "reason": event.reason,
        "message": event.message,
        "source": {"component": event.component, "host": link.node_name},
        "reportingComponent": event.component,
        "reportingInstance": link.node_name,
        "firstTimestamp": seconds(event.first),
        "lastTimestamp": seconds(event.last),
        "count": event.count,
    });
    match link
        .api
        .call(Call::create(
            format!("/api/v1/namespaces/{namespace}/events"),
            &body,
        ))
        .await
    {
        // The name is the incident's, so an earlier try or an earlier process has delivered it.
        Err(failure) if failure.code == 409 && !failure.is_by_webhook() => Ok(()),
        outcome => outcome.map(drop),
    }
}
