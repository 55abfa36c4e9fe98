//! The patterns of `grep -i`: POSIX basic regular expressions, with GNU's escapes.

use regex::Regex;

use crate::npd::go_regex;

pub fn compile(pattern: &str) -> Result<Regex, String> {
    let (mut out, mut rest) = ("(?i)".to_owned(), pattern);
    // At the start of a branch, `*` is text and `^` is an anchor.
    let mut at_start = true;
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '[' => bracket_length(rest).ok_or("not a regular expression: unclosed bracket")?,
            '\\' => 1 + rest[1..].chars().next().map_or(0, char::len_utf8),
            _ => first.len_utf8(),
        };
        let token;
        (token, rest) = rest.split_at(length);
        let at_end = rest.is_empty() || rest.starts_with(r"\)") || rest.starts_with(r"\|");
        match token {
            r"\{" if rest.starts_with(',') => out += "{0",
            r"\(" | r"\)" | r"\{" | r"\}" | r"\|" | r"\+" | r"\?" => out += &token[1..],
            r"\<" | r"\>" => out += r"\b",
            "." | "\\" | r"\b" | r"\B" | r"\s" | r"\S" | r"\w" | r"\W" => out += token,
            "*" if !at_start => out += token,
            "^" if at_start => out += token,
            "$" if at_end => out += token,
            _ if first == '[' => out += &token.replace('\\', r"\\"),
            _ if first == '\\' && token.ends_with(|c| matches!(c, '1'..='9')) => {
                return Err("back-references are not supported".to_owned());
            }
            _ => out += &regex::escape(token.strip_prefix('\\').unwrap_or(token)),
        }
        at_start = matches!(token, r"\(" | r"\|") || (at_start && token == "^");
    }
    Regex::new(&go_regex::translate(&out)?).map_err(|error| error.to_string())
}

/// A `]` that comes first is a member, and one in `[:name:]` ends only that.
fn bracket_length(text: &str) -> Option<usize> {
    let members = text[1..].strip_prefix('^').unwrap_or(&text[1..]);
    let mut rest = members.strip_prefix(']').unwrap_or(members);
    while !rest.starts_with(']') {
        rest = match rest
            .strip_prefix("[:")
            .and_then(|name| name.split_once(":]"))
        {
            Some((_, after)) => after,
            None => &rest[rest.chars().next()?.len_utf8()..],
        };
    }
    Some(text.len() - rest.len() + 1)
}

#[cfg(test)]
mod tests {
    use std::{
        io::Write,
        process::{Command, Stdio},
    };

    use super::*;

    #[test]
    fn patterns_find_the_lines_that_grep_finds() {
        let lines = [
            "PLEG is not healthy",
            "a+b (c) {2}|d?",
            "aab",
            "*x^$y",
            r"back\slash]",
            "d 42",
            "it's \"$(id)\"",
        ];
        for pattern in [
            "pleg.*HEALTHY$",
            "a+b (c) {2}|d?",
            r"^a\{2\}b",
            r"^a\{,1\}b",
            r"\(pleg\|aa\)\+",
            "*x^$y",
            "^*x",
            r"[\]s",
            "[]]$",
            "[^[:alpha:] ][[:digit:]]$",
            r"\<is\>",
            r"\d",
            r"d\s\w",
            r"\$y",
            "\"$(id)\"",
        ] {
            let mut grep = Command::new("grep");
            let mut grep = grep
                .args(["-i", "-e", pattern])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            grep.stdin
                .take()
                .unwrap()
                .write_all(lines.join("\n").as_bytes())
                .unwrap();
            let theirs = String::from_utf8(grep.wait_with_output().unwrap().stdout).unwrap();
            let regex = compile(pattern).unwrap();
            let ours: Vec<_> = lines
                .into_iter()
                .filter(|line| regex.is_match(line))
                .collect();
            assert_eq!(ours, theirs.lines().collect::<Vec<_>>(), "{pattern}");
        }
    }

    #[test]
    fn a_broken_pattern_and_a_back_reference_are_refused() {
        assert!(
            ["[a", r"\(a", "a\\", r"\(a\)\1"]
                .iter()
                .all(|pattern| compile(pattern).is_err())
        );
    }
}
