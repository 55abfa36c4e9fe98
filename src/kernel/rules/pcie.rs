//! PCIe and CXL links, and the IOMMU.

use super::{Clears, Reason, reason};
use crate::{
    kernel::{
        pcie::Step,
        wording::{Role::Pcie, after, driver, of, starts},
    },
    model::{builtin_conditions::HARDWARE_PROBLEM, finding::Attribution},
};

const DEVICE: &str = r"[\w.-]+ (?<device>{pci}\.\d)(?::pcie\d+)?";
const REPORTER: &str = r"[\w.-]+ (?<device>{pci}\.\d): +(?:AER: +)?(?:PCIe|CXL)";
const PORT: &str = r"[\w.-]+ (?<device>{pci}\.\d): (?:(?:AER|DPC|EDR): )?[dD]";
const BUS_ERROR: &str = " Bus Error: severity=";
const SMMU: &str = r"(?:arm-smmu(?:-v3)?) (?<device>\S+)";

#[rustfmt::skip]
pub static REASONS: &[Reason] = &[
    reason("PcieErrorCorrected", Attribution::NODE, &[after(REPORTER, BUS_ERROR, "Correct")]),
    reason("PcieErrorUncorrected", Attribution::NODE, &[
        after(REPORTER, BUS_ERROR, r"Uncorrect\w+ \(Fatal\)").is(Pcie(Step::Fatal)),
        after(REPORTER, BUS_ERROR, "Uncorrect").is(Pcie(Step::NonFatal)),
        of(DEVICE, "DPC:", " (?:containment event|ERR_(?:NON)?FATAL detected|unmasked uncorrectable error detected)").is(Pcie(Step::Contained)),
        of(DEVICE, "DPC containment event", "").is(Pcie(Step::Contained)),
        after(PORT, "evice recovery ", "(?:from fatal error )?successful").is(Pcie(Step::Recovered)),
        after(PORT, "evice recovery ", "(?:from fatal error )?failed").is(Pcie(Step::NotRecovered)),
        of(DEVICE, "AER: subordinate device reset failed", "").is(Pcie(Step::Lost)),
        starts("cxl_", r"\w+ (?<device>{pci}\.\d): (?:mem\d+: frozen state error detected, disable CXL|failure state error detected)").is(Pcie(Step::Lost)),
    ]).raises(&HARDWARE_PROBLEM, Clears::ByHand),
    // A pod that holds a device can make it reach for memory that is not its own.
    reason("IommuFault", Attribution::NODE_EVENT, &[
        starts("DMAR: [", r"[\w -]+\] Request device \[(?<device>[[:xdigit:]:.]+)\] "),
        starts("DMAR: VT-d detected Invalidation ", ""),
        driver("AMD-Vi: Event logged [", ""),
        of(r"iommu (?<device>ivhd\d+)", "AMD-Vi: Event logged [", ""),
        starts("AMD-Vi: ", r"(?:Event logged \[(?:\w+ device=(?<device>[[:xdigit:]:.]+))?|(?:IOMMU \S+ )?Completion-Wait loop timed out)"),
        of(SMMU, "event 0x", r"\w+ received"),
        of(SMMU, "Unhandled context fault: ", ""),
        of(SMMU, "Unexpected global fault", ""),
        of(SMMU, "unexpected global error reported", ""),
        of(SMMU, "CMD_SYNC timeout", ""),
        of(SMMU, "Blocked unknown Stream ID", ""),
    ]),
];
