//! Reads the node's load, memory and pressure. None of these files can hang.

use jiff::Timestamp;
use procfs::{FromRead, LoadAverage, Meminfo, PressureRecord};

use super::Host;
use crate::model::vitals::Vitals;

pub fn read(host: &Host, time: Timestamp) -> Vitals {
    let pressure = |what| parse_pressure(&host.read(format!("/proc/pressure/{what}")).ok()?);
    let load = (host.read("/proc/loadavg").ok())
        .and_then(|text| LoadAverage::from_read(text.as_bytes()).ok());
    let memory = (host.read("/proc/meminfo").ok()).and_then(|text| parse_memory(&text));
    Vitals {
        time,
        load: load.map(|load| load.one),
        memory_available: memory
            .and_then(|(available, total)| available.checked_mul(100)?.checked_div(total))
            .and_then(|percent| percent.try_into().ok()),
        memory_pressure: pressure("memory").map(|(_, full)| recent(&full)),
        io_pressure: pressure("io").map(|(_, full)| recent(&full)),
        cpu_pressure: pressure("cpu").map(|(some, _)| recent(&some)),
        is_api_lost: false,
    }
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "it is a percentage"
)]
fn recent(record: &PressureRecord) -> u8 {
    record.avg10 as u8
}

/// The lines `some` and `full`.
pub fn parse_pressure(text: &str) -> Option<(PressureRecord, PressureRecord)> {
    // procfs panics on a line that ends with its first word.
    let is_whole = text.lines().all(|line| line.contains(' '));
    is_whole
        .then(|| procfs::get_pressure(text.as_bytes()))?
        .ok()
}

/// The bytes that are available, and those in all.
pub fn parse_memory(text: &str) -> Option<(u64, u64)> {
    let memory = Meminfo::from_read(text.as_bytes()).ok()?;
    Some((memory.mem_available?, memory.mem_total))
}
