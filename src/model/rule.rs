//! What a finding means: its reason, how it counts and which condition it raises.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc, time::Duration};

/// The event source of every rule that names no other.
pub const COMPONENT: &str = "nodevigil";

/// With a reason, these make the ID of a built-in kernel rule and of a check's rule.
pub const KERNEL_ID: &str = "builtin:";
pub const CHECK_ID: &str = "check/";

/// Names a rule across reloads and restarts. Saved state and event names rest on it.
pub type RuleId = Arc<str>;

#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "each is a setting of its own"
)]
pub struct Rule {
    pub id: RuleId,
    /// For a user's log rule: tells it from its twins, whose IDs differ only in their position.
    pub pattern_hash: Option<u64>,
    /// The log, check or plugin that feeds it, as `nodevigil_detector_up` and `disable` name it.
    pub detector: Arc<str>,
    pub reason: String,
    /// The `source.component` of its events.
    pub component: String,
    /// The condition type that it raises. Without one it gives events only.
    pub condition: Option<String>,
    pub counting: Counting,
    /// For a log rule: raise only once this many matches fall within a span.
    pub repeats: Option<Repeats>,
    /// For a polled rule: how many failed results in a row raise it.
    pub failures: u32,
    /// Whether the first of those gives an event already.
    pub warns_early: bool,
    /// Clear the condition after this long with no further match.
    pub clear_after: Option<Duration>,
    pub clear_on_reboot: bool,
    pub initial: Initial,
    /// The condition's reason while this rule cannot look, in place of the usual one.
    pub unknown_reason: Option<String>,
    /// Whether a True condition that another program left on the Node in this boot is taken over.
    pub inherits: bool,
    /// Whether it shows in `problem_counter` and `problem_gauge`.
    pub in_metrics: bool,
    /// Whether a pod may be behind each of its findings.
    pub is_pods_doing: bool,
    /// Set if it finds nothing itself, and counts the incidents of its reason by `repeats`.
    pub promotion: Option<Promotion>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Promotion {
    pub includes_workloads: bool,
}

impl Rule {
    /// A rule that gives one event for each incident, and no condition.
    pub fn new(id: &str, detector: &str, reason: &str) -> Self {
        Self {
            id: id.into(),
            pattern_hash: None,
            detector: detector.into(),
            reason: reason.to_owned(),
            component: COMPONENT.to_owned(),
            condition: None,
            counting: Counting::PerIncident,
            repeats: None,
            failures: 1,
            warns_early: false,
            clear_after: None,
            clear_on_reboot: true,
            initial: Initial::Pending,
            unknown_reason: None,
            inherits: false,
            in_metrics: true,
            is_pods_doing: false,
            promotion: None,
        }
    }

    /// The kernel's log and a check can find one fault: the ID that the other's rule would have.
    pub fn counterpart_id(&self) -> Option<String> {
        let mut pairs = [(KERNEL_ID, CHECK_ID), (CHECK_ID, KERNEL_ID)].into_iter();
        pairs.find_map(|(own, other)| Some([other, self.id.strip_prefix(own)?].concat()))
    }
}

/// What to tell someone who has named a condition in place of a reason. Nothing if `name` is no such condition.
pub fn advice_on_condition<'a>(
    name: &str,
    rules: impl IntoIterator<Item = &'a Rule>,
) -> Option<String> {
    let raisers = (rules.into_iter()).filter(|rule| rule.condition.as_deref() == Some(name));
    let reasons = Vec::from_iter(raisers.map(|rule| &*rule.reason).collect::<BTreeSet<_>>());
    (!reasons.is_empty()).then(|| {
        format!(
            "{name} is a condition; name the reasons that raise it: {}",
            reasons.join(", ")
        )
    })
}

/// Which findings give an event and add to `problem_counter`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counting {
    /// In a log, lines of one reason and subject are one incident until five quiet minutes.
    /// For a polled rule, a subject's run of failures is one incident.
    PerIncident,
    /// Every match, and every polled result that is raised or unknown.
    EachMatch,
    /// Each change of the condition's status or reason, with an event that describes the change.
    /// The first message stays, unless a new one counts as a change too.
    OnChange { message_too: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Repeats {
    pub count: u32,
    pub within: Duration,
}

/// What a rule says before its first result, if nothing was saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Initial {
    /// Unknown, until its log's backlog is read or it has been polled.
    Pending,
    Healthy,
    /// Nothing: its condition stays off the Node until the rule has a finding.
    Absent,
}

/// How a condition reads while nothing is wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConditionSpec {
    pub kind: Cow<'static, str>,
    pub healthy_reason: Cow<'static, str>,
    pub healthy_message: Cow<'static, str>,
}

impl ConditionSpec {
    pub const fn fixed(kind: &'static str, reason: &'static str, message: &'static str) -> Self {
        Self {
            kind: Cow::Borrowed(kind),
            healthy_reason: Cow::Borrowed(reason),
            healthy_message: Cow::Borrowed(message),
        }
    }
}
