//! Keeps text from logs, plugins and manifests harmless wherever it is shown.

/// The longest message of a condition or an event, in bytes.
pub const MAX_MESSAGE: usize = 1000;

/// Makes one line of at most [`MAX_MESSAGE`] bytes, with control characters spelled out.
pub fn one_line(text: &str) -> String {
    one_line_of(text, MAX_MESSAGE)
}

pub fn one_line_of(text: &str, max_bytes: usize) -> String {
    let text = text.trim();
    // Nearly all text is plain, and a storm has a line for each kill.
    if text.len() <= max_bytes && is_printable_ascii(text) {
        return text.to_owned();
    }
    let mut line = String::with_capacity(text.len().min(max_bytes));
    for character in text.chars() {
        if moves_the_cursor(character) {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
        if line.len() > max_bytes {
            line.truncate(line.floor_char_boundary(max_bytes - "...".len()));
            line.push_str("...");
            break;
        }
    }
    line
}

/// Eight bytes at a time, since the release build does not vectorize loops.
fn is_printable_ascii(text: &str) -> bool {
    const EACH: u64 = u64::MAX / 0xff;
    let (words, rest) = text.as_bytes().as_chunks();
    // A byte's top bit gets set if it is below a space, or above a tilde.
    let flags = |word: u64| word.wrapping_sub(EACH * 0x20) | word.wrapping_add(EACH) | word;
    (words.iter()).all(|word| flags(u64::from_ne_bytes(*word)) & (EACH * 0x80) == 0)
        && rest.iter().all(|byte| matches!(byte, b' '..=b'~'))
}

/// Controls, line separators and the marks that reverse the direction of writing.
fn moves_the_cursor(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A hash of `parts` that is the same in every release, since stored names rest on it.
pub fn fingerprint(parts: &[&str]) -> u64 {
    parts.iter().fold(0, |seed, part| {
        xxhash_rust::xxh3::xxh3_64_with_seed(part.as_bytes(), seed)
    })
}

/// Writes a size for people, such as `1.9 GiB`.
pub fn show_bytes(bytes: u64) -> String {
    const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
    let power = bytes.max(1).ilog(1024).min(4);
    let (bytes, size, unit) = (
        u128::from(bytes),
        1024_u128.pow(power),
        UNITS[power as usize],
    );
    // Formatting a float is slow, and each OOM kill of a storm shows a size.
    let rounded = |amount: u128| (amount + size / 2) >> (10 * power);
    let mut digits = itoa::Buffer::new();
    if power == 0 || bytes >= 100 * size {
        [digits.format(rounded(bytes)), " ", unit].concat()
    } else {
        let tenths = digits.format(rounded(bytes * 10));
        let (whole, tenth) = tenths.split_at(tenths.len() - 1);
        [whole, ".", tenth, " ", unit].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_character_is_judged_alike_at_every_place() {
        for (letter, at) in ('\0'..='\u{ff}').flat_map(|letter| (0..18).map(move |at| (letter, at)))
        {
            for filler in [" ", "~"] {
                let text = format!("{}{letter}{}", filler.repeat(at), filler.repeat(17 - at));
                assert_eq!(
                    is_printable_ascii(&text),
                    matches!(letter, ' '..='~'),
                    "{text:?}"
                );
            }
        }
    }

    #[test]
    fn control_characters_are_spelled_out_and_the_rest_is_kept() {
        let line = one_line("caf\u{e9} \"95%\"\n\u{1b}[2J\u{202e}x\r\n");
        assert_eq!(line, "caf\u{e9} \"95%\"\\n\\u{1b}[2J\\u{202e}x");
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        let line = one_line(&"\u{e9}".repeat(MAX_MESSAGE));
        assert!(line.len() <= MAX_MESSAGE && line.ends_with("\u{e9}..."));
    }

    #[test]
    fn sizes_use_the_largest_unit_that_fits() {
        assert_eq!(show_bytes(512), "512 B");
        assert_eq!(show_bytes(2_040_109_466), "1.9 GiB");
        assert_eq!(show_bytes(250 << 20), "250 MiB");
    }
}
