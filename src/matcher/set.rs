//! Finds the triggers that match a line.
//!
//! One search for all their [`literals`] picks the few patterns that are worth a run. Each has an
//! automaton of its own, since the states of a joint one multiply.

use std::collections::BTreeMap;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use regex_automata::{
    Input,
    hybrid::dfa::{Cache, DFA},
    nfa::thompson::{NFA, pikevm::PikeVM},
};

use super::literals;
use crate::model::{
    alphabet::Alphabet,
    pattern::{Pattern, Reach},
    trigger::Trigger,
};

/// What the automata of one set may learn, in bytes: in any case, for each pattern, and at most.
const SPARE_CACHE: usize = 64 << 10;
const CACHE_EACH: usize = 5 << 10;
const MAX_CACHE: usize = 1 << 20;
/// Past this many engines, those that have had none of the last lines are dropped.
const FEW_ENGINES: usize = 16;
const RECENT_LINES: u64 = 8;
/// Up to this many bytes of literals, the fastest search is small too.
const FEW_LITERALS: usize = 512;
/// Up to this many patterns, seeking more than the rarest text of each costs more than it spares.
const FEW_PATTERNS: usize = 32;

pub struct Set {
    pub triggers: Vec<Trigger>,
    literals: AhoCorasick,
    /// By literal: each trigger's place that needs it, and for which of its `required`.
    needed_by: Vec<Vec<(usize, usize)>>,
    /// By trigger: how many literals a line must hold.
    required: Vec<usize>,
    without_literal: Vec<usize>,
    /// By trigger. Most never get a line, so each is compiled for its first.
    engines: Vec<Option<Box<Engine>>>,
    /// How many more may be compiled before the idle ones are dropped.
    spare_engines: usize,
    lines: u64,
    cached: usize,
}

impl Set {
    pub fn new(members: &[(&Trigger, &Pattern)]) -> Self {
        let (mut needed_by, mut without_literal) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        let (mut required, mut ignores_case) = (Vec::new(), false);
        let mut sought = Vec::new();
        for (at, (_, pattern)) in members.iter().enumerate() {
            let hir = pattern.hir();
            let mut all = literals::required(&hir);
            if members.len() <= FEW_PATTERNS {
                all.truncate(1);
            }
            ignores_case |= literals::ignores_case(&hir);
            without_literal.extend(all.is_empty().then_some(at));
            required.push(all.len());
            for (which, choices) in all.into_iter().enumerate() {
                sought.extend(choices.into_iter().map(|literal| (literal, (at, which))));
            }
        }
        for (mut literal, need) in sought {
            if ignores_case {
                literal.make_ascii_lowercase();
            }
            needed_by.entry(literal).or_default().push(need);
        }
        // Of the literals that begin at one place, only the longest is found.
        let with_prefixes = |literal: &Vec<u8>| {
            let prefixes = (1..=literal.len()).filter_map(|end| needed_by.get(&literal[..end]));
            prefixes.flatten().copied().collect()
        };
        let kind = if needed_by.keys().map(Vec::len).sum::<usize>() <= FEW_LITERALS {
            AhoCorasickKind::DFA
        } else {
            AhoCorasickKind::ContiguousNFA
        };
        // This kind of match has the vectorized search, unless case is ignored.
        let literals = (AhoCorasick::builder().kind(Some(kind)))
            .match_kind(MatchKind::LeftmostLongest)
            .ascii_case_insensitive(ignores_case)
            .build(needed_by.keys())
            .expect("the limits on patterns are far below those of the search");
        Self {
            triggers: members.iter().map(|(it, _)| (*it).clone()).collect(),
            literals,
            needed_by: needed_by.keys().map(with_prefixes).collect(),
            required,
            without_literal,
            engines: members.iter().map(|_| None).collect(),
            spare_engines: FEW_ENGINES,
            lines: 0,
            cached: 0,
        }
    }

    /// In order, the place of each trigger that matches `text`, or else the `other` form of the same
    /// record, with the form that it matches.
    pub fn find<'a>(&mut self, text: &'a str, other: &'a str) -> Vec<(usize, &'a str)> {
        self.lines += 1;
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
        let (mut seen, mut rest) = (Vec::new(), line.as_bytes());
        while let Some(hit) = self.literals.find(rest) {
            if let Err(place) = seen.binary_search(&hit.pattern()) {
                seen.insert(place, hit.pattern());
            }
            rest = &rest[hit.start() + 1..];
        }
        if seen.is_empty() {
            return self.without_literal.clone();
        }
        let mut met: Vec<_> = (seen.into_iter().flat_map(|it| &self.needed_by[it])).collect();
        met.sort();
        met.dedup();
        let by_trigger = met.chunk_by(|one, next| one.0 == next.0);
        let whole = by_trigger.filter(|met| met.len() == self.required[met[0].0]);
        let with_literals = whole.map(|met| met[0].0);
        with_literals.chain(self.without_literal.clone()).collect()
    }

    fn drop_idle_engines(&mut self) {
        for engine in &mut self.engines {
            let idle = engine.take_if(|it| it.last_line + RECENT_LINES < self.lines);
            self.cached -= idle.map_or(0, |it| it.cached());
        }
        self.spare_engines = FEW_ENGINES.max(self.engines.iter().flatten().count() / 4);
    }

    pub fn matches(&mut self, at: usize, line: &str) -> bool {
        if self.spare_engines == 0 {
            self.drop_idle_engines();
        }
        self.spare_engines -= usize::from(self.engines[at].is_none());
        let Some(pattern) = self.triggers[at].pattern() else {
            return false;
        };
        let engine = self.engines[at].get_or_insert_with(|| Engine::new(pattern).into());
        engine.last_line = self.lines;
        self.cached -= engine.cached();
        let matches = engine.matches(line);
        // The patterns that came first keep what they have learned, so that not all learn in turns.
        if self.cached + engine.cached()
            > MAX_CACHE.min(SPARE_CACHE + CACHE_EACH * self.triggers.len())
        {
            engine.cache = None;
        }
        self.cached += engine.cached();
        matches
    }
}

struct Engine {
    alphabet: Alphabet,
    reach: Reach,
    nfa: NFA,
    dfa: Option<DFA>,
    cache: Option<Cache>,
    last_line: u64,
}

impl Engine {
    fn new(pattern: &Pattern) -> Self {
        let (nfa, alphabet, reach) = pattern.automaton();
        let config = (DFA::config().unicode_word_boundary(true))
            .cache_capacity(SPARE_CACHE / 2)
            .skip_cache_capacity_check(true);
        let dfa = DFA::builder().configure(config).build_from_nfa(nfa.clone());
        Self {
            alphabet,
            reach,
            nfa,
            dfa: dfa.ok(),
            cache: None,
            last_line: 0,
        }
    }

    fn cached(&self) -> usize {
        self.cache.as_ref().map_or(0, Cache::memory_usage)
    }

    fn matches(&mut self, line: &str) -> bool {
        let line = self.alphabet.spell(line);
        let start = match self.reach {
            Reach::Whole => 0,
            Reach::LastLine => memchr::memrchr(b'\n', line.as_bytes()).map_or(0, |at| at + 1),
        };
        let input = Input::new(&*line).range(start..).earliest(true);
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

#[cfg(test)]
mod tests {
    use super::*;

    fn set(pattern: impl Fn(usize) -> String) -> Set {
        let trigger = |n| Trigger::raising(&"rule".into(), &pattern(n)).unwrap();
        let triggers: Vec<_> = (0..300).map(trigger).collect();
        let members = triggers.iter().map(|it| (it, it.pattern().unwrap()));
        Set::new(&members.collect::<Vec<_>>())
    }

    #[test]
    fn no_pattern_runs_on_a_line_that_lacks_one_of_its_words() {
        let set = set(|n| format!("(?i)word{n}: .* connection failed"));
        assert!(
            set.candidates("word1: word2: word3: all is well")
                .is_empty()
        );
        assert!(set.candidates("other: a connection failed").is_empty());
        assert_eq!(set.candidates("WORD7: a Connection failed"), [7]);
    }

    #[test]
    fn engines_that_get_no_more_lines_are_dropped() {
        let mut set = set(|n| format!("word{n}: .* failed"));
        for n in 0..300 {
            let line = format!("word{n}: it failed");
            assert_eq!(set.find(&line, &line), [(n, &*line)]);
        }
        assert!(set.engines.iter().flatten().count() <= 2 * FEW_ENGINES);
    }
}
