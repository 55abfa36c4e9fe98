//! The config's JSON Schema. It has the keys and their types, and not the rules between keys.

use serde_json::{Map, Value, json};

use super::keys::{self, Key, Type};
use crate::{
    checks::CHECKS,
    model::options::{MAX_ITEMS, OptionType},
};

pub fn json_schema() -> Value {
    let mut schema = table(keys::ROOT, []);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    let checks = CHECKS.iter().map(|check| {
        let own = check.keys.iter().map(|key| (key.name, of_option(key.kind)));
        (check.name, table(keys::CHECK, own))
    });
    schema["definitions"] =
        json!({"requirement": table(keys::REQUIREMENT, []), "checks": table(&[], checks)});
    schema
}

fn of(kind: Type) -> Value {
    match kind {
        // The reader takes any scalar as the text that it is written as.
        Type::Text => json!({"type": ["string", "number", "boolean"]}),
        Type::Flag => json!({"enum": [true, false, "true", "false"]}),
        Type::Duration => {
            json!({"type": ["string", "integer"], "maximum": 0, "pattern": r"^\+?(0|([0-9.]+(ns|us|µs|μs|ms|s|m|h))+)$"})
        }
        Type::Count(max) => {
            json!({"type": ["integer", "string"], "minimum": 1, "maximum": max, "pattern": "^[0-9]+$"})
        }
        Type::MaxNodes => {
            json!({"type": ["integer", "string"], "minimum": 1, "maximum": keys::MAX_NODES, "pattern": "^([0-9]+|([1-9][0-9]?|100)%|unlimited)$"})
        }
        Type::Choice(words) => json!({"enum": words}),
        Type::List(item) => json!({"type": "array", "items": of(*item)}),
        Type::Map(value) => json!({"type": "object", "additionalProperties": of(*value)}),
        Type::Table(keys) => table(keys, []),
        Type::Either(kinds) => json!({"anyOf": kinds.iter().copied().map(of).collect::<Vec<_>>()}),
        Type::Requirement => json!({"$ref": "#/definitions/requirement"}),
        Type::Checks => json!({"$ref": "#/definitions/checks"}),
    }
}

fn of_option(kind: OptionType) -> Value {
    let number = |max| json!({"type": ["number", "string"], "exclusiveMinimum": 0, "maximum": max});
    match kind {
        OptionType::Percent => number(100),
        OptionType::Hours => number(8760),
        OptionType::Count { max, .. } => number(max),
        OptionType::Duration => of(Type::Duration),
        OptionType::Address | OptionType::Socket | OptionType::Path | OptionType::Url => {
            json!({"type": "string"})
        }
        OptionType::Program => json!({"type": ["boolean", "string"]}),
        OptionType::Unit | OptionType::DnsName => of(Type::Text),
        OptionType::Choice(words) => of(Type::Choice(words)),
        OptionType::List(item) => {
            json!({"type": "array", "items": of_option(*item), "maxItems": MAX_ITEMS})
        }
    }
}

/// `more` are optional keys with their schemas. An optional key with no value counts as left out.
fn table(keys: &[Key], more: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    let required: Vec<_> = keys
        .iter()
        .filter(|key| key.is_required)
        .map(|key| key.name)
        .collect();
    let all = keys.iter().map(|key| (key.name, of(key.kind))).chain(more);
    let properties: Map<_, _> = all
        .map(|(name, schema)| {
            if required.contains(&name) {
                (name.to_owned(), schema)
            } else {
                (
                    name.to_owned(),
                    json!({"if": {"type": "null"}, "else": schema}),
                )
            }
        })
        .collect();
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}
