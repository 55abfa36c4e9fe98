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
use crate::{
    model::text::one_line_of,
    yaml::{self, SyntaxError, Value, YamlNode},
};

/// The largest manifest that the kubelet reads.
pub const MAX_BYTES: u64 = (10 << 20) - 1;
/// A PodList of up to this many bytes may have this many values in all.
const SMALL_LIST: (usize, usize) = (4 << 20, 300_000);
const MAX_PODS: usize = 1000;
/// A warning is kept for as long as its file is there.
const MAX_CAUSE: usize = 500;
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
    /// Then nothing is known of the kubelet's verdict.
    pub is_own_limit: bool,
}

impl Refusal {
    fn new(line: Option<usize>, cause: &str) -> Self {
        Self {
            line,
            cause: one_line_of(cause, MAX_CAUSE),
            is_own_limit: false,
        }
    }

    fn at(line: usize, cause: &str) -> Self {
        Self::new(Some(line), cause)
    }

    fn whole(cause: &str) -> Self {
        Self::new(None, cause)
    }

    /// `context` is said before the cause, unless that is a limit of ours.
    fn of(error: &SyntaxError, context: &str) -> Self {
        let context = if error.is_own_limit { "" } else { context };
        Self {
            is_own_limit: error.is_own_limit,
            ..Self::at(error.line, &format!("{context}{}", error.cause))
        }
    }

    fn past_limit(line: usize, limit: &str) -> Self {
        Self::of(&SyntaxError::past_limit(line, limit), "")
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
pub fn judge_file(bytes: impl AsRef<[u8]>, kubelet: Kubelet) -> Result<Accepted, Refusal> {
    let document = syntax::read(bytes.as_ref(), yaml::MAX_VALUES)?;
    drop(bytes);
    match kind(&document.root)? {
        "Pod" => judge_pod(&document, &document.root, &Path::default(), kubelet),
        _ => Err(wrong(&document.root, "kind", "must be Pod")),
    }
}

/// Judges the answer from a manifest URL: a Pod, a PodList, or nothing at all, which means no pods.
///
/// Of each pod only what `keep` returns is kept, so that no two are held whole.
pub fn judge_body<T>(
    bytes: impl AsRef<[u8]>,
    kubelet: Kubelet,
    mut keep: impl FnMut(Accepted) -> T,
) -> Result<Vec<T>, Refusal> {
    let max_values = match bytes.as_ref().len() {
        0 => return Ok(Vec::new()),
        length if length <= SMALL_LIST.0 => SMALL_LIST.1,
        _ => yaml::MAX_VALUES,
    };
    let document = syntax::read(bytes.as_ref(), max_values)?;
    drop(bytes);
    let mut judge = |node, path| judge_pod(&document, node, &path, kubelet).map(&mut keep);
    match kind(&document.root)? {
        "Pod" => Ok(vec![judge(&document.root, Path::default())?]),
        "PodList" => {
            let path = Path::default().then(Step::Key("items"));
            let items = items(&document, kubelet)?.iter().enumerate();
            (items.map(|(index, item)| judge(item, path.then(Step::Index(index))))).collect()
        }
        _ => Err(wrong(&document.root, "kind", "must be Pod or PodList")),
    }
}

/// As in the kubelet, a wrong type anywhere in a PodList comes before any pod's validation.
fn items<'a>(document: &'a Document, kubelet: Kubelet) -> Result<&'a [YamlNode], Refusal> {
    let root = &document.root;
    let mut decoder = Decoder::new(document.syntax, kubelet.minor);
    decoder.keeps_lists = false;
    decoder.decode(root, Shape::Struct("PodList"), &Path::default())?;
    let Some(Value::List(items)) = root.get("items").map(|items| &items.value) else {
        return Ok(&[]);
    };
    match items.get(MAX_PODS) {
        Some(item) => Err(Refusal::past_limit(item.line, &format!("{MAX_PODS} pods"))),
        None => Ok(items),
    }
}

fn judge_pod(
    document: &Document,
    node: &YamlNode,
    path: &Path,
    kubelet: Kubelet,
) -> Result<Accepted, Refusal> {
    if node.values() > yaml::MAX_VALUES {
        let limit = format!("{} values in a pod", yaml::MAX_VALUES);
        return Err(Refusal::past_limit(node.line, &limit));
    }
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
