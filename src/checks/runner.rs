//! Runs one check, with what all have in common: a deadline, the grace after boot, and timing.

use std::time::Duration;

use super::{
    context::{CheckContext, NoResult},
    spec::{Check, CheckSpec, Reason},
};
use crate::{
    host,
    model::{
        finding::{Finding, Verdict},
        input::{Poll, Timing},
        options::Options,
        time::show_duration,
    },
};

/// For this long after boot, what has not worked yet is Unknown and not a problem.
pub const BOOT_GRACE: Duration = Duration::from_mins(5);
/// For a whole run. Each of its reads has a shorter one.
const DEADLINE: Duration = Duration::from_mins(1);
/// Changes that come together give one run.
const WAKE_DELAY: Duration = Duration::from_millis(100);

pub struct Runner {
    spec: &'static CheckSpec,
    check: Box<dyn Check>,
    /// For the reasons that the config leaves off, whatever becomes of a run.
    absent: Vec<Finding>,
    pub cx: CheckContext,
}

impl Runner {
    pub fn new(spec: &'static CheckSpec, options: &Options, cx: CheckContext) -> Self {
        let off = spec.reasons.iter().filter(|it| !it.applies(options));
        let absent = off.filter_map(|it| Some(it.absent(&format!("`{}` is not set", it.needs?))));
        Self {
            spec,
            absent: absent.collect(),
            check: (spec.build)(options),
            cx,
        }
    }

    pub async fn run(&mut self) -> Poll {
        let began = host::uptime();
        let late = |_| {
            Err(NoResult::CannotCheck(format!(
                "no result within {}",
                show_duration(DEADLINE)
            )))
        };
        let result = (tokio::time::timeout(DEADLINE, self.check.run(&mut self.cx)).await)
            .unwrap_or_else(late);
        let lacks_kubelet = matches!(result, Err(NoResult::NoKubelet(_)));
        let reasons = self.spec.reasons.iter();
        let mut findings = result
            .unwrap_or_else(|why| reasons.map(|reason| reason.without_result(&why)).collect());
        for finding in &mut findings {
            if let Some(absent) = self.absent.iter().find(|it| it.rule == finding.rule) {
                finding.clone_from(absent);
            }
            self.allow_for_boot(finding);
        }
        // A rule's ID is the mark that it has passed.
        for finding in (findings.iter()).filter(|it| it.verdict == Verdict::Ok && !it.keeps_problem)
        {
            self.cx.note_seen(&finding.rule);
        }
        Poll {
            findings,
            took: host::uptime().saturating_sub(began),
            lacks_kubelet,
            marks: std::mem::take(&mut self.cx.changed_marks),
            timing: std::mem::take(&mut self.cx.timing),
        }
    }

    /// Ends when the check asks to run early.
    pub async fn woken(&mut self) {
        self.check.woken(&mut self.cx).await;
        tokio::time::sleep(WAKE_DELAY).await;
        self.cx.timing = Timing::Early;
    }

    fn allow_for_boot(&self, finding: &mut Finding) {
        let has_grace = |reason: &Reason| reason.has_boot_grace && reason.id() == finding.rule;
        if finding.verdict == Verdict::Raised
            && self.spec.reasons.iter().any(has_grace)
            && !self.cx.has_seen(&finding.rule)
            && let Some(uptime) = self.cx.uptime().filter(|up| *up < BOOT_GRACE)
        {
            let uptime = show_duration(uptime);
            finding.verdict = Verdict::Unknown;
            finding.message = format!("the node booted only {uptime} ago: {}", finding.message);
        }
    }
}
