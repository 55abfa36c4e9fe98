//! The GPUs on the PCI bus and in NVIDIA's driver, beside those of earlier in this boot.

use std::{collections::BTreeMap, io::Read};

use super::{LINK_DEGRADED, MISSING};
use crate::{
    checks::context::{NoResult, attribute, cannot_read, entries},
    host::{
        self, Host,
        pci::{self, DEVICES, Kind, NVIDIA_GPUS},
    },
    model::finding::{Finding, Verdict},
};

pub struct Bus {
    pub devices: BTreeMap<String, Device>,
    pub has_driver: bool,
}

pub struct Device {
    kind: Kind,
    model: Option<String>,
    /// Whether NVIDIA's driver lists it.
    is_held: bool,
    /// Such as `vfio-pci`, which is on purpose.
    has_other_driver: bool,
    /// A device that has fallen off the bus stays in `/sys`.
    answers: bool,
    lanes: Option<u32>,
}

/// By address.
#[derive(Default)]
pub struct Memory(BTreeMap<String, Seen>);

#[derive(Clone, Copy, Default)]
struct Seen {
    is_switch: bool,
    was_held: bool,
    /// The most that it has had. Its own maximum tells nothing, since many slots are narrower.
    lanes: u32,
}

/// It can hang with the device. The driver's `information` files are not read, since that enters it.
pub fn read(host: &Host, kinds: &mut BTreeMap<String, Kind>) -> Result<Bus, NoResult> {
    let addresses = entries(host, DEVICES)?;
    kinds.retain(|address, _| addresses.contains(address));
    let mut devices = BTreeMap::new();
    let held = entries(host, NVIDIA_GPUS)?;
    for address in addresses {
        let kind = match kinds
            .get(&address)
            .map_or_else(|| pci::kind(host, &address), |kind| Ok(*kind))
        {
            Ok(kind) => *kinds.entry(address.clone()).or_insert(kind),
            Err(error) if host::is_absent(&error) => continue,
            Err(error) => return Err(cannot_read(&format!("{DEVICES}/{address}"), &error)),
        };
        if kind != Kind::Other {
            let is_held = held.iter().any(|it| it.eq_ignore_ascii_case(&address));
            devices.insert(address.clone(), read_device(host, &address, kind, is_held)?);
        }
    }
    Ok(Bus {
        devices,
        has_driver: host.may_have(NVIDIA_GPUS),
    })
}

fn read_device(host: &Host, address: &str, kind: Kind, is_held: bool) -> Result<Device, NoResult> {
    let folder = format!("{DEVICES}/{address}");
    let file = |name| attribute(host, &format!("{folder}/{name}"));
    // To read its registers would wake it.
    let is_awake = file("power/runtime_status")?.is_none_or(|status| status != "suspended");
    let is_silent = || {
        let mut header = [0; 12];
        let config = host
            .resolve(format!("{folder}/config"))
            .and_then(|path| host::open(&path));
        config
            .and_then(|mut file| file.read_exact(&mut header))
            .is_ok()
            && header == [0xff; 12]
    };
    // A virtual machine's devices often have no link to tell of.
    let lanes = || {
        file("current_link_width")
            .ok()??
            .parse()
            .ok()
            .filter(|lanes| (1..=32).contains(lanes))
    };
    Ok(Device {
        kind,
        model: file("device")?,
        is_held,
        has_other_driver: pci::link_name(host, &folder, "driver").is_some_and(|it| it != "nvidia"),
        answers: !(is_awake && is_silent()),
        lanes: is_awake.then(lanes).flatten(),
    })
}

impl Bus {
    /// Adds what it sees to `memory`.
    pub fn judge(&self, memory: &mut Memory, expected: Option<f64>) -> Vec<Finding> {
        let (mut missing, mut narrow) = (Vec::new(), Vec::new());
        for (address, device) in &self.devices {
            let seen = memory.0.entry(address.clone()).or_default();
            seen.is_switch = device.kind == Kind::NvSwitch;
            seen.was_held |= device.is_held;
            seen.lanes = seen.lanes.max(device.lanes.unwrap_or_default());
        }
        for (address, seen) in &memory.0 {
            let name = format!(
                "{} {address}",
                if seen.is_switch { "NVSwitch" } else { "GPU" }
            );
            let device = self.devices.get(address);
            let finding = match device {
                None => Some(MISSING.finding(
                    Verdict::Raised,
                    &format!("{name} has vanished from the PCI bus"),
                )),
                Some(device) => {
                    self.judge_device(&name, device, seen.was_held || expected.is_some())
                }
            };
            missing.extend(finding.map(|it| it.about_device(address)));
            if let Some(lanes) = device
                .and_then(|it| it.lanes)
                .filter(|lanes| *lanes < seen.lanes)
            {
                let message = format!(
                    "the PCIe link of {name} has {lanes} lanes, and had {}",
                    seen.lanes
                );
                narrow.push(
                    LINK_DEGRADED
                        .finding(Verdict::Raised, &message)
                        .about(address),
                );
            }
        }
        // Those that have vanished have their own finding.
        let known = memory.0.values().filter(|seen| !seen.is_switch).count();
        let present = self
            .devices
            .values()
            .filter(|it| it.kind != Kind::NvSwitch)
            .count();
        if let Some(expected) = expected.filter(|expected| (known as f64) < *expected) {
            let message = format!("{present} of the {expected} expected GPUs are on the PCI bus");
            missing.push(MISSING.finding(Verdict::Raised, &message).about("expected"));
        }
        [
            MISSING.or_ok(missing, &format!("GPUs on the PCI bus: {present}")),
            LINK_DEGRADED.or_ok(narrow, "no GPU's link has lost lanes"),
        ]
        .concat()
    }

    /// `is_needed` says that the driver should hold it, whatever its model.
    fn judge_device(&self, name: &str, device: &Device, is_needed: bool) -> Option<Finding> {
        // A pod that is given the whole device can reset it.
        if device.has_other_driver && device.kind == Kind::NvidiaGpu {
            return None;
        }
        if !device.answers {
            return Some(MISSING.finding(
                Verdict::Raised,
                &format!("{name} has fallen off the PCI bus"),
            ));
        }
        if device.kind != Kind::NvidiaGpu || device.is_held {
            return None;
        }
        // Every node is without it before it is installed, and during an upgrade.
        if !self.has_driver {
            return Some(MISSING.undecided("NVIDIA's driver is not loaded"));
        }
        // A card of another model may be one for the console, which the driver does not support.
        let mut held = self.devices.values().filter(|it| it.is_held).peekable();
        let is_like_the_others = held.peek().is_none() || held.any(|it| it.model == device.model);
        let message = format!("{name} is on the PCI bus, and NVIDIA's driver does not hold it");
        (is_needed || is_like_the_others).then(|| MISSING.finding(Verdict::Raised, &message))
    }
}

impl Memory {
    pub fn parse(marks: &[String]) -> Self {
        let parse = |mark: &String| {
            let [address, kind, lanes] = mark.split(' ').collect::<Vec<_>>().try_into().ok()?;
            let seen = Seen {
                is_switch: kind == "switch",
                was_held: kind == "held",
                lanes: lanes.parse().ok()?,
            };
            Some((address.to_owned(), seen))
        };
        Self(marks.iter().filter_map(parse).collect())
    }

    pub fn marks(&self) -> Vec<String> {
        let mark = |(address, seen): (&String, &Seen)| {
            let kind = match seen {
                Seen {
                    is_switch: true, ..
                } => "switch",
                Seen { was_held: true, .. } => "held",
                _ => "present",
            };
            format!("{address} {kind} {}", seen.lanes)
        };
        self.0.iter().map(mark).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
