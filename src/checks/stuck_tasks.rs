//! Processes that stay in uninterruptible sleep (state D) from one scan to the next.

use std::time::Duration;

use super::{
    processes::MIN_INTERVAL,
    spec::{Reason, Spec, Threshold, Unit},
};
use crate::{
    host::{Host, processes::Process},
    model::{finding::Finding, time::show_duration},
};

pub const STUCK: Reason = Reason {
    name: "TasksStuck",
    condition: None,
};

pub const SPEC: Spec = Spec {
    name: "stuckTasks",
    interval: MIN_INTERVAL,
    failures: 2,
    threshold: Some(Threshold {
        default: 1.0,
        max: MAX_FOLLOWED as f64,
        unit: Unit::Count("processes"),
    }),
    reasons: &[STUCK],
};

const MAX_FOLLOWED: usize = 256;

/// The processes that one scan found in state D.
#[derive(Debug, Default)]
pub struct Blocked {
    time: Duration,
    count: u64,
    followed: Vec<Sleeper>,
}

#[derive(Debug)]
struct Sleeper {
    pid: u32,
    name: String,
    /// How often it has gone to sleep. A process that is merely busy with I/O adds to this.
    sleeps: u64,
    since: Duration,
}

impl Blocked {
    pub fn at(time: Duration) -> Self {
        Self {
            time,
            ..Self::default()
        }
    }

    pub fn see(&mut self, host: &Host, process: &Process) {
        // Some drivers' threads idle in state D. The kernel's log reports those that hang.
        if process.state != 'D' || process.in_kernel {
            return;
        }
        self.count += 1;
        if self.followed.len() < MAX_FOLLOWED
            && let Some(sleeps) = sleeps(host, process.pid)
        {
            self.followed.push(Sleeper {
                pid: process.pid,
                name: process.name.to_owned(),
                sleeps,
                since: self.time,
            });
        }
    }

    /// Moves on to the next scan, carrying over since when each process has not run.
    pub fn advance(&mut self, mut next: Self) {
        for sleeper in &mut next.followed {
            let same = |old: &&Sleeper| (old.pid, old.sleeps) == (sleeper.pid, sleeper.sleeps);
            if let Some(old) = self.followed.iter().find(same) {
                sleeper.since = old.since;
            }
        }
        *self = next;
    }

    pub fn judge(&self, threshold: f64) -> Finding {
        let stuck = self.followed.iter().filter(|one| one.since < self.time);
        let (blocked, count) = (self.count, stuck.clone().count());
        let longest = stuck.min_by_key(|one| one.since).map(|one| {
            let span = show_duration(self.time.saturating_sub(one.since));
            format!("; {} (PID {}) for {span}", one.name, one.pid)
        });
        let message = format!(
            "processes in state D: {blocked}, stuck since the last scan: {count} \
             (threshold {threshold}){}",
            longest.unwrap_or_default()
        );
        STUCK.raised_if(count as f64 >= threshold, &message)
    }
}

fn sleeps(host: &Host, pid: u32) -> Option<u64> {
    let status = host.read(format!("/proc/{pid}/status")).ok()?;
    let mut lines = status.lines();
    let count = lines.find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"))?;
    count.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::MAX_FOLLOWED;
    use crate::checks::tests::*;

    fn write_process(node: &Node, pid: u32, state: char, flags: u32, sleeps: u32) {
        let stat = format!("{pid} (rsync) {state} 1 1 1 0 -1 {flags} 0");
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

    #[tokio::test]
    async fn twenty_thousand_processes_whose_pids_change_leave_a_bounded_memory() {
        let mut node = Node::checking("stuckTasks");
        write_process(&node, 1, 'D', 0, 5);
        let (proc, model) = (node.path("/proc"), node.path("/model"));
        fs::rename(proc.join("1"), &model).unwrap();
        // Links are far quicker to make than folders of files.
        let link = node.path("/link");
        symlink("../model", &link).unwrap();
        for pid in 1..=20_000 {
            fs::hard_link(&link, proc.join(pid.to_string())).unwrap();
        }
        for pid in [1, 20_000] {
            fs::write(model.join("stat"), format!("{pid} (job) D 1 1 1 0 -1 0")).unwrap();
            let counts = "state D: 20000, stuck since the last scan: 0";
            node.expect("TasksStuck", Ok, counts).await;
            assert_eq!(node.runner.blocked.followed.len(), MAX_FOLLOWED);
        }
    }
}
