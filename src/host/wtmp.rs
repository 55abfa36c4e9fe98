//! Whether the boot before this one ended in a shutdown, as `last -x` would show it.

use std::{mem::offset_of, os::unix::fs::FileExt, time::Duration};

use jiff::Timestamp;
use nix::libc::{BOOT_TIME, RUN_LVL, utmpx};

use super::Host;
use crate::model::last_boot::Shutdown;

const PATH: &str = "/var/log/wtmp";
const RECORD: usize = size_of::<utmpx>();
const MAX_RECORDS: usize = 20_000;
/// A boot's record is written this soon after the kernel's start.
const BOOT_SLACK: Duration = Duration::from_mins(10);

/// `began` is the start of this boot, which must be the file's last.
pub fn last_shutdown(host: &Host, began: Timestamp) -> Option<Shutdown> {
    let file = super::open(&host.resolve(PATH).ok()?).ok()?;
    let count = file.metadata().ok()?.len() / RECORD as u64;
    let mut is_in_last_boot = false;
    for index in (0..count).rev().take(MAX_RECORDS) {
        let mut record = [0; RECORD];
        (file.read_exact_at(&mut record, index * RECORD as u64)).ok()?;
        let is_shutdown = record[offset_of!(utmpx, ut_user)..].starts_with(b"shutdown\0");
        // Both architectures are little-endian, so these are the low bytes of a wider time too.
        let seconds = u32::from_le_bytes(*record[offset_of!(utmpx, ut_tv)..].first_chunk()?);
        let is_this_boots = began.as_second().abs_diff(seconds.into()) <= BOOT_SLACK.as_secs();
        match i16::from_le_bytes(*record.first_chunk()?) {
            BOOT_TIME if is_in_last_boot => return Some(Shutdown::Missing(PATH)),
            BOOT_TIME if is_this_boots => is_in_last_boot = true,
            BOOT_TIME => return None,
            RUN_LVL if is_in_last_boot && is_shutdown => return Some(Shutdown::Recorded(PATH)),
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::fixture::{Fixture, shell};

    /// util-linux's `utmpdump` writes the file.
    fn verdict(records: &[(u8, &str, &str)]) -> Option<Shutdown> {
        let node = Fixture::with(&[]);
        let lines = records.iter().map(|(kind, user, day)| {
            format!("[{kind}] [00000] [~~  ] [{user:8}] [~           ] [6.1                 ] [0.0.0.0        ] [2027-01-{day}T00:00:05,000000+00:00]\n")
        });
        node.write("/dump", lines.collect::<Vec<_>>().concat());
        let (dump, file) = (node.path("/dump"), node.path(PATH));
        shell(&format!(
            "utmpdump -r <{} >{}",
            dump.display(),
            file.display()
        ));
        last_shutdown(&node.host, "2027-01-09T00:00:00Z".parse().unwrap())
    }

    #[test]
    fn only_a_shutdown_between_the_last_two_boots_counts() {
        let (boot, down) = (|day| (2, "reboot", day), |day| (1, "shutdown", day));
        let level = (1, "runlevel", "05");
        assert_eq!(
            verdict(&[boot("05"), down("08"), boot("09"), (7, "root", "09")]),
            Some(Shutdown::Recorded(PATH))
        );
        assert_eq!(
            verdict(&[down("04"), boot("05"), level, boot("09")]),
            Some(Shutdown::Missing(PATH))
        );
        assert_eq!(verdict(&[boot("09")]), None);
        assert_eq!(verdict(&[boot("01"), boot("05")]), None);
    }
}
