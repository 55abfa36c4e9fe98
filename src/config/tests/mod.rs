mod files;
mod mistakes;
mod plans;
mod policy;

use std::{fs, time::Duration};

use super::*;
use crate::model::{
    options::{OptionValue, Options},
    plan::{JournalFilter, LogSource, Place, Plan, Task},
    rule::{Repeats, Rule},
    trigger::Trigger,
};

const FULL: &str = "\
kernelLog: {path: /tmp/kmsg, lookback: 1h}
disable: [ProcessCrashed, zombies]
checks:
  conntrack: {interval: 10s, threshold: 80.5, failures: 6}
logs:
- name: ipam
  file: /var/log/ipam.log
  lookback: 0s
  rules:
  - reason: PoolEmpty
    pattern: pool épuisé
    condition: AddressPoolEmpty
    clearPattern: refilled
    clearAfter: 10m
    clearOnReboot: false
    count: 3
    within: 20m
- {name: unit, journal: {unit: a.service}, rules: [{reason: A, pattern: a}]}
- {name: fans, kernel: true, rules: [{reason: Fan, pattern: fan}]}
plugins:
- {reason: NTPIsDown, condition: NTPProblem, command: [/plugins/ntp, -n, 010], timeout: 2s}
pods:
  manifests: /srv/pods
  url: http://127.0.0.1:1/pods
  headers: {X-Token: secret}
  api: false
";

fn try_plan(text: impl Into<Text>) -> Result<Plan, String> {
    let mut plan = crate::plan::of_text(text)?;
    (plan.settings.config_hash, plan.settings.config_text) = Default::default();
    Ok(plan)
}

#[track_caller]
fn plan(text: impl Into<Text>) -> Plan {
    try_plan(text).unwrap()
}

#[track_caller]
fn mistakes(text: impl Into<Text>) -> String {
    try_plan(text).map(drop).unwrap_err()
}

fn rule<'a>(plan: &'a Plan, reason: &str) -> Option<&'a Rule> {
    plan.rules.iter().find(|rule| rule.reason == reason)
}

fn with_rule(keys: &str) -> String {
    format!("logs: [{{name: a, file: /a, rules: [{{{keys}}}]}}]")
}
