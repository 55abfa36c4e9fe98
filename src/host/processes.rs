//! The node's processes: one by its ID, or all of `/proc` in constant memory.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
    sync::Arc,
    time::Duration,
};

use nix::libc::{ESRCH, PF_KTHREAD};
use procfs::FromRead;
pub use procfs::process::Stat as ProcessStat;

use super::{Host, blocked::Task};

/// A scan is the one cost that grows with the node's load.
pub const MIN_SCAN_INTERVAL: Duration = Duration::from_mins(2);
pub const MAX_BLOCKED: u32 = 256;
/// Checks that run within this time of each other share a scan.
const SHARED_FOR: Duration = Duration::from_secs(10);
/// `USER_HZ` is 100 on every architecture that Kubernetes runs on.
const TICK_MILLIS: u64 = 10;

/// Nothing if the task has gone. A thread's ID works as a process's does.
pub fn stat(host: &Host, pid: u32) -> io::Result<Option<ProcessStat>> {
    match host.read(format!("/proc/{pid}/stat")) {
        Ok(stat) => (parse(stat.as_bytes()).map(Some))
            .ok_or_else(|| io::Error::other(format!("/proc/{pid}/stat is malformed"))),
        Err(error) if error.raw_os_error() == Some(ESRCH) => Ok(None),
        // With no `/proc` at all, nothing is known of any task.
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            host.resolve("/proc")?.metadata().map(|_| None)
        }
        Err(error) => Err(error),
    }
}

/// procfs panics on a line that is cut right around the name.
fn parse(line: &[u8]) -> Option<ProcessStat> {
    let is_whole = line.first()?.is_ascii_digit() && line.trim_ascii_end().last()?.is_ascii_digit();
    is_whole.then(|| ProcessStat::from_read(line))?.ok()
}

/// The state follows the name, in which anything may stand.
fn state_in(line: &[u8]) -> Option<u8> {
    line.get(memchr::memrchr(b')', line)? + 2).copied()
}

/// How long after boot it started.
pub fn started(process: &ProcessStat) -> Duration {
    Duration::from_millis(process.starttime.saturating_mul(TICK_MILLIS))
}

/// Shows `visit` each process below `proc`. One that ends meanwhile is passed over.
pub fn scan(proc: &Path, mut visit: impl FnMut(&ProcessStat)) -> io::Result<()> {
    each_line(proc, |line| parse(line).iter().for_each(&mut visit))
}

fn each_line(proc: &Path, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
    let mut buffer = [0; 2048];
    for entry in fs::read_dir(proc)? {
        let name = entry?.file_name();
        if !name.as_encoded_bytes().iter().all(u8::is_ascii_digit) {
            continue;
        }
        let stat = File::open(proc.join(name).join("stat"));
        if let Ok(length) = stat.and_then(|mut stat| stat.read(&mut buffer)) {
            visit(&buffer[..length]);
        }
    }
    Ok(())
}

/// What one scan found of blocked processes and zombies.
#[derive(Debug, Default)]
pub struct Survey {
    /// The uptime of the scan.
    pub time: Duration,
    pub blocked_count: u32,
    /// The first [`MAX_BLOCKED`] in state D.
    pub blocked: Vec<Task>,
    pub zombie_count: u32,
    /// By majority vote: if one parent has most of the zombies, it is this one.
    pub zombie_parent: i32,
    parent_lead: u32,
}

/// A survey that is newer than `after`. It blocks.
pub fn survey(host: &Host, after: Duration) -> io::Result<Arc<Survey>> {
    let mut last = super::lock(&host.cache.last_survey);
    let time = super::uptime();
    if let Some(fresh) = (last.as_ref()).filter(|it| it.time > after && time < it.time + SHARED_FOR)
    {
        return Ok(fresh.clone());
    }
    let (mut survey, mut is_empty) = (
        Survey {
            time,
            ..Survey::default()
        },
        true,
    );
    each_line(&host.resolve("/proc")?, |line| {
        let state = state_in(line);
        is_empty &= state.is_none();
        if matches!(state, Some(b'D' | b'Z'))
            && let Some(process) = parse(line)
        {
            survey.see(&process);
        }
    })?;
    if is_empty {
        return Err(io::Error::other("it shows no process"));
    }
    Ok(last.insert(Arc::new(survey)).clone())
}

impl Survey {
    fn see(&mut self, process: &ProcessStat) {
        match process.state {
            // Some drivers' threads idle in state D. The kernel's log reports those that hang.
            'D' if process.flags & PF_KTHREAD.cast_unsigned() == 0 => {
                self.blocked_count += 1;
                if self.blocked_count <= MAX_BLOCKED {
                    self.blocked.push(Task::of(process));
                }
            }
            'Z' => {
                self.zombie_count += 1;
                if self.parent_lead == 0 {
                    self.zombie_parent = process.ppid;
                }
                if self.zombie_parent == process.ppid {
                    self.parent_lead += 1;
                } else {
                    self.parent_lead -= 1;
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::host::fixture::{Fixture, stat_line};

    #[test]
    fn the_real_proc_holds_this_process_and_this_thread() {
        let mut parent = None;
        scan(Path::new("/proc"), |process| {
            if process.pid == nix::unistd::getpid().as_raw() {
                parent = Some(process.ppid);
            }
        })
        .unwrap();
        assert_eq!(parent, Some(nix::unistd::getppid().as_raw()));
        let thread = nix::unistd::gettid().as_raw().cast_unsigned();
        let thread = stat(&Host::new("/"), thread).unwrap().unwrap();
        assert_eq!(
            thread.comm + "\n",
            fs::read_to_string("/proc/thread-self/comm").unwrap()
        );
    }

    #[test]
    fn no_name_forges_the_fields_after_it_and_no_cut_of_the_line_panics() {
        let line = stat_line(7, "a) Z 1 (b", 'S', 3, 0, 1);
        let process = parse(line.as_bytes()).unwrap();
        assert_eq!(
            (&*process.comm, process.state, process.ppid),
            ("a) Z 1 (b", 'S', 3)
        );
        assert_eq!(state_in(line.as_bytes()), Some(b'S'));
        assert!((0..40).all(|cut| parse(&line.as_bytes()[..cut]).is_none()));
    }

    #[test]
    fn two_checks_share_a_scan_and_neither_gets_it_twice() {
        let node = Fixture::with(&[("/proc/1/stat", &stat_line(1, "init", 'S', 0, 0, 1))]);
        let time = |after| survey(&node.host, after).unwrap().time;
        let first = time(Duration::ZERO);
        assert!(time(Duration::ZERO) == first && time(first) > first);
    }

    #[test]
    fn twenty_thousand_blocked_processes_are_counted_and_few_are_kept() {
        let node = Fixture::with(&[("/model/stat", &stat_line(1, "job", 'D', 1, 0, 1))]);
        // Links are far quicker to make than folders of files.
        let (link, proc) = (node.path("/link"), node.path("/proc"));
        symlink("../model", &link).unwrap();
        fs::create_dir(&proc).unwrap();
        for pid in 1..=20_000 {
            fs::hard_link(&link, proc.join(pid.to_string())).unwrap();
        }
        let found = survey(&node.host, Duration::ZERO).unwrap();
        assert_eq!((found.blocked_count, found.blocked.len()), (20_000, 256));
    }
}
