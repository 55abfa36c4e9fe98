//! A real journald, in namespaces that need no root and keep it from the machine's own logs.

use std::{
    fs,
    os::unix::net::UnixDatagram,
    process::{Child, Command, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::{TempDir, tempdir_in};

use super::{
    tests::{assert_journalctl_agrees, drain, identifier, journal_log, put, set_boot},
    *,
};
use crate::{
    logs::testing::{Watched, eventually, has_open},
    model::record::Arrival,
};

const START: &str = r#"
    set -e
    mount --bind "$0/run" /run
    mount --bind "$0/var/log" /var/log
    [ ! -e /dev/kmsg ] || mount --bind /dev/null /dev/kmsg
    [ -s /etc/machine-id ] || mount --bind "$0/etc/machine-id" /etc/machine-id
    PATH=$PATH:/lib/systemd exec systemd-journald
"#;
const CONFIG: &str = "[Journal]
Storage=auto
ReadKMsg=no
ForwardToSyslog=no
ForwardToWall=no
RateLimitBurst=0
RuntimeMaxUse=16M
RuntimeMaxFileSize=1M
SystemMaxUse=16M
SystemMaxFileSize=1M
";
const ROTATE: Signal = Signal::SIGUSR2;
const FLUSH: Signal = Signal::SIGUSR1;

struct Journald {
    root: TempDir,
    process: Child,
}

impl Journald {
    /// It begins with a volatile journal.
    fn start(compact: bool) -> Self {
        // After a flush, journald deletes its volatile files only from a filesystem in memory.
        let root = tempdir_in("/dev/shm").unwrap();
        set_boot(root.path(), &Host::new("/").boot_id().unwrap());
        put(
            root.path(),
            "etc/machine-id",
            "0123456789abcdef0123456789abcdef\n",
        );
        put(
            root.path(),
            "run/systemd/journald.conf.d/zz-test.conf",
            CONFIG,
        );
        fs::create_dir_all(root.path().join("var/log")).unwrap();
        let process = Command::new("unshare")
            .args([
                "--user",
                "--map-root-user",
                "--mount",
                "--net",
                "sh",
                "-c",
                START,
            ])
            .arg(root.path())
            .env("SYSTEMD_JOURNAL_COMPACT", compact.to_string())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let mut journald = Self { root, process };
        eventually("journald's first entry", || {
            let ended = journald.process.try_wait().unwrap();
            assert_eq!(
                ended, None,
                "these tests need Debian's systemd package, and user namespaces"
            );
            journald
                .reader("systemd-journald")
                .ok()?
                .next_entry()
                .ok()?
        });
        journald
    }

    fn reader(&self, name: &str) -> io::Result<Reader> {
        Reader::open(&Host::new(self.root.path()), None, &identifier(name), None)
    }

    fn log(&self, message: &str) {
        let entry = format!("SYSLOG_IDENTIFIER=app\nMESSAGE={message}\n");
        let socket = self.root.path().join("run/systemd/journal/socket");
        UnixDatagram::unbound()
            .unwrap()
            .send_to(entry.as_bytes(), socket)
            .unwrap();
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.id().try_into().unwrap()), signal).unwrap();
    }

    fn files(&self, pattern: &str) -> Vec<PathBuf> {
        let pattern = format!("{}/{pattern}", self.root.path().display());
        glob::glob(&pattern).unwrap().flatten().collect()
    }

    fn flush(&self) {
        fs::create_dir(self.root.path().join("var/log/journal")).unwrap();
        self.signal(FLUSH);
        eventually("the flush", || {
            self.files("run/log/journal/*/*").is_empty().then_some(())
        });
    }
}

impl Drop for Journald {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn each_entry_comes_once_across_rotation_flush_and_restart() {
    let journald = Journald::start(true);
    let (root, log) = (journald.root.path(), journal_log(identifier("app")));
    let mut watched = Watched::caught_up(&log, None, root);
    journald.log("fault A");
    assert_eq!(
        watched.expect(&["fault A"])[0].position.arrival,
        Arrival::Live
    );
    journald.signal(ROTATE);
    eventually("the rotation", || {
        journald.files("run/log/journal/*/*@*").pop()
    });
    journald.log("fault B");
    watched.expect(&["fault A", "fault B"]);
    let saved = watched.total.cursor;

    journald.flush();
    journald.log("fault C");
    watched.expect(&["fault A", "fault B", "fault C"]);
    let volatile = format!("{}/run/log/journal/", root.display());
    eventually("the deleted files' release", || {
        (!has_open(&volatile)).then_some(())
    });
    assert_eq!((watched.total.lost, watched.errors.len()), (0, 0));
    Watched::caught_up(&log, saved, root).expect(&["fault C"]);
}

#[test]
fn a_reader_that_races_the_writer_sees_what_journalctl_sees_afterwards() {
    for compact in [true, false] {
        let journald = Journald::start(compact);
        let mut reader = journald.reader("app").unwrap();
        let mut entries = Vec::new();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for number in 1..=2000 {
                    journald.log(&format!("{number} {}.", "word ".repeat(number % 200)));
                    match number {
                        300 | 1200 | 1600 => journald.signal(ROTATE),
                        800 => journald.flush(),
                        _ => {}
                    }
                }
            });
            eventually("the last entry", || {
                entries.extend(drain(&mut reader));
                entries.last()?.message().starts_with("2000 ").then_some(())
            });
        });
        let folder = journald.root.path().join("var/log/journal");
        assert_journalctl_agrees(
            &entries,
            &["--directory", folder.to_str().unwrap(), "--identifier=app"],
        );
        assert_eq!((entries.len(), reader.lost), (2000, 0));
    }
}
