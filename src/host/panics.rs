//! The kernel's last words, as pstore, systemd-pstore and kdump keep them over a reboot.

use std::io::{Read, Seek, SeekFrom};

use super::Host;
use crate::model::{excerpt::without_arguments, last_boot::Panic, text::fingerprint};

const KDUMP: &str = "/var/crash";
const FOLDERS: [&str; 3] = ["/sys/fs/pstore", "/var/lib/systemd/pstore", KDUMP];
/// systemd-pstore has a folder for each record's time, and in that one for its count.
const DEPTH: u32 = 2;
/// Of each folder. Their names hold the time, so the last are the newest.
const MAX_NAMES: usize = 32;
const MAX_FILES: usize = 96;
const TAIL_BYTES: u64 = 256 << 10;
const PANIC: &str = "Kernel panic - not syncing";
/// With kdump an oops starts the other kernel at once, so its log has no panic's line.
const OOPSES: [&str; 4] = [
    "BUG: ",
    "kernel BUG at ",
    "Oops: ",
    "Unable to handle kernel ",
];
const LINES_BEFORE: usize = 8;
const LINES_AFTER: usize = 16;

/// It reads the node's disk, and so can hang.
pub fn find(host: &Host) -> Vec<Panic> {
    let in_folder = |folder| {
        let files = logs_below(host, folder, DEPTH).into_iter().take(MAX_FILES);
        files.filter_map(|file| read(host, file))
    };
    FOLDERS.into_iter().flat_map(in_folder).collect()
}

fn logs_below(host: &Host, folder: &str, depth: u32) -> Vec<String> {
    let mut logs = Vec::new();
    for name in host
        .list(folder)
        .unwrap_or_default()
        .iter()
        .rev()
        .take(MAX_NAMES)
    {
        let path = format!("{folder}/{name}");
        if name.contains("dmesg") || name.starts_with("console-") {
            logs.push(path);
        } else if depth > 0 {
            logs.extend(logs_below(host, &path, depth - 1));
        }
    }
    logs
}

fn read(host: &Host, path: String) -> Option<Panic> {
    let mut file = super::open(&host.resolve(&path).ok()?).ok()?;
    let (metadata, mut tail) = (file.metadata().ok()?, Vec::new());
    (file.seek(SeekFrom::Start(metadata.len().saturating_sub(TAIL_BYTES)))).ok()?;
    file.take(TAIL_BYTES).read_to_end(&mut tail).ok()?;
    let text = String::from_utf8_lossy(&tail);
    let lines: Vec<_> = text.lines().map(str::trim_end).collect();
    let last = |marks: &[&str]| {
        (lines.iter()).rposition(|line| marks.iter().any(|it| message(line).starts_with(it)))
    };
    let at = (last(&[PANIC]).or_else(|| last(&[&format!("---[ end {PANIC}")])))
        .or_else(|| last(&OOPSES).filter(|_| path.starts_with(KDUMP)))?;
    let near = &lines[at.saturating_sub(LINES_BEFORE)..lines.len().min(at + LINES_AFTER + 1)];
    Some(Panic {
        written: metadata.modified().ok()?.try_into().ok()?,
        hash: fingerprint(&[without_level(lines[at])]),
        line: without_arguments(message(lines[at])),
        evidence: (near
            .iter()
            .map(|line| without_arguments(without_level(line))))
        .collect(),
        file: path,
    })
}

/// Levels above 7 are those of lines that a program wrote, and stay.
fn without_level(line: &str) -> &str {
    match line.as_bytes() {
        [b'<', b'0'..=b'7', b'>', ..] => &line[3..],
        _ => line,
    }
}

/// A line without its time and its caller.
fn message(line: &str) -> &str {
    let mut rest = without_level(line);
    while let Some((_, after)) = rest.strip_prefix('[').and_then(|it| it.split_once(']')) {
        rest = after.trim_start();
    }
    rest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::fixture::Fixture;

    const LINE: &str = "[  61.204519] Kernel panic - not syncing: Fatal exception";

    #[test]
    fn a_panic_is_found_in_each_place_and_all_its_copies_have_one_hash() {
        let (record, console) = (format!("Panic#1 Part1\n<0>{LINE}\n"), format!("{LINE}\r\n"));
        let node = Fixture::with(&[
            ("/sys/fs/pstore/dmesg-ramoops-0", &record),
            ("/sys/fs/pstore/console-ramoops-0", &console),
            ("/var/lib/systemd/pstore/1700000000/001/dmesg.txt", &record),
            ("/var/crash/127.0.0.1-2027-01-01/vmcore-dmesg.txt", &console),
        ]);
        let panics = find(&node.host);
        assert_eq!(panics.len(), 4);
        for panic in &panics {
            assert_eq!(panic.line, "Kernel panic - not syncing: Fatal exception");
            assert_eq!(panic.hash, panics[0].hash);
        }
    }

    #[test]
    fn an_oops_is_a_panic_only_if_kdump_took_it_and_a_programs_line_never_is() {
        let oops = "<1>[ 5.1] BUG: kernel NULL pointer dereference, address: 0\n";
        let forged = format!("<12>{LINE}\n<6>[ 6.0] sh[7]: {PANIC}: no\n");
        let node = Fixture::with(&[
            ("/sys/fs/pstore/dmesg-efi-1", oops),
            ("/sys/fs/pstore/dmesg-efi-2", &forged),
        ]);
        assert_eq!(find(&node.host), []);
        node.write("/var/crash/202701010000/dmesg.202701010000", oops);
        assert!(find(&node.host)[0].line.starts_with("BUG: kernel NULL"));
    }
}
