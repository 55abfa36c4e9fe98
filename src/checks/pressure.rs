//! Sustained memory and I/O stalls, from the kernel's pressure stall information (PSI).
//!
//! One pod that thrashes within its own limit stalls a node that runs nothing else. So a stall
//! gives a condition only with a second sign that the node itself is short.

use std::time::Duration;

use futures_util::future::BoxFuture;
use nix::libc::EOPNOTSUPP;

use super::{
    context::CheckContext,
    spec::{Check, CheckResult, CheckSpec, Reason, percent},
};
use crate::{
    host::{is_absent, kubelet, vitals},
    model::{
        builtin_conditions::RESOURCE_EXHAUSTED,
        finding::{Attribution, Finding, Verdict},
        options::CheckOption,
        text::show_bytes,
    },
};

const MEMORY: Reason =
    Reason::new("MemoryStall", Attribution::UNVERIFIED).raises(&RESOURCE_EXHAUSTED);
const IO: Reason = Reason::new("IOStall", Attribution::UNVERIFIED).raises(&RESOURCE_EXHAUSTED);
/// The node is short of memory with less than this share available.
const MEMORY_SHORT_PERCENT: f64 = 10.0;
const THRESHOLD: CheckOption<f64> = CheckOption::percent("threshold");

pub static SPEC: CheckSpec = CheckSpec {
    name: "pressure",
    interval: Duration::from_secs(30),
    min_interval: Duration::ZERO,
    failures: 3,
    reasons: &[MEMORY, IO],
    keys: &[THRESHOLD.key],
    build: |options| {
        let threshold = options.get(&THRESHOLD).unwrap_or(40.0);
        Box::new(Pressure { threshold })
    },
};

struct Pressure {
    threshold: f64,
}

/// Whether the node itself is short, and the words for it.
type Shortage = (bool, String);

impl Check for Pressure {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult> {
        Box::pin(async move {
            Ok(vec![
                self.judge(cx, &MEMORY, "/proc/pressure/memory", "memory", || {
                    memory_shortage(cx)
                }),
                self.judge(cx, &IO, "/proc/pressure/io", "I/O", || {
                    io_shortage(cx, self.threshold)
                }),
            ])
        })
    }
}

impl Pressure {
    fn judge(
        &self,
        cx: &CheckContext,
        reason: &Reason,
        path: &str,
        what: &str,
        shortage: impl Fn() -> Shortage,
    ) -> Finding {
        let threshold = self.threshold;
        let stalled = match cx.parse(path, sustained_stall) {
            Ok(stalled) => stalled,
            Err(_) if is_turned_off(cx, path) => {
                return reason.absent("the kernel keeps no pressure stall information");
            }
            Err(why) => return reason.without_result(&why),
        };
        let message = format!(
            "all busy tasks waited for {what} {stalled}% of the time (threshold {threshold}%)"
        );
        if stalled < threshold {
            return reason.judge(stalled, threshold, &message);
        }
        let (is_short, sign) = shortage();
        let mut finding = reason.finding(Verdict::Raised, &format!("{message}; {sign}"));
        if is_short {
            finding.attribution = Attribution::NODE;
        }
        finding
    }
}

/// Older kernels booted with `psi=0` have the files and refuse to read them.
fn is_turned_off(cx: &CheckContext, path: &str) -> bool {
    (cx.read_kernel_file(path))
        .is_err_and(|error| is_absent(&error) || error.raw_os_error() == Some(EOPNOTSUPP))
}

/// The lower of the 5-minute and the 1-minute average: it has lasted, and it still goes on.
fn sustained_stall(text: &str) -> Option<f64> {
    let (_some, full) = vitals::parse_pressure(text)?;
    // The kernel prints two decimals, which the wider type would blur.
    Some((f64::from(full.avg60.min(full.avg300)) * 100.0).round() / 100.0)
}

fn memory_shortage(cx: &CheckContext) -> Shortage {
    let Ok((available, total)) = cx.parse("/proc/meminfo", vitals::parse_memory) else {
        return (false, "/proc/meminfo cannot be read".to_owned());
    };
    let is_short = percent(available, total) < MEMORY_SHORT_PERCENT;
    let (available, total) = (show_bytes(available), show_bytes(total));
    (
        is_short,
        format!("the node has {available} of {total} available"),
    )
}

/// A pod can keep its own volume busy, but the kubelet waits only for the node's disks.
fn io_shortage(cx: &CheckContext, threshold: f64) -> Shortage {
    let stalled = kubelet::cgroups().find_map(|cgroup| {
        let path = format!("/sys/fs/cgroup/{cgroup}/io.pressure");
        cx.parse(&path, sustained_stall).ok()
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
        let others = "MemFree Buffers Cached SwapCached Active Inactive SwapTotal SwapFree Dirty \
                      Writeback Mapped Slab Committed_AS VmallocTotal VmallocUsed VmallocChunk ";
        format!("MemTotal:  8388608 kB\nMemAvailable:  {available} kB\n")
            + &others.replace(' ', ":  0 kB\n")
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
        assert!(finding.can_raise());
        node.write(MEMORY, psi(5, 45));
        node.expect("MemoryStall", Ok, "5%").await;
    }

    #[tokio::test]
    async fn a_pod_that_thrashes_within_its_limit_gives_no_condition() {
        let mut node = Node::checking("pressure");
        node.write("/proc/meminfo", meminfo(4 << 20));
        node.write(MEMORY, psi(90, 90));
        assert!(
            !node
                .expect("MemoryStall", Raised, "4.0 GiB")
                .await
                .can_raise()
        );
    }

    #[tokio::test]
    async fn an_io_stall_gives_a_condition_only_if_the_kubelet_stalls_too() {
        let kubelet = "/sys/fs/cgroup/system.slice/kubelet.service/io.pressure";
        let mut node = Node::checking("pressure");
        node.write("/proc/pressure/io", psi(90, 90));
        assert!(
            !node
                .expect("IOStall", Raised, "not known")
                .await
                .can_raise()
        );
        node.write(kubelet, psi(1, 1));
        assert!(
            !node
                .expect("IOStall", Raised, "waited 1%")
                .await
                .can_raise()
        );
        node.write(kubelet, psi(60, 60));
        assert!(
            node.expect("IOStall", Raised, "waited 60%")
                .await
                .can_raise()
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
