//! The kubelet's verdict on a static pod manifest.
//!
//! As in the kubelet, bytes become a tree (`syntax`), the tree a pod (`decode`), and the pod is validated (`rules`).

mod decode;
mod dialect;
mod path;
mod rules;
mod scalar;
mod schema;
mod syntax;
#[cfg(test)]
mod tests;

use std::fmt;

use self::{
    decode::Decoder,
    path::{Path, Step},
    schema::Shape,
    syntax::Document,
};
use crate::yaml::{Value, YamlNode};

/// The largest manifest that the kubelet reads.
pub const MAX_BYTES: u64 = (10 << 20) - 1;
/// Assumed where no Node says which kubelet it runs.
pub const DEFAULT_KUBELET_MINOR: u32 = 34;

/// The kubelet whose verdict is wanted.
#[derive(Clone, Copy, Debug)]
pub struct Kubelet<'a> {
    pub node_name: &'a str,
    /// The 34 of v1.34.3.
    pub minor: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Accepted {
    /// As written, with known fields only and no nulls. Quantities are strings.
    pub pod: serde_json::Value,
    /// What the kubelet silently ignores.
    pub warnings: Vec<String>,
}

/// The first thing wrong with a manifest. It never holds one of the manifest's values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    line: Option<usize>,
    cause: String,
}

impl Refusal {
    fn at(line: usize, cause: &str) -> Self {
        Self {
            line: Some(line),
            cause: cause.to_owned(),
        }
    }

    fn whole(cause: &str) -> Self {
        Self {
            line: None,
            cause: cause.to_owned(),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.line {
            Some(line) => write!(formatter, "line {line}: {}", self.cause),
            None => formatter.write_str(&self.cause),
        }
    }
}

impl std::error::Error for Refusal {}

/// Judges a file of the manifest folder, which holds one Pod.
pub fn judge_file(bytes: &[u8], kubelet: Kubelet) -> Result<Accepted, Refusal> {
    let document = syntax::read(bytes)?;
    match kind(&document.root)? {
        "Pod" => judge_pod(&document, &document.root, &Path::default(), kubelet),
        _ => Err(wrong(&document.root, "kind", "must be Pod")),
    }
}

/// Judges the answer from a manifest URL: a Pod, a PodList, or nothing at all, which means no pods.
pub fn judge_body(bytes: &[u8], kubelet: Kubelet) -> Result<Vec<Accepted>, Refusal> {
    if bytes.is_empty() {
        return Ok(Vec::new());
    }
    let document = syntax::read(bytes)?;
    match kind(&document.root)? {
        "Pod" => Ok(vec![judge_pod(
            &document,
            &document.root,
            &Path::default(),
            kubelet,
        )?]),
        "PodList" => judge_list(&document, kubelet),
        _ => Err(wrong(&document.root, "kind", "must be Pod or PodList")),
    }
}

fn judge_list(document: &Document, kubelet: Kubelet) -> Result<Vec<Accepted>, Refusal> {
    let root = &document.root;
    Decoder::new(document.syntax, kubelet.minor).decode(
        root,
        Shape::Struct("PodList"),
        &Path::default(),
    )?;
    let Some(Value::List(items)) = root.get("items").map(|items| &items.value) else {
        return Ok(Vec::new());
    };
    let path = Path::default().then(Step::Key("items"));
    let judge = |(index, item)| judge_pod(document, item, &path.then(Step::Index(index)), kubelet);
    items.iter().enumerate().map(judge).collect()
}

fn judge_pod(
    document: &Document,
    node: &YamlNode,
    path: &Path,
    kubelet: Kubelet,
) -> Result<Accepted, Refusal> {
    let mut decoder = Decoder::new(document.syntax, kubelet.minor);
    let pod = decoder.decode(node, Shape::Struct("Pod"), path)?;
    rules::check(&pod, kubelet).map_err(|flaw| {
        let field = flaw.path(&pod, path).unwrap_or_default();
        field.tell(&document.root, &flaw.what)
    })?;
    let mut warnings = decoder.take_warnings();
    warnings.extend(
        document
            .ignored
            .map(|line| format!("line {line}: only the first YAML document is read")),
    );
    Ok(Accepted { pod, warnings })
}

/// The kind of a `v1` object. Only these two keys may be written in any case.
fn kind(root: &YamlNode) -> Result<&str, Refusal> {
    let Value::Map(entries) = &root.value else {
        return Err(Refusal::whole(if root.is_null() {
            "the manifest is empty"
        } else {
            "the manifest must be a map with apiVersion, kind, metadata and spec"
        }));
    };
    let text = |name: &str| {
        let named = |key: &YamlNode| key.text().is_some_and(|key| key.eq_ignore_ascii_case(name));
        entries
            .iter()
            .rfind(|(key, _)| named(key))
            .and_then(|(_, value)| value.text())
    };
    let kind = text("kind").unwrap_or_default();
    if kind.starts_with("Pod") && !matches!(text("apiVersion"), Some("v1" | "/v1")) {
        return Err(wrong(root, "apiVersion", "must be v1"));
    }
    Ok(kind)
}

fn wrong(root: &YamlNode, field: &str, what: &str) -> Refusal {
    Path::default().then(Step::Key(field)).tell(root, what)
}
