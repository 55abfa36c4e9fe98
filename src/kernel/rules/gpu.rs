//! GPUs and other accelerators. An Xid's class follows the immediate action in NVIDIA's catalogue.

use super::{Clears, Reason, reason};
use crate::{
    kernel::wording::{
        Role::{Recovery, RecoveryFrom},
        Wording, after, starts,
    },
    model::{builtin_conditions::GPU_PROBLEM, finding::Attribution},
};

/// The Xids that a reset cures, and the driver's own call for one. A state file can hold 63 and 109.
const CURED_BY_RESET: &str =
    "46|48|62|63|64|74|95|109|110|119|120|136|140|143|144|145|146|147|148|149|150|154|155|156|158";
const MEMORY_ERROR: &str = "GpuMemoryError";

macro_rules! xid {
    ($codes:literal $(, $rest:literal)*) => {
        starts("NVRM: Xid (", concat!(r"{gpu}\): (?<code>", $codes, r")\b(?:, *{client})?" $(, $rest)*)).keyed("$device $code")
    };
}

/// Some releases of amdgpu repeat its name, and some number their reports of errors.
macro_rules! amdgpu {
    ($($rest:literal),*) => {
        starts("amdgpu ", concat!(r"(?<address>{pci}\.\d): (?:amdgpu: |\[drm\] |\{\d+\} ?)*(?:", $($rest,)* ")"))
    };
}

/// Each process gets an event of its own, since that names its pod.
const fn of_program(wording: Wording) -> Wording {
    wording
        .from(Attribution::WORKLOAD)
        .keyed("$device $code $pid")
}

/// Its key is not that of the code's fatal form, which is another incident.
const fn not_fatal(wording: Wording) -> Wording {
    wording
        .from(Attribution::NODE_EVENT)
        .keyed("$device $code event")
}

#[rustfmt::skip]
pub static REASONS: &[Reason] = &[
    // A process's name comes between the code and the text, so each text asks for more than 15 bytes.
    reason("GpuXid", Attribution::NODE, &[
        xid!("46|48|54|62|64|74|79|95|110|119|120|136|140|142|143|151|155|156|158"),
        // The labels vary, so only the number after "to" counts: none, reset, reboot, or drain and reset.
        xid!("154", r"GPU recovery action changed from \w+ (?:\([^)]*\) )?to 0x0+\b").keyed("$device").is(RecoveryFrom(CURED_BY_RESET)),
        xid!("154", r"GPU recovery action changed from \w+ (?:\([^)]*\) )?to 0x0*[124]\b"),
        // The two fatal link errors that need no reset have 38 or 40 in bits 25 to 20 of their first word.
        not_fatal(xid!("149", r"[\w/]+ +Fatal +XC\d+ *i\d+ *Link *-?\d+ *\(0x[[:xdigit:]][26aeAE][68][[:xdigit:]]{5}\b")),
        xid!("14[4-9]|150", r"[\w/]+ +Fatal +XC\d+ *i\d+ *Link *-?\d"),
        // 43 and 45 tell of a process that has lost its channel, and programs cause 109.
        of_program(xid!("8|11|13|25|31|32|39|4[0135]|6[089]|7[0-25-7]|8[02-689]|9[46-9]|10[0-59]|12[6-9]|13[0-59]")),
        not_fatal(xid!(r"\d+")),
        starts("NVRM: GPU ", r"(?:at )?(?:PCI:)?(?<device>{pci})(?:\.\d)?:? (?:GPU )?has fallen off the bus").keyed("$device 79"),
        // One record of three lines. Saved logs split it, and only its last line tells the fault.
        starts("NVRM: The NVIDIA GPU ", r"(?<device>{pci})\.\d.* fallen off the bus")
            .says("GPU $device has fallen off the bus", "").keyed("$device 79"),
        after(r"\s*", "NVRM: fallen off the bus and is not responding", "").says("A GPU has fallen off the bus", ""),
    ]).raises(&GPU_PROBLEM, Clears::OnReboot),
    // Its `Severity` and `Data` lines add nothing.
    reason("GpuSXid", Attribution::NODE, &[
        starts("nvidia-nvswitch", r"\d*: SXid \({gpu}\): (?<code>\d+), +Fatal\b").keyed("$device $code"),
        not_fatal(starts("nvidia-nvswitch", r"\d*: SXid \({gpu}\): (?<code>\d+), +Non-[fF]atal\b")),
    ]).raises(&GPU_PROBLEM, Clears::OnReboot),
    // Each open of the GPU tries again, so one failure proves nothing.
    reason("GpuInitFailed", Attribution::NODE, &[
        starts("NVRM: ", r"(?:GPU (?<device>{pci})\.\d: )?RmInitAdapter failed!"),
        starts("NVRM: GPU ", r"(?<device>{pci})\.\d: rm_init_adapter failed"),
        amdgpu!("Fatal error during GPU init"),
    ]),
    reason("GpuLinkDegraded", Attribution::NODE, &[
        starts("NVRM: ", r"(?:GPU\d+ )?knvlink\w+: (?:Failed to update Rx Detect Link mask|Getting peer\d+(?:'s)? postRxDetLinkMask failed)"),
    ]),
    reason("GpuResetFailed", Attribution::NODE, &[
        amdgpu!(r"GPU reset\(\d+\) failed|GPU reset end with ret = -|GPU Recovery Failed|device lost from bus"),
        // At -11, which is EAGAIN, the driver tries again.
        amdgpu!(r"ASIC reset failed with error, -(?:\d|[2-9]\d|1[02-9]|\d{3}) for drm dev"),
        amdgpu!(r"GPU reset\(\d+\) succeeded").is(Recovery),
        starts("habanalabs ", r"(?<device>hl\d+|{pci}\.\d): (?:\S+ )?Failed to reset! Device is NOT usable"),
    ]).raises(&GPU_PROBLEM, Clears::OnReboot),
    // The driver retires the page, and resets the GPU if it must.
    reason(MEMORY_ERROR, Attribution::NODE, &[
        amdgpu!(
            r"[uU]ncorrectable hardware error\(|(?:socket: \d+, die: \d+,? )?0*[1-9]\d* (?:new )?(?:uncorrectable|deferred) hardware errors detected in \S+ block",
            r"|Saved bad pages.* reaches threshold|RAS records:\d+ exceed threshold|poison is consumed by "
        ),
    ]).joined(&[]),
    // A program's endless loop causes one too.
    reason("GpuReset", Attribution::UNVERIFIED, &[
        amdgpu!(r"GPU (?:reset|pre asic reset) (?:begin|succeeded, trying|failed)|ASIC reset failed|ring \S+ timeout, signaled"),
        starts("habanalabs ", r"(?<address>hl\d+|{pci}\.\d): Device heartbeat failed"),
    ]).joined(&[MEMORY_ERROR]),
    // The pod that holds the device prints this line, so nothing in it picks the subject.
    reason("NeuronHardwareError", Attribution::NODE_EVENT, &[starts("NEURON_HW_ERR=", "[A-Z_]{2,}")]),
];
