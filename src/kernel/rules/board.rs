//! Heat, interrupts and the clock source.

use super::{Reason, reason};
use crate::{
    kernel::wording::{of, starts},
    model::finding::Attribution,
};

const CPU: &str = r"CPU\d+";
const ABOVE_THRESHOLD: &str = "temperature (?:is )?above threshold, cpu clock (?:is )?throttled";

#[rustfmt::skip]
pub static REASONS: &[Reason] = &[
    reason("CpuOverheated", Attribution::NODE, &[
        of(CPU, "Core ", ABOVE_THRESHOLD),
        of(CPU, "Package ", ABOVE_THRESHOLD),
        starts("mce: CPU", r"\d+: (?:Core|Package) temperature (?:is )?above threshold"),
    ]),
    reason("CriticalTemperature", Attribution::NODE, &[
        starts("thermal ", r"(?<device>thermal_zone\d+): (?:\S+: )?critical temperature reached"),
        starts("reboot: HARDWARE PROTECTION ", r"\w+ \(Temperature too high\)"),
    ]).joined(&[]),
    reason("UnknownNmi", Attribution::NODE, &[
        starts("Uhhuh. NMI received for unknown reason ", ""),
        starts("NMI: ", r"(?:PCI system error \(SERR\)|IOCK error \(debug interrupt\?\)) for reason "),
    ]),
    reason("IrqDisabled", Attribution::NODE, &[
        starts("irq ", r"(?<irq>\d+): nobody cared \(try booting").keyed("$irq"),
        starts("Disabling IRQ #", r"(?<irq>\d+)\s*$").keyed("$irq"),
    ]),
    // For other causes than the watchdog, virtual machines say so at each boot.
    reason("ClocksourceUnstable", Attribution::NODE, &[
        starts("clocksource: ", r"(?:timekeeping watchdog on CPU\d+: (?:Marking clocksource|.*, marking unstable)|Marking clocksource \S+ unstable due to)"),
        starts("tsc: Marking TSC unstable due to clocksource watchdog", ""),
        starts("TSC found unstable after boot", ""),
    ]),
];
