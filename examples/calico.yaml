# Calico with kube-proxy: no pod is scheduled before pod traffic and Services both work.
#
# Register nodes with: nodevigil.io/network-not-ready:NoSchedule
# Calico's own key, node.projectcalico.org/network-not-ready, does not suit: a calico-node that
# knows it removes it without waiting for kube-proxy.
#
# calico-node and kube-proxy must tolerate the taint. So must Typha and the Tigera operator,
# where they are used, unless they have nodes without the taint:
#   tolerations:
#   - {key: nodevigil.io/network-not-ready, operator: Exists}
gates:
- name: network
  taint: {key: nodevigil.io/network-not-ready}
  requires:
  - anyOf:
    - daemonSet: calico-system/calico-node   # installed by the operator
    - daemonSet: kube-system/calico-node     # installed from the manifest
  # Leave this out on k3s, and wherever else kube-proxy is no pod.
  - anyOf:
    - pod: {namespace: kube-system, selector: k8s-app=kube-proxy}     # kubeadm, EKS
    - pod: {namespace: kube-system, selector: component=kube-proxy}   # RKE2, GCE, AKS
  - file: /etc/cni/net.d/*calico.conflist
  # kubeadm's kube-proxy has no readiness probe, so it is Ready before it has written its rules.
  stableFor: 5s
  rearmOnReboot: true
  timeout: {after: 10m, action: warn}
