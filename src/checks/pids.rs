//! Whether the node can still start processes and threads.

use std::time::Duration;

use procfs::{FromRead, LoadAverage};

use super::{
    sight::{read, read_number},
    spec::{RESOURCE_EXHAUSTED, Reason, Spec, Threshold},
};
use crate::{host::Host, model::finding::Finding};

const LOW: Reason = Reason {
    name: "PidsLow",
    condition: Some(&RESOURCE_EXHAUSTED),
};

pub const SPEC: Spec = Spec {
    name: "pids",
    interval: Duration::from_secs(30),
    failures: 3,
    threshold: Some(Threshold::percent(90.0)),
    reasons: &[LOW],
};

pub fn run(host: &Host, threshold: f64) -> Finding {
    measure(host, threshold).unwrap_or_else(|cause| LOW.unknown(&cause))
}

fn measure(host: &Host, threshold: f64) -> Result<Finding, String> {
    // Each thread takes a PID, and the load average's file has their count.
    let threads = read(host, "/proc/loadavg", |text| {
        Some(LoadAverage::from_read(text.as_bytes()).ok()?.max)
    })?;
    let pid_max = read_number(host, "/proc/sys/kernel/pid_max")?;
    let threads_max = read_number(host, "/proc/sys/kernel/threads-max")?;
    let (what, limit) = if pid_max <= threads_max {
        ("PIDs (kernel.pid_max)", pid_max)
    } else {
        ("threads (kernel.threads-max)", threads_max)
    };
    Ok(LOW.usage(what, threads.into(), limit, threshold))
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
