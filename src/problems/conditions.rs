//! What the rules on one condition add up to.

use std::{borrow::Cow, cmp::Reverse, fmt::Write};

use jiff::Timestamp;

use super::{
    ledger::{ActiveProblem, Ledger},
    rule_state::{RuleState, SourceHealth},
    silences::Silences,
};
use crate::history::Recorder;
use crate::model::{
    condition::{ALSO, Status, without_holders},
    rule::{ConditionSpec, Counting},
    silence::SILENCED,
    text::{MAX_MESSAGE, one_line_of},
};

pub const NOT_CHECKED: &str = "NotCheckedYet";
const COULD_NOT_CHECK: &str = "CouldNotCheck";
/// How many further causes a message tells in words, and in how many bytes each.
const MAX_OTHERS: usize = 3;
const OTHER_BYTES: usize = 160;
const REPEAT_END: &str = " time in 7 days)";

#[derive(Debug, PartialEq, Eq)]
pub enum Reading<'a> {
    Known {
        status: Status,
        reason: &'a str,
        message: Cow<'a, str>,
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
    silences: &Silences,
    recorder: Option<&Recorder>,
) -> Reading<'a> {
    let problems = rules.clone().flat_map(|state| {
        let shown = ledger
            .of(&state.rule.id)
            .iter()
            .filter(|problem| state.shows(problem));
        shown.map(move |problem| (state, problem))
    });
    let mut problems: Vec<_> = problems.collect();
    // Of those that one run has raised, the last shows.
    problems.reverse();
    problems.sort_by_key(|(_, problem)| Reverse(problem.order));
    let (silenced, problems): (Vec<_>, Vec<_>) = (problems.into_iter())
        .partition(|(state, problem)| silences.cover(&state.rule.reason, &problem.message));
    if let Some((state, problem)) = problems.first() {
        let is_npds = |state: &RuleState| matches!(state.rule.counting, Counting::OnChange { .. });
        let nth = recorder.map_or(1, |recorder| recorder.nth(&state.rule.reason));
        let message = if (problems.len() == 1 && nth < 2) || rules.clone().any(is_npds) {
            (&problem.message).into()
        } else {
            name_all(&problems, nth).into()
        };
        return Reading::Known {
            status: Status::True,
            reason: &state.rule.reason,
            message,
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
                message: message.into(),
                since: None,
            };
        }
    }
    let healths: Vec<_> = rules.clone().map(|state| &state.health).collect();
    if healths.contains(&&SourceHealth::Pending) || rules.into_iter().any(|it| it.is_under_review) {
        Reading::Pending
    } else if let Some((_, problem)) = silenced.first() {
        Reading::Known {
            status: Status::False,
            reason: SILENCED,
            message: (&problem.message).into(),
            since: None,
        }
    } else if healths.contains(&&SourceHealth::Working) {
        Reading::Known {
            status: Status::False,
            reason: &spec.healthy_reason,
            message: (&*spec.healthy_message).into(),
            since: None,
        }
    } else {
        Reading::NotApplicable
    }
}

/// The first problem's message, and then the others. Each reason comes before any has a second turn.
fn name_all(problems: &[(&RuleState, &ActiveProblem)], nth: u32) -> String {
    let (mut firsts, mut repeats): (Vec<(&str, &ActiveProblem)>, Vec<_>) = Default::default();
    for &(state, problem) in problems {
        let reason = state.rule.reason.as_str();
        match firsts.iter().find(|(known, _)| *known == reason) {
            None => firsts.push((reason, problem)),
            // The kernel's log and a check can find the same fault.
            Some((_, first)) if first.message == problem.message => {}
            Some((_, first)) if first.key == problem.key && !first.key.is_empty() => {}
            Some(_) => repeats.push((reason, problem)),
        }
    }
    let mut others = firsts.iter().skip(1).chain(&repeats);
    let mut suffix = repeat_suffix(nth);
    for (reason, problem) in others.by_ref().take(MAX_OTHERS) {
        let words = one_line_of(without_holders(&problem.message), OTHER_BYTES);
        let _ = write!(suffix, "{ALSO}{reason}: {words}");
    }
    let mut rest: Vec<_> = others.map(|(reason, _)| *reason).collect();
    if !rest.is_empty() {
        let count = rest.len();
        rest.dedup();
        let reasons = one_line_of(&rest.join(", "), OTHER_BYTES / 2);
        let _ = write!(suffix, "{ALSO}{count} more: {reasons}");
    }
    one_line_of(&problems[0].1.message, MAX_MESSAGE - suffix.len()) + &suffix
}

fn repeat_suffix(nth: u32) -> String {
    let letters = match (nth % 10, nth % 100) {
        _ if nth < 2 => return String::new(),
        (0 | 4.., _) | (_, 11..=13) => "th",
        (1, _) => "st",
        (2, _) => "nd",
        _ => "rd",
    };
    format!(" ({nth}{letters}{REPEAT_END}")
}

/// What a condition's message says of its first cause.
pub fn own_words(message: &str) -> &str {
    let own = message.split(ALSO).next().unwrap_or_default();
    let repeat = own
        .strip_suffix(REPEAT_END)
        .and_then(|rest| rest.rsplit_once(" ("));
    repeat.map_or(own, |(words, _)| words)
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
