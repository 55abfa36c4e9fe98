//! Whether the kubelet answers on its health port.

use std::{net::SocketAddr, time::Duration};

use futures_util::future::BoxFuture;
use http::{StatusCode, Uri};

use super::{
    context::{CheckContext, NoResult},
    spec::{Check, CheckResult, CheckSpec, Reason},
};
use crate::{
    host::{
        Failure,
        facts::KUBELET_ANSWERED,
        kubelet::Address,
        netlink::{LinkState, Routing},
    },
    model::{
        builtin_conditions::KUBELET_UNHEALTHY,
        finding::{Attribution, Verdict},
        options::CheckOption,
    },
};

const UNHEALTHY: Reason =
    Reason::new("KubeletUnhealthy", Attribution::NODE).raises(&KUBELET_UNHEALTHY);
const ADDRESS: CheckOption<SocketAddr> = CheckOption::address("address");
const ADVICE: &str = "set checks.kubelet.address";
const MAX_BODY: usize = 64 * 1024;

pub static SPEC: CheckSpec = CheckSpec {
    name: "kubelet",
    interval: Duration::from_secs(10),
    min_interval: Duration::ZERO,
    failures: 3,
    reasons: &[UNHEALTHY],
    keys: &[ADDRESS.key],
    build: |options| {
        Box::new(Kubelet {
            given: options.get(&ADDRESS),
            answered: None,
            is_registered: false,
        })
    },
};

struct Kubelet {
    /// The config's address.
    given: Option<SocketAddr>,
    /// Where it answered last time. The node is searched again only after a failure.
    answered: Option<SocketAddr>,
    /// [`ClusterView::has_kubelet`](crate::model::cluster_view::ClusterView) at the last run.
    is_registered: bool,
}

impl Check for Kubelet {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult> {
        Box::pin(async move {
            self.is_registered = cx.cluster().has_kubelet;
            let (address, doubt) = self.address(cx).await?;
            let url = Uri::try_from(format!("http://{address}/healthz"))
                .map_err(|error| NoResult::CannotCheck(error.to_string()))?;
            let (verdict, message) = match cx.get(&url, MAX_BODY).await {
                Ok(reply) if reply.status() == StatusCode::OK => {
                    self.answered = Some(address);
                    cx.note_seen(KUBELET_ANSWERED);
                    (Verdict::Ok, format!("{url} answered 200 OK"))
                }
                Ok(reply) => {
                    let (status, body) = (reply.status(), String::from_utf8_lossy(reply.body()));
                    let failed = body.lines().filter(|line| line.starts_with("[-]"));
                    let parts: String = failed.flat_map(|line| [" ", line]).collect();
                    (Verdict::Raised, format!("{url} answered {status}{parts}"))
                }
                Err(failure) => {
                    let error = format!("cannot reach {url}: {failure}");
                    let doubt = doubt.filter(|_| !cx.has_seen(KUBELET_ANSWERED));
                    match (failure, cx.require_hosts_network(), doubt) {
                        (_, Err(outside), _) => (Verdict::Unknown, format!("{error}; {outside}")),
                        (Failure::CannotAsk(_), ..) => (Verdict::Unknown, error),
                        _ if is_loopback_down(cx).await => (
                            Verdict::Unknown,
                            format!("{error}; the loopback link is down"),
                        ),
                        (_, _, Some(doubt)) => {
                            (Verdict::Unknown, format!("{doubt}, and {error}; {ADVICE}"))
                        }
                        _ => (Verdict::Raised, error),
                    }
                }
            };
            cx.note_kubelet_health(verdict == Verdict::Ok);
            Ok(vec![UNHEALTHY.finding(verdict, &message)])
        })
    }

    fn woken<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, ()> {
        Box::pin(cx.cluster_until(|cluster| cluster.has_kubelet != self.is_registered))
    }
}

/// No local address answers then, however well the kubelet is.
async fn is_loopback_down(cx: &mut CheckContext) -> bool {
    let link = cx.blocking("the loopback link", |_| Routing::open()?.loopback());
    matches!(link.await, Ok(Ok(Some(link))) if link.state == LinkState::SetDown)
}

impl Kubelet {
    /// The health port, and why it is only a guess if it is one.
    async fn address(
        &mut self,
        cx: &mut CheckContext,
    ) -> Result<(SocketAddr, Option<String>), NoResult> {
        if let Some(address) = self.given.or(self.answered.take()) {
            return Ok((address, None));
        }
        let kubelet = &cx.facts().await?.kubelet;
        if !kubelet.configured && !self.is_registered {
            return Err(NoResult::NoKubelet("no kubelet is configured".into()));
        }
        match kubelet.healthz.clone() {
            Address::Known(address) => Ok((address, None)),
            Address::Guessed(address, doubt) => Ok((address, Some(doubt))),
            Address::Unresolved(cause) => Err(NoResult::CannotCheck(format!("{cause}; {ADVICE}"))),
            Address::Off => Err(NoResult::NotApplicable(
                "the kubelet's healthzPort is 0".into(),
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, time::Duration};

    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::{TcpListener, TcpSocket},
    };

    use crate::{
        checks::tests::*,
        host::fixture::{is_in_own_namespaces, shell},
    };

    #[tokio::test]
    async fn a_loopback_that_is_down_is_not_blamed_on_the_kubelet() {
        if is_in_own_namespaces() {
            let mut node = Node::configured("kubelet", "address: '127.0.0.1:10248'");
            node.expect("KubeletUnhealthy", Raised, "refused").await;
            shell("ip link set lo down");
            node.expect("KubeletUnhealthy", Unknown, "").await;
        }
    }

    const REASON: &str = "KubeletUnhealthy";

    /// A node whose kubelet has a port that is reserved, and closed until it is listened on.
    fn node_with_port() -> (Node, TcpSocket) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let node = Node::checking("kubelet");
        let port = socket.local_addr().unwrap().port();
        node.write(KUBELET_CONFIG, format!("healthzPort: {port}"));
        (node, socket)
    }

    async fn answer(listener: &TcpListener, status: &str, body: &str) {
        let (mut stream, _) = listener.accept().await.unwrap();
        let mut request = [0; 1024];
        let length = stream.read(&mut request).await.unwrap();
        assert!(request[..length].starts_with(b"GET /healthz "));
        let reply = format!("HTTP/1.0 {status}\r\n\r\n{body}");
        stream.write_all(reply.as_bytes()).await.unwrap();
    }

    #[tokio::test]
    async fn the_message_has_the_address_and_what_went_wrong_until_it_recovers() {
        let (mut node, socket) = node_with_port();
        let url = format!("http://{}/healthz", socket.local_addr().unwrap());
        node.expect(REASON, Raised, &format!("{url}: Connection refused"))
            .await;
        let listener = socket.listen(1).unwrap();
        tokio::join!(
            answer(&listener, "500 Bad", "[+]ping ok\n[-]syncloop failed\n"),
            node.expect(
                REASON,
                Raised,
                "500 Internal Server Error [-]syncloop failed"
            )
        );
        tokio::join!(
            answer(&listener, "200 OK", "ok"),
            node.expect(REASON, Ok, &url)
        );
        node.runner.cx.answer_timeout = Duration::from_secs(1);
        node.expect(REASON, Raised, "no answer within 1s").await;
    }

    #[tokio::test]
    async fn outside_the_hosts_network_a_closed_port_is_unknown_and_says_why() {
        let (mut node, _socket) = node_with_port();
        node.leave_the_hosts_network();
        let finding = node.expect(REASON, Unknown, "Connection refused").await;
        assert!(finding.message.ends_with("its pod needs hostNetwork: true"));
    }

    #[tokio::test]
    async fn a_kubelet_that_has_worked_stays_expected_and_gets_no_boot_grace() {
        let (mut node, socket) = node_with_port();
        node.write("/proc/uptime", "42.17 80.00\n");
        node.expect(REASON, Unknown, "the node booted only 42s ago")
            .await;
        let listener = socket.listen(1).unwrap();
        tokio::join!(
            answer(&listener, "200 OK", "ok"),
            node.expect(REASON, Ok, "")
        );
        fs::remove_file(node.path(KUBELET_CONFIG)).unwrap();
        for _ in 0..2 {
            tokio::join!(
                answer(&listener, "500 Bad", ""),
                node.expect(REASON, Raised, "500")
            );
        }
    }

    #[tokio::test]
    async fn silence_on_a_guessed_port_is_unknown_until_a_kubelet_has_answered_there() {
        let (mut node, socket) = node_with_port();
        node.write(
            "/lib/systemd/system/kubelet.service",
            "[Service]\nExecStart=/opt/start",
        );
        node.expect(REASON, Unknown, "set checks.kubelet.address")
            .await;
        let listener = socket.listen(1).unwrap();
        tokio::join!(
            answer(&listener, "200 OK", "ok"),
            node.expect(REASON, Ok, "")
        );
        drop(listener);
        node.expect(REASON, Raised, "Connection refused").await;
    }

    #[tokio::test]
    async fn without_a_kubelet_or_its_health_port_the_check_does_not_apply() {
        let mut node = Node::checking("kubelet");
        node.expect(REASON, NotApplicable, "no kubelet").await;
        node.write(KUBELET_CONFIG, "healthzPort: 0");
        node.expect(REASON, NotApplicable, "healthzPort is 0").await;
    }

    #[tokio::test]
    async fn a_kubelet_that_only_its_process_told_of_stays_expected_over_a_reload() {
        let (mut node, socket) = node_with_port();
        fs::remove_file(node.path(KUBELET_CONFIG)).unwrap();
        node.start_kubelet(&format!(
            "--healthz-port={}",
            socket.local_addr().unwrap().port()
        ));
        let raised = node.expect(REASON, Raised, "Connection refused").await;
        node.stop_kubelet();
        node.reloaded("kubelet")
            .expect(REASON, Raised, &raised.message)
            .await;
    }
}
