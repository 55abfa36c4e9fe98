//! Every built-in reason with the kernel's wordings of it, from Linux 4.19 on.

mod board;
mod disks;
mod filesystems;
mod gpu;
mod machine_checks;
pub mod memory;
mod network;
mod nics;
mod pcie;
mod remote_storage;
pub mod tasks;
mod volumes;

use std::time::Duration;

use super::wording::Wording;
use crate::model::{
    finding::Attribution,
    rule::{ConditionSpec, Counting},
};

/// The first wording that matches a line decides it.
pub fn all() -> impl Iterator<Item = &'static Reason> {
    [
        tasks::REASONS,
        memory::REASONS,
        disks::REASONS,
        volumes::REASONS,
        filesystems::REASONS,
        remote_storage::REASONS,
        network::REASONS,
        nics::REASONS,
        machine_checks::REASONS,
        pcie::REASONS,
        board::REASONS,
        gpu::REASONS,
    ]
    .into_iter()
    .flatten()
}

pub struct Reason {
    pub name: &'static str,
    pub attribution: Attribution,
    pub raises: Option<(&'static ConditionSpec, Clears)>,
    pub counting: Counting,
    /// Whether its lines say what a machine check was.
    pub details_machine_check: bool,
    /// Whether a line is left out when its device has just had an incident of this reason under
    /// another key, or of a reason in `follows`.
    pub is_joined: bool,
    pub follows: &'static [&'static str],
    pub wordings: &'static [Wording],
}

/// A condition's way back. The `nodevigil.io/clear` annotation works for all.
#[derive(Clone, Copy)]
pub enum Clears {
    /// When the task or the mount that proved it has gone.
    OnRecheck,
    After(Duration),
    OnReboot,
    ByHand,
}

const fn reason(
    name: &'static str,
    attribution: Attribution,
    wordings: &'static [Wording],
) -> Reason {
    Reason {
        name,
        attribution,
        raises: None,
        counting: Counting::PerIncident,
        details_machine_check: false,
        is_joined: false,
        follows: &[],
        wordings,
    }
}

impl Reason {
    const fn raises(mut self, condition: &'static ConditionSpec, clears: Clears) -> Self {
        self.raises = Some((condition, clears));
        self
    }

    const fn joined(mut self, follows: &'static [&'static str]) -> Self {
        (self.is_joined, self.follows) = (true, follows);
        self
    }

    const fn counts_each(mut self) -> Self {
        self.counting = Counting::EachMatch;
        self
    }

    const fn details_machine_check(mut self) -> Self {
        self.details_machine_check = true;
        self
    }
}
