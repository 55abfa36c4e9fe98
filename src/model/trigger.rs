//! Which log lines set off a rule.

use super::{
    pattern::{self, Pattern},
    rule::RuleId,
};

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
    #[cfg(test)]
    pub fn raising(rule: &RuleId, pattern: &str) -> Result<Self, String> {
        Ok(Self::new(
            rule,
            Kind::Raising(Pattern::new(pattern, false)?),
        ))
    }

    /// Says that every subject has recovered, on each line that holds `pattern` anywhere.
    #[cfg(test)]
    pub fn clearing(rule: &RuleId, pattern: &str) -> Result<Self, String> {
        Ok(Self::new(
            rule,
            Kind::Clearing(Pattern::new(pattern, false)?),
        ))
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
        pattern::parse(pattern)?;
        let kind = Kind::Ending {
            // No group, so that in `a|b` the first branch matches anywhere in the newest entry.
            pattern: Pattern::new(&format!(r"{pattern}\z"), lines > 1)?,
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

    pub fn pattern(&self) -> Option<&Pattern> {
        match &self.kind {
            Kind::Raising(pattern) | Kind::Clearing(pattern) | Kind::Ending { pattern, .. } => {
                Some(pattern)
            }
            Kind::Builtin(_) => None,
        }
    }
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
