# shellcheck shell=bash
# What an operator does to a node and should then see, in order. Each check leaves the node healthy.

: "${run:?}" "${share:?}" "${timeout:?}"
manifests=/etc/kubernetes/manifests

step() {
  printf '%4d s  %s\n' "$SECONDS" "$*"
}

# node_has JQ_TEST [JQ_FLAG...]: prints the conditions and taints, for the report of a failure.
node_has() {
  local node
  node=$(kubectl get node vm --output=json) || return
  jq --raw-output '.spec.taints, (.status.conditions[] | "\(.type)=\(.status) \(.reason): \(.message)")' <<<"$node"
  jq --exit-status "${@:2}" "def ours: .status.conditions[] | select(.type | test(\"^Ready$|Pressure$\") | not); $1" <<<"$node"
}

# condition TYPE: as JSON.
condition() {
  kubectl get node vm --output=json | jq --arg type "$1" '.status.conditions[] | select(.type == $type)'
}

# wait_for_condition TYPE STATUS [PATTERN]: the pattern is for "REASON: MESSAGE".
wait_for_condition() {
  wait_for "$*" node_has "any(.status.conditions[];
    .type == \"$1\" and .status == \"$2\" and (\"\\(.reason): \\(.message)\" | test(\"${3:-}\")))"
}

wait_for_health() {
  wait_for "a healthy node" node_has '[ours | .status] | unique == ["False"]'
  wait_for_condition Ready True
}

# has_event KIND REASON PATTERN
has_event() {
  kubectl get events --field-selector="involvedObject.kind=$1,reason=$2" --output=jsonpath='{range .items[*]}{.message}{"\n"}{end}' |
    tee /dev/stderr | grep -E "$3"
}

# ask_agent PORT/ROUTE
ask_agent() {
  on_node "busybox wget -qO- http://127.0.0.1:$1"
}

agent_log() {
  on_node "cut -d' ' -f4- /var/log/pods/nodevigil_*/nodevigil/*.log"
}

# Keeps what is about to go with the agent's pod.
look_back_on_agent() {
  agent_log >>"$run/agent.log"
  on_node "cd /proc/\$(pidof nodevigil); grep VmHWM status; cd /sys/fs/cgroup\$(cut -d: -f3 cgroup); grep -H . memory.peak" \
    >>"$run/memory.txt"
  [[ $(kubectl get pods --namespace=nodevigil --output=jsonpath='{..restartCount}') == 0 ]] || flunk "the agent was restarted"
}

wait_for_agent() {
  wait_for "the agent's pod" kubectl wait pods --namespace=nodevigil --all --for=condition=Ready --timeout=0
}

# static_pod NAME: prints a manifest.
static_pod() {
  kubectl run "$1" --image=localhost/busybox:test --overrides='{"spec": {"terminationGracePeriodSeconds": 1}}' \
    --dry-run=client --output=yaml
}

check_install() {
  step "The taint goes, with no CNI and no kube-proxy"
  wait_for "the taint" node_has 'any(.spec.taints[]; .key == "nodevigil.io/not-ready")'
  kubectl apply --filename=daemonset.yaml >"$run/apply.log"
  wait_for "the taint to go" node_has 'all(.spec.taints[]; .key != "nodevigil.io/not-ready")'
  wait_for_condition Ready False "cni plugin not initialized"
  wait_for "the gate's event" has_event Node GateOpened node-health
  wait_for_agent
  [[ $(agent_log) == *https://10.96.0.1/* ]] || flunk "the in-cluster address was meant to be dead"
}

check_health() {
  step "A healthy node has no problem and no Unknown"
  on_node "cat >/etc/cni/net.d/10-test.conflist <<'END'
{\"cniVersion\": \"1.0.0\", \"name\": \"test\", \"plugins\": [{\"type\": \"ptp\",
  \"ipam\": {\"type\": \"host-local\", \"subnet\": \"10.244.0.0/24\"}}]}
END"
  wait_for_health
  local type metrics listeners
  for type in KernelDeadlock ReadonlyFilesystem ResourceExhausted KubeletUnhealthy ContainerRuntimeUnhealthy \
    FrequentKubeletRestart FrequentContainerdRestart StaticPodProblem NetworkProblem GateNodeHealthClosed; do
    wait_for_condition "$type" False
  done
  metrics=$(ask_agent 20267/metrics)
  grep -q '^nodevigil_detector_up.* 1$' <<<"$metrics" || flunk "no detector is up"
  ! grep -E '^(nodevigil_detector_up.* 0|problem_counter.* [1-9].*)$' <<<"$metrics" || flunk "the agent sees a problem"
  listeners=$(on_node "ss -Hltnp | awk '/nodevigil/ { print \$4 }' | LC_ALL=C sort | xargs")
  [[ $listeners == "*:20267 127.0.0.1:20266" ]] || flunk "the agent listens on $listeners"
}

check_oom_kill() {
  step "A Deployment's OOM kill is named on the Node and on the pod"
  kubectl apply --filename=- >>"$run/apply.log" <<'END'
apiVersion: apps/v1
kind: Deployment
metadata: {name: hog}
spec:
  selector: {matchLabels: {app: hog}}
  template:
    metadata: {labels: {app: hog}}
    spec:
      containers:
      - {name: hog, image: "localhost/busybox:test", command: [tail, /dev/zero], resources: {limits: {memory: 32Mi}}}
END
  wait_for "the Node's event" has_event Node OOMKilling Deployment/hog
  wait_for "the pod's event" has_event Pod OOMKilling tail

  step "Only root on loopback reads the names of workloads"
  local nobody="setpriv --reuid=65534 busybox wget -qO- http://127.0.0.1" route reply
  [[ $(ask_agent 20267/metrics) == *Deployment/hog* ]] || flunk "root does not get the workload's name"
  for route in "$nobody:20267/metrics" "busybox wget -qO- http://10.0.2.15:20267/metrics" "$nobody:20266/conditions"; do
    reply=$(on_node "$route")
    [[ $reply == *KernelDeadlock* && $reply != *hog* ]] || flunk "$route gave: $reply"
  done
  for route in pods pods/static pods/changes problems history gates status; do
    [[ $(on_node "! $nobody:20266/$route") == *403* ]] || flunk "any user can read /$route"
  done

  step "The agent's view of the host pins no volume of a deleted pod"
  local uid mounts
  uid=$(kubectl get pods --selector=app=hog --output=jsonpath='{.items[0].metadata.uid}')
  mounts="grep -c $uid /proc/\$(pidof nodevigil)/mountinfo"
  on_node "$mounts" >/dev/null || flunk "the agent does not see the pod's token volume"
  kubectl delete deployment hog >>"$run/apply.log"
  wait_for "the volume to go" on_node "[[ \$($mounts) == 0 ]]"
}

check_manifests() {
  step "A broken static manifest comes and clears"
  on_node "cat >$manifests/web.yaml <<<'$(static_pod web | sed 's/restartPolicy: Always/restartPolicy: Allways/')'"
  wait_for_condition StaticPodProblem True "ManifestRefused: .*web.yaml.*restartPolicy"
  on_node "sed -i s/Allways/Always/ $manifests/web.yaml"
  wait_for_condition StaticPodProblem False
  wait_for "the mirror pod" kubectl get pod web-vm

  step "A shadowed static manifest comes and clears"
  on_node "cp $manifests/web.yaml $manifests/web.yaml.bak"
  wait_for_condition StaticPodProblem True "ManifestShadowed: .*web.yaml.bak"
  on_node "rm $manifests/web.yaml.bak"
  wait_for_health
}

# break_ext4 FOLDER: mounts a filesystem with a damaged inode there, and looks that inode up.
break_ext4() {
  on_node "image=\$(mktemp /var/tmp/ext4.XXXX)
    mkfs.ext4 -qF \$image 16M
    printf '%s\n' 'mkdir damaged' 'clri damaged' | debugfs -w \$image
    mkdir -p $1
    mount -o loop,errors=remount-ro \$image $1
    ! stat $1/damaged" >>"$run/ext4.log" || flunk "could not damage a filesystem: $(<"$run/ext4.log")"
}

check_ext4() {
  step "An ext4 error on a data disk is an event only"
  break_ext4 /mnt/data
  wait_for "the error" has_event Node Ext4Error loop0
  wait_for "the remount" has_event Node FilesystemIsReadOnly loop0
  [[ $(condition ReadonlyFilesystem | jq .status) == '"False"' ]] || flunk "a data disk raised the condition"

  step "An ext4 error below a runtime's folder is a condition"
  break_ext4 /var/lib/docker
  # The journal's abort comes first, and a new message alone can take a minute to reach the Node.
  wait_for_condition ReadonlyFilesystem True "loop1.: Remounting"
}

check_replacement() {
  step "The condition survives the deletion of the agent's pod, and then clears"
  local before after
  look_back_on_agent
  before=$(condition ReadonlyFilesystem | jq 'del(.lastHeartbeatTime)')
  kubectl delete pods --namespace=nodevigil --all >>"$run/apply.log"
  wait_for_agent
  # Once this shows, the new agent has written the Node.
  on_node "cp $manifests/web.yaml $manifests/web.yaml.bak"
  wait_for_condition StaticPodProblem True
  after=$(condition ReadonlyFilesystem | jq 'del(.lastHeartbeatTime)')
  [[ $after == "$before" ]] || flunk "$before became $after"
  [[ $(has_event Node Ext4Error loop1 2>/dev/null | wc -l) == 1 ]] || flunk "the new agent repeated an event"
  kubectl describe node vm >"$run/describe-node.txt"
  on_node "rm $manifests/web.yaml.bak; umount /var/lib/docker"
  wait_for_health
}

check_hung_mount() {
  step "A hung mount over the kubelet's folder does not stop the agent"
  # Nothing answers on this FUSE device, so each access waits until it is closed.
  on_node "modprobe fuse; systemd-run --quiet --unit=hung-mount bash -c 'exec 3<>/dev/fuse
    mount -ic -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0,allow_other hung /data/kubelet; exec sleep infinity'"
  wait_for_condition ResourceExhausted Unknown "no answer|still hangs"
  break_ext4 /mnt/more
  wait_for "an error during the hang" has_event Node FilesystemIsReadOnly loop1
  [[ $(ask_agent 20266/healthz) == ok ]] || flunk "the agent does not answer"
  kubectl describe node vm >"$run/describe-hung-node.txt"
  on_node "systemctl stop hung-mount; umount -lc /data/kubelet"
  wait_for_health
}

check_frozen_root() {
  step "A kubelet that hangs on a frozen root filesystem comes and clears"
  on_node "sysctl -q kernel.hung_task_{timeout_secs=20,check_interval_secs=5,warnings=-1}; fsfreeze --freeze /"
  # A new pod makes the kubelet write.
  kubectl run writer --image=localhost/busybox:test >>"$run/apply.log"
  wait_for_condition KernelDeadlock True "TaskHung: Task (kubelet|containerd) blocked"
  kubectl describe node vm >"$run/describe-frozen-node.txt"
  on_node "fsfreeze --unfreeze /"
  wait_for_health
}

check_uninstall() {
  step "Uninstalling leaves nothing in the cluster"
  look_back_on_agent
  kubectl delete --filename=daemonset.yaml --timeout="${timeout}s" >>"$run/apply.log"
  forget_agent
  node_has '[ours] == [] and ([.metadata.annotations, .spec] | tostring | contains("nodevigil") | not)' >"$run/last-attempt.log" ||
    flunk "the Node is not clean: $(<"$run/last-attempt.log")"
  ! kubectl get namespaces,clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings \
    --output=name | grep nodevigil || flunk "objects are left"
}

run_checks() {
  check_install
  check_health
  check_quiet
  check_oom_kill
  check_history
  check_manifests
  check_rollouts
  check_ext4
  check_replacement
  check_hung_mount
  check_frozen_root
  check_fault_matrix
  check_uninstall
  check_unprivileged
  check_systemd_unit
  step "Passed. The fault matrix and what kubectl described are in $run"
}
