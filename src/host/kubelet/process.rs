//! Finds the live kubelet, or the k3s that has it built in.

use std::{path::Path, time::Duration};

use super::platforms::PLATFORMS;
use crate::host::{self, Host, cgroup, processes};

/// A scan that finds nothing is not repeated for this long for each hundred processes.
const PAUSE_PER_HUNDRED: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_mins(2);
/// The pause is this many times as long while the kubelet answers, which a scan cannot improve on.
const SLOWER_WHILE_HEALTHY: u32 = 10;

#[derive(Debug)]
pub struct Process {
    /// Otherwise the program is the kubelet itself.
    pub is_k3s: bool,
    pub words: Vec<String>,
    pub unit: Option<String>,
}

/// What the last scan of `/proc` found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Search {
    pid: Option<u32>,
    /// Its uptime, and for how long after it another is not worth its cost.
    time: Duration,
    pause: Duration,
    /// Whether the kubelet passed its last check.
    pub is_healthy: bool,
}

/// Where kubelets run: below `/sys/fs/cgroup`, or below its `systemd` hierarchy with cgroup v1.
pub fn cgroups() -> impl Iterator<Item = String> {
    let units = PLATFORMS.iter().rev().flat_map(|platform| platform.units);
    let elsewhere = [
        "runtime.slice/kubelet.service",
        "kubelet.slice/kubelet.service",
        "podruntime.slice/kubelet.service",
        "podruntime/kubelet",
    ];
    (units.map(|unit| format!("system.slice/{unit}"))).chain(elsewhere.map(str::to_owned))
}

pub fn find(host: &Host) -> Option<Process> {
    let lock = || host::lock(&host.cache.kubelet_search);
    let last = *lock();
    let slower = if last.is_healthy {
        SLOWER_WHILE_HEALTHY
    } else {
        1
    };
    let (pid, next_scan) = (last.pid, last.time + last.pause * slower);
    let known = pid.and_then(|pid| outside_pods(host, pid));
    if let Some(found) = known.or_else(|| in_usual_cgroups(host)) {
        return Some(found);
    }
    if pid.is_none() && host::uptime() < next_scan {
        return None;
    }
    // In a pod without `hostPID`, `cgroup.procs` hides the node's PIDs. The node's `/proc` has them.
    let (mut found, mut count) = (None::<(u32, Process)>, 0);
    processes::scan(&host.resolve("/proc").ok()?, |process| {
        count += 1;
        let is_likely = process.comm == "kubelet" || process.comm.starts_with("k3s");
        let pid = process.pid.cast_unsigned();
        if is_likely && found.as_ref().is_none_or(|(_, first)| first.is_k3s) {
            found = outside_pods(host, pid).map(|it| (pid, it)).or(found.take());
        }
    })
    .ok()?;
    *lock() = Search {
        pid: found.as_ref().map(|(pid, _)| *pid),
        time: host::uptime(),
        pause: LONGEST_PAUSE.min(PAUSE_PER_HUNDRED * (count / 100)),
        ..last
    };
    found.map(|(_, process)| process)
}

fn in_usual_cgroups(host: &Host) -> Option<Process> {
    cgroups().find_map(|cgroup| {
        let procs =
            |hierarchy| host.read(format!("/sys/fs/cgroup/{hierarchy}{cgroup}/cgroup.procs"));
        let pids = ["", "systemd/"].into_iter().find_map(|it| procs(it).ok())?;
        (pids.lines()).find_map(|pid| read(host, pid.parse().ok()?, &cgroup))
    })
}

/// Anyone can call a process `kubelet`, and its flags would decide what is probed.
fn outside_pods(host: &Host, pid: u32) -> Option<Process> {
    let cgroups = cgroup::of_task(host, pid).ok()?;
    let status = host.read(format!("/proc/{pid}/status")).unwrap_or_default();
    let user = status.lines().find_map(|line| line.strip_prefix("Uid:"));
    let is_roots = user.is_none_or(|ids| ids.split_whitespace().next() == Some("0"));
    if !is_roots || !cgroups.iter().all(|path| cgroup::is_nodes_own(path)) {
        return None;
    }
    let in_a_unit = cgroups.iter().find(|path| path.contains(".service"));
    read(host, pid, in_a_unit.or(cgroups.first())?)
}

fn read(host: &Host, pid: u32, cgroup: &str) -> Option<Process> {
    let line = host.read(format!("/proc/{pid}/cmdline")).ok()?;
    // k3s overwrites its command line with one string, to hide its token.
    let title = line.trim_end_matches('\0');
    let separator = if title.contains('\0') { '\0' } else { ' ' };
    let words: Vec<_> = title.split(separator).map(str::to_owned).collect();
    let is_k3s = match (Path::new(&words[0]).file_name()?.to_str()?, words.get(1)) {
        ("kubelet", _) if !words.iter().any(|word| word == "--version") => false,
        ("k3s", Some(role)) if role == "agent" || role == "server" => true,
        _ => return None,
    };
    let unit = cgroup.rsplit('/').find(|part| part.ends_with(".service"));
    Some(Process {
        is_k3s,
        words,
        unit: unit.map(str::to_owned),
    })
}
