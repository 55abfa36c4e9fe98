use std::{fs, path::PathBuf};

use tempfile::{TempDir, tempdir};

use super::*;
use crate::{
    logs::{
        RECORDS_PER_READ, read_backlog, source,
        testing::{Watched, append, eventually, has_open, log},
    },
    model::{plan::LogSource, record::Cursor, trigger::Trigger},
};

fn kernel_file() -> (TempDir, PathBuf, Log) {
    let root = tempdir().unwrap();
    let path = root.path().join("kmsg");
    let log = log(LogSource::Kernel(path.clone()));
    (root, path, log)
}

#[test]
fn a_failure_is_told_once_and_so_is_the_recovery() {
    let (root, path, log) = kernel_file();
    let mut watched = Watched::start(&log, None, root.path());
    watched.until(|watched| watched.failing);
    fs::create_dir(&path).unwrap();
    watched.until(|watched| watched.errors.len() == 2);
    watched.follower.update(&log, &Review::default());
    watched.until(|watched| watched.errors.len() == 3);
    let shown = path.display();
    assert!(watched.errors[0].starts_with(&format!("cannot read {shown}: No such file")));
    assert_eq!(
        watched.errors[1],
        format!("cannot read {shown}: not a regular file")
    );
    assert_eq!(watched.errors[2], watched.errors[1]);

    fs::remove_dir(&path).unwrap();
    append(&path, "");
    watched.until(|watched| !watched.failing);
    assert!(watched.total.caught_up);
}

#[test]
fn an_update_is_answered_and_changes_the_rules_without_a_repeat() {
    let (root, path, mut log) = kernel_file();
    append(&path, "6,1,1,-;fault\n6,2,2,-;other 1\n");
    let mut watched = Watched::caught_up(&log, None, root.path());
    log.triggers = vec![Trigger::raising(&"new".into(), "other").unwrap()];
    let batches = watched.batches;
    watched.follower.update(&log, &Review::default());
    watched.until(|watched| watched.batches > batches);
    append(&path, "6,3,3,-;fault\n6,4,4,-;other 2\n");
    watched.expect(&["fault", "other 2"]);
}

#[test]
fn harmless_records_move_the_cursor_without_a_batch_each() {
    let (root, path, log) = kernel_file();
    append(&path, "");
    let mut watched = Watched::caught_up(&log, None, root.path());
    for number in 1..=2000 {
        append(&path, format!("6,{number},1,-;fine\n"));
    }
    watched.until(|watched| watched.total.cursor.is_some_and(|at| at.position == 2000));
    assert!(watched.batches < 20, "{}", watched.batches);
}

#[test]
fn a_dropped_follower_lets_go_of_its_log() {
    let (root, path, log) = kernel_file();
    append(&path, "");
    let watched = Watched::caught_up(&log, None, root.path());
    let name = path.to_str().unwrap();
    assert!(has_open(name));
    drop(watched.follower);
    eventually("the file's release", || (!has_open(name)).then_some(()));
}

#[test]
fn a_backlog_comes_in_bounded_batches() {
    let (root, path, log) = kernel_file();
    let host = Host::new(root.path());
    assert!(read_backlog(&log, &host, drop).is_err());
    for number in 1..=1000 {
        append(&path, format!("6,{number},1,-;fault\n"));
    }
    let mut batches = Vec::new();
    read_backlog(&log, &host, |batch| {
        batches.push((batch.matches.len(), batch.caught_up));
    })
    .unwrap();
    let full = (RECORDS_PER_READ, false);
    assert_eq!(batches, [full, full, full, (232, true)]);
}

#[test]
fn records_are_dropped_by_skip_boot_delay_and_lookback() {
    let (root, path, mut log) = kernel_file();
    let fresh = (crate::host::uptime() + Duration::from_mins(1)).as_micros();
    append(&path, "6,1,1,-;fault early\n6,2,1000,-;fault old\n");
    append(
        &path,
        format!("6,3,{fresh},-;fault known\n6,4,{fresh},-;fault\n"),
    );
    log.skip = vec!["known".into()];
    log.boot_delay = Duration::from_millis(1);
    log.lookback = Duration::from_secs(1);
    Watched::caught_up(&log, None, root.path()).expect(&["fault old", "fault"]);
    log.older_raises = false;
    Watched::caught_up(&log, None, root.path()).expect(&["fault"]);
    Watched::caught_up(&log, Some(Cursor::default()), root.path()).expect(&["fault old", "fault"]);
}

#[test]
fn a_half_read_incident_holds_the_cursor_until_the_log_is_quiet() {
    let (root, path, mut log) = kernel_file();
    log = crate::kernel::fragment(log, false).logs.remove(0);
    let oops = |number| {
        format!(
            "1,{number},{number}000000,-;BUG: kernel NULL pointer dereference, address: 0000000000000000\n"
        )
    };
    append(&path, format!("6,1,1,-;fine\n{}", oops(2)));
    let host = Host::new(root.path());
    let mut pipeline = Pipeline::new(&log, None, &host);
    source(&log, None, &host).read(&mut pipeline).unwrap();
    let batch = pipeline.take();
    assert_eq!(
        (batch.matches.len(), batch.cursor.unwrap().position),
        (0, 1)
    );

    let mut watched = Watched::caught_up(&log, batch.cursor, root.path());
    assert_eq!(watched.total.matches.len(), 1);
    append(&path, oops(900));
    watched.until(|watched| watched.total.matches.len() == 2);
    assert_eq!(watched.total.cursor.unwrap().position, 900);
    Watched::caught_up(&log, watched.stop(), root.path()).expect(&[]);
}
