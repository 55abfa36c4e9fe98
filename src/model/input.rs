//! What the edges tell the task that owns the state.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, mpsc},
    time::Duration,
};

use super::{
    event::Notice,
    excerpt::Excerpt,
    finding::{Finding, Match},
    gate::{Answer, Target},
    last_boot::LastBoot,
    node::{CsiDriver, Node},
    plan::Plan,
    pod::PodInput,
    readiness_rule::RuleObject,
    recheck::Ownership,
    record::Cursor,
    rule::RuleId,
    slot::{Slot, SlotRequest},
};

/// The bounded queue into the state. A full one holds the sender back.
pub type Inputs = tokio::sync::mpsc::Sender<Input>;

#[derive(Debug)]
pub enum Input {
    Log(LogBatch),
    /// A log could not be opened or read. Its next batch says that it can again.
    LogFailed {
        log: Arc<str>,
        reader: u64,
        error: String,
    },
    Polled(Poll),
    /// A re-check found that the problem which `rule` holds under `key` is over.
    Recovered {
        rule: RuleId,
        key: String,
    },
    /// The answer to the open question that `rule` has under `key`.
    Judged {
        rule: RuleId,
        key: String,
        ownership: Ownership,
    },
    Pods(PodInput),
    /// A probe's answer to a gate's `file` or `http` requirement.
    Answered {
        gate: String,
        target: Target,
        answer: Answer,
    },
    /// The own Node, or that there is none.
    Node(Option<Arc<Node>>),
    /// The Node's watch is down, so the last one seen may be stale.
    NodeLost,
    /// The drivers of the own CSINode, or nothing while its watch is down.
    CsiDrivers(Option<Vec<CsiDriver>>),
    /// All NodeReadinessRules, or nothing while their watch is down.
    ReadinessRules(Option<Vec<RuleObject>>),
    Slot {
        gate: String,
        request: SlotRequest,
        slot: Slot,
    },
    /// A taint could not be written while its slot's grant was fresh.
    GrantExpired,
    /// The API server has taken an event, or has refused it for good.
    EventSettled {
        id: u64,
        delivered: bool,
    },
    Notice(Notice),
    /// Comes once, at the first start in a boot.
    LastBoot(Box<LastBoot>),
    /// A new plan, or why the changed config gave none.
    Reloaded(Result<Arc<Plan>, String>),
    /// The agent is stopping: hold nothing back any longer.
    Stopping,
    /// The Node writer has nothing left to write before the agent stops.
    Flushed,
    /// A deadline has passed.
    Tick,
}

/// What the state asks of a log's reader.
#[derive(Debug, Default)]
pub struct Assignment {
    /// Counts the log's changes of source, so that what the last source's reader still sends is dropped.
    pub reader: u64,
    pub cursor: Option<Cursor>,
    pub review: Review,
}

/// The rules that have yet to see what lies before the cursor.
#[derive(Clone, Debug, Default)]
pub struct Review {
    pub id: u64,
    pub rules: BTreeSet<RuleId>,
}

/// What a reader found since its last batch.
#[derive(Debug, Default)]
pub struct LogBatch {
    pub log: Arc<str>,
    pub matches: Vec<Match>,
    /// The lines around these matches, and those that have followed the last ones.
    pub excerpt: Option<Arc<Excerpt>>,
    /// The last record that is accounted for in this batch or an earlier one.
    pub cursor: Option<Cursor>,
    /// Records that the log dropped before they could be read, or that were damaged.
    pub lost: u64,
    /// Lines that were too long and were cut.
    pub cut: u64,
    /// Lines that did not fit the log's format.
    pub dropped: u64,
    /// Set while no line fits that format: why not.
    pub misfit: Option<&'static str>,
    /// Whether the backlog has been read to its end.
    pub caught_up: bool,
    /// [`Assignment::reader`].
    pub reader: u64,
    /// The [`Review`] that it is part of. Then only `matches` and `caught_up` count.
    pub review: Option<u64>,
    /// The reader waits until this is dropped.
    #[expect(dead_code, reason = "it is only ever dropped")]
    pub receipt: Option<mpsc::Sender<()>>,
}

/// One run of a check or a plugin.
#[derive(Debug, Default)]
pub struct Poll {
    /// For each rule that they name they are the whole truth: a subject that was raised before and
    /// is left out has recovered.
    pub findings: Vec<Finding>,
    pub took: Duration,
    /// Whether the check does not apply only because it found no kubelet.
    pub lacks_kubelet: bool,
    /// The marks of this boot that it has set, or taken back.
    pub marks: BTreeMap<String, bool>,
    pub timing: Timing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Timing {
    #[default]
    Scheduled,
    /// Before its interval was over. It can be the first of a rule's `failures`, but no later one.
    Early,
}
