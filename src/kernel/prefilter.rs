//! Turns away at little cost the lines that hold no wording's text, which is nearly all.

use std::collections::BTreeSet;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use super::wording::{Place, Wording};

pub struct Prefilter {
    /// The first bytes of the texts that begin a line, and of those that begin its body. In order.
    starts: Vec<u32>,
    bodies: Vec<u32>,
    anywhere: AhoCorasick,
}

/// A record's text, taken apart once for all wordings.
pub struct Line<'a> {
    pub text: &'a str,
    body: &'a str,
    /// False if it is known to hold none of the texts that can stand anywhere.
    is_worth_searching: bool,
}

impl<'a> Line<'a> {
    pub fn new(text: &'a str) -> Self {
        let bytes = text.as_bytes();
        let colon = memchr::memchr_iter(b':', bytes).find(|at| bytes.get(at + 1) == Some(&b' '));
        Self {
            text,
            body: colon.map_or("", |at| &text[at + 2..]),
            is_worth_searching: true,
        }
    }

    pub fn has(&self, wording: &Wording) -> bool {
        match wording.place {
            Place::Start => self.text.starts_with(wording.text),
            Place::Body => self.body.starts_with(wording.text),
            Place::Anywhere => self.is_worth_searching && self.text.contains(wording.text),
        }
    }
}

impl Prefilter {
    pub fn new(wordings: impl Iterator<Item = &'static Wording>) -> Self {
        let (mut starts, mut bodies, mut anywhere) =
            <(BTreeSet<_>, BTreeSet<_>, BTreeSet<_>)>::default();
        for Wording { place, text, .. } in wordings {
            match (place, head(text)) {
                (Place::Start, Some(head)) => starts.insert(head),
                (Place::Body, Some(head)) => bodies.insert(head),
                _ => anywhere.insert(text),
            };
        }
        // This kind of match has the vectorized search, and this automaton is the smallest.
        let mut builder = AhoCorasick::builder();
        builder
            .match_kind(MatchKind::LeftmostFirst)
            .kind(Some(AhoCorasickKind::ContiguousNFA));
        Self {
            starts: starts.into_iter().collect(),
            bodies: bodies.into_iter().collect(),
            anywhere: builder.build(anywhere).expect("a few constant texts"),
        }
    }

    /// Nothing if no wording can match.
    pub fn pass<'a>(&self, text: &'a str) -> Option<Line<'a>> {
        let line = Line {
            is_worth_searching: self.anywhere.is_match(text),
            ..Line::new(text)
        };
        let is_in =
            |heads: &[u32], text| head(text).is_some_and(|it| heads.binary_search(&it).is_ok());
        (line.is_worth_searching || is_in(&self.starts, text) || is_in(&self.bodies, line.body))
            .then_some(line)
    }
}

fn head(text: &str) -> Option<u32> {
    text.as_bytes()
        .first_chunk()
        .copied()
        .map(u32::from_ne_bytes)
}
