//! Looks at the node for what a log line cannot say: whose task or device it is about.

use std::{path::PathBuf, sync::mpsc, thread, time::Duration};

use super::{
    ID_PREFIX,
    reasons::{IO_ERROR, NVME_FAILED, PROCESS_CRASHED, READ_ONLY, TASK_HUNG, XFS_SHUT_DOWN},
    tasks::ProcessStat,
};
use crate::{
    host::{
        self, Host, cgroup,
        kubelet::Kubelet,
        mounts::{Mount, mounts_of},
    },
    model::{
        finding::{Match, Subject, Verdict},
        recheck::{Claim, OpenQuestion, Ownership, Recheck},
        record::Arrival,
    },
};

/// The tasks without which no pod starts or stops. `runc` and the shims are not among them,
/// since each works for one pod and can hang on that pod's volume.
const DAEMONS: [&str; 9] = [
    "kubelet",
    "containerd",
    "crio",
    "dockerd",
    "docker",
    "cri-dockerd",
    "k3s",
    "k3s-server",
    "k3s-agent",
];
/// How long the first finding about a device waits to learn the node's folders.
const DISCOVERY_WAIT: Duration = Duration::from_secs(2);
/// How far the log's clock may be behind the one that times a task's start.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

pub struct OwnershipCheck {
    host: Host,
    /// Absent until they are found.
    own_dirs: Option<Vec<PathBuf>>,
    /// Finding the folders reads the node's disks, which may hang, so a thread does it.
    discovered: mpsc::Receiver<Vec<PathBuf>>,
    timeout: Duration,
    /// One reading of the mount table serves the whole backlog.
    own_mounts: Option<Result<Vec<Mount>, String>>,
}

impl OwnershipCheck {
    pub fn new(host: Host) -> Self {
        let (sender, discovered) = mpsc::channel();
        let node = host.clone();
        if let Err(error) = thread::Builder::new().spawn(move || sender.send(own_dirs(&node))) {
            tracing::warn!("cannot look for the kubelet's and the runtime's folders: {error}");
        }
        Self {
            host,
            own_dirs: None,
            discovered,
            timeout: DISCOVERY_WAIT,
            own_mounts: None,
        }
    }

    /// Adds to a built-in rule's finding what `/proc` and `/sys` prove. Others are left alone.
    pub fn examine(&mut self, found: &mut Match) {
        let Match { finding, position } = found;
        let (subject, arrival) = (&mut finding.subject, position.arrival);
        if finding.verdict != Verdict::Raised {
            return;
        }
        let device = || subject.device.clone();
        let claim = match finding.rule.strip_prefix(ID_PREFIX) {
            Some(TASK_HUNG | PROCESS_CRASHED) => self.examine_task(subject, arrival),
            Some(READ_ONLY | XFS_SHUT_DOWN) => device().map(|device| Claim::Filesystem { device }),
            Some(IO_ERROR | NVME_FAILED) => device().map(|device| Claim::Disk { device }),
            _ => None,
        };
        let Some(claim) = claim else { return };
        let ownership = match &claim {
            Claim::Task { .. } => judge(&self.host, &claim),
            Claim::Filesystem { device } | Claim::Disk { device } => {
                self.judge_device(&claim, device, arrival)
            }
        };
        match ownership {
            Ok(Ownership::Nodes(recheck)) => (subject.unproven, subject.recheck) = (false, recheck),
            Ok(Ownership::Other) => {}
            Err(cause) => subject.open_question = Some(Box::new(OpenQuestion { claim, cause })),
        }
    }

    /// Names the task's container, and returns a claim if the task may be one of the daemons.
    fn examine_task(&self, subject: &mut Subject, arrival: Arrival) -> Option<Claim> {
        let (pid, name) = (subject.pid?, subject.process.clone()?);
        let started_by = match arrival {
            Arrival::Live => u64::MAX,
            Arrival::Backlog { age } => {
                let logged = host::time_since_boot().saturating_sub(age) + CLOCK_SLACK;
                logged.as_millis().try_into().ok()?
            }
        };
        if let Ok(Some((_, cgroups))) = same_task(&self.host, pid, &name, started_by) {
            subject.container = cgroups.iter().find_map(|path| cgroup::container(path));
        }
        (subject.unproven && DAEMONS.contains(&name.as_str())).then_some(Claim::Task {
            pid,
            name,
            started_by,
        })
    }

    fn judge_device(
        &mut self,
        claim: &Claim,
        device: &str,
        arrival: Arrival,
    ) -> Result<Ownership, String> {
        if let Ok(dirs) = self.discovered.recv_timeout(self.timeout) {
            (self.own_dirs, self.own_mounts) = (Some(dirs), None);
        }
        self.timeout = Duration::ZERO;
        if arrival == Arrival::Live {
            self.own_mounts = None;
        }
        let root = [PathBuf::from("/")];
        let dirs = self.own_dirs.as_deref().unwrap_or(&root);
        let mounts = (self.own_mounts).get_or_insert_with(|| own_mounts(&self.host, dirs));
        match owner_of(
            &self.host,
            claim,
            device,
            mounts.as_ref().map_err(String::clone)?,
        ) {
            Ownership::Other if self.own_dirs.is_none() => {
                Err("the kubelet's and the runtime's folders are not known yet".to_owned())
            }
            ownership => Ok(ownership),
        }
    }
}

/// Judges a claim from the start. It can hang on a dead mount.
pub fn judge(host: &Host, claim: &Claim) -> Result<Ownership, String> {
    match claim {
        Claim::Task {
            pid,
            name,
            started_by,
        } => Ok(match same_task(host, *pid, name, *started_by)? {
            Some((task, cgroups))
                if task.blocked
                    && !cgroups.is_empty()
                    && cgroups.iter().all(|path| cgroup::is_nodes_own(path)) =>
            {
                let (pid, start_time) = (*pid, task.start_time);
                Ownership::Nodes(Some(Recheck::TaskBlocked { pid, start_time }))
            }
            _ => Ownership::Other,
        }),
        Claim::Filesystem { device } | Claim::Disk { device } => {
            let mounts = own_mounts(host, &own_dirs(host))?;
            Ok(owner_of(host, claim, device, &mounts))
        }
    }
}

/// The task that a line was about, with its cgroups, unless it has gone.
fn same_task(
    host: &Host,
    pid: u32,
    name: &str,
    started_by: u64,
) -> Result<Option<(ProcessStat, Vec<String>)>, String> {
    let cannot_read = |error| format!("cannot read /proc/{pid}: {error}");
    // Read before the task, whose name and age then vouch for them too.
    let cgroups = cgroup::of_task(host, pid);
    let task = ProcessStat::read(host, pid).map_err(cannot_read)?;
    let is_same = |task: &ProcessStat| {
        task.name == name && task.started() <= Duration::from_millis(started_by)
    };
    let with_cgroups = |task| Ok((task, cgroups.map_err(cannot_read)?));
    task.filter(is_same).map(with_cgroups).transpose()
}

fn own_mounts(host: &Host, dirs: &[PathBuf]) -> Result<Vec<Mount>, String> {
    mounts_of(host, dirs).map_err(|error| format!("cannot read /proc/1/mountinfo: {error}"))
}

fn owner_of(host: &Host, claim: &Claim, device: &str, mounts: &[Mount]) -> Ownership {
    let proof = |mount: &Mount| {
        if matches!(claim, Claim::Disk { .. }) {
            return (mount.stack(host).iter().any(|lower| lower == device)).then_some(None);
        }
        (mount.device(host)? == device).then(|| {
            Some(Recheck::Mounted {
                mount_id: mount.id,
                device: mount.number.clone(),
            })
        })
    };
    (mounts.iter().find_map(proof)).map_or(Ownership::Other, Ownership::Nodes)
}

/// The root, kubelet and runtime folders, and where those that are symlinks lead.
fn own_dirs(host: &Host) -> Vec<PathBuf> {
    let dirs = Kubelet::discover(host).own_dirs();
    dirs.iter().map(|dir| host.real_path(dir)).collect()
}
