//! Reads a manifest's bytes into a tree, as JSON or as YAML by the kubelet's rule.

use granit_parser::{Event, ScalarStyle, StructureStyle};

use super::{MAX_BYTES, Refusal, dialect, scalar::Scalar};
use crate::yaml::{self, Precedence, SyntaxError, Tree, Value, YamlNode};

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Json,
    Yaml,
}

pub struct Document {
    pub root: YamlNode,
    pub syntax: Syntax,
    /// The line of a later document, which the kubelet does not read.
    pub ignored: Option<usize>,
}

pub fn read(bytes: &[u8], max_values: usize) -> Result<Document, Refusal> {
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Refusal::whole("the manifest must be smaller than 10 MiB"));
    }
    // The kubelet looks at the bytes, so JSON behind a byte-order mark is YAML to it.
    let is_json = bytes.trim_ascii_start().starts_with(b"{");
    // Each byte that is not UTF-8 becomes three.
    let broken = bytes.utf8_chunks().filter(|it| !it.invalid().is_empty());
    if is_json && bytes.len() + 2 * broken.count() > yaml::MAX_TEXT {
        return Err(Refusal::past_limit(1, "10 MiB of text, as UTF-8"));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_json {
        return Ok(Document {
            root: json(&text, max_values)?,
            syntax: Syntax::Json,
            ignored: None,
        });
    }
    if let Some(at) = text.find(|next| is_forbidden(next) || malformed && next == '\u{fffd}') {
        return Err(Refusal::at(
            dialect::line_of(&text, at),
            "not valid YAML: a control character, or text that is not UTF-8",
        ));
    }
    let (root, ignored) = dialect::first_document(text, max_values)
        .map_err(|error| Refusal::of(&error, "not valid YAML: "))?
        .ok_or_else(|| Refusal::whole("the manifest is empty"))?;
    fits_json(&root)?;
    Ok(Document {
        root,
        syntax: Syntax::Yaml,
        ignored,
    })
}

fn is_forbidden(character: char) -> bool {
    character.is_control() && !matches!(character, '\t' | '\n' | '\r' | '\u{85}')
        || matches!(character, '\u{fffe}' | '\u{ffff}')
}

/// The kubelet turns all of the YAML into JSON first, unknown fields included.
fn fits_json(node: &YamlNode) -> Result<(), Refusal> {
    match &node.value {
        Value::List(items) => items.iter().try_for_each(fits_json),
        Value::Map(entries) => entries
            .iter()
            .try_for_each(|(key, value)| match Scalar::of(key) {
                None | Some(Scalar::Null) => Err(Refusal::at(
                    key.line,
                    "a key cannot be null, a list or a map",
                )),
                Some(_) => fits_json(value),
            }),
        Value::Scalar { .. } => match Scalar::of(node) {
            Some(Scalar::Float(float)) if float.is_nan() => {
                Err(Refusal::at(node.line, "a number must be finite"))
            }
            _ => Ok(()),
        },
    }
}

/// `serde_json` judges the syntax but tells no lines, so the text that it passed is then cut into tokens here.
fn json(text: &str, max_values: usize) -> Result<YamlNode, Refusal> {
    if let Err(error) = serde_json::from_str::<serde::de::IgnoredAny>(text) {
        let cause =
            format!("not valid JSON, which a manifest that starts with '{{' must be: {error}");
        return Err(Refusal::at(
            error.line(),
            cause.split(" at line ").next().unwrap_or_default(),
        ));
    }
    let refuse = |error: SyntaxError| Refusal::of(&error, "");
    let (mut tree, mut line, mut rest) = (Tree::new(Precedence::OwnKeys, max_values), 1, text);
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '"' => string_length(rest),
            '-' | '0'..='9' | 'a'..='z' => rest
                .find(|next| ",]} \t\r\n".contains(next))
                .unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        let token;
        (token, rest) = rest.split_at(length);
        line += usize::from(first == '\n');
        let event = match first {
            '{' => Event::MappingStart(StructureStyle::Flow, 0, None),
            '[' => Event::SequenceStart(StructureStyle::Flow, 0, None),
            '}' => Event::MappingEnd,
            ']' => Event::SequenceEnd,
            '"' => {
                // Half a surrogate pair is no error to the kubelet.
                let string = serde_json::from_str::<String>(token).map_or(token.into(), Into::into);
                Event::Scalar(string, ScalarStyle::DoubleQuoted, 0, None)
            }
            '-' | '0'..='9' | 'a'..='z' => Event::Scalar(token.into(), ScalarStyle::Plain, 0, None),
            _ => continue,
        };
        tree.take(event, line).map_err(refuse)?;
    }
    let root = tree.take(Event::DocumentEnd, line).map_err(refuse)?;
    root.ok_or_else(|| Refusal::whole("the manifest is empty"))
}

/// Of the JSON string that `text` starts with, quotes included.
fn string_length(text: &str) -> usize {
    let mut escaped = true;
    let end = text.bytes().position(|byte| {
        let ends = byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        ends
    });
    end.map_or(text.len(), |end| end + 1)
}
