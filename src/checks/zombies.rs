//! Processes that have ended and that their parent does not reap. Each keeps a PID.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{
    context::{CheckContext, cannot_read},
    spec::{Check, CheckResult, CheckSpec, Reason},
};
use crate::{
    host::{
        cgroup,
        processes::{self, MIN_SCAN_INTERVAL},
    },
    model::{finding::Attribution, options::CheckOption},
};

const MANY: Reason = Reason::new("TooManyZombies", Attribution::UNVERIFIED);
/// At most the kernel's highest `pid_max`.
const THRESHOLD: CheckOption<f64> = CheckOption::count("threshold", "processes", 4_194_304);

pub static SPEC: CheckSpec = CheckSpec {
    name: "zombies",
    interval: MIN_SCAN_INTERVAL,
    min_interval: MIN_SCAN_INTERVAL,
    failures: 2,
    reasons: &[MANY],
    keys: &[THRESHOLD.key],
    build: |options| {
        Box::new(Zombies {
            threshold: options.get(&THRESHOLD).unwrap_or(1000.0),
            scanned: Duration::ZERO,
        })
    },
};

struct Zombies {
    threshold: f64,
    /// The uptime of the last scan.
    scanned: Duration,
}

impl Check for Zombies {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult> {
        Box::pin(async move {
            let last = self.scanned;
            let survey = cx
                .blocking("/proc", move |host| processes::survey(host, last))
                .await?;
            let survey = survey.map_err(|error| cannot_read("/proc", &error))?;
            self.scanned = survey.time;
            let (count, parent, threshold) =
                (survey.zombie_count, survey.zombie_parent, self.threshold);
            let message = format!("zombie processes: {count} (threshold {threshold})");
            if f64::from(count) < threshold {
                return Ok(vec![MANY.judge(count.into(), threshold, &message)]);
            }
            let name = cx.read_kernel_file(&format!("/proc/{parent}/comm"));
            let name = name.as_deref().map_or("a process", str::trim);
            let message = format!("{message}, such as the children of {name} (PID {parent})");
            let mut finding = MANY.raised_if(true, &message);
            finding.subject.container = cgroup::container_of(cx.host(), parent.cast_unsigned());
            Ok(vec![finding])
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::checks::tests::*;

    #[tokio::test]
    async fn zombies_are_counted_and_the_parent_of_most_is_named() {
        let mut node = Node::with_threshold("zombies", 4.0);
        node.write("/proc/7/comm", "java\n");
        let write = |node: &Node, pid: u32, state: char, parent: u32| {
            let stat = crate::host::fixture::stat_line(pid, "sh", state, parent, 0, 1);
            node.write(&format!("/proc/{pid}/stat"), stat);
        };
        for (pid, parent) in [(10, 1), (11, 7), (12, 7)] {
            write(&node, pid, 'Z', parent);
        }
        node.expect("TooManyZombies", Ok, "processes: 3 (threshold 4)")
            .await;
        write(&node, 13, 'Z', 7);
        node.expect("TooManyZombies", Raised, "children of java (PID 7)")
            .await;
        write(&node, 13, 'S', 7);
        node.expect("TooManyZombies", Ok, "processes: 3").await;
    }
}
