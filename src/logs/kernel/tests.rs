use std::{collections::VecDeque, io::Write};

use nix::{errno::Errno, fcntl::OFlag, sys::stat::Mode, unistd::mkfifo};
use tempfile::{TempDir, tempdir};

use super::*;
use crate::{
    host::{
        Host,
        wait::{Wake, stop_handle},
    },
    logs::{
        read_backlog,
        testing::{Watched, append, log},
    },
    model::{
        plan::{Log, LogSource},
        record::MAX_LINE,
        trigger::Trigger,
    },
};

fn file() -> (TempDir, PathBuf, Log) {
    let root = tempdir().unwrap();
    let path = root.path().join("kmsg");
    let log = log(LogSource::Kernel(path.clone()));
    (root, path, log)
}

fn pipe() -> (TempDir, PathBuf, Log) {
    let (root, path, log) = file();
    mkfifo(&path, Mode::S_IRWXU).unwrap();
    (root, path, log)
}

/// The device as it behaves in an overrun, which a test cannot cause in the real one.
struct Ring(VecDeque<Result<&'static str, Errno>>);

impl Read for Ring {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let record = self.0.pop_front().unwrap_or(Err(Errno::EAGAIN))?;
        if record.len() > buffer.len() {
            return Err(Errno::EINVAL.into());
        }
        record.as_bytes().read(buffer)
    }
}

#[test]
fn a_ring_overrun_is_a_counted_gap() {
    let (root, path, mut log) = file();
    log.triggers = vec![Trigger::raising(&"TaskHung".into(), "blocked for").unwrap()];
    let mut pipeline = Pipeline::new(&log, None, &Host::new(root.path()));
    let mut sequence = KernelLog::new(&Host::new(root.path()), &path, None).sequence;
    let mut stream = Stream::new(Ring(VecDeque::from([
        Ok("6,100,5000000,-;filler\n"),
        Err(Errno::EPIPE),
        Ok("3,9000,6000000,-;INFO: task worker:77 blocked for more than 120 seconds.\n"),
    ])));
    let progress = stream.read(&mut |line| {
        sequence.accept(line, &mut pipeline);
        true
    });
    assert_eq!(progress.unwrap(), Progress::End);
    let batch = pipeline.take();
    assert_eq!((batch.matches.len(), batch.lost), (1, 8899));
}

/// The lengths of the lines of one read, and how it has ended.
fn read_ring(ring: Vec<Result<&'static str, Errno>>) -> (Vec<usize>, io::Result<Progress>) {
    let mut lengths = Vec::new();
    let progress = Stream::new(Ring(ring.into())).read(&mut |line| {
        lengths.push(line.bytes.len());
        true
    });
    (lengths, progress)
}

#[test]
fn the_kernels_longest_records_always_find_room() {
    let longest = ("x".repeat(8191) + "\n").leak();
    let (lengths, progress) = read_ring(vec![Ok(&*longest); 50]);
    assert_eq!(
        (lengths, progress.unwrap()),
        (vec![8191; 50], Progress::End)
    );
}

#[test]
fn records_that_were_read_before_an_error_are_not_lost_with_it() {
    let ring = vec![Ok("a\n"), Ok("bb\n"), Ok("ccc\n")];
    let (lengths, progress) = read_ring([ring, vec![Err(Errno::EIO); 2]].concat());
    assert!(lengths.starts_with(&[1, 2]) && progress.is_err());
}

#[test]
fn a_restart_repeats_nothing_and_a_new_boot_starts_over() {
    let (root, path, log) = file();
    append(&path, "6,1,1,-;fault 1\n6,2,2,-;fault 2\n6,3,3,-;fault 3\n");
    let saved = Watched::caught_up(&log, None, root.path()).stop();
    append(&path, "6,4,4,-;fault 4\n");
    Watched::caught_up(&log, saved, root.path()).expect(&["fault 4"]);
    Watched::caught_up(&log, None, root.path())
        .expect(&["fault 1", "fault 2", "fault 3", "fault 4"]);
}

#[test]
fn backlog_before_the_cursor_is_context_and_a_gap_after_it_is_counted() {
    let (root, path, mut log) = pipe();
    log.triggers
        .push(Trigger::ending(&"pair".into(), "fault\nafter", 2, "").unwrap());
    let mut writer = File::options().read(true).write(true).open(&path).unwrap();
    writer.write_all(b"6,3,3,-;fault\n").unwrap();
    let saved = Watched::caught_up(&log, None, root.path()).stop();
    writer
        .write_all(b"6,1,1,-;fault\n6,3,3,-;fault\n6,9,9,-;after\n")
        .unwrap();
    let watched = Watched::caught_up(&log, saved, root.path());
    assert_eq!(watched.total.matches.len(), 1);
    assert_eq!(&*watched.total.matches[0].finding.rule, "pair");
    assert_eq!(watched.total.lost, 5);
}

#[test]
fn a_file_whose_numbers_go_backwards_is_resumed_at_its_place() {
    let (root, path, log) = file();
    append(&path, "6,7,7,-;fault 7\ngarbage\n6,1,1,-;fault 1\n");
    let watched = Watched::caught_up(&log, None, root.path());
    assert_eq!(watched.total.lost, 1);
    let saved = watched.stop();
    append(&path, "6,2,2,-;fault 2\n");
    let mut watched = Watched::caught_up(&log, saved, root.path());
    watched.expect(&["fault 2"]);
    assert_eq!(watched.total.lost, 0);
}

#[test]
fn a_live_record_counts_whatever_its_time_and_number() {
    let (root, path, mut log) = pipe();
    log.older_raises = false;
    log.lookback = Duration::ZERO;
    let saved = Cursor {
        position: 9000,
        ..Cursor::default()
    };
    for resume in [None, Some(saved)] {
        let mut watched = Watched::caught_up(&log, resume, root.path());
        append(&path, "3,500,14,-;EXT4-fs fault (device vdb): demo\n");
        let found = watched.expect(&["EXT4-fs fault (device vdb): demo"]);
        assert_eq!(found[0].position.arrival, Arrival::Live);
        watched.stop();
    }
}

#[test]
fn backlog_is_aged_by_the_monotonic_clock() {
    let (root, path, log) = file();
    append(&path, "6,1,0,-;fault\n");
    let before = host::uptime();
    let arrival = Watched::caught_up(&log, None, root.path()).expect(&["fault"])[0]
        .position
        .arrival;
    assert!(matches!(arrival, Arrival::Backlog { age } if (before..host::uptime()).contains(&age)));
}

#[test]
fn writers_of_a_pipe_come_and_go_and_split_records_as_they_like() {
    let (root, path, log) = pipe();
    let mut watched = Watched::caught_up(&log, None, root.path());
    append(
        &path,
        "6,1,1,-;fault 1\n DEVICE=b8:0\n6,2,2,-;fault 2\n6,3,3,-;fa",
    );
    watched.expect(&["fault 1", "fault 2"]);
    append(&path, "ult 3\r\n");
    watched.expect(&["fault 1", "fault 2", "fault 3"]);
    assert_eq!(watched.total.lost, 0);
}

#[test]
fn a_pipe_that_was_hung_up_lets_its_reader_sleep() {
    let (root, path, log) = pipe();
    let mut pipeline = Pipeline::new(&log, None, &Host::new(root.path()));
    let mut source = KernelLog::new(&Host::new(root.path()), &path, None);
    source.read(&mut pipeline).unwrap();
    append(&path, "6,1,1,-;fault\n");
    let (_stop_handle, waiter) = stop_handle().unwrap();
    // A child that another test is starting can hold the writer's end for a moment.
    crate::logs::testing::eventually("the hang-up", || {
        source.read(&mut pipeline).unwrap();
        source.how_to_wait().timeout
    });
    assert_eq!(
        waiter.wait(source.how_to_wait().input, Some(Duration::ZERO)),
        Wake::TimedOut
    );
    assert_eq!(pipeline.records(), 1);
}

#[test]
fn a_flood_of_packets_loses_nothing() {
    let (root, path, log) = pipe();
    let mut watched = Watched::caught_up(&log, None, root.path());
    let mut writer = File::options().write(true).open(&path).unwrap();
    fcntl(&writer, FcntlArg::F_SETFL(OFlag::O_DIRECT)).unwrap();
    for number in 0..5000 {
        writer
            .write_all(format!("6,{number},1,-;fine\n").as_bytes())
            .unwrap();
    }
    writer.write_all(b"6,5000,1,-;fault\n").unwrap();
    watched.expect(&["fault"]);
    assert_eq!(watched.total.lost, 0);
}

#[test]
fn garbage_bad_text_and_huge_records_do_not_stop_it() {
    let (root, path, log) = file();
    append(&path, b"\xef\xbb\xbf6,1,1,-;fault \xff\n\n\x01\x02;\n");
    append(
        &path,
        format!("6,2,2,-;{}\n6,3,3,-;fault\n", "x".repeat(5 * MAX_LINE)),
    );
    let mut watched = Watched::caught_up(&log, None, root.path());
    watched.expect(&["fault \u{fffd}", "fault"]);
    assert_eq!((watched.total.lost, watched.total.cut), (1, 1));
}

#[test]
fn a_file_that_is_truncated_or_replaced_is_read_from_its_start() {
    let (root, path, log) = file();
    append(&path, "6,1,1,-;fault a\n");
    let mut watched = Watched::caught_up(&log, None, root.path());
    fs::write(&path, "6,1,1,-;fault b\n").unwrap();
    watched.expect(&["fault a", "fault b"]);
    fs::remove_file(&path).unwrap();
    append(&path, "6,1,1,-;fault c\n");
    let found = watched.expect(&["fault a", "fault b", "fault c"]);
    assert_ne!(found[1].position.cursor, found[2].position.cursor);
}

#[test]
fn another_device_is_refused() {
    let log = log(LogSource::Kernel("/dev/zero".into()));
    let error = read_backlog(&log, &Host::new("/"), drop).unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot read /dev/zero: not the kernel's log device"
    );
}
