//! Asks the container runtime for its version, by a gRPC call on its CRI socket.

use std::{
    io::{self, ErrorKind},
    path::Path,
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, Request};
use prost::Message;
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::UnixStream;

use super::{Failure, detached::Detached};
use crate::model::time::show_duration;

const VERSION: &str = "http://localhost/runtime.v1.RuntimeService/Version";
/// A gRPC frame's header: the compression flag and the length. All zeros is an empty message.
const EMPTY_FRAME: [u8; 5] = [0; 5];
const MAX_REPLY: usize = 4096;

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

/// The runtime's name and version, such as `containerd v2.1.4`. `socket` is the agent's own path.
pub async fn version(
    socket: &Path,
    timeout: Duration,
    connecting: &mut Detached,
) -> Result<String, Failure> {
    let stream = connect(socket, timeout, connecting).await?;
    let late = |_| Failure::Unhealthy(format!("no answer within {}", show_duration(timeout)));
    let reply = tokio::time::timeout(timeout, call(stream)).await;
    name_and_version(&reply.map_err(late)??)
        .ok_or_else(|| Failure::Unhealthy("the answer is not a CRI version".to_owned()))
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

async fn call(stream: UnixStream) -> Result<Vec<u8>, Failure> {
    let (client, connection) = h2::client::handshake(stream).await?;
    let mut exchange = std::pin::pin!(exchange(client));
    tokio::select! {
        reply = &mut exchange => reply,
        // What arrived before the end is still there to read, and so is the error.
        _ = connection => exchange.await,
    }
}

async fn exchange(client: h2::client::SendRequest<Bytes>) -> Result<Vec<u8>, Failure> {
    let request = Request::post(VERSION)
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .body(())
        .expect("the request is constant");
    let (response, mut sending) = client.ready().await?.send_request(request, false)?;
    sending.send_data(Bytes::from_static(&EMPTY_FRAME), true)?;
    let (head, mut body) = response.await?.into_parts();
    // A call that fails at once has its status among the headers.
    grpc_status(&head.headers)?;
    let mut reply = Vec::new();
    while let Some(chunk) = body.data().await {
        let chunk = chunk?;
        body.flow_control().release_capacity(chunk.len())?;
        reply.extend_from_slice(&chunk);
        if reply.len() > MAX_REPLY {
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
            while !is_up(&version(socket, TIMEOUT, &mut Detached::default()).await) {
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
        let cause = "gRPC status 12: unknown service runtime.v1.RuntimeService".to_owned();
        assert_eq!(
            version(&socket, TIMEOUT, &mut Detached::default()).await,
            Err(Failure::Unhealthy(cause))
        );
    }

    #[tokio::test]
    async fn a_runtime_that_listens_and_never_answers_is_unhealthy() {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("cri.sock");
        let _listener = UnixListener::bind(&socket).unwrap();
        let reply = version(&socket, Duration::from_millis(20), &mut Detached::default()).await;
        assert_eq!(
            reply,
            Err(Failure::Unhealthy("no answer within 20ms".into()))
        );
    }

    #[tokio::test]
    async fn a_runtime_that_hangs_up_is_unhealthy_without_a_wait() {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("cri.sock");
        let listener = UnixListener::bind(&socket).unwrap();
        std::thread::spawn(move || drop(listener.accept()));
        let reply = version(&socket, TIMEOUT, &mut Detached::default()).await;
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
