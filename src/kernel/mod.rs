//! The built-in rules for the kernel log, and the proof that their conditions need.

pub mod kmsg;
pub mod mount_table;
mod oom;
mod proof;
mod reader;
mod reasons;
pub mod saved_log;
pub mod task_names;
mod tasks;
#[cfg(test)]
mod tests;
mod wording;

use std::{fs, io};

use self::reasons::{Clears, REASONS};
pub use self::{
    proof::{OwnershipCheck, judge},
    reader::Reader,
};
use crate::{
    host::{Host, mounts},
    model::{
        recheck::Recheck,
        rule::{ConditionSpec, Initial, Rule},
        trigger::{Kind, Trigger},
    },
};

/// The `detector` of every built-in kernel rule.
pub const DETECTOR: &str = "kernel";
/// With the reason, it makes a rule's id.
const ID_PREFIX: &str = "builtin:";

/// The built-in rules. Any subset of them works.
#[derive(Debug, Default)]
pub struct Builtin {
    pub rules: Vec<Rule>,
    pub conditions: Vec<ConditionSpec>,
    pub triggers: Vec<Trigger>,
}

pub fn builtin(has_gpu: bool) -> Builtin {
    let mut all = Builtin::default();
    for reason in REASONS {
        let id = format!("{ID_PREFIX}{}", reason.name);
        let mut rule = Rule::new(&id, DETECTOR, reason.name);
        rule.counting = reason.counting;
        rule.in_mount_table = [reasons::READ_ONLY, reasons::XFS_SHUT_DOWN].contains(&reason.name);
        if let Some((condition, clears)) = reason.raises {
            rule.condition = Some(condition.kind.to_owned());
            match clears {
                Clears::OnRecheck | Clears::OnReboot => {}
                Clears::After(quiet) => rule.clear_after = Some(quiet),
                Clears::ByHand => rule.clear_on_reboot = false,
            }
            let spec = ConditionSpec {
                kind: condition.kind.to_owned(),
                healthy_reason: condition.healthy_reason.to_owned(),
                healthy_message: condition.healthy_message.to_owned(),
            };
            if !all.conditions.contains(&spec) {
                all.conditions.push(spec);
            }
        }
        if reason.name == reasons::GPU_XID && !has_gpu {
            rule.initial = Initial::Absent;
        }
        all.triggers
            .push(Trigger::new(&rule.id, Kind::Builtin(reason.name)));
        all.rules.push(rule);
    }
    all
}

/// Whether the node has an NVIDIA GPU, with or without its driver.
pub fn has_gpu(host: &Host) -> bool {
    let list = |folder| {
        let entries = host.resolve(folder).and_then(fs::read_dir);
        entries.into_iter().flatten().flatten()
    };
    list("/proc/driver/nvidia/gpus").next().is_some()
        || list("/sys/bus/pci/devices").any(|device| {
            let has = |file, start| {
                fs::read_to_string(device.path().join(file)).is_ok_and(|id| id.starts_with(start))
            };
            has("vendor", "0x10de") && has("class", "0x03")
        })
}

/// Whether the problem that asked for this re-check has ended. It reads `/proc` only.
pub fn is_over(host: &Host, recheck: &Recheck) -> io::Result<bool> {
    match recheck {
        Recheck::TaskBlocked { pid, start_time } => {
            let task = tasks::ProcessStat::read(host, *pid)?;
            Ok(!task.is_some_and(|task| task.blocked && task.start_time == *start_time))
        }
        Recheck::Mounted { mount_id, device } => {
            let mut mounted = false;
            mounts::each_mount(host, |mount, _| {
                mounted |= mount.id == *mount_id && mount.number == *device;
            })?;
            Ok(!mounted)
        }
    }
}
