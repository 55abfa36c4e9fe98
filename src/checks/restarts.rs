//! How often systemd has lately started the units that hold the kubelet and the runtime.

use std::{
    collections::{BTreeMap, VecDeque},
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::BoxFuture;

use super::{
    context::CheckContext,
    runner::BOOT_GRACE,
    spec::{Check, CheckResult, CheckSpec, Reason},
    unit_journal::{Moment, UnitJournal, UnitLog},
};
use crate::{
    host::{self, Host, kubelet::Kubelet, lock, systemd},
    model::{
        builtin_conditions::{FREQUENT_CONTAINERD_RESTART, FREQUENT_KUBELET_RESTART},
        finding::{Attribution, Finding},
        input::Timing,
        options::CheckOption,
        time::{Now, show_duration},
    },
};

const KUBELET: Reason =
    Reason::new("FrequentKubeletRestart", Attribution::NODE).raises(&FREQUENT_KUBELET_RESTART);
const CONTAINERD: Reason = Reason::new("FrequentContainerdRestart", Attribution::NODE)
    .raises(&FREQUENT_CONTAINERD_RESTART);
const THRESHOLD: CheckOption<f64> = CheckOption::count("threshold", "starts", UnitLog::MAX_STARTS);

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
            judged: Vec::new(),
        })
    },
};

struct Restarts {
    threshold: f64,
    /// Shared with the thread that reads.
    history: Arc<Mutex<History>>,
    /// Each unit, with its last start as of the last run.
    judged: Vec<(String, Option<Moment>)>,
}

/// Each unit that has been found to hold the kubelet or the runtime. It stays, since a kubelet
/// that has stopped no longer tells its own.
#[derive(Default)]
struct History(BTreeMap<String, Starts>);

#[derive(Default)]
struct Starts {
    /// Which of [`SPEC`]'s reasons it counts for.
    reasons: [bool; 2],
    /// How many the journal has in the window, if it knows the unit.
    logged: Option<usize>,
    /// The uptimes at which its starts leave the window, by its invocation ID. That shows at most
    /// one start for each run of the check.
    polled: VecDeque<Duration>,
    invocation: Option<PathBuf>,
}

impl Check for Restarts {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult> {
        Box::pin(async move {
            let (history, threshold) = (Arc::clone(&self.history), self.threshold);
            let (journal, timing) = (cx.unit_journal(), cx.timing);
            let look = move |host: &Host| {
                let known = host.last_facts().filter(|_| timing == Timing::Early);
                let facts = known.unwrap_or_else(|| host.facts());
                let mut history = lock(&history);
                let findings = history.judge(host, &facts.kubelet, &journal, host::now, threshold);
                let last = |unit: &String| (unit.clone(), last_start(&journal.log(), unit));
                (findings, history.0.keys().map(last).collect())
            };
            self.judged.clear();
            let (findings, judged) = cx
                .blocking("the kubelet's config or the journal", look)
                .await?;
            self.judged = judged;
            Ok(findings)
        })
    }

    fn woken<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, ()> {
        Box::pin(
            cx.unit_journal().until(|log| {
                (self.judged.iter()).any(|(unit, last)| last_start(log, unit) != *last)
            }),
        )
    }
}

fn last_start(log: &UnitLog, unit: &str) -> Option<Moment> {
    log.units.get(unit)?.starts.back().copied()
}

impl History {
    fn judge(
        &mut self,
        host: &Host,
        kubelet: &Kubelet,
        journal: &UnitJournal,
        now: impl Fn() -> Now,
        threshold: f64,
    ) -> Vec<Finding> {
        let units = [&kubelet.units, &kubelet.runtime_units];
        for (at, units) in units.into_iter().enumerate() {
            for unit in units {
                self.0.entry(unit.clone()).or_default().reasons[at] = true;
            }
        }
        let (read, now, joined) = (journal.catch_up(None, &now), now(), kubelet.joined(host));
        // Setting a node up restarts both, and a kubelet restarts in a loop until it has joined.
        let counts = |start: &&Moment| {
            start.age(now) < UnitLog::WINDOW
                && start.since_boot >= BOOT_GRACE
                && Some(start.wall) >= joined
        };
        for (unit, starts) in &mut self.0 {
            starts.poll(systemd::invocation(host, unit), now.uptime);
            starts.logged =
                (journal.log().units.get(unit)).map(|it| it.starts.iter().filter(counts).count());
        }
        let has_only_failures = {
            let log = journal.log();
            !log.has_info && log.failures > 0
        };
        let logs_starts = !has_only_failures && systemd::keeps_info(host);
        let judge = |(at, reason): (usize, &Reason)| {
            let likeliest = units[at].first();
            let own = || (self.0.iter()).filter(move |(_, starts)| starts.reasons[at]);
            let is_in_use = kubelet.configured || own().any(|(_, starts)| starts.logged.is_some());
            let count = |starts: &Starts| {
                let polled = if logs_starts { 0 } else { starts.polled.len() };
                polled.max(starts.logged.unwrap_or(0))
            };
            let busiest =
                own().max_by_key(|(unit, starts)| (count(starts), Some(*unit) == likeliest));
            let Some((unit, starts)) = busiest.filter(|_| is_in_use) else {
                return reason.absent("its unit is not in use");
            };
            let (count, window) = (count(starts), show_duration(UnitLog::WINDOW));
            let sees_all = logs_starts || starts.invocation.is_some();
            match &read {
                Err(why) => reason.without_result(why),
                Ok(()) if !sees_all && (count as f64) < threshold => reason.unknown(&format!(
                    "the journal keeps no entries of level info, such as the starts of {unit}"
                )),
                Ok(()) => {
                    let message = format!(
                        "starts of {unit} in the last {window}: {count} (threshold {threshold})"
                    );
                    reason.judge(count as f64, threshold, &message)
                }
            }
        };
        SPEC.reasons.iter().enumerate().map(judge).collect()
    }
}

impl Starts {
    /// Takes note of the unit's present run, and forgets the starts that have left the window.
    fn poll(&mut self, invocation: Option<PathBuf>, now: Duration) {
        if let Some(new) = invocation
            && (self.invocation.replace(new.clone())).is_some_and(|old| old != new)
            && now >= BOOT_GRACE
        {
            self.polled.push_back(now + UnitLog::WINDOW);
        }
        self.polled.retain(|leaves| *leaves > now);
    }
}
#[cfg(test)]
mod tests {
    use std::{fs::File, io::Read};

    use jiff::Timestamp;
    use memchr::memmem;

    use super::*;
    use crate::{
        checks::tests::{KUBELET_CONFIG, Node, log_units},
        host::fixture::Fixture,
        logs::journal::Reader,
        model::{finding::Verdict, plan::JournalFilter},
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

    /// The check's memory, and the reader that it gets at its first run.
    #[derive(Default)]
    struct History(super::History, Option<UnitJournal>);

    fn judge(history: &mut History, node: &Fixture, after_first_start: u32) -> Vec<Finding> {
        let now = Now {
            wall: Timestamp::from_second(FIRST_START + i64::from(after_first_start)).unwrap(),
            uptime: Duration::from_secs(after_first_start.into()),
        };
        let journal = history
            .1
            .get_or_insert_with(|| UnitJournal::new(&node.host));
        (history.0).judge(&node.host, &node.host.facts().kubelet, journal, || now, 5.0)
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
        let node = Fixture::with(&[(KUBELET_CONFIG, "healthzPort: 0")]);
        log_units(&node, 0, &["failed cron.service"]);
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

    #[tokio::test]
    async fn each_attempt_counts_once_however_it_ends_and_whichever_unit_holds_the_kubelet() {
        for (unit, round) in [
            ("kubelet.service", &["started"][..]),
            ("kubelet.service", &["starting", "failed", "start-failed"]),
            ("kubelet.service", &["restart", "failed", "start-failed"]),
            (
                "kubelet.service",
                &["restart", "stopped", "starting", "failed", "start-failed"],
            ),
            (
                "k3s-agent.service",
                &["failed", "restart", "starting", "started"],
            ),
        ] {
            let mut node = Node::checking("restarts");
            node.write(
                &format!("/etc/systemd/system/{unit}"),
                match unit {
                    "kubelet.service" => "[Service]\nExecStart=/usr/bin/kubelet",
                    _ => "[Service]\nExecStart=/usr/local/bin/k3s agent",
                },
            );
            if unit.starts_with("k3s") {
                node.write(
                    "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d/00-k3s-defaults.conf",
                    "healthzPort: 0",
                );
            } else {
                node.write(KUBELET_CONFIG, "healthzPort: 0");
            }
            let round: Vec<_> = round.iter().map(|what| format!("{what} {unit}")).collect();
            let round: Vec<_> = round.iter().map(String::as_str).collect();
            log_units(&node, 60, &round.repeat(4));
            log_units(&node, 60, &["starting backup.service"; 9]);
            node.expect(KUBELET.name, Verdict::Ok, "20m: 4 ").await;
            log_units(&node, 0, &round.repeat(4));
            let message = format!("starts of {unit} in the last 20m: 8 ");
            node.expect(KUBELET.name, Verdict::Raised, &message).await;
        }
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

    #[test]
    fn k3s_does_not_join_anew_when_it_writes_over_its_kubeconfig() {
        let path = "/var/lib/rancher/k3s/agent/kubelet.kubeconfig";
        let node = Fixture::with(&[(path, "")]);
        let kubelet = &node.host.facts().kubelet;
        let joined = kubelet.joined(&node.host).unwrap();
        let later = joined + Duration::from_hours(1);
        (File::create(node.path(path))
            .unwrap()
            .set_modified(later.into()))
        .unwrap();
        assert_eq!(kubelet.joined(&node.host), Some(joined));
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
