//! Puts a gate's state into words.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    decision::{Milestone, Phase},
    waits::Waits,
};
use crate::model::{
    event::Notice,
    gate::{Gate, Mode, Truth},
    node::NodeCondition,
    node::{Taint, annotation},
    time::show_duration,
};

const CONTESTED: &str = "another controller keeps undoing its changes";

/// Serializes as `/gates` shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GateView {
    pub name: String,
    pub taint: String,
    pub mode: String,
    pub dry_run: bool,
    /// Absent while the Node is not known.
    pub open: Option<bool>,
    pub timed_out: bool,
    pub wait_seconds: f64,
    pub reason: String,
    pub message: String,
    pub requirements: Vec<RequirementView>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RequirementView {
    pub requirement: String,
    pub state: Truth,
    pub why: String,
    /// Absent if this run of the agent has not seen the gate closed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_seconds: Option<f64>,
    #[serde(skip)]
    pub since: Option<Timestamp>,
}

impl RequirementView {
    pub(super) fn of_rule(name: &str, state: Truth, why: &str) -> Self {
        Self {
            requirement: format!("NodeReadinessRule {name}"),
            state,
            why: why.to_owned(),
            wait_seconds: None,
            since: None,
        }
    }
}

impl GateView {
    pub fn is_out_of_slots(&self) -> bool {
        self.reason == reason(Phase::NoSlot)
    }
}

pub fn reason(phase: Phase) -> &'static str {
    match phase {
        Phase::Open => "Open",
        Phase::Failing => "Failing",
        Phase::NoSlot => "NoSlot",
        Phase::Waiting => "Waiting",
        Phase::Stabilizing => "Stabilizing",
        Phase::TimedOut => "TimedOut",
        Phase::Overridden => "Overridden",
        Phase::Contested => "Contested",
    }
}

/// Whether one of the agent's conditions on a Node is a gate's. A rule may have a type like a gate's,
/// such as `GatewayClosed`, so the reason counts too.
pub fn is_gate_condition(condition: &NodeCondition) -> bool {
    use Phase::{Contested, Failing, NoSlot, Open, Overridden, Stabilizing, TimedOut, Waiting};
    let name = (condition.kind.strip_prefix("Gate")).and_then(|rest| rest.strip_suffix("Closed"));
    let reasons = [
        Open,
        Failing,
        NoSlot,
        Waiting,
        Stabilizing,
        TimedOut,
        Overridden,
        Contested,
    ]
    .map(reason);
    name.is_some_and(|name| name.starts_with(|first: char| !first.is_ascii_lowercase()))
        && (condition.reason.is_empty() || reasons.contains(&&*condition.reason))
}

/// Each requirement that does not hold, and why.
fn outstanding(requirements: &[RequirementView]) -> Option<String> {
    let open = requirements.iter().filter(|view| view.state != Truth::Met);
    let parts: Vec<_> = open
        .map(|view| format!("{} ({})", view.requirement, view.why))
        .collect();
    (!parts.is_empty()).then(|| format!("waiting for {}", parts.join(", ")))
}

fn or_all_met(outstanding: Option<String>) -> String {
    outstanding.unwrap_or_else(|| "all requirements are met".to_owned())
}

/// The message of a gate's condition. It holds no running clock, since each change is a write.
pub fn message(
    gate: &Gate,
    phase: Phase,
    tainted: bool,
    requirements: &[RequirementView],
) -> String {
    let state = if tainted { "closed" } else { "open" };
    let outstanding = outstanding(requirements);
    let lead = match (phase, gate.mode) {
        // An open startup gate waits for nothing, so its pods' later troubles cost no writes.
        (Phase::Open, Mode::Startup { .. }) => {
            let has = if gate.dry_run { "would have" } else { "has" };
            return labelled(gate, format!("the Node {has} no taint {}", gate.taint));
        }
        (Phase::Open | Phase::Waiting, _) => return labelled(gate, or_all_met(outstanding)),
        (Phase::Failing, _) => format!("about to add the taint {}", gate.taint),
        (Phase::Contested, _) => format!("{state} for now, since {CONTESTED}"),
        (Phase::NoSlot, _) if tainted => format!("removing the taint, since {}", no_slot(gate)),
        (Phase::NoSlot, _) => format!("not tainted, since {}", no_slot(gate)),
        (Phase::Stabilizing, _) if gate.stable_for.is_zero() => {
            format!("removing the taint {}", gate.taint)
        }
        (Phase::Stabilizing, _) => {
            format!("opens once stable for {}", show_duration(gate.stable_for))
        }
        (Phase::TimedOut, _) => format!("{state} after the timeout of {}", timeout(gate)),
        (Phase::Overridden, _) => {
            format!("held {state} by the annotation {}", annotation::OVERRIDE)
        }
    };
    labelled(gate, format!("{lead}: {}", or_all_met(outstanding)))
}

pub fn notice(
    gate: &Gate,
    milestone: Milestone,
    phase: Phase,
    requirements: &[RequirementView],
    waits: Option<&Waits>,
) -> Notice {
    let Gate { name, taint, .. } = gate;
    let mut cause = or_all_met(outstanding(requirements));
    if phase == Phase::Overridden {
        cause = format!("ordered by the annotation {}", annotation::OVERRIDE);
    }
    if let (Milestone::Opened { .. }, Some(times)) = (milestone, waits.and_then(Waits::in_words)) {
        cause = format!("{cause}; {times}");
    }
    let (warning, reason, what) = match milestone {
        Milestone::Opened { waited } => (
            false,
            "GateOpened",
            format!("removed the taint {taint} after {}", show_duration(waited)),
        ),
        Milestone::Closed => (true, "GateClosed", format!("added the taint {taint}")),
        Milestone::Withdrawn => (
            true,
            "GateOutOfSlots",
            format!("took the taint {taint} off again, since {}", no_slot(gate)),
        ),
        Milestone::Contested => (
            true,
            "GateContested",
            format!("slows down, since {CONTESTED} to the taint {taint}"),
        ),
        Milestone::TimedOut => (
            true,
            "GateTimedOut",
            format!("has been closed for {}", timeout(gate)),
        ),
        Milestone::OutOfSlots => (
            true,
            "GateOutOfSlots",
            format!("cannot add the taint {taint}, since {}", no_slot(gate)),
        ),
    };
    Notice {
        warning,
        reason,
        message: labelled(gate, format!("gate {name} {what}: {cause}")),
    }
}

pub fn retired(taint: &Taint) -> Notice {
    Notice {
        warning: false,
        reason: "GateOpened",
        message: format!(
            "removed the taint {taint}, which was added by a gate that no longer acts on this node"
        ),
    }
}

fn labelled(gate: &Gate, text: String) -> String {
    if gate.dry_run {
        format!("dry run: {text}")
    } else {
        text
    }
}

fn timeout(gate: &Gate) -> String {
    show_duration(
        gate.timeout
            .map(|timeout| timeout.after)
            .unwrap_or_default(),
    )
}

fn no_slot(gate: &Gate) -> String {
    let cap = gate.cap().map(|(max_nodes, _)| max_nodes.to_string());
    format!("no slot is free (maxNodes: {})", cap.unwrap_or_default())
}
