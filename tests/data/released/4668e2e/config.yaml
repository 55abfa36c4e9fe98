disable: [diskSpace]
checks:
  fileHandles: {threshold: 80, failures: 1}
logs:
- name: site
  kernel: true
  rules:
  - {reason: FanStopped, condition: FanProblem, pattern: fan stopped}
  - {reason: LinkFlapping, condition: LinkProblem, pattern: link flapped, count: 3, within: 1h}
gates:
- name: node-health
  taint: {key: nodevigil.io/not-ready, effect: NoSchedule}
  requires:
  - condition: {type: KubeletUnhealthy, status: "False"}
  - condition: {type: ContainerRuntimeUnhealthy, status: "False"}
  - condition: {type: ReadonlyFilesystem, status: "False"}
  - condition: {type: XfsShutdown, status: "False"}
- name: problems
  mode: continuous
  taint: {key: example.com/unhealthy}
  requires:
  - condition: {type: KernelDeadlock, status: "False"}
  failingFor: 0s
  stableFor: 0s
  maxNodes: 1
- name: network
  taint: {key: example.com/network}
  requires:
  - condition: {type: Signal, status: "True"}
  rearmOnReboot: true
