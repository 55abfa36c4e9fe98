//! What `scripts/bench` runs: measures the binary that `NODEVIGIL_BINARY` names, against a real API
//! server and under the permissions that we ship. `docs/performance.md` explains each part.

#![allow(
    clippy::unwrap_used,
    reason = "a failed measurement should stop the run"
)]

mod cpu;
mod fleet;
mod gauge;
mod latency;
mod memory;
mod peer;
mod scale;
mod soak;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use crate::support::{NETWORK_GATE as GATE, NOT_READY as TAINT};

#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
struct Options {
    /// A node-problem-detector binary, for the part `drop-in` to measure too
    #[arg(long)]
    peer: Option<PathBuf>,
    #[arg(default_values = ["latency", "memory", "cpu", "drop-in"])]
    parts: Vec<Part>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    Latency,
    Memory,
    Cpu,
    DropIn,
    Fleet,
    Scale,
    Soak,
}

fn main() {
    let Options { peer, parts } = Options::parse();
    for part in parts {
        println!("\n== {part:?}");
        match part {
            Part::Latency => latency::run(),
            Part::Memory => memory::run(),
            Part::Cpu => cpu::run(),
            Part::DropIn => peer::run(peer.as_deref()),
            Part::Fleet => fleet::run(),
            Part::Scale => scale::run(),
            Part::Soak => soak::run(),
        }
    }
}
