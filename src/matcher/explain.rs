//! Says why a user's pattern nearly matches a line.

use regex::{Regex, RegexBuilder};

use crate::model::trigger::{Kind, Trigger};

/// How many beginnings of one pattern are tried.
const MAX_BEGINNINGS: usize = 8;
/// A shorter beginning is in too many lines to mean anything.
const MIN_BEGINNING: usize = 6;

/// Looser forms of one trigger's pattern, each with what it means if that one matches.
pub struct Hints {
    /// Absent if one line alone can never match.
    exact: Option<Regex>,
    looser: Vec<(Regex, String)>,
}

impl Hints {
    pub fn new(trigger: &Trigger) -> Option<Self> {
        let (pattern, lines) = match &trigger.kind {
            Kind::Raising(pattern) | Kind::Clearing(pattern) => (pattern, None),
            Kind::Ending { pattern, lines, .. } => (pattern, Some(*lines)),
            Kind::Builtin(_) => return None,
        };
        let whole = pattern.as_str();
        let written = lines.and(whole.strip_suffix(r"\z")).unwrap_or(whole);
        let mut exact = Regex::new(whole).ok();
        let mut looser = Vec::new();
        let mut add = |source: &str, any_case, why: &str| {
            let regex = RegexBuilder::new(source).case_insensitive(any_case).build();
            looser.extend(regex.map(|regex| (regex, why.to_owned())));
        };
        if whole.starts_with('^') && lines.is_some_and(|lines| lines > 1) {
            exact = None;
            add(
                whole,
                false,
                "`^` means the start of the whole buffer of lines: begin with `(?m)^`",
            );
        }
        if lines.is_some() {
            add(
                written,
                false,
                "a match must reach the end of the line: add `.*` to the pattern",
            );
        }
        if let Some(open) = written.strip_suffix('$') {
            add(
                open,
                false,
                "its text is there, but `$` asks for the end of the line",
            );
        }
        if let Some(open) = written.strip_prefix('^') {
            add(
                open,
                false,
                "its text is there, but `^` asks for the start of the record",
            );
        }
        add(
            written,
            true,
            "it matches only if upper and lower case count as one: begin with `(?i)`",
        );
        // One line is bound to match just the beginning of a pattern for several.
        if !written.contains(r"\n") {
            let cuts = written.rmatch_indices(' ').map(|(at, _)| at);
            let long_enough = |at: &usize| *at >= MIN_BEGINNING.max(written.len() / 2);
            for at in cuts.take_while(long_enough).take(MAX_BEGINNINGS) {
                let (beginning, rest) = written.split_at(at);
                add(
                    beginning,
                    false,
                    &format!("it matches as far as `{beginning}`, but not `{rest}`"),
                );
            }
        }
        Some(Self { exact, looser })
    }

    pub fn matches(&self, line: &str) -> bool {
        self.exact
            .as_ref()
            .is_some_and(|exact| exact.is_match(line))
    }

    pub fn why(&self, line: &str) -> Option<&str> {
        let hint = self.looser.iter().find(|(regex, _)| regex.is_match(line));
        hint.map(|(_, why)| why.as_str())
    }
}
