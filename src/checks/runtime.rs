//! Whether the container runtime answers a CRI call on the socket that the kubelet uses.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use super::{
    endpoint::Endpoint,
    sight::{Sight, is_missing},
    spec::{Condition, Reason, Spec},
};
use crate::{
    host::{
        Host,
        cri::{self, Failure},
        kubelet::Address,
    },
    model::finding::{Finding, Verdict},
};

const UNHEALTHY: Reason = Reason {
    name: "ContainerdUnhealthy",
    condition: Some(&Condition {
        kind: "ContainerRuntimeUnhealthy",
        healthy_reason: "ContainerRuntimeIsHealthy",
        healthy_message: "the container runtime answers on its CRI socket",
    }),
};

pub const SPEC: Spec = Spec {
    name: "runtime",
    interval: Duration::from_secs(10),
    failures: 3,
    threshold: None,
    reasons: &[UNHEALTHY],
};

const ADVICE: &str = "set checks.runtime.socket";

/// `given` is the config's socket.
pub async fn run(
    sight: &mut Sight,
    endpoint: &mut Endpoint,
    given: Option<PathBuf>,
    registered: bool,
) -> Finding {
    let finding = ask(sight, endpoint, given, registered).await;
    let finding = finding.unwrap_or_else(|cause| UNHEALTHY.unknown(&cause));
    endpoint.note(finding.verdict == Verdict::Ok);
    finding
}

async fn ask(
    sight: &mut Sight,
    endpoint: &mut Endpoint,
    given: Option<PathBuf>,
    registered: bool,
) -> Result<Finding, String> {
    let (address, is_expected) = if let Some(socket) = given {
        (Address::Known(socket), true)
    } else {
        let kubelet = endpoint.setup(sight).await?;
        (kubelet.runtime_socket, kubelet.configured || registered)
    };
    let (socket, doubt) = match &address {
        Address::Known(socket) => (socket, None),
        Address::Guessed(socket, doubt) => (socket, Some(doubt)),
        Address::Unresolved(cause) => return Err(format!("{cause}; {ADVICE}")),
        Address::Off => return Ok(UNHEALTHY.absent("the runtime has no Unix socket")),
    };
    let reply = match sight.host.resolve(socket) {
        Ok(path) => cri::version(&path, sight.timeout).await,
        Err(error) => Err(Failure::CannotAsk(error.to_string())),
    };
    let name = socket.display();
    match reply {
        Ok(version) => Ok(UNHEALTHY.finding(Verdict::Ok, &format!("{version} answered on {name}"))),
        // Docker's containerd, for one, has no CRI on purpose.
        Err(_) if !is_expected && !endpoint.ever_answered => Ok(
            UNHEALTHY.absent_without_kubelet("no kubelet is configured, and no runtime answers")
        ),
        Err(Failure::Unhealthy(_)) if is_out_of_sight(&sight.host, socket) => Err(format!(
            "cannot ask the runtime on {name}: the node's /run is not mounted for the agent"
        )),
        Err(Failure::Unhealthy(cause)) => {
            let message = format!("the CRI call on {name} failed: {cause}");
            match doubt.filter(|_| !endpoint.ever_answered) {
                Some(doubt) => Err(format!("{doubt}, and {message}; {ADVICE}")),
                None => Ok(UNHEALTHY.finding(Verdict::Raised, &message)),
            }
        }
        Err(Failure::CannotAsk(cause)) => Err(format!("cannot ask the runtime on {name}: {cause}")),
    }
}

/// Every node has a `/run`. Without it, a missing socket says nothing of the runtime.
fn is_out_of_sight(host: &Host, socket: &Path) -> bool {
    let within = |folder| socket.starts_with(folder) && is_missing(host, folder);
    within("/run") || within("/var/run")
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
