//! A service's variables, and their expansion in its command line.

use std::{collections::BTreeMap, iter::Peekable, str::Chars};

/// A variable with no value here stays in a word as `$NAME`, which marks the word as unresolved.
#[derive(Debug, Default)]
pub struct Environment(pub BTreeMap<String, String>);

impl Environment {
    /// Takes in the text of an `EnvironmentFile=`.
    pub fn read_file(&mut self, text: &str) {
        let text = text.replace("\r\n", "\n");
        let mut text = text.chars().peekable();
        while text.peek().is_some() {
            let name: String =
                std::iter::from_fn(|| text.next_if(|c| !"=\n".contains(*c))).collect();
            let name = name.trim();
            if name.starts_with(['#', ';']) {
                text.find(|character| *character == '\n');
            } else if text.next() == Some('=') {
                self.0.insert(name.to_owned(), read_value(&mut text));
            }
        }
    }

    /// As systemd does: `$NAME` alone gives several words, and `${NAME}` is put in as it is.
    pub fn expand(&self, word: &str) -> Vec<String> {
        match word.strip_prefix('$').filter(|name| is_name(name)) {
            Some(name) => self.0.get(name).map(|it| words(it)).unwrap_or_default(),
            None => vec![self.substitute(word, false)],
        }
    }

    /// As a shell does, for the forms that need no command to be run.
    pub fn expand_in_shell(&self, word: &str) -> Vec<String> {
        let expanded = self.substitute(word, true);
        if word.starts_with('$') {
            words(&expanded)
        } else {
            vec![expanded]
        }
    }

    fn substitute(&self, word: &str, bare_too: bool) -> String {
        let (mut done, mut rest) = (String::new(), word);
        while let Some((before, after)) = rest.split_once('$') {
            done.push_str(before);
            let braced = after.strip_prefix('{').and_then(|it| it.split_once('}'));
            let bare = || after.split_at(after.find(|c| !is_in_name(c)).unwrap_or(after.len()));
            let variable = braced.or_else(|| bare_too.then(bare));
            if let Some((value, tail)) =
                variable.and_then(|(name, it)| Some((self.0.get(name)?, it)))
            {
                done.push_str(value);
                rest = tail;
            } else {
                done.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
            }
        }
        done + rest
    }
}

/// Splits at white space outside quotes. A quote that never ends is a character like any other.
pub fn words(text: &str) -> Vec<String> {
    shlex::split(text).unwrap_or_else(|| text.split_whitespace().map(str::to_owned).collect())
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(is_in_name)
}

/// Quotes count only at a value's start, and may then span lines.
fn read_value(text: &mut Peekable<Chars>) -> String {
    let (mut value, mut quote, mut is_bare) = (String::new(), None, false);
    while let Some(character) = text.next() {
        match (quote, character) {
            (Some(open), _) if character == open => quote = None,
            (None | Some('"'), '\\') => value.extend(text.next().filter(|next| *next != '\n')),
            (None, '\n') => break,
            (None, '"' | '\'') if !is_bare => quote = Some(character),
            (None, ' ' | '\t') if !is_bare => {}
            _ => {
                is_bare |= quote.is_none();
                value.push(character);
            }
        }
    }
    value.trim_end().to_owned()
}
