//! Finds the triggers that match a line.
//!
//! One search for all their [`literals`] picks the few patterns that are worth a run. Each has an
//! automaton of its own, since the states of a joint one multiply.

use std::collections::BTreeMap;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use regex_automata::{
    Input,
    hybrid::dfa::{Cache, DFA},
    nfa::thompson::{NFA, pikevm::PikeVM},
};

use super::literals;
use crate::model::{alphabet::Alphabet, pattern::Pattern, trigger::Trigger};

/// What the automata of one set may learn, in bytes, besides half of their own size.
const SPARE_CACHE: usize = 64 << 10;
/// Up to this many bytes of literals, the fastest search is small too.
const FEW_LITERALS: usize = 512;

pub struct Set {
    pub triggers: Vec<Trigger>,
    literals: AhoCorasick,
    /// By literal: the places of the triggers that need it.
    needed_by: Vec<Vec<usize>>,
    without_literal: Vec<usize>,
    /// By trigger. Most never get a line, so each is compiled for its first.
    engines: Vec<Option<Box<Engine>>>,
    cached: usize,
    cache_limit: usize,
}

impl Set {
    pub fn new(members: &[(&Trigger, &Pattern)]) -> Self {
        let (mut needed_by, mut without_literal) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (at, (_, pattern)) in members.iter().enumerate() {
            let choices = literals::required(&pattern.hir()).unwrap_or_default();
            if choices.is_empty() {
                without_literal.push(at);
            }
            for literal in choices {
                needed_by.entry(literal).or_default().push(at);
            }
        }
        let kind = if needed_by.keys().map(Vec::len).sum::<usize>() <= FEW_LITERALS {
            AhoCorasickKind::DFA
        } else {
            AhoCorasickKind::ContiguousNFA
        };
        let literals = (AhoCorasick::builder().kind(Some(kind)))
            .ascii_case_insensitive(true)
            .build(needed_by.keys())
            .expect("the limits on patterns are far below those of the search");
        let size: usize = members.iter().map(|(_, pattern)| pattern.size).sum();
        Self {
            triggers: members.iter().map(|(it, _)| (*it).clone()).collect(),
            literals,
            needed_by: needed_by.into_values().collect(),
            without_literal,
            engines: members.iter().map(|_| None).collect(),
            cached: 0,
            cache_limit: SPARE_CACHE + size / 2,
        }
    }

    /// In order, the place of each trigger that matches `text`, or else the `other` form of the same
    /// record, with the form that it matches.
    pub fn find<'a>(&mut self, text: &'a str, other: &'a str) -> Vec<(usize, &'a str)> {
        let mut found = Vec::new();
        let forms = [Some(text), (other.len() != text.len()).then_some(other)];
        for form in forms.into_iter().flatten() {
            for at in self.candidates(form) {
                if self.matches(at, form) {
                    found.push((at, form));
                }
            }
        }
        found.sort_by_key(|(at, _)| *at);
        found.dedup_by_key(|(at, _)| *at);
        found
    }

    fn candidates(&self, line: &str) -> Vec<usize> {
        let mut seen = Vec::new();
        for hit in self.literals.find_overlapping_iter(line) {
            if let Err(place) = seen.binary_search(&hit.pattern()) {
                seen.insert(place, hit.pattern());
            }
        }
        let mut candidates = self.without_literal.clone();
        candidates.extend(seen.into_iter().flat_map(|it| &self.needed_by[it]));
        candidates.sort_unstable();
        candidates.dedup();
        candidates
    }

    pub fn matches(&mut self, at: usize, line: &str) -> bool {
        let Some(pattern) = self.triggers[at].pattern() else {
            return false;
        };
        let engine = self.engines[at].get_or_insert_with(|| Engine::new(pattern).into());
        self.cached -= engine.cached();
        let matches = engine.matches(line);
        // The patterns that came first keep what they have learned, so that not all learn in turns.
        if self.cached + engine.cached() > self.cache_limit {
            engine.cache = None;
        }
        self.cached += engine.cached();
        matches
    }
}

struct Engine {
    alphabet: Alphabet,
    nfa: NFA,
    dfa: Option<DFA>,
    cache: Option<Cache>,
}

impl Engine {
    fn new(pattern: &Pattern) -> Self {
        let (nfa, alphabet) = pattern.automaton();
        let config = (DFA::config().unicode_word_boundary(true))
            .cache_capacity(SPARE_CACHE / 2)
            .skip_cache_capacity_check(true);
        let dfa = DFA::builder().configure(config).build_from_nfa(nfa.clone());
        Self {
            alphabet,
            nfa,
            dfa: dfa.ok(),
            cache: None,
        }
    }

    fn cached(&self) -> usize {
        self.cache.as_ref().map_or(0, Cache::memory_usage)
    }

    fn matches(&mut self, line: &str) -> bool {
        let line = self.alphabet.spell(line);
        let input = Input::new(&*line).earliest(true);
        let by_dfa = self.dfa.as_ref().and_then(|dfa| {
            let cache = self.cache.get_or_insert_with(|| dfa.create_cache());
            dfa.try_search_fwd(cache, &input).ok()
        });
        // A DFA gives up on `\b` in a line that is not all ASCII.
        by_dfa.map_or_else(
            || {
                PikeVM::new_from_nfa(self.nfa.clone())
                    .is_ok_and(|vm| vm.is_match(&mut vm.create_cache(), input))
            },
            |end| end.is_some(),
        )
    }
}
