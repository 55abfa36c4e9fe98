//! Whether names resolve and URLs answer from this node. One outage hits every node, so it raises
//! no condition.

use std::{
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    time::Duration,
};

use futures_util::future::{BoxFuture, join, join_all};
use http::Uri;

use super::{
    context::{CheckContext, NoResult},
    spec::{Check, CheckResult, CheckSpec, Reason},
};
use crate::{
    host::{Failure, Host, dns, kubelet::Kubelet},
    model::{
        finding::{Attribution, Finding, Verdict},
        options::CheckOption,
    },
};

const DNS: Reason = Reason::new("DnsFailing", Attribution::SHARED_SERVICE);
const EGRESS: Reason = Reason::new("EgressFailing", Attribution::SHARED_SERVICE);
const NAMES: CheckOption<Vec<String>> = CheckOption::dns_names("names");
const URLS: CheckOption<Vec<Uri>> = CheckOption::urls("urls");

pub static SPEC: CheckSpec = CheckSpec {
    name: "reachability",
    interval: Duration::from_secs(30),
    min_interval: Duration::ZERO,
    failures: 3,
    reasons: &[DNS, EGRESS],
    keys: &[NAMES.key.turning_on(), URLS.key.turning_on()],
    build: |options| {
        Box::new(Reachability {
            names: options.get(&NAMES).unwrap_or_default(),
            urls: options.get(&URLS).unwrap_or_default(),
        })
    },
};

const DNS_PORT: u16 = 53;

struct Reachability {
    names: Vec<String>,
    urls: Vec<Uri>,
}

impl Check for Reachability {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult> {
        Box::pin(async move {
            (cx.require_hosts_network()).map_err(|it| NoResult::CannotCheck(it.to_string()))?;
            let kubelet = &cx.recent_facts().await?.kubelet;
            let for_node = self.names.iter().filter(|_| kubelet.cluster_dns.is_empty());
            let hosts = self.urls.iter().filter_map(Uri::host);
            let mut by_node = resolve_on_node(cx, hosts.chain(for_node.map(String::as_str))).await;
            let names_by_node = by_node.split_off(self.urls.len());

            let cx = &*cx;
            let names = async {
                if kubelet.cluster_dns.is_empty() {
                    return names_by_node;
                }
                let timeout = cx.answer_timeout;
                join_all((self.names.iter()).map(|it| resolve_in_cluster(kubelet, it, timeout)))
                    .await
            };
            // Any status shows that the server was reached.
            let urls = self
                .urls
                .iter()
                .zip(by_node)
                .map(|(url, resolved)| async move {
                    resolved?;
                    cx.get(url, 0).await.map(drop)
                });
            let (names, urls) = join(names, join_all(urls)).await;
            let names = judge(
                &DNS,
                self.names.iter().cloned().zip(names),
                ["resolve", "resolves"],
            );
            let urls = judge(
                &EGRESS,
                self.urls.iter().map(public_part).zip(urls),
                ["reach", "answers"],
            );
            Ok([names, urls].concat())
        })
    }
}

fn judge(
    reason: &Reason,
    results: impl Iterator<Item = (String, Result<(), Failure>)>,
    [attempt, success]: [&str; 2],
) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    for (target, result) in results {
        let (verdict, message) = match result {
            Ok(()) => (Verdict::Ok, format!("{target} {success}")),
            Err(Failure::Unhealthy(cause)) => (
                Verdict::Raised,
                format!("cannot {attempt} {target}: {cause}"),
            ),
            Err(Failure::CannotAsk(cause)) => (
                Verdict::Unknown,
                format!("cannot try to {attempt} {target}: {cause}"),
            ),
        };
        if findings.iter().all(|known| known.subject.key != target) {
            findings.push(reason.finding(verdict, &message).about(target));
        }
    }
    if findings.is_empty() {
        findings.push(reason.absent("none is configured"));
    }
    findings
}

/// Without the user and the query, which may be secrets.
fn public_part(url: &Uri) -> String {
    let authority = url.authority().map_or("", |it| it.as_str());
    let server = authority.rsplit('@').next().unwrap_or_default();
    format!(
        "{}://{server}{}",
        url.scheme_str().unwrap_or_default(),
        url.path()
    )
}

async fn resolve_on_node(
    cx: &mut CheckContext,
    names: impl Iterator<Item = &str>,
) -> Vec<Result<(), Failure>> {
    let lookups = names.enumerate().map(|(at, name)| {
        let name = name.trim_matches(['[', ']']).to_owned();
        (format!("name {at}"), move |_: &Host| {
            (&*name, 0).to_socket_addrs().map(drop)
        })
    });
    let lookups = lookups.collect();
    let results = cx.blocking_each(lookups).await.into_iter();
    let judge = |result: std::io::Result<_>| {
        result
            .flatten()
            .map_err(|error| match error.raw_os_error() {
                Some(_) => Failure::CannotAsk(error.to_string()),
                None => Failure::Unhealthy(format!("the node's resolver: {error}")),
            })
    };
    results.map(judge).collect()
}

/// As a pod would, but for its namespace's own search domain.
async fn resolve_in_cluster(
    kubelet: &Kubelet,
    name: &str,
    timeout: Duration,
) -> Result<(), Failure> {
    let domain = kubelet.cluster_domain.as_deref().unwrap_or("cluster.local");
    let domain = domain.trim_end_matches('.');
    let mut candidates = vec![name.trim_end_matches('.').to_owned()];
    if !name.ends_with('.') && !name.ends_with(domain) {
        // The search domains come first, so that no short name leaves the cluster for nothing.
        candidates.splice(
            ..0,
            [format!("{name}.svc.{domain}"), format!("{name}.{domain}")],
        );
    }
    let ask = async |server: &IpAddr| {
        let address = SocketAddr::new(*server, DNS_PORT);
        let failed =
            |cause: &str| Failure::Unhealthy(format!("the cluster's DNS at {server}: {cause}"));
        for candidate in &candidates {
            match dns::has_address(address, candidate, timeout).await {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(Failure::Unhealthy(cause)) => return Err(failed(&cause)),
                Err(own) => return Err(own),
            }
        }
        Err(failed("there is no such name"))
    };
    let results = join_all(kubelet.cluster_dns.iter().take(3).map(ask)).await;
    results.into_iter().reduce(Result::or).unwrap_or(Ok(()))
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Read, Write},
        net::{TcpListener, UdpSocket},
        thread,
    };

    use simple_dns::{CLASS, Packet, QTYPE, RCODE, ResourceRecord, TYPE, rdata::RData};

    use crate::{checks::tests::*, host::fixture::is_in_own_namespaces};

    /// Knows one Service, with an IPv6 address alone, and fails for `broken.example`.
    fn serve_dns(address: &str) {
        let socket = UdpSocket::bind(address).unwrap();
        thread::spawn(move || {
            let mut buffer = [0; 512];
            while let Result::Ok((length, client)) = socket.recv_from(&mut buffer) {
                let mut reply = Packet::parse(&buffer[..length]).unwrap().into_reply();
                let question = reply.questions[0].clone();
                match (&*question.qname.to_string(), question.qtype) {
                    ("kubernetes.default.svc.site.local", QTYPE::TYPE(TYPE::AAAA)) => {
                        let address = RData::AAAA(std::net::Ipv6Addr::LOCALHOST.into());
                        reply.answers.push(ResourceRecord::new(
                            question.qname,
                            CLASS::IN,
                            5,
                            address,
                        ));
                    }
                    ("kubernetes.default.svc.site.local", _) => {}
                    ("broken.example", _) => *reply.rcode_mut() = RCODE::ServerFailure,
                    _ => *reply.rcode_mut() = RCODE::NameError,
                }
                socket
                    .send_to(&reply.build_bytes_vec().unwrap(), client)
                    .unwrap();
            }
        });
    }

    #[tokio::test]
    async fn names_are_asked_of_the_clusters_dns_as_a_pod_would() {
        if !is_in_own_namespaces() {
            return;
        }
        let mut node = Node::configured(
            "reachability",
            "names: [kubernetes.default, broken.example, typo]",
        );
        node.write(
            KUBELET_CONFIG,
            "clusterDNS: [127.0.0.9, 127.0.0.10]\nclusterDomain: site.local",
        );
        let down = node.raised().await;
        assert!(
            down.len() == 3 && down[0].contains("Connection refused"),
            "{down:?}"
        );
        serve_dns("127.0.0.9:53");
        serve_dns("127.0.0.10:53");
        assert_eq!(
            node.raised().await,
            [
                "DnsFailing: cannot resolve broken.example: the cluster's DNS at 127.0.0.10: the answer is ServerFailure",
                "DnsFailing: cannot resolve typo: the cluster's DNS at 127.0.0.10: there is no such name",
            ]
        );
    }

    #[tokio::test]
    async fn with_no_cluster_dns_the_nodes_resolver_is_asked_as_it_is_for_urls() {
        if !is_in_own_namespaces() {
            return;
        }
        let mut node = Node::configured(
            "reachability",
            "names: [localhost, a.invalid], urls: ['http://b.invalid']",
        );
        let raised = node.raised().await;
        let starts: Vec<_> = raised
            .iter()
            .filter_map(|it| it.split(": the node's resolver").next())
            .collect();
        assert_eq!(
            starts,
            [
                "DnsFailing: cannot resolve a.invalid",
                "EgressFailing: cannot reach http://b.invalid/"
            ]
        );
    }

    #[tokio::test]
    async fn a_url_is_reached_by_any_answer_and_its_secrets_are_not_shown() {
        if !is_in_own_namespaces() {
            return;
        }
        let mut node = Node::configured(
            "reachability",
            "urls: ['http://me:secret@127.0.0.1:81/v2/?key=secret']",
        );
        let refused = "cannot reach http://127.0.0.1:81/v2/: Connection refused";
        assert!(
            !node
                .expect("EgressFailing", Raised, refused)
                .await
                .can_raise()
        );
        let server = TcpListener::bind("127.0.0.1:81").unwrap();
        thread::spawn(move || {
            let (mut stream, _) = server.accept().unwrap();
            let _ = stream.read(&mut [0; 999]);
            stream
                .write_all(b"HTTP/1.1 401 No\r\ncontent-length: 0\r\n\r\n")
                .unwrap();
        });
        node.expect("EgressFailing", Ok, "answers").await;
    }
}
