//! Machine checks and memory errors, as the CPU, EDAC and the firmware report them.

use super::{Clears, Reason, reason};
use crate::{
    kernel::wording::{
        Role::{BootRecord, Deferred, MachineCheck, Section, UnlessDeferred},
        Wording, after, starts,
    },
    model::{builtin_conditions::HARDWARE_PROBLEM, finding::Attribution},
};

const CPER_NUMBER: &str = r"(?:\{\d+\})?";
const CPER_SEVERITY: &str = "[Hardware Error]: event severity: ";
const MCE_BANK: &str = "mce: [Hardware Error]: CPU ";

/// For an error that has lost no data, as far as its line tells.
const fn unread(wording: Wording) -> Wording {
    wording.from(Attribution::NODE_EVENT).keyed("unread")
}

#[rustfmt::skip]
pub static REASONS: &[Reason] = &[
    // A bank's status begins with the bits valid, overflow, uncorrected and enabled. Firmware
    // leaves errors that were never enabled in the banks of healthy machines.
    reason("MachineCheckUncorrected", Attribution::NODE, &[
        starts(MCE_BANK, r"\d+: Machine Check(?: Exception)?: \w+ Bank \d+: [bf]"),
        unread(starts(MCE_BANK, r"\d+: Machine Check(?: Exception)?: \w+ Bank \d+: [ae]")),
        starts("mce: Uncorrected hardware memory error in user-access", ""),
        // Firmware gives the address 0 where it knows none.
        unread(starts("Memory failure: ", concat!(
            r"(?:(?:0x)?0+: |0x\w+: (?:recovery action for (?:free |clean |get hwpoison|already |unknown page|non.struct)",
            r"|unhandlable page|memory outside kernel control|already hardware poisoned))",
        ))),
        starts("Memory failure: ", r"0x\w+: (?:recovery action for |Sending SIGBUS to |Killing |forcibly killing )"),
        starts("[Hardware Error]: ", "(?:Uncorrected, software|System Fatal error)"),
        unread(starts("[Hardware Error]: Deferred error", "")).is(Deferred),
        starts("EDAC ", r"MC\d+: \d+ UE (?:\w[\w .,-]* )?on \S.*page:0x").is(UnlessDeferred),
        // On arm64, a process that maps a device can cause one.
        unread(starts("SError Interrupt on CPU", r"\d+, code 0x")),
    ]).raises(&HARDWARE_PROBLEM, Clears::ByHand).details_machine_check().joined(&[]),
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
    // A record of the last boot has no number.
    reason("CperHardwareErrorFatal", Attribution::NODE, &[
        after(r"\{\d+\}", CPER_SEVERITY, "fatal"),
        starts(CPER_SEVERITY, "fatal").is(BootRecord),
        starts("[Hardware Error]: ", " *section[_ ]type: (?:Firmware Error Record Reference|unknown)").is(Section { names_part: false }),
        starts("[Hardware Error]: ", " *section_type: ").is(Section { names_part: true }),
    ]).raises(&HARDWARE_PROBLEM, Clears::ByHand).details_machine_check(),
];
