//! Real logs of real faults, in every saved format.

use std::{fmt::Write, fs, path::Path};

use jiff::Timestamp;
use serde::Deserialize;

use super::*;
use crate::{
    kernel::kmsg::unescape,
    model::record::{MAX_LINE, Record},
};

#[derive(Deserialize)]
struct Capture {
    file: String,
    expect: Vec<Expected>,
}

#[derive(Debug, Deserialize)]
struct Expected {
    kind: String,
    count: usize,
    scope: Option<String>,
    process: Option<String>,
    device: Option<String>,
    pod_uid: Option<String>,
    container_id: Option<String>,
}

fn corpus() -> Vec<(Capture, String)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/kmsg");
    let read = |name: &str| fs::read_to_string(folder.join(name)).unwrap();
    let truth: Vec<Capture> = serde_json::from_str(&read("truth.json")).unwrap();
    assert!(truth.len() > 60);
    let with_log = |capture: Capture| {
        let log = read(&capture.file);
        (capture, log)
    };
    truth.into_iter().map(with_log).collect()
}

/// By the kind that `truth.json` gives.
pub const REASONS: [(&str, &str); 23] = [
    ("oom_kill", "OOMKilling"),
    ("task_hung", "TaskHung"),
    ("pids_limit", "PidLimitReached"),
    ("file_max", "FileHandlesExhausted"),
    ("segfault", "ProcessCrashed"),
    ("user_trap", "ProcessCrashed"),
    ("kernel_oops", "KernelOops"),
    ("kernel_warning", "KernelWarning"),
    ("soft_lockup", "SoftLockup"),
    ("rcu_stall", "RcuStall"),
    ("io_error", "IOError"),
    ("fs_error", "Ext4Error"),
    ("fs_readonly", "FilesystemIsReadOnly"),
    ("fs_shutdown", "XfsHasShutdown"),
    ("conntrack_full", "ConntrackFull"),
    ("neighbour_overflow", "NeighbourTableOverflow"),
    ("tcp_oom", "TcpOutOfMemory"),
    ("syn_flood", "SynFlood"),
    ("nic_tx_timeout", "NicTransmitTimeout"),
    ("mce_corrected", "MachineCheckCorrected"),
    ("mce_uncorrected", "MachineCheckUncorrected"),
    ("pcie_corrected", "PcieErrorCorrected"),
    ("pcie_uncorrected", "PcieErrorUncorrected"),
];

fn reason_of(kind: &str) -> &'static str {
    REASONS.iter().find(|it| it.0 == kind).unwrap().1
}

#[test]
fn every_capture_gives_its_incidents_and_no_others() {
    for (Capture { file, expect }, log) in corpus() {
        let found = incidents(&log);
        let total: usize = expect.iter().map(|expected| expected.count).sum();
        assert_eq!(found.len(), total, "{file}: {found:#?}");
        for expected in expect {
            let fits = |finding: &&Finding| {
                reason(finding) == reason_of(&expected.kind)
                    && finding.subject.process == expected.process
                    && finding.subject.device == expected.device
            };
            let fitting: Vec<_> = found.iter().filter(fits).collect();
            assert_eq!(fitting.len(), expected.count, "{file}: {found:#?}");
            for (index, finding) in fitting.into_iter().enumerate() {
                let container = finding.subject.container.clone();
                let named =
                    container.map_or((None, None), |it| (Some(it.pod_uid), it.container_id));
                // The kernel reports ten kills in five seconds, and names no cgroup for the rest.
                let truth = (expected.pod_uid.clone(), expected.container_id.clone());
                assert_eq!(
                    named,
                    if index < 10 { truth } else { (None, None) },
                    "{file}"
                );
                if let Some(scope) = &expected.scope {
                    let is_global = finding.detail.as_ref().unwrap().starts_with("node out");
                    assert_eq!(is_global, scope == "global", "{file}");
                }
            }
        }
    }
}

#[test]
fn no_captured_line_is_a_near_miss() {
    let matcher = Matcher::new(&builtin(true).logs[0].triggers);
    for (capture, log) in corpus() {
        let mut log = SavedLog::new(log.as_bytes());
        while let Some(record) = log.next_record().unwrap() {
            assert_eq!(
                matcher.explain(&record),
                [],
                "{}: {}",
                capture.file,
                record.text
            );
        }
    }
}

#[test]
fn each_rule_alone_finds_what_it_finds_among_the_others() {
    let log: String = corpus().into_iter().map(|(_, log)| log).collect();
    let all = matches(&log);
    for trigger in builtin(true).logs.remove(0).triggers {
        let own = all
            .iter()
            .filter(|found| found.finding.rule == trigger.rule);
        let own: Vec<_> = own.cloned().collect();
        assert_eq!(run(&[trigger], &log), own);
    }
}

/// `@` stands for the seconds since boot, and the rest is a `strftime` format.
const FORMATS: [&str; 15] = [
    "[@] ",
    "<3>[@] ",
    "kern  :err   : [@] ",
    "[@][  T812] ",
    "",
    "%Y-%m-%dT%H:%M:%S,%6f+00:00 ",
    "[%a %b %e %H:%M:%S %Y] ",
    "%b %d %H:%M:%S node-a kernel: ",
    "%b %d %H:%M:%S kernel: ",
    "%b %d %H:%M:%S.%6f node-a kernel: ",
    "%Y-%m-%dT%H:%M:%S+0000 node-a kernel: ",
    "%Y-%m-%dT%H:%M:%S.%6f+00:00 node-a kernel: [@] ",
    "%a %Y-%m-%d %H:%M:%S UTC node-a kernel: ",
    "[@] node-a kernel: ",
    "%b %e %H:%M:%S node-a kernel: [@] ",
];

fn render(log: &str, format: &str) -> String {
    let (mut log, mut rendered) = (SavedLog::new(log.as_bytes()), String::new());
    while let Some(Record { text, position, .. }) = log.next_record().unwrap() {
        let wall = Timestamp::constant(1_772_323_190, 0) + position.time;
        let seconds = format!("{:12.6}", position.time.as_secs_f64());
        let prefix = wall.strftime(format).to_string().replace('@', &seconds);
        let text = unescape(text).replace('\n', &format!("\n{}", " ".repeat(prefix.len())));
        writeln!(rendered, "{prefix}{text}").unwrap();
    }
    rendered
}

#[test]
fn every_saved_format_gives_the_same_incidents() {
    for (capture, log) in corpus() {
        let expected = incidents(&log);
        for format in FORMATS {
            assert_eq!(
                incidents(render(&log, format)),
                expected,
                "{} as {format}",
                capture.file
            );
        }
    }
}

#[test]
fn five_quiet_minutes_are_told_in_every_format_with_a_time() {
    let log = [0, 290, 580, 890]
        .map(|second| format!("3,1,{second}000000,-;VFS: file-max limit 512 reached\n"))
        .concat();
    for format in FORMATS.into_iter().filter(|format| !format.is_empty()) {
        assert_eq!(incidents(render(&log, format)).len(), 2, "{format}");
    }
}

#[test]
fn the_same_fault_after_a_reboot_is_another_incident() {
    let line = "VFS: file-max limit 512 reached";
    assert_eq!(
        incidents(format!("[9000.1] {line}\n[12.5] {line}\n[13.0] {line}")).len(),
        2
    );
}

#[test]
fn line_ends_byte_order_marks_and_utf_16_change_nothing() {
    let clean = "[1.5] caf\u{e9}[7]: segfault at 0 ip 1 sp 2 error 6\n\
                 3,2,9,-;INFO: task a:1 blocked for more than 2 seconds.\n DEVICE=b8:0\n";
    let expected = matches(clean);
    assert_eq!(
        expected[0].finding.subject.process.as_deref(),
        Some("caf\u{e9}")
    );
    assert_eq!(expected.len(), 2);
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    assert_eq!(matches(&windows), expected);
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes: Vec<u8> = windows.encode_utf16().flat_map(to_bytes).collect();
        assert_eq!(matches(bytes), expected);
    }
}

#[test]
fn a_long_line_is_cut_and_counted_and_the_next_is_whole() {
    let lines = [
        "x".repeat(MAX_LINE),
        "y".repeat(MAX_LINE + 1),
        "\u{e9}".repeat(MAX_LINE * 3),
    ];
    let bytes = [lines.join("\r\n").as_bytes(), b"\nla\xffst"].concat();
    let mut log = SavedLog::new(&bytes[..]);
    for _ in lines {
        assert_eq!(log.next_record().unwrap().unwrap().text.len(), MAX_LINE);
    }
    assert_eq!(log.next_record().unwrap().unwrap().text, "la\u{fffd}st");
    assert_eq!((log.next_record().unwrap().is_none(), log.cut()), (true, 2));
}

#[test]
fn continuation_lines_stay_with_their_record() {
    let mut log =
        SavedLog::new(&b"6,1,5,-;sd: up\n SUBSYSTEM=scsi\n DEVICE=+scsi:0\n6,1,5,-;next\n"[..]);
    let first = log.next_record().unwrap().unwrap();
    assert_eq!(
        (first.text, first.fields),
        ("sd: up", " SUBSYSTEM=scsi\n DEVICE=+scsi:0")
    );
    let cursor = first.position.cursor;
    assert_ne!(log.next_record().unwrap().unwrap().position.cursor, cursor);
}

#[test]
fn another_programs_line_in_a_system_log_is_not_the_kernels() {
    let log = "Mar  3 10:00:00 node-a app[9]: EXT4-fs (vda): Remounting filesystem read-only\n\
               Mar  3 10:00:01 node-a app[9]: kernel: VFS: file-max limit 512 reached";
    assert_eq!(incidents(log), []);
}

mod properties {
    use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn damaged_logs_give_findings_in_order_and_on_one_line(
            which: Index,
            format in proptest::sample::select(FORMATS.to_vec()),
            damage in prop::collection::vec((any::<Index>(), 0..4usize, "[ -~\u{e9}\n\t]{0,3}|9{21}"), 0..200),
        ) {
            let (_, log) = corpus().swap_remove(which.index(60));
            let mut bytes = (render(&log, format) + &log).into_bytes();
            for (at, dropped, added) in damage {
                let at = at.index(bytes.len());
                bytes.splice(at..bytes.len().min(at + dropped), added.bytes());
            }
            let found = matches(bytes);
            prop_assert!(found.is_sorted_by(|a, b| a.position.cursor.position < b.position.cursor.position));
            prop_assert!(found.iter().all(|found| !found.finding.message.contains(char::is_control)));
        }

        #[test]
        fn any_name_of_a_task_comes_back_whole(name in "[ -~\n]{1,15}|[]a\u{e9}():;,=0-9\\[\\\\ ]{1,7}") {
            let escape = |byte: u8| match byte {
                b' '..=b'~' if byte != b'\\' => char::from(byte).to_string(),
                _ => format!(r"\x{byte:02x}"),
            };
            let (logged, path) = (name.bytes().map(escape).collect::<String>(), container_path());
            let found = incidents(format!(
                "6,1,1,-;oom-kill:constraint=CONSTRAINT_NONE,global_oom,task_memcg={path},task={logged},pid=7,uid=0\n\
                 3,2,2,-;Out of memory: Killed process 7 ({logged}) total-vm:1kB, anon-rss:1kB, file-rss:0kB\n\
                 3,3,3,-;INFO: task {logged}:7 blocked for more than 120 seconds.\n\
                 6,4,4,-;{logged}[7]: segfault at 0 ip 1 sp 2 error 6 in a[1+2]\n"
            ));
            prop_assert_eq!(found.len(), 3);
            prop_assert_eq!(&found[0].subject.container, &cgroup::container(&path));
            for Finding { subject, .. } in found {
                prop_assert_eq!((subject.process.as_ref(), subject.pid), (Some(&name), Some(7)));
            }
        }

        #[test]
        fn nothing_below_a_container_changes_whose_cgroup_it_is(
            below in "(/(kubepods|burstable|poda|kubepods-poda\\.slice|\\.\\.|[ -~\u{e9}]{0,9})){0,6}",
        ) {
            let path = container_path();
            prop_assert_eq!(cgroup::container(&format!("{path}{below}")), cgroup::container(&path));
        }
    }
}
