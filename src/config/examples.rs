//! A rule's `examples`, run through the matcher that the agent uses.

use super::{keys, reader::Field};
use crate::{
    matcher::Matcher,
    model::{
        finding::Verdict,
        record::{Arrival, Cursor, LogPosition, Record},
        trigger::Trigger,
    },
};

const MAX_EXAMPLES: usize = 100;

pub fn run(field: &Field, triggers: &[Trigger]) {
    let Some(table) = field.table(keys::EXAMPLES) else {
        return;
    };
    let mut matcher = Matcher::new(triggers);
    for (key, should_raise) in [("match", true), ("noMatch", false)] {
        for example in table.limited_list(key, MAX_EXAMPLES) {
            // A block scalar ends in a line break.
            let Some(line) = example.text().map(|it| it.trim_end_matches('\n')) else {
                continue;
            };
            let outcome = why_not_raised(&mut matcher, line);
            match (should_raise, outcome) {
                _ if line.contains('\n') => {
                    example.complain("must be one line, as a rule sees them");
                }
                (true, Some(cause)) => example.complain(format_args!("{cause}: {line:?}")),
                (false, None) => example.complain(format_args!("the pattern matches it: {line:?}")),
                _ => {}
            }
        }
    }
}

fn why_not_raised(matcher: &mut Matcher, text: &str) -> Option<&'static str> {
    let record = Record {
        text,
        fields: "",
        is_fragment: false,
        is_error: false,
        position: LogPosition {
            cursor: Cursor::default(),
            time: std::time::Duration::ZERO,
            arrival: Arrival::Live,
        },
    };
    let mut found = Vec::new();
    matcher.feed(&record, &mut found);
    let has = |verdict| found.iter().any(|it| it.finding.verdict == verdict);
    if !has(Verdict::Raised) {
        Some("the pattern does not match it")
    } else if has(Verdict::Ok) {
        Some("clearPattern matches it too, so it only clears")
    } else {
        None
    }
}
