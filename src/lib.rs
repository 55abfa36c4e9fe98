//! A Kubernetes node agent that detects problems, tracks pods and removes readiness taints.
//!
//! Its interface is the `nodevigil` command, so [`main`] is all that the library offers.

mod agent;
mod cap;
mod checks;
mod cli;
mod cluster;
mod config;
mod gates;
mod history;
mod host;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
mod kernel;
mod logs;
mod matcher;
mod model;
mod npd;
mod plan;
mod plugins;
mod pods;
mod probes;
mod problems;
mod serve;
mod state;
mod yaml;

pub use cli::main;
