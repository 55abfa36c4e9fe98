//! The keys that a check has of its own, and their validated values.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf, time::Duration};

use http::Uri;

use super::time::parse_duration;

pub const MAX_ITEMS: usize = 64;
pub const UNIT_TYPES: [&str; 11] = [
    "service",
    "socket",
    "target",
    "device",
    "mount",
    "automount",
    "swap",
    "timer",
    "path",
    "slice",
    "scope",
];

/// A key below `checks.NAME`, whose value is a `T`.
pub struct CheckOption<T> {
    pub key: OptionKey,
    take: fn(&OptionValue) -> Option<T>,
}

#[derive(Clone, Copy, Debug)]
pub struct OptionKey {
    pub name: &'static str,
    pub kind: OptionType,
    /// A check that has such keys is off unless one of them is given.
    pub turns_on: bool,
}

impl OptionKey {
    pub const fn turning_on(mut self) -> Self {
        self.turns_on = true;
        self
    }
}

#[derive(Clone, Copy, Debug)]
pub enum OptionType {
    Percent,
    /// A duration, or a bare number of hours.
    Hours,
    Count {
        of: &'static str,
        max: u32,
    },
    Duration,
    Address,
    Socket,
    Path,
    /// `true`, or a path. `false` counts as left out.
    Program,
    /// A systemd unit's name, with or without wildcards.
    Unit,
    DnsName,
    Url,
    Choice(&'static [&'static str]),
    List(&'static OptionType),
}

#[derive(Clone, Debug, PartialEq)]
pub enum OptionValue {
    Number(f64),
    Duration(Duration),
    Address(SocketAddr),
    Path(PathBuf),
    Pattern(glob::Pattern),
    Text(String),
    Url(Uri),
    List(Vec<OptionValue>),
}

impl std::fmt::Display for OptionValue {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Number(number) => write!(out, "{number}"),
            Self::Duration(span) => out.write_str(&super::time::show_duration(*span)),
            Self::Address(address) => write!(out, "{address}"),
            Self::Path(path) if path.as_os_str().is_empty() => out.write_str("true"),
            Self::Path(path) => write!(out, "{}", path.display()),
            Self::Pattern(pattern) => write!(out, "{pattern}"),
            Self::Text(text) => out.write_str(text),
            // A user or a query can be a secret.
            Self::Url(url) => write!(out, "{}{}", url.host().unwrap_or_default(), url.path()),
            Self::List(items) => {
                let items: Vec<_> = items.iter().map(ToString::to_string).collect();
                write!(out, "[{}]", items.join(", "))
            }
        }
    }
}

/// The values that a config gives one check's keys.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options(pub BTreeMap<&'static str, OptionValue>);

impl Options {
    pub fn get<T>(&self, option: &CheckOption<T>) -> Option<T> {
        (option.take)(self.0.get(option.key.name)?)
    }
}

/// Defines a constructor that ties a key's type to the Rust type of its value.
macro_rules! typed_option {
    ($name:ident() -> [$item:ty], $kind:expr, $variant:ident) => {
        impl CheckOption<Vec<$item>> {
            pub const fn $name(name: &'static str) -> Self {
                Self {
                    key: OptionKey { name, kind: OptionType::List(&$kind), turns_on: false },
                    take: |value| {
                        let OptionValue::List(items) = value else { return None };
                        let take = |item: &OptionValue| match item {
                            OptionValue::$variant(item) => Some(item.to_owned()),
                            _ => None,
                        };
                        items.iter().map(take).collect()
                    },
                }
            }
        }
    };
    ($name:ident($($arg:ident: $arg_type:ty),*) -> $value:ty, $kind:expr, $variant:ident) => {
        impl CheckOption<$value> {
            pub const fn $name(name: &'static str $(, $arg: $arg_type)*) -> Self {
                Self {
                    key: OptionKey { name, kind: $kind, turns_on: false },
                    take: |value| match value {
                        OptionValue::$variant(value) => Some(value.to_owned()),
                        _ => None,
                    },
                }
            }
        }
    };
}

typed_option!(percent() -> f64, OptionType::Percent, Number);
typed_option!(hours() -> f64, OptionType::Hours, Number);
typed_option!(count(of: &'static str, max: u32) -> f64, OptionType::Count { of, max }, Number);
typed_option!(duration() -> Duration, OptionType::Duration, Duration);
typed_option!(address() -> SocketAddr, OptionType::Address, Address);
typed_option!(socket() -> PathBuf, OptionType::Socket, Path);
typed_option!(program() -> PathBuf, OptionType::Program, Path);
typed_option!(url() -> Uri, OptionType::Url, Url);
typed_option!(choice(words: &'static [&'static str]) -> String, OptionType::Choice(words), Text);
typed_option!(paths() -> [PathBuf], OptionType::Path, Path);
typed_option!(units() -> [glob::Pattern], OptionType::Unit, Pattern);
typed_option!(dns_names() -> [String], OptionType::DnsName, Text);
typed_option!(urls() -> [Uri], OptionType::Url, Url);

impl OptionType {
    /// Reads one value, or one item of a list. The error says what is wanted.
    pub fn parse(self, text: &str) -> Result<OptionValue, String> {
        let bare = text.parse::<f64>().ok();
        let number = |value: Option<f64>, wanted: &str, max: u32, unit: &str| {
            let fits = value.filter(|value| *value > 0.0 && *value <= f64::from(max));
            (fits.map(OptionValue::Number))
                .ok_or_else(|| format!("must be {wanted}, above 0 and at most {max}{unit}"))
        };
        match self {
            Self::Percent => {
                if let Some(fraction) = bare.filter(|bare| *bare > 0.0 && *bare <= 1.0) {
                    let percent = (fraction * 1e8).round() / 1e6;
                    return Err(format!(
                        "{text} can be read two ways: write {percent}% or {fraction}%"
                    ));
                }
                let signed = || text.strip_suffix('%')?.trim_end().parse().ok();
                number(bare.or_else(signed), "a percentage such as 80%", 100, "%")
            }
            Self::Hours => {
                let span = || Some(parse_duration(text)?.as_secs_f64() / 3600.0);
                number(bare.or_else(span), "a duration such as 9h", 8760, "h")
            }
            Self::Count { of, max } => number(bare, &format!("a number of {of}"), max, ""),
            Self::Duration => (parse_duration(text).map(OptionValue::Duration))
                .ok_or_else(|| "must be a duration such as 30s, 5m or 1h30m".to_owned()),
            Self::Address => (text.parse().map(OptionValue::Address)).map_err(|_| {
                "must be an IP address and a port, such as 127.0.0.1:10248".to_owned()
            }),
            Self::Socket => Self::Path.parse(text.trim_start_matches("unix://")),
            Self::Path | Self::Program if text.starts_with('/') => {
                Ok(OptionValue::Path(text.into()))
            }
            Self::Program => Err("must be true, false or an absolute path".to_owned()),
            Self::Path => Err("must be an absolute path".to_owned()),
            Self::Unit => (unit_pattern(text).map(OptionValue::Pattern)).ok_or_else(|| {
                "must be a unit's name such as iscsid.service, or a pattern such as ceph-*.service"
                    .to_owned()
            }),
            Self::DnsName if is_dns_name(text) => Ok(OptionValue::Text(text.to_lowercase())),
            Self::DnsName => Err("must be a DNS name such as kubernetes.default".to_owned()),
            Self::Url => (parse_url(text).map(OptionValue::Url)).map_err(str::to_owned),
            Self::Choice(words) if words.contains(&text) => Ok(OptionValue::Text(text.to_owned())),
            Self::Choice(words) => Err(format!("must be one of {}", words.join(", "))),
            Self::List(item) => item.parse(text),
        }
    }
}

/// The error does not quote the URL, which may hold a secret.
pub fn parse_url(text: &str) -> Result<Uri, &'static str> {
    let is_web = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.host().is_some_and(|host| !host.is_empty())
    };
    (text.parse().ok().filter(is_web)).ok_or("must be a URL that starts with http:// or https://")
}

/// As for `systemctl`, a name with no type is a service's.
pub fn with_unit_type(name: &str) -> String {
    match name.rsplit_once('.') {
        Some((_, kind)) if UNIT_TYPES.contains(&kind) => name.to_owned(),
        _ => format!("{name}.service"),
    }
}

fn unit_pattern(text: &str) -> Option<glob::Pattern> {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || r":-_.\@*?[]!".contains(it);
    let name = if text.contains(['*', '?', '[']) {
        text.to_owned()
    } else {
        with_unit_type(text)
    };
    let is_name = (1..=255).contains(&text.len()) && text.chars().all(is_allowed);
    glob::Pattern::new(&name).ok().filter(|_| is_name)
}

fn is_dns_name(text: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && (label.bytes()).all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
    };
    let name = text.strip_suffix('.').unwrap_or(text);
    name.len() <= 253 && name.split('.').all(is_label)
}

#[cfg(test)]
mod tests {
    use super::{OptionType::*, OptionValue::Number};

    #[test]
    fn a_number_may_carry_its_unit_and_must_fit_its_range() {
        for (kind, text, value) in [
            (Percent, "100", 100.0),
            (Percent, "80%", 80.0),
            (Percent, "80 %", 80.0),
            (Percent, "0.8%", 0.8),
            (Hours, "0.5", 0.5),
            (Hours, "90m", 1.5),
            (
                Count {
                    of: "tasks",
                    max: 5000,
                },
                "5000",
                5000.0,
            ),
        ] {
            assert_eq!(kind.parse(text), Ok(Number(value)));
        }
        for refused in ["0", "-1", "100.1", "101%", "NaN", "most"] {
            assert_eq!(
                Percent.parse(refused).unwrap_err(),
                "must be a percentage such as 80%, above 0 and at most 100%"
            );
        }
    }

    #[test]
    fn a_bare_fraction_is_refused_with_both_readings() {
        for (text, readings) in [
            ("0.8", "80% or 0.8%"),
            (".07", "7% or 0.07%"),
            ("1", "100% or 1%"),
        ] {
            let error = Percent.parse(text).unwrap_err();
            assert!(error.ends_with(readings), "{error}");
        }
    }
}
