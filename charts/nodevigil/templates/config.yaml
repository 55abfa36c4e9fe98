{{- /* It is empty where the chart is rendered with no cluster, as by `helm template`. */}}
{{- $existing := lookup "v1" "ConfigMap" .Release.Namespace "" }}
{{- range $key := list "config" "plugins" }}
{{- $name := "" }}
{{- if or (eq $key "config") $.Values.plugins }}
{{- $name = include "nodevigil.configMap" (dict "root" $ "key" $key) }}
---
apiVersion: v1
kind: ConfigMap
{{ include "nodevigil.metadata" (dict "root" $ "name" $name) }}
  {{- if not (or $.Values.liveReload $existing) }}
  annotations:
    helm.sh/resource-policy: keep
  {{- end }}
immutable: {{ not $.Values.liveReload }}
{{- if eq $key "config" }}
data:
  config.yaml: |
    {{- include "nodevigil.config" $ | nindent 4 }}
{{- else }}
data: {{ toJson $.Values.plugins }}
{{- end }}
{{- end }}

{{- /*
Pods that a roll-out has not reached mount their ConfigMap again after a reboot, so the last five stay in the release.
The policy `keep` will not do for that: Helm 3 cannot roll back to an object that has left the release and still exists.
*/}}
{{- $earlier := dict }}
{{- range $existing.items }}
  {{- $isHashed := regexMatch (printf "^%s-%s-[0-9a-f]{10}$" (include "nodevigil.name" $) $key) .metadata.name }}
  {{- if and $isHashed (ne .metadata.name $name) (eq (dig "annotations" "meta.helm.sh/release-name" "" .metadata) $.Release.Name) }}
    {{- $_ := set $earlier (print .metadata.creationTimestamp .metadata.name) . }}
  {{- end }}
{{- end }}
{{- range $age, $created := keys $earlier | sortAlpha | reverse }}
{{- if lt $age 5 }}
{{- $object := get $earlier $created }}
---
apiVersion: v1
kind: ConfigMap
{{ include "nodevigil.metadata" (dict "root" $ "name" $object.metadata.name) }}
immutable: true
data: {{ toJson $object.data }}
{{- end }}
{{- end }}
{{- end }}
