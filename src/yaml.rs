//! YAML as a tree that knows its lines, so that a reader can name every mistake in one run.

use std::{
    collections::{BTreeMap, HashMap, btree_map::Entry},
    ops::RangeInclusive,
    rc::Rc,
};

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, StrInput};

/// What a document may hold with its aliases expanded, and so what any walk of its tree can meet.
pub const MAX_VALUES: usize = 100_000;
pub const MAX_TEXT: usize = 10 << 20;
const MAX_DEPTH: usize = 100;

#[derive(Clone, Debug)]
pub struct YamlNode {
    pub line: usize,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// Only a `plain` scalar, one without quotes, can be a number, a boolean or null.
    Scalar {
        text: Rc<str>,
        plain: bool,
    },
    List(Rc<[YamlNode]>),
    /// In the order written, repeated keys included. Merge keys (`<<`) are already applied.
    Map(Rc<[(YamlNode, YamlNode)]>),
}

impl YamlNode {
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    fn plain(&self) -> Option<&str> {
        self.text()
            .filter(|_| matches!(self.value, Value::Scalar { plain: true, .. }))
    }

    pub fn is_null(&self) -> bool {
        matches!(self.plain(), Some("" | "~" | "null" | "Null" | "NULL"))
    }

    /// The value as YAML 1.1 reads booleans.
    pub fn boolean(&self) -> Option<bool> {
        match self.plain()? {
            "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
                Some(true)
            }
            "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False"
            | "FALSE" => Some(false),
            _ => None,
        }
    }

    /// The lines of each value that has one of these keys, at any depth.
    pub fn lines_below(&self, keys: &[&str]) -> Vec<RangeInclusive<usize>> {
        let below = |(key, value): &(Self, Self)| {
            if keys.iter().any(|it| key.text() == Some(it)) {
                vec![key.line..=*value.lines().end()]
            } else {
                value.lines_below(keys)
            }
        };
        match &self.value {
            Value::Scalar { .. } => Vec::new(),
            Value::List(items) => items.iter().flat_map(|it| it.lines_below(keys)).collect(),
            Value::Map(entries) => entries.iter().flat_map(below).collect(),
        }
    }

    /// From its own line to that on which its last value begins.
    fn lines(&self) -> RangeInclusive<usize> {
        let last = match &self.value {
            Value::Scalar { .. } => None,
            Value::List(items) => items.last(),
            Value::Map(entries) => entries.last().map(|(_, value)| value),
        };
        self.line..=last.map_or(self.line, |last| *last.lines().end())
    }

    /// With itself, its keys and what its aliases stand for.
    pub fn values(&self) -> usize {
        1 + match &self.value {
            Value::Scalar { .. } => 0,
            Value::List(items) => items.iter().map(Self::values).sum(),
            Value::Map(entries) => entries.iter().map(|(_, value)| 1 + value.values()).sum(),
        }
    }

    /// A map's last value for `key`.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Value::Map(entries) = &self.value else {
            return None;
        };
        entries
            .iter()
            .rfind(|(name, _)| name.text() == Some(key))
            .map(|(_, value)| value)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct SyntaxError {
    pub line: usize,
    pub cause: String,
    /// Whether the document may well be sound.
    pub is_own_limit: bool,
}

impl SyntaxError {
    pub fn new(line: usize, cause: &str) -> Self {
        Self {
            line,
            cause: cause.to_owned(),
            is_own_limit: false,
        }
    }

    pub fn past_limit(line: usize, limit: &str) -> Self {
        Self {
            is_own_limit: true,
            ..Self::new(line, &format!("passes nodevigil's limit of {limit}"))
        }
    }
}

impl From<ScanError> for SyntaxError {
    fn from(error: ScanError) -> Self {
        let cause = match error.kind() {
            // The parser's own words would show the character, which may be part of a secret.
            ErrorKind::UnexpectedCharacter { .. } => {
                "a value that starts with this character needs quotes".to_owned()
            }
            _ => error.info(),
        };
        Self::new(error.marker().line(), &cause)
    }
}

/// A tag that YAML does not define, such as `!spot`.
#[derive(Debug, PartialEq, Eq)]
pub struct UnknownTag {
    pub line: usize,
    pub name: String,
}

/// A tree drops its tags, so text that starts with `!` and has no quotes loses its first word.
pub fn unknown_tags(text: &str) -> Vec<UnknownTag> {
    let events = parser(text).map_while(Result::ok);
    let tags = events.filter_map(|(event, span)| match event {
        Event::Scalar(.., tag) | Event::SequenceStart(.., tag) | Event::MappingStart(.., tag) => {
            let tag = tag.filter(|tag| tag.core_suffix().is_none())?;
            Some(UnknownTag {
                line: span.tag_start().unwrap_or(span.start).line(),
                name: tag.original(),
            })
        }
        _ => None,
    });
    tags.collect()
}

/// Reads one document at a time, so a broken later one does not spoil the first.
pub fn documents(text: &str) -> impl Iterator<Item = Result<YamlNode, SyntaxError>> {
    let mut parser = parser(text);
    std::iter::from_fn(move || {
        let mut tree = Tree::new(Precedence::OwnKeys, MAX_VALUES);
        for event in parser.by_ref() {
            let step = event
                .map_err(SyntaxError::from)
                .and_then(|(event, span)| tree.take(event, span.start.line()));
            if let Some(document) = step.transpose() {
                return Some(document);
            }
        }
        None
    })
}

pub fn parser(text: &str) -> Parser<'_, StrInput<'_>> {
    // With comments as events, the parser refuses a long run of them.
    let options =
        granit_parser::options! { emit_comments: false, bom_inside_document_as_content: true };
    Parser::new_from_str_with_options(text, options)
}

/// Which counts, where a merge (`<<`) brings a key that the map has too.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Precedence {
    /// As the YAML standard says.
    #[default]
    OwnKeys,
    /// As Kubernetes does it.
    LastWritten,
}

/// A document while it is read.
#[derive(Default)]
pub struct Tree {
    precedence: Precedence,
    max_values: usize,
    open: Vec<Collection>,
    root: Option<YamlNode>,
    anchors: HashMap<usize, (YamlNode, Size)>,
    /// So far, with aliases expanded.
    values: usize,
    bytes: usize,
    /// The values that are spelled out.
    written: usize,
}

#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
    depth: usize,
}

struct Collection {
    line: usize,
    anchor: usize,
    size: Size,
    items: Vec<YamlNode>,
}

impl Tree {
    pub fn new(precedence: Precedence, max_values: usize) -> Self {
        Self {
            precedence,
            max_values,
            ..Self::default()
        }
    }

    /// Returns the document once it is whole.
    pub fn take(&mut self, event: Event, line: usize) -> Result<Option<YamlNode>, SyntaxError> {
        let refuse = |cause| SyntaxError::new(line, cause);
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let plain = tag.map_or(style == ScalarStyle::Plain, |tag| {
                    matches!(tag.core_suffix(), Some("null" | "bool" | "int" | "float"))
                });
                let size = Size {
                    values: 1,
                    bytes: text.len(),
                    depth: 0,
                };
                self.count(size, line)?;
                let value = Value::Scalar {
                    text: text.as_ref().into(),
                    plain,
                };
                self.add(YamlNode { line, value }, anchor, size);
            }
            Event::Alias(anchor) => {
                let known = self.anchors.get(&anchor).cloned();
                let (node, mut size) = known.ok_or_else(|| refuse("an alias refers to itself"))?;
                size.values += 1;
                self.count(size, line)?;
                self.add(node, 0, size);
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                let size = Size {
                    values: 1,
                    bytes: 0,
                    depth: 1,
                };
                self.count(size, line)?;
                self.open.push(Collection {
                    line,
                    anchor,
                    size,
                    items: Vec::new(),
                });
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let ended = self
                    .open
                    .pop()
                    .ok_or_else(|| refuse("nothing is open here"))?;
                let value = match event {
                    Event::SequenceEnd => Value::List(ended.items.into()),
                    _ => Value::Map(entries(&ended.items, self.precedence)?.into()),
                };
                self.add(
                    YamlNode {
                        line: ended.line,
                        value,
                    },
                    ended.anchor,
                    ended.size,
                );
            }
            Event::DocumentEnd => return Ok(self.root.take()),
            _ => {}
        }
        Ok(None)
    }

    fn count(&mut self, size: Size, line: usize) -> Result<(), SyntaxError> {
        self.written += 1;
        self.values += size.values;
        self.bytes += size.bytes;
        let limit = if self.values > (100 * self.written).max(1000) {
            // Kubernetes draws the line here too.
            let cause = "more than 100 times as large with aliases expanded";
            return Err(SyntaxError::new(line, cause));
        } else if self.values > self.max_values {
            format!("{} values, with aliases expanded", self.max_values)
        } else if self.bytes > MAX_TEXT {
            "10 MiB of text, with aliases expanded".to_owned()
        } else if self.open.len() + size.depth > MAX_DEPTH {
            format!("{MAX_DEPTH} levels of nesting")
        } else {
            return Ok(());
        };
        Err(SyntaxError::past_limit(line, &limit))
    }

    fn add(&mut self, node: YamlNode, anchor: usize, size: Size) {
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), size));
        }
        let Some(parent) = self.open.last_mut() else {
            self.root = Some(node);
            return;
        };
        parent.items.push(node);
        parent.size.values += size.values;
        parent.size.bytes += size.bytes;
        parent.size.depth = parent.size.depth.max(size.depth + 1);
    }
}

/// Pairs keys with values, and applies merges. Of the maps in one merge, the first to have a key counts.
fn entries(
    items: &[YamlNode],
    precedence: Precedence,
) -> Result<Vec<(YamlNode, YamlNode)>, SyntaxError> {
    let is_merge = |key: &YamlNode| key.plain() == Some("<<");
    let pairs = items.as_chunks().0;
    // Whether a key that is settled came from a merge.
    let mut settled = BTreeMap::new();
    if precedence == Precedence::OwnKeys {
        for [key, _] in pairs {
            settled.insert(key.text(), false);
        }
    }
    let mut entries = Vec::with_capacity(pairs.len());
    for [key, value] in pairs.iter().rev() {
        if !is_merge(key) {
            if !*settled.entry(key.text()).or_insert(false) {
                entries.push((key.clone(), value.clone()));
            }
            continue;
        }
        let sources = match &value.value {
            Value::List(sources) => sources,
            _ => std::slice::from_ref(value),
        };
        for source in sources {
            let Value::Map(more) = &source.value else {
                return Err(SyntaxError::new(key.line, "only a map can be merged"));
            };
            for entry in more.iter().rev() {
                if let Entry::Vacant(open) = settled.entry(entry.0.text()) {
                    open.insert(true);
                    entries.push(entry.clone());
                }
            }
        }
    }
    entries.reverse();
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first(text: &str) -> Result<YamlNode, SyntaxError> {
        documents(text).next().unwrap()
    }

    #[test]
    fn values_know_their_lines_and_whether_they_were_quoted() {
        let root = first("# note\na: yes\nb: \"yes\"\nc:\n").unwrap();
        let [a, b, c] = ["a", "b", "c"].map(|key| root.get(key).unwrap());
        assert_eq!((a.line, a.boolean()), (2, Some(true)));
        assert_eq!((b.line, b.boolean()), (3, None));
        assert!(c.is_null());
    }

    #[test]
    fn own_keys_win_over_merged_ones() {
        let root = first("base: &base {a: 1, b: 2}\nuse: {b: 3, <<: *base}").unwrap();
        let value = |key| root.get("use").unwrap().get(key).unwrap().text().unwrap();
        assert_eq!((value("a"), value("b")), ("1", "3"));
    }

    #[test]
    fn an_alias_bomb_is_refused() {
        let levels: Vec<_> = (1..40)
            .map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]", n - 1))
            .collect();
        let error = first(&format!("a0: &a0 x\n{}", levels.join("\n"))).unwrap_err();
        assert!(error.cause.contains("aliases expanded"), "{error}");
    }

    #[test]
    fn aliases_cannot_multiply_a_long_text() {
        let text = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(10));
        assert!(first(&text).unwrap_err().cause.contains("10 MiB"));
    }

    #[test]
    fn aliases_cannot_stack_depth() {
        let nest = |inner: &str| format!("{}{inner}{}", "[".repeat(60), "]".repeat(60));
        let error = first(&format!("a: &a {}\nb: {}", nest("x"), nest("*a"))).unwrap_err();
        assert_eq!(
            error.to_string(),
            "line 2: passes nodevigil's limit of 100 levels of nesting"
        );
    }

    #[test]
    fn too_many_values_are_refused() {
        let error = first(&"- a\n".repeat(MAX_VALUES)).unwrap_err();
        assert!(error.cause.contains("100000 values"), "{error}");
    }

    #[test]
    fn a_long_run_of_comments_is_skipped() {
        let root = first(&format!("a:\n{}- b", "# note\n".repeat(500))).unwrap();
        assert!(matches!(root.get("a").unwrap().value, Value::List(_)));
    }

    #[test]
    fn a_broken_second_document_leaves_the_first_whole() {
        let read: Vec<_> = documents("a: 1\n---\n[")
            .take(2)
            .map(|document| document.is_ok())
            .collect();
        assert_eq!(read, [true, false]);
    }
}
