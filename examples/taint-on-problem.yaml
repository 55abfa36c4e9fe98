# Keeps new pods off a node while it has a serious problem, on at most three nodes at once.
# Running pods stay. Nodes need no taint at registration: the gate adds it.
# Try it with `dryRun: true` first, and watch for GateClosed events.
#
# What repairs or observes a sick node must tolerate the taint, as must the CNI and kube-proxy,
# or a pod of theirs that is deleted there does not come back:
#   tolerations:
#   - {key: nodevigil.io/unhealthy, operator: Exists}
gates:
- name: problems
  mode: continuous
  taint: {key: nodevigil.io/unhealthy, effect: NoSchedule}
  requires:
  - condition: {type: KernelDeadlock, status: "False"}
  - condition: {type: ReadonlyFilesystem, status: "False"}
  - condition: {type: XfsShutdown, status: "False"}
  - condition: {type: HardwareProblem, status: "False"}
  # A node with no GPU does not have this one, which counts as False.
  - condition: {type: GpuProblem, status: "False"}
  - condition: {type: ContainerRuntimeUnhealthy, status: "False"}
  - condition: {type: NetworkProblem, status: "False"}
  failingFor: 1m
  stableFor: 5m
  maxNodes: 3
  cooldown: 5m
