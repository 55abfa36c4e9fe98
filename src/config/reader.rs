//! Reads values out of the config's YAML, and collects every mistake with its line.

use std::{cell::RefCell, fmt::Display, path::PathBuf, str::FromStr, time::Duration};

use super::keys::{self, Key};
use crate::{
    model::{names, options::parse_url, time::parse_duration},
    yaml::{Value, YamlNode},
};

/// Each with its line.
#[derive(Debug, Default)]
pub struct Mistakes(RefCell<Vec<(usize, String)>>);

impl Mistakes {
    /// Notes a mistake that explains all others on its line.
    pub fn replace(&self, line: usize, cause: String) {
        let mut mistakes = self.0.borrow_mut();
        mistakes.retain(|(other, _)| *other != line);
        mistakes.push((line, cause));
    }

    pub fn into_sorted(self) -> Vec<(usize, String)> {
        let mut mistakes = self.0.into_inner();
        mistakes.sort_by_key(|(line, _)| *line);
        mistakes.dedup();
        mistakes
    }
}

/// A value in the config. Its readers note a mistake and return nothing if it is not what they read.
#[derive(Clone, Debug)]
pub struct Field<'a> {
    node: &'a YamlNode,
    path: String,
    /// What stands in for each mistake here and below, where keys and values can be secrets.
    secret: Option<&'static str>,
    /// Whether the file has bytes that could not be decoded. They do no harm in a comment.
    is_lossy: bool,
    mistakes: &'a Mistakes,
}

/// A map whose keys have been checked.
#[derive(Debug)]
pub struct Table<'a>(Field<'a>);

impl<'a> Field<'a> {
    pub fn root(node: &'a YamlNode, mistakes: &'a Mistakes, is_lossy: bool) -> Self {
        Self {
            is_lossy,
            node,
            path: String::new(),
            secret: None,
            mistakes,
        }
    }

    /// The same field, in which every mistake reads `cause` and names no key below it.
    pub fn secret(&self, cause: &'static str) -> Self {
        Self {
            secret: Some(cause),
            ..self.clone()
        }
    }

    pub fn complain(&self, cause: impl Display) {
        let cause = self.secret.map_or_else(|| cause.to_string(), str::to_owned);
        let colon = if self.path.is_empty() { "" } else { ": " };
        self.mistakes
            .0
            .borrow_mut()
            .push((self.node.line, format!("{}{colon}{cause}", self.path)));
    }

    pub fn refuse<T>(&self, cause: impl Display) -> Option<T> {
        self.complain(cause);
        None
    }

    fn child(&self, node: &'a YamlNode, key: &str) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        let path = match self.secret {
            Some(_) => self.path.clone(),
            None => format!("{}{dot}{key}", self.path),
        };
        Self {
            node,
            path,
            ..*self
        }
    }

    pub fn is_null(&self) -> bool {
        self.node.is_null()
    }

    pub fn is_map(&self) -> bool {
        matches!(self.node.value, Value::Map(_))
    }

    /// The entries of a map with any keys.
    pub fn entries(&self) -> Option<Vec<(Self, Self)>> {
        let Value::Map(entries) = &self.node.value else {
            return self.refuse("must be a map of keys and values");
        };
        let mut seen = std::collections::HashSet::new();
        let mut fields = Vec::new();
        for (key, value) in entries.iter() {
            let (name, key) = (
                key.text().unwrap_or_default(),
                Self {
                    node: key,
                    ..self.clone()
                },
            );
            if !seen.insert(name) {
                key.complain(format_args!("the key {} is given twice", quoted_key(name)));
            }
            fields.push((key, self.child(value, name)));
        }
        Some(fields)
    }

    pub fn table(&self, keys: &[Key]) -> Option<Table<'a>> {
        self.table_of(&keys::names(keys))
    }

    pub fn table_of(&self, known: &[&str]) -> Option<Table<'a>> {
        for (key, _) in self.entries()? {
            key.one_of("key", known);
        }
        Some(Table(self.clone()))
    }

    pub fn list(&self) -> Vec<Self> {
        let Value::List(items) = &self.node.value else {
            return self.refuse("must be a list").unwrap_or_default();
        };
        let item = |(at, node)| Self {
            node,
            path: format!("{}[{at}]", self.path),
            ..*self
        };
        items.iter().enumerate().map(item).collect()
    }

    /// `cause` is the mistake if it is no list or an empty one.
    pub fn non_empty_list(&self, cause: &str) -> Vec<Self> {
        match &self.node.value {
            Value::List(items) if !items.is_empty() => self.list(),
            _ => self.refuse(cause).unwrap_or_default(),
        }
    }

    pub fn is(&self, text: &str) -> bool {
        self.node.text() == Some(text)
    }

    pub fn text(&self) -> Option<&'a str> {
        match self.node.text() {
            None => {
                self.refuse("must be a single value; put text that starts with [ or { in quotes")
            }
            Some(text) if self.is_lossy && text.contains(char::REPLACEMENT_CHARACTER) => {
                self.refuse("holds bytes that are not UTF-8; save the file as UTF-8")
            }
            text => text,
        }
    }

    /// Text that passes `test`, which `wanted` describes.
    pub fn text_that(&self, test: fn(&str) -> bool, wanted: &str) -> Option<&'a str> {
        self.parsed(|text| test(text).then_some(text), wanted)
    }

    fn parsed<T>(&self, parse: impl FnOnce(&'a str) -> Option<T>, wanted: &str) -> Option<T> {
        let text = self.text()?;
        parse(text).or_else(|| self.refuse(format_args!("{} is not {wanted}", quoted(text))))
    }

    /// One of `known`, each of which is a `what`. A mistake names the nearest.
    pub fn one_of<'k>(&self, what: &str, known: &[&'k str]) -> Option<&'k str> {
        let text = self.text()?;
        if let Some(found) = known.iter().find(|name| **name == text) {
            return Some(found);
        }
        let typed: String = text.to_lowercase().chars().take(64).collect();
        let likeness = |name: &str| strsim::jaro_winkler(&typed, &name.to_lowercase());
        let nearest = known
            .iter()
            .max_by(|one, other| likeness(one).total_cmp(&likeness(other)))?;
        let all = if known.len() <= 4 {
            format!(" (known: {})", known.join(", "))
        } else {
            String::new()
        };
        self.refuse(format_args!(
            "unknown {what} {}; the nearest is {nearest:?}{all}",
            quoted_key(text)
        ))
    }

    pub fn parse<T: FromStr<Err = String>>(&self) -> Option<T> {
        self.text()?
            .parse()
            .map_or_else(|cause| self.refuse(cause), Some)
    }

    pub fn flag(&self) -> Option<bool> {
        self.parsed(|_| self.as_flag(), "true or false")
    }

    /// For a key that may also hold other text.
    pub fn as_flag(&self) -> Option<bool> {
        self.node.boolean().or_else(|| self.text()?.parse().ok())
    }

    pub fn count(&self, max: u32) -> Option<u32> {
        let in_range = |count: &u32| (1..=max).contains(count);
        self.parsed(
            |text| text.parse().ok().filter(in_range),
            &format!("a whole number from 1 to {max}"),
        )
    }

    pub fn duration(&self) -> Option<Duration> {
        self.parsed(parse_duration, "a duration such as 30s, 5m or 1h30m")
    }

    /// A duration between runs or until something ends, which cannot be nothing.
    pub fn span(&self) -> Option<Duration> {
        let long_enough = |span: &Duration| *span >= Duration::from_millis(10);
        self.duration().and_then(|span| {
            Some(span)
                .filter(long_enough)
                .or_else(|| self.refuse("must be at least 10ms"))
        })
    }

    pub fn node_path(&self) -> Option<PathBuf> {
        self.text_that(|text| text.starts_with('/'), "an absolute path")
            .map(PathBuf::from)
    }

    pub fn url(&self) -> Option<http::Uri> {
        parse_url(self.text()?).map_or_else(|cause| self.refuse(cause), Some)
    }

    /// A reason or a condition's type.
    pub fn name(&self) -> Option<&'a str> {
        self.text_that(
            names::is_qualified_name,
            "a name such as DiskFailing: at most 63 letters, digits, '-', '_' or '.'",
        )
    }
}

impl<'a> Table<'a> {
    /// A key with no value counts as left out.
    pub fn get(&self, key: &str) -> Option<Field<'a>> {
        self.0
            .node
            .get(key)
            .filter(|node| !node.is_null())
            .map(|node| self.0.child(node, key))
    }

    /// As [`Self::get`], for a key whose lack of a value must not pass for its absence.
    pub fn get_even_if_empty(&self, key: &str) -> Option<Field<'a>> {
        self.0.node.get(key).map(|node| self.0.child(node, key))
    }

    pub fn read<T>(&self, key: &str, read: impl FnOnce(&Field<'a>) -> Option<T>) -> Option<T> {
        read(&self.get(key)?)
    }

    pub fn require(&self, key: &str) -> Option<Field<'a>> {
        self.get(key)
            .or_else(|| self.0.refuse(format_args!("the key {key:?} is missing")))
    }

    pub fn list(&self, key: &str) -> Vec<Field<'a>> {
        self.get(key).map(|field| field.list()).unwrap_or_default()
    }

    /// A longer list is refused unread.
    pub fn limited_list(&self, key: &str, max: usize) -> Vec<Field<'a>> {
        let items = self.list(key);
        match items.get(max) {
            Some(surplus) => surplus
                .refuse(format_args!("there can be at most {max} {key}"))
                .unwrap_or_default(),
            None => items,
        }
    }

    /// The one of `keys` that is given.
    pub fn choice<'k>(&self, keys: &[&'k str]) -> Option<(&'k str, Field<'a>)> {
        let mut given = keys.iter().filter_map(|key| Some((*key, self.get(key)?)));
        match (given.next(), given.next()) {
            (Some(choice), None) => Some(choice),
            _ => self
                .0
                .refuse(format_args!("needs exactly one of {}", keys.join(", "))),
        }
    }

    /// Notes a mistake for each of `keys` that is given.
    pub fn forbid(&self, keys: &[&str], cause: &str) {
        for field in keys.iter().filter_map(|key| self.get(key)) {
            field.complain(cause);
        }
    }
}

/// Short enough to leave room for the cause.
fn quoted(text: &str) -> String {
    let head = &text[..text.floor_char_boundary(100)];
    format!(
        "{head:?}{}",
        if head.len() < text.len() { "..." } else { "" }
    )
}

/// With no space after its colon, a key takes in its value, which can be a misplaced secret.
fn quoted_key(text: &str) -> String {
    match text.split_once(':') {
        Some((key, _)) => quoted(&format!("{key}:...")),
        None => quoted(text),
    }
}
