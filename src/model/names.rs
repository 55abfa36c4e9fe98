//! Kubernetes' rules for names.

fn is_word(text: &str, max: usize, edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.len() <= max
        && bytes.first().is_some_and(edge)
        && bytes.last().is_some_and(edge)
        && bytes.iter().all(|byte| edge(byte) || inner.contains(byte))
}

/// Lower-case letters and digits, with any of `inner` between them.
pub fn is_lower_word(text: &str, max: usize, inner: &[u8]) -> bool {
    is_word(
        text,
        max,
        |byte| byte.is_ascii_lowercase() || byte.is_ascii_digit(),
        inner,
    )
}

/// A namespace's or a container's name.
pub fn is_dns_label(text: &str) -> bool {
    is_lower_word(text, 63, b"-")
}

/// The name of most objects.
pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|part| is_lower_word(part, 253, b"-"))
}

pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || is_word(text, 63, u8::is_ascii_alphanumeric, b"-_.")
}

/// The key of a label or a taint, or a condition's type.
pub fn is_qualified_name(text: &str) -> bool {
    let (prefix, name) = text
        .split_once('/')
        .map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_dns_subdomain) && !name.is_empty() && is_label_value(name)
}

/// The one of `known` that `typed` is most like.
pub fn nearest<T: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = T>) -> Option<T> {
    let typed: String = typed.to_lowercase().chars().take(64).collect();
    let likeness = |name: &T| strsim::jaro_winkler(&typed, &name.as_ref().to_lowercase());
    (known.into_iter()).max_by(|one, other| likeness(one).total_cmp(&likeness(other)))
}

/// Whether the control plane or the cloud provider's controller owns taints with this key.
pub fn is_kubernetes_taint(key: &str) -> bool {
    [
        "node.kubernetes.io/",
        "node.cloudprovider.kubernetes.io/",
        "node-role.kubernetes.io/",
    ]
    .iter()
    .any(|prefix| key.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_qualified_name_has_at_most_one_lower_case_prefix() {
        assert!(
            ["a", "A_b.c", "example.com/Not-ready"]
                .into_iter()
                .all(is_qualified_name)
        );
        let long = "a".repeat(64);
        assert!(
            ![
                "",
                "/a",
                "a/",
                "a/b/c",
                "Example.com/a",
                "a..b/c",
                "-a",
                "a b",
                &long
            ]
            .into_iter()
            .any(is_qualified_name)
        );
    }
}
