//! Whether the container runtime can list pods, on the socket that the kubelet uses.

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use futures_util::future::BoxFuture;

use super::{
    context::{CheckContext, NoResult},
    spec::{Check, CheckResult, CheckSpec, Reason},
};
use crate::{
    host::{Failure, Host, cri, kubelet::Address},
    model::{
        builtin_conditions::CONTAINER_RUNTIME_UNHEALTHY,
        finding::{Attribution, Finding, Verdict},
        options::CheckOption,
        plan::{Fragment, Task},
        time::show_duration,
    },
};

const UNHEALTHY: Reason =
    Reason::new("ContainerdUnhealthy", Attribution::NODE).raises(&CONTAINER_RUNTIME_UNHEALTHY);
/// Pods can load a runtime.
const SLOW: Reason = Reason::new("RuntimeSlow", Attribution::UNVERIFIED);
const THRESHOLD: CheckOption<Duration> = CheckOption::duration("threshold");
const SOCKET: CheckOption<PathBuf> = CheckOption::socket("socket");
const ADVICE: &str = "set checks.runtime.socket";

pub static SPEC: CheckSpec = CheckSpec {
    name: "runtime",
    interval: Duration::from_secs(10),
    min_interval: Duration::ZERO,
    failures: 3,
    reasons: &[UNHEALTHY, SLOW],
    keys: &[SOCKET.key, THRESHOLD.key],
    build: |options| {
        Box::new(Runtime {
            given: options.get(&SOCKET),
            threshold: options.get(&THRESHOLD).unwrap_or(Duration::from_secs(2)),
            answered: None,
            is_registered: false,
        })
    },
};

/// The socket that the config gives this check.
pub fn given_socket(builtin: &Fragment) -> Option<PathBuf> {
    builtin.probes.iter().find_map(|probe| match &probe.task {
        Task::Check { name, options } if *name == SPEC.name => options.get(&SOCKET),
        _ => None,
    })
}

struct Runtime {
    /// The config's socket.
    given: Option<PathBuf>,
    threshold: Duration,
    /// Where it answered last time. The node is searched again only after a failure.
    answered: Option<Socket>,
    /// [`ClusterView::has_kubelet`](crate::model::cluster_view::ClusterView) at the last run.
    is_registered: bool,
}

struct Socket {
    /// The node's path.
    name: PathBuf,
    /// The agent's path, or why the agent has none.
    path: io::Result<PathBuf>,
    /// Why it is only a guess, if it is one.
    doubt: Option<String>,
    /// Whether the node is meant to have a runtime.
    is_expected: bool,
}

impl Check for Runtime {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult> {
        Box::pin(async move {
            self.is_registered = cx.cluster().has_kubelet;
            let socket = match self.answered.take() {
                Some(socket) => socket,
                None => self.find(cx).await?,
            };
            let answer_timeout = cx.answer_timeout;
            // A list takes long on a busy node.
            let timeout = |call| answer_timeout * if call == cri::Call::Version { 1 } else { 2 };
            let reply = match &socket.path {
                Ok(path) => cri::examine(path, timeout, cx.detached("the socket")).await,
                Err(error) => Err(Failure::CannotAsk(error.to_string())),
            };
            let (name, has_answered) = (socket.name.display(), cx.has_seen(&UNHEALTHY.id()));
            let slow = match &reply {
                Ok(health) => self.judge_speed(health),
                Err(_) => SLOW.absent("the runtime gave no answer to time"),
            };
            let (verdict, message) = match reply {
                Ok(health) => (
                    Verdict::Ok,
                    format!("{} answered on {name}", health.runtime),
                ),
                // Docker's containerd, for one, has no CRI on purpose.
                Err(_) if !socket.is_expected && !has_answered => {
                    return Err(NoResult::NoKubelet(
                        "no kubelet is configured, and no runtime answers".into(),
                    ));
                }
                Err(Failure::Unhealthy(cause)) => {
                    let message = format!("the CRI call on {name} failed: {cause}");
                    match socket.doubt.as_ref().filter(|_| !has_answered) {
                        Some(doubt) => (
                            Verdict::Unknown,
                            format!("{doubt}, and {message}; {ADVICE}"),
                        ),
                        None => (Verdict::Raised, message),
                    }
                }
                Err(Failure::CannotAsk(cause)) => (
                    Verdict::Unknown,
                    format!("cannot ask the runtime on {name}: {cause}"),
                ),
            };
            self.answered = (verdict == Verdict::Ok).then_some(socket);
            Ok(vec![UNHEALTHY.finding(verdict, &message), slow])
        })
    }

    fn woken<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, ()> {
        Box::pin(cx.cluster_until(|cluster| cluster.has_kubelet != self.is_registered))
    }
}

impl Runtime {
    fn judge_speed(&self, health: &cri::Health) -> Finding {
        let (call, took) = health.slowest;
        let message = format!(
            "{} took {} for {call:?} (threshold {})",
            health.runtime,
            show_duration(took),
            show_duration(self.threshold)
        );
        SLOW.judge(took.as_secs_f64(), self.threshold.as_secs_f64(), &message)
    }

    async fn find(&self, cx: &mut CheckContext) -> Result<Socket, NoResult> {
        let (address, is_expected) = if let Some(socket) = &self.given {
            (Address::Known(socket.clone()), true)
        } else {
            let kubelet = &cx.facts().await?.kubelet;
            (
                kubelet.runtime_socket.clone(),
                kubelet.configured || self.is_registered,
            )
        };
        let (name, doubt) = match address {
            Address::Known(socket) => (socket, None),
            Address::Guessed(socket, doubt) => (socket, Some(doubt)),
            Address::Unresolved(cause) => {
                return Err(NoResult::CannotCheck(format!("{cause}; {ADVICE}")));
            }
            Address::Off => {
                return Err(NoResult::NotApplicable(
                    "the runtime has no Unix socket".into(),
                ));
            }
        };
        let locate = move |host: &Host| Socket {
            path: locate(host, &name),
            name,
            doubt,
            is_expected,
        };
        cx.blocking("the folder of the runtime's socket", locate)
            .await
    }
}

/// Every node has a `/run`. Without it, a missing socket says nothing of the runtime.
fn locate(host: &Host, socket: &Path) -> io::Result<PathBuf> {
    let is_unmounted = |folder| socket.starts_with(folder) && !host.may_have(folder);
    if is_unmounted("/run") || is_unmounted("/var/run") {
        return Err(io::Error::other(
            "the node's /run is not mounted for the agent",
        ));
    }
    host.resolve(socket)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use bytes::Bytes;
    use tokio::net::UnixListener;

    use crate::{checks::tests::*, host::cri::tests::Containerd};

    const REASON: &str = "ContainerdUnhealthy";

    fn node_with_socket(socket: &str) -> Node {
        let node = Node::checking("runtime");
        node.write(
            KUBELET_CONFIG,
            format!("containerRuntimeEndpoint: unix://{socket}"),
        );
        node
    }

    #[tokio::test]
    async fn a_real_containerd_is_followed_through_a_start_a_crash_and_a_restart() {
        let mut node = node_with_socket("/run/cri.sock");
        let socket = node.path("/run/cri.sock");
        node.expect(REASON, Raised, "on /run/cri.sock failed: No such file")
            .await;
        for _ in 0..2 {
            let containerd = Containerd::start(&socket).await;
            let finding = node.expect(REASON, Ok, "answered on /run/cri.sock").await;
            assert!(finding.message.starts_with("containerd "));
            drop(containerd);
            node.expect(REASON, Raised, "Connection refused").await;
        }
    }

    /// Answers each call after its delay in milliseconds, with its gRPC status and message.
    fn serve(socket: &std::path::Path, answer: fn(&str) -> (u64, &'static str, &'static [u8])) {
        let listener = UnixListener::bind(socket).unwrap();
        let reply = async move |call: String, mut respond: h2::server::SendResponse<Bytes>| {
            let (delay, status, message) = answer(&call);
            tokio::time::sleep(Duration::from_millis(delay)).await;
            let mut body = respond.send_response(http::Response::new(()), false)?;
            body.send_data([&[0; 5], message].concat().into(), false)?;
            let status = ("grpc-status".parse().unwrap(), status.parse().unwrap());
            body.send_trailers([status].into_iter().collect())
        };
        tokio::spawn(async move {
            while let Result::Ok((stream, _)) = listener.accept().await {
                let mut connection = h2::server::handshake(stream).await.unwrap();
                while let Some(Result::Ok((request, respond))) = connection.accept().await {
                    let call = request.uri().path().rsplit('/').next().unwrap().to_owned();
                    tokio::spawn(async move { (reply(call, respond).await, request) });
                }
            }
        });
    }

    const VERSION: (u64, &str, &[u8]) = (0, "0", b"\x12\x04mock");
    const EMPTY: (u64, &str, &[u8]) = (0, "0", b"");

    #[tokio::test]
    async fn a_runtime_that_answers_version_is_unhealthy_if_another_call_hangs_or_fails() {
        type Answer = fn(&str) -> (u64, &'static str, &'static [u8]);
        let cases: [(Answer, _, _); 6] = [
            (
                |call| {
                    if call == "Version" {
                        VERSION
                    } else {
                        (u64::MAX >> 20, "0", b"")
                    }
                },
                Raised,
                "ListPodSandbox: no answer within",
            ),
            (
                |call| {
                    if call == "ListPodSandbox" {
                        (0, "8", b"")
                    } else {
                        VERSION
                    }
                },
                Raised,
                "ListPodSandbox: gRPC status 8",
            ),
            (
                |call| {
                    if call == "ListContainers" {
                        (0, "2", b"")
                    } else {
                        VERSION
                    }
                },
                Raised,
                "ListContainers: gRPC status 2",
            ),
            (
                |call| {
                    if call == "Status" {
                        (0, "0", b"\x0a\x13\x0a\x11\x0a\x0cRuntimeReady\x1a\x01x")
                    } else {
                        VERSION
                    }
                },
                Raised,
                "RuntimeReady is false: x",
            ),
            (
                |call| {
                    if call == "Status" {
                        (0, "0", b"\x0a\x10\x0a\x0e\x0a\x0cNetworkReady")
                    } else {
                        VERSION
                    }
                },
                Ok,
                "mock answered",
            ),
            (
                |call| if call == "Version" { VERSION } else { EMPTY },
                Ok,
                "mock answered",
            ),
        ];
        for (answer, verdict, text) in cases {
            let mut node = node_with_socket("/run/cri.sock");
            if text.contains("no answer") {
                node.runner.cx.answer_timeout = Duration::from_secs(1);
            }
            serve(&node.path("/run/cri.sock"), answer);
            node.expect(REASON, verdict, text).await;
        }
    }

    #[tokio::test]
    async fn a_slow_list_is_an_event_and_no_condition() {
        for (threshold, verdict) in [("300ms", Raised), ("50s", Ok)] {
            let mut node = Node::configured(
                "runtime",
                &format!("socket: /run/cri.sock, threshold: {threshold}"),
            );
            serve(&node.path("/run/cri.sock"), |call| {
                if call == "ListPodSandbox" {
                    (400, "0", b"")
                } else {
                    VERSION
                }
            });
            assert!(
                !node
                    .expect("RuntimeSlow", verdict, "mock took")
                    .await
                    .can_raise()
            );
            node.expect(REASON, Ok, "").await;
        }
    }

    #[tokio::test]
    async fn without_a_kubelet_a_runtime_applies_from_its_first_answer() {
        let mut node = Node::checking("runtime");
        node.expect(REASON, NotApplicable, "no runtime answers")
            .await;
        let containerd = Containerd::start(&node.path("/run/containerd/containerd.sock")).await;
        node.expect(REASON, Ok, "containerd").await;
        drop(containerd);
        node.expect(REASON, Raised, "Connection refused").await;
    }

    #[tokio::test]
    async fn a_socket_that_the_agent_cannot_reach_is_unknown() {
        let mut unmounted = node_with_socket("/run/cri.sock");
        unmounted
            .expect(REASON, Unknown, "/run is not mounted")
            .await;
        let mut too_long = node_with_socket(&"/folder".repeat(20));
        too_long
            .expect(REASON, Unknown, "cannot ask the runtime")
            .await;
    }
}
