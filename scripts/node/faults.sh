# shellcheck shell=bash
# The fault matrix: each fault is caused for real, and must be seen, name its subject and clear.

: "${run:?}" "${matrix:?}"
uplink=uplink0
default_route="ip route replace default via 10.0.2.2"

# volume_pod NAME VOLUME COMMAND: a Deployment with that volume on /data.
volume_pod() {
  kubectl apply --filename=- >>"$run/apply.log" <<END
apiVersion: v1
kind: PersistentVolume
metadata: {name: $1}
spec:
  {capacity: {storage: 1Mi}, accessModes: [ReadWriteOnce], $2, nodeAffinity: {required: {nodeSelectorTerms:
    [matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]]}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: $1}
spec: {volumeName: $1, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: $1}
spec:
  selector: {matchLabels: {app: $1}}
  template:
    metadata: {labels: {app: $1}}
    spec:
      terminationGracePeriodSeconds: 1
      volumes: [{name: data, persistentVolumeClaim: {claimName: $1}}]
      containers:
      - {name: main, image: "localhost/busybox:test", command: [sh, -c, '$3'], volumeMounts: [{name: data, mountPath: /data}]}
END
  wait_for "the pod of $1" kubectl wait deployment "$1" --for=condition=Available --timeout=0
}

check_quiet() {
  step "Pod churn, veth links, a DHCP renewal, one-shot units and a reboot raise nothing"
  local round
  on_node "install -m 755 /dev/stdin /opt/site/dhcp <<'END'
#!/bin/sh
[ \$1 = bound ] || exit 0
ip address flush dev \$interface; ip address add \$ip/\$mask dev \$interface; ip route add default via \$router
END"
  for round in 1 2 3; do
    kubectl create deployment "churn-$round" --image=localhost/busybox:test --replicas=3 >>"$run/apply.log"
    wait_for "the pods" kubectl wait deployment "churn-$round" --for=condition=Available --timeout=0
    # The pods are gone before the address is, so that none is held up on its way out.
    kubectl delete deployment "churn-$round" --cascade=foreground --timeout="${timeout:?}s" >>"$run/apply.log"
    on_node "for unit in 1 2 3; do systemd-run --quiet --wait --unit=once --property=Type=oneshot true; done
      busybox udhcpc -qnf -i $uplink -s /opt/site/dhcp" >>"$run/faults.log"
  done
  reboot_by send_to_node "systemctl reboot"
  # What was only Unknown in the first minutes would be raised after them.
  wait_for "the grace after boot to pass" on_node "sleep 5; ((\$(cut -d. -f1 /proc/uptime) > 370))"
  wait_for_health
  ! kubectl get events --field-selector='source=nodevigil,type=Warning,reason!=NodeWasNotReady' --no-headers 2>/dev/null |
    grep . || flunk "a healthy node raised something"
  renew_agent
}

# Turns on the checks that need a config. Every interval and threshold keeps its default.
configure_checks() {
  local config
  on_node "mkdir -p /opt/www
    systemd-run --quiet --unit=www busybox httpd -f -p 127.0.0.1:8099 -h /opt/www
    systemd-run --quiet --unit=dns dnsmasq -k --no-resolv --bind-interfaces --listen-address=127.0.0.1 --host-record=site.test,192.0.2.1
    printf '[Service]\nExecStart=sleep infinity\n' >/etc/systemd/system/storage.service
    systemctl daemon-reload; systemctl start storage"
  config=$(kubectl get configmap nodevigil-config --namespace=nodevigil --output=jsonpath='{.data.config\.yaml}')
  config+=$'\nchecks: {units: {critical: [storage]}, reachability: {names: [site.test], urls: ["http://127.0.0.1:8099/"]}}'
  kubectl patch configmap nodevigil-config --namespace=nodevigil >>"$run/apply.log" \
    --patch="$(jq --null-input --arg config "$config" '{data: {"config.yaml": $config}}')"
  wait_for_condition UnitProblem False
}

check_network_faults() {
  fault "The uplink is set down" UplinkDown cut "$uplink is set down" \
    "ip link set $uplink down" "ip link set $uplink up; $default_route"
  follow UplinkDown
  fault "The default route is deleted" DefaultRouteLost NetworkProblem "IPv4 default route over $uplink" \
    "ip route del default" "$default_route"
  fault "Forwarding is turned off" IpForwardingOff NetworkProblem net.ipv4.ip_forward \
    "sysctl -q net.ipv4.ip_forward=0" "sysctl -q net.ipv4.ip_forward=1"
  follow DefaultRouteLost IpForwardingOff
  fault "Loopback is set down" LoopbackDown NetworkProblem "link lo" "ip link set lo down" "ip link set lo up"
  follow LoopbackDown
  fault "The uplink goes down for a second, 3 times" UplinkFlapping - "$uplink" \
    "for flap in 1 2 3; do ip link set $uplink down; sleep 1; ip link set $uplink up; $default_route; sleep 2; done" true
  fault "A bond's member loses its carrier" BondDegraded - "bond1.*member2" \
    "ip link add bond1 type bond mode active-backup miimon 100
    for at in 1 2; do ip link add member\$at master bond1 type veth peer name switch\$at; ip link set switch\$at up; done
    ip link set bond1 up; sleep 2; ip link set switch2 down" "ip link set switch2 up"
  fault "IPv6's uplink is a tunnel that cannot send" NicErrors - "that tunnel6 sent" \
    "ip route add unreachable 192.0.2.9; ip link add tunnel6 type sit local 10.0.2.15 remote 192.0.2.9
    ip link set tunnel6 up; ip address add fd00::2/64 dev tunnel6; ip -6 route add default dev tunnel6 metric 1
    systemd-run --quiet --unit=pings busybox ping6 -qi 0.5 fd00::1" "systemctl kill --signal=STOP pings"
  fault "The DNS server stops" DnsFailing - site.test "systemctl kill --signal=STOP dns" "systemctl kill --signal=CONT dns"
  fault "A URL's server stops" EgressFailing - 127.0.0.1:8099 "systemctl kill --signal=STOP www" "systemctl kill --signal=CONT www"
  follow BondDegraded NicErrors DnsFailing EgressFailing
}

has_no_failed_unit() {
  look
  shows 'nodevigil_problem_active.reason="UnitFailed". 0'
}

check_unit_faults() {
  # The kubelet's loop on the hung mount counts as one failure until its restarts are 10 minutes old.
  wait_for "the earlier failures to end" has_no_failed_unit
  fault "A unit fails" UnitFailed - "backup.service failed with result 'exit-code'" \
    "printf '[Service]\nType=oneshot\nExecStart=test -e /run/backup-works\n' >/etc/systemd/system/backup.service
    ! systemctl start backup" "touch /run/backup-works; systemctl start backup"
  follow UnitFailed
  fault "A critical unit is killed" CriticalUnitDown UnitProblem "storage.service failed with result 'signal'" \
    "systemctl kill --signal=KILL storage" "systemctl start storage"
  follow CriticalUnitDown
  fault "A unit crashes in a loop" UnitRestarting - crashing.service \
    "systemd-run --quiet --unit=crashing --property=Restart=always --property=RestartSec=3 sh -c 'test -e /run/cured && exec sleep infinity'" \
    "touch /run/cured"
}

check_resource_faults() {
  local stock="for disk in 1 2 3; do truncate --size=32M /var/tmp/disk\$disk; losetup /dev/loop1\$disk /var/tmp/disk\$disk; done"
  fault "\`/var/log\` fills at one stroke" DiskSpaceLow - "/var/log is 100% full" \
    "mount -t tmpfs -o size=1M full /mnt; mount --make-private /mnt
    for kept in pods journal containers; do mkdir /mnt/\$kept; mount --bind /var/log/\$kept /mnt/\$kept; done
    mount --rbind /mnt /var/log; ! cat /dev/zero >/var/log/filler" "rm /var/log/filler"
  follow DiskSpaceLow
  fault "\`/run\` has no inodes for 5 minutes" InodesLow ResourceExhausted "inodes of /run" \
    "mount -o remount,nr_inodes=10000 /run; mkdir /run/many; cd /run/many; seq \$((9700 - \$(df --output=iused /run | tail -1))) | xargs touch" \
    "rm -r /run/many"
  fault "The kubelet's certificate is not renewed" KubeletCertificateExpiring - kubelet-client-current.pem \
    "mkdir -p /data/kubelet/pki; cp /share/old.crt /data/kubelet/pki/kubelet-client-current.pem" \
    "cp /share/server.crt /data/kubelet/pki/kubelet-client-current.pem"
  fault "A RAID 5 loses a disk" RaidDegraded - "md0.*loop11" \
    "$stock; mdadm --quiet --create /dev/md0 --run --level=5 --raid-devices=3 /dev/loop1{1,2,3}; mdadm --wait /dev/md0 || true
    mdadm /dev/md0 --fail /dev/loop11" "mdadm /dev/md0 --remove /dev/loop11 --add /dev/loop11"
  fault "A multipath device loses a path" MultipathDegraded - "paths of mpatha .* sdb is offline" \
    "modprobe scsi_debug add_host=2; modprobe dm-round-robin; udevadm settle
    dmsetup create mpatha --uuid mpath-test --table '0 16384 multipath 0 0 1 1 round-robin 0 2 1 /dev/sda 1 /dev/sdb 1'
    udevadm settle; echo offline >/sys/block/sdb/device/state" "echo running >/sys/block/sdb/device/state"
  # It would keep udev from serving the faults above.
  fault "One process takes all inotify watches" InotifyExhausted - "no inotify watches.*held most by inotifywait" \
    "systemd-run --quiet --unit=watcher inotifywait -qmre delete_self /usr/lib/modules; sleep 9
    sysctl -q fs.inotify.max_user_watches=100" "sysctl -q fs.inotify.max_user_watches=99999"
  follow InodesLow KubeletCertificateExpiring InotifyExhausted RaidDegraded MultipathDegraded
  on_node "umount --lazy /var/log /mnt"

  kubectl create deployment leak --image=localhost/busybox:test >>"$run/apply.log" -- sh -c \
    "for child in \$(busybox seq 200); do sleep 99999 3<&0 4<&0 5<&0 6<&0 7<&0 8<&0 9<&0 & done; wait"
  wait_for "the leak" on_node "((\$(pgrep -cf 'sleep 99999') >= 200))"
  fault "A pod takes nearly all PIDs" PidsLow ResourceExhausted "held most by pod default/leak-.*Deployment/leak" \
    "sysctl -q kernel.threads-max=\$((\$(cut -d/ -f2 /proc/loadavg | cut -d' ' -f1) * 106 / 100))" \
    "[[ \$(setpriv --reuid=65534 busybox wget -qO- http://127.0.0.1:20266/conditions) != *leak* ]]
    sysctl -q kernel.threads-max=20000"
  fault "A pod takes nearly all descriptors" FileHandlesLow ResourceExhausted "held most by pod default/leak-" \
    "sysctl -q fs.file-max=\$((\$(cut -f1 /proc/sys/fs/file-nr) * 103 / 100))" "sysctl -q fs.file-max=9999999"
  follow PidsLow FileHandlesLow
  kubectl delete deployment leak >>"$run/apply.log"
}

check_storage_faults() {
  on_node "mkdir -p /srv/nfs /srv/volume /var/lib/docker; mount -t tmpfs export /srv/nfs
    echo '/srv/nfs 127.0.0.1(rw,fsid=0,no_root_squash,no_subtree_check)' >/etc/exports
    printf '[nfsd]\ngrace-time=10\nlease-time=10\n' >/etc/nfs.conf; systemctl start nfs-server
    mkfs.ext4 -qF /var/tmp/volume 16M; mount -o loop /var/tmp/volume /srv/volume
    mkfs.ext4 -qF /dev/md0; mount /dev/md0 /var/lib/docker" >>"$run/faults.log"
  volume_pod files "nfs: {server: 127.0.0.1, path: /}" "sleep 99999"
  volume_pod db "local: {path: /srv/volume}" "while sleep 1; do echo >/data/log; done"
  local filter="INPUT --protocol tcp --dport 2049 --jump DROP"
  fault "A pod's NFS server stops answering" MountHung - "nfs/files .nfs4. hangs in pod default/files-.*Deployment/files" \
    "iptables -I $filter" "iptables -D $filter"
  fault "The runtime's filesystem is remounted read-only" FilesystemIsReadOnly ReadonlyFilesystem "/var/lib/docker .ext4. on md0" \
    "mount -o remount,ro /var/lib/docker" "mount -o remount,rw /var/lib/docker"
  follow FilesystemIsReadOnly
  fault "The RAID 5 below it loses two disks" RaidFailed DiskProblem md0 \
    "mdadm /dev/md0 --fail /dev/loop11; mdadm /dev/md0 --fail /dev/loop12 || true" "umount /var/lib/docker; mdadm --stop /dev/md0"
  follow RaidFailed MountHung
  # Should the last writes have failed, their errors would hold the condition for half an hour.
  kubectl annotate node vm nodevigil.io/clear=DiskProblem >>"$run/apply.log"

  # The pod's deletion needs the volume to stay frozen, so one repair does for both.
  fault "A pod's volume is frozen" MountHung - "local-volume/db .ext4. is frozen in container main of pod default/db-" \
    "fsfreeze --freeze /srv/volume" true
  follow_until_repaired MountHung
  kubectl delete deployment db files --wait=false >>"$run/apply.log"
  fault "That pod is deleted" PodStuckTerminating - "Deployment/db.*sh .PID [0-9]+. is in state D on .*local-volume/db" \
    true "fsfreeze --unfreeze /srv/volume"
  follow PodStuckTerminating MountHung
}

check_daemon_faults() {
  local pid="\$(pidof containerd)"
  # Two stalls take nearly the check's interval, so that several looks in a row come early in one.
  fault "The runtime stalls for seconds at a time" RuntimeSlow - "containerd .* took" \
    "systemd-run --quiet --unit=stall sh -c \"while kill -STOP $pid; do sleep 4.4; kill -CONT $pid; sleep 0.1; done\"" \
    "systemctl stop stall; kill -CONT $pid"
  follow RuntimeSlow
  fault "The runtime hangs" ContainerdUnhealthy ContainerRuntimeUnhealthy "containerd.sock.*no answer" \
    "kill -STOP $pid" "kill -CONT $pid"
  follow ContainerdUnhealthy
  fault "The kubelet stops" KubeletUnhealthy KubeletUnhealthy 127.0.0.1:10999 "systemctl stop kubelet" "systemctl start kubelet"
  follow KubeletUnhealthy
  fault "The clock is set 3 hours ahead" ClockJumped - "forward by (2h59m|3h)" "date --set='3 hours'" true
  fault "It stays there" ClockSkewed ClockUnsynchronized "ahead of the API server" true "date --set='3 hours ago'"
  follow ClockJumped ClockSkewed
}

check_restart_loop() {
  fault "The kubelet never finishes starting" FrequentKubeletRestart FrequentKubeletRestart "starts of kubelet.service" \
    "mkdir /etc/systemd/system/kubelet.service.d
    printf '[Service]\nExecStartPre=false\nRestartSec=3\n' >/etc/systemd/system/kubelet.service.d/broken.conf
    systemctl daemon-reload; ! systemctl restart kubelet" \
    "rm -r /etc/systemd/system/kubelet.service.d; systemctl daemon-reload; systemctl restart kubelet"
  follow_until_repaired FrequentKubeletRestart
}

check_fault_matrix() {
  printf '%s\n' '| Fault | Reason | Seen | Cleared |' '|---|---|---|---|' >"$matrix"
  configure_checks
  # It takes the longest to clear.
  check_restart_loop
  check_network_faults
  check_unit_faults
  check_resource_faults
  check_storage_faults
  check_daemon_faults
  follow_all
  wait_for_health
}
