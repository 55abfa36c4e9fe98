//! What a persistent journal has kept of an earlier boot's end.

use std::{collections::VecDeque, iter};

use super::{Entry, Reader, entry::Selection, format::Id};
use crate::{
    host::Host,
    model::{excerpt::without_arguments, last_boot::Shutdown, plan::JournalFilter},
};

const SHUTDOWN: &str = "98268866d1d54a499c4e98921d93bc40";
const JOURNAL_STARTED: &str = "f77379a8490b408bbe5f6940505a777b";
const JOURNAL_STOPPED: &str = "d93fb3c9c24d451a97cea615ce59c00b";
const KERNEL_LINES: usize = 12;

/// How that boot ended, and the kernel's last lines in it.
pub fn end_of_boot(host: &Host, boot_id: &str) -> (Shutdown, Vec<String>) {
    let hex = boot_id.replace('-', "");
    let Ok(boot) = Id::from_str_radix(&hex, 16) else {
        return Default::default();
    };
    let entries = |selection| {
        let mut reader = Reader::new(host, None, &JournalFilter::Kernel);
        let query = &mut reader.query;
        (query.selection, query.boot, query.is_past) = (selection, Some(boot), true);
        let is_whole = reader.refresh().is_ok();
        iter::from_fn(move || Some(reader.next_known().filter(|_| is_whole)?.1))
    };
    let ids = JournalFilter::Messages(vec![SHUTDOWN, JOURNAL_STARTED, JOURNAL_STOPPED]);
    // Any process can send these IDs, and journald adds its user.
    let is_roots = |entry: &Entry| entry.field("_UID").is_none_or(|uid| uid == "0");
    let (mut was_announced, mut has_stopped) = (false, false);
    for entry in entries(Selection::new(&ids)).filter(is_roots) {
        match entry.field("MESSAGE_ID") {
            Some(SHUTDOWN) => was_announced = true,
            id => has_stopped = id == Some(JOURNAL_STOPPED),
        }
    }
    let mut lines = VecDeque::new();
    for entry in entries(Selection::new(&JournalFilter::Kernel)) {
        lines.drain(..(lines.len() + 1).saturating_sub(KERNEL_LINES));
        lines.push_back(without_arguments(&entry.message()));
    }
    let shutdown = if was_announced || has_stopped {
        Shutdown::Recorded("the journal")
    } else if !lines.is_empty() || entries(Selection::of_boot(&hex)).next().is_some() {
        Shutdown::Missing("the journal")
    } else {
        Shutdown::NotKnown
    };
    (shutdown, lines.into())
}
