//! Processes that stay in uninterruptible sleep (state D) from one scan to the next.

use std::{collections::BTreeMap, time::Duration};

use futures_util::future::BoxFuture;

use super::{
    context::{CheckContext, cannot_read},
    spec::{Check, CheckResult, CheckSpec, Reason},
};
use crate::{
    host::{
        blocked::{self, Task},
        cgroup,
        processes::{self, MAX_BLOCKED, MIN_SCAN_INTERVAL},
    },
    model::{finding::Attribution, options::CheckOption, time::show_duration},
};

const STUCK: Reason = Reason::new("TasksStuck", Attribution::UNVERIFIED);
const THRESHOLD: CheckOption<f64> = CheckOption::count("threshold", "processes", MAX_BLOCKED);

pub static SPEC: CheckSpec = CheckSpec {
    name: "stuckTasks",
    interval: MIN_SCAN_INTERVAL,
    min_interval: MIN_SCAN_INTERVAL,
    failures: 2,
    reasons: &[STUCK],
    keys: &[THRESHOLD.key],
    build: |options| {
        Box::new(StuckTasks {
            threshold: options.get(&THRESHOLD).unwrap_or(1.0),
            scanned: Duration::ZERO,
            since: BTreeMap::new(),
        })
    },
};

struct StuckTasks {
    threshold: f64,
    /// The uptime of the last scan.
    scanned: Duration,
    /// By PID and [`blocked::sleeps`]: the scan that first found it blocked.
    since: BTreeMap<(u32, u64), Duration>,
}

impl Check for StuckTasks {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult> {
        Box::pin(async move {
            let last = self.scanned;
            let survey = cx
                .blocking("/proc", move |host| processes::survey(host, last))
                .await?;
            let survey = survey.map_err(|error| cannot_read("/proc", &error))?;
            self.scanned = survey.time;
            let (before, mut stuck) = (std::mem::take(&mut self.since), Vec::new());
            for Task { id: pid, name, .. } in &survey.blocked {
                let Some(sleeps) = blocked::sleeps(cx.host(), *pid) else {
                    continue;
                };
                let since = before.get(&(*pid, sleeps)).copied();
                self.since
                    .insert((*pid, sleeps), since.unwrap_or(survey.time));
                stuck.extend(since.map(|since| (since, pid, name)));
            }
            let message = format!(
                "processes in state D: {}, stuck since the last scan: {} (threshold {})",
                survey.blocked_count,
                stuck.len(),
                self.threshold,
            );
            let mut finding = STUCK.judge(stuck.len() as f64, self.threshold, &message);
            if let Some(&(since, &pid, name)) = stuck.iter().min() {
                let span = show_duration(survey.time.saturating_sub(since));
                finding.message = format!("{message}; {name} (PID {pid}) for {span}");
                finding.subject.container = cgroup::container_of(cx.host(), pid);
                let mount = cx.blocking("a blocked task's call", move |host| {
                    blocked::mount_of(host, pid)
                });
                finding.detail = mount
                    .await
                    .ok()
                    .flatten()
                    .map(|it| format!("it waits on {it}"));
            }
            Ok(vec![finding])
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::{checks::tests::*, host::fixture::stat_line};

    fn write_process(node: &Node, pid: u32, state: char, flags: u32, sleeps: u32) {
        let stat = stat_line(pid, "rsync", state, 1, flags, 1);
        node.write(&format!("/proc/{pid}/stat"), stat);
        let status = format!("Name:\trsync\nvoluntary_ctxt_switches:\t{sleeps}\n");
        node.write(&format!("/proc/{pid}/status"), status);
    }

    #[tokio::test]
    async fn a_process_is_stuck_only_while_it_does_not_run_between_scans() {
        let mut node = Node::checking("stuckTasks");
        for (state, sleeps, verdict, message) in [
            ('D', 5, Ok, "state D: 1, stuck since the last scan: 0"),
            ('D', 6, Ok, "scan: 0"),
            ('D', 6, Raised, "scan: 1 (threshold 1); rsync (PID 40) for"),
            ('S', 6, Ok, "state D: 0"),
        ] {
            write_process(&node, 40, state, 0, sleeps);
            node.expect("TasksStuck", verdict, message).await;
        }
    }

    #[tokio::test]
    async fn a_kernel_thread_may_idle_in_state_d() {
        let mut node = Node::checking("stuckTasks");
        write_process(&node, 40, 'D', 0x0020_8040, 5);
        for _ in 0..2 {
            node.expect("TasksStuck", Ok, "state D: 0").await;
        }
    }
}
