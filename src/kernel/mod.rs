//! The built-in rules for the kernel log, and the proof that their conditions need.

pub mod kmsg;
mod oom;
mod proof;
mod reader;
mod rules;
pub mod saved_log;
pub mod task_names;
#[cfg(test)]
mod tests;
mod wording;

use self::rules::{Clears, gpu::GPU_XID};
pub use self::{
    proof::{OwnershipCheck, is_over, judge},
    reader::Reader,
};
use crate::model::{
    plan::{Fragment, Log},
    rule::{ConditionSpec, Initial, Rule},
    trigger::{Kind, Trigger},
};

/// The `detector` of every built-in kernel rule.
pub const DETECTOR: &str = "kernel";
/// With the reason, it makes a rule's id.
const ID_PREFIX: &str = "builtin:";

/// The built-in rules, and `log` with their triggers. Any subset of them works.
pub fn fragment(mut log: Log, has_gpu: bool) -> Fragment {
    let mut all = Fragment::default();
    for reason in rules::all() {
        let id = format!("{ID_PREFIX}{}", reason.name);
        let mut rule = Rule::new(&id, DETECTOR, reason.name);
        rule.counting = reason.counting;
        if let Some((condition, clears)) = reason.raises {
            rule.condition = Some(condition.kind.to_string());
            match clears {
                Clears::OnRecheck | Clears::OnReboot => {}
                Clears::After(quiet) => rule.clear_after = Some(quiet),
                Clears::ByHand => rule.clear_on_reboot = false,
            }
            all.add_condition(ConditionSpec::clone(condition));
        }
        if reason.name == GPU_XID && !has_gpu {
            rule.initial = Initial::Absent;
        }
        log.triggers
            .push(Trigger::new(&rule.id, Kind::Builtin(reason.name)));
        all.rules.push(rule);
    }
    all.logs.push(log);
    all
}
