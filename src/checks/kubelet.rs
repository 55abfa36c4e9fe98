//! Whether the kubelet answers on its health port.

use std::{net::SocketAddr, os::unix::net::UnixDatagram, time::Duration};

use http::{HeaderMap, StatusCode, Uri};

use super::{
    endpoint::Endpoint,
    sight::Sight,
    spec::{Condition, Reason, Spec},
};
use crate::{
    host::{self, kubelet::Address, network},
    model::finding::{Finding, Verdict},
};

const UNHEALTHY: Reason = Reason {
    name: "KubeletUnhealthy",
    condition: Some(&Condition {
        kind: "KubeletUnhealthy",
        healthy_reason: "KubeletIsHealthy",
        healthy_message: "the kubelet passes its health check",
    }),
};

pub const SPEC: Spec = Spec {
    name: "kubelet",
    interval: Duration::from_secs(10),
    failures: 3,
    threshold: None,
    reasons: &[UNHEALTHY],
};

const MAX_BODY: usize = 64 * 1024;

const ADVICE: &str = "set checks.kubelet.address";

/// `given` is the config's address.
pub async fn run(
    sight: &mut Sight,
    endpoint: &mut Endpoint,
    given: Option<SocketAddr>,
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
    given: Option<SocketAddr>,
    registered: bool,
) -> Result<Finding, String> {
    let healthz = if let Some(address) = given {
        Address::Known(address)
    } else {
        let kubelet = endpoint.setup(sight).await?;
        if !kubelet.configured && !registered {
            return Ok(UNHEALTHY.absent_without_kubelet("no kubelet is configured"));
        }
        kubelet.healthz
    };
    let (address, doubt) = match healthz {
        Address::Known(address) => (address, None),
        Address::Guessed(address, doubt) => (address, Some(doubt)),
        Address::Unresolved(cause) => return Err(format!("{cause}; {ADVICE}")),
        Address::Off => return Ok(UNHEALTHY.absent("the kubelet's healthzPort is 0")),
    };
    let url = Uri::try_from(format!("http://{address}/healthz")).map_err(|e| e.to_string())?;
    let error = match host::http::get(&url, &HeaderMap::new(), sight.timeout, MAX_BODY).await {
        Ok(reply) if reply.status() == StatusCode::OK => {
            return Ok(UNHEALTHY.finding(Verdict::Ok, &format!("{url} answered 200 OK")));
        }
        Ok(reply) => {
            let (status, body) = (reply.status(), String::from_utf8_lossy(reply.body()));
            let failed = body.lines().filter(|line| line.starts_with("[-]"));
            let parts: String = failed.flat_map(|line| [" ", line]).collect();
            let message = format!("{url} answered {status}{parts}");
            return Ok(UNHEALTHY.finding(Verdict::Raised, &message));
        }
        Err(error) => format!("cannot reach {url}: {error}"),
    };
    // Neither a loopback of our own nor a lack of descriptors is the kubelet's fault.
    network::require_hosts_namespace(&sight.host).map_err(|hint| format!("{error}; {hint}"))?;
    if UnixDatagram::unbound().is_err() {
        return Err(error);
    }
    match doubt.filter(|_| !endpoint.ever_answered) {
        Some(doubt) => Err(format!("{doubt}, and {error}; {ADVICE}")),
        None => Ok(UNHEALTHY.finding(Verdict::Raised, &error)),
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, time::Duration};

    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::{TcpListener, TcpSocket},
    };

    use crate::checks::tests::*;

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
        node.runner.sight.timeout = Duration::from_secs(1);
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
}
