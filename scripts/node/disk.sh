# shellcheck shell=bash
# The test node's disk: plain Debian, which runs /share/guest as it boots. It is built once, and never written again.

disk=${tools:?}/node-bookworm-2

need_disk() {
  [[ -f $disk/.complete ]] && return
  echo "Building the node's disk in $disk" >&2
  local root=$disk/root
  rm -rf --one-file-system "$disk"
  mkdir -p "$disk"
  mmdebstrap --quiet --variant=essential bookworm "$root" \
    --include=systemd-sysv,udev,dbus,kmod,iproute2,iptables,procps,mount,e2fsprogs,busybox-static \
    --include=mdadm,dmsetup,xfsprogs,nfs-kernel-server,dnsmasq-base,inotify-tools \
    --include=containerd,runc,containernetworking-plugins,linux-image-amd64,zstd

  mkdir "$root/share"
  echo vm >"$root/etc/hostname"
  echo '127.0.0.1 localhost vm' >"$root/etc/hosts"
  : >"$root/etc/resolv.conf"
  printf '%s\n' '/dev/vda / ext4 defaults 0 1' 'share /share 9p trans=virtio,msize=1048576 0 0' >"$root/etc/fstab"
  cat >"$root/etc/systemd/system/guest.service" <<'END'
[Unit]
RequiresMountsFor=/share
[Service]
ExecStart=/bin/bash /share/guest
StandardOutput=journal+console
OOMScoreAdjust=-1000
[Install]
WantedBy=multi-user.target
END
  systemctl --quiet --root="$root" enable guest.service
  # The scripts start them, once they are configured.
  systemctl --quiet --root="$root" disable containerd.service nfs-server.service nfs-blkmap.service

  cp "$root"/boot/vmlinuz-* "$disk/vmlinuz"
  cp "$root"/boot/initrd.img-* "$disk/initrd"
  cp "$root/bin/busybox" "$disk/busybox"
  mkfs.ext4 -q -d "$root" "$disk/root.img" 8G >/dev/null
  rm -rf --one-file-system "$root"
  touch "$disk/.complete"
}
