# Each key that the release's manual shows.
kernelLog: {path: /dev/kmsg, journal: false, lookback: 5m}
disable: [ProcessCrashed]
conditionPrefix: Vigil
checks:
  pids: {interval: 30s, threshold: 90, failures: 3}
  fileHandles: {threshold: 90}
  conntrack: {threshold: 80}
  diskSpace: {threshold: 95}
  pressure: {threshold: 40}
  clock: {threshold: 9}
  kubelet: {interval: 10s}
  runtime: {failures: 3}
  restarts: {threshold: 5}
  stuckTasks: {threshold: 1}
  zombies: {threshold: 1000}
logs:
- name: ipam
  file: /var/log/ipam.log
  lookback: 5m
  rules:
  - {reason: A, pattern: a, condition: B, clearPattern: b, clearAfter: 10m, clearOnReboot: false, count: 3, within: 5m}
- {name: site, kernel: true, rules: [{reason: C, pattern: c}]}
- {name: netd, journal: {unit: netd.service}, rules: [{reason: D, pattern: d}]}
- {name: ntp, journal: {identifier: ntpd}, rules: [{reason: E, pattern: e}]}
plugins:
- {reason: F, condition: G, command: [/plugins/ntp], interval: 30s, timeout: 5s, failures: 3}
pods: {manifests: /etc/kubernetes/manifests, url: "http://127.0.0.1:8000/pods", headers: {X-Node: a}, api: true}
gates:
- name: startup
  taint: {key: example.com/a, effect: NoSchedule, value: b}
  mode: startup
  nodeSelector: pool=gpu,zone in (a,b),!spot
  stableFor: 5s
  timeout: {after: 10m, action: open}
  dryRun: true
  rearmOnReboot: true
  requires:
  - pod: {namespace: kube-system, selector: app=cni}
  - daemonSet: kube-system/cni
  - condition: {type: Warm, status: "True", ifAbsent: unmet}
  - {csiDriver: ebs.csi.aws.com, nodeSelector: cloud=aws}
  - csiDriver: {name: ebs.csi.aws.com, volumeLimit: true}
  - resource: {name: nvidia.com/gpu, min: 8}
  - anyOf: [{file: /etc/cni/net.d/*.conflist}, {http: "http://127.0.0.1:8080/warm"}]
- name: continuous
  taint: {key: example.com/c}
  mode: continuous
  maxNodes: unlimited
  failingFor: 1m
  cooldown: 5m
  requires:
  - condition: {type: GateStartupClosed, status: "False"}
