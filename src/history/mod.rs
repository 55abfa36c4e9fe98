//! The record of incidents, and the two events that look back: why the node rebooted, and why it was NotReady.
//!
//! `recorder`, `reboot` and `not_ready` only decide. `store` and `index` do the I/O.

mod format;
mod index;
mod not_ready;
pub mod pods;
pub mod reboot;
mod recorder;
mod store;
#[cfg(test)]
mod tests;
mod vitals;

use jiff::Timestamp;

pub use self::{
    format::{Entry, Line},
    index::{Filter, Recalled},
    not_ready::{Failing, Readiness, SeenReady},
    recorder::{Recorder, Sighting},
    store::{Store, Writer},
    vitals::VitalsLog,
};
use crate::model::{
    plan::Fragment,
    rule::{Initial, Rule},
};

pub const DETECTOR: &str = "history";
pub const NODE_REBOOTED: &str = "NodeRebooted";
pub const NODE_WAS_NOT_READY: &str = "NodeWasNotReady";
const KERNEL_PANICKED: &str = "KernelPanicked";
const UNCLEAN_REBOOT: &str = "UncleanReboot";
pub const REBOOT_REASONS: [&str; 3] = [NODE_REBOOTED, KERNEL_PANICKED, UNCLEAN_REBOOT];

/// An incident that was over before it could be told.
#[derive(Debug, PartialEq, Eq)]
pub struct Account {
    pub reason: &'static str,
    pub message: String,
    /// With the node and the boot, it names the event, so that telling it twice gives one.
    pub name: String,
    pub span: (Timestamp, Timestamp),
    pub evidence: Vec<String>,
}

pub fn rule_id(reason: &str) -> String {
    format!("{DETECTOR}/{reason}")
}

pub fn fragment() -> Fragment {
    let rule = |reason| Rule {
        initial: Initial::Absent,
        ..Rule::new(&rule_id(reason), DETECTOR, reason)
    };
    let reasons = REBOOT_REASONS.into_iter().chain([NODE_WAS_NOT_READY]);
    Fragment {
        rules: reasons.map(rule).collect(),
        ..Fragment::default()
    }
}
