# shellcheck shell=bash
# Sourced by the other scripts: finds the programs that they need, or installs them into a cache.
# Nothing here needs root or changes anything outside that cache.

tools=${NODEVIGIL_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/nodevigil}
# Debian keeps systemd's daemons off the PATH.
export PATH=$PATH:/usr/lib/systemd:/lib/systemd:$tools/bin

fail() {
  echo "$*" >&2
  exit 2
}

have() {
  local program
  for program; do command -v "$program" >/dev/null || return 1; done
}

need_cargo() {
  have cargo || fail "Install Rust 1.95 or later: https://rustup.rs"
}

# conda_install NAME ADVICE PACKAGE...: makes $tools/NAME, or gives the advice if nothing can.
conda_install() {
  local prefix=$tools/$1 advice=$2 installer
  shift 2
  [[ -f $prefix/.complete ]] && return
  for installer in micromamba mamba conda; do
    have "$installer" || continue
    echo "Installing $* into $prefix" >&2
    rm -rf "$prefix"
    "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2 ||
      fail "$installer could not install $*"
    touch "$prefix/.complete"
    return
  done
  fail "$advice, or install micromamba and run this again."
}

# install_kubernetes ADVICE
install_kubernetes() {
  conda_install kubernetes-1.34 "$1" etcd kubernetes-server=1.34 kubernetes-client=1.34
  export KUBEBUILDER_ASSETS=$tools/kubernetes-1.34/bin
}

# Leaves etcd, kube-apiserver and kubectl in KUBEBUILDER_ASSETS or on the PATH.
need_control_plane() {
  if [[ -n ${KUBEBUILDER_ASSETS:-} ]]; then
    have "$KUBEBUILDER_ASSETS"/{etcd,kube-apiserver,kubectl} ||
      fail "KUBEBUILDER_ASSETS=$KUBEBUILDER_ASSETS must hold etcd, kube-apiserver and kubectl."
  elif ! have etcd kube-apiserver kubectl; then
    install_kubernetes "Put etcd, kube-apiserver and kubectl on the PATH or in KUBEBUILDER_ASSETS"
  fi
}

# Leaves all that a cluster with a node needs on the PATH.
need_whole_kubernetes() {
  local programs=(etcd kube-apiserver kube-controller-manager kube-scheduler kubeadm kubectl kubelet)
  have "${programs[@]}" && return
  install_kubernetes "Put ${programs[*]} on the PATH"
  PATH=$KUBEBUILDER_ASSETS:$PATH
}

# need_from_conda PROGRAM PACKAGE
need_from_conda() {
  have "$1" && return
  conda_install "$1" "Put $1 on the PATH" "$2"
  mkdir -p "$tools/bin"
  ln -sf "$tools/$1/bin/$1" "$tools/bin/$1"
}

# Runs an apt program on package lists of our own: the machine's may be missing or stale.
private_apt() {
  "$1" -o "Dir::State::Lists=$tools/apt/lists" -o "Dir::Cache=$tools/apt" -o Debug::NoLocking=true \
    -o "APT::Sandbox::User=$(id -un)" "${@:2}"
}

# debian_unpack ROOT PACKAGE: unpacks the package and the shared libraries that this machine lacks.
debian_unpack() {
  local root=$1 package=$2 libraries deb
  echo "Unpacking Debian's $package into $root" >&2
  mapfile -t libraries < <(private_apt apt-get install --simulate --no-install-recommends "$package" |
    awk '$1 == "Inst" && $2 ~ /^lib/ && $2 !~ /^libjs-/ { print $2 }')
  rm -rf "$root"
  mkdir -p "$root"
  (cd "$root" && private_apt apt-get download -qq "$package" "${libraries[@]}") || fail "Could not download $package."
  for deb in "$root"/*.deb; do
    dpkg-deb --extract "$deb" "$root"
    rm "$deb"
  done
  touch "$root/.complete"
}

# need_from_debian PROGRAM PACKAGE...: takes the first of the packages that this release has.
need_from_debian() {
  local program=$1 package root path libraries
  shift
  have "$program" && return
  have apt-get dpkg-deb || fail "Put $program on the PATH."
  if [[ -z ${apt_is_updated:-} ]]; then
    mkdir -p "$tools"/apt/{lists,archives}/partial "$tools/bin"
    private_apt apt-get update -qq >&2 || fail "apt-get could not fetch its package lists. Put $program on the PATH."
    apt_is_updated=true
  fi
  for package; do
    [[ $(private_apt apt-cache show "$package" 2>/dev/null) ]] && break
  done
  root=$tools/debian/$package
  [[ -f $root/.complete ]] || debian_unpack "$root" "$package"
  path=$(find "$root" -type f \( -path "*bin/$program" -o -path "*/lib/systemd/$program" \) -print -quit)
  [[ $path ]] || fail "Debian's $package has no $program. Put it on the PATH."
  libraries=$(find "$root" -name 'lib*.so*' ! -name '*.gz' -printf '%h\n' | sort -u | paste -sd:)
  printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' "$libraries" "$path" >"$tools/bin/$program"
  chmod +x "$tools/bin/$program"
}

need_helm() {
  need_from_conda helm kubernetes-helm
}

# Its rollback differs from that of Helm 4.
need_helm_3() {
  have helm-3 && return
  conda_install helm-3 "Put Helm 3 on the PATH as helm-3" kubernetes-helm=3
  mkdir -p "$tools/bin"
  ln -sf "$tools/helm-3/bin/helm" "$tools/bin/helm-3"
}

# Debian builds its Prometheus without Kubernetes discovery, which our scrape config needs.
need_prometheus() {
  have prometheus && grep -q kubernetes_sd_configs "$(command -v prometheus)" && return
  conda_install prometheus "Put a prometheus with Kubernetes discovery on the PATH" prometheus
  PATH=$tools/prometheus/bin:$PATH
}

need_test_tools() {
  need_cargo
  need_control_plane
  [[ -x ${KUBEBUILDER_ASSETS:-}/kube-controller-manager ]] || need_from_conda kube-controller-manager kubernetes-server=1.34
  [[ -x ${KUBEBUILDER_ASSETS:-}/kubeadm ]] || need_from_conda kubeadm kubernetes-server=1.34
  need_helm
  need_helm_3
  need_from_conda shellcheck shellcheck
  need_prometheus
  need_from_conda faketime libfaketime
  need_from_debian promtool promtool prometheus
  need_from_debian containerd containerd
  need_from_debian ip iproute2
  need_from_debian strace strace
  need_from_debian openssl openssl
  need_from_debian journalctl systemd
  need_from_debian systemd-journald systemd
  need_from_debian systemd-journal-remote systemd-journal-remote
}
