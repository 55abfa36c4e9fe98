//! What the rules on one condition add up to.

use std::fmt::Write;

use jiff::Timestamp;

use super::{
    ledger::Ledger,
    rule_state::{RuleState, SourceHealth},
};
use crate::model::{condition::Status, rule::ConditionSpec};

pub const NOT_CHECKED: &str = "NotCheckedYet";
const COULD_NOT_CHECK: &str = "CouldNotCheck";

#[derive(Debug, PartialEq, Eq)]
pub enum Reading<'a> {
    Known {
        status: Status,
        reason: &'a str,
        message: &'a str,
        since: Option<Timestamp>,
    },
    Pending,
    NotApplicable,
}

/// True if any rule has a problem, showing the one raised last; else Unknown if any cannot look.
pub fn read<'a>(
    spec: &'a ConditionSpec,
    rules: impl Iterator<Item = &'a RuleState> + Clone,
    ledger: &'a Ledger,
) -> Reading<'a> {
    let problems = rules.clone().flat_map(|state| {
        let shown = ledger
            .of(&state.rule.id)
            .iter()
            .filter(|problem| state.shows(problem));
        shown.map(move |problem| (state, problem))
    });
    if let Some((state, problem)) = problems.max_by_key(|(_, problem)| problem.order) {
        return Reading::Known {
            status: Status::True,
            reason: &state.rule.reason,
            message: &problem.message,
            since: Some(problem.raised),
        };
    }
    for state in rules.clone() {
        let cause = match &state.health {
            SourceHealth::Failed(cause) => Some(cause),
            _ => state.unjudged.last().map(|open| &open.question.cause),
        };
        if let Some(message) = cause {
            let reason = state
                .rule
                .unknown_reason
                .as_deref()
                .unwrap_or(COULD_NOT_CHECK);
            return Reading::Known {
                status: Status::Unknown,
                reason,
                message,
                since: None,
            };
        }
    }
    let healths: Vec<_> = rules.clone().map(|state| &state.health).collect();
    if healths.contains(&&SourceHealth::Pending) || rules.into_iter().any(|it| it.is_under_review) {
        Reading::Pending
    } else if healths.contains(&&SourceHealth::Working) {
        let (reason, message) = (&spec.healthy_reason, &spec.healthy_message);
        Reading::Known {
            status: Status::False,
            reason,
            message,
            since: None,
        }
    } else {
        Reading::NotApplicable
    }
}

/// The event of a rule that counts changes, in the words that node-problem-detector's users parse.
pub fn describe_change(kind: &str, status: Status, reason: &str, message: &str) -> String {
    let mut text = format!("Node condition {kind} is now: {status}, reason: {reason}, message: \"");
    for character in message.chars() {
        let _ = match character {
            '"' | '\\' | '\n' | '\t' | '\r' => write!(text, "{}", character.escape_default()),
            _ if character.is_ascii_control() => write!(text, "\\x{:02x}", u32::from(character)),
            _ if character.is_control() => write!(text, "\\u{:04x}", u32::from(character)),
            _ => text.write_char(character),
        };
    }
    text + "\""
}
