//! Which log lines set off a rule.

use regex::{Regex, RegexBuilder};

use super::{rule::RuleId, text::show_bytes};

/// The most memory that one compiled pattern may take.
const MAX_COMPILED: usize = 4 << 20;
/// The most entries that one pattern sees at a time.
pub const MAX_LINES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trigger {
    pub rule: RuleId,
    pub kind: Kind,
    /// Whether a match that rests on a task's name in a kernel line must not move the condition.
    pub distrusts_task_names: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Raising(Pattern),
    Clearing(Pattern),
    Ending {
        pattern: Pattern,
        lines: usize,
        suffix: String,
    },
    /// The kernel's wordings of the built-in reason with this name.
    Builtin(&'static str),
}

impl Trigger {
    /// Raises on each line that holds `pattern` anywhere. The line is the message.
    pub fn raising(rule: &RuleId, pattern: &str) -> Result<Self, String> {
        Ok(Self::new(rule, Kind::Raising(Pattern::new(pattern)?)))
    }

    /// Says that every subject has recovered, on each line that holds `pattern` anywhere.
    pub fn clearing(rule: &RuleId, pattern: &str) -> Result<Self, String> {
        Ok(Self::new(rule, Kind::Clearing(Pattern::new(pattern)?)))
    }

    /// Raises when `pattern` matches up to the end of the last `lines` entries, joined by line
    /// breaks. The message is the entries that the match touches, then `; suffix`.
    pub fn ending(
        rule: &RuleId,
        pattern: &str,
        lines: usize,
        suffix: &str,
    ) -> Result<Self, String> {
        // Alone too, or a trailing backslash would swallow the anchor.
        regex_syntax::parse(pattern).map_err(|error| syntax_cause(&error))?;
        let kind = Kind::Ending {
            // No group, so that in `a|b` the first branch matches anywhere in the newest entry.
            pattern: Pattern::new(&format!(r"{pattern}\z"))?,
            lines: lines.clamp(1, MAX_LINES),
            suffix: suffix.to_owned(),
        };
        Ok(Self::new(rule, kind))
    }

    pub fn new(rule: &RuleId, kind: Kind) -> Self {
        Self {
            rule: rule.clone(),
            kind,
            distrusts_task_names: false,
        }
    }
}

/// A regular expression that is known to compile. Only a matcher keeps it compiled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern(String);

impl Pattern {
    fn new(source: &str) -> Result<Self, String> {
        regex_syntax::parse(source).map_err(|error| syntax_cause(&error))?;
        match compile(source) {
            Ok(_) => Ok(Self(source.to_owned())),
            Err(_) => Err(format!(
                "the pattern compiles to more than {}: use smaller repeat counts",
                show_bytes(MAX_COMPILED as u64)
            )),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn regex(&self) -> Regex {
        compile(&self.0).expect("it compiled when it was made")
    }
}

fn compile(source: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(source).size_limit(MAX_COMPILED).build()
}

fn syntax_cause(error: &regex_syntax::Error) -> String {
    let (cause, span) = match error {
        regex_syntax::Error::Parse(error) => (error.kind().to_string(), error.span()),
        regex_syntax::Error::Translate(error) => (error.kind().to_string(), error.span()),
        _ => return "not a regular expression".to_owned(),
    };
    let column = span.start.column;
    format!("not a regular expression: {cause}, at character {column}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_pattern_is_refused_in_one_line_with_its_cause() {
        assert_eq!(
            Trigger::raising(&"r".into(), "pool (empty").unwrap_err(),
            "not a regular expression: unclosed group, at character 6"
        );
        let error = Trigger::ending(&"r".into(), r"path\", 1, "").unwrap_err();
        assert!(error.contains("incomplete escape"), "{error}");
    }

    #[test]
    fn a_pattern_that_compiles_too_large_is_refused() {
        let error = Trigger::clearing(&"r".into(), "((a{999}){999}){999}").unwrap_err();
        assert!(error.contains("more than 4.0 MiB"), "{error}");
    }
}
