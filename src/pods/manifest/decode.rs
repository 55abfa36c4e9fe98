//! Holds a manifest's tree against the schema: wrong types are refused, and unknown fields left out.

use std::{borrow::Cow, collections::HashMap};

use serde_json::{Map, Value as Json};

use super::{
    Refusal,
    path::{Path, Step},
    scalar::Scalar,
    schema::{self, Shape},
    syntax::Syntax,
};
use crate::{
    model::quantity,
    yaml::{Value, YamlNode},
};

const MAX_WARNINGS: usize = 20;

pub struct Decoder {
    syntax: Syntax,
    minor: u32,
    warnings: Vec<String>,
    untold: usize,
    /// Off where only the types are of interest.
    pub keeps_lists: bool,
}

impl Decoder {
    pub fn new(syntax: Syntax, minor: u32) -> Self {
        Self {
            syntax,
            minor,
            warnings: Vec::new(),
            untold: 0,
            keeps_lists: true,
        }
    }

    /// The warnings since the last call.
    pub fn take_warnings(&mut self) -> Vec<String> {
        if self.untold > 0 {
            self.warnings
                .push(format!("and {} more", std::mem::take(&mut self.untold)));
        }
        std::mem::take(&mut self.warnings)
    }

    fn warn(&mut self, path: &Path, line: usize, what: impl FnOnce() -> String) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings
                .push(path.tell_at(Some(line), &what()).to_string());
        } else {
            self.untold += 1;
        }
    }

    pub fn decode(&mut self, node: &YamlNode, shape: Shape, path: &Path) -> Result<Json, Refusal> {
        match (shape, &node.value) {
            (Shape::List(item), Value::List(items)) => {
                let mut list = Vec::with_capacity(items.len());
                for (index, node) in items.iter().enumerate() {
                    let path = path.then(Step::Index(index));
                    let value = self.decode(node, Shape::named(item), &path)?;
                    list.extend(self.keeps_lists.then_some(value));
                }
                Ok(list.into())
            }
            (Shape::Struct(_) | Shape::Map(_) | Shape::Any, Value::Map(entries)) => {
                self.map(entries, shape, path)
            }
            // Only server-side apply's bookkeeping has no shape, and only its keys mean anything.
            (Shape::Any, _) => Ok(Map::new().into()),
            _ => self
                .scalar(node, shape)
                .ok_or_else(|| mismatch(node, shape, path)),
        }
    }

    fn map(
        &mut self,
        entries: &[(YamlNode, YamlNode)],
        shape: Shape,
        path: &Path,
    ) -> Result<Json, Refusal> {
        let fields = match shape {
            Shape::Struct(name) => schema::fields(name, self.minor),
            _ => Vec::new(),
        };
        let names: Vec<_> = entries.iter().map(|(key, _)| key_name(key)).collect();
        let last: HashMap<_, _> = names.iter().zip(0..).collect();
        let mut map = Map::new();
        for (index, (name, (key, node))) in names.iter().zip(entries).enumerate() {
            let inner = match shape {
                Shape::Map(item) => Some(Shape::named(item)),
                Shape::Any => Some(shape),
                _ => fields
                    .iter()
                    .find(|(field, _)| field == name)
                    .map(|(_, shape)| *shape),
            };
            let Some(inner) = inner else {
                // In `{value: a,b}` the comma makes a key with no value out of half a value.
                let shown = if node.is_null() && node.text() != Some("null") {
                    ""
                } else {
                    name
                };
                self.warn(&path.then(Step::Key(shown)), key.line, || {
                    unknown(name, &fields)
                });
                continue;
            };
            let path = path.then(Step::Key(name));
            if last.get(name) != Some(&index) {
                self.warn(&path, key.line, || {
                    "is given again further on, which overrides it".to_owned()
                });
                if self.syntax == Syntax::Yaml {
                    continue;
                }
            }
            // In a list or a map of the user's own, null stands for an empty value.
            if !node.is_null() || !matches!(shape, Shape::Struct(_)) {
                let value = self.decode(node, inner, &path)?;
                overlay(map.entry(name.as_ref()).or_insert(Json::Null), value);
            } else if inner != Shape::String {
                map.remove(name.as_ref());
            }
        }
        Ok(map.into())
    }

    fn scalar(&self, node: &YamlNode, shape: Shape) -> Option<Json> {
        let scalar = match Scalar::of(node)? {
            // YAML's 1.0 and 1e3 reach the kubelet as 1 and 1000.
            Scalar::Float(float) if self.syntax == Syntax::Yaml => float
                .to_string()
                .parse()
                .map_or(Scalar::Float(float), Scalar::Integer),
            scalar => scalar,
        };
        let quantity = |text: &str| quantity::nanos(text).map(|_| text.into());
        match (shape, scalar) {
            (Shape::Struct(_), Scalar::Null) => Some(Map::new().into()),
            (Shape::String, Scalar::Null) => Some("".into()),
            (Shape::Int32 | Shape::Int64, Scalar::Null) => Some(0.into()),
            (Shape::Quantity, Scalar::Null) => Some("0".into()),
            (Shape::String | Shape::Port, Scalar::Text(text)) => Some(text.into()),
            (Shape::Bool, Scalar::Bool(truth)) => Some(truth.into()),
            (Shape::Int32 | Shape::Port, Scalar::Integer(whole)) => {
                i32::try_from(whole).ok().map(Json::from)
            }
            (Shape::Int64, Scalar::Integer(whole)) => i64::try_from(whole).ok().map(Json::from),
            (Shape::Quantity, Scalar::Text(text)) => quantity(text.trim_matches(' ')),
            (Shape::Quantity, Scalar::Integer(whole)) => quantity(&whole.to_string()),
            (Shape::Quantity, Scalar::Float(float)) => quantity(&float.to_string()),
            (Shape::Time, Scalar::Text(text)) => is_time(text).then(|| text.into()),
            _ => None,
        }
    }
}

/// A key as it reads once YAML has become JSON.
fn key_name(key: &YamlNode) -> Cow<'_, str> {
    match Scalar::of(key) {
        Some(Scalar::Bool(truth)) => truth.to_string().into(),
        Some(Scalar::Integer(whole)) => whole.to_string().into(),
        Some(Scalar::Float(float)) => float.to_string().into(),
        _ => key.text().unwrap_or_default().into(),
    }
}

/// A key that JSON repeats is decoded on top of its earlier value.
fn overlay(earlier: &mut Json, later: Json) {
    match (earlier, later) {
        (Json::Object(earlier), Json::Object(later)) => {
            for (key, value) in later {
                overlay(earlier.entry(key).or_insert(Json::Null), value);
            }
        }
        (Json::Array(earlier), Json::Array(later)) => {
            earlier.resize(later.len(), Json::Null);
            earlier
                .iter_mut()
                .zip(later)
                .for_each(|(item, value)| overlay(item, value));
        }
        (earlier, later) => *earlier = later,
    }
}

fn is_time(text: &str) -> bool {
    let zone = text
        .len()
        .checked_sub("+00:00".len())
        .and_then(|start| text.get(start..=start));
    text.get(10..11) == Some("T")
        && text.get(16..17) == Some(":")
        && (text.ends_with('Z') || matches!(zone, Some("+" | "-")))
        && text
            .trim_end_matches('Z')
            .parse::<jiff::civil::DateTime>()
            .is_ok()
}

fn unknown(name: &str, fields: &[(&str, Shape)]) -> String {
    let name: String = name.chars().take(64).collect::<String>().to_lowercase();
    let nearest = fields
        .iter()
        .map(|(field, _)| (strsim::osa_distance(&name, &field.to_lowercase()), field))
        .filter(|(distance, field)| *distance <= field.len().div_ceil(4))
        .min();
    let hint = nearest.map(|(_, field)| format!("; did you mean {field}?"));
    format!(
        "is an unknown field and is ignored{}",
        hint.unwrap_or_default()
    )
}

fn mismatch(node: &YamlNode, shape: Shape, path: &Path) -> Refusal {
    let found = match (shape, Scalar::of(node)) {
        (Shape::String, Some(Scalar::Bool(_))) => ", not a boolean: put it in quotes",
        (Shape::String, Some(_)) => ", not a number: put it in quotes",
        (Shape::Bool | Shape::Int32 | Shape::Int64, Some(Scalar::Text(_))) => ", not a string",
        (_, None) if matches!(node.value, Value::List(_)) => ", not a list",
        (_, None) => ", not a map",
        _ => "",
    };
    path.tell_at(
        Some(node.line),
        &format!("must be {}{found}", shape.described()),
    )
}
