//! Reads Nodes, and their pods and events.

use jiff::Timestamp;
use serde::Deserialize;

use super::{
    api::{Api, Call, Failure},
    pages::list_in_pages,
};
use crate::model::{
    names,
    node::{Node, time_if_readable},
    selector::Selector,
};

pub use super::slots::Slots;

pub async fn read_node(api: &Api, name: &str) -> Result<Option<Node>, Failure> {
    let json = read_node_json(api, name).await?;
    Ok(json.map(|json| serde_json::from_str(&json)).transpose()?)
}

pub(super) async fn read_node_json(api: &Api, name: &str) -> Result<Option<String>, Failure> {
    if !names::is_dns_subdomain(name) {
        return Ok(None);
    }
    match api
        .call(Call::read("get", format!("/api/v1/nodes/{name}")))
        .await
    {
        Ok(json) => Ok(Some(String::from_utf8_lossy(&json).into_owned())),
        Err(Failure { code: 404, .. }) => Ok(None),
        Err(failure) => Err(failure),
    }
}

/// A Node that is there and cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("the Node {name} cannot be decoded")]
pub struct Undecodable {
    pub name: String,
}

#[derive(Debug, Default, Deserialize)]
pub struct Name {
    pub name: String,
}

pub fn decode_node(json: &str) -> Result<Node, Undecodable> {
    #[derive(Default, Deserialize)]
    struct Named {
        metadata: Name,
    }
    serde_json::from_str(json).map_err(|_| Undecodable {
        name: (serde_json::from_str::<Named>(json)
            .unwrap_or_default()
            .metadata)
            .name,
    })
}

/// The Node of that name, or all of them.
pub async fn read_nodes<T: Send + 'static>(
    api: &Api,
    name: Option<&str>,
    decode: fn(&str) -> T,
) -> Result<Vec<T>, Failure> {
    let Some(name) = name else {
        return select_nodes(api, None, decode).await;
    };
    let missing = || Failure::new(404, format_args!("there is no Node {name:?}"));
    Ok(vec![decode(
        &read_node_json(api, name).await?.ok_or_else(missing)?,
    )])
}

pub async fn select_nodes<T: Send + 'static>(
    api: &Api,
    selector: Option<&Selector>,
    decode: fn(&str) -> T,
) -> Result<Vec<T>, Failure> {
    let encoded = |it: &Selector| {
        form_urlencoded::byte_serialize(it.to_string().as_bytes()).collect::<String>()
    };
    let query = selector
        .map(|it| format!("labelSelector={}&", encoded(it)))
        .unwrap_or_default();
    list_in_pages(api, &format!("/api/v1/nodes?{query}"), decode).await
}

pub async fn read_pods_on<T: Send + 'static>(
    api: &Api,
    node: &str,
    decode: fn(&str) -> T,
) -> Result<Vec<T>, Failure> {
    list_in_pages(
        api,
        &format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node}&"),
        decode,
    )
    .await
}

/// An event of a Node, whoever wrote it.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeEvent {
    pub involved_object: Name,
    #[serde(rename = "type")]
    pub kind: String,
    pub reason: String,
    pub message: String,
    pub count: Option<u64>,
    #[serde(deserialize_with = "time_if_readable")]
    pub first_timestamp: Option<Timestamp>,
    #[serde(deserialize_with = "time_if_readable")]
    pub last_timestamp: Option<Timestamp>,
    #[serde(deserialize_with = "time_if_readable")]
    pub event_time: Option<Timestamp>,
}

/// The Nodes' events whose `field` has this value.
pub async fn read_events(api: &Api, field: &str, value: &str) -> Result<Vec<NodeEvent>, Failure> {
    let selector = format!("involvedObject.kind=Node,{field}={value}");
    let selector: String = form_urlencoded::byte_serialize(selector.as_bytes()).collect();
    let path = format!("/api/v1/namespaces/default/events?fieldSelector={selector}&");
    let events = list_in_pages(api, &path, |json| serde_json::from_str(json).ok()).await?;
    Ok(events.into_iter().flatten().collect())
}
