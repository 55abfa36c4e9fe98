image:
  # No image is published: build one, then push it to your registry or load it onto the nodes.
  repository: nodevigil
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The agent's config file. Its `gates` come in addition to the one below.
config: {}

# The gate `node-health`. It takes any key of a gate, and gives way to one of yours with its name or its taint.
nodeHealth:
  enabled: true
  taint: {key: nodevigil.io/not-ready, effect: NoSchedule}
  requires:
    - condition: {type: KubeletUnhealthy, status: "False"}
    - condition: {type: ContainerRuntimeUnhealthy, status: "False"}
    - condition: {type: ReadonlyFilesystem, status: "False"}
    - condition: {type: XfsShutdown, status: "False"}

# Executable files in /plugins, as name: text. Scripts need an image that has their interpreter.
plugins: {}

# false: ConfigMaps are named by their content, so a change rolls out, and back, with the DaemonSet.
# true: they keep one name, and a change reaches every node at once with no restart.
liveReload: false

# Do everything but write to the cluster: for a first roll-out.
shadow: false

# An address of the API server that works without kube-proxy or the CNI. Empty means the in-cluster one.
apiServer:
  host: ""
  port: 443

# Both ports are on the node's network. Only metrics listen beyond loopback.
port: 20266
metrics:
  # This wildcard takes IPv4 and IPv6.
  address: 0.0.0.0
  port: 20267
  # Name namespaces and workloads to all who can reach the port, which includes every pod. One alert and two panels need it.
  workloadNames: false

# On the node. It must survive reboots, as hardware faults do.
stateDir: /var/lib/nodevigil

extraArgs: []
# On every object, for example addonmanager.kubernetes.io/mode: Reconcile.
extraLabels: {}
podAnnotations: {}
nodeSelector:
  kubernetes.io/os: linux
priorityClassName: system-node-critical
maxUnavailable: 10%

# No CPU limit: a throttled agent is late when its node is busiest. Plugins count against the memory limit.
resources:
  requests: {cpu: 5m, memory: 16Mi}
  limits: {memory: 64Mi}

# For `helm template`. With `helm install`, use --create-namespace.
createNamespace: false

# Confines each agent to its own Node, its gates' taints, its events and its slots. RBAC alone cannot.
admissionPolicy:
  enabled: true
  # The keys that your mutating webhooks set on Nodes. The policy cannot tell those changes from the agent's own.
  addedByWebhooks:
    labels: []
    annotations: []

# These two need the Prometheus Operator. `labels` are those that your Prometheus selects by.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboards:
  enabled: false
  labels:
    grafana_dashboard: "1"
