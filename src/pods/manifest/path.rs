//! Where in a manifest something is, told without showing any of its values.

use std::fmt::Write;

use super::{Refusal, rules::formats};
use crate::yaml::{Value, YamlNode};

#[derive(Clone, Copy)]
pub enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

#[derive(Clone, Default)]
pub struct Path<'a>(Vec<Step<'a>>);

impl<'a> Path<'a> {
    pub fn then(&self, step: Step<'a>) -> Self {
        Self([self.0.as_slice(), &[step]].concat())
    }

    /// Says `what` of this field, with the line of as much of the path as `root` has.
    pub fn tell(&self, root: &YamlNode, what: &str) -> Refusal {
        let (mut node, mut line) = (root, None);
        for step in &self.0 {
            let child = match (step, &node.value) {
                (Step::Index(index), Value::List(items)) => {
                    items.get(*index).map(|item| (item, item))
                }
                (Step::Key(name), Value::Map(entries)) => entries
                    .iter()
                    .rfind(|(key, _)| key.text() == Some(name))
                    .map(|(key, value)| (key, value)),
                _ => None,
            };
            let Some((start, child)) = child else { break };
            (node, line) = (child, Some(start.line));
        }
        self.tell_at(line, what)
    }

    pub fn tell_at(&self, line: Option<usize>, what: &str) -> Refusal {
        let mut field = String::new();
        for step in &self.0 {
            let _ = match step {
                Step::Index(index) => write!(field, "[{index}]"),
                Step::Key(key) if formats::QUALIFIED_NAME.fits(key) => write!(field, ".{key}"),
                // A slip such as `{value:secret}` makes a key of a value.
                Step::Key(_) => write!(field, ".(a key)"),
            };
        }
        let field = field.strip_prefix('.').unwrap_or("the manifest");
        Refusal::new(line, &format!("{field} {what}"))
    }
}
