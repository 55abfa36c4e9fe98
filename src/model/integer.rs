//! Whole numbers as Go's flags take them.

/// As Go writes one: `0x` is hexadecimal, `0b` binary, and `0o` or a leading zero octal.
pub fn parse(text: &str) -> Result<i64, String> {
    let lower = text.to_ascii_lowercase().replace('_', "");
    let (sign, digits) = lower.split_at(usize::from(lower.starts_with(['-', '+'])));
    let (radix, digits) = match digits.split_at_checked(2) {
        Some(("0x", rest)) => (16, rest),
        Some(("0b", rest)) => (2, rest),
        Some(("0o", rest)) => (8, rest),
        _ if digits.starts_with('0') => (8, digits),
        _ => (10, digits),
    };
    i64::from_str_radix(&format!("{sign}{digits}"), radix)
        .map_err(|_| format!("{text:?} is not a whole number"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn integers_take_the_prefixes_of_go() {
        let read =
            ["0", "10", "010", "0x1F", "0b11", "-0x2"].map(|text| super::parse(text).unwrap());
        assert_eq!(read, [0, 10, 8, 31, 3, -2]);
        assert!(
            ["", "08", "1.0", "--1"]
                .iter()
                .all(|text| super::parse(text).is_err())
        );
    }
}
