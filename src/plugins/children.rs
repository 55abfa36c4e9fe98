//! The one place that starts, kills and waits for child processes.

use std::{
    collections::{BTreeSet, HashMap},
    io,
    os::unix::process::CommandExt,
    path::Path,
    process::{ChildStderr, ChildStdout, Command, Stdio},
    sync::{Arc, Mutex, MutexGuard, Weak, mpsc},
    thread,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    sys::{
        prctl,
        signal::{Signal, kill, killpg},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

use super::strays::{RUN_VARIABLE, Run};
use crate::{
    host::{self, processes},
    model::rule::RuleId,
};

/// How long a killed run gets to go, before it is taken for one that cannot be killed.
pub const TIME_TO_DIE: Duration = Duration::from_millis(500);
/// How long a kill waits for the search of `/proc`, which then goes on alone.
const SEARCH_WAIT: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub struct Children {
    adopts_orphans: bool,
    table: Mutex<Table>,
}

/// By rule and not by runner, so that a reload starts no second copy either.
#[derive(Debug, Default)]
struct Table {
    /// `None` while the program is being started and its PID is not known.
    running: HashMap<RuleId, Option<Waited>>,
    /// Process groups that were killed and may still have members.
    killed: HashMap<RuleId, BTreeSet<Pid>>,
    /// Alive while a search for a killed run's processes is. If one hangs, no other starts.
    search: Weak<()>,
}

#[derive(Debug)]
struct Waited {
    pid: Pid,
    exit: oneshot::Sender<WaitStatus>,
}

pub struct Started {
    pub group: Group,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
    /// Closed without a value after a signal that has no name.
    pub exit: oneshot::Receiver<WaitStatus>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("its last run has not ended and cannot be killed")]
    StillRunning,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Children {
    /// Starts the task that reaps, which lasts as long as the runtime.
    pub fn new() -> io::Result<Arc<Self>> {
        let mut exits = signal(SignalKind::child())?;
        let children = Arc::new(Self {
            adopts_orphans: std::process::id() == 1 || prctl::get_child_subreaper() == Ok(true),
            table: Mutex::default(),
        });
        let reaper = Arc::clone(&children);
        tokio::spawn(async move {
            reaper.reap();
            while exits.recv().await.is_some() {
                reaper.reap();
            }
        });
        Ok(children)
    }

    /// Blocks, and for ever if the program is on a dead mount.
    pub fn start(
        self: Arc<Self>,
        rule: &RuleId,
        mut command: Command,
    ) -> Result<Started, StartError> {
        let began = Instant::now();
        while !self.claim(rule) {
            if began.elapsed() > TIME_TO_DIE {
                return Err(StartError::StillRunning);
            }
            thread::sleep(TIME_TO_DIE / 10);
        }
        let (mark, began) = (format!("{:x}", fastrand::u64(..)), host::uptime());
        let spawned = command
            .env(RUN_VARIABLE, &mark)
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        let started = spawned.map(|child| {
            let pid = Pid::from_raw(child.id().cast_signed());
            let (report, exit) = oneshot::channel();
            let waited = Waited { pid, exit: report };
            self.table().running.insert(rule.clone(), Some(waited));
            Started {
                group: Group {
                    children: Some(Arc::clone(&self)),
                    rule: rule.clone(),
                    run: Run {
                        leader: pid,
                        mark,
                        began,
                    },
                },
                stdout: child.stdout.expect("stdout is piped"),
                stderr: child.stderr.expect("stderr is piped"),
                exit,
            }
        });
        if started.is_err() {
            self.table().running.remove(rule);
        }
        // Exits during the start were left alone.
        self.reap();
        Ok(started?)
    }

    /// Takes the rule's turn, unless something is left of its last run.
    fn claim(&self, rule: &RuleId) -> bool {
        let killed = self.table().killed.get(rule).cloned();
        let lingers =
            |group| killpg(group, None).is_ok() && has_blocked_member(Path::new("/proc"), group);
        if killed.into_iter().flatten().any(lingers) {
            return false;
        }
        let mut table = self.table();
        if table.running.contains_key(rule) {
            return false;
        }
        table.killed.remove(rule);
        table.running.insert(rule.clone(), None);
        true
    }

    fn reap(&self) {
        let mut table = self.table();
        // During a start, a child that we do not know could be that very plugin.
        if self.adopts_orphans && table.running.values().all(Option::is_some) {
            loop {
                match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                    // It was reaped, after a signal that has no name.
                    Err(Errno::EINVAL) => {}
                    Ok(WaitStatus::StillAlive) | Err(_) => break,
                    Ok(status) => table.ended(status.pid(), Some(status)),
                }
            }
        }
        let pids: Vec<_> = table
            .running
            .values()
            .flatten()
            .map(|run| run.pid)
            .collect();
        for pid in pids {
            match waitpid(pid, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::StillAlive) => {}
                status => table.ended(Some(pid), status.ok()),
            }
        }
        (table.killed).retain(|_, groups| groups.iter().any(|it| killpg(*it, None).is_ok()));
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        host::lock(&self.table)
    }
}

impl Table {
    /// Returns the groups in which the run had processes, if the search ends in time.
    fn kill_strays(&mut self, run: Run) -> Option<BTreeSet<Pid>> {
        let search = Some(Arc::new(())).filter(|_| self.search.strong_count() == 0)?;
        self.search = Arc::downgrade(&search);
        let (reply, groups) = mpsc::channel();
        let thread = thread::Builder::new().spawn(move || {
            let groups = run.kill_all();
            drop(search);
            let _ = reply.send(groups);
        });
        thread
            .ok()
            .and_then(|_| groups.recv_timeout(SEARCH_WAIT).ok())
    }

    fn ended(&mut self, pid: Option<Pid>, status: Option<WaitStatus>) {
        let ended = (self.running)
            .extract_if(|_, run| run.as_ref().is_some_and(|run| Some(run.pid) == pid))
            .find_map(|(_, run)| run);
        if let (Some(run), Some(status)) = (ended, status) {
            let _ = run.exit.send(status);
        }
    }
}

/// A killed script dies, but its `df` on a dead mount stays. Zombies are members too, and harmless.
fn has_blocked_member(proc: &Path, group: Pid) -> bool {
    let mut found = false;
    let _ = processes::scan(proc, |process| {
        found |= process.pgrp == group.as_raw() && process.state == 'D';
    });
    found
}

/// One run's process group. Dropping it kills the group, and the processes that have left it.
pub struct Group {
    children: Option<Arc<Children>>,
    rule: RuleId,
    run: Run,
}

impl Group {
    /// Lets be what a finished run has left in the background on purpose.
    pub fn spare(mut self) {
        self.children = None;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let Some(children) = &self.children else {
            return;
        };
        let mut table = children.table();
        let leader = self.run.leader;
        // First, since only a parent that is alive leads to its children.
        let mut groups = table.kill_strays(self.run.clone()).unwrap_or_default();
        let _ = killpg(leader, Signal::SIGKILL);
        // The leader may have left its group. Its PID is ours only until it is reaped.
        if (table.running.values().flatten()).any(|run| run.pid == leader) {
            let _ = kill(leader, Signal::SIGKILL);
        }
        groups.insert(leader);
        table.killed.insert(self.rule.clone(), groups);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::fixture::{Fixture, stat_line};

    #[test]
    fn a_killed_group_lingers_through_a_blocked_member_and_not_through_a_zombie() {
        for (state, group, lingers) in [('D', 1, true), ('Z', 1, false), ('D', 2, false)] {
            let node = Fixture::with(&[("/proc/11/stat", &stat_line(11, "df", state, 1, 0, 1))]);
            assert_eq!(
                has_blocked_member(&node.path("/proc"), Pid::from_raw(group)),
                lingers
            );
        }
    }
}
