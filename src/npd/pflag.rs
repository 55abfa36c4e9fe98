//! Command lines as Go's pflag reads them, rewritten for clap.

use std::{ffi::OsString, time::Duration};

use clap::{Arg, ArgAction, Args, Command};

use crate::model::time::parse_duration;

/// The flags of Go's logging libraries, which old manifests still pass. None has an effect.
#[derive(Debug, Args)]
#[command(about = None, long_about = None)]
pub struct Logging {
    #[arg(long, short, hide = true, value_parser = crate::model::integer::parse)]
    v: Option<i64>,
    #[arg(long, hide = true)]
    vmodule: Option<String>,
    #[arg(long, hide = true, switch = false)]
    logtostderr: bool,
    #[arg(long, hide = true, switch = false)]
    alsologtostderr: bool,
    #[arg(long, hide = true)]
    stderrthreshold: Option<String>,
    #[arg(long = "log_dir", hide = true)]
    log_dir: Option<String>,
    #[arg(long = "log_backtrace_at", hide = true)]
    log_backtrace_at: Option<String>,
}

/// Lets a derived flag say `switch = DEFAULT`: a boolean that takes a value only after `=`.
pub trait Switch {
    fn switch(self, default: bool) -> Self;
}

impl Switch for Arg {
    fn switch(self, default: bool) -> Self {
        self.action(ArgAction::Set)
            .value_parser(boolean)
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_value(if default { "true" } else { "false" })
            .default_missing_value("true")
    }
}

/// Joins each flag to its value, whatever that looks like, and sets apart the words that pflag
/// ignores. From a subcommand's name on, the words stay as they are.
pub fn rewrite(command: &Command, words: Vec<OsString>) -> (Vec<OsString>, Vec<OsString>) {
    let takes_next = |word: &str| {
        command.get_arguments().any(|arg| {
            let is_short = arg.get_short().is_some_and(|v| word == format!("-{v}"));
            let is_long = word
                .strip_prefix("--")
                .is_some_and(|name| is_named(arg, name));
            (is_short || is_long) && arg.get_action().takes_values() && !arg.is_require_equals_set()
        })
    };
    let (mut kept, mut ignored) = (Vec::new(), Vec::new());
    let mut words = words.into_iter();
    while let Some(mut word) = words.next() {
        let text = word.to_string_lossy();
        if text == "--" {
            ignored.extend(words.by_ref());
        } else if text.len() > 1 && text.starts_with('-') {
            if let Some(value) = takes_next(&text).then(|| words.next()).flatten() {
                word.push("=");
                word.push(value);
            }
            kept.push(word);
        } else if ignored.is_empty() && command.find_subcommand(&word).is_some() {
            // The default command's flags are all the top command's too.
            if word != "run" {
                kept.push(word);
                kept.extend(words.by_ref());
            }
        } else {
            ignored.push(word);
        }
    }
    (kept, ignored)
}

pub fn is_named(arg: &Arg, name: &str) -> bool {
    arg.get_long() == Some(name) || arg.get_all_aliases().is_some_and(|all| all.contains(&name))
}

pub fn boolean(text: &str) -> Result<bool, String> {
    match text {
        "1" | "t" | "T" | "TRUE" | "true" | "True" => Ok(true),
        "0" | "f" | "F" | "FALSE" | "false" | "False" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

/// A negative one counts as zero.
pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = match text.strip_prefix('-') {
        Some(rest) => parse_duration(rest).map(|_| Duration::ZERO),
        None => parse_duration(text),
    };
    parsed.ok_or_else(|| format!("{text:?} is not a duration such as 30s or 1h30m"))
}

/// The value of a list flag, which is one CSV record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct List(pub Vec<String>);

pub fn list(text: &str) -> Result<List, &'static str> {
    let mut items: Vec<String> = Vec::new();
    for piece in text.split(',').filter(|_| !text.is_empty()) {
        match items.last_mut() {
            Some(open) if open.matches('"').count() % 2 == 1 => open.extend([",", piece]),
            _ => items.push(piece.to_owned()),
        }
    }
    let unquote = |item: String| {
        let inner = item
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'));
        match inner {
            Some(inner) if !inner.replace("\"\"", "").contains('"') => {
                Ok(inner.replace("\"\"", "\""))
            }
            None if !item.contains('"') => Ok(item),
            _ => Err("a quote must enclose a whole item, and be doubled within it"),
        }
    };
    items
        .into_iter()
        .map(unquote)
        .collect::<Result<_, _>>()
        .map(List)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_follows_its_flag_but_a_boolean_takes_none_and_stray_words_are_set_apart() {
        let command = Logging::augment_args(Command::new("x"));
        let words = "a --vmodule --odd --logtostderr false -v 2 -v3 -- --v=4";
        let (kept, ignored) = rewrite(&command, words.split(' ').map(Into::into).collect());
        assert_eq!(kept, ["--vmodule=--odd", "--logtostderr", "-v=2", "-v3"]);
        assert_eq!(ignored, ["a", "false", "--v=4"]);
    }

    #[test]
    fn a_list_is_one_csv_record() {
        assert_eq!(
            list(r#"a, b,"c,""d""""#).unwrap().0,
            ["a", " b", r#"c,"d""#]
        );
        assert!(list("").unwrap().0.is_empty());
        assert!(list(r#"a"b"#).is_err());
    }

    #[test]
    fn durations_take_a_sign_and_every_unit_of_go() {
        assert_eq!(duration("-5m"), Ok(Duration::ZERO));
        assert_eq!(duration("+1.5h"), Ok(Duration::from_mins(90)));
        assert_eq!(
            duration("1ms2\u{b5}s3us4ns"),
            Ok(Duration::from_nanos(1_005_004))
        );
    }
}
