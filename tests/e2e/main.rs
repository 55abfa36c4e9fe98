//! End-to-end tests: the real binary and the shipped manifests against a real API server.
//! They are one program so that they share one control plane. `scripts/test` installs its servers.

#![allow(clippy::unwrap_used, reason = "helpers of tests may panic too")]

#[path = "../support/mod.rs"]
mod support;

mod api_faults;
mod checks;
mod commands;
mod deploy;
mod detectors;
mod docs;
mod drift;
mod fleet;
mod gates;
mod hardship;
mod hardware;
mod history;
mod image;
mod life_cycle;
mod limits;
mod logs;
mod main_job;
mod monitoring;
mod npd;
mod platforms;
mod pods;
mod policy;
mod pools;
mod ports;
mod reboots_and_not_ready;
mod released;
mod reload;
mod rollout;
mod silences;
mod stale_state;
mod stalls;
mod stuck_pods;
mod why;
