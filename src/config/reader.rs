//! Reads values out of the config's YAML, and collects every mistake with its line.

use std::{
    cell::RefCell, collections::HashSet, fmt::Display, path::PathBuf, str::FromStr, time::Duration,
};

use super::keys::{self, Key};
use crate::{
    model::{
        max_nodes::MaxNodes,
        names,
        options::parse_url,
        rule::{Rule, advice_on_condition},
        time::parse_duration,
    },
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

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    /// Adds `note` to the mistakes that `read` is the first to find.
    pub fn noting(&self, note: &str, read: impl FnOnce()) {
        let known = self.0.borrow().len();
        read();
        let mut mistakes = self.0.borrow_mut();
        let (mut new, earlier) = (
            mistakes.split_off(known),
            HashSet::<_>::from_iter(&*mistakes),
        );
        new.retain(|mistake| !earlier.contains(mistake));
        for (_, cause) in new.iter_mut().filter(|(_, it)| !it.starts_with("pools[")) {
            cause.push_str(note);
        }
        mistakes.extend(new);
    }

    pub fn append_to_all(&self, note: &str) {
        for (_, cause) in self.0.borrow_mut().iter_mut() {
            cause.push_str(note);
        }
    }

    pub fn into_sorted(self) -> Vec<(usize, String)> {
        let mut mistakes = self.0.into_inner();
        mistakes.sort_by_key(|(line, _)| *line);
        let mut seen = HashSet::new();
        mistakes.retain(|mistake| seen.insert(mistake.clone()));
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
    /// The same key in the config and in the earlier pools that this value is laid over.
    below: Vec<Self>,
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
            below: Vec::new(),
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
        self.at(node, path)
    }

    fn at(&self, node: &'a YamlNode, path: String) -> Self {
        Self {
            node,
            path,
            below: Vec::new(),
            ..*self
        }
    }

    fn layers(&self) -> impl Iterator<Item = &Self> {
        self.below.iter().chain([self])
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
        let mut seen = HashSet::new();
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

    /// The items of every layer.
    pub fn list(&self) -> Vec<Self> {
        self.layers().flat_map(Self::own_items).collect()
    }

    fn own_items(&self) -> Vec<Self> {
        let Value::List(items) = &self.node.value else {
            return self.refuse("must be a list").unwrap_or_default();
        };
        let item = |(at, node)| self.at(node, format!("{}[{at}]", self.path));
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

    pub fn parsed<T>(&self, parse: impl FnOnce(&'a str) -> Option<T>, wanted: &str) -> Option<T> {
        let text = self.text()?;
        parse(text).or_else(|| self.refuse(format_args!("{} is not {wanted}", quoted(text))))
    }

    /// One of `known`, each of which is a `what`. A mistake names the nearest.
    pub fn one_of<'k>(&self, what: &str, known: &[&'k str]) -> Option<&'k str> {
        let text = self.text()?;
        if let Some(found) = known.iter().find(|name| **name == text) {
            return Some(found);
        }
        let nearest = names::nearest(text, known)?;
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

    /// As [`Self::one_of`], with advice where a condition of `rules` is named in place of a reason.
    pub fn reason<'k, 'r>(
        &self,
        what: &str,
        known: &[&'k str],
        rules: impl IntoIterator<Item = &'r Rule>,
    ) -> Option<&'k str> {
        let name = self.text()?;
        match advice_on_condition(name, rules).filter(|_| !known.contains(&name)) {
            Some(advice) => self.refuse(advice),
            None => self.one_of(what, known),
        }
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

    /// Nothing for `unlimited`, or after a mistake.
    pub fn max_nodes(&self) -> Option<MaxNodes> {
        let number = |text: &str, max| text.parse().ok().filter(|it| (1..=max).contains(it));
        let parse = |text: &str| match text.strip_suffix('%') {
            _ if text == "unlimited" => Some(None),
            Some(percent) => number(percent, 100).map(MaxNodes::Percent).map(Some),
            None => number(text, keys::MAX_NODES).map(MaxNodes::Count).map(Some),
        };
        let wanted = format!(
            "a whole number from 1 to {}, a whole percentage such as 10%, or unlimited",
            keys::MAX_NODES
        );
        self.parsed(parse, &wanted).flatten()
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
    /// In the result lists add up, maps merge, and of other values the last counts.
    pub fn overlaid<'t>(&'t self, over: impl IntoIterator<Item = &'t Self>) -> Self {
        let mut below: Vec<_> = [self]
            .into_iter()
            .chain(over)
            .map(|it| it.0.clone())
            .collect();
        let top = below.pop().unwrap_or_else(|| self.0.clone());
        Self(Field { below, ..top })
    }

    /// A key with no value counts as left out.
    pub fn get(&self, key: &str) -> Option<Field<'a>> {
        let given = |layer: &Field<'a>| {
            let node = layer.node.get(key).filter(|node| !node.is_null())?;
            Some(layer.child(node, key))
        };
        let mut below: Vec<_> = self.0.layers().filter_map(given).collect();
        below.pop().map(|top| Field { below, ..top })
    }

    /// With no check of its form, which is left to whoever reads it.
    pub fn texts_at(&self, path: &[&str]) -> Vec<&'a str> {
        let items = |node: &'a YamlNode| match &node.value {
            Value::List(items) => &items[..],
            _ => std::slice::from_ref(node),
        };
        let mut nodes: Vec<_> = self.0.layers().map(|layer| layer.node).collect();
        for key in path {
            nodes = (nodes
                .iter()
                .filter_map(|node| node.get(key))
                .flat_map(items))
            .collect();
        }
        nodes.into_iter().filter_map(YamlNode::text).collect()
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
