//! A command line's long flags.

use std::path::{Path, PathBuf};

/// Names and values, in the order given.
#[derive(Clone, Debug, Default)]
pub struct Flags(pub Vec<(String, String)>);

impl Flags {
    pub fn parse(words: &[String]) -> Self {
        let mut words = words.iter().map(String::as_str).peekable();
        let mut flags = Vec::new();
        while let Some(word) = words.next() {
            let Some(flag) = word.strip_prefix("--") else {
                continue;
            };
            let (name, value) = flag.split_once('=').unwrap_or_else(|| {
                let value = words.next_if(|next| !next.starts_with('-'));
                (flag, value.unwrap_or_default())
            });
            flags.push((name.replace('_', "-"), value.to_owned()));
        }
        Self(flags)
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        let named = self.0.iter().filter(move |flag| flag.0 == name);
        named.map(|flag| flag.1.as_str())
    }

    pub fn has(&self, name: &str) -> bool {
        self.all(name).next().is_some()
    }

    pub fn last(&self, name: &str) -> Option<&str> {
        self.all(name).last()
    }

    /// Whether its value holds a variable that could not be expanded.
    pub fn is_unresolved(&self, name: &str) -> bool {
        self.last(name).is_some_and(|value| value.contains('$'))
    }

    /// A service's working directory is `/`.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        let value = self
            .last(name)
            .filter(|value| !value.is_empty() && !value.contains('$'))?;
        Some(Path::new("/").join(value))
    }
}
