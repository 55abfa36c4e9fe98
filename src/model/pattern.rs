//! A user's regular expression, checked against the limits of its length and its compiled size.

use std::sync::Arc;

use regex_automata::{
    meta,
    nfa::thompson::{self, NFA, WhichCaptures},
};
use regex_syntax::hir::{Class, Dot, Hir, HirKind, Look};

use super::{alphabet::Alphabet, text::show_bytes};

const MAX_LENGTH: usize = 16 << 10;
/// The parser spells out each class, in up to 20 KB.
const MAX_CLASSES: usize = 500;
const MAX_COMPILED: usize = 4 << 20;
/// What the engines of one pattern take besides its automaton.
const OVERHEAD: usize = 1536;
/// For each direction of a [`Pattern::locator`].
const LOCATOR_CACHE: usize = 16 << 10;

/// It is known to compile. Only a matcher keeps it compiled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    source: Arc<str>,
    /// The bytes that it takes once compiled.
    pub size: usize,
    /// Whether it is run over several entries at a time.
    pub spans_entries: bool,
}

/// Where in a text an automaton is to search.
#[derive(Clone, Copy, Debug)]
pub enum Reach {
    Whole,
    LastLine,
}

impl Pattern {
    /// `sees_earlier` says whether there are earlier entries for it to look at.
    pub fn new(source: &str, sees_earlier: bool) -> Result<Self, String> {
        let hir = parse(source)?;
        let spans_entries = sees_earlier
            && (hir.properties().look_set().contains(Look::Start) || crosses_lines(&hir));
        let size = if spans_entries {
            locator(&hir).map(|regex| regex.memory_usage() + LOCATOR_CACHE)
        } else {
            automaton(hir).map(|(nfa, alphabet)| nfa.memory_usage() + alphabet.memory_usage())
        };
        let size = size.ok_or_else(too_large)?;
        Ok(Self {
            source: source.into(),
            size: size + source.len() + OVERHEAD,
            spans_entries,
        })
    }

    pub fn as_str(&self) -> &str {
        &self.source
    }

    pub fn hir(&self) -> Hir {
        regex_syntax::parse(&self.source).expect("it was parsed when it was made")
    }

    /// Tells whether a line matches, for a pattern that does not span entries.
    pub fn automaton(&self) -> (NFA, Alphabet, Reach) {
        let whole = self.hir();
        let (hir, reach) =
            without_tail(&whole).map_or((whole, Reach::Whole), |head| (head, Reach::LastLine));
        let (nfa, alphabet) = automaton(hir).expect("it compiled when it was made");
        (nfa, alphabet, reach)
    }

    /// Tells where the matches are, for a pattern that spans entries.
    pub fn locator(&self) -> meta::Regex {
        locator(&self.hir()).expect("it compiled when it was made")
    }
}

/// A pattern that stays compiled, for the few texts that no log reader sees.
#[derive(Clone, Debug)]
pub struct Searcher {
    pub source: String,
    regex: meta::Regex,
}

impl Searcher {
    pub fn new(source: &str) -> Result<Self, String> {
        Ok(Self {
            source: source.to_owned(),
            regex: locator(&parse(source)?).ok_or_else(too_large)?,
        })
    }

    pub fn is_in(&self, text: &str) -> bool {
        self.regex.is_match(text)
    }

    pub fn size(&self) -> usize {
        self.regex.memory_usage() + LOCATOR_CACHE
    }
}

impl PartialEq for Searcher {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

fn too_large() -> String {
    let limit = show_bytes(MAX_COMPILED as u64);
    format!("the pattern compiles to more than {limit}: use smaller repeat counts")
}

fn automaton(hir: Hir) -> Option<(NFA, Alphabet)> {
    let (alphabet, hir) = Alphabet::of(hir);
    let config =
        (NFA::config().which_captures(WhichCaptures::None)).nfa_size_limit(Some(MAX_COMPILED));
    let nfa = (thompson::Compiler::new().configure(config)).build_from_hir(&hir);
    Some((nfa.ok()?, alphabet))
}

/// Most of node-problem-detector's patterns end in `.*\z`. Without that, a search stops sooner.
fn without_tail(hir: &Hir) -> Option<Hir> {
    let HirKind::Concat(parts) = hir.kind() else {
        return None;
    };
    let [head @ .., rest, end] = &parts[..] else {
        return None;
    };
    let takes_any = matches!(rest.kind(), HirKind::Repetition(it)
        if (it.min, it.max) == (0, None) && *it.sub == Hir::dot(Dot::AnyCharExceptLF));
    (takes_any && *end == Hir::look(Look::End) && !crosses_lines(hir))
        .then(|| Hir::concat(head.to_vec()))
}

fn locator(hir: &Hir) -> Option<meta::Regex> {
    let config = (meta::Config::new().which_captures(WhichCaptures::Implicit))
        .nfa_size_limit(Some(MAX_COMPILED))
        .hybrid_cache_capacity(LOCATOR_CACHE)
        .backtrack(false)
        .onepass(false)
        .dfa(false);
    (meta::Builder::new().configure(config).build_from_hir(hir)).ok()
}

/// Refuses, before it is parsed, a pattern whose parsing alone would take much memory.
pub fn check_length(source: &str) -> Result<(), String> {
    let is_class = |pair: &&[u8]| match pair {
        [b'\\', letter] => b"wWdDpP".contains(letter),
        [first, next] => *next == b'[' && *first != b'\\',
        _ => false,
    };
    if source.len() > MAX_LENGTH {
        let limit = show_bytes(MAX_LENGTH as u64);
        Err(format!("the pattern is longer than {limit}"))
    } else if source.as_bytes().windows(2).filter(is_class).count() > MAX_CLASSES {
        Err(format!(
            r"the pattern has more than {MAX_CLASSES} classes such as \w or [a-z]: use repeat counts"
        ))
    } else {
        Ok(())
    }
}

pub fn parse(source: &str) -> Result<Hir, String> {
    check_length(source)?;
    regex_syntax::parse(source).map_err(|error| {
        let (cause, span) = match &error {
            regex_syntax::Error::Parse(error) => (error.kind().to_string(), error.span()),
            regex_syntax::Error::Translate(error) => (error.kind().to_string(), error.span()),
            _ => return "not a regular expression".to_owned(),
        };
        let column = span.start.column;
        format!("not a regular expression: {cause}, at character {column}")
    })
}

fn crosses_lines(hir: &Hir) -> bool {
    match hir.kind() {
        HirKind::Literal(literal) => literal.0.contains(&b'\n'),
        HirKind::Class(Class::Unicode(class)) => {
            (class.iter()).any(|range| (range.start()..=range.end()).contains(&'\n'))
        }
        HirKind::Class(Class::Bytes(class)) => {
            (class.iter()).any(|range| (range.start()..=range.end()).contains(&b'\n'))
        }
        other => other.subs().iter().any(crosses_lines),
    }
}
