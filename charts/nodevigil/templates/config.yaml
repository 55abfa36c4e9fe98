apiVersion: v1
kind: ConfigMap
{{ include "nodevigil.metadata" (dict "root" . "name" (include "nodevigil.configMap" (dict "root" . "key" "config"))) }}
immutable: {{ not .Values.liveReload }}
data:
  config.yaml: |
    {{- include "nodevigil.config" . | nindent 4 }}
{{- if .Values.plugins }}
---
apiVersion: v1
kind: ConfigMap
{{ include "nodevigil.metadata" (dict "root" . "name" (include "nodevigil.configMap" (dict "root" . "key" "plugins"))) }}
immutable: {{ not .Values.liveReload }}
data: {{ toJson .Values.plugins }}
{{- end }}
