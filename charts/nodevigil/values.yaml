image:
  # No image is published: build one, then push it to your registry or load it onto the nodes.
  repository: nodevigil
  # Empty means the chart's appVersion.
  tag: ""
  # Such as sha256:0123..., in place of the tag.
  digest: ""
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

# false: no capability, and the kernel's log from the journal. docs/platforms.md says what that gives up.
privileged: true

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
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
podLabels: {}
podAnnotations: {}
nodeSelector:
  kubernetes.io/os: linux
# A gate's taint is removed by the agent on the tainted node, so a list of your own must cover those taints.
tolerations:
  - operator: Exists
# Your `requiredDuringScheduling...` terms are each narrowed to the image's architectures, and kept off Fargate.
affinity: {}
priorityClassName: system-node-critical
# GKE admits a pod of that class outside kube-system only under a quota for it.
resourceQuota:
  enabled: true
  pods: 20000
# Binds the privileged SecurityContextConstraints. Left empty, it is done where the cluster has that API.
openshift:
  enabled:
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
  # Where this repository's files are served, such as https://git.example.com/nodevigil/blob/main. It makes each runbook a link.
  runbookBaseUrl: ""
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboards:
  enabled: false
  labels:
    grafana_dashboard: "1"
