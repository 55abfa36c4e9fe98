//! Tests of the plan and the runner, and the node that each check's tests use.

use std::{collections::BTreeSet, ops::Deref, time::Duration};

use tokio::sync::watch;

use super::*;
pub use crate::model::finding::Verdict::{NotApplicable, Ok, Raised, Unknown};
use crate::{
    host::fixture::Fixture,
    model::{
        cluster_view::ClusterView,
        finding::{Finding, Verdict},
        options::{OptionValue, Options},
    },
};

pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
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

    /// The same node with a new runner, as after a reload that changed the check's keys.
    pub fn reloaded(self, name: &str) -> Self {
        Self::new(name, self.fixture, &Options::default())
    }

    fn new(name: &str, fixture: Fixture, options: &Options) -> Self {
        let cluster = watch::Sender::default();
        let mut cx = CheckContext::new(&fixture.host, cluster.subscribe());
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

#[tokio::test]
async fn on_a_host_with_other_software_each_rule_has_a_finding_and_none_is_raised() {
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
    assert_eq!(node.runner.run().await.seen, ["check/FileHandlesLow"]);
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
