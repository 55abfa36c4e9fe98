//! How a check describes itself: its defaults, reasons and conditions.

use std::time::Duration;

use crate::model::{
    check::NO_KUBELET,
    finding::{Finding, Verdict},
    rule::{ConditionSpec, RuleId},
    time::parse_duration,
};

pub struct Spec {
    pub name: &'static str,
    pub interval: Duration,
    pub failures: u32,
    pub threshold: Option<Threshold>,
    pub reasons: &'static [Reason],
}

/// A figure above 0.
#[derive(Clone, Copy)]
pub struct Threshold {
    pub default: f64,
    pub max: f64,
    pub unit: Unit,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Percent,
    Hours,
    /// Of what it names.
    Count(&'static str),
}

impl Threshold {
    pub const fn percent(default: f64) -> Self {
        Self {
            default,
            max: 100.0,
            unit: Unit::Percent,
        }
    }

    /// Reads a number, which may carry its unit: `80%`, `90m`.
    pub fn parse(&self, text: &str) -> Result<f64, String> {
        let bare = text.parse::<f64>().ok();
        let (value, wanted) = match (self.unit, bare) {
            (Unit::Percent, Some(fraction)) if fraction > 0.0 && fraction <= 1.0 => {
                let percent = (fraction * 1e8).round() / 1e6;
                return Err(format!(
                    "{text} can be read two ways: write {percent}% or {fraction}%"
                ));
            }
            (Unit::Percent, _) => {
                let signed = || text.strip_suffix('%')?.trim_end().parse().ok();
                (bare.or_else(signed), "a percentage such as 80%".to_owned())
            }
            (Unit::Hours, _) => {
                let span = || Some(parse_duration(text)?.as_secs_f64() / 3600.0);
                (bare.or_else(span), "a duration such as 9h".to_owned())
            }
            (Unit::Count(what), _) => (bare, format!("a number of {what}")),
        };
        let sign = match self.unit {
            Unit::Percent => "%",
            Unit::Hours => "h",
            Unit::Count(_) => "",
        };
        value
            .filter(|value| *value > 0.0 && *value <= self.max)
            .ok_or_else(|| format!("must be {wanted}, above 0 and at most {}{sign}", self.max))
    }
}

pub struct Condition {
    pub kind: &'static str,
    pub healthy_reason: &'static str,
    pub healthy_message: &'static str,
}

pub const RESOURCE_EXHAUSTED: Condition = Condition {
    kind: "ResourceExhausted",
    healthy_reason: "ResourcesAreAvailable",
    healthy_message: "no resource of the node is close to its limit",
};

impl From<&Condition> for ConditionSpec {
    fn from(condition: &Condition) -> Self {
        Self {
            kind: condition.kind.to_owned(),
            healthy_reason: condition.healthy_reason.to_owned(),
            healthy_message: condition.healthy_message.to_owned(),
        }
    }
}

/// One rule of a check.
pub struct Reason {
    pub name: &'static str,
    pub condition: Option<&'static Condition>,
}

impl Reason {
    pub fn id(&self) -> RuleId {
        format!("check/{}", self.name).into()
    }

    pub fn finding(&self, verdict: Verdict, message: &str) -> Finding {
        Finding::new(&self.id(), verdict, message)
    }

    pub fn raised_if(&self, failing: bool, message: &str) -> Finding {
        self.finding(
            if failing {
                Verdict::Raised
            } else {
                Verdict::Ok
            },
            message,
        )
    }

    pub fn unknown(&self, cause: &str) -> Finding {
        self.finding(Verdict::Unknown, cause)
    }

    pub fn absent(&self, why: &str) -> Finding {
        self.finding(Verdict::NotApplicable, why)
    }

    pub fn absent_without_kubelet(&self, why: &str) -> Finding {
        let mut finding = self.absent(why);
        NO_KUBELET.clone_into(&mut finding.subject.key);
        finding
    }

    /// Judges how much is taken of something that has a limit.
    pub fn usage(&self, what: &str, used: u64, limit: u64, threshold: f64) -> Finding {
        let percent = percent(used, limit);
        let message =
            format!("{used} of {limit} {what} in use ({percent}%, threshold {threshold}%)");
        self.raised_if(percent >= threshold, &message)
    }
}

/// Rounded down to one decimal, so that the figure in a message is the one that was judged.
pub fn percent(part: u64, whole: u64) -> f64 {
    (part as f64 * 1000.0 / whole.max(1) as f64).floor() / 10.0
}
