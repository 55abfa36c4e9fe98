//! Sustained memory and I/O stalls, from the kernel's pressure stall information (PSI).
//!
//! One pod that thrashes within its own limit stalls a node that runs nothing else. So a stall
//! gives a condition only with a second sign that the node itself is short.

use std::time::Duration;

use nix::libc::EOPNOTSUPP;

use super::{
    sight::{is_missing, read},
    spec::{RESOURCE_EXHAUSTED, Reason, Spec, Threshold, percent},
};
use crate::{
    host::{Host, kubelet},
    model::{
        finding::{Finding, Verdict},
        text::show_bytes,
    },
};

const MEMORY: Reason = Reason {
    name: "MemoryStall",
    condition: Some(&RESOURCE_EXHAUSTED),
};
const IO: Reason = Reason {
    name: "IOStall",
    condition: Some(&RESOURCE_EXHAUSTED),
};

pub const SPEC: Spec = Spec {
    name: "pressure",
    interval: Duration::from_secs(30),
    failures: 3,
    threshold: Some(Threshold::percent(40.0)),
    reasons: &[MEMORY, IO],
};

/// The node is short of memory with less than this share available.
const MEMORY_SHORT_PERCENT: f64 = 10.0;

/// Whether the node itself is short, and the words for it.
type Shortage = (bool, String);

pub fn run(host: &Host, threshold: f64) -> Vec<Finding> {
    let judge = |reason: &Reason, path: &str, what: &str, shortage: &dyn Fn() -> Shortage| {
        let stalled = match read(host, path, sustained_stall) {
            Ok(stalled) => stalled,
            Err(_) if is_missing(host, path) || is_turned_off(host, path) => {
                return reason.absent("the kernel keeps no pressure stall information");
            }
            Err(cause) => return reason.unknown(&cause),
        };
        let message = format!(
            "all busy tasks waited for {what} {stalled}% of the time (threshold {threshold}%)"
        );
        if stalled < threshold {
            return reason.finding(Verdict::Ok, &message);
        }
        let (is_short, sign) = shortage();
        let mut finding = reason.finding(Verdict::Raised, &format!("{message}; {sign}"));
        finding.subject.unproven = !is_short;
        // Failures count by subject, so those of a mere pod add nothing towards the condition.
        finding.subject.key = String::from(if is_short { "node" } else { "workload" });
        finding
    };
    vec![
        judge(&MEMORY, "/proc/pressure/memory", "memory", &|| {
            memory_shortage(host)
        }),
        judge(&IO, "/proc/pressure/io", "I/O", &|| {
            io_shortage(host, threshold)
        }),
    ]
}

/// Older kernels booted with `psi=0` have the files and refuse to read them.
fn is_turned_off(host: &Host, path: &str) -> bool {
    (host.read(path)).is_err_and(|error| error.raw_os_error() == Some(EOPNOTSUPP))
}

/// The lower of the 5-minute and the 1-minute average: it has lasted, and it still goes on.
fn sustained_stall(text: &str) -> Option<f64> {
    let full = text.lines().find_map(|line| line.strip_prefix("full "))?;
    let average = |key| {
        full.split(' ')
            .find_map(|pair| pair.strip_prefix(key)?.parse().ok())
    };
    Some(f64::min(average("avg60=")?, average("avg300=")?))
}

fn memory_shortage(host: &Host) -> Shortage {
    let memory = read(host, "/proc/meminfo", |text| {
        let bytes = |key| {
            let line = text.lines().find_map(|line| line.strip_prefix(key))?;
            let kibibytes: u64 = line.split_whitespace().next()?.parse().ok()?;
            kibibytes.checked_mul(1024)
        };
        Some((bytes("MemAvailable:")?, bytes("MemTotal:")?))
    });
    match memory {
        Ok((available, total)) => {
            let is_short = percent(available, total) < MEMORY_SHORT_PERCENT;
            let (available, total) = (show_bytes(available), show_bytes(total));
            (
                is_short,
                format!("the node has {available} of {total} available"),
            )
        }
        Err(cause) => (false, cause),
    }
}

/// A pod can keep its own volume busy, but the kubelet waits only for the node's disks.
fn io_shortage(host: &Host, threshold: f64) -> Shortage {
    let stalled = kubelet::cgroups().find_map(|cgroup| {
        let path = format!("/sys/fs/cgroup/{cgroup}/io.pressure");
        read(host, &path, sustained_stall).ok()
    });
    match stalled {
        Some(stalled) => (
            stalled >= threshold,
            format!("the kubelet waited {stalled}%"),
        ),
        None => (false, "the kubelet's own figure is not known".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use crate::checks::tests::*;

    const MEMORY: &str = "/proc/pressure/memory";

    fn psi(avg60: u8, avg300: u8) -> String {
        format!(
            "some avg10=99.00 avg60=99.00 avg300=99.00 total=9\n\
             full avg10=99.00 avg60={avg60}.00 avg300={avg300}.00 total=9\n"
        )
    }

    fn meminfo(available: u64) -> String {
        format!("MemTotal:  8388608 kB\nMemFree:  1024 kB\nMemAvailable:  {available} kB\n")
    }

    #[tokio::test]
    async fn a_stall_counts_once_it_has_lasted_and_until_it_eases() {
        let mut node = Node::checking("pressure");
        node.write("/proc/meminfo", meminfo(102_400));
        node.write(MEMORY, psi(90, 15));
        node.expect("MemoryStall", Ok, "15% of the time (threshold 40%)")
            .await;
        node.write(MEMORY, psi(90, 45));
        let finding = node
            .expect("MemoryStall", Raised, "100 MiB of 8.0 GiB")
            .await;
        assert!(!finding.subject.unproven);
        node.write(MEMORY, psi(5, 45));
        node.expect("MemoryStall", Ok, "5%").await;
    }

    #[tokio::test]
    async fn a_pod_that_thrashes_within_its_limit_gives_no_condition() {
        let mut node = Node::checking("pressure");
        node.write("/proc/meminfo", meminfo(4 << 20));
        node.write(MEMORY, psi(90, 90));
        assert!(
            node.expect("MemoryStall", Raised, "4.0 GiB")
                .await
                .subject
                .unproven
        );
    }

    #[tokio::test]
    async fn an_io_stall_gives_a_condition_only_if_the_kubelet_stalls_too() {
        let kubelet = "/sys/fs/cgroup/system.slice/kubelet.service/io.pressure";
        let mut node = Node::checking("pressure");
        node.write("/proc/pressure/io", psi(90, 90));
        assert!(
            node.expect("IOStall", Raised, "not known")
                .await
                .subject
                .unproven
        );
        node.write(kubelet, psi(1, 1));
        assert!(
            node.expect("IOStall", Raised, "waited 1%")
                .await
                .subject
                .unproven
        );
        node.write(kubelet, psi(60, 60));
        assert!(
            !node
                .expect("IOStall", Raised, "waited 60%")
                .await
                .subject
                .unproven
        );
    }

    #[tokio::test]
    async fn a_kernel_without_psi_is_not_applicable_and_a_garbled_file_is_unknown() {
        let mut node = Node::checking("pressure");
        node.write(MEMORY, "full");
        node.expect("IOStall", NotApplicable, "no pressure stall")
            .await;
        node.expect("MemoryStall", Unknown, MEMORY).await;
    }
}
