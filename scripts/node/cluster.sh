# shellcheck shell=bash
# A cluster of one real node: a control plane on loopback, and a QEMU guest with its own kernel, systemd, containerd
# and kubelet. Faults caused in the guest touch nothing outside it. $run holds all state, and $share is its /share.

: "${run:?}" "${disk:?}" "${tools:?}"
share=$run/share
api_port=6443
# The guest's processor is emulated, and may share a core with other work. Only a failure waits this long.
timeout=${NODEVIGIL_TIMEOUT:-900}

# wait_for WHAT COMMAND...
wait_for() {
  local what=$1 deadline=$((SECONDS + timeout))
  shift
  until "$@" >"$run/last-attempt.log" 2>&1; do
    ((SECONDS < deadline)) || flunk "waited $timeout s in vain for $what: $(<"$run/last-attempt.log")"
    sleep 1
  done
}

flunk() {
  echo "FAILED: $*" >&2
  exit 1
}

# Gives the guest a script to run as root, and prints the job's path.
send_to_node() {
  local draft
  draft=$(mktemp "$share/jobs/XXXXXXXX")
  echo "$1" >"$draft"
  mv "$draft" "$draft.sh"
  echo "$draft.sh"
}

# on_node SCRIPT: gives its output and its status.
on_node() {
  local job deadline=$((SECONDS + timeout))
  job=$(send_to_node "$1")
  until [[ -s $job.status ]]; do
    ((SECONDS < deadline)) || flunk "the node did not finish: $1"
    sleep 0.2
  done
  cat "$job.out"
  return "$(<"$job.status")"
}

# serve PROGRAM FLAG...: the script's PID namespace ends it.
serve() {
  "$@" >"$run/$1.log" 2>&1 &
}

# write_kubeconfig FILE HOST TOKEN
write_kubeconfig() {
  cat >"$1" <<END
apiVersion: v1
kind: Config
current-context: test
clusters: [{name: test, cluster: {server: "https://$2:$api_port", certificate-authority: server.crt}}]
users: [{name: test, user: {token: $3}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
END
}

# The tokens can be plain, since nothing outside the script's network namespace reaches the API server.
write_credentials() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 7 -subj /CN=test \
    -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=IP:127.0.0.1,IP:10.0.2.2,IP:10.96.0.1 \
    -keyout "$run/server.key" -out "$run/server.crt" 2>"$run/openssl.log"
  cp "$run/server.crt" "$share/"
  faketime -f -95d openssl req -x509 -key "$run/server.key" -days 100 -subj /CN=old -out "$share/old.crt"
  printf '%s\n' admin,admin,1,system:masters kubelet,system:node:vm,2,system:nodes >"$run/tokens.csv"
  write_kubeconfig "$run/kubeconfig" 127.0.0.1 admin
  write_kubeconfig "$share/kubelet.kubeconfig" 10.0.2.2 kubelet
  export KUBECONFIG=$run/kubeconfig KUBECACHEDIR=$run/kubectl-cache
}

start_control_plane() {
  # Without progress reports, a watch on an old etcd can end at once.
  ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL=1s serve etcd --data-dir="$run/etcd" --unsafe-no-fsync
  serve kube-apiserver --etcd-servers=http://127.0.0.1:2379 --secure-port=$api_port \
    --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none \
    --service-cluster-ip-range=10.96.0.0/24 --tls-cert-file="$run/server.crt" --tls-private-key-file="$run/server.key" \
    --token-auth-file="$run/tokens.csv" --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction \
    --kubelet-preferred-address-types=InternalIP --allow-privileged --service-account-key-file="$run/server.crt" \
    --service-account-signing-key-file="$run/server.key" --service-account-issuer=https://kubernetes.default.svc
  wait_for "the API server" kubectl get --raw /readyz
  local common=(--kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0)
  serve kube-scheduler "${common[@]}"
  serve kube-controller-manager "${common[@]}" --root-ca-file="$run/server.crt" --use-service-account-credentials=false \
    --service-account-private-key-file="$run/server.key" --flex-volume-plugin-dir="$run/flex"
}

# The image of the pods' sandboxes, and of the workloads. It sleeps unless given a command.
write_busybox_image() {
  local program
  install -D "$disk/busybox" "$run/busybox/bin/busybox"
  for program in sh sleep tail; do ln -s busybox "$run/busybox/bin/$program"; done
  write_image "$share/busybox-image.tar" localhost/busybox:test '["/bin/sleep", "1000000"]' "amd64=$run/busybox"
}

boot_node() {
  # A starved emulator is not a fault of the node.
  local tolerance="nosoftlockup rcupdate.rcu_cpu_stall_suppress=1 systemd.default_timeout_start_sec=$timeout"
  # This memory outlasts a reboot, and keeps a panic's log.
  local ramoops="memmap=1M\$0x60000000 ramoops.mem_address=0x60000000 ramoops.mem_size=0x100000 ramoops.record_size=0x20000 panic=1"
  mkfifo "$run"/monitor.{in,out}
  write_busybox_image
  cp scripts/node/guest "$(command -v kubelet)" "$share/"
  TMPDIR=$run serve qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 3G -display none -serial "file:$run/console.log" \
    -kernel "$disk/vmlinuz" -initrd "$disk/initrd" \
    -append "root=/dev/vda rw console=ttyS0 quiet mitigations=off $tolerance $ramoops" -monitor "pipe:$run/monitor" \
    -drive "file=$disk/root.img,format=raw,if=virtio,snapshot=on" -nic user,model=virtio-net-pci,hostfwd=tcp:10.0.2.15:10250-:10250 \
    -device virtio-rng-pci -virtfs "local,path=$share,mount_tag=share,security_model=none"
}

# start_cluster IMAGE_ARCHIVE
start_cluster() {
  mkdir -p "$share/jobs"
  cp "$1" "$share/nodevigil-image.tar"
  local layer
  layer=$(tar -xOf "$1" manifest.json | jq --raw-output '.[0].Layers[0]')
  tar -xOf "$1" "$layer" | tar -xC "$share" ./nodevigil
  ip link set lo up
  # The API server reaches the kubelet at the node's address, which QEMU forwards.
  ip route add local 10.0.2.15 dev lo src 127.0.0.1
  write_credentials
  boot_node
  start_control_plane
  wait_for "the node to register" kubectl get node vm
}
