# A pool of nodes with 8 NVIDIA GPUs, NVSwitches and 8 InfiniBand ports each.
# `expected` holds for every node that reads it. In a mixed cluster, put `checks` and `gates` below an entry of `pools`.
#
# Register nodes with: nodevigil.io/gpu-not-ready:NoSchedule
#
# NVIDIA's DaemonSets, the network operator's and whatever repairs a node must tolerate both taints:
#   tolerations:
#   - {key: nodevigil.io/gpu-not-ready, operator: Exists}
#   - {key: nodevigil.io/unhealthy, operator: Exists}
#
# nvidia-smi runs in the agent's container, so raise that container's memory limit.
checks:
  gpu: {expected: 8, nvidiaSmi: true, interval: 1m}
  infiniband: {expected: 8}
  # Leave it out where the GPU Operator's driver container runs the Fabric Manager.
  units: {critical: [nvidia-fabricmanager.service]}
gates:
- name: gpu
  taint: {key: nodevigil.io/gpu-not-ready}
  requires:
  - resource: {name: nvidia.com/gpu, min: 8}
  - condition: {type: GpuProblem, status: "False"}
  - condition: {type: NetworkProblem, status: "False"}
  # Installing the driver takes minutes.
  timeout: {after: 30m, action: warn}
- name: gpu-problems
  mode: continuous
  taint: {key: nodevigil.io/unhealthy, effect: NoSchedule}
  requires:
  - condition: {type: GpuProblem, status: "False"}
  - condition: {type: NetworkProblem, status: "False"}
  - condition: {type: UnitProblem, status: "False"}
  - condition: {type: HardwareProblem, status: "False"}
  failingFor: 1m
  stableFor: 5m
  maxNodes: 3
  cooldown: 5m
