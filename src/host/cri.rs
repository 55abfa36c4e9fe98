//! Makes the CRI calls that the kubelet cannot do without, by gRPC on the runtime's socket.

pub mod lists;

use std::{
    io::{self, ErrorKind},
    path::Path,
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::{FutureExt, try_join, try_join_all};
use h2::client::SendRequest;
use http::{HeaderMap, Request};
use prost::Message;
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::UnixStream;

use super::{Failure, detached::Detached};
use crate::model::time::no_answer_within;

const SERVICE: &str = "http://localhost/runtime.v1.RuntimeService";
/// A gRPC frame's header: the compression flag and the length. All zeros is an empty message.
const EMPTY_FRAME: [u8; 5] = [0; 5];
/// Of a reply that is only timed. The rest is read and dropped.
const KEPT_BYTES: usize = 4096;
/// The kubelet refuses a longer reply.
const MAX_REPLY: usize = 16 << 20;
/// Wide enough for a full node's lists to come with no round trip.
const WINDOW: u32 = 512 << 10;
const UNIMPLEMENTED: &str = "gRPC status 12:";

pub type Client = SendRequest<Bytes>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    ContainerStatus,
    Version,
    ListPodSandbox,
    ListContainers,
    Status,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Health {
    /// Such as `containerd v2.1.4`.
    pub runtime: String,
    pub slowest: (Call, Duration),
}

#[derive(prost::Message)]
struct StatusResponse {
    #[prost(message, tag = "1")]
    status: Option<RuntimeStatus>,
}

#[derive(prost::Message)]
struct RuntimeStatus {
    #[prost(message, repeated, tag = "1")]
    conditions: Vec<RuntimeCondition>,
}

#[derive(prost::Message)]
struct RuntimeCondition {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(bool, tag = "2")]
    status: bool,
    #[prost(string, tag = "3")]
    reason: String,
}

#[derive(prost::Message)]
struct VersionResponse {
    #[prost(string, tag = "2")]
    runtime_name: String,
    #[prost(string, tag = "3")]
    runtime_version: String,
}

impl From<h2::Error> for Failure {
    fn from(error: h2::Error) -> Self {
        Self::Unhealthy(error.to_string())
    }
}

/// `socket` is the agent's own path. A failure names its call.
pub async fn examine(
    socket: &Path,
    timeout: impl Fn(Call) -> Duration,
    connecting: &mut Detached,
) -> Result<Health, Failure> {
    let calls = async |client: &Client| call_all(client, &timeout).await;
    with_client(socket, timeout(Call::Version), connecting, calls).await
}

/// `timeout` is for finding the socket.
pub async fn with_client<T>(
    socket: &Path,
    timeout: Duration,
    connecting: &mut Detached,
    calls: impl AsyncFnOnce(&Client) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let stream = connect(socket, timeout, connecting).await?;
    let (client, connection) = (h2::client::Builder::new().initial_window_size(WINDOW))
        .initial_connection_window_size(WINDOW)
        .handshake(stream)
        .await?;
    let mut calls = std::pin::pin!(calls(&client));
    tokio::select! {
        outcome = &mut calls => outcome,
        // What arrived before the end is still there to read, and so is the error.
        _ = connection => calls.await,
    }
}

async fn call_all(
    client: &SendRequest<Bytes>,
    timeout: impl Fn(Call) -> Duration,
) -> Result<Health, Failure> {
    let version = async {
        let (version, took) = timed(client, Call::Version, timeout(Call::Version)).await?;
        let runtime = name_and_version(&version)
            .ok_or_else(|| Failure::Unhealthy("the answer is not a CRI version".to_owned()))?;
        Ok::<_, Failure>((runtime, took))
    };
    let calls = [Call::ListPodSandbox, Call::ListContainers, Call::Status];
    let others = try_join_all(calls.map(|call| timed(client, call, timeout(call))));
    // All are sent together. A failure of `Version` says the most, so the others' waits for it.
    let ((runtime, took), replies) = try_join(version, others.map(Ok)).await?;
    let replies = replies?;
    if let Some(reason) = why_not_ready(&replies[2].0) {
        return Err(Failure::Unhealthy(format!(
            "Status: RuntimeReady is false: {reason}"
        )));
    }
    let times = calls
        .into_iter()
        .zip(replies)
        .map(|(call, (_, took))| (call, took));
    // A runtime that is slow at everything is told by the call that the kubelet's pods depend on.
    let slowest = (times.chain([(Call::Version, took)])).reduce(|slowest, next| {
        if next.1 > slowest.1 * 5 / 4 {
            next
        } else {
            slowest
        }
    });
    Ok(Health {
        runtime,
        slowest: slowest.unwrap_or((Call::Version, took)),
    })
}

async fn timed(
    client: &SendRequest<Bytes>,
    call: Call,
    timeout: Duration,
) -> Result<(Vec<u8>, Duration), Failure> {
    let began = super::uptime();
    let late = |_| Err(Failure::Unhealthy(no_answer_within(timeout)));
    let reply =
        tokio::time::timeout(timeout, exchange(client.clone(), call, &[], KEPT_BYTES)).await;
    let is_optional = matches!(call, Call::ListContainers | Call::Status);
    let reply = match reply.unwrap_or_else(late) {
        Err(Failure::Unhealthy(cause)) if is_optional && cause.starts_with(UNIMPLEMENTED) => {
            Vec::new()
        }
        reply => reply.map_err(|cause| Failure::Unhealthy(format!("{call:?}: {cause}")))?,
    };
    Ok((reply, super::uptime().saturating_sub(began)))
}

/// `NetworkReady` does not count: it is false until a CNI is installed, and the kubelet reports it.
fn why_not_ready(reply: &[u8]) -> Option<String> {
    let reply = StatusResponse::decode(reply.get(EMPTY_FRAME.len()..)?).ok()?;
    let mut conditions = reply.status?.conditions.into_iter();
    Some(
        conditions
            .find(|it| it.kind == "RuntimeReady" && !it.status)?
            .reason,
    )
}

/// Even a connect that does not block looks its path up, which hangs on a dead mount.
async fn connect(
    path: &Path,
    timeout: Duration,
    thread: &mut Detached,
) -> Result<UnixStream, Failure> {
    let address = SockAddr::unix(path);
    let connect = move || -> io::Result<_> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
        socket.connect(&address?).map(|()| socket)
    };
    let socket = (thread.run(timeout, connect).await)
        .map_err(|error| Failure::CannotAsk(format!("its folder cannot be read: {error}")))?;
    socket
        .and_then(|it| UnixStream::from_std(it.into()))
        .map_err(|error| {
            match error.kind() {
                // The last is a full backlog: the runtime accepts no more.
                ErrorKind::NotFound
                | ErrorKind::ConnectionRefused
                | ErrorKind::ConnectionReset
                | ErrorKind::WouldBlock => Failure::Unhealthy(error.to_string()),
                _ => Failure::CannotAsk(error.to_string()),
            }
        })
}

async fn exchange(
    client: Client,
    call: Call,
    message: &[u8],
    kept_bytes: usize,
) -> Result<Vec<u8>, Failure> {
    let request = Request::post(format!("{SERVICE}/{call:?}"))
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .body(())
        .expect("the request is constant");
    let (response, mut sending) = client.ready().await?.send_request(request, false)?;
    let size = u32::try_from(message.len())
        .unwrap_or_default()
        .to_be_bytes();
    sending.send_data([&[0], &size[..], message].concat().into(), true)?;
    let (head, mut body) = response.await?.into_parts();
    // A call that fails at once has its status among the headers.
    grpc_status(&head.headers)?;
    let (mut reply, mut length) = (Vec::new(), 0);
    while let Some(chunk) = body.data().await {
        let chunk = chunk?;
        body.flow_control().release_capacity(chunk.len())?;
        reply.extend_from_slice(&chunk[..chunk.len().min(kept_bytes - reply.len())]);
        length += chunk.len();
        if length > MAX_REPLY + EMPTY_FRAME.len() {
            return Err(Failure::Unhealthy("the answer is too long".to_owned()));
        }
    }
    grpc_status(&body.trailers().await?.unwrap_or_default())?;
    Ok(reply)
}

fn grpc_status(headers: &HeaderMap) -> Result<(), Failure> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    match text("grpc-status") {
        None | Some("0") => Ok(()),
        Some(code) => {
            let message = text("grpc-message").unwrap_or("no message");
            Err(Failure::Unhealthy(format!("gRPC status {code}: {message}")))
        }
    }
}

fn name_and_version(reply: &[u8]) -> Option<String> {
    let reply = VersionResponse::decode(reply.get(EMPTY_FRAME.len()..)?).ok()?;
    let both = format!("{} {}", reply.runtime_name, reply.runtime_version);
    Some(both.trim().to_owned()).filter(|both| !both.is_empty())
}

#[cfg(test)]
pub mod tests {
    use std::{
        fs,
        os::unix::net::UnixListener,
        process::{Child, Command, Stdio},
    };

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(30);

    async fn version(socket: &Path, timeout: Duration) -> Result<String, Failure> {
        let health = examine(socket, |_| timeout, &mut Detached::default()).await;
        health.map(|health| health.runtime)
    }

    /// A real containerd in user, mount and network namespaces, with all its files in one folder.
    pub struct Containerd {
        process: Child,
        _folder: tempfile::TempDir,
    }

    impl Containerd {
        /// Returns once a call on `socket` gives an answer that `is_up` accepts.
        async fn start_with(
            socket: &Path,
            disabled_plugins: &str,
            is_up: impl Fn(&Result<String, Failure>) -> bool,
        ) -> Self {
            let folder = tempfile::tempdir().unwrap();
            let (home, address) = (folder.path().display(), socket.display());
            let config = format!(
                "version = 2\nroot = '{home}/root'\nstate = '{home}/state'\n\
                 disabled_plugins = ['io.containerd.internal.v1.opt', {disabled_plugins}]\n\
                 [grpc]\naddress = '{address}'\n\
                 [plugins.'io.containerd.grpc.v1.cri']\nstream_server_address = '0.0.0.0'\n\
                 cni.conf_dir = '{home}/cni'\n"
            );
            fs::write(folder.path().join("config.toml"), config).unwrap();
            let log = folder.path().join("log");
            let process = Command::new("unshare")
                .args(["--map-root-user", "--mount", "--net", "sh", "-c"])
                .arg("mount -n -t tmpfs none /run && exec containerd --config config.toml")
                .current_dir(&folder)
                .stdin(Stdio::null())
                .stderr(fs::File::create(&log).unwrap())
                .spawn();
            let mut containerd = Self {
                process: process.unwrap(),
                _folder: folder,
            };
            let began = std::time::Instant::now();
            while !is_up(&version(socket, TIMEOUT).await) {
                let alive = containerd.process.try_wait().unwrap().is_none();
                let log = fs::read_to_string(&log).unwrap();
                assert!(alive && began.elapsed() < TIMEOUT, "{log}");
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            containerd
        }

        pub async fn start(socket: &Path) -> Self {
            Self::start_with(socket, "", Result::is_ok).await
        }
    }

    impl Drop for Containerd {
        fn drop(&mut self) {
            let _ = self.process.kill();
            let _ = self.process.wait();
        }
    }

    #[tokio::test]
    async fn containerd_without_its_cri_plugin_is_unhealthy() {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("cri.sock");
        let answers = |reply: &Result<_, _>| format!("{reply:?}").contains("gRPC");
        let cri = "'io.containerd.grpc.v1.cri'";
        let _containerd = Containerd::start_with(&socket, cri, answers).await;
        let cause = "Version: gRPC status 12: unknown service runtime.v1.RuntimeService".to_owned();
        assert_eq!(
            version(&socket, TIMEOUT).await,
            Err(Failure::Unhealthy(cause))
        );
    }

    #[tokio::test]
    async fn a_runtime_that_listens_and_never_answers_is_unhealthy() {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("cri.sock");
        let _listener = UnixListener::bind(&socket).unwrap();
        let reply = version(&socket, Duration::from_millis(20)).await;
        assert_eq!(
            reply,
            Err(Failure::Unhealthy("Version: no answer within 20ms".into()))
        );
    }

    #[tokio::test]
    async fn a_runtime_that_hangs_up_is_unhealthy_without_a_wait() {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("cri.sock");
        let listener = UnixListener::bind(&socket).unwrap();
        std::thread::spawn(move || drop(listener.accept()));
        let reply = version(&socket, TIMEOUT).await;
        assert!(matches!(reply, Err(Failure::Unhealthy(cause)) if !cause.contains("no answer")));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_reply_gives_its_name_or_nothing_wherever_it_is_cut(name in "[a-z]{1,99}", cut in 0..120usize) {
            let length = u8::try_from(name.len()).unwrap();
            let reply = [&EMPTY_FRAME, &[0x0a, 1, b'1', 0x12, length], name.as_bytes()].concat();
            let expected = (cut >= reply.len()).then_some(name);
            prop_assert_eq!(name_and_version(&reply[..cut.min(reply.len())]), expected);
        }
    }
}
