//! Looks at the node for what a log line cannot say: whose task or device it is about.

use std::{
    io,
    path::PathBuf,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use crate::{
    host::{
        self, Host, cgroup,
        facts::NodeFacts,
        mounts::{Mount, each_mount, mounts_of},
        processes::{self, ProcessStat},
    },
    model::{
        finding::{Attribution, ContainerRef, Finding, Match, Needs, Origin, Subject, Verdict},
        recheck::{Claim, OpenQuestion, Ownership, Recheck},
        record::{Arrival, Record},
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
/// How long a finding about a device waits to learn the node's folders.
const DISCOVERY_WAIT: Duration = Duration::from_secs(2);
/// How far the log's clock may be behind the one that times a task's start.
const CLOCK_SLACK: Duration = Duration::from_secs(1);
const MAX_THREADS: usize = 256;

/// With this driver, a pod that holds one of its devices can log any text at the level `err`.
const NEURON: &str = "/sys/module/neuron";
/// No pod gets a device this soon after the driver is loaded.
const NEURON_RECHECK: Duration = Duration::from_millis(100);

pub struct OwnershipCheck {
    host: Host,
    /// A look at the node's folders that has not ended. It reads the node's disks, which may hang.
    hung_look: Option<mpsc::Receiver<Arc<NodeFacts>>>,
    /// One reading of the mount table serves the whole backlog.
    backlog_mounts: Option<Result<Vec<Mount>, String>>,
    /// With the time of the record for which it was looked up.
    has_neuron: Option<(bool, Duration)>,
}

impl OwnershipCheck {
    pub fn new(host: Host) -> Self {
        Self {
            host,
            hung_look: None,
            backlog_mounts: None,
            has_neuron: None,
        }
    }

    /// Whether a pod may have written the whole record. It cannot add a device's fields to one.
    pub fn may_be_forged(&mut self, record: &Record) -> bool {
        if !record.is_error || !record.fields.is_empty() {
            return false;
        }
        let now = record.position.time;
        self.has_neuron
            .take_if(|(_, seen)| now.abs_diff(*seen) > NEURON_RECHECK);
        (self.has_neuron)
            .get_or_insert_with(|| (self.host.may_have(NEURON), now))
            .0
    }

    /// Looks in `/proc` and `/sys` for the proof that a finding needs, if it needs any.
    pub fn examine(&mut self, Match { finding, position }: &mut Match) {
        let device = || finding.subject.device.clone();
        let claim = match finding.attribution.needs {
            _ if finding.verdict != Verdict::Raised => None,
            Needs::OwnTask => self.examine_task(finding, position.arrival),
            Needs::OwnFilesystem => device().map(|device| Claim::Filesystem { device }),
            Needs::OwnDisk => device().map(|device| Claim::Disk { device }),
            Needs::EventOnly if finding.attribution.origin == Origin::Workload => {
                let subject = &mut finding.subject;
                subject.container = (subject.container.take())
                    .or_else(|| self.container_of(subject, position.arrival));
                None
            }
            Needs::Nothing | Needs::EventOnly => None,
        };
        let Some(claim) = claim else { return };
        let ownership = match &claim {
            Claim::Task { .. } => judge(&self.host, &claim),
            Claim::Filesystem { device } | Claim::Disk { device } => {
                self.judge_device(&claim, device, position.arrival)
            }
        };
        match ownership {
            Ok(Ownership::Nodes(recheck)) => {
                (finding.attribution, finding.subject.recheck) = (Attribution::NODE, recheck);
            }
            Ok(Ownership::Other) => {}
            Err(cause) => {
                finding.subject.open_question = Some(Box::new(OpenQuestion { claim, cause }));
            }
        }
    }

    /// Names the task's container, and returns a claim if the task may be one of the daemons.
    fn examine_task(&self, finding: &mut Finding, arrival: Arrival) -> Option<Claim> {
        let (pid, name) = (finding.subject.pid?, finding.subject.process.clone()?);
        let started_by = started_by(arrival)?;
        if let Ok(Some((_, cgroups))) = same_task(&self.host, pid, &name, started_by) {
            finding.subject.container = cgroups.iter().find_map(|path| cgroup::container(path));
        }
        if finding.subject.container.is_some() {
            finding.attribution.origin = Origin::Workload;
        }
        DAEMONS.contains(&name.as_str()).then_some(Claim::Task {
            pid,
            name,
            started_by,
        })
    }

    /// For a driver's line, which has a process's ID and perhaps the name of one of its threads.
    fn container_of(&self, subject: &Subject, arrival: Arrival) -> Option<ContainerRef> {
        let pid = subject.pid?;
        let own_name = processes::stat(&self.host, pid).ok()??.comm;
        let (_, cgroups) = same_task(&self.host, pid, &own_name, started_by(arrival)?).ok()??;
        // A name with a comma in it is read only up to there.
        let is_named = |name: &str| {
            subject
                .process
                .as_ref()
                .is_none_or(|it| name.starts_with(it))
        };
        let has_named_thread = || {
            let threads = self
                .host
                .list(format!("/proc/{pid}/task"))
                .unwrap_or_default();
            let name = |thread| {
                self.host
                    .read(format!("/proc/{pid}/task/{thread}/comm"))
                    .ok()
            };
            threads
                .iter()
                .take(MAX_THREADS)
                .filter_map(name)
                .any(|it| is_named(&it))
        };
        let container = cgroups.iter().find_map(|path| cgroup::container(path));
        container.filter(|_| is_named(&own_name) || has_named_thread())
    }

    fn judge_device(
        &mut self,
        claim: &Claim,
        device: &str,
        arrival: Arrival,
    ) -> Result<Ownership, String> {
        if arrival != Arrival::Live && self.backlog_mounts.is_none() {
            self.backlog_mounts = self
                .fresh_facts()
                .map(|facts| own_mounts(&self.host, &facts.own_dirs));
        }
        if let Some(mounts) = self
            .backlog_mounts
            .as_ref()
            .filter(|_| arrival != Arrival::Live)
        {
            return Ok(owner_of(
                &self.host,
                claim,
                device,
                mounts.as_ref().map_err(String::clone)?,
            ));
        }
        let host = self.host.clone();
        let judge = |dirs: &[PathBuf]| {
            Ok::<_, String>(owner_of(&host, claim, device, &own_mounts(&host, dirs)?))
        };
        let known = host.last_facts();
        let root = [PathBuf::from("/")];
        let ownership = judge(known.as_ref().map_or(&root, |facts| &facts.own_dirs))?;
        if ownership != Ownership::Other && known.is_some() {
            return Ok(ownership);
        }
        // The kubelet may have started since, with a folder on this device.
        match (self.fresh_facts(), &known) {
            (Some(fresh), None) => judge(&fresh.own_dirs),
            (Some(fresh), Some(known)) if known.own_dirs != fresh.own_dirs => {
                judge(&fresh.own_dirs)
            }
            (None, None) if ownership == Ownership::Other => {
                Err("the kubelet's and the runtime's folders are not known yet".to_owned())
            }
            _ => Ok(ownership),
        }
    }

    /// Waits for one look. While that hangs, later findings do not wait and no second look starts.
    fn fresh_facts(&mut self) -> Option<Arc<NodeFacts>> {
        if (self.hung_look.as_ref())
            .is_some_and(|look| look.try_recv() == Err(mpsc::TryRecvError::Empty))
        {
            return None;
        }
        let ((sender, look), host) = (mpsc::channel(), self.host.clone());
        thread::Builder::new()
            .spawn(move || sender.send(host.facts()))
            .ok()?;
        let facts = look.recv_timeout(DISCOVERY_WAIT);
        self.hung_look = (facts == Err(RecvTimeoutError::Timeout)).then_some(look);
        facts.ok()
    }
}

/// Whether the problem that asked for this re-check has ended. It reads `/proc` only.
pub fn is_over(host: &Host, recheck: &Recheck) -> io::Result<bool> {
    match recheck {
        Recheck::TaskBlocked { pid, start_time } => {
            let task = processes::stat(host, *pid)?;
            Ok(!task.is_some_and(|task| task.state == 'D' && task.starttime == *start_time))
        }
        Recheck::Mounted {
            mount_id,
            other_mount_ids,
            device,
        } => {
            let mut is_mounted = false;
            each_mount(host, |mount| {
                let is_listed = mount.id == *mount_id || other_mount_ids.contains(&mount.id);
                is_mounted |= is_listed && mount.number == *device;
            })?;
            Ok(!is_mounted)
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
                if task.state == 'D'
                    && !cgroups.is_empty()
                    && cgroups.iter().all(|path| cgroup::is_nodes_own(path)) =>
            {
                let (pid, start_time) = (*pid, task.starttime);
                Ownership::Nodes(Some(Recheck::TaskBlocked { pid, start_time }))
            }
            _ => Ownership::Other,
        }),
        Claim::Filesystem { device } | Claim::Disk { device } => {
            let mounts = own_mounts(host, &host.facts().own_dirs)?;
            Ok(owner_of(host, claim, device, &mounts))
        }
    }
}

/// In milliseconds since boot. A task that started later than its line has only reused the PID.
fn started_by(arrival: Arrival) -> Option<u64> {
    match arrival {
        Arrival::Live => Some(u64::MAX),
        Arrival::Backlog { age } => {
            let logged = host::time_since_boot().saturating_sub(age) + CLOCK_SLACK;
            logged.as_millis().try_into().ok()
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
    let task = processes::stat(host, pid).map_err(cannot_read)?;
    let is_same = |task: &ProcessStat| {
        task.comm == name && processes::started(task) <= Duration::from_millis(started_by)
    };
    let with_cgroups = |task| Ok((task, cgroups.map_err(cannot_read)?));
    task.filter(is_same).map(with_cgroups).transpose()
}

fn own_mounts(host: &Host, dirs: &[PathBuf]) -> Result<Vec<Mount>, String> {
    mounts_of(host, dirs).map_err(|error| format!("cannot read /proc/1/mountinfo: {error}"))
}

fn owner_of(host: &Host, claim: &Claim, device: &str, mounts: &[Mount]) -> Ownership {
    if matches!(claim, Claim::Disk { .. }) {
        let is_below = |mount: &Mount| mount.stack(host).iter().any(|lower| lower == device);
        return if mounts.iter().any(is_below) {
            Ownership::Nodes(None)
        } else {
            Ownership::Other
        };
    }
    let mut on_device = mounts
        .iter()
        .filter(|mount| mount.device(host).as_deref() == Some(device));
    on_device.next().map_or(Ownership::Other, |first| {
        Ownership::Nodes(Some(Recheck::Mounted {
            mount_id: first.id,
            other_mount_ids: on_device.map(|mount| mount.id).collect(),
            device: first.number.clone(),
        }))
    })
}
