//! What rules and probes report.

use serde::{Deserialize, Serialize};

use super::{
    recheck::{OpenQuestion, Recheck},
    record::LogPosition,
    rule::RuleId,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub rule: RuleId,
    pub verdict: Verdict,
    pub attribution: Attribution,
    /// What happened. If the subject is in a pod, its name is appended as " in container ...".
    pub message: String,
    /// Figures and causes, which follow the message and the pod's name after a colon.
    pub detail: Option<String>,
    pub subject: Subject,
    /// Who has the most of what runs short, the largest first. They may be of several tenants, so
    /// such a finding has no pod as its subject.
    pub holders: Vec<Holder>,
    /// With [`Verdict::Ok`]: it raises nothing, but does not end the subject's active problem either.
    pub keeps_problem: bool,
}

impl Finding {
    /// A finding with no subject.
    pub fn new(
        rule: &RuleId,
        verdict: Verdict,
        attribution: Attribution,
        message: impl Into<String>,
    ) -> Self {
        Self {
            attribution,
            rule: rule.clone(),
            verdict,
            message: message.into(),
            detail: None,
            subject: Subject::default(),
            holders: Vec::new(),
            keeps_problem: false,
        }
    }

    /// Sets its subject's key.
    pub fn about(mut self, key: impl Into<String>) -> Self {
        self.subject.key = key.into();
        self
    }

    pub fn about_device(mut self, name: &str) -> Self {
        self.subject.device = Some(name.to_owned());
        self.about(name)
    }

    pub fn event_only(mut self) -> Self {
        self.attribution.needs = Needs::EventOnly;
        self
    }

    /// Whether it may raise a condition. Otherwise it gives an event only.
    pub fn can_raise(&self) -> bool {
        self.attribution.needs == Needs::Nothing
    }

    /// What is left of it if a pod or a user may have made it up: an event, and no recovery.
    pub fn untrusted(mut self) -> Option<Self> {
        self.attribution = Attribution::UNVERIFIED;
        (self.verdict == Verdict::Raised).then_some(self)
    }
}

/// Whose fault a finding is, and what it lacks to raise a condition. A pod must not be able to
/// get its node tainted, so every rule states both, and there is no default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attribution {
    pub origin: Origin,
    pub needs: Needs,
}

impl Attribution {
    pub const NODE: Self = Self::new(Origin::Node, Needs::Nothing);
    /// The node's own kernel or hardware, with a fault that it outlives.
    pub const NODE_EVENT: Self = Self::new(Origin::Node, Needs::EventOnly);
    pub const WORKLOAD: Self = Self::new(Origin::Workload, Needs::EventOnly);
    /// A pod or a user may have caused it, and nothing can show otherwise.
    pub const UNVERIFIED: Self = Self::new(Origin::Unknown, Needs::EventOnly);
    pub const SHARED_SERVICE: Self = Self::new(Origin::SharedService, Needs::EventOnly);
    /// An operator's own rule or plugin, which raises its condition because the config says so.
    pub const BY_CONFIG: Self = Self::new(Origin::Unknown, Needs::Nothing);
    pub const IF_OWN_TASK: Self = Self::new(Origin::Unknown, Needs::OwnTask);
    pub const IF_OWN_FILESYSTEM: Self = Self::new(Origin::Unknown, Needs::OwnFilesystem);
    pub const IF_OWN_DISK: Self = Self::new(Origin::Unknown, Needs::OwnDisk);

    /// A controller is the node's whoever uses it, but only below its own filesystems does it stop the node.
    pub const HARDWARE_IF_OWN_DISK: Self = Self::new(Origin::Node, Needs::OwnDisk);

    pub const fn new(origin: Origin, needs: Needs) -> Self {
        Self { origin, needs }
    }

    pub fn may_be_a_pods_doing(self) -> bool {
        match self.origin {
            Origin::Node | Origin::SharedService => false,
            Origin::Workload => true,
            Origin::Unknown => self.needs != Needs::Nothing,
        }
    }

    /// Whether no proof can show that it is not.
    pub fn may_always_be_a_pods_doing(self) -> bool {
        self.may_be_a_pods_doing() && self.needs == Needs::EventOnly
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Node,
    Workload,
    /// One that the operator has named, such as a DNS server.
    SharedService,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    Nothing,
    /// The task is one of the node's daemons, and is still blocked.
    OwnTask,
    /// The device holds the root, the kubelet's or the runtime's filesystem.
    OwnFilesystem,
    /// The device lies below one of those.
    OwnDisk,
    EventOnly,
}

impl Needs {
    /// Whether a look at the node can supply it.
    pub fn is_proof(self) -> bool {
        matches!(self, Self::OwnTask | Self::OwnFilesystem | Self::OwnDisk)
    }

    pub fn why_no_condition(self) -> &'static str {
        match self {
            Self::Nothing => "no condition, since too few of its failures were the node's own",
            Self::OwnTask => "no condition, since the task is not a blocked daemon of the node",
            Self::OwnFilesystem => "no condition, since the filesystem is not the node's own",
            Self::OwnDisk => "no condition, since the disk is not the node's own",
            Self::EventOnly => "no condition, since it is no proven fault of the node",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Raised,
    /// From a log: the subject has recovered, or every subject has if the key is empty.
    Ok,
    /// Could not look.
    Unknown,
    /// Not on this host.
    NotApplicable,
}

/// Whom a finding is about.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subject {
    /// Tells one incident from another of the same reason: a device, a PID, a file.
    pub key: String,
    pub process: Option<String>,
    pub pid: Option<u32>,
    pub device: Option<String>,
    pub container: Option<ContainerRef>,

    /// How to learn that the problem is over.
    pub recheck: Option<Recheck>,
    /// Set if what could prove it was unreadable. Its condition is Unknown until that can be read.
    pub open_question: Option<Box<OpenQuestion>>,
}

/// A pod and container, as a cgroup path names them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerRef {
    pub pod_uid: String,
    pub container_id: Option<String>,
}

/// A pod, or the node's processes of one name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub pod_uid: Option<String>,
    /// The name and ID of its process that holds the most.
    pub process: (String, u32),
    pub amount: u64,
}

/// A finding, with the log record that gave it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Match {
    pub finding: Finding,
    pub position: LogPosition,
}
