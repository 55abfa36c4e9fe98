//! Asks a daemon how it is. An error means that it could not be asked.

use std::{env, io, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http::{HeaderMap, Request, StatusCode, Uri};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;

use super::{Component, Flags};
use crate::{
    host::{self, Failure, Host, cri, network, systemd::dbus::Unit},
    model::time::no_answer_within,
};

const MAX_BODY: usize = 1 << 20;

pub enum Answer {
    Fine,
    Failing(String),
    /// Not answering, in a way that a wrong mount or network would explain too.
    OutOfReach(String),
}

pub async fn ask(flags: &Flags, unit: &Unit) -> Result<Answer> {
    let timeout = limit(flags.health_check_timeout);
    let address = match flags.component {
        Component::Kubelet => {
            return ask_endpoint(&variable("KUBELET_PORT", "10248"), "healthz", timeout).await;
        }
        Component::KubeProxy => {
            return ask_endpoint(&variable("KUBEPROXY_PORT", "10256"), "livez", timeout).await;
        }
        Component::Docker => variable("DOCKER_HOST", "/var/run/docker.sock"),
        Component::Cri => flags.cri_socket_path.clone(),
    };
    let socket = Path::new(address.strip_prefix("unix://").unwrap_or(&address));
    ensure!(
        socket.is_absolute(),
        "{address:?} is not the address of a Unix socket"
    );
    if !socket.try_exists()? {
        return judge_missing(socket, unit);
    }
    if flags.component == Component::Docker {
        let late = |_| Ok(Answer::Failing(no_answer_within(timeout)));
        return tokio::time::timeout(timeout, ask_docker(socket))
            .await
            .unwrap_or_else(late);
    }
    // `--cri-timeout` is for the two calls of `crictl pods`.
    let timeout = |call| match call {
        cri::Call::Version | cri::Call::ListPodSandbox => timeout.min(limit(flags.cri_timeout)),
        _ => timeout,
    };
    match cri::examine(socket, timeout, &mut host::detached::Detached::default()).await {
        Ok(_) => Ok(Answer::Fine),
        Err(Failure::Unhealthy(cause)) => Ok(Answer::Failing(cause)),
        Err(Failure::CannotAsk(cause)) => bail!("{}: {cause}", socket.display()),
    }
}

/// To Go's HTTP client zero means no limit, and no daemon must die of a limit of zero.
fn limit(given: Duration) -> Duration {
    if given.is_zero() {
        Duration::from_hours(24)
    } else {
        given
    }
}

fn variable(name: &str, default: &str) -> String {
    let value = env::var(name).ok().filter(|value| !value.is_empty());
    value.unwrap_or_else(|| default.to_owned())
}

/// A daemon removes its socket when it stops, but so it looks too if the socket is not mounted.
fn judge_missing(socket: &Path, unit: &Unit) -> Result<Answer> {
    let cause = format!("{} does not exist", socket.display());
    match unit.is_active() {
        Ok(true) => bail!("{cause}, although {} is running", unit.name),
        Err(_) if !socket.parent().is_some_and(Path::exists) => {
            bail!("{cause}, nor does its folder")
        }
        _ => Ok(Answer::OutOfReach(cause)),
    }
}

async fn ask_endpoint(port: &str, route: &str, timeout: Duration) -> Result<Answer> {
    let name = variable("HOST_ADDRESS", "localhost");
    let port: u16 = port
        .parse()
        .with_context(|| format!("{port:?} is not a port"))?;
    let found = tokio::net::lookup_host((&*name, port)).await;
    let is_local = found
        .with_context(|| format!("cannot look up {name}"))?
        .any(|address| address.ip().is_loopback());
    let authority = if name.contains(':') {
        format!("[{name}]")
    } else {
        name
    };
    let url: Uri = format!("http://{authority}:{port}/{route}").parse()?;
    Ok(
        match (host::http::get(&Host::new("/"), &url, &HeaderMap::new(), timeout, MAX_BODY).await)
            .map(|it| (it.status(), it.into_body()))
        {
            Ok((status, _)) => judge_status(status),
            Err(Failure::CannotAsk(cause)) => bail!("cannot ask {url}: {cause}"),
            Err(cause)
                if is_local && network::require_hosts_namespace(&Host::new("/")).is_err() =>
            {
                Answer::OutOfReach(format!("{url}: {cause}, outside the node's network"))
            }
            Err(cause) => Answer::Failing(format!("{url}: {cause}")),
        },
    )
}

/// What `docker ps` asks.
async fn ask_docker(socket: &Path) -> Result<Answer> {
    let stream = match UnixStream::connect(socket).await {
        Ok(stream) => stream,
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::ConnectionRefused | io::ErrorKind::WouldBlock
            ) =>
        {
            return Ok(Answer::Failing(error.to_string()));
        }
        Err(error) => bail!("{}: {error}", socket.display()),
    };
    let request = Request::get("/containers/json")
        .header("host", "docker")
        .body(Empty::<Bytes>::new())?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(match sender.send_request(request).await {
        Ok(response) => judge_status(response.status()),
        Err(error) => Answer::Failing(error.to_string()),
    })
}

fn judge_status(status: StatusCode) -> Answer {
    match status {
        StatusCode::OK => Answer::Fine,
        _ => Answer::Failing(format!("the answer is {status}")),
    }
}
