{{- if .Values.admissionPolicy.enabled }}
{{- $policy := dict "root" . "suffix" "-events" }}
{{ include "nodevigil.policy" $policy }}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [events]
  variables:
    - name: node
      expression: {{ include "nodevigil.tokenNode" . }}
  validations:
    - message: an agent may create events only on its own Node or on a pod, and only in the name of its own node
      reason: Forbidden
      expression: >-
        variables.node != '' && object.?source.?host.orValue('') == variables.node &&
        object.?reportingInstance.orValue('') in ['', variables.node] &&
        (object.involvedObject.?kind.orValue('') == 'Pod' ||
          object.involvedObject.?kind.orValue('') == 'Node' && object.involvedObject.?name.orValue('') == variables.node)
---
{{ include "nodevigil.policyBinding" $policy }}
{{- end }}
