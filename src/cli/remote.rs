//! How a command reaches an agent: on this machine, or on any node through the API server.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use clap::Args;
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Empty};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::{net::TcpStream, time::timeout};

use super::Shared;
use crate::{
    cluster::{
        Api, DEFAULT_NAMESPACE, Failure, nodes,
        tunnel::{self, AgentPod},
    },
    model::{
        condition::Status,
        node::{ALIAS_PREFIX, Node},
        time::no_answer_within,
    },
};

/// For the start of an answer, and for each further part.
const PATIENCE: Duration = Duration::from_secs(15);
/// Where the Node shows that the way is likely to be dead.
const SHORT_PATIENCE: Duration = Duration::from_secs(4);
const MAX_BODY: usize = 32 << 20;

#[derive(Debug, Args)]
pub struct Namespace {
    /// The namespace of the agent's pods
    #[arg(long, short, global = true, default_value = DEFAULT_NAMESPACE, value_name = "NAME")]
    pub namespace: String,
}

/// The caller lacks a right, which its text names.
#[derive(Debug, thiserror::Error)]
#[error("you lack the right to {0}")]
pub struct Forbidden(String);

/// `right` is such as `list nodes`.
pub fn needing(right: &str, failure: Failure) -> anyhow::Error {
    match failure.code {
        403 => Forbidden(right.to_owned()).into(),
        _ => failure.into(),
    }
}

pub enum Agent {
    Local(SocketAddr),
    InPod {
        api: Api,
        pod: AgentPod,
        port: u16,
        /// What the Node shows to be in the way.
        obstacle: Option<&'static str>,
    },
}

impl Agent {
    pub fn local(shared: &Shared) -> Self {
        let ip = Some(shared.address).filter(|ip| !ip.is_unspecified());
        Self::Local(SocketAddr::new(
            ip.unwrap_or(IpAddr::V4(Ipv4Addr::LOCALHOST)),
            shared.port,
        ))
    }

    /// `node` is the Node of that name, if it can be read.
    pub async fn on_node(
        shared: &Shared,
        api: &Api,
        namespace: &Namespace,
        name: &str,
        node: Option<&Node>,
    ) -> Result<Self> {
        let namespace = &namespace.namespace;
        let found = tunnel::find_agent(api, namespace, name).await;
        let pod = (found.map_err(|it| needing(&format!("list pods in the namespace {namespace}"), it))?)
            .with_context(|| format!("no agent's pod is on {name} in the namespace {namespace} (--namespace names another)"))?;
        Ok(Self::InPod {
            api: api.clone(),
            port: pod.port.unwrap_or(shared.port),
            pod,
            obstacle: node.and_then(obstacle),
        })
    }

    /// Whatever its status. The body is still to be read.
    pub async fn open(&self, route: &str) -> Result<Response<Incoming>> {
        let (api, pod, port, obstacle) = match self {
            Self::InPod {
                api,
                pod,
                port,
                obstacle,
            } => (api, pod, *port, *obstacle),
            Self::Local(address) => {
                return within(PATIENCE, get_locally(*address, route)).await.flatten().with_context(|| {
                    format!("no agent answers at {address} (--port names another port, and --node NAME asks the API server)")
                });
            }
        };
        let patience = obstacle.map_or(PATIENCE, |_| SHORT_PATIENCE);
        let AgentPod {
            namespace,
            name,
            phase,
            ..
        } = pod;
        let cause = match within(patience, tunnel::get(api, pod, port, route)).await {
            Ok(Ok(response)) => return Ok(response),
            Ok(Err(failure @ Failure { code: 403, .. })) => {
                let right = format!("get and create pods/portforward in the namespace {namespace}");
                return Err(needing(&right, failure));
            }
            Ok(Err(failure)) => failure.into(),
            Err(late) => late,
        };
        let guess = match obstacle {
            Some(obstacle) => obstacle.to_owned(),
            None if phase == "Running" || phase.is_empty() => {
                "it, the kubelet or the container runtime may be down".to_owned()
            }
            None => format!("its pod is {phase}, or the kubelet is down"),
        };
        Err(cause.context(format!(
            "cannot reach the agent {namespace}/{name}: {guess}"
        )))
    }

    pub async fn ask<T: DeserializeOwned>(&self, route: &str) -> Result<T> {
        let body = body_of(self.open(route).await?, route).await?;
        serde_json::from_slice(&body)
            .with_context(|| format!("the answer for {route} is not an agent's"))
    }
}

fn obstacle(node: &Node) -> Option<&'static str> {
    let is = |kind: &str, status| {
        let condition = node
            .condition(&[ALIAS_PREFIX, kind].concat())
            .or(node.condition(kind));
        condition.is_some_and(|it| it.status == status)
    };
    let all = [
        (is("KubeletUnhealthy", Status::True), "the kubelet is down"),
        (
            is("ContainerRuntimeUnhealthy", Status::True),
            "the container runtime is down",
        ),
        (
            is("Ready", Status::Unknown),
            "the kubelet is down, or the node is off or cut off",
        ),
    ];
    all.into_iter()
        .find_map(|(holds, words)| holds.then_some(words))
}

async fn get_locally(address: SocketAddr, route: &str) -> Result<Response<Incoming>> {
    let stream = TokioIo::new(TcpStream::connect(address).await?);
    let (mut sender, connection) = http1::handshake(stream).await?;
    tokio::spawn(connection);
    let request = Request::get(route).header(header::HOST, address.to_string());
    Ok(sender
        .send_request(request.body(Empty::<Bytes>::new())?)
        .await?)
}

async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T> {
    (timeout(limit, work).await).map_err(|_| anyhow!(no_answer_within(limit)))
}

/// The whole body of a success.
pub async fn body_of(response: Response<Incoming>, route: &str) -> Result<Vec<u8>> {
    let route = route.split('?').next().unwrap_or_default();
    let (status, mut frames, mut body) = (response.status(), response.into_body(), Vec::new());
    while let Some(frame) = within(PATIENCE, frames.frame()).await? {
        let frame = frame.with_context(|| format!("the answer for {route} broke off"))?;
        body.extend(frame.into_data().unwrap_or_default());
        if body.len() > MAX_BODY {
            bail!("the answer for {route} is larger than an agent's");
        }
    }
    match status {
        StatusCode::OK => Ok(body),
        StatusCode::NOT_FOUND => Err(TooOld(route.to_owned()).into()),
        _ => bail!(
            "{route} answers {status}: {}",
            String::from_utf8_lossy(&body)
        ),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the agent is an older one, which has no {0}")]
pub struct TooOld(pub String);

pub async fn read_node(api: &Api, name: &str) -> Result<Node> {
    let node = nodes::read_node(api, name).await;
    let node = node.map_err(|failure| needing("get nodes", failure))?;
    Ok(node.ok_or_else(|| NoSuchNode(name.to_owned()))?)
}

#[derive(Debug, thiserror::Error)]
#[error("there is no Node {0:?}")]
pub struct NoSuchNode(String);

/// For a command that can do without the Node.
pub async fn read_node_if_allowed(api: &Api, name: &str) -> Result<Option<Node>> {
    match read_node(api, name).await {
        Err(error) if error.is::<Forbidden>() => Ok(None),
        node => node.map(Some),
    }
}
