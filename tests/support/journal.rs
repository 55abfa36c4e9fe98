//! A journal folder that systemd's own writer fills with entries of our choosing.

use std::{fmt::Write, fs, path::Path, time::Duration};

use jiff::{SignedDuration, Timestamp};
use nix::time::ClockId;
use tempfile::TempDir;

use super::{program, run, temp_dir};

pub struct Journal(TempDir);

impl Journal {
    pub fn new() -> Self {
        let journal = Self(temp_dir());
        journal.log("journal", &["begun"]);
        journal
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Logs each message now, in this boot, from the service that has the name `identifier`.
    pub fn log(&self, identifier: &str, messages: &[&str]) {
        self.log_with(
            &format!("_SYSTEMD_UNIT={identifier}.service\nSYSLOG_IDENTIFIER={identifier}"),
            messages,
        );
    }

    /// The same by a clock that is `ahead`.
    pub fn log_ahead(&self, ahead: SignedDuration, identifier: &str, message: &str) {
        let entry = format!("SYSLOG_IDENTIFIER={identifier}\nMESSAGE={message}");
        Self::write_ahead(self.path(), Path::new("/"), ahead, [entry].into_iter());
    }

    /// `fields` has one `NAME=value` on each line.
    pub fn log_with(&self, fields: &str, messages: &[&str]) {
        let entries = messages
            .iter()
            .map(|message| format!("_PID=7\n{fields}\nMESSAGE={message}"));
        Self::write(self.path(), Path::new("/"), entries);
    }

    /// Adds entries to the journal in `folder`, now and in the boot of the node at `root`.
    pub fn write(folder: &Path, root: &Path, entries: impl Iterator<Item = String>) {
        Self::write_ahead(folder, root, SignedDuration::ZERO, entries);
    }

    fn write_ahead(
        folder: &Path,
        root: &Path,
        ahead: SignedDuration,
        entries: impl Iterator<Item = String>,
    ) {
        let boot = fs::read_to_string(root.join("proc/sys/kernel/random/boot_id")).unwrap();
        let mut export = String::new();
        for fields in entries {
            let uptime = Duration::from(ClockId::CLOCK_MONOTONIC.now().unwrap());
            writeln!(
                export,
                "__REALTIME_TIMESTAMP={}\n__MONOTONIC_TIMESTAMP={}\n_BOOT_ID={}\n{fields}\n",
                (Timestamp::now() + ahead).as_microsecond(),
                uptime.as_micros(),
                boot.trim().replace('-', ""),
            )
            .unwrap();
        }
        let mut writer = program("systemd-journal-remote");
        writer.arg("--output").arg(folder.join("system.journal"));
        run(writer.arg("-"), export).success();
    }
}
