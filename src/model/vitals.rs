//! How the node as a whole is doing at one moment.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::time::show_clock;

/// From these shares of the time, or of the memory, the kubelet can miss its heartbeats.
const MEMORY_STALLED: u8 = 20;
const IO_STALLED: u8 = 40;
const MEMORY_SHORT: u8 = 3;

/// What the kernel does not tell is absent. It is part of the history's format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Vitals {
    pub time: Timestamp,
    pub load: Option<f32>,
    /// This and the next three are percentages.
    pub memory_available: Option<u8>,
    /// Of the last 10 s, in which all busy tasks waited.
    pub memory_pressure: Option<u8>,
    pub io_pressure: Option<u8>,
    /// Of the last 10 s, in which some task waited.
    pub cpu_pressure: Option<u8>,
    pub is_api_lost: bool,
}

impl Vitals {
    pub fn is_memory_stalled(&self) -> bool {
        self.memory_pressure >= Some(MEMORY_STALLED)
    }

    pub fn is_memory_short(&self) -> bool {
        self.memory_available.is_some_and(|it| it < MEMORY_SHORT)
    }

    pub fn is_io_stalled(&self) -> bool {
        self.io_pressure >= Some(IO_STALLED)
    }

    /// Each way in which they are bad, in words.
    pub fn troubles(&self) -> Vec<&'static str> {
        let all = [
            (self.is_memory_stalled(), "memory was stalled"),
            (self.is_memory_short(), "memory was nearly used up"),
            (self.is_io_stalled(), "I/O was stalled"),
            (self.is_api_lost, "the API server was out of reach"),
        ];
        (all.into_iter().filter(|(holds, _)| *holds))
            .map(|(_, words)| words)
            .collect()
    }
}

impl fmt::Display for Vitals {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let percentages = [
            ("memory available", self.memory_available),
            ("memory pressure", self.memory_pressure),
            ("I/O pressure", self.io_pressure),
            ("CPU pressure", self.cpu_pressure),
        ];
        let mut parts = Vec::from_iter(self.load.map(|load| format!("load {load:.2}")));
        parts.extend(
            (percentages.iter()).filter_map(|(name, it)| Some(format!("{name} {}%", (*it)?))),
        );
        parts.extend(self.is_api_lost.then(|| "no API server".to_owned()));
        let time = show_clock(self.time);
        write!(formatter, "vitals at {time}: {}", parts.join(", "))
    }
}
