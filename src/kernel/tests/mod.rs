//! Runs the built-in rules over logs, as `replay` and the agent do.

mod corpus;
mod drivers;
mod oom;
mod pasted;
mod proof;
mod wordings;

use std::{collections::HashMap, time::Duration};

use super::{saved_log::SavedLog, *};
use crate::{
    host::cgroup,
    matcher::Matcher,
    model::{
        finding::{Finding, Match, Verdict},
        rule::Counting,
    },
};

const UID: &str = "08f4483c-24f5-4108-a2b9-70669decf39b";
const ID: &str = "5b4f36c4b13db683eb0d1d0390c2b0725ec4f25985ad5851f1a2874a5af33ae6";

fn builtin(has_gpu: bool) -> Fragment {
    let log = Log::new(
        DETECTOR,
        crate::model::plan::LogSource::Kernel("/dev/kmsg".into()),
        Duration::ZERO,
    );
    fragment(log, has_gpu)
}

fn container_path() -> String {
    format!("/kubepods/burstable/pod{UID}/{ID}")
}

fn run(triggers: &[Trigger], log: impl AsRef<[u8]>) -> Vec<Match> {
    let (mut matcher, mut log) = (Matcher::new(triggers), SavedLog::new(log.as_ref()));
    let mut found = Vec::new();
    while let Some(record) = log.next_record().unwrap() {
        matcher.feed(&record, &mut found);
    }
    matcher.flush(&mut found);
    found
}

fn matches(log: impl AsRef<[u8]>) -> Vec<Match> {
    run(&builtin(true).logs[0].triggers, log)
}

/// The first finding of each incident.
fn incidents(log: impl AsRef<[u8]>) -> Vec<Finding> {
    let rules = builtin(true).rules;
    let mut last_seen = HashMap::new();
    let is_new = |Match { finding, position }: &Match| {
        let rule = rules.iter().find(|rule| rule.id == finding.rule).unwrap();
        let key = (finding.rule.clone(), finding.subject.key.clone());
        let last = last_seen.insert(key, position.time);
        rule.counting == Counting::EachMatch
            || last.is_none_or(|last| position.time > last + Duration::from_mins(5))
    };
    let raised =
        (matches(log).into_iter()).filter(|found| found.finding.verdict == Verdict::Raised);
    raised.filter(is_new).map(|found| found.finding).collect()
}

fn reason(finding: &Finding) -> &str {
    finding.rule.strip_prefix(KERNEL_ID).unwrap()
}

#[test]
fn a_gpu_condition_is_absent_until_there_is_a_gpu() {
    let initial = |has_gpu| {
        let mut rules = builtin(has_gpu).rules.into_iter();
        rules.find(|rule| rule.reason == "GpuXid").unwrap().initial
    };
    assert_eq!(
        (initial(false), initial(true)),
        (Initial::Absent, Initial::Pending)
    );
    for (vendor, class, expected) in [
        ("0x10de\n", "0x030200\n", true),
        ("0x10de\n", "0x060400\n", false),
        ("0x1234\n", "0x030000\n", false),
    ] {
        let node = crate::host::fixture::Fixture::with(&[
            ("/sys/bus/pci/devices/0000:3b:00.0/vendor", vendor),
            ("/sys/bus/pci/devices/0000:3b:00.0/class", class),
        ]);
        assert_eq!(node.host.has_gpu(), expected);
    }
}

#[test]
fn only_uncorrected_hardware_faults_outlast_a_reboot() {
    for rule in builtin(true).rules {
        let is_hardware = rule.condition.as_deref() == Some("HardwareProblem");
        assert_eq!(rule.clear_on_reboot, !is_hardware, "{}", rule.reason);
    }
}
