//! Whether the kubelet has renewed its certificates in time. With an expired one, the node is NotReady.

use std::time::Duration;

use futures_util::future::BoxFuture;
use jiff::Timestamp;

use super::{
    context::{CheckContext, NoResult, cannot_read},
    spec::{Check, CheckResult, CheckSpec, Reason, percent},
};
use crate::{
    host::{
        self, Host,
        certificates::{self, Found, Validity},
    },
    model::{
        finding::{Attribution, Finding},
        options::CheckOption,
    },
};

const EXPIRING: Reason =
    Reason::new("KubeletCertificateExpiring", Attribution::NODE).without_boot_grace();
const THRESHOLD: CheckOption<f64> = CheckOption::percent("threshold");

pub static SPEC: CheckSpec = CheckSpec {
    name: "certificates",
    interval: Duration::from_mins(2),
    min_interval: Duration::ZERO,
    failures: 1,
    reasons: &[EXPIRING],
    keys: &[THRESHOLD.key],
    build: |options| {
        // The kubelet renews at a random point between 70% and 90% of the lifetime.
        let threshold = options.get(&THRESHOLD).unwrap_or(90.0);
        Box::new(Certificates { threshold })
    },
};

struct Certificates {
    threshold: f64,
}

impl Check for Certificates {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult> {
        Box::pin(async move {
            let facts = cx.recent_facts().await?;
            let read = move |host: &Host| certificates::of_kubelet(host, &facts.kubelet);
            let found = cx.blocking("the kubelet's certificates", read).await?;
            if found.is_empty() {
                return Err(NoResult::NotApplicable(
                    "the kubelet has no client certificate".into(),
                ));
            }
            // The API server is the one that will refuse it.
            let now = cx.cluster().api_time(host::now());
            Ok(found
                .iter()
                .map(|it| self.judge(it, now).about(it.purpose))
                .collect())
        })
    }
}

impl Certificates {
    fn judge(&self, found: &Found, now: Timestamp) -> Finding {
        let (purpose, path, threshold) = (found.purpose, found.path.display(), self.threshold);
        let Validity {
            not_before,
            not_after,
        } = match &found.validity {
            Ok(validity) => *validity,
            Err(cause) => return EXPIRING.without_result(&cannot_read(&path.to_string(), cause)),
        };
        let since_issue = |time: Timestamp| {
            time.duration_since(not_before)
                .as_secs()
                .max(0)
                .cast_unsigned()
        };
        let used = percent(since_issue(now), since_issue(not_after));
        let what = format!("the kubelet's {purpose} certificate {path}");
        let message = if now > not_after {
            format!("{what} expired at {not_after}")
        } else {
            format!(
                "{what} expires at {not_after}, with {used}% of its lifetime gone (threshold {threshold}%)"
            )
        };
        EXPIRING.raised_if(used >= threshold || now > not_after, &message)
    }
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use rcgen::{CertificateParams, KeyPair, date_time_ymd};

    use crate::{checks::tests::*, host};

    const REASON: &str = "KubeletCertificateExpiring";
    const CURRENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

    /// A key, and its certificate for the 100 days from 2030-01-01.
    fn pem() -> String {
        let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
        (params.not_before, params.not_after) =
            (date_time_ymd(2030, 1, 1), date_time_ymd(2030, 4, 11));
        key.serialize_pem() + &params.self_signed(&key).unwrap().pem()
    }

    fn set_api_date(node: &Node, day: &str) {
        let date = format!("2030-{day}T12:00:00Z").parse().unwrap();
        node.cluster
            .send_modify(|view| view.api_date = Some((date, host::uptime())));
    }

    #[tokio::test]
    async fn a_certificate_is_expiring_only_past_the_time_for_its_rotation() {
        let mut node = Node::checking("certificates");
        node.expect(REASON, NotApplicable, "no client certificate")
            .await;
        node.link(CURRENT, "/var/lib/kubelet/pki/kubelet-client-2030.pem");
        node.write(CURRENT, format!("\u{feff}{}", pem().replace('\n', "\r\n")));
        for (day, verdict, text) in [
            ("03-31", Ok, "89.5% of its lifetime"),
            (
                "04-01",
                Raised,
                "current.pem expires at 2030-04-11T00:00:00Z, with 90.5%",
            ),
            ("04-12", Raised, "expired at 2030-04-11"),
            ("01-02", Ok, ""),
        ] {
            set_api_date(&node, day);
            node.expect(REASON, verdict, text).await;
        }
    }

    #[tokio::test]
    async fn the_serving_certificate_and_a_kubeconfigs_own_count_too() {
        let data = format!("client-certificate-data: {}", BASE64_STANDARD.encode(pem()));
        for (user, found) in [
            ("token: a", 1),
            ("client-certificate: k.crt", 2),
            (&data, 2),
        ] {
            let mut node = Node::checking("certificates");
            set_api_date(&node, "04-09");
            node.start_kubelet("--cert-dir=/srv/pki\0--kubeconfig=/srv/k.conf");
            node.write("/srv/pki/kubelet-server-current.pem", pem());
            node.write("/srv/k.crt", pem());
            node.write("/srv/k.conf", format!(
                "current-context: c\ncontexts: [{{name: c, context: {{user: u}}}}]\n\
                 users: [{{name: old, user: {{client-certificate: k.crt}}}}, {{name: u, user: {{{user}}}}}]"
            ));
            assert_eq!(node.raised().await.len(), found, "{user}");
        }
    }

    #[tokio::test]
    async fn a_damaged_file_is_unknown_and_is_not_quoted() {
        let mut node = Node::checking("certificates");
        let pem = pem();
        for damaged in [
            "",
            &pem[..pem.len() - 99],
            &pem.replace("CERTIFICATE-----\nM", "CERTIFICATE-----\nA"),
        ] {
            node.write(CURRENT, damaged);
            let message = node.expect(REASON, Unknown, "").await.message;
            assert_eq!(
                message,
                format!("cannot read {CURRENT}: it holds no well-formed certificate")
            );
        }
    }
}
