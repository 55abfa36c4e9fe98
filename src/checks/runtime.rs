//! Whether the container runtime answers a CRI call on the socket that the kubelet uses.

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
    host::{Failure, Host, cri, detached::Detached, kubelet::Address},
    model::{
        builtin_conditions::CONTAINER_RUNTIME_UNHEALTHY,
        finding::{Attribution, Verdict},
        options::CheckOption,
    },
};

const UNHEALTHY: Reason = Reason {
    name: "ContainerdUnhealthy",
    condition: Some(&CONTAINER_RUNTIME_UNHEALTHY),
    attribution: Attribution::NODE,
};
const SOCKET: CheckOption<PathBuf> = CheckOption::socket("socket");
const ADVICE: &str = "set checks.runtime.socket";

pub static SPEC: CheckSpec = CheckSpec {
    name: "runtime",
    interval: Duration::from_secs(10),
    min_interval: Duration::ZERO,
    failures: 3,
    reasons: &[UNHEALTHY],
    keys: &[SOCKET.key],
    build: |options| {
        Box::new(Runtime {
            given: options.get(&SOCKET),
            answered: None,
            is_registered: false,
            connecting: Detached::default(),
        })
    },
};

struct Runtime {
    /// The config's socket.
    given: Option<PathBuf>,
    /// Where it answered last time. The node is searched again only after a failure.
    answered: Option<Socket>,
    /// [`ClusterView::has_kubelet`](crate::model::cluster_view::ClusterView) at the last run.
    is_registered: bool,
    connecting: Detached,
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
            let reply = match &socket.path {
                Ok(path) => cri::version(path, cx.answer_timeout, &mut self.connecting).await,
                Err(error) => Err(Failure::CannotAsk(error.to_string())),
            };
            let (name, has_answered) = (socket.name.display(), cx.has_seen(&UNHEALTHY.id()));
            let (verdict, message) = match reply {
                Ok(version) => (Verdict::Ok, format!("{version} answered on {name}")),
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
            Ok(vec![UNHEALTHY.finding(verdict, &message)])
        })
    }

    fn woken<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, ()> {
        Box::pin(cx.cluster_until(|cluster| cluster.has_kubelet != self.is_registered))
    }
}

impl Runtime {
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
