//! What `/proc` knows of one task. A thread's ID works there as a process's does.

use std::{io, time::Duration};

use nix::libc::ESRCH;

use crate::host::Host;

/// `USER_HZ`, which is 100 on every architecture that Kubernetes runs on.
const TICK_MILLIS: u64 = 10;

pub struct ProcessStat {
    pub name: String,
    /// In uninterruptible sleep.
    pub blocked: bool,
    /// In ticks since boot. With the PID, it names one task for good.
    pub start_time: u64,
}

impl ProcessStat {
    /// None if the task has gone.
    pub fn read(host: &Host, pid: u32) -> io::Result<Option<Self>> {
        match host.read(format!("/proc/{pid}/stat")) {
            Ok(stat) => Self::parse(&stat)
                .map(Some)
                .ok_or_else(|| io::Error::other(format!("/proc/{pid}/stat is malformed"))),
            Err(error) if error.raw_os_error() == Some(ESRCH) => Ok(None),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                // With no `/proc` at all, nothing is known of any task.
                host.resolve("/proc")?.metadata().map(|_| None)
            }
            Err(error) => Err(error),
        }
    }

    fn parse(stat: &str) -> Option<Self> {
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(')')?;
        let mut fields = fields.split_ascii_whitespace();
        Some(Self {
            name: name.to_owned(),
            blocked: fields.next()? == "D",
            start_time: fields.nth(18)?.parse().ok()?,
        })
    }

    pub fn started(&self) -> Duration {
        Duration::from_millis(self.start_time.saturating_mul(TICK_MILLIS))
    }
}
