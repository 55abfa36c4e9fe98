{{- if .Values.admissionPolicy.enabled }}
{{- $others := .Values.admissionPolicy.addedByWebhooks | default dict }}
{{- $webhook := "; if a mutating webhook adds one, list it in the chart's admissionPolicy.addedByWebhooks" }}
{{ include "nodevigil.policy" (dict "root" .) }}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes, nodes/status]
  variables:
    - name: labels
      expression: object.metadata.?labels.orValue({})
    - name: oldLabels
      expression: oldObject.metadata.?labels.orValue({})
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: oldAnnotations
      expression: oldObject.metadata.?annotations.orValue({})
    - name: changedAnnotations
      expression: >-
        variables.annotations.filter(key, variables.annotations[?key] != variables.oldAnnotations[?key]) +
        variables.oldAnnotations.filter(key, !(key in variables.annotations))
    - name: taints
      expression: object.spec.?taints.orValue([])
    - name: oldTaints
      expression: oldObject.spec.?taints.orValue([])
    - name: addedTaints
      expression: variables.taints.filter(taint, !(taint in variables.oldTaints))
    - name: removedTaints
      expression: variables.oldTaints.filter(taint, !(taint in variables.taints))
    - name: conditions
      expression: object.status.?conditions.orValue([])
    - name: oldConditions
      expression: oldObject.status.?conditions.orValue([])
  # Without `reason: Forbidden` a denial is a 422, which the agent would take for a lost race.
  validations:
    - message: an agent may change only the Node that its pod runs on
      reason: Forbidden
      expression: >-
        {{ include "nodevigil.tokenNode" . }} == object.metadata.name
    # The cap counts tainted Nodes by the labels under this prefix.
    - message: an agent may not change labels, owners or finalizers, but for the labels of its taints{{ $webhook }}
      reason: Forbidden
      expression: >-
        variables.oldLabels.all(key, key in variables.labels || key.startsWith('nodevigil.io/tainted-')) &&
        variables.labels.all(key, key.startsWith('nodevigil.io/tainted-') ||
          variables.labels[?key] == variables.oldLabels[?key] || key in {{ $others.labels | default list | toJson }}) &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers
    - message: only an operator may set nodevigil.io/clear or change nodevigil.io/override
      reason: Forbidden
      expression: >-
        variables.changedAnnotations.all(key,
          key != 'nodevigil.io/override' && !(key == 'nodevigil.io/clear' && key in variables.annotations))
    - message: only an operator may change nodevigil.io/silence
      reason: Forbidden
      expression: "!('nodevigil.io/silence' in variables.changedAnnotations)"
    - message: an agent may change only annotations under nodevigil.io/ that are its own{{ $webhook }}
      reason: Forbidden
      expression: >-
        variables.changedAnnotations.all(key,
          key in ['armed-boot-id', 'boot-id', 'clear', 'cleared-lines', 'conditions', 'gate-taints', 'heartbeat-period',
            'machine', 'met-gates', 'slots', 'taints', 'wanted-slots'].map(name, 'nodevigil.io/' + name) ||
          {{- if include "nodevigil.followsReadinessRules" . }}
          key.startsWith('readiness.k8s.io/bootstrap-completed-') && !(key in variables.oldAnnotations) ||
          {{- end }}
          key in variables.annotations && key in {{ $others.annotations | default list | toJson }})
    - message: an agent may change nothing in spec but taints
      reason: Forbidden
      expression: >-
        [dyn(object.spec), dyn(oldObject.spec)].all(spec, spec.all(field,
          field == 'taints' || dyn(object.spec)[?field] == dyn(oldObject.spec)[?field]))
    # Other prefixes in Kubernetes' domains, such as the cluster autoscaler's, are meant for startup taints.
    - message: an agent may not change Kubernetes' own taints
      reason: Forbidden
      expression: >-
        (variables.addedTaints + variables.removedTaints).all(taint,
          !taint.key.matches('^(node|node-role|node[.]cloudprovider)[.]kubernetes[.]io/'))
    - message: an agent may not add a NoExecute taint
      reason: Forbidden
      expression: variables.addedTaints.all(taint, taint.effect != 'NoExecute')
    - message: an agent may change nothing in status but conditions
      reason: Forbidden
      expression: >-
        [dyn(object.status), dyn(oldObject.status)].all(status, status.all(field,
          field == 'conditions' || dyn(object.status)[?field] == dyn(oldObject.status)[?field]))
    - message: an agent may not change the kubelet's conditions
      reason: Forbidden
      expression: >-
        ['Ready', 'MemoryPressure', 'DiskPressure', 'PIDPressure', 'NetworkUnavailable'].all(name,
          variables.conditions.filter(c, c.type == name) == variables.oldConditions.filter(c, c.type == name))
---
{{ include "nodevigil.policyBinding" (dict "root" .) }}
{{- end }}
