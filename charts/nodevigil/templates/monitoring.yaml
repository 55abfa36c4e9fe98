{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "nodevigil.metadata" (dict "root" . "labels" .Values.podMonitor.labels) }}
spec:
  # The alerts and dashboards look for job="nodevigil" and a `node` label.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "nodevigil.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval }}
      # Keeps a workload's `namespace` from being replaced by the agent's.
      honorLabels: true
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "nodevigil.metadata" (dict "root" . "labels" .Values.prometheusRule.labels) }}
spec:
  {{- $rules := .Files.Get "dashboards/alerts.yaml" | fromYaml }}
  {{- with $base := .Values.prometheusRule.runbookBaseUrl }}
  {{- range (first $rules.groups).rules }}
  {{- $_ := set .annotations "runbook_url" (printf "%s/docs/alerts.md#%s" (trimSuffix "/" $base) (lower .alert)) }}
  {{- end }}
  {{- end }}
  {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- if .Values.dashboards.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "nodevigil.metadata" (dict "root" . "name" (print (include "nodevigil.name" .) "-dashboards") "labels" .Values.dashboards.labels) }}
data:
  {{- range $path, $json := .Files.Glob "dashboards/*.json" }}
  nodevigil-{{ base $path }}: {{ toString $json | toJson }}
  {{- end }}
{{- end }}
