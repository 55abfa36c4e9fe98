//! The built-in rules for the kernel log, and the proof that their conditions need.

pub mod kmsg;
mod oom;
mod pcie;
mod prefilter;
mod proof;
mod reader;
mod related;
mod rules;
pub mod saved_log;
pub mod task_names;
#[cfg(test)]
mod tests;
mod wording;

use self::rules::Clears;
pub use self::{
    proof::{OwnershipCheck, is_over, judge},
    reader::Reader,
    rules::memory::OOM_KILLING,
};
use crate::model::{
    builtin_conditions::GPU_PROBLEM,
    finding::Attribution,
    plan::{Fragment, Log},
    rule::{ConditionSpec, Initial, KERNEL_ID, Rule},
    trigger::{Kind, Trigger},
};

/// The `detector` of every built-in kernel rule.
pub const DETECTOR: &str = "kernel";

/// The built-in rules, and `log` with their triggers. Any subset of them works.
pub fn fragment(mut log: Log, has_gpu: bool) -> Fragment {
    let mut all = Fragment::default();
    for reason in rules::all() {
        let id = format!("{KERNEL_ID}{}", reason.name);
        let mut rule = Rule::new(&id, DETECTOR, reason.name);
        rule.counting = reason.counting;
        let of_wordings = reason.wordings.iter().filter_map(|it| it.attribution);
        rule.is_pods_doing =
            (of_wordings.chain([reason.attribution])).all(Attribution::may_always_be_a_pods_doing);
        if let Some((condition, clears)) = reason.raises {
            rule.condition = Some(condition.kind.to_string());
            match clears {
                Clears::OnRecheck | Clears::OnReboot => {}
                Clears::After(quiet) => rule.clear_after = Some(quiet),
                Clears::ByHand => rule.clear_on_reboot = false,
            }
            if *condition == GPU_PROBLEM && !has_gpu {
                rule.initial = Initial::Absent;
            }
            all.add_condition(ConditionSpec::clone(condition));
        }
        log.triggers
            .push(Trigger::new(&rule.id, Kind::Builtin(reason.name)));
        all.rules.push(rule);
    }
    all.logs.push(log);
    all
}
