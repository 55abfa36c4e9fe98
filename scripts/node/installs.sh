# shellcheck shell=bash
# The other ways to run the agent. Each begins and ends on a node that has none.

: "${run:?}" "${share:?}" "${timeout:?}"

release() {
  HELM_CACHE_HOME=$run/helm HELM_CONFIG_HOME=$run/helm helm --namespace=nodevigil "$@" >>"$run/apply.log"
}

# Leaves the Node as the kubelet alone has written it.
forget_agent() {
  wait_for "the agent to end" on_node "! pidof nodevigil"
  "$share/nodevigil" cleanup --all-nodes >>"$run/cleanup.log"
  on_node "rm -rf /var/lib/nodevigil/*"
}

check_unprivileged() {
  step "With privileged: false the agent has no capability, and no condition is Unknown"
  release install nodevigil charts/nodevigil --create-namespace --set privileged=false
  wait_for_agent
  [[ $(on_node "grep CapBnd /proc/\$(pidof nodevigil)/status") == *0000000000000000 ]] || flunk "the agent has capabilities"
  wait_for_condition KernelDeadlock False
  wait_for_health
  ! ask_agent 20267/metrics | grep '^nodevigil_detector_up.* 0$' || flunk "a detector cannot look"

  step "It sees the kernel's faults in the journal, and those of units and routes"
  on_node "rm -f /var/tmp/ext4.*"
  break_ext4 /var/lib/docker
  wait_for_condition ReadonlyFilesystem True
  on_node "umount /var/lib/docker; systemd-run --quiet --unit=doomed false; sysctl -q net.ipv4.ip_forward=0"
  wait_for "the unit" has_event Node UnitFailed doomed.service
  wait_for_condition NetworkProblem True ip_forward
  on_node "sysctl -q net.ipv4.ip_forward=1"
  kubectl create deployment greedy --image=localhost/busybox:test --dry-run=client --output=json -- tail /dev/zero |
    kubectl set resources --local --filename=- --limits=memory=32Mi --output=json | kubectl apply --filename=- >>"$run/apply.log"
  wait_for "the OOM kill" has_event Node OOMKilling Deployment/greedy
  kubectl delete deployment greedy >>"$run/apply.log"
  wait_for_health

  step "An agent with a refused config is not ready, and helm rollback brings the old one back"
  release upgrade nodevigil charts/nodevigil --reuse-values --set 'config.disable={contrack}'
  wait_for "the refusal" has_event Node ConfigRefused contrack
  [[ $(on_node "! busybox wget -qO- http://127.0.0.1:20266/readyz") == *503* ]] || flunk "it is ready on its last good config"
  release rollback nodevigil
  kubectl rollout status daemonset/nodevigil --namespace=nodevigil --timeout="${timeout}s" >>"$run/apply.log"
  release uninstall nodevigil --cascade foreground --wait --timeout "${timeout}s"
  forget_agent
}

check_systemd_unit() {
  step "As a systemd unit it reports with the kubelet's credentials, and with no kubelet or runtime"
  cp examples/nodevigil.service "$share/"
  on_node "install /share/nodevigil /usr/local/bin/; install -m 644 /share/nodevigil.service /etc/systemd/system/
    systemctl --quiet enable --now nodevigil"
  wait_for_condition KubeletUnhealthy False
  wait_for_health
  ! ask_agent 20267/metrics | grep '^nodevigil_detector_up.* 0$' || flunk "a detector cannot look"
  on_node "systemctl stop kubelet containerd; systemctl restart nodevigil"
  wait_for_condition KubeletUnhealthy True
  wait_for_condition ContainerRuntimeUnhealthy True
  [[ $(on_node "! nodevigil status") == *KubeletUnhealthy* ]] || flunk "status does not show the fault"
  on_node "systemctl start containerd kubelet"
  wait_for_condition KubeletUnhealthy False
  ! on_node "journalctl --unit=nodevigil" | grep RequestRefused || flunk "the kubelet's credentials do not suffice"
  on_node "systemctl --quiet disable --now nodevigil"
  forget_agent
}
