{{- range $key := list "config" "plugins" }}
{{- if or (eq $key "config") $.Values.plugins }}
---
apiVersion: v1
kind: ConfigMap
{{ include "nodevigil.metadata" (dict "root" $ "name" (include "nodevigil.configMap" (dict "root" $ "key" $key))) }}
  {{- if not $.Values.liveReload }}
  annotations:
    # Pods that a roll-out has not reached mount it again after a reboot.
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
{{- end }}
