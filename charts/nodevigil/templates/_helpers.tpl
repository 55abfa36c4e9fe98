{{/* The stem of each object's name. As a dependency, the chart has its parent's release. */}}
{{- define "nodevigil.name" -}}
{{ .Release.Name }}{{ if not (contains "nodevigil" .Release.Name) }}-nodevigil{{ end }}
{{- end }}

{{- define "nodevigil.selector" -}}
app.kubernetes.io/name: nodevigil
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "nodevigil.labels" -}}
{{ include "nodevigil.selector" . }}
app.kubernetes.io/component: agent
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- with .Values.extraLabels }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* The metadata of a cluster-wide object. Takes `root`, and optionally a `suffix` for the name. */}}
{{- define "nodevigil.clusterMetadata" -}}
metadata:
  name: {{ print (include "nodevigil.name" .root) (.suffix | default "") | quote }}
  labels:
    {{- include "nodevigil.labels" .root | nindent 4 }}
{{- end }}

{{/* The metadata of a namespaced object. Takes `root`, and optionally a `name` and more `labels`. */}}
{{- define "nodevigil.metadata" -}}
metadata:
  name: {{ .name | default (include "nodevigil.name" .root) | quote }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels:
    {{- include "nodevigil.labels" .root | nindent 4 }}
    {{- with .labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

{{/* The name of the ConfigMap that holds one of the values. Takes `root` and that value's `key`. */}}
{{- define "nodevigil.configMap" -}}
{{- $content := eq .key "config" | ternary (include "nodevigil.config" .root) (toJson .root.Values.plugins) -}}
{{ include "nodevigil.name" .root }}-{{ .key }}
{{- if not .root.Values.liveReload }}-{{ sha256sum $content | trunc 10 }}{{ end }}
{{- end }}

{{/* The agent's config as YAML: `config`, with the node-health gate before the user's own. */}}
{{- define "nodevigil.config" -}}
{{- $config := deepCopy (.Values.config | default dict) }}
{{- $gates := $config.gates | default list }}
{{- $own := deepCopy (.Values.nodeHealth | default dict) }}
{{- $wanted := $own.enabled }}
{{- range $gates }}
  {{- $taint := kindIs "map" .taint | ternary .taint dict }}
  {{- if $wanted }}
    {{- $effects := compact (list $taint.effect $own.taint.effect) | uniq }}
    {{- $sameTaint := and (eq (toString $taint.key) $own.taint.key) (lt (len $effects) 2) }}
    {{- $wanted = not (or $sameTaint (eq (toString .name) "node-health")) }}
  {{- end }}
{{- end }}
{{- if $wanted }}
  {{- /* The agent refuses a gate that waits on a condition whose detector is disabled. */}}
  {{- $raisers := dict
    "KubeletUnhealthy" (list "kubelet" "KubeletUnhealthy") "ContainerRuntimeUnhealthy" (list "runtime" "ContainerdUnhealthy")
    "ReadonlyFilesystem" (list "FilesystemIsReadOnly") "XfsShutdown" (list "XfsHasShutdown") }}
  {{- $requires := list }}
  {{- range $own.requires }}
    {{- $enabled := true }}
    {{- range get $raisers (dig "condition" "type" "" .) | default list }}
      {{- if has . ($config.disable | default list) }}{{ $enabled = false }}{{ end }}
      {{- $raiser := . }}
      {{- range $config.pools }}
        {{- if and $enabled (has $raiser (.disable | default list)) }}
          {{- fail (printf "the pool %s disables %s, which the node-health gate waits for: take that out of nodeHealth.requires" .name $raiser) }}
        {{- end }}
      {{- end }}
    {{- end }}
    {{- if $enabled }}{{ $requires = append $requires . }}{{ end }}
  {{- end }}
  {{- if not $requires }}
    {{- fail "config.disable leaves the node-health gate nothing to wait for: set nodeHealth.enabled to false" }}
  {{- end }}
  {{- $gate := merge (dict "name" "node-health" "requires" $requires) (omit $own "enabled" "requires") }}
  {{- $_ := set $config "gates" (prepend $gates $gate) }}
{{- end }}
{{- if .Values.metrics.workloadNames }}
  {{- $_ := set $config "metrics" (merge (dict "workloadNames" true) ($config.metrics | default dict)) }}
{{- end }}
{{- if not .Values.privileged }}
  {{- $log := $config.kernelLog | default dict }}
  {{- if not $log.path }}{{ $_ := set $config "kernelLog" (merge (dict "journal" true) $log) }}{{ end }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{/* Not empty if the config makes gates of NodeReadinessRules. */}}
{{- define "nodevigil.followsReadinessRules" -}}
{{- $rules := (.Values.config | default dict).nodeReadinessRules | default dict }}
{{- if eq (toString $rules.enabled) "true" }}true{{ end }}
{{- end }}

{{/* `affinity`, kept to the nodes that can run the agent. Pods that stay Pending would use up maxUnavailable. */}}
{{- define "nodevigil.affinity" -}}
{{- $affinity := deepCopy (.Values.affinity | default dict) }}
{{- $ours := list
  (dict "key" "kubernetes.io/arch" "operator" "In" "values" (list "amd64" "arm64"))
  (dict "key" "eks.amazonaws.com/compute-type" "operator" "NotIn" "values" (list "fargate")) }}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $node := $affinity.nodeAffinity | default dict }}
{{- $terms := (get $node $required | default dict).nodeSelectorTerms | default (list dict) }}
{{- range $terms }}{{ $_ := set . "matchExpressions" (concat (.matchExpressions | default list) $ours) }}{{ end }}
{{- $_ := set $node $required (dict "nodeSelectorTerms" $terms) }}
{{- toYaml (set $affinity "nodeAffinity" $node) }}
{{- end }}

{{/* The start of a policy for the agent's own requests. Takes `root` and a `suffix`. */}}
{{- define "nodevigil.policy" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "nodevigil.clusterMetadata" . }}
spec:
  failurePolicy: Fail
  matchConditions:
    - name: is-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .root.Release.Namespace }}:{{ include "nodevigil.name" .root }}'
{{- end }}

{{/* The binding of that policy. */}}
{{- define "nodevigil.policyBinding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "nodevigil.clusterMetadata" . }}
spec:
  policyName: {{ print (include "nodevigil.name" .root) (.suffix | default "") | quote }}
  validationActions: [Deny]
{{- end }}

{{/* In CEL: the node of the pod that the request's token is bound to. */}}
{{- define "nodevigil.tokenNode" -}}
request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
{{- end }}
