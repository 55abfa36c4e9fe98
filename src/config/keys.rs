//! Every key of the config with its type. The reader refuses all others, and the JSON Schema is made from these.

#[derive(Clone, Copy)]
pub struct Key {
    pub name: &'static str,
    pub kind: Type,
    pub is_required: bool,
}

#[derive(Clone, Copy)]
pub enum Type {
    Text,
    Flag,
    Duration,
    /// From 1 up to this.
    Count(u32),
    /// A number of nodes, a percentage or `unlimited`.
    MaxNodes,
    Choice(&'static [&'static str]),
    List(&'static Type),
    /// With any keys.
    Map(&'static Type),
    Table(&'static [Key]),
    Either(&'static [Type]),
    /// A table of [`REQUIREMENT`], which can hold itself.
    Requirement,
    /// A table for each check, with [`CHECK`] and that check's own keys.
    Checks,
}

use Type::{
    Checks, Choice, Count, Duration, Either, Flag, List, Map, MaxNodes, Requirement, Table, Text,
};

use crate::model::gate::EFFECTS;

const fn key(name: &'static str, kind: Type) -> Key {
    Key {
        name,
        kind,
        is_required: false,
    }
}

const fn required(name: &'static str, kind: Type) -> Key {
    Key {
        name,
        kind,
        is_required: true,
    }
}

pub const MAX_FAILURES: u32 = 1000;
pub const MAX_NODES: u32 = 5000;

pub const ROOT: &[Key] = &[
    key("kernelLog", Table(KERNEL_LOG)),
    key("disable", List(&Text)),
    key("conditionPrefix", Text),
    key("checks", Checks),
    key("logs", List(&Table(LOG))),
    key("plugins", List(&Table(PLUGIN))),
    key("pods", Table(PODS)),
    key("gates", List(&Table(GATE))),
    key("metrics", Table(METRICS)),
    key("pools", List(&Table(POOL))),
    key("promote", List(&Table(PROMOTE))),
    key("silences", List(&Table(SILENCE))),
    key("nodeReadinessRules", Table(READINESS_RULES)),
];
pub const POOL: &[Key] = &[
    required("name", Text),
    required("nodeSelector", Text),
    key("disable", List(&Text)),
    key("checks", Checks),
    key("logs", List(&Table(LOG))),
    key("plugins", List(&Table(PLUGIN))),
    key("pods", Table(POOL_PODS)),
    key("promote", List(&Table(PROMOTE))),
    key("silences", List(&Table(SILENCE))),
];
pub const POOL_PODS: &[Key] = &[key("expected", List(&Text))];
pub const PROMOTE: &[Key] = &[
    required("reason", Text),
    required("count", Count(MAX_FAILURES)),
    required("within", Duration),
    required("condition", Text),
    key("clearAfter", Duration),
    key("includeWorkloads", Flag),
];
pub const SILENCE: &[Key] = &[
    required("reason", Text),
    key("message", Text),
    key("nodeSelector", Text),
    required("until", Text),
    key("comment", Text),
];
pub const READINESS_RULES: &[Key] = &[key("enabled", Flag), key("maxNodes", MaxNodes)];
pub const KERNEL_LOG: &[Key] = &[
    key("path", Text),
    key("journal", Flag),
    key("lookback", Duration),
];
pub const CHECK: &[Key] = &[
    key("interval", Duration),
    key("failures", Count(MAX_FAILURES)),
];
pub const METRICS: &[Key] = &[key("workloadNames", Flag)];
pub const PODS: &[Key] = &[
    key("manifests", Text),
    key("url", Text),
    key("headers", Map(&Text)),
    key("api", Flag),
    key("grace", Duration),
    key("expected", List(&Text)),
];

pub const LOG: &[Key] = &[
    required("name", Text),
    key("kernel", Flag),
    key("file", Text),
    key("journal", Table(JOURNAL)),
    key("lookback", Duration),
    required("rules", List(&Table(RULE))),
];
pub const JOURNAL: &[Key] = &[key("unit", Text), key("identifier", Text)];
pub const RULE: &[Key] = &[
    required("reason", Text),
    required("pattern", Text),
    key("condition", Text),
    key("clearPattern", Text),
    key("clearAfter", Duration),
    key("clearOnReboot", Flag),
    key("count", Count(MAX_FAILURES)),
    key("within", Duration),
    key("examples", Table(EXAMPLES)),
];
pub const EXAMPLES: &[Key] = &[key("match", List(&Text)), key("noMatch", List(&Text))];
pub const PLUGIN: &[Key] = &[
    required("reason", Text),
    key("condition", Text),
    required("command", List(&Text)),
    key("interval", Duration),
    key("timeout", Duration),
    key("failures", Count(MAX_FAILURES)),
];

pub const MODES: &[&str] = &["startup", "continuous"];
pub const TIMEOUT_ACTIONS: &[&str] = &["warn", "open"];
pub const IF_ABSENT: &[&str] = &["met", "unmet"];
pub const GATE: &[Key] = &[
    required("name", Text),
    required("taint", Table(TAINT)),
    key("mode", Choice(MODES)),
    key("nodeSelector", Text),
    required("requires", List(&Requirement)),
    key("stableFor", Duration),
    key("timeout", Table(TIMEOUT)),
    key("dryRun", Flag),
    key("rearmOnReboot", Flag),
    key("maxNodes", MaxNodes),
    key("failingFor", Duration),
    key("cooldown", Duration),
];
pub const TAINT: &[Key] = &[
    required("key", Text),
    key("value", Text),
    key("effect", Choice(EFFECTS)),
];
pub const TIMEOUT: &[Key] = &[
    required("after", Duration),
    key("action", Choice(TIMEOUT_ACTIONS)),
];

/// A requirement may have `nodeSelector`, and has exactly one of the other keys.
pub const REQUIREMENT: &[Key] = &[
    key("nodeSelector", Text),
    key("pod", Table(POD)),
    key("daemonSet", Text),
    key("condition", Table(CONDITION)),
    key("csiDriver", Either(&[Text, Table(CSI_DRIVER)])),
    key("resource", Table(RESOURCE)),
    key("file", Text),
    key("http", Text),
    key("anyOf", List(&Requirement)),
];
pub const POD: &[Key] = &[required("namespace", Text), required("selector", Text)];
pub const CONDITION: &[Key] = &[
    required("type", Text),
    required(
        "status",
        Either(&[Flag, Choice(&["True", "False", "Unknown", "unknown"])]),
    ),
    key("ifAbsent", Choice(IF_ABSENT)),
    key("maxAge", Duration),
];
pub const CSI_DRIVER: &[Key] = &[required("name", Text), key("volumeLimit", Flag)];
pub const RESOURCE: &[Key] = &[required("name", Text), key("min", Text)];

pub fn names(keys: &[Key]) -> Vec<&'static str> {
    keys.iter().map(|key| key.name).collect()
}
