//! Whether the connection tracking table has room. A full one drops new connections.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{
    context::{CheckContext, NoResult},
    spec::{Check, CheckResult, CheckSpec, Reason},
};
use crate::{
    host::is_absent,
    model::{builtin_conditions::RESOURCE_EXHAUSTED, finding::Attribution, options::CheckOption},
};

const FULL: Reason = Reason::new("ConntrackFull", Attribution::NODE).raises(&RESOURCE_EXHAUSTED);
const COUNT: &str = "/proc/sys/net/netfilter/nf_conntrack_count";
const MAX: &str = "/proc/sys/net/netfilter/nf_conntrack_max";
const THRESHOLD: CheckOption<f64> = CheckOption::percent("threshold");

pub static SPEC: CheckSpec = CheckSpec {
    name: "conntrack",
    interval: Duration::from_secs(30),
    min_interval: Duration::ZERO,
    failures: 3,
    reasons: &[FULL],
    keys: &[THRESHOLD.key],
    build: |options| {
        let threshold = options.get(&THRESHOLD).unwrap_or(90.0);
        Box::new(Conntrack { threshold })
    },
};

struct Conntrack {
    threshold: f64,
}

impl Check for Conntrack {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult> {
        Box::pin(async move {
            if cx
                .read_kernel_file(COUNT)
                .is_err_and(|error| is_absent(&error))
            {
                return Err(NoResult::NotApplicable(
                    "connection tracking is not loaded".into(),
                ));
            }
            // The count is that of the reader's namespace, whichever /proc it is read through.
            (cx.require_hosts_network())
                .map_err(|error| NoResult::CannotCheck(error.to_string()))?;
            let used = cx.read_number(COUNT)?;
            Ok(vec![match cx.read_number(MAX)? {
                0 => FULL.raised_if(
                    false,
                    &format!("{used} conntrack entries in use, with no limit"),
                ),
                limit => FULL.usage("conntrack entries", used, limit, self.threshold),
            }])
        })
    }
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
