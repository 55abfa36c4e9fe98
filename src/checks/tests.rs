//! Tests of the plan and the runner, and the node that each check's tests use.

use std::{collections::BTreeSet, fmt::Write, ops::Deref, time::Duration};

use tokio::sync::watch;

use super::*;
pub use crate::model::finding::Verdict::{NotApplicable, Ok, Raised, Unknown};
use crate::{
    host::fixture::{Fixture, shell, stat_line},
    model::{
        cluster_view::ClusterView,
        finding::{Finding, Verdict},
        options::{OptionValue, Options},
        plan::Task,
    },
};

pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
pub const POD: &str = "0a1b2c3d-0000-4000-8000-000000000001";
const TEST_TIMEOUT: Duration = Duration::from_mins(1);

/// An empty fixture tree, and one check that looks at it.
pub struct Node {
    fixture: Fixture,
    pub runner: Runner,
    pub cluster: watch::Sender<ClusterView>,
}

impl Deref for Node {
    type Target = Fixture;

    fn deref(&self) -> &Fixture {
        &self.fixture
    }
}

impl Node {
    pub fn checking(name: &str) -> Self {
        Self::new(name, Fixture::with(&[]), &Options::default())
    }

    pub fn with_threshold(name: &str, threshold: f64) -> Self {
        let options = Options([("threshold", OptionValue::Number(threshold))].into());
        Self::new(name, Fixture::with(&[]), &options)
    }

    /// `keys` are as in the config, in flow style.
    pub fn configured(name: &str, keys: &str) -> Self {
        let plan = crate::plan::of_text(&*format!("checks: {{{name}: {{{keys}}}}}")).unwrap();
        let probe = plan.probes.iter().find(|probe| *probe.name == *name);
        let Task::Check { options, .. } = &probe.unwrap().task else {
            panic!("{name} is no check");
        };
        Self::new(name, Fixture::with(&[]), options)
    }

    /// The same node with a new runner, as after a reload that changed the check's keys.
    pub fn reloaded(self, name: &str) -> Self {
        Self::new(name, self.fixture, &Options::default())
    }

    fn new(name: &str, fixture: Fixture, options: &Options) -> Self {
        let cluster = watch::Sender::default();
        let shared = Shared::new(
            &fixture.host,
            "node-a",
            cluster.subscribe(),
            &crate::plugins::Plugins::new().unwrap(),
        );
        let mut cx = CheckContext::new(shared, Duration::ZERO);
        (cx.read_timeout, cx.answer_timeout) = (TEST_TIMEOUT, TEST_TIMEOUT);
        let runner = Runner::new(find(name).unwrap(), options, cx);
        Self {
            fixture,
            runner,
            cluster,
        }
    }

    /// A kubelet that only its process tells of.
    pub fn start_kubelet(&self, flag: &str) {
        self.write(
            "/sys/fs/cgroup/system.slice/kubelet.service/cgroup.procs",
            "9\n",
        );
        self.write("/proc/9/cmdline", format!("kubelet\0{flag}\0"));
    }

    pub fn stop_kubelet(&self) {
        std::fs::remove_dir_all(self.path("/proc/9")).unwrap();
    }

    /// Adds a process, in the pod with that UID if there is one.
    pub fn process(&self, pid: u32, name: &str, state: char, threads: u32, pod: Option<&str>) {
        let stat = stat_line(pid, name, state, 1, 0, 100);
        let stat = stat.replace(" 20 0 1 0 ", &format!(" 20 0 {threads} 0 "));
        self.write(&format!("/proc/{pid}/stat"), stat);
        let cgroup = pod.map_or("/system.slice/a.service".to_owned(), |uid| {
            format!("/kubepods/burstable/pod{uid}/{}", "c".repeat(64))
        });
        self.write(&format!("/proc/{pid}/cgroup"), format!("0::{cgroup}\n"));
    }

    pub fn link(&self, path: &str, target: &str) {
        std::os::unix::fs::symlink(target, self.path(path)).unwrap();
    }

    /// Runs the check, and returns each raised finding as `REASON: MESSAGE`.
    pub async fn raised(&mut self) -> Vec<String> {
        let findings = self.runner.run().await.findings;
        assert!(
            findings.iter().all(|it| it.verdict != Unknown),
            "{findings:?}"
        );
        raised(&findings)
    }

    pub fn leave_the_hosts_network(&self) {
        std::os::unix::fs::symlink("net:[1]", self.path("/proc/1/ns/net")).unwrap();
    }

    pub async fn findings(&mut self, reason: &str) -> Vec<Finding> {
        let mut findings = self.runner.run().await.findings;
        findings.retain(|finding| *finding.rule == format!("check/{reason}"));
        findings
    }

    /// Runs the check, which must give one finding for `reason`, with `text` in its message.
    pub async fn expect(&mut self, reason: &str, verdict: Verdict, text: &str) -> Finding {
        let [finding] = self.findings(reason).await.try_into().unwrap();
        assert!(
            finding.verdict == verdict && finding.message.contains(text),
            "expected {verdict:?} with {text:?}, found {finding:?}"
        );
        finding
    }
}

pub fn raised(findings: &[Finding]) -> Vec<String> {
    let raised = findings.iter().filter(|it| it.verdict == Raised);
    let words = |it: &Finding| format!("{}: {}", it.rule.trim_start_matches("check/"), it.message);
    raised.map(words).collect()
}

/// Adds systemd's entries to the journal, with systemd's own writer. Each is `WHAT UNIT [RESULT]`.
pub fn log_units(node: &Fixture, seconds_ago: u64, entries: &[&str]) {
    let mut export = String::new();
    for entry in entries {
        let words: Vec<_> = entry.split(' ').collect();
        let (id, field, usual) = match words[0] {
            "starting" => ("7d4958e842da4a758f6c1cdc7b36dcc5", "JOB_TYPE", "start"),
            "started" => ("39f53479d3a045ac8e11786248231fbf", "JOB_RESULT", "done"),
            "start-failed" => ("be02cf6855d2428ba40df7e9d022f03d", "JOB_RESULT", "failed"),
            "failed" => (
                "d9b373ed55a64feb8242e02dbe79a49c",
                "UNIT_RESULT",
                "exit-code",
            ),
            "restart" => ("5eb03494b6584870a536b337290809b3", "N_RESTARTS", "1"),
            "stopped" => ("9d1aaa27d60140bd96365438aad20286", "JOB_RESULT", "done"),
            "exited" => ("7ad2d189f7e94e70a38c781354912448", "PRIORITY", "6"),
            other => panic!("{other}"),
        };
        let wall = jiff::Timestamp::now() - Duration::from_secs(seconds_ago);
        let since_boot = crate::host::uptime() + Duration::from_secs(99_999 - seconds_ago);
        writeln!(
            export,
            "__REALTIME_TIMESTAMP={}\n__MONOTONIC_TIMESTAMP={}\n_BOOT_ID={:032}\n_PID=1\n\
             MESSAGE_ID={id}\nUNIT={}\n{field}={}\n",
            wall.as_microsecond(),
            since_boot.as_micros(),
            1,
            words[1],
            words.get(2).unwrap_or(&usual),
        )
        .unwrap();
    }
    node.write("/export", export);
    let journal = node.path(&format!("/var/log/journal/{:032}/system.journal", 1));
    shell(&format!(
        "PATH=$PATH:/lib/systemd systemd-journal-remote --output {} {}",
        journal.display(),
        node.path("/export").display()
    ));
}

#[tokio::test]
async fn on_a_host_with_other_software_each_rule_has_a_finding_and_none_is_raised() {
    if !crate::host::fixture::is_in_own_namespaces() {
        return;
    }
    let mut all = BTreeSet::new();
    for check in CHECKS {
        let mut node = Node::with_threshold(check.name, 100.0);
        node.write("/etc/cni/net.d/10-other.conflist", "{}");
        let findings = node.runner.run().await.findings;
        assert!(
            findings.iter().all(|it| it.verdict != Raised),
            "{findings:?}"
        );
        let ids: Vec<_> = check.reasons.iter().map(spec::Reason::id).collect();
        assert_eq!(
            findings.into_iter().map(|it| it.rule).collect::<Vec<_>>(),
            ids
        );
        assert!(
            ids.into_iter().all(|id| all.insert(id)),
            "rule IDs are unique"
        );
    }
}

#[tokio::test]
async fn a_check_of_what_every_host_has_is_unknown_and_never_absent_without_its_files() {
    for (check, reason) in [
        ("pids", "PidsLow"),
        ("fileHandles", "FileHandlesLow"),
        ("stuckTasks", "TasksStuck"),
        ("zombies", "TooManyZombies"),
    ] {
        Node::checking(check)
            .expect(reason, Unknown, "No such file")
            .await;
    }
}

#[test]
fn what_the_config_leaves_out_has_the_checks_default_and_no_scan_comes_too_often() {
    let tuned = |name, interval, failures| {
        let fragment = find(name)
            .unwrap()
            .fragment(interval, failures, Options::default());
        (
            fragment.probes[0].interval.as_secs(),
            fragment.rules[0].failures,
        )
    };
    let seven = Some(Duration::from_secs(7));
    assert_eq!(tuned("pids", None, None), (30, 3));
    assert_eq!(tuned("pids", seven, Some(9)), (7, 9));
    assert_eq!(tuned("zombies", seven, None), (120, 2));
}

#[tokio::test]
async fn a_check_that_has_passed_gets_no_boot_grace_after_a_reload() {
    let mut node = Node::checking("fileHandles");
    node.write("/proc/uptime", "60.00 1.00");
    node.write("/proc/sys/fs/file-nr", "1 0 100");
    assert_eq!(
        node.runner.run().await.marks,
        [("check/FileHandlesLow".into(), true)].into()
    );
    node.write("/proc/sys/fs/file-nr", "99 0 100");
    node.reloaded("fileHandles")
        .expect("FileHandlesLow", Raised, "")
        .await;
}

#[tokio::test]
async fn a_proc_that_shows_no_process_is_unknown() {
    for (check, reason) in [("stuckTasks", "TasksStuck"), ("zombies", "TooManyZombies")] {
        let mut node = Node::checking(check);
        node.write("/proc/version", "");
        node.expect(reason, Unknown, "shows no process").await;
    }
}

#[tokio::test]
async fn a_failure_is_unknown_until_the_boot_grace_is_over() {
    let mut node = Node::checking("fileHandles");
    node.write("/proc/sys/fs/file-nr", "99 0 100");
    node.write("/proc/uptime", "299.99 1.00\n");
    node.expect(
        "FileHandlesLow",
        Unknown,
        "booted only 4m59s ago: 99 of 100",
    )
    .await;
    node.write("/proc/uptime", "300.00 1.00\n");
    node.expect("FileHandlesLow", Raised, "99 of 100").await;
}

#[tokio::test]
async fn a_figure_keeps_its_problem_until_it_is_a_twentieth_below_the_threshold() {
    let mut node = Node::checking("fileHandles");
    for (used, verdict, keeps) in [
        (900, Raised, false),
        (899, Ok, true),
        (855, Ok, true),
        (854, Ok, false),
    ] {
        node.write("/proc/sys/fs/file-nr", format!("{used} 0 1000"));
        let finding = node.expect("FileHandlesLow", verdict, "").await;
        assert_eq!(finding.keeps_problem, keeps, "{used}");
    }
}

#[tokio::test]
async fn a_shortage_names_its_largest_holders_with_a_pods_processes_as_one() {
    for (check, reason) in [("pids", "PidsLow"), ("fileHandles", "FileHandlesLow")] {
        let mut node = Node::checking(check);
        for limit in ["pid_max", "threads-max"] {
            node.write(&format!("/proc/sys/kernel/{limit}"), "100");
        }
        node.write("/proc/loadavg", "0.1 0.2 0.3 1/99 77\n");
        node.write("/proc/sys/fs/file-nr", "99 0 100");
        for (pid, name, amount, pod) in [
            (10, "java", 30, Some(POD)),
            (11, "sh", 20, Some(POD)),
            (12, "rsync", 5, None),
            (13, "rsync", 35, None),
            (14, "cron", 2, None),
            (15, "sshd", 1, None),
        ] {
            node.process(pid, name, 'S', amount, pod);
            (0..amount).for_each(|fd| node.write(&format!("/proc/{pid}/fd/{fd}"), ""));
        }
        let holders = node.expect(reason, Raised, "").await.holders;
        let holders = holders
            .iter()
            .map(|it| (it.pod_uid.as_deref(), it.process.1, it.amount));
        assert_eq!(
            holders.collect::<Vec<_>>(),
            [(Some(POD), 10, 50), (None, 13, 40), (None, 14, 2)]
        );
    }
}
