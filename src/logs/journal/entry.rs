//! A journal entry, and which entries a filter selects.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    host::cgroup,
    model::{options::with_unit_type, plan::JournalFilter, record::MAX_LINE},
};

/// The fields that are read. Most of an entry's others are never looked at twice.
const FIELDS: [&str; 18] = [
    "JOB_RESULT",
    "UNIT_RESULT",
    "PRIORITY",
    "_SYSTEMD_CGROUP",
    "MESSAGE",
    "MESSAGE_ID",
    "SYSLOG_IDENTIFIER",
    "UNIT",
    "COREDUMP_UNIT",
    "OBJECT_SYSTEMD_UNIT",
    "_SYSTEMD_UNIT",
    "_SYSTEMD_SLICE",
    "_PID",
    "_UID",
    "_TRANSPORT",
    "_KERNEL_SUBSYSTEM",
    "_KERNEL_DEVICE",
    "_SOURCE_MONOTONIC_TIMESTAMP",
];
const BOOT_ID: &str = "_BOOT_ID=";
const COREDUMP: &str = "MESSAGE_ID=fc2e22bc6ee647b6b90729ab34a250b1";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// When journald received it.
    pub wall: Timestamp,
    /// The same moment by `CLOCK_MONOTONIC`.
    pub uptime: Duration,
    /// Each as `NAME=value`.
    pub(super) fields: Vec<Vec<u8>>,
}

impl Entry {
    /// One of [`FIELDS`], if the entry has it as text.
    pub fn field(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.bytes(name)?).ok()
    }

    /// journald vouches for the fields that start with `_`, while anyone can send the others.
    pub fn is_from_systemd(&self) -> bool {
        self.field("_PID") == Some("1") || self.field("_SYSTEMD_CGROUP") == Some("/init.scope")
    }

    /// Whether the kernel, root or a system service sent it, from outside every pod.
    pub fn is_from_the_node(&self) -> bool {
        let is_service = self.field("_SYSTEMD_UNIT").is_some_and(|unit| {
            // A user's own services are all in the unit of that user's manager.
            unit.strip_suffix(".service").is_some() && !unit.starts_with("user@")
        });
        let in_pod = (self.field("_SYSTEMD_CGROUP"))
            .is_some_and(|path| path.contains("kubepods") || cgroup::container(path).is_some());
        self.field("_TRANSPORT") == Some("kernel")
            || (!in_pod && (is_service || self.field("_UID") == Some("0")))
    }

    /// The trimmed message, of at most [`MAX_LINE`] bytes before decoding.
    pub fn message(&self) -> String {
        String::from_utf8_lossy(self.message_bytes().0)
            .trim()
            .to_owned()
    }

    /// The message, and whether it was cut.
    pub(super) fn message_bytes(&self) -> (&[u8], bool) {
        let message = self.bytes("MESSAGE").unwrap_or_default();
        (
            &message[..message.len().min(MAX_LINE)],
            message.len() > MAX_LINE,
        )
    }

    /// A name can be given any number of times, so there is a bound.
    pub(super) fn add(&mut self, field: Vec<u8>) {
        if self.fields.len() < 2 * FIELDS.len() {
            self.fields.push(field);
        }
    }

    fn bytes(&self, name: &str) -> Option<&[u8]> {
        self.fields.iter().find_map(|field| value(field, name))
    }
}

fn value<'a>(field: &'a [u8], name: &str) -> Option<&'a [u8]> {
    field.strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

pub fn is_wanted(field: &[u8]) -> bool {
    FIELDS.iter().any(|name| value(field, name).is_some())
}

/// Alternatives, each a list of `NAME=value` that an entry must have. The first is the rarest.
pub struct Selection(Vec<Vec<String>>);

impl Selection {
    pub fn new(filter: &JournalFilter) -> Self {
        Self(match filter {
            JournalFilter::Kernel => vec![vec!["_TRANSPORT=kernel".into()]],
            JournalFilter::Identifier(name) => vec![vec![format!("SYSLOG_IDENTIFIER={name}")]],
            JournalFilter::Messages(ids) => {
                (ids.iter().map(|id| vec![format!("MESSAGE_ID={id}")])).collect()
            }
            JournalFilter::Unit(name) => {
                let unit = with_unit_type(name);
                // Anyone can send these fields but the first, so they count only from systemd or root.
                let mut alternatives = vec![
                    vec![format!("_SYSTEMD_UNIT={unit}")],
                    vec![format!("UNIT={unit}"), "_PID=1".into()],
                    vec![format!("UNIT={unit}"), "_SYSTEMD_CGROUP=/init.scope".into()],
                    vec![format!("OBJECT_SYSTEMD_UNIT={unit}"), "_UID=0".into()],
                    vec![
                        format!("COREDUMP_UNIT={unit}"),
                        "_UID=0".into(),
                        COREDUMP.into(),
                    ],
                ];
                if unit.strip_suffix(".slice").is_some() {
                    alternatives.push(vec![format!("_SYSTEMD_SLICE={unit}")]);
                }
                alternatives
            }
        })
    }

    pub fn of_boot(hex_id: &str) -> Self {
        Self(vec![vec![format!("{BOOT_ID}{hex_id}")]])
    }

    /// Every selected entry has one of these.
    pub fn leading_terms(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter_map(|terms| terms.first())
            .map(String::as_str)
    }

    pub fn selects(&self, entry: &Entry) -> bool {
        // An entry's boot is in its stamp, which the query tests.
        let has = |term: &String| {
            term.starts_with(BOOT_ID) || entry.fields.iter().any(|field| field == term.as_bytes())
        };
        self.0.iter().any(|terms| terms.iter().all(has))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(fields: &str) -> Entry {
        Entry {
            wall: Timestamp::UNIX_EPOCH,
            uptime: Duration::ZERO,
            fields: fields.split(' ').map(Vec::from).collect(),
        }
    }

    #[test]
    fn only_the_kernel_root_and_system_services_speak_for_the_node() {
        for (fields, is_nodes) in [
            ("_TRANSPORT=kernel", true),
            ("_UID=0 _SYSTEMD_UNIT=session-4.scope", true),
            ("_UID=113 _SYSTEMD_UNIT=chrony.service", true),
            ("_UID=1000 _SYSTEMD_UNIT=session-4.scope", false),
            ("_UID=1000 _SYSTEMD_UNIT=user@1000.service", false),
            ("_UID=0 _SYSTEMD_CGROUP=/kubepods.slice/a.scope", false),
            ("_UID=1000 UNIT=chrony.service", false),
        ] {
            assert_eq!(entry(fields).is_from_the_node(), is_nodes, "{fields}");
        }
    }
}
