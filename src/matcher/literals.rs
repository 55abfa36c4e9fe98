//! The texts without which a pattern cannot match.

use std::cmp::Reverse;

use regex_syntax::hir::{Class, Hir, HirKind};

/// More of a text would hardly spare a pattern another line.
const LONGEST: usize = 24;
/// Fewer bytes are in most lines, and are sought only for a pattern that has no more.
const SHORTEST: usize = 3;
const MAX_CHOICES: usize = 64;
const MAX_REQUIRED: usize = 3;

/// A match holds one of these, in upper or lower case if its pattern [`ignores_case`].
pub type Choices = Vec<Vec<u8>>;

/// All that every match holds, the rarest first by the look of it.
pub fn required(hir: &Hir) -> Vec<Choices> {
    let mut all = match hir.kind() {
        HirKind::Capture(group) => required(&group.sub),
        HirKind::Repetition(repeat) if repeat.min > 0 => required(&repeat.sub),
        HirKind::Alternation(branches) => {
            let rarest = branches.iter().map(|it| required(it).into_iter().next());
            let choices = rarest.collect::<Option<Vec<_>>>().map(|it| it.concat());
            Vec::from_iter(choices.filter(|choices| choices.len() <= MAX_CHOICES))
        }
        HirKind::Concat(parts) => {
            let runs = parts.chunk_by(|one, next| text(one).is_some() && text(next).is_some());
            let of_run = |run: &[Hir]| match run {
                [single] => required(single),
                _ => vec![only(run.iter().filter_map(text).flatten().collect())],
            };
            runs.flat_map(of_run).collect()
        }
        _ => Vec::from_iter(text(hir).map(only)),
    };
    let shortest = |choices: &Choices| choices.iter().map(Vec::len).min().unwrap_or(0);
    all.sort_by_key(|choices| Reverse(shortest(choices)));
    let telling = all.iter().filter(|it| shortest(it) >= SHORTEST).count();
    all.truncate(telling.clamp(1, MAX_REQUIRED));
    all
}

fn only(mut text: Vec<u8>) -> Choices {
    text.truncate(LONGEST);
    vec![text]
}

pub fn ignores_case(hir: &Hir) -> bool {
    match hir.kind() {
        HirKind::Class(_) => text(hir).is_some(),
        other => other.subs().iter().any(ignores_case),
    }
}

/// With `(?i)` each letter is a class of its two cases.
fn text(hir: &Hir) -> Option<Vec<u8>> {
    match hir.kind() {
        HirKind::Literal(literal) => Some(literal.0.to_vec()),
        HirKind::Class(Class::Unicode(class)) => {
            let mut letters = class.iter().flat_map(|range| range.start()..=range.end());
            let first = letters.next().filter(char::is_ascii)?.to_ascii_lowercase();
            (letters.all(|letter| letter.to_ascii_lowercase() == first)).then(|| vec![first as u8])
        }
        _ => None,
    }
}
