//! Compute Engine's metadata server.

use http::{HeaderValue, StatusCode};
use serde::Deserialize;

use super::{MAINTENANCE, NoResult, Notices, PREEMPTION, Reply, Service, notice};

#[derive(Deserialize)]
struct Upcoming {
    #[serde(alias = "maintenanceStatus")]
    maintenance_status: Option<String>,
    #[serde(rename = "type", alias = "maintenanceType", alias = "maintenance_type")]
    kind: Option<String>,
    #[serde(alias = "windowStartTime")]
    window_start_time: Option<String>,
}

pub async fn notices(service: Service<'_>) -> Result<[Notices; 2], NoResult> {
    let service = service.with("metadata-flavor", HeaderValue::from_static("Google"));
    // Only a machine that has read this key since its last event gets the warning before the next.
    let imminent = service
        .get("/computeMetadata/v1/instance/maintenance-event")
        .await?;
    let upcoming = service
        .get("/computeMetadata/v1/instance/upcoming-maintenance?alt=json")
        .await;
    let preempted = service.get("/computeMetadata/v1/instance/preempted").await;
    let maintenance = [
        imminent_event(&imminent),
        upcoming.and_then(|it| upcoming_event(&it)),
    ];
    let maintenance =
        (maintenance.into_iter().zip(["imminent", "upcoming"])).flat_map(|(notices, key)| {
            notices
                .unwrap_or_else(|why| vec![MAINTENANCE.without_result(&why)])
                .into_iter()
                .map(move |it| it.about(key))
        });
    Ok([
        Ok(maintenance.collect()),
        preempted.and_then(|it| preemption(&it)),
    ])
}

fn imminent_event(reply: &Reply) -> Notices {
    let is_name = |text: &str| text.bytes().all(|it| it.is_ascii_uppercase() || it == b'_');
    match reply.text()? {
        "NONE" => Ok(Vec::new()),
        event if is_name(event) && !event.is_empty() => {
            let message = format!("Compute Engine is about to begin {event}");
            Ok(vec![notice(&MAINTENANCE, "", &message)])
        }
        _ => Err(reply.malformed()),
    }
}

fn upcoming_event(reply: &Reply) -> Notices {
    let is_none = match reply.status {
        StatusCode::SERVICE_UNAVAILABLE => reply.body.contains("no notifications"),
        StatusCode::OK => matches!(reply.body.trim_matches('"'), "NONE" | "" | "{}"),
        status => status == StatusCode::NOT_FOUND,
    };
    if is_none {
        return Ok(Vec::new());
    }
    let upcoming: Upcoming = reply.json()?;
    let parts = [
        upcoming.kind,
        upcoming.maintenance_status,
        upcoming
            .window_start_time
            .map(|start| format!("from {start}")),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    if parts.is_empty() {
        return Err(reply.malformed());
    }
    let message = format!(
        "Compute Engine has planned maintenance: {}",
        parts.join(", ")
    );
    Ok(vec![notice(&MAINTENANCE, "", &message)])
}

fn preemption(reply: &Reply) -> Notices {
    if reply.status == StatusCode::NOT_FOUND {
        return Ok(Vec::new());
    }
    match reply.text()? {
        "FALSE" => Ok(Vec::new()),
        "TRUE" => Ok(vec![notice(
            &PREEMPTION,
            "",
            "Compute Engine is preempting this machine",
        )]),
        _ => Err(reply.malformed()),
    }
}
