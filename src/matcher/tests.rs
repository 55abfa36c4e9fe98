//! Users' patterns over lines.

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::model::record::Arrival;

fn raw(entry: &str) -> String {
    format!("6,1,1,-;{entry}")
}

fn record(raw: &str) -> Record<'_> {
    kmsg::parse(raw, |_| Arrival::Live).unwrap()
}

fn findings(triggers: &[Trigger], entries: &[&str]) -> Vec<Finding> {
    let (mut matcher, mut found) = (Matcher::new(triggers), Vec::new());
    for entry in entries {
        matcher.feed(&record(&raw(entry)), &mut found);
    }
    found.into_iter().map(|found| found.finding).collect()
}

fn messages(trigger: Trigger, entries: &[&str]) -> Vec<String> {
    let found = findings(&[trigger], entries).into_iter();
    found.map(|finding| finding.message).collect()
}

fn raising(pattern: &str) -> Trigger {
    Trigger::raising(&"rule".into(), pattern).unwrap()
}

fn ending(pattern: &str, lines: usize) -> Trigger {
    Trigger::ending(&"rule".into(), pattern, lines, "").unwrap()
}

fn why(triggers: &[Trigger], line: &str) -> String {
    let misses = Matcher::new(triggers).explain(&record(&raw(line)));
    misses.into_iter().map(|miss| miss.why).collect()
}

#[test]
fn every_trigger_that_matches_anywhere_gives_its_verdict() {
    let clearing = Trigger::clearing(&"rule".into(), "refilled").unwrap();
    let found = findings(
        &[raising("pool"), raising("absent"), clearing],
        &["the pool refilled now"],
    );
    let expected = [Verdict::Raised, Verdict::Ok].map(|verdict| {
        Finding::new(
            &"rule".into(),
            verdict,
            Attribution::BY_CONFIG,
            "the pool refilled now",
        )
    });
    assert_eq!(found, expected);
}

#[test]
fn accents_match_also_where_the_kernel_has_escaped_them() {
    for pattern in ["d\u{e9}faut", "d.faut", "(?i)D\u{c9}FAUT", r"^\w+$"] {
        let found = messages(raising(pattern), &["d\u{e9}faut", r"d\xc3\xa9faut"]);
        assert_eq!(found, ["d\u{e9}faut"; 2], "{pattern}");
    }
    assert_eq!(messages(raising(r"\\x09up"), &[r"\x09up"]), [r"\x09up"]);
}

#[test]
fn an_ending_pattern_must_reach_the_end_and_its_message_takes_the_suffix() {
    let trigger = Trigger::ending(&"rule".into(), "fan stalled", 10, "call the vendor").unwrap();
    let found = messages(trigger, &["fan stalled in bay 2", " the fan stalled "]);
    assert_eq!(found, ["the fan stalled; call the vendor"]);
}

#[test]
fn an_ending_pattern_with_an_open_tail_sees_the_first_and_the_last_line_only() {
    let entry = "disk failed\n SUBSYSTEM=scsi\n DEVICE=b8:0";
    for (pattern, matches) in [("disk .*", 1), ("SUBSYSTEM.*", 0), ("DEVICE.*", 1)] {
        assert_eq!(messages(ending(pattern, 1), &[entry]).len(), matches);
    }
}

#[test]
fn a_pattern_over_lines_gives_the_whole_entries_that_it_touches() {
    let entries = ["noise", "it begins", "middle", "the end", "after"];
    assert_eq!(
        messages(ending(r"begins\n.*\n.*end", 3), &entries),
        ["it begins\nmiddle\nthe end"]
    );
    assert!(messages(ending(r"begins\n.*\n.*end", 2), &entries).is_empty());
    assert_eq!(messages(ending(r"\nmiddle", 3), &entries), ["middle"]);
}

#[test]
fn a_branch_with_no_anchor_fires_once_and_not_while_its_line_ages() {
    for pattern in ["stalled|overheated", r"fan\sstalled|overheated"] {
        let found = messages(
            ending(pattern, 5),
            &["fan stalled in bay 2", "quiet", "", "overheated"],
        );
        assert_eq!(found, ["fan stalled in bay 2", "overheated"], "{pattern}");
    }
}

#[test]
fn a_caret_is_the_start_of_the_buffer() {
    assert_eq!(messages(ending("^up", 1), &["up"]), ["up"]);
    assert_eq!(messages(ending("(?m)^up", 5), &["up"]), ["up"]);
    assert!(messages(ending("^up", 5), &["up"]).is_empty());
}

#[test]
fn continuation_lines_hide_no_first_line_and_can_be_matched_too() {
    let entry = "sd 0:0: timing out\n SUBSYSTEM=scsi";
    for pattern in ["timing out", r"timing\sout"] {
        assert_eq!(
            messages(ending(pattern, 5), &[entry]),
            ["sd 0:0: timing out"]
        );
    }
    assert_eq!(messages(ending("SUBSYSTEM=scsi", 5), &[entry]), [entry]);
}

#[test]
fn a_near_miss_says_what_to_change() {
    let line = "Mar  3 10:00:00 node-a sensors[9]: fan stalled in bay 2";
    for (trigger, advice) in [
        (ending("fan stalled", 10), "add `.*`"),
        (ending("^Mar.*", 10), "`(?m)^`"),
        (raising("^fan stalled"), "start of the record"),
        (raising("fan stalled$"), "end of the line"),
        (raising("Fan Stalled"), "`(?i)`"),
        (
            raising(r"fan stalled in slot \d"),
            r"as far as `fan stalled in`, but not ` slot \d`",
        ),
    ] {
        let why = why(&[trigger], line);
        assert!(why.contains(advice), "{advice}: {why}");
    }
}

#[test]
fn a_line_that_matches_or_is_far_off_needs_no_explanation() {
    let clearing = Trigger::clearing(&"rule".into(), "address pool refilled").unwrap();
    let triggers = [raising("address pool empty"), clearing];
    for line in [
        "address pool empty",
        "address pool refilled",
        "address 10.0.0.1 leased",
    ] {
        assert_eq!(why(&triggers, line), "");
    }
}

#[test]
fn unicode_repeats_compile_small_and_still_match_letters_of_any_script() {
    let trigger = raising(r"^job1 \w{1,63} failed");
    assert!(trigger.pattern().unwrap().size < 32 << 10);
    let lines = [
        "job1 caf\u{e9}_\u{4e2d}\u{663} failed",
        "job1 a\u{2192}b failed",
        "job1 plain failed",
    ];
    assert_eq!(messages(trigger, &lines), [lines[0], lines[2]]);
}

#[test]
fn a_pattern_past_a_limit_is_refused_with_that_limit() {
    for (pattern, limit) in [
        (r"\w".repeat(501), "500 classes"),
        ("a".repeat(1 << 20), "longer than 16.0 KiB"),
        ("(.{1000}){1000}".to_owned(), "more than 4.0 MiB"),
    ] {
        let cause = Trigger::raising(&"rule".into(), &pattern).unwrap_err();
        assert!(cause.contains(limit), "{cause}");
    }
}

#[test]
fn a_long_line_is_matched_to_its_end_and_kept_only_as_far_as_a_message_goes() {
    let line = format!("{} fault", "\u{e9}".repeat(30_000));
    let found = messages(raising("fault$"), &[&line]);
    assert_eq!(found, [format!("{}...", "\u{e9}".repeat(500))]);
}

const ATOM: &str = r"(a|K|s|ab|\u{e9}|\u{4e2d}| |\.|\\w|\\W|\\d|\\s|\\b|\\B|\\pL|\\p\{Greek\}|\[\^a\]|\[a-\u{3b2}\]|\(ab\|\\d\)|\(a\|ks\))(\?|\*|\+|\{2\}|||||)";

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_set_matches_what_each_pattern_alone_matches(
        patterns in prop::collection::vec(prop::string::string_regex(&format!(r"(\(\?i\))?\^?({ATOM}){{1,4}}(\.\*)?\$?")).unwrap(), 1..4),
        unrelated in prop_oneof![Just(0), Just(40)],
        lines in prop::collection::vec("[abAksK1 \n\u{e9}\u{c9}\u{3b1}\u{3b3}\u{17f}\u{212a}\u{663}\u{4e2d}\u{4e2e}\u{2192}\u{2003}]{0,6}", 30),
    ) {
        let triggers: Vec<_> = patterns.iter().map(|it| raising(it)).collect();
        // A large set seeks more texts of each pattern.
        let triggers = [triggers, vec![raising("unrelated"); unrelated]].concat();
        let members: Vec<_> = triggers.iter().map(|it| (it, it.pattern().unwrap())).collect();
        let regexes: Vec<_> = patterns.iter().map(|it| regex::Regex::new(it).unwrap()).collect();
        let mut set = Set::new(&members);
        for line in &lines {
            let found: Vec<_> = set.find(line, line).into_iter().map(|(at, _)| at).collect();
            let expected: Vec<_> = (0..regexes.len()).filter(|at| regexes[*at].is_match(line)).collect();
            prop_assert_eq!(found, expected, "{:?}", line);
        }
    }

    #[test]
    fn words_that_overlap_or_begin_alike_are_all_found_in_a_long_line(
        patterns in prop::collection::vec(r"(\(\?i\)|||||||)[abA]{3,6}(\.\*[abA]{3,6})?", 1..48),
        lines in prop::collection::vec("[abAB]{0,120}", 10),
    ) {
        let triggers: Vec<_> = patterns.iter().map(|it| raising(it)).collect();
        let members: Vec<_> = triggers.iter().map(|it| (it, it.pattern().unwrap())).collect();
        let regexes = regex::RegexSet::new(&patterns).unwrap();
        let mut set = Set::new(&members);
        for line in &lines {
            let found: Vec<_> = set.find(line, line).into_iter().map(|(at, _)| at).collect();
            prop_assert_eq!(found, Vec::from_iter(regexes.matches(line)), "{:?}", line);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_window_finds_what_a_search_of_the_joined_entries_finds(
        pattern in r"\^?(a|\u{e9}|\.|\\n|\\s|\[\^a\]|\.\*){1,4}",
        entries in prop::collection::vec("[ab\u{e9}]{0,3}", 1..12),
        lines in 1..5usize,
    ) {
        let regex = regex::Regex::new(&format!(r"{pattern}\z")).unwrap();
        let padded = [vec![String::new(); lines - 1], entries.clone()].concat();
        let expected = padded.windows(lines).filter(|seen| regex.is_match(&seen.join("\n")));
        let entries: Vec<_> = entries.iter().map(String::as_str).collect();
        prop_assert_eq!(messages(ending(&pattern, lines), &entries).len(), expected.count());
    }

    #[test]
    fn escaped_text_is_read_back_and_other_text_is_left(text in "\\PC{0,20}", odd in r"(\\|x|\+|g|\u{e9}){0,8}") {
        let escaped: Vec<_> = text.bytes().map(|byte| format!(r"\x{byte:02x}")).collect();
        let escaped = escaped.concat();
        prop_assert_eq!(kmsg::unescape(&escaped), text);
        prop_assert_eq!(kmsg::unescape(&odd), &*odd);
    }

    #[test]
    fn a_record_is_read_as_it_was_written(sequence: u64, micros: u64, text in "[ -~]{0,30}") {
        let raw = format!("6,{sequence},{micros},-,caller=T1;{text}\n DEVICE=b8:0\n");
        let record = record(&raw);
        prop_assert_eq!((record.text, record.fields), (&*text, " DEVICE=b8:0"));
        prop_assert_eq!(record.position.cursor.position, sequence);
        prop_assert_eq!(record.position.time.as_micros(), u128::from(micros));
    }
}
