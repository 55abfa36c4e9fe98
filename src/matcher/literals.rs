//! The texts without which a pattern cannot match.

use regex_syntax::hir::{Class, Hir, HirKind};

/// More of a text would hardly spare a pattern another line.
const LONGEST: usize = 24;
const MAX_CHOICES: usize = 64;

/// Every match holds one of these, in upper or lower case. Nothing if there are no such texts.
pub fn required(hir: &Hir) -> Option<Vec<Vec<u8>>> {
    match hir.kind() {
        HirKind::Capture(group) => required(&group.sub),
        HirKind::Repetition(repeat) if repeat.min > 0 => required(&repeat.sub),
        HirKind::Alternation(branches) => {
            let choices: Vec<_> = branches.iter().map(required).collect::<Option<_>>()?;
            Some(choices.concat()).filter(|choices| choices.len() <= MAX_CHOICES)
        }
        HirKind::Concat(parts) => {
            let runs = parts.chunk_by(|one, next| text(one).is_some() && text(next).is_some());
            let candidates = runs.filter_map(|run| match run {
                [single] => required(single),
                _ => Some(only(run.iter().filter_map(text).flatten().collect())),
            });
            candidates.max_by_key(|choices| choices.iter().map(Vec::len).min())
        }
        _ => text(hir).map(only),
    }
}

fn only(mut text: Vec<u8>) -> Vec<Vec<u8>> {
    text.truncate(LONGEST);
    vec![text]
}

/// In lower case. With `(?i)` each letter is a class of its two cases.
fn text(hir: &Hir) -> Option<Vec<u8>> {
    match hir.kind() {
        HirKind::Literal(literal) => Some(literal.0.to_ascii_lowercase()),
        HirKind::Class(Class::Unicode(class)) => {
            let mut letters = class.iter().flat_map(|range| range.start()..=range.end());
            let first = letters.next().filter(char::is_ascii)?.to_ascii_lowercase();
            (letters.all(|letter| letter.to_ascii_lowercase() == first)).then(|| vec![first as u8])
        }
        _ => None,
    }
}
