//! The report of `nvidia-smi -q -x`, in schemas 11 to 13.

use quick_xml::{Reader, events::Event};

use super::{LINK_DEGRADED, MEMORY_FAILED, NEEDS_RESET, THROTTLED};
use crate::{
    checks::spec::Reason,
    model::{
        finding::{Finding, Verdict},
        text::one_line_of,
    },
};

pub struct Gpu {
    address: String,
    faults: Vec<(Fault, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fault {
    NeedsReset,
    NeedsReplacing,
    /// The driver contains these, and says so when it cannot.
    UncorrectedErrors,
    Throttled,
    Fabric,
}

/// What an element below `gpu` says. Any may hold `N/A`, or a note that it is deprecated.
fn fault(path: &[&str], value: &str) -> Option<(Fault, String)> {
    let is_yes = value.eq_ignore_ascii_case("yes");
    let (fault, words) = match path {
        ["gpu_recovery_action"] if value.contains("Reset") || value.contains("Reboot") => {
            return Some((
                Fault::NeedsReset,
                format!("the driver's recovery action is {}", one_line_of(value, 40)),
            ));
        }
        ["gpu_reset_status", "reset_required"] if is_yes => {
            (Fault::NeedsReset, "the driver requires a reset")
        }
        ["gpu_reset_status", "drain_and_reset_recommended"] if is_yes => (
            Fault::NeedsReset,
            "the driver recommends a drain and a reset",
        ),
        ["remapped_rows", "remapped_row_pending"] if is_yes => {
            (Fault::NeedsReset, "a row remapping is pending")
        }
        ["retired_pages", "pending_retirement" | "pending_blacklist"] if is_yes => {
            (Fault::NeedsReset, "a page retirement is pending")
        }
        [
            "ecc_errors",
            "channel_repair_pending" | "tpc_repair_pending",
        ] if is_yes => (Fault::NeedsReset, "a repair is pending"),
        ["remapped_rows", "remapped_row_failure"] if is_yes => {
            (Fault::NeedsReplacing, "a row remapping has failed")
        }
        ["ecc_errors", "aggregate", "sram_threshold_exceeded"] if is_yes => {
            (Fault::NeedsReplacing, "its SRAM has had too many errors")
        }
        ["ecc_errors", "unrepairable_memory"] if is_yes => {
            (Fault::NeedsReplacing, "its memory cannot be repaired")
        }
        // The `aggregate` counts are those of its whole life.
        ["ecc_errors", "volatile", name]
            if name.contains("_uncorrectable")
                && value.parse().is_ok_and(|count: u64| count > 0) =>
        {
            return Some((
                Fault::UncorrectedErrors,
                format!("{} is {value}", one_line_of(name, 40)),
            ));
        }
        ["clocks_event_reasons" | "clocks_throttle_reasons", name] if value == "Active" => {
            match name.split_once("_reason_")?.1 {
                "hw_slowdown" => (Fault::Throttled, "the hardware has cut its clocks"),
                "hw_thermal_slowdown" => (Fault::Throttled, "it is too hot"),
                "hw_power_brake_slowdown" => (Fault::Throttled, "the power brake is on"),
                _ => return None,
            }
        }
        ["fabric", "health", "summary"] if ["Unhealthy", "Limited Capacity"].contains(&value) => {
            return Some((
                Fault::Fabric,
                format!("its NVLink fabric is reported as {value}"),
            ));
        }
        _ => return None,
    };
    Some((fault, words.to_owned()))
}

pub fn parse(xml: &[u8]) -> Result<Vec<Gpu>, String> {
    const MAX_DEPTH: usize = 32;
    let xml = String::from_utf8_lossy(xml);
    let mut reader = Reader::from_str(&xml);
    let (mut path, mut gpus) = (Vec::<String>::new(), Vec::<Gpu>::new());
    loop {
        match reader.read_event().map_err(|error| error.to_string())? {
            Event::Start(_) if path.len() == MAX_DEPTH => {
                return Err("it is nested too deeply".into());
            }
            Event::Start(tag) => {
                path.push(tag.name().as_ref().to_owned());
                if path == ["nvidia_smi_log", "gpu"] {
                    let id = tag
                        .try_get_attribute("id")
                        .ok()
                        .flatten()
                        .ok_or("a GPU has no id")?;
                    gpus.push(Gpu {
                        address: address(&id.value),
                        faults: Vec::new(),
                    });
                }
            }
            Event::Text(text) if path.len() > 2 && path[1] == "gpu" && !text.trim().is_empty() => {
                let below: Vec<_> = path[2..].iter().map(String::as_str).collect();
                let fault = fault(&below, text.trim());
                if let Some(gpu) = gpus.last_mut() {
                    gpu.faults
                        .extend(fault.filter(|it| !gpu.faults.contains(it)));
                }
            }
            Event::End(_) if path.len() > 1 => drop(path.pop()),
            Event::End(_) if !gpus.is_empty() => return Ok(gpus),
            Event::Eof if !path.is_empty() => return Err("it is cut short".into()),
            Event::End(_) | Event::Eof => return Err("it lists no GPU".into()),
            _ => {}
        }
    }
}

/// As the kernel writes it. The report has eight digits for the domain, and capitals.
fn address(id: &str) -> String {
    let id = one_line_of(id, 40).to_lowercase();
    let short = id
        .strip_prefix("0000")
        .filter(|rest| rest.find(':') == Some(4));
    short.unwrap_or(&id).to_owned()
}

pub fn judge(gpus: &[Gpu]) -> Vec<Finding> {
    let find = |reason: &Reason, fault: Fault, what: &str| -> Vec<_> {
        let of_gpu = |gpu: &Gpu| {
            let causes = gpu.faults.iter().filter(|it| it.0 == fault);
            let causes = causes
                .map(|it| it.1.as_str())
                .collect::<Vec<_>>()
                .join(", ");
            let finding = reason.finding(
                Verdict::Raised,
                &format!("GPU {} {what}: {causes}", gpu.address),
            );
            (!causes.is_empty()).then(|| finding.about_device(&gpu.address))
        };
        gpus.iter().filter_map(of_gpu).collect()
    };
    let keyed = |findings: Vec<Finding>, suffix| {
        findings.into_iter().map(move |it| {
            let key = format!("{} {suffix}", it.subject.key);
            it.event_only().about(key)
        })
    };
    let mut memory = find(&MEMORY_FAILED, Fault::NeedsReplacing, "needs replacing");
    let mut errors = find(
        &MEMORY_FAILED,
        Fault::UncorrectedErrors,
        "has had uncorrected memory errors",
    );
    errors.retain(|error| memory.iter().all(|it| it.subject.key != error.subject.key));
    memory.extend(keyed(errors, "errors"));
    [
        NEEDS_RESET.or_ok(
            find(&NEEDS_RESET, Fault::NeedsReset, "needs a reset"),
            "no GPU needs a reset",
        ),
        MEMORY_FAILED.or_ok(memory, "no GPU's memory has failed"),
        THROTTLED.or_ok(
            find(&THROTTLED, Fault::Throttled, "is throttled"),
            "no GPU is throttled",
        ),
        keyed(
            find(&LINK_DEGRADED, Fault::Fabric, "has lost links"),
            "fabric",
        )
        .collect(),
    ]
    .concat()
}
