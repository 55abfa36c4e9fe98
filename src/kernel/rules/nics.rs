//! Network adapters, in their drivers' own words. No line says that the node depends on its
//! adapter, so conditions are left to the `network` check.

use super::{Reason, reason};
use crate::{
    kernel::wording::{driver, of, starts},
    model::finding::Attribution,
};

const TRANSMIT_TIMEOUT: &str = "NicTransmitTimeout";
const FIRMWARE_FAULT: &str = "NicFirmwareFault";

#[rustfmt::skip]
pub static REASONS: &[Reason] = &[
    reason(TRANSMIT_TIMEOUT, Attribution::NODE, &[
        starts("NETDEV WATCHDOG: ", r"(?<link>\S+) \(.*\): transmit queue \d+ timed out"),
        of(r"(?:\S+ (?<address>\S+) )?(?<link>[^\s\[]+)", "NETDEV WATCHDOG: CPU: ", r"\d+: transmit queue \d+ timed out"),
        // Intel
        driver("Detected ", "(?:Hardware Unit Hang|Tx Unit Hang|Tx timeout)"),
        driver("tx_timeout", "(?:: VSI| recovery level)"),
        driver("initiating reset due to tx timeout", ""),
        starts("ixgbevf: Detected Tx Unit Hang", ""),
        // Mellanox, Broadcom, virtio, VMware, QLogic, Pensando and Realtek
        driver("TX timeout", ""),
        driver("Tx timeout", ""),
        driver("Tx Timeout", ""),
        driver("tx timeout", ""),
        driver("tx hang", ""),
        driver("transmit time", "(?:d )?out"),
        driver("Transmit time", "(?:d )?out"),
        starts("mlx4_en: ", r"(?<link>[^\s:]+): (?:TX timeout on queue|Tx timeout called)"),
        starts("[qede_tx_timeout:", r"\d+\((?<link>\S+)\)\] ?TX timeout"),
        // Amazon and Google
        driver("Found a Tx that wasn't completed on time", ""),
        driver("TX hasn't completed", ""),
        driver("Lost TX completions are above the threshold", ""),
        driver("The number of lost tx completions is above the threshold", ""),
        driver("Timeout on tx queue", ""),
    ]).joined(&[]),
    reason("NicFailed", Attribution::NODE, &[
        driver("Reset ", "(?:attempt failed|failed! !!! DISABLING|never finished)"),
        driver("Device reset failed", ""),
        driver("PF reset failed", ""),
        driver("Rebuild failed", "(?:, unload and reload driver| due to error)"),
        driver("tx_timeout recovery unsuccessful", ""),
        driver("Firmware ", "(?:reset aborted|recovery mode detected)"),
        driver("Entering recovery mode due to repeated FW resets", ""),
        driver("PCIe link lost", ""),
        driver("Adapter removed", r"\s*$"),
        driver("Network adapter has been stopped because it has over heated", ""),
        driver("The network adapter was stopped because it overheated", ""),
        starts("mlx5_core ", r"(?<address>{pci}\.\d): (?:\w+:\d+:\(pid \d+\): )?health recovery (?:failed|flow aborted)"),
    ]).joined(&[]),
    reason(FIRMWARE_FAULT, Attribution::NODE, &[
        // Mellanox
        starts("mlx5_core ", concat!(
            r"(?<address>{pci}\.\d): (?:\w+:\d+:\(pid \d+\): )?(?:device's health compromised|Health issue observed|synd 0x|Fatal error \d+ detected",
            r"|(?:cmd\[\d+\]: )?[\w ]+\(0x\w+\) (?:Async, )?timeout\. Will cause a leak|starting health recovery flow|handling bad device here)",
        )),
        driver("Internal error detected", ""),
        driver("command 0x", r"\w+ timed out \(go bit not cleared\)"),
        // Amazon, Google and Microsoft
        driver("Keep alive watchdog timeout", ""),
        driver("ENA admin queue is not in running state", ""),
        driver("The ", "(?:ena )?device (?:didn't send (?:a|any) completion|sent a completion but the driver didn't receive)"),
        starts("ena_com: The ena device didn't send a", ""),
        driver("Admin queue is closed", ""),
        driver("Wait for completion (polling) timeout", ""),
        driver("AQ commands timed out", ""),
        driver("HWC: Request timed out", ""),
        driver("Command 0x", r"\w+ timed out: "),
        driver("Failed to send mana message: -110", ""),
        // Broadcom
        driver("Error (timeout: ", r"\d+\) msg "),
        driver("Resp cmpl intr ", "(?:err|abandoning) msg"),
        driver("Abandoning msg ", ""),
        driver("Detected firmware fatal condition", ""),
        driver("Firmware ", "(?:not responding|fatal reset event)"),
        driver("Fatal firmware reset event", ""),
        starts("bnx2x: [", r"\w+:\d+\((?<link>\S+)\)\] ?(?:MC assert|FATAL error|begin crash dump|MFW seems hanged)"),
        // Intel
        driver("Malicious Driver Detection event", ""),
        driver("HMC error interrupt", ""),
        driver("ARQ Critical Error detected", ""),
        driver("ASQ Critical Error detected", ""),
        driver("Hardware Error", r"(?:: -?\d+)?\s*$"),
    ]).joined(&[TRANSMIT_TIMEOUT]),
    reason("NicReset", Attribution::NODE, &[
        driver("Reset adapter", ""),
        driver("Trigger reset is on", ""),
        driver("Resetting the device", ""),
        driver("Device re", "(?:quested reset|set completed successfully)"),
        driver("Performing reset", ""),
        driver("TX driver issue detected, PF reset issued", ""),
        driver("Non-fatal firmware reset event", ""),
    ]).joined(&[TRANSMIT_TIMEOUT, FIRMWARE_FAULT]),
];
