use std::{
    collections::HashSet,
    fs::{self, File},
    io::Write,
    path::PathBuf,
};

use jiff::{SignedDuration, Timestamp};
use tempfile::{TempDir, tempdir};

use super::*;
use crate::{
    logs::testing::{Watched, append, eventually, has_open, log},
    model::{
        line_format::LineFormat,
        plan::{Log, LogSource},
    },
};

fn file() -> (TempDir, PathBuf, Log) {
    let root = tempdir().unwrap();
    let path = root.path().join("app.log");
    (
        root,
        path,
        log(LogSource::File(Place::Node("/app.log".into()))),
    )
}

#[test]
fn a_renamed_file_is_finished_also_after_its_successor_has_begun() {
    let (root, path, log) = file();
    let renamed = root.path().join("app.log.1");
    append(&path, "fault A\n");
    let mut watched = Watched::caught_up(&log, None, root.path());
    fs::rename(&path, &renamed).unwrap();
    append(&renamed, "fault B\n");
    append(&path, "fault C\n");
    watched.expect(&["fault A", "fault B", "fault C"]);
    append(&renamed, "fault D\nfault E");
    watched.expect(&["fault A", "fault B", "fault C", "fault D"]);

    fs::remove_file(&renamed).unwrap();
    watched.expect(&["fault A", "fault B", "fault C", "fault D", "fault E"]);
    eventually("the release", || {
        (!has_open(renamed.to_str().unwrap())).then_some(())
    });
    assert!(watched.errors.is_empty());
    Watched::caught_up(&log, watched.stop(), root.path()).expect(&[]);
}

#[test]
fn a_file_that_is_moved_back_is_not_read_again() {
    let (root, path, log) = file();
    let renamed = root.path().join("aside");
    append(&path, "fault A\n");
    let mut watched = Watched::caught_up(&log, None, root.path());
    fs::rename(&path, &renamed).unwrap();
    append(&renamed, "fault B\n");
    watched.expect(&["fault A", "fault B"]);
    fs::rename(&renamed, &path).unwrap();
    append(&path, "fault C\n");
    watched.expect(&["fault A", "fault B", "fault C"]);
}

#[test]
fn truncation_is_noticed_at_any_size_and_repeats_no_cursor() {
    let (root, path, log) = file();
    append(&path, "fault A\n");
    let mut watched = Watched::caught_up(&log, None, root.path());
    let mut expected = vec!["fault A"];
    for line in ["fault B", "fault A", "fault, and longer", "fault A"] {
        fs::write(&path, format!("{line}\n")).unwrap();
        expected.push(line);
        watched.expect(&expected);
    }
    let cursors: HashSet<_> = watched
        .total
        .matches
        .iter()
        .map(|found| found.position.cursor)
        .collect();
    assert_eq!(cursors.len(), expected.len());
}

#[test]
fn a_writer_that_keeps_its_offset_through_a_truncation_is_followed() {
    let (root, path, log) = file();
    let mut writer = File::create(&path).unwrap();
    writer
        .write_all("fine\n".repeat(MAX_LINE).as_bytes())
        .unwrap();
    let mut watched = Watched::caught_up(&log, None, root.path());
    writer.set_len(0).unwrap();
    writer.write_all(b"fault\n").unwrap();
    watched.expect(&["fault"]);
}

#[test]
fn a_file_that_appears_late_is_a_failure_and_then_live() {
    let (root, path, log) = file();
    let mut watched = Watched::start(&log, None, root.path());
    watched.until(|watched| watched.failing);
    assert!(watched.errors[0].contains("app.log: No such file"));
    append(&path, "\u{feff}fault caf\u{e9}\r\nfault in");
    assert_eq!(
        watched.expect(&["fault caf\u{e9}"])[0].position.arrival,
        Arrival::Live
    );
    append(&path, " parts\r\n");
    watched.expect(&["fault caf\u{e9}", "fault in parts"]);

    fs::remove_file(&path).unwrap();
    watched.until(|watched| watched.failing);
}

#[test]
fn a_saved_cursor_holds_only_while_its_line_is_there() {
    let (root, path, log) = file();
    append(&path, "fault A\nfault B\n");
    let first = Watched::caught_up(&log, None, root.path());
    let cursor_of_a = first.total.matches[0].position.cursor;
    append(&path, "fault C\n");
    let mut second = Watched::caught_up(&log, first.stop(), root.path());
    let found = second.expect(&["fault C"]);
    assert!(matches!(found[0].position.arrival, Arrival::Backlog { .. }));

    let saved = second.stop();
    fs::write(&path, "fault A\nfault Y\nfault Z\n").unwrap();
    let mut third = Watched::caught_up(&log, saved, root.path());
    let found = third.expect(&["fault A", "fault Y", "fault Z"]);
    assert_ne!(found[0].position.cursor, cursor_of_a);
}

#[test]
fn what_is_rotated_away_while_the_agent_is_down_is_read_or_counted_as_lost() {
    let rename: fn(&Path, &Path) = |log, old| fs::rename(log, old).unwrap();
    let copy_and_truncate: fn(&Path, &Path) = |log, old| {
        fs::copy(log, old).unwrap();
        fs::write(log, "").unwrap();
    };
    let pack: fn(&Path, &Path) = |log, old| {
        fs::write(old.with_added_extension("gz"), "fault, packed\n").unwrap();
        fs::remove_file(log).unwrap();
    };
    for (before, rotate, lines, lost) in [
        ("fault A\n", rename, &["fault B", "fault C"][..], 0),
        ("", rename, &["fault B", "fault C"], 0),
        ("fault A\n", copy_and_truncate, &["fault B", "fault C"], 0),
        ("fault A\n", pack, &["fault C"], 1),
    ] {
        let (root, path, log) = file();
        append(&path, before);
        append(&root.path().join("other.log"), "fault of another log\n");
        let saved = Watched::caught_up(&log, None, root.path()).stop();
        append(&path, "fault B\n");
        rotate(&path, &root.path().join("app.log.1"));
        append(&path, "fault C\n");
        let mut watched = Watched::caught_up(&log, saved, root.path());
        watched.expect(lines);
        assert_eq!(watched.total.lost, lost);
        Watched::caught_up(&log, watched.stop(), root.path()).expect(&[]);
    }
}

#[test]
fn two_rotations_while_the_agent_is_down_lose_nothing() {
    let (root, path, log) = file();
    append(&path, "fault A\n");
    let saved = Watched::caught_up(&log, None, root.path()).stop();
    for (line, name) in [("fault B\n", "app.log.2"), ("fault C\n", "app.log.1")] {
        append(&path, line);
        fs::rename(&path, root.path().join(name)).unwrap();
    }
    append(&path, "fault D\n");
    Watched::caught_up(&log, saved, root.path()).expect(&["fault B", "fault C", "fault D"]);
}

#[test]
fn skipping_an_old_file_keeps_its_unfinished_line_and_gives_a_cursor() {
    let (_root, path, _) = file();
    let open = || {
        let mut file = OpenFile::open(&path, Framing::Lines).unwrap();
        file.origin.backlog_end = file.metadata().unwrap().len();
        file
    };
    for old in [String::new(), "old\r\n".repeat(MAX_LINE)] {
        fs::write(&path, old + "un").unwrap();
        let mut file = open();
        let saved = skip_backlog(&mut file).unwrap();
        append(&path, "finished\n");
        assert_eq!(file.next_line().unwrap().unwrap().bytes, b"unfinished");
        let mut file = open();
        assert!(resume_after(&mut file, saved).unwrap());
        assert_eq!(file.next_line().unwrap().unwrap().bytes, b"unfinished");
    }
}

#[test]
fn a_format_dates_the_backlog_and_picks_out_the_message() {
    let (root, path, mut log) = file();
    log.format = Some(LineFormat::new("^.{15}", "Jan _2 15:04:05", "kernel: (.*)").unwrap());
    log.older_raises = false;
    log.skip = vec!["noisy".into()];
    let stamp = |hours_ago| {
        let date = Timestamp::now() - SignedDuration::from_hours(hours_ago);
        date.to_zoned(TimeZone::system())
            .strftime("%b %e %H:%M:%S")
            .to_string()
    };
    let (now, old, last_year) = (stamp(0), stamp(2), stamp(-24 * 30));
    append(
        &path,
        format!("{old} kernel: fault old\n{last_year} kernel: fault older\nno date fault\n"),
    );
    append(
        &path,
        format!("{now} noisy kernel: fault\n{now} cron: fault\n{now} kernel: fault new\n"),
    );
    let mut watched = Watched::caught_up(&log, None, root.path());
    append(&path, format!("{old} kernel: fault live\n"));
    watched.expect(&["fault new", "fault live"]);
}
