//! Finds a frozen filesystem by the tasks that wait to write to it. It answers every read, and a
//! write of the agent's own would hang beyond any signal.

use std::{collections::BTreeSet, time::Duration};

use super::{CheckContext, Finding, HUNG, Host, hung_finding};
use crate::host::{
    blocked::{self, Task},
    cgroup, processes,
};

/// At the default interval, a search then shares the scan of `stuckTasks`.
const RUNS_PER_SEARCH: u32 = 8;
const MAX_WAITERS: usize = 64;

#[derive(Default)]
pub struct Watch {
    runs: u32,
    /// The uptime of the last search.
    searched: Duration,
    /// Each with its count of sleeps.
    waiters: Vec<(Task, u64)>,
}

impl Watch {
    /// A task must have waited since the last run, as a snapshot freezes a volume for some seconds.
    pub async fn judge(&mut self, cx: &mut CheckContext, pods: BTreeSet<String>) -> Vec<Finding> {
        let searches = self.runs.is_multiple_of(RUNS_PER_SEARCH);
        self.runs = self.runs.wrapping_add(1);
        if !searches && self.waiters.is_empty() {
            return Vec::new();
        }
        let (earlier, mut searched) = (self.waiters.clone(), self.searched);
        let look = move |host: &Host| {
            let mut tasks: Vec<_> = earlier.iter().map(|(task, _)| task.clone()).collect();
            if searches {
                search(host, &pods, &mut searched, &mut tasks);
            }
            let waiters = tasks
                .into_iter()
                .filter(|task| blocked::waits_for_thaw(host, task.id));
            let waiters = waiters.filter_map(|task| Some((blocked::sleeps(host, task.id)?, task)));
            let waiters: Vec<_> = waiters
                .map(|(sleeps, task)| (task, sleeps))
                .take(MAX_WAITERS)
                .collect();
            let mut findings: Vec<Finding> = Vec::new();
            let (lasting, new): (Vec<_>, Vec<_>) =
                waiters.iter().partition(|it| earlier.contains(it));
            // A new waiter raises nothing, but shows that its volume has not thawed.
            let new = new.iter().map(|(task, _)| {
                let key = finding_of(host, task)?.subject.key;
                Some(HUNG.undecided("a task waits to write").about(key))
            });
            for finding in lasting
                .iter()
                .map(|(task, _)| finding_of(host, task))
                .chain(new)
            {
                findings.extend(
                    finding
                        .filter(|new| findings.iter().all(|it| it.subject.key != new.subject.key)),
                );
            }
            (findings, waiters, searched)
        };
        match cx.blocking("the blocked tasks", look).await {
            Ok((findings, waiters, searched)) => {
                (self.waiters, self.searched) = (waiters, searched);
                findings
            }
            Err(why) => vec![HUNG.without_result(&why)],
        }
    }
}

/// Adds each blocked process, and each blocked thread of these pods.
fn search(host: &Host, pods: &BTreeSet<String>, searched: &mut Duration, tasks: &mut Vec<Task>) {
    let mut add = |task: Task| {
        if task.state == 'D' && tasks.len() < 16 * MAX_WAITERS && !tasks.contains(&task) {
            tasks.push(task);
        }
    };
    if let Ok(survey) = processes::survey(host, *searched) {
        *searched = survey.time;
        survey.blocked.iter().cloned().for_each(&mut add);
    }
    if !pods.is_empty() {
        let pods: Vec<_> = pods.iter().map(String::as_str).collect();
        blocked::each_thread(host, &pods, |_, task| add(task));
    }
}

fn finding_of(host: &Host, task: &Task) -> Option<Finding> {
    let mount = blocked::mount_of(host, task.id)?;
    let detail = format!("{} (PID {}) waits to write to it", task.name, task.id);
    Some(hung_finding(
        &mount,
        "is frozen",
        detail,
        cgroup::container_of(host, task.id),
    ))
}
