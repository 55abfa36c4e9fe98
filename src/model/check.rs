//! The host checks, as a plan names them.

use std::{net::SocketAddr, path::PathBuf};

/// The subject of a finding that does not apply only because no kubelet was found.
pub const NO_KUBELET: &str = "no kubelet";

/// Each holds its threshold, and raises from that figure up.
#[derive(Clone, Debug, PartialEq)]
pub enum Check {
    Pids {
        percent: f64,
    },
    FileHandles {
        percent: f64,
    },
    Conntrack {
        percent: f64,
    },
    DiskSpace {
        percent: f64,
    },
    Pressure {
        percent: f64,
    },
    Clock {
        hours: f64,
    },
    /// `registered` says that a kubelet has written the Node, so there is one to be found.
    Kubelet {
        address: Option<SocketAddr>,
        registered: bool,
    },
    Runtime {
        socket: Option<PathBuf>,
        registered: bool,
    },
    Restarts {
        starts: f64,
    },
    /// `stuckTasks` and `zombies`, which share a scan. One without a count is turned off.
    Processes {
        stuck: Option<f64>,
        zombies: Option<f64>,
    },
}
