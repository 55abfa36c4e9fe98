# shellcheck shell=bash
# Why the node rebooted and why it was NotReady, asked from outside as an operator would.

: "${run:?}" "${share:?}"

boot_of_agent() {
  kubectl get node vm --output=jsonpath='{.metadata.annotations.nodevigil\.io/boot-id}'
}

# reboot_by COMMAND...
reboot_by() {
  local boot
  boot=$(boot_of_agent)
  look_back_on_agent
  # What a reset would spoil of the runtime's files is not under test.
  on_node sync
  "$@" >/dev/null
  wait_for "the agent of the new boot" node_has ".metadata.annotations[\"nodevigil.io/boot-id\"] != \"$boot\""
  wait_for_health
}

# A reboot counts as a restart of its container.
renew_agent() {
  kubectl delete pods --namespace=nodevigil --all >>"$run/apply.log"
  wait_for_agent
}

press_reset() {
  echo system_reset >"$run/monitor.in"
}

# not_ready_by CAUSE REPAIR PATTERN: the first two are scripts for the node.
not_ready_by() {
  kubectl delete events --field-selector=reason=NodeWasNotReady >/dev/null
  on_node "$1"
  wait_for_condition Ready Unknown
  "$share/nodevigil" why vm | tee -a "$run/why.txt" | grep "cannot reach the agent" >/dev/null ||
    flunk "why did not tell that the agent is out of reach: $(<"$run/why.txt")"
  on_node "$2"
  wait_for "the explanation" has_event Node NodeWasNotReady "$3"
  wait_for_health
}

history_has() {
  "$share/nodevigil" history --node vm --output json | jq --slurp --exit-status "$1"
}

check_reboots() {
  step "A clean reboot, a hard reset and a panic are told apart"
  wait_for "the clean reboot" has_event Node NodeRebooted "after a clean shutdown"
  reboot_by press_reset
  wait_for "the reset" has_event Node UncleanReboot "with no shutdown in"
  renew_agent
  reboot_by send_to_node "echo c >/proc/sysrq-trigger"
  wait_for "the panic" has_event Node KernelPanicked "Kernel panic - not syncing: sysrq triggered crash"
  renew_agent
}

check_not_ready() {
  step "A stopped kubelet and a cut link each explain their NotReady"
  not_ready_by "systemctl stop kubelet" "systemctl start kubelet" "NotReady for .*: the kubelet was down"
  not_ready_by "ip link set uplink0 down" "ip link set uplink0 up; ip route replace default via 10.0.2.2" \
    "the API server was out of reach for .*UplinkDown"
}

check_history() {
  check_reboots
  check_not_ready
  step "The history of all four boots is read through the API server"
  wait_for "the history" history_has '[.[] | select(.reason | test("Reboot|Panicked")) | .reason]
    == ["NodeRebooted", "UncleanReboot", "KernelPanicked"] and any(.reason == "OOMKilling" and .workload == "Deployment/hog")'
  "$share/nodevigil" history --node vm --evidence >"$run/history.txt"
  on_node "cat /var/lib/nodevigil/history.jsonl" >"$run/history.jsonl"
  ln -s nodevigil "$share/kubectl-nodevigil"
  on_node "sysctl -q net.ipv4.ip_forward=0"
  wait_for_condition NetworkProblem True
  PATH=$share:$PATH kubectl nodevigil why vm | tee -a "$run/why.txt" | grep "Last reboot: .*KernelPanicked" >/dev/null ||
    flunk "why did not name the panic: $(<"$run/why.txt")"
  on_node "sysctl -q net.ipv4.ip_forward=1"
  wait_for_health
}
