//! Finished journal files, whole and damaged, with `journalctl` as the judge.

use std::{
    fs::{self, File},
    io::Read,
    os::unix::fs::FileExt,
    process::Command,
    time::Duration,
};

use lzma_rust2::XzReader;
use proptest::{collection::vec, prelude::*};
use tempfile::{TempDir, tempdir};

use super::*;
use crate::{
    logs::testing::{Watched, log, seeded},
    model::{
        plan::{Log, LogSource},
        record::{Arrival, MAX_LINE},
        trigger::Trigger,
    },
};

const FORMATS: [&str; 4] = ["compact-zstd", "regular-zstd", "regular-lz4", "regular-xz"];
const SECOND_BOOT: &str = "bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbbbb";
const PERSISTENT: &str = "var/log/journal/0123456789abcdef0123456789abcdef/system.journal";
const VOLATILE: &str = "run/log/journal/0123456789abcdef0123456789abcdef/system.journal";

fn fixture(name: &str) -> Vec<u8> {
    let path = format!(
        "{}/tests/data/journal/{name}.journal.xz",
        env!("CARGO_MANIFEST_DIR")
    );
    let mut bytes = Vec::new();
    XzReader::new(&fs::read(path).unwrap()[..], false)
        .read_to_end(&mut bytes)
        .unwrap();
    bytes
}

pub fn put(root: &Path, path: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = root.join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, bytes).unwrap();
    path
}

pub fn set_boot(root: &Path, id: &str) {
    put(root, "proc/sys/kernel/random/boot_id", id);
}

/// A node in the made-up entries' second boot.
fn node(journal: &[u8]) -> (TempDir, PathBuf) {
    let root = tempdir().unwrap();
    set_boot(root.path(), SECOND_BOOT);
    let path = put(root.path(), PERSISTENT, journal);
    (root, path)
}

pub fn identifier(name: &str) -> JournalFilter {
    JournalFilter::Identifier(name.into())
}

pub fn journal_log(filter: JournalFilter) -> Log {
    log(LogSource::Journal {
        filter,
        folder: None,
    })
}

fn open(root: &TempDir, filter: &JournalFilter) -> io::Result<Reader> {
    Reader::open(&Host::new(root.path()), None, filter, None)
}

pub fn drain(reader: &mut Reader) -> Vec<Entry> {
    std::iter::from_fn(|| reader.next_entry().unwrap()).collect()
}

/// The first two words of each further message.
fn beginnings(reader: &mut Reader) -> Vec<String> {
    let words = |entry: &Entry| {
        entry
            .message()
            .split(' ')
            .take(2)
            .collect::<Vec<_>>()
            .join(" ")
    };
    drain(reader).iter().map(words).collect()
}

#[track_caller]
pub fn assert_journalctl_agrees(entries: &[Entry], arguments: &[&str]) {
    let output = Command::new("journalctl")
        .args(["--all", "--output=json"])
        .args(arguments)
        .output();
    let output = output.expect("journalctl is in Debian's systemd package");
    let expected: Vec<_> = serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<serde_json::Value>()
        .map(|entry| {
            let entry = entry.unwrap();
            [
                "__REALTIME_TIMESTAMP",
                "__MONOTONIC_TIMESTAMP",
                "MESSAGE",
                "MESSAGE_ID",
                "UNIT",
                "_PID",
            ]
            .map(|name| entry[name].as_str().map(str::to_owned))
        })
        .collect();
    let found: Vec<_> = entries
        .iter()
        .map(|entry| {
            let field = |name| entry.field(name).map(str::to_owned);
            let (wall, uptime) = (
                entry.wall.as_microsecond().to_string(),
                entry.uptime.as_micros().to_string(),
            );
            [
                Some(wall),
                Some(uptime),
                field("MESSAGE"),
                field("MESSAGE_ID"),
                field("UNIT"),
                field("_PID"),
            ]
        })
        .collect();
    assert!(!expected.is_empty(), "{arguments:?}: {output:?}");
    assert_eq!(found, expected, "{arguments:?}");
}

#[test]
fn every_format_is_read_as_journalctl_reads_it() {
    let made_up = [
        (identifier("demo"), "--identifier=demo"),
        (JournalFilter::Unit("demo".into()), "--unit=demo"),
        (JournalFilter::Kernel, "_TRANSPORT=kernel"),
    ];
    let real = [
        (identifier("demo"), "--identifier=demo"),
        (identifier("systemd"), "--identifier=systemd"),
        (
            JournalFilter::Unit("kubelet.service".into()),
            "--unit=kubelet",
        ),
        (
            JournalFilter::Unit("system.slice".into()),
            "--unit=system.slice",
        ),
    ];
    let cases = FORMATS.map(|name| (name, &made_up[..]));
    for (name, filters) in cases.into_iter().chain([("kubelet", &real[..])]) {
        let root = tempdir().unwrap();
        let path = put(root.path(), PERSISTENT, fixture(name));
        for (filter, argument) in filters {
            let entries = drain(&mut open(&root, filter).unwrap());
            assert_journalctl_agrees(&entries, &["--file", path.to_str().unwrap(), argument]);
        }
    }
}

#[test]
fn entries_of_other_boots_and_before_since_are_left_out() {
    let (root, _) = node(&fixture("compact-zstd"));
    let mut reader = open(&root, &identifier("demo")).unwrap();
    assert_eq!(beginnings(&mut reader), ["fault 1", "fault 2", "fault 3"]);

    let since = Timestamp::from_second(1_790_000_005).ok();
    let mut reader =
        Reader::open(&Host::new(root.path()), None, &identifier("demo"), since).unwrap();
    assert_eq!(beginnings(&mut reader), ["fault 2", "fault 3"]);

    set_boot(root.path(), &SECOND_BOOT.replace('b', "c"));
    assert_eq!(drain(&mut open(&root, &identifier("demo")).unwrap()), []);
}

#[test]
fn a_huge_message_is_cut_and_counted() {
    for name in FORMATS {
        let (root, _) = node(&fixture(name));
        let watched = Watched::caught_up(&journal_log(identifier("huge")), None, root.path());
        assert_eq!((watched.total.matches.len(), watched.total.cut), (1, 1));
        let entries = drain(&mut open(&root, &identifier("huge")).unwrap());
        assert_eq!(entries[0].message().len(), MAX_LINE);
    }
}

#[test]
fn a_kernel_entry_reads_as_the_kernels_own_record() {
    let (root, _) = node(&fixture("compact-zstd"));
    let mut log = journal_log(JournalFilter::Kernel);
    log.triggers = vec![Trigger::ending(&"rule".into(), "(?s)segfault.*", 1, "").unwrap()];
    let mut watched = Watched::caught_up(&log, None, root.path());
    let found = watched.expect(&["a\\x0ab[9]: segfault\n SUBSYSTEM=block\n DEVICE=b8:0"]);
    assert_eq!(found[0].position.time, Duration::from_micros(1500));
    assert!(matches!(found[0].position.arrival, Arrival::Backlog { .. }));
}

#[test]
fn a_volatile_journal_is_found_where_the_persistent_folder_was_named() {
    let root = tempdir().unwrap();
    put(root.path(), VOLATILE, fixture("kubelet"));
    for folder in [
        Place::Node("/var/log/journal/".into()),
        Place::Agent(root.path().join("var/log/journal")),
    ] {
        let reader = Reader::open(
            &Host::new(root.path()),
            Some(&folder),
            &identifier("demo"),
            None,
        );
        assert_eq!(drain(&mut reader.unwrap()).len(), 2);
    }
}

#[test]
fn no_journal_is_a_failure_until_one_appears() {
    let root = tempdir().unwrap();
    let mut watched = Watched::start(&journal_log(identifier("huge")), None, root.path());
    watched.until(|watched| watched.failing);
    let shown = root.path().display();
    assert_eq!(
        watched.errors,
        [format!(
            "no journal files in {shown}/run/log/journal or {shown}/var/log/journal"
        )]
    );
    let whole = put(root.path(), "elsewhere", fixture("regular-lz4"));
    fs::rename(whole, put(root.path(), VOLATILE, "")).unwrap();
    watched.until(|watched| watched.total.caught_up);
    assert_eq!(watched.total.matches.len(), 1);
}

#[test]
fn an_unknown_format_is_an_error() {
    let mut journal = fixture("compact-zstd");
    journal[13] = 1;
    let (root, path) = node(&journal);
    put(root.path(), VOLATILE, fixture("regular-xz"));
    let error = open(&root, &identifier("demo")).err().unwrap();
    let cause = "unknown journal format (incompatible flags 0x100)";
    assert_eq!(
        error.to_string(),
        format!("cannot read {}: {cause}", path.display())
    );
}

#[test]
fn a_damaged_file_is_counted_and_hides_no_other() {
    let (root, _) = node(b"not a journal");
    let error = open(&root, &identifier("demo")).err().unwrap();
    assert!(
        error
            .to_string()
            .ends_with("system.journal: no journal header")
    );

    put(root.path(), VOLATILE, fixture("compact-zstd"));
    let journal = fixture("regular-zstd");
    put(
        root.path(),
        &format!("{PERSISTENT}~"),
        &journal[..journal.len() / 2],
    );
    let watched = Watched::caught_up(&journal_log(identifier("demo")), None, root.path());
    assert_eq!((watched.total.matches.len(), watched.total.lost), (3, 2));
}

/// Where the made-up entry with this number begins.
fn entry_offset(journal: &[u8], number: u64) -> usize {
    let realtime = (1_790_000_000 + number) * 1_000_000;
    let stamp = [number.to_le_bytes(), realtime.to_le_bytes()].concat();
    memchr::memmem::rfind(journal, &stamp).unwrap() - 16
}

#[test]
fn a_bad_entry_is_skipped_but_a_last_one_is_retried_while_the_file_is_written() {
    let mut journal = fixture("compact-zstd");
    let (middle, last) = (entry_offset(&journal, 5), entry_offset(&journal, 6));
    let online = 1;
    (journal[16], journal[middle], journal[last]) = (online, 0, 0);
    let (root, path) = node(&journal);
    let mut reader = open(&root, &identifier("demo")).unwrap();
    assert_eq!(beginnings(&mut reader), ["fault 1"]);
    File::options()
        .write(true)
        .open(path)
        .unwrap()
        .write_all_at(&[3], last as u64)
        .unwrap();
    assert_eq!(beginnings(&mut reader), ["fault 3"]);
    assert_eq!(reader.lost, 1);
}

#[test]
fn a_cursor_from_another_boot_skips_nothing() {
    let (root, _) = node(&fixture("compact-zstd"));
    let log = journal_log(identifier("demo"));
    let mut saved = Watched::caught_up(&log, None, root.path()).stop().unwrap();
    Watched::caught_up(&log, Some(saved), root.path()).expect(&[]);
    saved.stream += 1;
    assert_eq!(
        Watched::caught_up(&log, Some(saved), root.path())
            .total
            .matches
            .len(),
        3
    );
}

#[test]
fn no_damage_makes_the_reader_panic_hang_or_repeat_itself() {
    for name in FORMATS {
        let journal = fixture(name);
        let (root, path) = node(&journal);
        let file = File::options().write(true).open(path).unwrap();
        let in_use: Vec<_> = (0..journal.len())
            .step_by(8)
            .filter(|at| journal[*at..][..8] != [0; 8])
            .collect();
        let word = prop_oneof![
            any::<u64>(),
            0..300u64,
            Just(u64::MAX),
            proptest::sample::select(in_use.clone()).prop_map(|at| at as u64)
        ];
        proptest!(seeded(), |(damage in vec((proptest::sample::select(in_use.clone()), word), 1..8))| {
            for (at, word) in &damage {
                file.write_all_at(&word.to_le_bytes(), *at as u64).unwrap();
            }
            if let Ok(mut reader) = open(&root, &JournalFilter::Unit("demo".into())) {
                prop_assert!(drain(&mut reader).len() <= 11);
            }
            for (at, _) in damage {
                file.write_all_at(&journal[at..][..8], at as u64).unwrap();
            }
        });
    }
}
