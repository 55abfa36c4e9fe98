//! Machine checks, memory errors, and errors of the firmware and of PCIe.

use super::{Clears, Reason, reason};
use crate::{
    kernel::wording::{Role::MachineCheck, after, starts},
    model::{
        builtin_conditions::HARDWARE_PROBLEM,
        finding::{Attribution, Needs, Origin},
    },
};

const PCI_DEVICE: &str = r"[\w.-]+ (?<device>{pci}\.\d): +(?:AER: +)?";
const PCIE_ERROR: &str = "PCIe Bus Error: severity=";
const CPER_NUMBER: &str = r"(?:\{\d+\})?";
const CPER_SEVERITY: &str = "[Hardware Error]: event severity: ";
const MCE_BANK: &str = "mce: [Hardware Error]: CPU ";
/// The node's own hardware, with a fault that it outlives.
const NOT_FATAL: Attribution = Attribution::new(Origin::Node, Needs::EventOnly);

#[rustfmt::skip]
pub static REASONS: &[Reason] = &[
    // A bank's status begins with the bits valid, overflow, uncorrected and enabled. Firmware
    // leaves errors that were never enabled in the banks of healthy machines.
    reason("MachineCheckUncorrected", Attribution::NODE, &[
        starts(MCE_BANK, r"\d+: Machine Check(?: Exception)?: \w+ Bank \d+: [bf]"),
        starts(MCE_BANK, r"\d+: Machine Check(?: Exception)?: \w+ Bank \d+: [ae]").from(NOT_FATAL),
        starts("mce: Uncorrected hardware memory error in user-access", ""),
        starts("Memory failure: ", r"0x\w+: recovery action for "),
        starts("[Hardware Error]: ", "(?:Uncorrected, software|System Fatal error)"),
        starts("EDAC ", r"MC\d+: \d+ UE (?:\w[\w .,-]* )?on \S.*page:0x"),
    ]).raises(&HARDWARE_PROBLEM, Clears::ByHand).details_machine_check(),
    reason("MachineCheckCorrected", Attribution::NODE, &[
        starts("mce: [Hardware Error]: Machine check events logged", "").is(MachineCheck),
        starts(MCE_BANK, r"\d+: Machine Check(?: Exception)?: \w+ Bank \d+: [89cd]"),
        starts("[Hardware Error]: Corrected error", ""),
    ]).details_machine_check(),
    reason("MemoryReadError", Attribution::NODE, &[
        starts("EDAC ", r"(?<controller>MC\d+): \d+ CE (?:\w[^:=]* )?on ").keyed("$controller"),
    ]).details_machine_check(),
    reason("CperHardwareErrorCorrected", Attribution::NODE, &[after(CPER_NUMBER, CPER_SEVERITY, "corrected")]).details_machine_check(),
    reason("CperHardwareErrorRecoverable", Attribution::NODE, &[after(CPER_NUMBER, CPER_SEVERITY, "recoverable")]).details_machine_check(),
    reason("CperHardwareErrorFatal", Attribution::NODE, &[after(CPER_NUMBER, CPER_SEVERITY, "fatal")])
        .raises(&HARDWARE_PROBLEM, Clears::ByHand).details_machine_check(),
    reason("PcieErrorCorrected", Attribution::NODE, &[after(PCI_DEVICE, PCIE_ERROR, "Correct")]),
    reason("PcieErrorUncorrected", Attribution::NODE, &[
        after(PCI_DEVICE, PCIE_ERROR, r"Uncorrect\w+ \(Fatal\)").keyed("$device fatal"),
        after(PCI_DEVICE, PCIE_ERROR, "Uncorrect").from(NOT_FATAL),
    ]).raises(&HARDWARE_PROBLEM, Clears::ByHand),
];
