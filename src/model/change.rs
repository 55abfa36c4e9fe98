//! What the ledger of problems tells of each step. Events, metrics, the history and the commands consume it.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    event::{Blame, Event, Incident},
    finding::Attribution,
    record::LogPosition,
    rule::{Rule, RuleId},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Opened(Problem),
    /// An active problem was found again.
    Repeated(Problem),
    Ended(Problem, EndCause),
    /// An event is due. Old backlog opens a problem with no report, and an OOM kill is a report
    /// with no problem that lasts.
    Reported(Box<Report>),
}

impl Change {
    pub fn into_incident(self) -> Option<Incident> {
        match self {
            Self::Reported(report) if !report.is_silenced => report.incident,
            _ => None,
        }
    }
}

/// One rule's problem with one subject.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub rule: RuleId,
    pub subject: String,
    pub message: String,
    /// When it began or ended, if that was not just now.
    pub time: Option<Timestamp>,
    /// The record that raised it.
    pub position: Option<LogPosition>,
    /// Whether it may raise its rule's condition.
    pub is_proven: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndCause {
    /// A poll, a re-check or a recovery line showed that it is over.
    Recovered,
    /// Its rule's `clearAfter` has passed.
    Expired,
    ClearedByOperator,
    /// The Node shows its condition as False since after its line.
    ClearedOnNode,
    RuleRemoved,
    /// Its log now has another source.
    SourceChanged,
    /// It was taken over from the Node, and its rule has now found a subject. Or its review begins anew.
    Superseded,
    /// Its silence is over, and it is opened anew.
    Unsilenced,
    /// Its rule has too many subjects.
    Evicted,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub event: Event,
    pub blame: Blame,
    /// Absent for an event that tells of no problem, such as a recovery or a gate's.
    pub incident: Option<Incident>,
    /// Whether the incident adds to `problem_counter`.
    pub in_metrics: bool,
    /// Then it reaches the history and its own counter, and nothing else.
    pub is_silenced: bool,
    /// Absent for a notice.
    pub cause: Option<Cause>,
}

/// The finding behind a report.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub rule: Arc<Rule>,
    pub subject: String,
    pub attribution: Attribution,
    /// Unset for a plugin that could not tell, which node-problem-detector counts all the same.
    pub is_fault: bool,
    pub position: Option<LogPosition>,
    /// For what is over once it is known: when it began and ended.
    pub span: Option<(Timestamp, Timestamp)>,
    /// For what no log's lines tell.
    pub evidence: Vec<String>,
}
