//! EC2's instance metadata service.

use std::time::Duration;

use http::{HeaderValue, Method, StatusCode};
use serde::Deserialize;

use super::{MAINTENANCE, NoResult, Notices, PREEMPTION, Reply, Service, notice};
use crate::host;

const TOKEN_SECONDS: &str = "21600";
const RENEW_AFTER: Duration = Duration::from_hours(5);

/// A token for reading, and the uptime until which it is used.
pub struct Session(HeaderValue, Duration);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ScheduledEvent {
    code: String,
    #[serde(default)]
    state: String,
    #[serde(default)]
    event_id: String,
    #[serde(default)]
    not_before: String,
    #[serde(default)]
    description: String,
}

#[derive(Deserialize)]
struct InstanceAction {
    action: String,
    time: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rebalance {
    notice_time: String,
}

pub async fn notices(
    mut service: Service<'_>,
    session: &mut Option<Session>,
) -> Result<[Notices; 2], NoResult> {
    let mut known = session.take().filter(|it| host::uptime() < it.1);
    let events = loop {
        let is_fresh = known.is_none();
        if is_fresh {
            let ttl = HeaderValue::from_static(TOKEN_SECONDS);
            service = service.with("x-aws-ec2-metadata-token-ttl-seconds", ttl);
            known = open_session(&service).await?;
            service.headers.clear();
        }
        if let Some(Session(token, _)) = &known {
            service = service.with("x-aws-ec2-metadata-token", token.clone());
        }
        let events = service
            .get("/latest/meta-data/events/maintenance/scheduled")
            .await?;
        // A token ends early when the machine hibernates.
        if is_fresh || events.status != StatusCode::UNAUTHORIZED {
            break events;
        }
        known = None;
    };
    *session = known;
    Ok([maintenance(&events), preemption(&service).await])
}

/// Nothing from a service that has only version 1, which needs no token.
async fn open_session(service: &Service<'_>) -> Result<Option<Session>, NoResult> {
    let reply = service.send(Method::PUT, "/latest/api/token").await?;
    if matches!(reply.status.as_u16(), 403..=405) {
        return Ok(None);
    }
    let token = reply.text()?.parse().map_err(|_| reply.malformed())?;
    Ok(Some(Session(token, host::uptime() + RENEW_AFTER)))
}

fn maintenance(reply: &Reply) -> Notices {
    let events: Vec<ScheduledEvent> = reply.json_if_any()?.unwrap_or_default();
    let is_ahead = |event: &&ScheduledEvent| {
        let is_over = |word: &&str| {
            event.state.eq_ignore_ascii_case(word)
                || event
                    .description
                    .to_lowercase()
                    .starts_with(&format!("[{word}]"))
        };
        !["completed", "canceled", "cancelled"].iter().any(is_over)
    };
    let notices = events.iter().filter(is_ahead).map(|event| {
        let ScheduledEvent {
            code,
            event_id,
            not_before,
            ..
        } = event;
        let message = format!("AWS has scheduled {code}, not before {not_before} ({event_id})");
        notice(&MAINTENANCE, &format!("{code} {event_id}"), &message)
    });
    Ok(notices.collect())
}

async fn preemption(service: &Service<'_>) -> Notices {
    let spot = service
        .get("/latest/meta-data/spot/instance-action")
        .await?;
    if let Some(InstanceAction { action, time }) = spot.json_if_any()? {
        let message = format!("AWS will {action} this Spot instance at {time}");
        return Ok(vec![notice(&PREEMPTION, "spot", &message)]);
    }
    let advice = service
        .get("/latest/meta-data/events/recommendations/rebalance")
        .await?;
    // Most of a Spot pool can get this at once, and may then run on for days.
    let notices = advice.json_if_any()?.map(|Rebalance { notice_time }| {
        let message = format!("AWS recommends to rebalance since {notice_time}: this Spot instance is at a raised risk");
        notice(&PREEMPTION, "rebalance", &message).event_only()
    });
    Ok(Vec::from_iter(notices))
}
