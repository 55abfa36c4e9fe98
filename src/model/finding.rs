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
    /// What happened. If the subject is in a pod, its name is appended as " in container ...".
    pub message: String,
    /// Figures and causes, which follow the message and the pod's name after a colon.
    pub detail: Option<String>,
    pub subject: Subject,
}

impl Finding {
    /// A finding about the node as a whole.
    pub fn new(rule: &RuleId, verdict: Verdict, message: impl Into<String>) -> Self {
        Self {
            rule: rule.clone(),
            verdict,
            message: message.into(),
            detail: None,
            subject: Subject::default(),
        }
    }

    /// What is left of it if a pod or a user may have made it up: an event, and no recovery.
    pub fn untrusted(mut self) -> Option<Self> {
        self.subject.unproven = true;
        (self.verdict == Verdict::Raised).then_some(self)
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
    /// Set while nothing proves that the task or device is the node's own. Such a finding gives
    /// an event and no condition, so that a pod cannot get its node drained.
    pub unproven: bool,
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

/// A finding, with the log record that gave it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Match {
    pub finding: Finding,
    pub position: LogPosition,
}
