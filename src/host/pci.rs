//! The node's PCI devices, as far as they are GPUs and their switches.

use std::{fs, io};

use super::Host;

pub const DEVICES: &str = "/sys/bus/pci/devices";
/// It has a folder for each GPU that NVIDIA's driver holds.
pub const NVIDIA_GPUS: &str = "/proc/driver/nvidia/gpus";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    NvidiaGpu,
    NvSwitch,
    AmdGpu,
    Other,
}

pub fn kind(host: &Host, address: &str) -> io::Result<Kind> {
    let id = |file| {
        let text = host.read(format!("{DEVICES}/{address}/{file}"))?;
        u32::from_str_radix(text.trim().trim_start_matches("0x"), 16)
            .map_err(|_| io::Error::other(format!("its {file} has an unknown format")))
    };
    let vendor = id("vendor")?;
    // A virtual function comes and goes with its user.
    if ![0x10de, 0x1002].contains(&vendor)
        || is_virtual_function(host, &format!("{DEVICES}/{address}"))
    {
        return Ok(Kind::Other);
    }
    Ok(match (vendor, id("class")? >> 8) {
        (0x10de, 0x0300..=0x03ff) => Kind::NvidiaGpu,
        (0x10de, 0x0680) => Kind::NvSwitch,
        // AMD's plain VGA devices include the consoles of old servers.
        (0x1002, 0x0302 | 0x0380 | 0x1200) => Kind::AmdGpu,
        _ => Kind::Other,
    })
}

pub fn is_virtual_function(host: &Host, folder: &str) -> bool {
    link_name(host, folder, "physfn").is_some()
}

/// The last part of what a symlink in `folder` points to, such as a device's `driver`.
pub fn link_name(host: &Host, folder: &str, link: &str) -> Option<String> {
    let target = fs::read_link(host.resolve(folder).ok()?.join(link)).ok()?;
    Some(target.file_name()?.to_str()?.to_owned())
}

impl Host {
    /// With or without its driver.
    pub fn has_gpu(&self) -> bool {
        let list = |folder| self.list(folder).unwrap_or_default();
        let is_gpu =
            |address: &String| matches!(kind(self, address), Ok(Kind::NvidiaGpu | Kind::AmdGpu));
        !list(NVIDIA_GPUS).is_empty() || list(DEVICES).iter().any(is_gpu)
    }
}
