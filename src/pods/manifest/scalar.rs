//! What a scalar means to the kubelet, which reads YAML 1.1 and turns it into JSON.

use crate::yaml::{Value, YamlNode};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar<'a> {
    Null,
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text(&'a str),
}

impl<'a> Scalar<'a> {
    /// `None` for a list or a map.
    pub fn of(node: &'a YamlNode) -> Option<Self> {
        let Value::Scalar { text, plain } = &node.value else {
            return None;
        };
        Some(if node.is_null() {
            Self::Null
        } else if let Some(truth) = node.boolean() {
            Self::Bool(truth)
        } else {
            plain
                .then(|| number(text))
                .flatten()
                .unwrap_or(Self::Text(text))
        })
    }
}

fn number(text: &str) -> Option<Scalar<'static>> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    if matches!(unsigned, ".inf" | ".Inf" | ".INF") || matches!(text, ".nan" | ".NaN" | ".NAN") {
        return Some(Scalar::Float(f64::NAN));
    }
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first))
        || text.starts_with("._")
    {
        return None;
    }
    let digits = text.replace('_', "");
    let float = || digits.parse().ok().filter(|float: &f64| float.is_finite());
    integer(&digits)
        .map(Scalar::Integer)
        .or_else(|| float().map(Scalar::Float))
}

fn integer(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    let size = u64::from_str_radix(digits, radix)
        .ok()
        .filter(|_| !digits.starts_with('+'))?;
    Some(i128::from(size) * if text.starts_with('-') { -1 } else { 1 })
}
