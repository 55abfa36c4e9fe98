//! Which pods and processes hold the most of something.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader},
    path::Path,
};

use nix::unistd::geteuid;

use super::{
    Host, cgroup,
    processes::{self, ProcessStat},
};
use crate::model::finding::Holder;

const NAMED: usize = 3;
const MAX_GROUPS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Threads,
    Descriptors,
    /// Those of the agent's user, since each user has a limit of its own.
    InotifyInstances,
    InotifyWatches,
}

/// The largest first. A pod counts as one, and so do the node's processes of one name. It blocks.
pub fn largest(host: &Host, resource: Resource) -> io::Result<Vec<Holder>> {
    let proc = host.resolve("/proc")?;
    // With what the process that stands for the group holds.
    let mut groups: BTreeMap<_, (Holder, u64)> = BTreeMap::new();
    processes::scan(&proc, |process| {
        let amount = resource.held_by(process, &proc.join(process.pid.to_string()));
        if amount == 0 {
            return;
        }
        let pid = process.pid.cast_unsigned();
        let pod_uid = cgroup::container_of(host, pid).map(|it| it.pod_uid);
        let key = (pod_uid.clone()).ok_or_else(|| process.comm.clone());
        if groups.len() == MAX_GROUPS {
            let mut all: Vec<_> = std::mem::take(&mut groups).into_iter().collect();
            all.sort_by_key(|(_, (holder, _))| Reverse(holder.amount));
            groups.extend(all.drain(..MAX_GROUPS / 2));
        }
        let new = Holder {
            pod_uid,
            process: (process.comm.clone(), pid),
            amount: 0,
        };
        let (holder, most) = groups.entry(key).or_insert((new, 0));
        holder.amount += amount;
        if amount > *most {
            (holder.process, *most) = ((process.comm.clone(), pid), amount);
        }
    })?;
    let mut holders: Vec<_> = groups.into_values().map(|(holder, _)| holder).collect();
    holders.sort_by_key(|holder| Reverse(holder.amount));
    holders.truncate(NAMED);
    Ok(holders)
}

impl Resource {
    fn held_by(self, process: &ProcessStat, folder: &Path) -> u64 {
        let descriptors = || {
            fs::read_dir(folder.join("fd"))
                .into_iter()
                .flatten()
                .flatten()
        };
        let instances = || {
            let is_inotify = |link: &fs::DirEntry| {
                fs::read_link(link.path()).is_ok_and(|target| target == *"anon_inode:inotify")
            };
            let is_ours = !is_another_users(folder);
            descriptors()
                .take_while(move |_| is_ours)
                .filter(is_inotify)
        };
        let watches = |instance: fs::DirEntry| {
            let info = File::open(folder.join("fdinfo").join(instance.file_name()));
            let lines = info
                .into_iter()
                .flat_map(|info| BufReader::new(info).lines());
            (lines.map_while(Result::ok)).filter(|line| line.starts_with("inotify wd:"))
        };
        (match self {
            Self::Threads => return process.num_threads.unsigned_abs(),
            Self::Descriptors => descriptors().count(),
            Self::InotifyInstances => instances().count(),
            Self::InotifyWatches => instances().flat_map(watches).count(),
        }) as u64
    }
}

fn is_another_users(folder: &Path) -> bool {
    let status = super::read_text(&folder.join("status"), 1 << 20).unwrap_or_default();
    let ids = status.lines().find_map(|line| line.strip_prefix("Uid:"));
    (ids.and_then(|ids| ids.split_whitespace().nth(1)))
        .is_some_and(|effective| effective != geteuid().to_string())
}
