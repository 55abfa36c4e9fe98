//! Which mount a task waits on or keeps busy. It reads `/proc` alone, and never touches that mount.

use std::{
    ffi::{CStr, OsStr},
    fs::{self, File},
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::{Path, PathBuf},
};

use nix::libc::AT_FDCWD;

use super::{
    Host, cgroup,
    mounts::{self, Mount},
    processes::{self, ProcessStat},
};

/// A first argument above this is an address, and no descriptor.
const MAX_DESCRIPTOR: u64 = 1 << 20;
const MAX_OPEN_FILES: usize = 4096;
/// Where a write waits for a filesystem to thaw, in the kernels since 4.19.
const FROZEN_IN: [&str; 3] = [
    "percpu_rwsem_wait",
    "sb_start_write",
    "rwsem_down_read_failed",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    pub id: u32,
    pub name: String,
    pub state: char,
}

impl Task {
    pub fn of(process: &ProcessStat) -> Self {
        Self {
            id: process.pid.cast_unsigned(),
            name: process.comm.clone(),
            state: process.state,
        }
    }
}

/// Shows `visit` each thread of these pods, with its pod's UID. It blocks.
pub fn each_thread(host: &Host, pod_uids: &[&str], mut visit: impl FnMut(&str, Task)) {
    let Ok(proc) = host.resolve("/proc") else {
        return;
    };
    let _ = processes::scan(&proc, |process| {
        let container = cgroup::container_of(host, process.pid.cast_unsigned());
        let Some(pod) = container.filter(|it| pod_uids.contains(&&*it.pod_uid)) else {
            return;
        };
        visit(&pod.pod_uid, Task::of(process));
        if process.num_threads > 1 {
            let _ = processes::scan(&proc.join(format!("{}/task", process.pid)), |thread| {
                if thread.pid != process.pid {
                    visit(&pod.pod_uid, Task::of(thread));
                }
            });
        }
    });
}

/// How often a task has gone to sleep. One that is merely busy with I/O adds to this.
pub fn sleeps(host: &Host, task: u32) -> Option<u64> {
    let status = host.read(format!("/proc/{task}/status")).ok()?;
    let mut lines = status.lines();
    let count = lines.find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"))?;
    count.trim().parse().ok()
}

pub fn waits_for_thaw(host: &Host, task: u32) -> bool {
    (host.read(format!("/proc/{task}/wchan")))
        .is_ok_and(|function| FROZEN_IN.iter().any(|name| function.contains(name)))
}

/// The mount of the file that the task's system call is about, or else a remote one on which it
/// has a file open. Where the node has that filesystem mounted, it is the node's mount.
pub fn mount_of(host: &Host, task: u32) -> Option<Mount> {
    let folder = host.resolve(format!("/proc/{task}")).ok()?;
    let table = Some(format!("/proc/{task}/mountinfo"))
        .filter(|own| host.may_have(own))
        .unwrap_or_else(|| mounts::TABLE.to_owned());
    let holding = |paths: &[PathBuf]| mounts::holding(host, &table, paths).unwrap_or_default();
    let named = match argument(&folder) {
        Some(Argument::Path(path)) => holding(&[path]).pop().flatten(),
        Some(Argument::Mount(id)) => best(host, &table, |mount| (mount.id == id).then_some(0)),
        None => None,
    };
    let own = named.or_else(|| {
        let mut open = holding(&open_files(&folder)).into_iter().flatten();
        open.find(Mount::is_remote)
    })?;
    let pod = cgroup::container_of(host, task).map(|it| it.pod_uid);
    let nodes = best(host, mounts::TABLE, |mount| {
        // Another pod's mount of the same volume would give that pod away.
        let is_fit = mount
            .pod_uid()
            .is_none_or(|uid| Some(uid) == pod.as_deref());
        let is_same = mount.number == own.number && own.root.starts_with(&mount.root);
        (is_same && is_fit).then(|| u8::from(mount.pod_uid().is_some()))
    });
    nodes.or(Some(own))
}

/// A process with a file or its working folder below one of `points`, and which one. That keeps it
/// from being unmounted.
pub fn user_of(host: &Host, points: &[&Path]) -> Option<(Task, usize)> {
    let (proc, mut found) = (
        host.resolve("/proc").ok().filter(|_| !points.is_empty())?,
        None,
    );
    let _ = processes::scan(&proc, |process| {
        if found.is_none() {
            let open = open_files(&proc.join(process.pid.to_string()));
            let at = (points.iter()).position(|point| open.iter().any(|it| it.starts_with(point)));
            found = at.map(|at| (Task::of(process), at));
        }
    });
    found
}

/// The first mount with the highest rank.
fn best(host: &Host, table: &str, rank: impl Fn(&Mount) -> Option<u8>) -> Option<Mount> {
    let mut best = (None, None);
    let keep = |mount| {
        if rank(&mount) > best.0 {
            best = (rank(&mount), Some(mount));
        }
    };
    mounts::each_in(host, table, keep).ok()?;
    best.1
}

fn open_files(folder: &Path) -> Vec<PathBuf> {
    let descriptors = fs::read_dir(folder.join("fd"))
        .into_iter()
        .flatten()
        .flatten();
    let links = [folder.join("cwd")]
        .into_iter()
        .chain(descriptors.map(|it| it.path()));
    let targets = links
        .take(MAX_OPEN_FILES)
        .filter_map(|link| fs::read_link(link).ok());
    targets.filter(|target| target.is_absolute()).collect()
}

enum Argument {
    Mount(i32),
    /// As the task sees it. It is the tenant's own, so it is never shown.
    Path(PathBuf),
}

/// On every architecture, a call on a file starts with a descriptor, `AT_FDCWD` and a path, or a path.
fn argument(folder: &Path) -> Option<Argument> {
    let call = fs::read_to_string(folder.join("syscall")).ok()?;
    let mut words = call.split_whitespace();
    // A task that is in no call shows -1.
    words.next()?.parse::<u32>().ok()?;
    let mut arguments = words.map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let address = match arguments.next()?? {
        first if first & u64::from(u32::MAX) == u64::from(AT_FDCWD.cast_unsigned()) => {
            arguments.next()??
        }
        descriptor @ ..MAX_DESCRIPTOR => {
            let info = fs::read_to_string(folder.join(format!("fdinfo/{descriptor}"))).ok()?;
            let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:"))?;
            return id.trim().parse().ok().map(Argument::Mount);
        }
        address => address,
    };
    let mut bytes = [0; 1024];
    let memory = File::open(folder.join("mem")).ok()?;
    memory.read_at(&mut bytes[..1023], address).ok()?;
    let path = OsStr::from_bytes(CStr::from_bytes_until_nul(&bytes).ok()?.to_bytes());
    let start = fs::read_link(folder.join("cwd")).ok()?;
    Some(Argument::Path(start.join(path)))
}
