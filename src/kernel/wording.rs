//! One way in which the kernel words a fault, and the finding that such a line gives.

use std::cell::OnceCell;

use regex::bytes::{Captures, Regex, RegexBuilder};

use crate::host::cgroup;
use crate::{
    kernel::{kmsg::unescape, pcie, prefilter::Line},
    model::{
        finding::{Attribution, Finding, Subject, Verdict},
        rule::RuleId,
        text::one_line,
    },
};

/// What the patterns' placeholders stand for. A task's name is 15 bytes, each perhaps escaped.
const PLACEHOLDERS: [(&str, &str); 8] = [
    // NVIDIA's driver may name a process after an Xid's code.
    (
        "{client}",
        r"(?:pid=(?:{pid}|[^,]*)(?:, name={process})?(?:, |$))?",
    ),
    // A driver, its device's address and, from some drivers and lines, an interface.
    (
        "{adapter}",
        r"[\w-]+ (?<address>{pci}\.\d|virtio\d+|[[:xdigit:]-]{36})(?: (?<link>[^\s:]+)(?: \(\w+\))?)?",
    ),
    // With MIG, the instances follow the address.
    (
        "{gpu}",
        r"(?:PCI:)?(?<device>{pci})(?:\.\d)?(?: GPU-C?I:\d+)*",
    ),
    ("{process}", r"(?<process>(?:\\x..|\xEF\xBF\xBD|.){0,15}?)"),
    (
        "{disk}",
        r"(?<device>(?<disk>(?:s|x?v)d[a-z]+|nvme\d+n\d+)(?:p?\d+)?|(?<other>[\w.!/-]+))",
    ),
    ("{pid}", r"(?<pid>\d+)"),
    ("{device}", r"(?<device>[\w.!/-]+)"),
    ("{pci}", r"[[:xdigit:]]{4,}:[[:xdigit:]]{2}:[[:xdigit:]]{2}"),
];

/// A record that begins with the pattern `lead`, the literal `text` and the pattern `rest`.
///
/// Some of the kernel's lines begin with a task's name and end with a file's, both a pod's to
/// choose. So a wording asks for more than a name's 15 bytes and what follows them can supply.
#[derive(Clone, Copy)]
pub struct Wording {
    pub place: Place,
    lead: &'static str,
    pub text: &'static str,
    rest: &'static str,
    /// Templates over the pattern's groups. With no message, the line is the message.
    message: &'static str,
    detail: &'static str,
    /// With none, the device or else the PID.
    key: &'static str,
    device: &'static str,
    pub role: Role,
    /// In place of its reason's.
    pub attribution: Option<Attribution>,
}

/// Where in a record a wording's text stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Start,
    /// After the first `: `, which ends the name of a device.
    Body,
    /// The search for these costs every record, so they are few.
    Anywhere,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Fault,
    Recovery,
    /// Ends the faults whose keys are the device and one of these codes.
    RecoveryFrom(&'static str),
    /// Shields a harmless line from the wordings after it.
    Harmless,
    /// Begins a report whose `Comm:` line names the task.
    Report,
    /// The first line of an oops, which not every oops has.
    OopsHeadline,
    /// The numbered line that every oops has once.
    OopsNumber,
    /// Says that there was a machine check, and leaves its severity to the lines around it.
    MachineCheck,
    /// A memory error that nothing has read yet.
    Deferred,
    /// EDAC's line, which calls a deferred error uncorrected too.
    UnlessDeferred,
    /// A firmware's record of the last boot, whose sections follow.
    BootRecord,
    /// One of those sections, and whether it names a part that has failed.
    Section {
        names_part: bool,
    },
    /// An array has lost a member. The next line may say that it has failed.
    MemberLost,
    ArrayFailed,
    Pcie(pcie::Step),
}

impl Role {
    pub fn tells_of_fault(self) -> bool {
        !matches!(
            self,
            Self::Recovery
                | Self::RecoveryFrom(_)
                | Self::Harmless
                | Self::Section { .. }
                | Self::Pcie(pcie::Step::Recovered)
        )
    }
}

pub const fn starts(text: &'static str, rest: &'static str) -> Wording {
    Wording {
        place: Place::Start,
        ..after("", text, rest)
    }
}

/// For a record that reads `DEVICE: TEXT`, where `device` is a pattern.
pub const fn of(device: &'static str, text: &'static str, rest: &'static str) -> Wording {
    Wording {
        place: Place::Body,
        ..after(device, text, rest)
    }
}

/// For a line of any adapter's driver.
pub const fn driver(text: &'static str, rest: &'static str) -> Wording {
    of("{adapter}", text, rest)
}

pub const fn after(lead: &'static str, text: &'static str, rest: &'static str) -> Wording {
    Wording {
        place: Place::Anywhere,
        lead,
        text,
        rest,
        message: "",
        detail: "",
        key: "",
        device: "$device",
        role: Role::Fault,
        attribution: None,
    }
}

impl Wording {
    /// For a device whose name the line does not hold as it is.
    pub const fn on(mut self, device: &'static str) -> Self {
        self.device = device;
        self
    }

    pub const fn says(mut self, message: &'static str, detail: &'static str) -> Self {
        (self.message, self.detail) = (message, detail);
        self
    }

    pub const fn keyed(mut self, key: &'static str) -> Self {
        self.key = key;
        self
    }

    pub const fn is(mut self, role: Role) -> Self {
        self.role = role;
        self
    }

    pub const fn from(mut self, attribution: Attribution) -> Self {
        self.attribution = Some(attribution);
        self
    }

    fn compile(&self, prefix: &str) -> Regex {
        let colon = if self.place == Place::Body { ": " } else { "" };
        let text = regex::escape(self.text);
        let pattern = [prefix, self.lead, colon, &text, self.rest].concat();
        let pattern = (PLACEHOLDERS.iter()).fold(pattern, |pattern, (name, meaning)| {
            pattern.replace(name, meaning)
        });
        RegexBuilder::new(&pattern)
            .unicode(false)
            .dot_matches_new_line(true)
            // Few lines get this far, so a cache of states would only take memory.
            .dfa_size_limit(0)
            .build()
            .expect("a test compiles every wording")
    }
}

/// A wording in use. Its pattern is compiled only once a line has shown its literal text.
pub struct Recognizer {
    pub wording: &'static Wording,
    exact: OnceCell<Regex>,
    loose: OnceCell<Regex>,
}

impl Recognizer {
    pub fn new(wording: &'static Wording) -> Self {
        Self {
            wording,
            exact: OnceCell::new(),
            loose: OnceCell::new(),
        }
    }

    pub fn matches(&self, line: &Line) -> bool {
        line.has(self.wording) && self.exact().is_match(line.text.as_bytes())
    }

    /// The address and the interface of the adapter that a line is about, as far as it tells.
    pub fn names(&self, line: &str) -> Vec<String> {
        let groups = self.exact().captures(line.as_bytes());
        let name = |template| expand(groups.as_ref()?, template);
        ["$address", "$link"].into_iter().filter_map(name).collect()
    }

    pub fn exact(&self) -> &Regex {
        self.exact.get_or_init(|| self.wording.compile("^"))
    }

    pub fn subject(&self, line: &str) -> Option<Subject> {
        Some(self.subject_of(&self.exact().captures(line.as_bytes())?))
    }

    /// `attribution` is that of the wording's reason.
    pub fn finding(&self, rule: &RuleId, attribution: Attribution, line: &str) -> Option<Finding> {
        let groups = self.exact().captures(line.as_bytes())?;
        let fill = |template| Some(one_line(&expand(&groups, template)?));
        Some(Finding {
            holders: Vec::new(),
            keeps_problem: false,
            rule: rule.clone(),
            attribution: self.wording.attribution.unwrap_or(attribution),
            verdict: match self.wording.role {
                Role::Recovery | Role::RecoveryFrom(_) => Verdict::Ok,
                _ => Verdict::Raised,
            },
            message: fill(self.wording.message).unwrap_or_else(|| one_line(&unescape(line))),
            detail: fill(self.wording.detail),
            subject: self.subject_of(&groups),
        })
    }

    fn subject_of(&self, groups: &Captures) -> Subject {
        let names = [self.wording.device, "$link", "$address"];
        let device = names.into_iter().find_map(|name| expand(groups, name));
        let key = match self.wording.key {
            "" => device.clone().or_else(|| expand(groups, "$pid")),
            template => expand(groups, template),
        };
        Subject {
            key: key.unwrap_or_default(),
            process: expand(groups, "$process"),
            pid: expand(groups, "$pid").and_then(|pid| pid.parse().ok()),
            device,
            container: expand(groups, "$cgroup").and_then(|path| cgroup::container(&path)),
            ..Subject::default()
        }
    }

    /// Why a line that no wording matches comes close to this one. `lower` is it in lower case.
    pub fn near_miss(&self, line: &str, lower: &str) -> Option<String> {
        /// A shorter text begins harmless lines too.
        const TELLING: usize = 16;
        let Wording { text, role, .. } = *self.wording;
        if !role.tells_of_fault() || !lower.contains(&text.to_lowercase()) {
            return None;
        }
        let loose = self.loose.get_or_init(|| self.wording.compile("(?i)"));
        match loose.find(line.as_bytes()).map(|hit| hit.start()) {
            Some(0) => Some("it matches only if upper and lower case count as one".to_owned()),
            Some(start) => Some(not_at_start(line, start)),
            None => (text.len() >= TELLING && line.starts_with(text)).then(|| {
                format!("the line begins with `{text}`, but the rest is not as the kernel words it")
            }),
        }
    }
}

pub fn not_at_start(line: &str, start: usize) -> String {
    let before = one_line(&line[..line.floor_char_boundary(start)]);
    format!("its text must begin the record, but `{before}` comes first")
}

/// Fills in a template, and undoes the kernel's escapes. An empty result is none.
fn expand(groups: &Captures, template: &str) -> Option<String> {
    let mut bytes = Vec::new();
    groups.expand(template.as_bytes(), &mut bytes);
    (!bytes.is_empty()).then(|| unescape(&String::from_utf8_lossy(&bytes)).into_owned())
}
