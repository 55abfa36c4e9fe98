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
            let limits = [
                Some(("PIDs (kernel.pid_max)", pid_max)),
                Some(("threads (kernel.threads-max)", threads_max)),
                pods_limit(cx).map(|limit| ("PIDs (the kubelet's limit for pods)", limit)),
            ];
            let (what, limit) = limits
                .into_iter()
                .flatten()
                .min_by_key(|it| it.1)
                .unwrap_or_default();
            let finding = LOW.usage(what, threads.into(), limit, self.threshold);
            Ok(vec![
                self.holders.name(cx, Resource::Threads, finding).await,
            ])
        })
    }
}

/// From Linux 6.14 on, a container reads its own `pid_max` in any `/proc`. The kubelet has read the
/// node's, and has given it to the pods' cgroup, less what it reserves.
fn pods_limit(cx: &CheckContext) -> Option<u64> {
    let cgroups = [
        "kubepods.slice",
        "kubepods",
        "pids/kubepods.slice",
        "pids/kubepods",
    ];
    let limit = |cgroup| {
        cx.read_number(&format!("/sys/fs/cgroup/{cgroup}/pids.max"))
            .ok()
    };
    cgroups.into_iter().find_map(limit)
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
        node.write("/proc/sys/kernel/pid_max", "4194304\n");
        node.write("/sys/fs/cgroup/kubepods.slice/pids.max", "max\n");
        node.expect("PidsLow", Ok, "20 of 1000").await;
        node.write("/sys/fs/cgroup/kubepods.slice/pids.max", "22\n");
        node.expect("PidsLow", Raised, "20 of 22 PIDs (the kubelet's")
            .await;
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
