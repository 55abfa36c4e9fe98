# shellcheck shell=bash
# A static pod from kubeadm's own manifest, rolled out by the real kubelet, also with the API server cut off.

: "${run:?}" "${share:?}" "${disk:?}" "${manifests:?}"

# Its image answers etcd's probes, and exits on a flag that it does not know.
install_etcd() {
  local root=$run/etcd-image
  install -D "$disk/busybox" "$root/bin/busybox"
  mkdir "$root/www"
  touch "$root"/www/{livez,readyz}
  install /dev/stdin "$root/bin/etcd" <<'END'
#!/bin/busybox sh
case $* in *--snapshot-cuont*) exit 2 ;; esac
busybox httpd -p 127.0.0.1:2381 -h /www
trap exit TERM
busybox sleep 1000000 &
wait
END
  write_image "$share/etcd.tar" localhost/etcd:test '["/bin/etcd"]' "amd64=$root"
  KUBEADM_INIT_DRYRUN_DIR=$share kubeadm init phase etcd local --dry-run --config=/dev/stdin >"$run/kubeadm.log" <<'END'
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 10.0.2.15}
nodeRegistration: {name: vm, criSocket: "unix:///nonexistent"}
timeouts: {controlPlaneComponentHealthCheck: 40s}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
etcd: {local: {imageRepository: localhost, imageTag: test, dataDir: /var/lib/etcd}}
END
  on_node "ctr --namespace k8s.io images import /share/etcd.tar; cp /share/etcd.yaml $manifests/" >/dev/null
}

# edit_etcd SED_SCRIPT
edit_etcd() {
  on_node "sed -i '$1' $manifests/etcd.yaml"
}

wait_for_etcd() {
  on_node "/share/nodevigil pods wait kube-system/etcd --timeout ${1:-10m}" >>"$run/rollouts.txt"
}

agent_shows() {
  ask_agent "20266/$1" | tee /dev/stderr | grep -E "$2"
}

# roll_out_etcd COUNT: an edit that works, one that does not, and its repair.
roll_out_etcd() {
  edit_etcd "s/--snapshot-count=.*/--snapshot-count=$1/"
  wait_for_etcd || flunk "the edit did not roll out: $(<"$run/rollouts.txt")"
  on_node "grep -qa -e --snapshot-count=$1 /proc/[0-9]*/cmdline" || flunk "pods wait returned before the edit ran"
  on_node "/share/nodevigil pods --static" | tee -a "$run/rollouts.txt" | grep -E '^etcd .* \+[0-9ms]+ +\+[0-9ms]+ +ready +--snapshot-count$' >/dev/null ||
    flunk "the table lacks the rollout: $(<"$run/rollouts.txt")"
  edit_etcd s/--snapshot-count/--snapshot-cuont/
  wait_for "the crash loop" agent_shows conditions \
    "StaticPodNotReady.*(CrashLoopBackOff|Error) in container etcd .exit code 2.*added --snapshot-cuont, removed --snapshot-count"
  on_node "/share/nodevigil pods --static" >>"$run/rollouts.txt"
  ! grep -E '\+[0-9ms]+ +\+[0-9ms]+ +NotReady' "$run/rollouts.txt" || flunk "the crash loop passed for Ready"
  edit_etcd s/--snapshot-cuont/--snapshot-count/
  wait_for_etcd || flunk "the repair did not roll out: $(<"$run/rollouts.txt")"
}

check_rollouts() {
  step "A static pod's edit is written, taken and Ready, and a broken one is named"
  install_etcd
  wait_for_etcd || flunk "etcd did not start: $(<"$run/rollouts.txt")"
  roll_out_etcd 20000
  wait_for "the rollout's event" has_event Node StaticPodRolledOut "Ready after [0-9ms]+ .--snapshot-count"
  wait_for_health

  step "pods wait holds while the kubelet is stopped"
  on_node "systemctl stop kubelet"
  edit_etcd "s|path: /var/lib/etcd|path: /var/lib/etcd-restored|"
  ! wait_for_etcd 30s || flunk "pods wait returned with the kubelet stopped"
  on_node "systemctl start kubelet"
  wait_for_etcd || flunk "the restore did not roll out: $(<"$run/rollouts.txt")"
  on_node "test -d /var/lib/etcd-restored" || flunk "pods wait returned before the kubelet took the volume"

  step "The same edits show with the API server cut off"
  on_node "ip route add unreachable 10.0.2.2/32"
  wait_for "the watch to fail" agent_shows status '"source":"api","ready":false,"stale":true'
  roll_out_etcd 30000
  on_node "ip route del unreachable 10.0.2.2/32; rm $manifests/etcd.yaml"
  wait_for "the event of that time" has_event Node StaticPodRolledOut "as far as the runtime can tell"
  wait_for "the removal" has_event Node StaticPodRemoved etcd.yaml
  wait_for_health
  "$share/nodevigil" pods changes --node vm --source file >>"$run/rollouts.txt"
  ! has_event Node MirrorPodStale . &>/dev/null || flunk "a rollout was taken for a stale mirror"
}
