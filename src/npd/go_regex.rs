//! Rewrites a Go regular expression so that it means the same to the `regex` crate.

use std::fmt::Write;

use crate::model::pattern::check_length;

const NOTHING: &str = r"[^\x00-\x{10FFFF}]";
const SURROGATES: std::ops::RangeInclusive<u32> = 0xD800..=0xDFFF;

/// Groups keep their numbers and lose their names.
pub fn translate(pattern: &str) -> Result<String, String> {
    check_length(pattern)?;
    let translated = Reader { rest: pattern }.pattern();
    let checked = translated.and_then(|text| match regex_syntax::parse(&text) {
        Ok(_) => Ok(text),
        // Without the column, which counts in the translation.
        Err(regex_syntax::Error::Parse(error)) => Err(error.kind().to_string()),
        Err(regex_syntax::Error::Translate(error)) => Err(error.kind().to_string()),
        Err(error) => Err(error.to_string()),
    });
    checked.map_err(|cause| format!("not a regular expression: {cause}"))
}

struct Reader<'a> {
    rest: &'a str,
}

/// What an escape or a member of a class stands for.
enum Item {
    Code(u32),
    Set(String),
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.rest = &self.rest[character.len_utf8()..];
        Some(character)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        let rest = self.rest.strip_prefix(prefix);
        rest.map(|rest| self.rest = rest).is_some()
    }

    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(taken)
    }

    fn pattern(mut self) -> Result<String, String> {
        // Go lets a repeat reach back over a change of flags, so the change waits for it.
        let (mut out, mut flags) = (String::new(), String::new());
        loop {
            if let Some(repeat) = self.repeat() {
                out += repeat;
                continue;
            }
            let before = out.len();
            out.extend(flags.drain(..));
            match self.next() {
                None => return Ok(out),
                Some('\\') => out += &self.escape_outside_class()?,
                Some('[') => out += &self.class()?,
                Some('{') => out += r"\{",
                Some('(') if self.eat("?P<") || self.eat("?<") => {
                    let is_name = |name: &&str| {
                        !name.is_empty()
                            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
                    };
                    self.until(">")
                        .filter(is_name)
                        .ok_or("a group's name is not a word")?;
                    out.push('(');
                }
                Some('(') if self.eat("?") => match self.flags()? {
                    (changes, ':') => out.extend(["(?", &changes, ":"]),
                    (changes, _) => {
                        flags = out.split_off(before);
                        if !changes.is_empty() {
                            flags.extend(["(?", &changes, ")"]);
                        }
                    }
                },
                Some(other) => out.push(other),
            }
        }
    }

    /// A brace that starts no plain count is text to Go.
    fn repeat(&mut self) -> Option<&'a str> {
        let is_number = |text: &str| {
            text == "0"
                || (text.starts_with(|c| c != '0') && text.bytes().all(|b| b.is_ascii_digit()))
        };
        let length = if self.rest.starts_with(['*', '+', '?']) {
            1
        } else {
            let (counts, _) = self.rest.strip_prefix('{')?.split_once('}')?;
            let (least, most) = counts.split_once(',').unwrap_or((counts, ""));
            (is_number(least) && (most.is_empty() || is_number(most)))
                .then_some(counts.len() + 2)?
        };
        let repeat;
        (repeat, self.rest) = self.rest.split_at(length);
        Some(repeat)
    }

    /// Each flag once, and the `:` or `)` that ends them.
    fn flags(&mut self) -> Result<(String, char), String> {
        let (mut on, mut off, mut negated) = (String::new(), String::new(), false);
        loop {
            match self.next() {
                Some('-') if !negated => negated = true,
                Some(flag @ ('i' | 'm' | 's' | 'U')) => {
                    on.retain(|other| other != flag);
                    off.retain(|other| other != flag);
                    if negated { &mut off } else { &mut on }.push(flag);
                }
                Some(end @ (':' | ')')) if off.is_empty() => return Ok((on, end)),
                Some(end @ (':' | ')')) => return Ok((format!("{on}-{off}"), end)),
                _ => return Err("a group has a flag or a look-around that Go lacks".to_owned()),
            }
        }
    }

    fn escape_outside_class(&mut self) -> Result<String, String> {
        let assertions = [
            ("A", r"\A"),
            ("z", r"\z"),
            ("b", r"(?-u:\b)"),
            ("B", r"(?-u:\B)"),
        ];
        if let Some((_, same)) = assertions.iter().find(|(name, _)| self.eat(name)) {
            return Ok((*same).to_owned());
        }
        if self.eat("Q") {
            let text = self
                .until(r"\E")
                .unwrap_or_else(|| std::mem::take(&mut self.rest));
            return Ok(regex::escape(text));
        }
        Ok(match self.escape()? {
            Item::Code(code) if SURROGATES.contains(&code) => NOTHING.to_owned(),
            Item::Code(code) => spell(code),
            Item::Set(set) => set,
        })
    }

    fn escape(&mut self) -> Result<Item, String> {
        let letter = self.next().ok_or("it ends in a backslash")?;
        let unknown = || format!(r"the escape \{letter} is not one of Go's");
        let ascii = |members| {
            let negation = if letter.is_ascii_uppercase() { "^" } else { "" };
            Item::Set(format!("[{negation}{members}]"))
        };
        let is_octal = |character: char| character.is_digit(8);
        Ok(match letter {
            'd' | 'D' => ascii("0-9"),
            's' | 'S' => ascii(r"\t\n\f\r "),
            'w' | 'W' => ascii("0-9A-Za-z_"),
            'p' | 'P' => {
                let name = self.braced_or(1).ok_or_else(unknown)?;
                let negated = (letter == 'P') != name.starts_with('^');
                let letter = if negated { 'P' } else { 'p' };
                Item::Set(format!(r"\{letter}{{{}}}", name.trim_start_matches('^')))
            }
            'x' => {
                let code = self
                    .braced_or(2)
                    .and_then(|hex| u32::from_str_radix(hex, 16).ok());
                Item::Code(code.ok_or(r"\x needs two hexadecimal digits, or more in braces")?)
            }
            // One digit alone would be a back-reference.
            '0'..='7' if letter == '0' || self.rest.starts_with(is_octal) => {
                let more = self.rest.chars().take(2).take_while(|c| is_octal(*c));
                let digits: String = [letter].into_iter().chain(more).collect();
                self.rest = &self.rest[digits.len() - 1..];
                Item::Code(u32::from_str_radix(&digits, 8).map_err(|_| unknown())?)
            }
            'a' => Item::Code(7),
            't' => Item::Code(9),
            'n' => Item::Code(10),
            'v' => Item::Code(11),
            'f' => Item::Code(12),
            'r' => Item::Code(13),
            _ if letter.is_ascii() && !letter.is_ascii_alphanumeric() => Item::Code(letter.into()),
            _ => return Err(unknown()),
        })
    }

    /// What stands in braces, or else the next `length` bytes.
    fn braced_or(&mut self, length: usize) -> Option<&'a str> {
        if self.eat("{") {
            return self.until("}");
        }
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(length)?;
        Some(taken)
    }

    /// Every member is spelled out, since brackets, `&&`, `~~` and `--` are operators to the crate.
    fn class(&mut self) -> Result<String, String> {
        let mut out = if self.eat("^") { "[^" } else { "[" }.to_owned();
        loop {
            match self.member()? {
                Item::Set(set) => out += &set,
                Item::Code(first) => {
                    let is_range = !self.rest.starts_with("-]") && self.eat("-");
                    let last = match is_range.then(|| self.character()).transpose()? {
                        None => first,
                        Some(Item::Code(last)) if first <= last => last,
                        Some(_) => return Err("a range in a class does not run upward".to_owned()),
                    };
                    let real = |code, instead| {
                        if SURROGATES.contains(&code) {
                            instead
                        } else {
                            code
                        }
                    };
                    let _ = match (real(first, 0xE000), real(last, 0xD7FF)) {
                        (first, last) if first == last => out.write_str(&spell(first)),
                        (first, last) if first < last => {
                            write!(out, "{}-{}", spell(first), spell(last))
                        }
                        _ => out.write_str(NOTHING),
                    };
                }
            }
            if self.eat("]") {
                return Ok(out + "]");
            }
        }
    }

    fn member(&mut self) -> Result<Item, String> {
        let named = self
            .rest
            .strip_prefix("[:")
            .and_then(|rest| rest.split_once(":]"));
        let Some((name, rest)) = named else {
            return self.character();
        };
        regex_syntax::ast::ClassAsciiKind::from_name(name.trim_start_matches('^'))
            .ok_or_else(|| format!("there is no class [:{name}:]"))?;
        self.rest = rest;
        Ok(Item::Set(format!("[:{name}:]")))
    }

    fn character(&mut self) -> Result<Item, String> {
        match self.next().ok_or("unclosed character class")? {
            '\\' => self.escape(),
            other => Ok(Item::Code(other.into())),
        }
    }
}

fn spell(code: u32) -> String {
    match char::from_u32(code).filter(|c| c.is_ascii_graphic() || *c == ' ') {
        Some(plain) => regex::escape(&plain.to_string()),
        None => format!(r"\x{{{code:X}}}"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use regex::Regex;

    use super::*;

    fn compiled(pattern: &str) -> Regex {
        Regex::new(&translate(pattern).unwrap()).unwrap()
    }

    #[test]
    fn patterns_keep_the_meaning_that_go_gives_them() {
        for (pattern, matching, other) in [
            (r"^\d$", "7", "\u{667}"),
            (r"^\w\W$", "a\u{e9}", "\u{e9}a"),
            (r"^[\s]\S$", "\t\u{b}", "\u{b}a"),
            (r"\bx", "\u{e9}x", "ax"),
            (r"\Qa.*\E+", "a.**", "ab"),
            (r"\Q[a", "[a", "a"),
            (r"a{,2}", "a{,2}", "aa"),
            (r"a{1, 2}", "a{1, 2}", "aa"),
            (r"a{01}", "a{01}", "a"),
            (r"^a{2,}?b{1,2}$", "aab", "ab"),
            (r"a\b{start}", "a{start}", "a"),
            (r"\<a[\>]", "<a>", "a"),
            (r"\101\12\0", "A\n\0", "101"),
            (r"^[[]$", "[", "a"),
            (r"^[][]$", "]", "a"),
            (r"^[a[b]]$", "[]", "b"),
            (r"^[a&&b]$", "&", "c"),
            (r"^[+--]$", ",", "."),
            (r"^[--/]$", ".", ","),
            (r"^[\w-.]$", "-", ","),
            (r"^[^[:alpha:]\D]$", "1", "-"),
            (r"^\p{^Greek}\pL$", "aa", "\u{3b1}a"),
            (r"(?P<1>a)(?<1>b)", "ab", "a"),
            (r"(?ii)a(?i-i)b(?)", "Ab", "AB"),
            (r"^a(?i)(?s)*b$", "aaB", "AB"),
            (r"\x{D800}|[\x{D800}-\x{DFFF}\x41]", "A", "\u{fffd}"),
        ] {
            let regex = compiled(pattern);
            assert!(
                regex.is_match(matching),
                "{pattern} must match {matching:?}"
            );
            assert!(!regex.is_match(other), "{pattern} must not match {other:?}");
        }
    }

    #[test]
    fn a_long_repeat_of_a_word_character_compiles() {
        assert!(compiled(r"\w{1000}").is_match(&"a".repeat(1000)));
    }

    #[test]
    fn what_go_refuses_is_refused_with_its_cause() {
        for (pattern, cause) in [
            ("(a", "unclosed group"),
            ("[a", "unclosed character class"),
            ("a(?=b)", "look-around"),
            (r"(a)\1", r"the escape \1"),
            ("[z-a]", "upward"),
            ("[[:nope:]]", "[:nope:]"),
            ("a\\", "backslash"),
        ] {
            let error = translate(pattern).unwrap_err();
            assert!(error.contains(cause), "{pattern}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn any_text_can_be_quoted_to_match_only_itself(text in r"[\[\]\\(){}?*^:,<>0-2PQEdipx\u{e9}-]{0,12}") {
            // As a pattern it may be refused, and must not panic.
            drop(translate(&text));
            let escape = |letter: char| format!("{}{letter}", if letter.is_ascii_punctuation() { "\\" } else { "" });
            let escaped: String = text.chars().map(escape).collect();
            for quoted in [escaped, format!(r"\Q{}\E", text.replace('\\', r"\E\\\Q"))] {
                let regex = Regex::new(&translate(&format!("^{quoted}$")).unwrap()).unwrap();
                prop_assert!(regex.is_match(&text) && !regex.is_match(&format!("{text}x")), "{}", quoted);
            }
        }
    }
}
