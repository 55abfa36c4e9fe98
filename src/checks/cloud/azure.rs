//! Azure's Scheduled Events.

use http::{HeaderValue, StatusCode};
use serde::Deserialize;

use super::{MAINTENANCE, NoResult, Notices, PREEMPTION, Service, notice};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Document {
    events: Vec<Event>,
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "EventId")]
    id: String,
    #[serde(rename = "EventType")]
    kind: String,
    #[serde(rename = "Resources")]
    machines: Vec<String>,
    #[serde(rename = "EventStatus", default)]
    status: String,
    /// Empty once it has started.
    #[serde(rename = "NotBefore", default)]
    not_before: String,
}

pub async fn notices(service: Service<'_>) -> Result<[Notices; 2], NoResult> {
    let service = service.with("metadata", HeaderValue::from_static("true"));
    let reply = service
        .get("/metadata/scheduledevents?api-version=2020-07-01")
        .await?;
    let Document { mut events } = reply.json()?;
    events.retain(|event| !matches!(&*event.status, "Completed" | "Canceled"));
    let (mut maintenance, mut preemption) = (Vec::new(), Vec::new());
    if events.is_empty() {
        return Ok([Ok(maintenance), Ok(preemption)]);
    }
    // The list has the events of all machines in the same scale set or availability set.
    let is_for =
        |event: &Event, own: &str| event.machines.iter().any(|it| it.eq_ignore_ascii_case(own));
    let mut own = service.cx.node_name().to_owned();
    if !events.iter().any(|event| is_for(event, &own)) {
        own = machine_name(&service).await?.unwrap_or(own);
    }
    events.retain(|event| is_for(event, &own));
    for Event {
        id,
        kind,
        not_before,
        ..
    } in events
    {
        let message = match &*not_before {
            "" => format!("Azure has started {kind} of {own} ({id})"),
            time => format!("Azure has scheduled {kind} of {own}, not before {time} ({id})"),
        };
        match &*kind {
            "Preempt" | "Terminate" => preemption.push(notice(&PREEMPTION, &id, &message)),
            _ => maintenance.push(notice(&MAINTENANCE, &id, &message)),
        }
    }
    Ok([Ok(maintenance), Ok(preemption)])
}

/// In a scale set it is not the Node's name.
async fn machine_name(service: &Service<'_>) -> Result<Option<String>, NoResult> {
    let path = "/metadata/instance/compute/name?api-version=2021-02-01&format=text";
    let reply = service.get(path).await?;
    if reply.status == StatusCode::NOT_FOUND {
        return Ok(None);
    }
    match reply.text()? {
        name if name.is_empty() || name.contains(['{', '<']) => Err(reply.malformed()),
        name => Ok(Some(name.to_owned())),
    }
}
