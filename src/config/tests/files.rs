//! The same config, however its file was saved.

use super::*;

#[test]
fn a_pattern_in_a_block_is_the_same_pattern() {
    let block =
        "logs:\n- name: a\n  file: /a\n  rules:\n  - reason: A\n    pattern: |\n      a: b\n";
    assert_eq!(plan(block), plan(&with_rule("reason: A, pattern: 'a: b'")));
}

#[test]
fn a_file_over_a_mebibyte_and_a_missing_one_are_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("c.yaml");
    assert!(read(&path).unwrap_err().contains("c.yaml: No such file"));
    fs::write(&path, "#".repeat(1 << 20)).unwrap();
    assert!(read(&path).is_ok());
    fs::write(&path, "#".repeat((1 << 20) + 1)).unwrap();
    assert!(
        read(&path)
            .unwrap_err()
            .ends_with("c.yaml: larger than 1.0 MiB")
    );
}

#[test]
fn a_config_saved_another_way_gives_the_same_plan() {
    let utf16 = format!("\u{feff}{FULL}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let texts = [
        FULL.replace('\n', "\r\n"),
        format!("\u{feff}{FULL}"),
        format!("  {}", FULL.replace('\n', "  \n  ")),
        format!("---\n{}", FULL.trim_end()),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        fs::write(&file, bytes).unwrap();
        assert_eq!(plan(read(file.path()).unwrap()), plan(FULL));
    }
}

#[test]
fn latin_1_is_harmless_in_a_comment_and_refused_in_a_value() {
    let saved_as_latin_1 = |text: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let bytes = text.chars().map(|letter| u8::try_from(letter).unwrap());
        fs::write(&file, bytes.collect::<Vec<_>>()).unwrap();
        read(file.path()).unwrap()
    };
    assert_eq!(plan(saved_as_latin_1("# épuisé\n{}")), plan("{}"));
    assert_eq!(
        mistakes(saved_as_latin_1(FULL)),
        "c.yaml:11: logs[0].rules[0].pattern: holds bytes that are not UTF-8; save the file as UTF-8"
    );
}

#[test]
fn a_replacement_character_in_a_valid_file_is_text() {
    plan(&with_rule("reason: A, pattern: 'bad \u{fffd} byte'"));
}
