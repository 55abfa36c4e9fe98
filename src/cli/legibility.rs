//! Whether `replay` could read a log. One that it could not must not pass for a log with no fault.

use regex::Regex;

use crate::kernel::{
    self,
    saved_log::{Form, SavedLine},
};

/// The kernel's lines mostly begin with a subsystem or a driver and its device.
const KERNEL_STYLE: &str = r"^(?:[A-Za-z][\w./\[\]-]*(?: [\w.:/()\[\]-]+){0,3}: |Linux version \d)";

pub struct Legibility {
    kernel_style: Regex,
    has_known_prefix: bool,
    understood: u64,
    /// How many lines have a fault's text after a prefix that is not known, and the first's number.
    misread: Option<(u64, u64)>,
}

impl Legibility {
    pub fn new() -> Self {
        Self {
            kernel_style: Regex::new(KERNEL_STYLE).expect("a constant pattern"),
            has_known_prefix: false,
            understood: 0,
            misread: None,
        }
    }

    /// For a line that a log's format has not dropped. A user's rule may be for any text.
    pub fn take(
        &mut self,
        line: &SavedLine,
        builtin: Option<&kernel::Reader>,
        has_users_rules: bool,
    ) {
        let text = line.record.text;
        self.has_known_prefix |= line.form == Form::Kernel;
        if line.form == Form::Bare && builtin.is_some_and(|it| it.hides_fault(text)) {
            self.misread
                .get_or_insert((0, line.record.position.cursor.position))
                .0 += 1;
        } else if line.form != Form::Bare
            || (has_users_rules && !text.is_empty())
            || self.kernel_style.is_match(text)
            || builtin.is_some_and(|it| it.knows(text))
        {
            self.understood += 1;
        }
    }

    pub fn warning(&self) -> Option<String> {
        let (count, first) = self.misread?;
        Some(format!(
            "the text of a fault follows a prefix that is not known in {count} of the lines, first in record {first}"
        ))
    }

    /// For a log that has given no incident.
    pub fn why_unread(&self) -> Option<String> {
        let hint = "cut off what comes before the kernel's text, or save the log with dmesg or journalctl -k";
        match self.warning() {
            Some(warning) if !self.has_known_prefix => {
                Some(format!("no line was understood: {warning}; {hint}"))
            }
            _ => (self.understood == 0).then(|| format!("no line was understood; {hint}")),
        }
    }
}

/// Tells by a file's first bytes that it is no log at all.
pub fn why_no_log(head: &[u8]) -> Option<&'static str> {
    let holds = |part: &[u8]| memchr::memmem::find(head, part).is_some();
    // `journalctl -o json-seq` has the byte 30 before each entry.
    let is_control = |byte: &&u8| matches!(byte, 1..=8 | 14..=26 | 28 | 29 | 31);
    // UTF-16 has single zero bytes, and a log that a crash cut short can begin with many.
    let first_line = head.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let has_zeros = first_line
        .windows(4)
        .any(|bytes| matches!(bytes, [1..=255, 0, 0, 0]));
    if head.is_empty() {
        Some("no line was understood, since it is empty")
    } else if has_zeros
        || first_line.iter().any(|byte| is_control(&byte))
        || head.iter().filter(is_control).count() > head.len() / 32 + 8
    {
        Some(
            "no line was understood, since it is not text; if it is compressed, unpack it as in \
             `zcat FILE | nodevigil replay -`, and print a journal file with `journalctl -k --file FILE`",
        )
    } else if !holds(b"\n") && memchr::memchr_iter(b'\r', head).count() > 1 {
        Some("its lines end in CR alone; convert them with `tr '\\r' '\\n'`")
    } else {
        None
    }
}
