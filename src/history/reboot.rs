//! Why the node rebooted.

use std::time::Duration;

use super::{
    Account, DETECTOR, KERNEL_PANICKED, NODE_REBOOTED, REBOOT_REASONS, UNCLEAN_REBOOT,
    format::{BootMark, Entry},
    index::Recalled,
};
use crate::{
    host::{self, Host},
    logs::journal,
    model::{
        last_boot::{LastBoot, Shutdown},
        text::one_line_of,
        time::{Boot, Now, between, show_clock, show_duration},
        vitals::Vitals,
    },
};

/// A panic is the last boot's if it is not older than this, where that boot's start is not known.
const UNMARKED_BOOT: Duration = Duration::from_hours(24);
/// How long before the boot an incident that had ended is still worth naming.
const RECENT: Duration = Duration::from_hours(24);
const NAMED: usize = 3;
const LISTED: usize = 8;

/// What the state folder holds of the boot before this one.
#[derive(Debug)]
pub struct EarlierBoot {
    pub id: String,
    mark: Option<BootMark>,
    /// Newest first.
    incidents: Vec<Entry>,
    vitals: Vec<Vitals>,
}

impl EarlierBoot {
    /// `saved_id` is the state file's, which a release with no history has written too.
    pub fn of(recalled: &Recalled, saved_id: Option<&str>, boot: &Boot) -> Option<Self> {
        let marked_id = recalled.boot.as_ref().map(|mark| &*mark.boot_id);
        let ids = [saved_id, marked_id].into_iter().flatten();
        let id = ids.filter(|id| !id.is_empty()).find(|id| *id != boot.id)?;
        let since = boot.began.checked_sub(RECENT).ok()?;
        let entries = recalled.incidents.iter().map(|stored| &stored.entry);
        let mut incidents: Vec<_> = entries
            .filter(|it| it.boot_id == id && it.reaches(since))
            .filter(|it| !REBOOT_REASONS.contains(&&*it.reason))
            .collect();
        incidents.sort_unstable_by_key(|it| (it.ended.is_none(), it.ended, it.time));
        let vitals = recalled.vitals.iter().rfind(|it| it.boot_id == id);
        Some(Self {
            id: id.to_owned(),
            mark: recalled.boot.clone(),
            incidents: incidents.into_iter().rev().take(LISTED).cloned().collect(),
            vitals: vitals.map(|it| it.samples.clone()).unwrap_or_default(),
        })
    }

    pub fn account(&self, found: &LastBoot, boot: &Boot) -> Account {
        let unmarked = boot.began.checked_sub(UNMARKED_BOOT).unwrap_or(boot.began);
        let (since, known) =
            (self.mark.as_ref()).map_or((unmarked, &[][..]), |it| (it.began, &it.panics));
        let panics = found.panics.iter();
        let panic = (panics.filter(|it| it.written >= since && !known.contains(&it.hash)))
            .min_by_key(|it| std::cmp::Reverse((it.line.starts_with("Kernel"), it.written)));
        let (reason, how) = match (panic, found.shutdown) {
            (Some(panic), _) => (
                KERNEL_PANICKED,
                format!("after a panic: {} (in {})", panic.line, panic.file),
            ),
            (None, Shutdown::Recorded(by)) => {
                (NODE_REBOOTED, format!("after a clean shutdown, by {by}"))
            }
            (None, Shutdown::Missing(by)) => (
                UNCLEAN_REBOOT,
                format!(
                    "with no shutdown in {by}: it lost power, was reset, or crashed and left no record"
                ),
            ),
            (None, Shutdown::NotKnown) => (
                NODE_REBOOTED,
                "for an unknown cause: nothing on it tells how the last boot ended".to_owned(),
            ),
        };
        let describe = |entry: &Entry| {
            let when = match entry.ended {
                None => "still going on".to_owned(),
                Some(ended) => format!(
                    "{} earlier",
                    show_duration(between(ended, boot.began).max(Duration::from_secs(1)))
                ),
            };
            format!(
                "{} ({when}): {}",
                entry.reason,
                one_line_of(&entry.message, 150)
            )
        };
        let mut seen: Vec<_> = self.incidents.iter().take(NAMED).map(describe).collect();
        if let Some(last) = self.vitals.last().filter(|it| !it.troubles().is_empty()) {
            seen.push(format!(
                "{} from {}",
                last.troubles().join(" and "),
                show_clock(last.time)
            ));
        }
        let before = if seen.is_empty() {
            "The agent had seen no problem before it".to_owned()
        } else {
            format!("Last seen before it: {}", seen.join("; "))
        };
        let mut evidence = panic.map_or(&found.kernel_lines, |it| &it.evidence).clone();
        evidence.extend(self.incidents.iter().rev().map(describe));
        evidence.extend(self.vitals.iter().map(Vitals::to_string));
        evidence.push(format!("the last boot had the ID {}", self.id));
        Account {
            reason,
            message: format!(
                "the node rebooted at {} {how}. {before}",
                show_clock(boot.began)
            ),
            name: DETECTOR.to_owned(),
            span: (boot.began, boot.began),
            evidence,
        }
    }
}

pub fn mark(found: &LastBoot, boot: &Boot, now: Now) -> BootMark {
    let mut panics: Vec<_> = found.panics.iter().map(|panic| panic.hash).collect();
    panics.sort_unstable();
    panics.dedup();
    BootMark {
        boot_id: boot.id.clone(),
        began: now.ago(now.uptime),
        panics,
    }
}

/// It reads the node's disk, and so can hang.
pub fn look(host: &Host, earlier_id: Option<&str>, boot: &Boot) -> LastBoot {
    let (by_journal, kernel_lines) = earlier_id
        .map(|id| journal::end_of_boot(host, id))
        .unwrap_or_default();
    // A journal that has left `/var` before the end lacks the shutdown, so a record of one wins.
    let shutdown = match (by_journal, host::wtmp::last_shutdown(host, boot.began)) {
        (Shutdown::NotKnown, Some(by_wtmp))
        | (Shutdown::Missing(_), Some(by_wtmp @ Shutdown::Recorded(_))) => by_wtmp,
        _ => by_journal,
    };
    LastBoot {
        panics: host::panics::find(host),
        shutdown,
        kernel_lines,
    }
}
