//! The runtime's sandboxes and containers, with the few fields that are read.

use std::collections::BTreeMap;

use prost::Message;

use super::{Call, Client, EMPTY_FRAME, Failure, MAX_REPLY, exchange};

#[derive(Message)]
struct Sandboxes {
    #[prost(message, repeated, tag = "1")]
    items: Vec<Sandbox>,
}

#[derive(Message)]
pub struct Sandbox {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, tag = "2")]
    pub metadata: Option<SandboxName>,
    #[prost(int32, tag = "3")]
    state: i32,
    #[prost(int64, tag = "4")]
    pub created_at: i64,
    #[prost(btree_map = "string, string", tag = "6")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Message)]
pub struct SandboxName {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub uid: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
}

#[derive(Message)]
struct Containers {
    #[prost(message, repeated, tag = "1")]
    items: Vec<Container>,
}

#[derive(Message)]
pub struct Container {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub pod_sandbox_id: String,
    #[prost(message, tag = "3")]
    pub metadata: Option<ContainerName>,
    #[prost(int32, tag = "6")]
    state: i32,
    #[prost(int64, tag = "7")]
    pub created_at: i64,
}

#[derive(Message)]
pub struct ContainerName {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint32, tag = "2")]
    pub attempt: u32,
}

#[derive(Message)]
struct StatusRequest {
    #[prost(string, tag = "1")]
    container_id: String,
}

#[derive(Message)]
struct StatusResponse {
    #[prost(message, tag = "1")]
    status: Option<ContainerEnd>,
}

#[derive(Message)]
pub struct ContainerEnd {
    #[prost(int32, tag = "7")]
    pub exit_code: i32,
    #[prost(string, tag = "10")]
    pub reason: String,
}

impl Sandbox {
    pub fn is_ready(&self) -> bool {
        self.state == 0
    }
}

impl Container {
    pub fn is_running(&self) -> bool {
        self.state == 1
    }

    pub fn has_exited(&self) -> bool {
        self.state == 2
    }
}

pub async fn sandboxes(client: &Client) -> Result<Vec<Sandbox>, Failure> {
    Ok(ask::<Sandboxes>(client, Call::ListPodSandbox, &[])
        .await?
        .items)
}

pub async fn containers(client: &Client) -> Result<Vec<Container>, Failure> {
    Ok(ask::<Containers>(client, Call::ListContainers, &[])
        .await?
        .items)
}

pub async fn container_end(client: &Client, id: &str) -> Result<ContainerEnd, Failure> {
    let request = StatusRequest {
        container_id: id.to_owned(),
    }
    .encode_to_vec();
    let reply: StatusResponse = ask(client, Call::ContainerStatus, &request).await?;
    reply
        .status
        .ok_or_else(|| Failure::Unhealthy("the answer has no status".to_owned()))
}

async fn ask<T: Message + Default>(
    client: &Client,
    call: Call,
    request: &[u8],
) -> Result<T, Failure> {
    // A longer list would take most of the agent's memory.
    let reply = exchange(client.clone(), call, request, MAX_REPLY / 4).await?;
    let (header, message) = reply.split_at(EMPTY_FRAME.len().min(reply.len()));
    let is_whole =
        u32::try_from(message.len()).is_ok_and(|length| header.ends_with(&length.to_be_bytes()));
    (T::decode(message).ok().filter(|_| is_whole)).ok_or_else(|| {
        Failure::CannotAsk(format!(
            "the answer to {call:?} is too long, or is not CRI's"
        ))
    })
}
