//! Whether the node can still start processes and threads.

use std::time::Duration;

use futures_util::future::BoxFuture;
use procfs::{FromRead, LoadAverage};

use super::{
    context::CheckContext,
    holders::Holders,
    spec::{Check, CheckResult, CheckSpec, Reason},
};
use crate::{
    host::holders::Resource,
    model::{builtin_conditions::RESOURCE_EXHAUSTED, finding::Attribution, options::CheckOption},
};

const LOW: Reason = Reason::new("PidsLow", Attribution::NODE).raises(&RESOURCE_EXHAUSTED);
const THRESHOLD: CheckOption<f64> = CheckOption::percent("threshold");

pub static SPEC: CheckSpec = CheckSpec {
    name: "pids",
    interval: Duration::from_secs(30),
    min_interval: Duration::ZERO,
    failures: 3,
    reasons: &[LOW],
    keys: &[THRESHOLD.key],
    build: |options| {
        let threshold = options.get(&THRESHOLD).unwrap_or(90.0);
        Box::new(Pids {
            threshold,
            holders: Holders::default(),
        })
    },
};

struct Pids {
    threshold: f64,
    holders: Holders,
}

impl Check for Pids {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult> {
        Box::pin(async move {
            // Each thread takes a PID, and the load average's file has their count.
            let threads = cx.parse("/proc/loadavg", |text| {
                Some(LoadAverage::from_read(text.as_bytes()).ok()?.max)
            })?;
            let pid_max = cx.read_number("/proc/sys/kernel/pid_max")?;
            let threads_max = cx.read_number("/proc/sys/kernel/threads-max")?;
            let (what, limit) = if pid_max <= threads_max {
                ("PIDs (kernel.pid_max)", pid_max)
            } else {
                ("threads (kernel.threads-max)", threads_max)
            };
            let finding = LOW.usage(what, threads.into(), limit, self.threshold);
            Ok(vec![
                self.holders.name(cx, Resource::Threads, finding).await,
            ])
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::checks::tests::*;

    #[tokio::test]
    async fn threads_count_against_the_smaller_limit_and_each_sample_stands_alone() {
        let mut node = Node::checking("pids");
        node.write("/proc/sys/kernel/pid_max", "4194304\n");
        node.write("/proc/sys/kernel/threads-max", "1000\n");
        for (threads, verdict, percent) in [
            (899, Ok, "89.9"),
            (900, Raised, "90"),
            (950, Raised, "95"),
            (20, Ok, "2"),
        ] {
            node.write("/proc/loadavg", format!("0.1 0.2 0.3 1/{threads} 77\n"));
            let message = format!(
                "{threads} of 1000 threads (kernel.threads-max) in use ({percent}%, threshold 90%)"
            );
            node.expect("PidsLow", verdict, &message).await;
        }
        node.write("/proc/sys/kernel/pid_max", "21\n");
        node.expect("PidsLow", Raised, "20 of 21 PIDs").await;
    }

    #[tokio::test]
    async fn a_missing_or_garbled_file_is_unknown_since_every_host_has_pids() {
        let mut node = Node::checking("pids");
        node.expect("PidsLow", Unknown, "/proc/loadavg: No such file")
            .await;
        node.write("/proc/loadavg", "0.1 0.2");
        node.expect("PidsLow", Unknown, "unknown format").await;
    }
}
