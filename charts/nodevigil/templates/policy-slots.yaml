{{- if .Values.admissionPolicy.enabled }}
{{- $policy := dict "root" . "suffix" "-slots" }}
{{ include "nodevigil.policy" $policy }}
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
    resourceRules:
      - apiGroups: [coordination.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [leases]
  variables:
    - name: node
      expression: {{ include "nodevigil.tokenNode" . }}
    - name: gate
      expression: object.metadata.?labels[?'nodevigil.io/gate'].orValue('')
    - name: holder
      expression: object.?spec.?holderIdentity.orValue('')
  validations:
    - message: an agent may write no Lease but a gate's slot
      reason: Forbidden
      expression: >-
        variables.node != '' && variables.gate != '' && object.metadata.name.startsWith('nodevigil-' + variables.gate + '-') &&
        (oldObject == null || oldObject.metadata.?labels[?'nodevigil.io/gate'].orValue('') == variables.gate)
    - message: an agent may give a slot only to its own node, and only a free one
      reason: Forbidden
      expression: >-
        variables.holder == '' || variables.holder == variables.node &&
          (oldObject == null || oldObject.?spec.?holderIdentity.orValue('') in ['', variables.node])
---
{{ include "nodevigil.policyBinding" $policy }}
---
{{- $policy = dict "root" . "suffix" "-slot-holders" }}
# An agent frees the slot of a Node that has been deleted. This runs once for each Node, when a slot changes.
{{ include "nodevigil.policy" $policy }}
  paramKind: {apiVersion: v1, kind: Node}
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
    objectSelector:
      matchExpressions: [{key: nodevigil.io/gate, operator: Exists}]
    resourceRules:
      - apiGroups: [coordination.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [leases]
  validations:
    - message: an agent may not free the slot of another Node that exists
      reason: Forbidden
      expression: >-
        params.metadata.name != oldObject.?spec.?holderIdentity.orValue('') ||
        params.metadata.uid != oldObject.metadata.?annotations[?'nodevigil.io/node-uid'].orValue(params.metadata.uid) ||
        params.metadata.name == {{ include "nodevigil.tokenNode" . }}
---
{{ include "nodevigil.policyBinding" $policy }}
  paramRef:
    selector: {}
    parameterNotFoundAction: Allow
{{- end }}
