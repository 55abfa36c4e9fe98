//! The built-in condition types, each with its reason and message while it is False.

use super::rule::ConditionSpec;

pub static KERNEL_DEADLOCK: ConditionSpec = ConditionSpec::fixed(
    "KernelDeadlock",
    "KernelHasNoDeadlock",
    "kernel has no deadlock",
);
pub static READONLY_FILESYSTEM: ConditionSpec = ConditionSpec::fixed(
    "ReadonlyFilesystem",
    "FilesystemIsNotReadOnly",
    "no filesystem of the node has turned read-only",
);
pub static XFS_SHUTDOWN: ConditionSpec = ConditionSpec::fixed(
    "XfsShutdown",
    "XfsHasNotShutDown",
    "no XFS filesystem of the node has shut down",
);
pub static DISK_PROBLEM: ConditionSpec = ConditionSpec::fixed(
    "DiskProblem",
    "DisksAreHealthy",
    "no disk of the node is failing",
);
pub static HARDWARE_PROBLEM: ConditionSpec = ConditionSpec::fixed(
    "HardwareProblem",
    "HardwareIsHealthy",
    "no uncorrected hardware error",
);
pub static GPU_PROBLEM: ConditionSpec =
    ConditionSpec::fixed("GpuProblem", "GpusAreHealthy", "no fatal GPU error");
pub static RESOURCE_EXHAUSTED: ConditionSpec = ConditionSpec::fixed(
    "ResourceExhausted",
    "ResourcesAreAvailable",
    "no resource of the node is close to its limit",
);
pub static CLOCK_UNSYNCHRONIZED: ConditionSpec = ConditionSpec::fixed(
    "ClockUnsynchronized",
    "ClockIsSynchronized",
    "nothing shows that the clock is off",
);
pub static KUBELET_UNHEALTHY: ConditionSpec = ConditionSpec::fixed(
    "KubeletUnhealthy",
    "KubeletIsHealthy",
    "the kubelet passes its health check",
);
pub static CONTAINER_RUNTIME_UNHEALTHY: ConditionSpec = ConditionSpec::fixed(
    "ContainerRuntimeUnhealthy",
    "ContainerRuntimeIsHealthy",
    "the container runtime answers on its CRI socket",
);
pub static FREQUENT_KUBELET_RESTART: ConditionSpec = ConditionSpec::fixed(
    "FrequentKubeletRestart",
    "NoFrequentKubeletRestart",
    "the kubelet is not restarting often",
);
pub static FREQUENT_CONTAINERD_RESTART: ConditionSpec = ConditionSpec::fixed(
    "FrequentContainerdRestart",
    "NoFrequentContainerdRestart",
    "containerd is not restarting often",
);
pub static NETWORK_PROBLEM: ConditionSpec = ConditionSpec::fixed(
    "NetworkProblem",
    "NetworkIsHealthy",
    "the node has lost no link, default route or forwarding",
);
pub static UNIT_PROBLEM: ConditionSpec = ConditionSpec::fixed(
    "UnitProblem",
    "CriticalUnitsAreUp",
    "no critical unit is down",
);
pub static MAINTENANCE_PLANNED: ConditionSpec = ConditionSpec::fixed(
    "MaintenancePlanned",
    "NoMaintenancePlanned",
    "the cloud has given no notice for this machine",
);
pub static STATIC_POD_PROBLEM: ConditionSpec = ConditionSpec::fixed(
    "StaticPodProblem",
    "NoStaticPodProblem",
    "static pod manifests have no known problem",
);
