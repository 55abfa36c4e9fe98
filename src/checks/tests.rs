//! Tests of the plan and the runner, and the node that each check's tests use.

use std::{collections::BTreeSet, ops::Deref};

use super::*;
use crate::host::fixture::Fixture;
pub use crate::model::finding::Verdict::{NotApplicable, Ok, Raised, Unknown};

pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
const TEST_PATIENCE: Duration = Duration::from_mins(1);

/// An empty fixture tree, and one check that looks at it.
pub struct Node {
    fixture: Fixture,
    pub runner: Runner,
}

impl Deref for Node {
    type Target = Fixture;

    fn deref(&self) -> &Fixture {
        &self.fixture
    }
}

impl Node {
    pub fn checking(name: &str) -> Self {
        Self::new(name, Settings::default())
    }

    pub fn with_threshold(name: &str, threshold: f64) -> Self {
        let threshold = Some(threshold);
        Self::new(
            name,
            Settings {
                threshold,
                ..Settings::default()
            },
        )
    }

    fn new(name: &str, settings: Settings) -> Self {
        let fixture = Fixture::with(&[]);
        let mut runner = runner(&plan(&[(name, settings)].into()).probes[0], &fixture.host);
        runner.sight.timeout = TEST_PATIENCE;
        Self { fixture, runner }
    }

    pub fn leave_the_hosts_network(&self) {
        std::os::unix::fs::symlink("net:[1]", self.path("/proc/1/ns/net")).unwrap();
    }

    pub async fn findings(&mut self, reason: &str) -> Vec<Finding> {
        let mut findings = self.runner.run().await;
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

fn runner(probe: &Probe, host: &Host) -> Runner {
    let Task::Check(check) = &probe.task else {
        panic!("{probe:?} is not a check");
    };
    Runner::new(check, host)
}

#[tokio::test]
async fn on_a_host_with_other_software_each_rule_has_a_finding_and_none_is_raised() {
    let node = Fixture::with(&[("/etc/cni/net.d/10-other.conflist", "{}")]);
    let mut settings = BTreeMap::from(NAMES.map(|name| (name, Settings::default())));
    settings.entry("diskSpace").or_default().threshold = Some(100.0);
    let plan = plan(&settings);
    let mut unanswered: BTreeSet<_> = plan.rules.iter().map(|rule| &rule.id).collect();
    assert_eq!(unanswered.len(), plan.rules.len(), "rule ids are unique");
    for probe in &plan.probes {
        let mut runner = runner(probe, &node.host).patient();
        for finding in tokio::spawn(async move { runner.run().await })
            .await
            .unwrap()
        {
            assert_ne!(finding.verdict, Raised, "{finding:?}");
            assert!(unanswered.remove(&finding.rule), "{finding:?}");
        }
    }
    assert_eq!(unanswered, BTreeSet::new());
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
fn a_plan_has_only_the_named_checks_with_their_settings() {
    let tuned = Settings {
        interval: Some(Duration::from_secs(7)),
        threshold: Some(50.0),
        failures: Some(9),
        ..Settings::default()
    };
    let plan = plan(
        &[
            ("pids", tuned.clone()),
            ("conntrack", Settings::default()),
            ("zombies", tuned),
        ]
        .into(),
    );
    let rules = plan
        .rules
        .iter()
        .map(|rule| (&*rule.detector, rule.failures));
    assert_eq!(
        rules.collect::<Vec<_>>(),
        [("pids", 9), ("conntrack", 3), ("zombies", 9)]
    );
    assert_eq!(plan.conditions, [(&spec::RESOURCE_EXHAUSTED).into()]);
    let probes = plan
        .probes
        .into_iter()
        .map(|probe| (probe.interval.as_secs(), probe.task));
    let expected = [
        (7, Check::Pids { percent: 50.0 }),
        (30, Check::Conntrack { percent: 90.0 }),
        (
            120,
            Check::Processes {
                stuck: None,
                zombies: Some(50.0),
            },
        ),
    ];
    assert_eq!(
        probes.collect::<Vec<_>>(),
        expected.map(|(every, check)| (every, Task::Check(check)))
    );
}

#[test]
fn a_threshold_must_fit_its_check() {
    for (check, text, value) in [
        ("pids", "100", 100.0),
        ("pids", "80%", 80.0),
        ("pids", "80 %", 80.0),
        ("pressure", "0.8%", 0.8),
        ("clock", "0.5", 0.5),
        ("clock", "90m", 1.5),
        ("zombies", "5000", 5000.0),
    ] {
        assert_eq!(parse_threshold(check, text), Result::Ok(value));
    }
    for refused in ["0", "-1", "100.1", "101%", "NaN", "most"] {
        assert_eq!(
            parse_threshold("pids", refused).unwrap_err(),
            "must be a percentage such as 80%, above 0 and at most 100%"
        );
    }
    let error = parse_threshold("kubelet", "1").unwrap_err();
    assert_eq!(error, "the check kubelet has no threshold");
}

#[test]
fn a_bare_fraction_is_refused_with_both_readings() {
    for (text, readings) in [
        ("0.8", "80% or 0.8%"),
        (".07", "7% or 0.07%"),
        ("1", "100% or 1%"),
    ] {
        let error = parse_threshold("diskSpace", text).unwrap_err();
        assert!(error.ends_with(readings), "{error}");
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
