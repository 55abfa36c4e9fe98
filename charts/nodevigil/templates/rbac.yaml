apiVersion: v1
kind: ServiceAccount
{{ include "nodevigil.metadata" (dict "root" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "nodevigil.clusterMetadata" (dict "root" .) }}
rules:
  # Taints and annotations. RBAC cannot say "its own Node": the admission policy does.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # Conditions.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # Gates that wait for a CSI driver.
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [list, watch]
  # In any namespace, since a pod's incident is an event on that pod too.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if include "nodevigil.followsReadinessRules" . }}
  - apiGroups: [readiness.node.x-k8s.io]
    resources: [nodereadinessrules]
    verbs: [get, list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [nodereadinessrules.readiness.node.x-k8s.io]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "nodevigil.metadata" (dict "root" .) }}
rules:
  # The slots that cap how many nodes a continuous gate taints at once.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "nodevigil.clusterMetadata" (dict "root" .) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "nodevigil.name" . | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "nodevigil.name" . | quote }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "nodevigil.metadata" (dict "root" .) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "nodevigil.name" . | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "nodevigil.name" . | quote }}, namespace: {{ .Release.Namespace | quote }}}
