//! A pod's labels, in a bounded amount of memory.

/// Of all keys and values, with two separators for each label.
pub const MAX_BYTES: usize = 8 << 10;
/// Names a pod's Deployment, so it is never cut.
pub const TEMPLATE_HASH: &str = "pod-template-hash";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels {
    /// A line of `key=value` for each. Kubernetes allows neither separator in a key or a value.
    lines: Box<str>,
    /// Whether some are left out.
    pub is_cut: bool,
}

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        (self.lines.lines()).find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(labels: I) -> Self {
        let (mut lines, mut is_cut) = (String::new(), false);
        for (key, value) in labels {
            let line = [key.as_ref(), "=", value.as_ref(), "\n"];
            let length: usize = line.iter().map(|part| part.len()).sum();
            if lines.len() + length <= MAX_BYTES || line[0] == TEMPLATE_HASH {
                lines.extend(line);
            } else {
                is_cut = true;
            }
        }
        Self {
            lines: lines.into(),
            is_cut,
        }
    }
}
