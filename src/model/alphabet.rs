//! Keeps Unicode's large classes out of compiled patterns, where each `\w` would take 17 KB.
//!
//! The characters outside ASCII that a pattern cannot tell apart get one stand-in. The pattern is
//! compiled for the stand-ins alone, and a line is spelled in them before it is matched.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Repetition};

/// A class of up to this many ranges, such as `.` or `\s`, is cheap as it is.
const SMALL_CLASS: usize = 16;

/// Where each run of like characters starts, with its stand-in. Empty if all stand for themselves.
#[derive(Debug, Default)]
pub struct Alphabet(Box<[(char, char)]>);

impl Alphabet {
    /// Also returns the pattern for lines that are spelled in it.
    pub fn of(hir: Hir) -> (Self, Hir) {
        let word = (hir.properties().look_set().contains_word_unicode())
            .then(|| regex_syntax::parse(r"\w").ok())
            .flatten();
        let mut parts = Parts::default();
        parts.collect(&hir);
        if parts.classes.iter().all(|it| it.len() <= SMALL_CLASS) {
            return (Self::default(), hir);
        }
        if let Some(word) = &word {
            parts.collect(word);
        }
        let alphabet = parts.into_alphabet();
        let stand_ins = alphabet.0.iter().map(|&(_, it)| (it, it));
        let kept = stand_ins.chain([('\0', '\x7f')]);
        let kept = ClassUnicode::new(kept.map(|(from, to)| ClassUnicodeRange::new(from, to)));
        (alphabet, narrowed(&hir, &kept))
    }

    pub fn spell<'a>(&self, line: &'a str) -> Cow<'a, str> {
        if self.0.is_empty() || line.is_ascii() {
            return line.into();
        }
        let stand_in = |letter| {
            let runs = &self.0[..self.0.partition_point(|(start, _)| *start <= letter)];
            runs.last().map_or(letter, |(_, stand_in)| *stand_in)
        };
        line.chars().map(stand_in).collect()
    }

    pub fn memory_usage(&self) -> usize {
        size_of_val(&*self.0)
    }
}

/// All by which a pattern tells characters apart.
#[derive(Default)]
struct Parts<'a> {
    classes: BTreeSet<&'a [ClassUnicodeRange]>,
    letters: BTreeSet<char>,
}

impl<'a> Parts<'a> {
    fn collect(&mut self, hir: &'a Hir) {
        match hir.kind() {
            HirKind::Class(Class::Unicode(class)) if !class.is_ascii() => {
                self.classes.insert(class.ranges());
            }
            HirKind::Literal(text) => {
                (self.letters).extend(String::from_utf8_lossy(&text.0).chars());
            }
            other => other.subs().iter().for_each(|sub| self.collect(sub)),
        }
    }

    fn into_alphabet(self) -> Alphabet {
        let ranges = (self.classes.iter().copied().flatten()).map(|it| (it.start(), it.end()));
        let starts: BTreeSet<_> = (ranges.chain(self.letters.iter().map(|&it| (it, it))))
            .flat_map(|(first, last)| [Some(first), (last..=char::MAX).nth(1)])
            .flatten()
            .chain(['\u{80}'])
            .filter(|start| !start.is_ascii())
            .collect();
        let mut stand_ins = BTreeMap::new();
        let runs = starts.into_iter().map(|start| {
            let is_in = |class: &&[ClassUnicodeRange]| {
                let range = class.get(class.partition_point(|range| range.end() < start));
                range.is_some_and(|range| range.start() <= start)
            };
            if self.letters.contains(&start) {
                return (start, start);
            }
            let memberships: Vec<_> = self.classes.iter().map(is_in).collect();
            (start, *stand_ins.entry(memberships).or_insert(start))
        });
        Alphabet(runs.collect())
    }
}

fn narrowed(hir: &Hir, kept: &ClassUnicode) -> Hir {
    let all = |subs: &[Hir]| subs.iter().map(|sub| narrowed(sub, kept)).collect();
    match hir.kind() {
        HirKind::Class(Class::Unicode(class)) => {
            let mut narrow = kept.clone();
            narrow.intersect(class);
            Hir::class(Class::Unicode(narrow))
        }
        HirKind::Repetition(repeat) => Hir::repetition(Repetition {
            sub: narrowed(&repeat.sub, kept).into(),
            ..*repeat
        }),
        HirKind::Capture(group) => narrowed(&group.sub, kept),
        HirKind::Concat(subs) => Hir::concat(all(subs)),
        HirKind::Alternation(subs) => Hir::alternation(all(subs)),
        _ => hir.clone(),
    }
}
