{{- if and .Values.resourceQuota.enabled (hasPrefix "system-" .Values.priorityClassName) (ne .Release.Namespace "kube-system") }}
---
apiVersion: v1
kind: ResourceQuota
{{ include "nodevigil.metadata" (dict "root" .) }}
spec:
  # GKE admits a pod of this class outside kube-system only under a quota for it.
  hard: {pods: {{ int64 .Values.resourceQuota.pods | toString | quote }}}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote .Values.priorityClassName }}]}
{{- end }}
{{- $asked := (.Values.openshift | default dict).enabled }}
{{- if kindIs "bool" $asked | ternary $asked (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "nodevigil.metadata" (dict "root" . "name" (print (include "nodevigil.name" .) "-scc")) }}
# The host's network and paths need it, with `privileged: false` too.
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:privileged"}
subjects:
  - {kind: ServiceAccount, name: {{ include "nodevigil.name" . | quote }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
