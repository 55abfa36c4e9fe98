//! GPUs that have left the bus or the driver, from `/sys` and `/proc`, and what `nvidia-smi` tells.

mod bus;
mod nvidia_smi;
mod report;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, mem, path::PathBuf, time::Duration};

use futures_util::future::BoxFuture;

use super::{
    context::{CheckContext, NoResult},
    spec::{Check, CheckResult, CheckSpec, Reason},
};
use crate::{
    host::{Host, pci::Kind},
    model::{builtin_conditions::GPU_PROBLEM, finding::Attribution, options::CheckOption},
};

const MISSING: Reason = Reason::new("GpuMissing", Attribution::NODE).raises(&GPU_PROBLEM);
const NEEDS_RESET: Reason = Reason::new("GpuNeedsReset", Attribution::NODE)
    .raises(&GPU_PROBLEM)
    .only_with(NVIDIA_SMI.key.name);
const MEMORY_FAILED: Reason = Reason::new("GpuMemoryFailed", Attribution::NODE)
    .raises(&GPU_PROBLEM)
    .only_with(NVIDIA_SMI.key.name);
/// A heavy job on a warm day can cause it.
const THROTTLED: Reason =
    Reason::new("GpuThrottled", Attribution::UNVERIFIED).only_with(NVIDIA_SMI.key.name);
const LINK_DEGRADED: Reason = Reason::new("GpuLinkDegraded", Attribution::NODE);
const EXPECTED: CheckOption<f64> = CheckOption::count("expected", "GPUs", 1000);
const NVIDIA_SMI: CheckOption<PathBuf> = CheckOption::program("nvidiaSmi");
/// Holds each [`bus::Memory`].
const SEEN: &str = "gpu";

pub static SPEC: CheckSpec = CheckSpec {
    name: "gpu",
    interval: Duration::from_secs(30),
    min_interval: Duration::ZERO,
    // The driver takes some seconds for each GPU as it loads.
    failures: 3,
    reasons: &[
        MISSING,
        NEEDS_RESET,
        MEMORY_FAILED,
        THROTTLED,
        LINK_DEGRADED,
    ],
    keys: &[EXPECTED.key, NVIDIA_SMI.key],
    build: |options| {
        Box::new(Gpus {
            expected: options.get(&EXPECTED),
            nvidia_smi: options.get(&NVIDIA_SMI),
            kinds: BTreeMap::new(),
        })
    },
};

struct Gpus {
    expected: Option<f64>,
    /// Empty if it is to be looked for.
    nvidia_smi: Option<PathBuf>,
    /// Of each PCI device, so that a node with no GPU costs one listing.
    kinds: BTreeMap<String, Kind>,
}

impl Check for Gpus {
    fn run<'a>(&'a mut self, cx: &'a mut CheckContext) -> BoxFuture<'a, CheckResult> {
        Box::pin(async move {
            let mut kinds = mem::take(&mut self.kinds);
            let look = move |host: &Host| Ok((bus::read(host, &mut kinds)?, kinds));
            let (bus, kinds) = cx.blocking("the PCI devices", look).await.flatten()?;
            self.kinds = kinds;
            let mut memory = bus::Memory::parse(&cx.remembered(SEEN));
            if bus.devices.is_empty() && memory.is_empty() && self.expected.is_none() {
                return Err(NoResult::NotApplicable("there is no GPU".into()));
            }
            let mut findings = bus.judge(&mut memory, self.expected);
            cx.remember(SEEN, &memory.marks());
            let report = match &self.nvidia_smi {
                Some(program) if bus.has_driver => nvidia_smi::run(cx, program).await,
                _ => Err(NoResult::NotApplicable(
                    "NVIDIA's driver is not loaded".into(),
                )),
            };
            match report {
                Ok(gpus) => findings.extend(report::judge(&gpus)),
                Err(why) => {
                    let unjudged = [NEEDS_RESET, MEMORY_FAILED, THROTTLED];
                    findings.extend(unjudged.map(|it| it.without_result(&why)));
                    // The bus has judged the PCIe links, and only the report tells of NVLink.
                    if let NoResult::CannotCheck(cause) = &why {
                        findings.push(LINK_DEGRADED.unknown(cause));
                    }
                }
            }
            Ok(findings)
        })
    }
}

#[cfg(feature = "internals")]
pub fn parse_nvidia_smi(xml: &[u8]) {
    drop(report::parse(xml).map(|gpus| report::judge(&gpus)));
}
