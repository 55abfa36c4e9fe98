{{- if .Values.admissionPolicy.enabled }}
{{- $policy := dict "root" . "suffix" "-taints" }}
{{ include "nodevigil.policy" $policy }}
  {{- if .Values.liveReload }}
  paramKind: {apiVersion: v1, kind: ConfigMap}
  {{- end }}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes, nodes/status]
  variables:
    # Before and after: the keys that the agent's annotations record. They let it finish the work of a gate that the
    # config has lost, so they too can gain only a configured key.
    - name: recorded
      expression: >-
        [dyn(oldObject), dyn(object)].map(node, ['nodevigil.io/gate-taints', 'nodevigil.io/taints']
          .map(name, string(node.metadata.?annotations[?name].orValue(''))).join(',').split(',').map(item, item.split(':')[0]))
    - name: taints
      expression: object.spec.?taints.orValue([])
    - name: oldTaints
      expression: oldObject.spec.?taints.orValue([])
    # The policy for the Node refuses Kubernetes' own taints, in words of its own.
    - name: moved
      expression: >-
        (variables.taints.filter(taint, !(taint in variables.oldTaints)) +
          variables.oldTaints.filter(taint, !(taint in variables.taints)))
          .map(taint, string(taint.key)).filter(key, !key.matches('^(node|node-role|node[.]cloudprovider)[.]kubernetes[.]io/'))
    - name: newKeys
      expression: >-
        (variables.moved + variables.recorded[1]).filter(key, key != '' && !(key in variables.recorded[0]))
        {{- if include "nodevigil.followsReadinessRules" . }}
          .filter(key, !key.startsWith('readiness.k8s.io/'))
        {{- end }}
    {{- if .Values.liveReload }}
    - name: lines
      expression: string(params.?data[?'config.yaml'].orValue('')).split('\n')
    # CEL has no YAML parser. Outside a comment, KEY must follow `key:` or an anchor, or have a line to itself.
    - name: keyLine
      expression: >-
        r'''^(([^#]|\S#|"[^"]*"|'[^']*')*((^|[\s{,])["']?key["']?\s*:|&\S+\s))?\s*["']?KEY["']?\s*([,}#]|$)'''
    {{- end }}
  validations:
    - message: an agent may change only the taints of the gates in its ConfigMap
      reason: Forbidden
      {{- if .Values.liveReload }}
      expression: >-
        variables.newKeys.all(key, variables.lines.exists(line,
          line.contains(key) && line.matches(variables.keyLine.replace('KEY', key.replace('.', '[.]')))))
      {{- else }}
      {{- $keys := list }}
      {{- range (include "nodevigil.config" . | fromYaml).gates }}
      {{- if kindIs "map" .taint }}{{ $keys = append $keys (toString .taint.key) }}{{ end }}
      {{- end }}
      expression: >-
        variables.newKeys.all(key, key in {{ toJson $keys }})
      {{- end }}
---
{{ include "nodevigil.policyBinding" $policy }}
  {{- if .Values.liveReload }}
  paramRef:
    name: {{ include "nodevigil.configMap" (dict "root" . "key" "config") | quote }}
    namespace: {{ .Release.Namespace | quote }}
    # Deny comes before `matchConditions`, so a deleted ConfigMap would stop the kubelets' writes too.
    parameterNotFoundAction: Allow
  {{- end }}
{{- end }}
