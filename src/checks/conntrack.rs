//! Whether the connection tracking table has room. A full one drops new connections.

use std::time::Duration;

use super::{
    sight::{is_missing, read_number},
    spec::{RESOURCE_EXHAUSTED, Reason, Spec, Threshold},
};
use crate::{
    host::{Host, network},
    model::finding::Finding,
};

const FULL: Reason = Reason {
    name: "ConntrackFull",
    condition: Some(&RESOURCE_EXHAUSTED),
};

pub const SPEC: Spec = Spec {
    name: "conntrack",
    interval: Duration::from_secs(30),
    failures: 3,
    threshold: Some(Threshold::percent(90.0)),
    reasons: &[FULL],
};

const COUNT: &str = "/proc/sys/net/netfilter/nf_conntrack_count";
const MAX: &str = "/proc/sys/net/netfilter/nf_conntrack_max";

pub fn run(host: &Host, threshold: f64) -> Finding {
    if is_missing(host, COUNT) {
        return FULL.absent("connection tracking is not loaded");
    }
    measure(host, threshold).unwrap_or_else(|cause| FULL.unknown(&cause))
}

fn measure(host: &Host, threshold: f64) -> Result<Finding, String> {
    // The count is that of the reader's namespace, whichever /proc it is read through.
    network::require_hosts_namespace(host)?;
    let used = read_number(host, COUNT)?;
    Ok(match read_number(host, MAX)? {
        0 => FULL.raised_if(
            false,
            &format!("{used} conntrack entries in use, with no limit"),
        ),
        limit => FULL.usage("conntrack entries", used, limit, threshold),
    })
}

#[cfg(test)]
mod tests {
    use super::{COUNT, MAX};
    use crate::checks::tests::*;

    #[tokio::test]
    async fn the_verdict_follows_the_table_once_the_module_is_loaded() {
        let mut node = Node::checking("conntrack");
        node.expect("ConntrackFull", NotApplicable, "not loaded")
            .await;
        for (count, max, verdict, message) in [
            ("10", "1000", Ok, "10 of 1000 conntrack entries"),
            ("901", "1000", Raised, "(90.1%, threshold 90%)"),
            ("901", "0", Ok, "with no limit"),
            ("901", "", Unknown, MAX),
        ] {
            node.write(COUNT, count);
            node.write(MAX, max);
            node.expect("ConntrackFull", verdict, message).await;
        }
    }

    #[tokio::test]
    async fn a_pods_own_table_says_nothing_of_the_nodes() {
        let mut node = Node::checking("conntrack");
        node.write(COUNT, "0");
        node.write(MAX, "1000");
        node.leave_the_hosts_network();
        node.expect("ConntrackFull", Unknown, "hostNetwork").await;
    }
}
