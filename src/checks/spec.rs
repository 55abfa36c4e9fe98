//! What a check is: its trait, and the defaults, keys and reasons that describe it.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::context::{CheckContext, NoResult};
use crate::model::{
    finding::{Attribution, Finding, Verdict},
    options::{OptionKey, Options},
    plan::{Fragment, Probe, Task},
    rule::{CHECK_ID, ConditionSpec, Initial, Rule, RuleId},
};

/// A problem ends only below this share of its threshold, so that a figure near it does not flap.
pub const CLEARS_BELOW: f64 = 0.95;

/// For each reason that they name, the findings are the whole truth. An error stands for all.
pub type CheckResult = Result<Vec<Finding>, NoResult>;

pub trait Check: Send {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult>;

    /// Ends when the check should run before its interval is over. It is dropped at each run.
    fn woken<'a>(&'a mut self, _cx: &'a mut CheckContext) -> BoxFuture<'a, ()> {
        Box::pin(std::future::pending())
    }
}

pub struct CheckSpec {
    pub name: &'static str,
    pub interval: Duration,
    /// A shorter interval in the config counts as this one.
    pub min_interval: Duration,
    pub failures: u32,
    pub reasons: &'static [Reason],
    /// Beside `interval` and `failures`, which every check has.
    pub keys: &'static [OptionKey],
    pub build: fn(&Options) -> Box<dyn Check>,
}

impl CheckSpec {
    /// Its rules, conditions and probe. What is left out has the check's default.
    pub fn fragment(
        &self,
        interval: Option<Duration>,
        failures: Option<u32>,
        options: Options,
    ) -> Fragment {
        let mut fragment = Fragment::default();
        let switches = || self.keys.iter().filter(|key| key.turns_on);
        if switches().count() > 0 && switches().all(|key| !options.0.contains_key(key.name)) {
            return fragment;
        }
        let is_tuned = interval.is_some() || failures.is_some();
        for reason in self.reasons {
            let (failures, warns_early) = match reason.delay {
                Delay::None => (1, false),
                Delay::ConditionAfter(runs) if !is_tuned => (runs, true),
                _ => (failures.unwrap_or(self.failures), false),
            };
            fragment.rules.push(Rule {
                condition: reason.condition.map(|condition| condition.kind.to_string()),
                failures,
                warns_early,
                is_pods_doing: reason.condition.is_none()
                    && reason.attribution.may_always_be_a_pods_doing(),
                initial: if reason.applies(&options) {
                    Initial::Pending
                } else {
                    Initial::Absent
                },
                ..Rule::new(&reason.id(), self.name, reason.name)
            });
            if let Some(condition) = reason.condition {
                fragment.add_condition(condition.clone());
            }
        }
        fragment.probes.push(Probe {
            name: self.name.into(),
            interval: interval.unwrap_or(self.interval).max(self.min_interval),
            task: Task::Check {
                name: self.name,
                options,
            },
        });
        fragment
    }
}

/// One rule of a check.
pub struct Reason {
    pub name: &'static str,
    pub condition: Option<&'static ConditionSpec>,
    pub attribution: Attribution,
    delay: Delay,
    /// Whether a failure is only Unknown in the first minutes after boot, until it has passed once.
    pub has_boot_grace: bool,
    /// The key without which it is absent.
    pub needs: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub enum Delay {
    /// The check's `failures`.
    Failures,
    /// For what only one run can see.
    None,
    /// An event at once, and the condition after this many runs. With `interval` or `failures` in
    /// the config, it is as [`Self::Failures`].
    ConditionAfter(u32),
}

impl Reason {
    pub const fn new(name: &'static str, attribution: Attribution) -> Self {
        Self {
            name,
            condition: None,
            attribution,
            delay: Delay::Failures,
            has_boot_grace: true,
            needs: None,
        }
    }

    pub const fn raises(mut self, condition: &'static ConditionSpec) -> Self {
        self.condition = Some(condition);
        self
    }

    pub const fn delay(mut self, delay: Delay) -> Self {
        self.delay = delay;
        self
    }

    /// For a fault that no start-up explains.
    pub const fn without_boot_grace(mut self) -> Self {
        self.has_boot_grace = false;
        self
    }

    pub const fn only_with(mut self, key: &'static str) -> Self {
        self.needs = Some(key);
        self
    }

    pub fn applies(&self, options: &Options) -> bool {
        self.needs.is_none_or(|key| options.0.contains_key(key))
    }

    pub fn id(&self) -> RuleId {
        format!("{CHECK_ID}{}", self.name).into()
    }

    pub fn finding(&self, verdict: Verdict, message: &str) -> Finding {
        Finding::new(&self.id(), verdict, self.attribution, message)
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

    /// Too little to raise a problem, and too much to end one.
    pub fn undecided(&self, message: &str) -> Finding {
        Finding {
            keeps_problem: true,
            ..self.finding(Verdict::Ok, message)
        }
    }

    pub fn judge(&self, value: f64, threshold: f64, message: &str) -> Finding {
        if value < threshold && value >= threshold * CLEARS_BELOW {
            self.undecided(message)
        } else {
            self.raised_if(value >= threshold, message)
        }
    }

    /// The subjects' findings, or for lack of any, that all is well.
    pub fn or_ok(
        &self,
        findings: impl IntoIterator<Item = Finding>,
        all_is_well: &str,
    ) -> Vec<Finding> {
        let mut findings = Vec::from_iter(findings);
        if findings.is_empty() {
            findings.push(self.finding(Verdict::Ok, all_is_well));
        }
        findings
    }

    pub fn unknown(&self, cause: &str) -> Finding {
        self.finding(Verdict::Unknown, cause)
    }

    pub fn absent(&self, why: &str) -> Finding {
        self.finding(Verdict::NotApplicable, why)
    }

    pub fn without_result(&self, why: &NoResult) -> Finding {
        match why {
            NoResult::CannotCheck(cause) => self.unknown(cause),
            NoResult::NotApplicable(why) | NoResult::NoKubelet(why) => self.absent(why),
        }
    }

    /// Judges how much is taken of something that has a limit.
    pub fn usage(&self, what: &str, used: u64, limit: u64, threshold: f64) -> Finding {
        let percent = percent(used, limit);
        let message =
            format!("{used} of {limit} {what} in use ({percent}%, threshold {threshold}%)");
        self.judge(percent, threshold, &message)
    }
}

/// Rounded down to one decimal, so that the figure in a message is the one that was judged.
pub fn percent(part: u64, whole: u64) -> f64 {
    (part as f64 * 1000.0 / whole.max(1) as f64).floor() / 10.0
}
