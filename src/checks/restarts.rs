//! How often systemd has lately started the units that hold the kubelet and the runtime.

use std::{
    collections::{BTreeMap, VecDeque},
    io::{self, ErrorKind},
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::BoxFuture;
use jiff::Timestamp;

use super::{
    context::CheckContext,
    runner::BOOT_GRACE,
    spec::{Check, CheckResult, CheckSpec, Reason},
};
use crate::{
    host::{self, Host, kubelet::Kubelet, lock, systemd},
    logs::journal::Reader,
    model::{
        builtin_conditions::{FREQUENT_CONTAINERD_RESTART, FREQUENT_KUBELET_RESTART},
        finding::{Attribution, Finding},
        options::CheckOption,
        plan::JournalFilter,
        time::{Now, show_duration},
    },
};

const KUBELET: Reason = Reason {
    name: "FrequentKubeletRestart",
    condition: Some(&FREQUENT_KUBELET_RESTART),
    attribution: Attribution::NODE,
};
const CONTAINERD: Reason = Reason {
    name: "FrequentContainerdRestart",
    condition: Some(&FREQUENT_CONTAINERD_RESTART),
    attribution: Attribution::NODE,
};
const THRESHOLD: CheckOption<f64> = CheckOption::count("threshold", "starts", MAX_STARTS);

pub static SPEC: CheckSpec = CheckSpec {
    name: "restarts",
    interval: Duration::from_mins(1),
    min_interval: Duration::ZERO,
    failures: 1,
    reasons: &[KUBELET, CONTAINERD],
    keys: &[THRESHOLD.key],
    build: |options| {
        Box::new(Restarts {
            threshold: options.get(&THRESHOLD).unwrap_or(5.0),
            history: Arc::default(),
        })
    },
};

const WINDOW: Duration = Duration::from_mins(20);
const MAX_STARTS: u32 = 1000;
/// systemd's `SD_MESSAGE_UNIT_STARTED`, whatever the unit's description and systemd's wording.
const UNIT_STARTED: &str = "39f53479d3a045ac8e11786248231fbf";

/// `SD_MESSAGE_UNIT_PROCESS_EXIT` and `SD_MESSAGE_UNIT_FAILURE_RESULT`, which outrank a start.
const UNIT_FAILED: [&str; 2] = [
    "98e322203f7a4ed290d09fe03c09fe15",
    "d9b373ed55a64feb8242e02dbe79a49c",
];
/// The log levels that leave out `info`, at which starts are logged.
const ABOVE_INFO: [&str; 12] = [
    "emerg", "alert", "crit", "err", "warning", "notice", "0", "1", "2", "3", "4", "5",
];

struct Restarts {
    threshold: f64,
    /// Shared with the thread that reads, so that a slow first read goes on and is not lost.
    history: Arc<Mutex<History>>,
}

#[derive(Default)]
struct History {
    reader: Option<Reader>,
    /// Each unit that has been found to hold the kubelet or the runtime.
    units: BTreeMap<String, Starts>,
    /// Whether systemd's entries have shown a failure of one of them, and anything at level `info`.
    has_failure: bool,
    has_info: bool,
}

#[derive(Default)]
struct Starts {
    /// Which of [`SPEC`]'s reasons it counts for.
    reasons: [bool; 2],
    /// The uptimes at which its starts leave the window. Absent until the journal has shown one.
    logged: Option<VecDeque<Duration>>,
    /// The same by its invocation ID, which shows at most one start for each run of the check.
    polled: VecDeque<Duration>,
    invocation: Option<PathBuf>,
}

impl Check for Restarts {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult> {
        Box::pin(async move {
            let (history, threshold) = (Arc::clone(&self.history), self.threshold);
            let look = move |host: &Host| lock(&history).judge(host, host::now(), threshold);
            cx.blocking("the kubelet's config or the journal", look)
                .await
        })
    }
}

impl History {
    fn judge(&mut self, host: &Host, now: Now, threshold: f64) -> Vec<Finding> {
        let kubelet = &host.facts().kubelet;
        let joined = joined(host, kubelet);
        let units = [&kubelet.units, &kubelet.runtime_units];
        self.follow(units);
        let read = self.read(host, now, joined);
        let logs_starts = (self.has_info || !self.has_failure) && keeps_info(host);
        for (unit, starts) in &mut self.units {
            starts.poll(systemd::invocation(host, unit), now.uptime);
        }
        let judge = |(at, reason): (usize, &Reason)| {
            let likeliest = units[at].first();
            let own = || (self.units.iter()).filter(move |(_, starts)| starts.reasons[at]);
            let is_in_use = kubelet.configured || own().any(|(_, starts)| starts.logged.is_some());
            let count = |starts: &Starts| match &starts.logged {
                _ if !logs_starts => starts.polled.len(),
                logged => logged.as_ref().map_or(0, VecDeque::len),
            };
            let busiest =
                own().max_by_key(|(unit, starts)| (count(starts), Some(*unit) == likeliest));
            let Some((unit, starts)) = busiest.filter(|_| is_in_use) else {
                return reason.absent("its unit is not in use");
            };
            match &read {
                Err(error) if lacks_systemd(host, error) => reason.absent("there is no journal"),
                Err(error) => reason.unknown(&format!("cannot read the journal: {error}")),
                Ok(()) if !logs_starts && starts.invocation.is_none() => reason.unknown(&format!(
                    "the journal keeps no entries of level info, such as the starts of {unit}"
                )),
                Ok(()) => {
                    let (count, window) = (count(starts), show_duration(WINDOW));
                    let message = format!(
                        "starts of {unit} in the last {window}: {count} (threshold {threshold})"
                    );
                    reason.raised_if(count as f64 >= threshold, &message)
                }
            }
        };
        SPEC.reasons.iter().enumerate().map(judge).collect()
    }

    /// A unit stays, since a kubelet that has stopped no longer tells its own.
    fn follow(&mut self, units: [&Vec<String>; 2]) {
        let known = self.units.len();
        for (at, units) in units.into_iter().enumerate() {
            for unit in units {
                self.units.entry(unit.clone()).or_default().reasons[at] = true;
            }
        }
        // A new unit's entries have been passed over, so the window is read again.
        if self.units.len() > known {
            self.reader = None;
            for starts in self.units.values_mut().filter_map(|it| it.logged.as_mut()) {
                starts.clear();
            }
        }
    }

    /// Takes in the entries since the last call.
    fn read(&mut self, host: &Host, now: Now, joined: Option<Timestamp>) -> io::Result<()> {
        let reader = if let Some(reader) = &mut self.reader {
            reader
        } else {
            // A unit's filter would also read all that the kubelet itself logs.
            let filter = JournalFilter::Identifier("systemd".to_owned());
            let since = now.wall.checked_sub(WINDOW).ok();
            self.reader
                .insert(Reader::open(host, None, &filter, since)?)
        };
        while let Some(entry) = reader.next_entry()? {
            if !entry.is_from_systemd() {
                continue;
            }
            let id = entry.field("MESSAGE_ID").unwrap_or_default();
            self.has_info |= id == UNIT_STARTED || entry.field("PRIORITY") == Some("6");
            let Some(unit) = entry.field("UNIT").and_then(|it| self.units.get_mut(it)) else {
                continue;
            };
            self.has_failure |= UNIT_FAILED.contains(&id);
            if id != UNIT_STARTED {
                continue;
            }
            let starts = unit.logged.get_or_insert_default();
            // RunContext a node up restarts both, and a kubelet restarts in a loop until it has joined.
            if entry.uptime < BOOT_GRACE || Some(entry.wall) < joined {
                continue;
            }
            if starts.len() == MAX_STARTS as usize {
                starts.pop_front();
            }
            let age = Duration::try_from(now.wall.duration_since(entry.wall)).unwrap_or_default();
            starts.push_back(now.uptime + WINDOW.saturating_sub(age));
        }
        Ok(())
    }
}

impl Starts {
    /// Takes note of the unit's present run, and forgets the starts that have left the window.
    fn poll(&mut self, invocation: Option<PathBuf>, now: Duration) {
        if let Some(new) = invocation
            && (self.invocation.replace(new.clone())).is_some_and(|old| old != new)
            && now >= BOOT_GRACE
        {
            self.polled.push_back(now + WINDOW);
        }
        for starts in self.logged.iter_mut().chain([&mut self.polled]) {
            starts.retain(|leaves| *leaves > now);
        }
    }
}

/// Whether systemd logs at level `info` and journald stores it, by their configs and the kernel's
/// command line, which wins.
fn keeps_info(host: &Host) -> bool {
    let command_line = host.read("/proc/cmdline").unwrap_or_default();
    let levels = [
        (
            "journald.conf",
            "Journal",
            "MaxLevelStore",
            "systemd.journald.max_level_store=",
        ),
        ("system.conf", "Manager", "LogLevel", "systemd.log_level="),
    ];
    levels.into_iter().all(|(file, section, key, parameter)| {
        let mut words = command_line.split_whitespace().rev();
        let given = words.find_map(|word| Some(word.strip_prefix(parameter)?.to_owned()));
        let level = given.or_else(|| systemd::setting(host, file, section, key).ok()?);
        level.is_none_or(|level| !ABOVE_INFO.contains(&level.as_str()))
    })
}

/// When the kubelet got its credentials.
fn joined(host: &Host, kubelet: &Kubelet) -> Option<Timestamp> {
    let kubeconfig = host.resolve(kubelet.kubeconfig.as_ref()?).ok()?;
    kubeconfig.metadata().ok()?.modified().ok()?.try_into().ok()
}

fn lacks_systemd(host: &Host, error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound && !host.may_have("/run/systemd/system")
}

#[cfg(test)]
mod tests {
    use std::{fs::File, io::Read};

    use memchr::memmem;

    use super::*;
    use crate::{
        checks::tests::{KUBELET_CONFIG, Node},
        host::fixture::Fixture,
        model::finding::Verdict,
    };

    const JOURNAL: &str = "/var/log/journal/0123456789abcdef0123456789abcdef/system.journal";
    /// The recorded journal has six starts of the kubelet, ten seconds apart, from this second on.
    const FIRST_START: i64 = 1_798_219_181;

    /// A node with the recorded journal, in which `old` is replaced by a text of its length.
    fn node_with_journal(old: &str, new: &str) -> Fixture {
        let packed: &[u8] = include_bytes!("../../tests/data/journal/system.journal.xz");
        let mut journal = Vec::new();
        lzma_rust2::XzReader::new(packed, false)
            .read_to_end(&mut journal)
            .unwrap();
        let at = memmem::find(&journal, old.as_bytes()).unwrap();
        journal[at..at + old.len()].copy_from_slice(new.as_bytes());
        let node = Fixture::with(&[]);
        node.write(JOURNAL, journal);
        node
    }

    fn judge(history: &mut History, node: &Fixture, after_first_start: u32) -> Vec<Finding> {
        let now = Now {
            wall: Timestamp::from_second(FIRST_START + i64::from(after_first_start)).unwrap(),
            uptime: Duration::from_secs(after_first_start.into()),
        };
        history.judge(&node.host, now, 5.0)
    }

    #[test]
    fn starts_count_whatever_their_wording_until_they_leave_the_window() {
        let node = node_with_journal("=Started kubelet.service.", "=Started Site Node Agent.");
        let mut history = History::default();
        for (seconds, verdict, count) in [
            (60, Verdict::Raised, 6),
            (1205, Verdict::Raised, 5),
            (1215, Verdict::Ok, 4),
        ] {
            let findings = judge(&mut history, &node, seconds);
            let message =
                format!("starts of kubelet.service in the last 20m: {count} (threshold 5)");
            assert_eq!(findings[0], KUBELET.finding(verdict, &message));
            assert_eq!(findings[1].verdict, Verdict::NotApplicable);
        }
    }

    #[test]
    fn a_journal_without_info_entries_leaves_the_count_to_the_units_invocations() {
        let node = node_with_journal("", "");
        let drop_in = "/etc/systemd/journald.conf.d/quiet.conf";
        node.write(drop_in, "[Journal]\nMaxLevelStore=notice");
        let mut history = History::default();
        assert_eq!(judge(&mut history, &node, 400)[0].verdict, Verdict::Unknown);
        let link = node.path("/run/systemd/units/invocation:kubelet.service");
        let verdicts = [0, 0, 1, 2, 3, 4, 5].map(|run| {
            std::fs::remove_file(&link).ok();
            std::os::unix::fs::symlink(run.to_string(), &link).unwrap();
            judge(&mut history, &node, 400 + run)[0].verdict
        });
        assert_eq!(verdicts[5..], [Verdict::Ok, Verdict::Raised]);
        assert_eq!(judge(&mut history, &node, 1700)[0].verdict, Verdict::Ok);
    }

    #[test]
    fn entries_that_systemd_did_not_send_count_for_nothing() {
        let node = node_with_journal("_PID=1\0", "_PID=7\0");
        let mut journal = std::fs::read(node.path(JOURNAL)).unwrap();
        while let Some(at) = memmem::find(&journal, b"=/init.scope") {
            journal[at..][..12].copy_from_slice(b"=/user.scope");
        }
        node.write(JOURNAL, journal);
        node.write(KUBELET_CONFIG, "healthzPort: 0");
        let findings = judge(&mut History::default(), &node, 60);
        assert!(findings[0].message.contains("20m: 0 "), "{findings:?}");
    }

    #[test]
    fn starts_in_the_first_minutes_after_boot_do_not_count() {
        for (uptime, count) in [(299_999_999_u64, 0), (300_000_000, 6)] {
            let node = node_with_journal("", "");
            let mut journal = std::fs::read(node.path(JOURNAL)).unwrap();
            let filter = JournalFilter::Identifier("systemd".to_owned());
            let mut reader = Reader::open(&node.host, None, &filter, None).unwrap();
            while let Some(entry) = reader.next_entry().unwrap() {
                // An entry's header has its two clocks side by side, in microseconds.
                let wall = entry.wall.as_microsecond().to_le_bytes();
                let clocks = [
                    wall,
                    u64::try_from(entry.uptime.as_micros())
                        .unwrap()
                        .to_le_bytes(),
                ];
                let at = memmem::rfind(&journal, clocks.as_flattened()).unwrap();
                journal[at + 8..at + 16].copy_from_slice(&uptime.to_le_bytes());
            }
            node.write(JOURNAL, journal);
            let findings = judge(&mut History::default(), &node, 60);
            assert!(
                findings[0].message.contains(&format!("20m: {count} ")),
                "{findings:?}"
            );
        }
    }

    #[test]
    fn starts_before_the_node_joined_do_not_count() {
        let node = node_with_journal("", "");
        let joined = Timestamp::from_second(FIRST_START + 45).unwrap();
        let kubeconfig = File::create(node.path("/etc/kubernetes/kubelet.conf")).unwrap();
        kubeconfig.set_modified(joined.into()).unwrap();
        let findings = judge(&mut History::default(), &node, 60);
        assert!(findings[0].message.contains("20m: 1 "), "{findings:?}");
    }

    #[tokio::test]
    async fn a_missing_journal_is_unknown_only_on_a_node_with_a_kubelet_and_systemd() {
        let mut node = Node::checking("restarts");
        node.expect(KUBELET.name, Verdict::NotApplicable, "not in use")
            .await;
        node.write(KUBELET_CONFIG, "healthzPort: 0");
        node.expect(KUBELET.name, Verdict::NotApplicable, "no journal")
            .await;
        node.write("/run/systemd/system/unit", "");
        node.expect(CONTAINERD.name, Verdict::Unknown, "no journal files")
            .await;
    }
}
