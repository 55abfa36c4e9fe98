//! The host checks: what can be polled of a node without any other program.

mod context;
mod holders;
mod runner;
mod spec;
#[cfg(test)]
mod tests;
mod unit_journal;

pub use self::{
    context::{CheckContext, Shared},
    runner::Runner,
    runtime::given_socket as runtime_socket,
    spec::CheckSpec,
};

#[cfg(feature = "internals")]
pub use self::gpu::parse_nvidia_smi;

/// Declares each check's module, and lists its `SPEC`.
macro_rules! registry {
    ($($check:ident,)*) => {
        $(mod $check;)*
        pub static CHECKS: &[&CheckSpec] = &[$(&$check::SPEC),*];
    };
}

registry! {
    pids,
    file_handles,
    conntrack,
    disk_space,
    pressure,
    clock,
    kubelet,
    runtime,
    restarts,
    stuck_tasks,
    zombies,
    stuck_pods,
    network,
    units,
    mounts,
    block_devices,
    inotify,
    certificates,
    gpu,
    infiniband,
    reachability,
    cloud,
}

pub fn find(name: &str) -> Option<&'static CheckSpec> {
    CHECKS.iter().copied().find(|spec| spec.name == name)
}
