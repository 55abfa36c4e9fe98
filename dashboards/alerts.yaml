# Alerts on nodevigil's metrics. Each `runbook_url` is a path in its repository.
# A counter's series may begin above 0, which increase() does not see: hence `x unless x offset`.
groups:
  - name: nodevigil
    rules:
      - alert: NodevigilNodeProblem
        expr: max by (node, type) (nodevigil_condition{status="True", type!~".*Gate.+Closed"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has the condition {{ $labels.type }}."
          runbook_url: docs/operating.md#nodevigilnodeproblem
      - alert: NodevigilFleetProblem
        expr: |
          count by (type) (max by (node, type) (nodevigil_condition{status="True", type!~".*Gate.+Closed"}) == 1) >= 3
          > scalar(count(up{job="nodevigil"})) / 10
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over a tenth of the nodes have the condition {{ $labels.type }}."
          runbook_url: docs/operating.md#nodevigilfleetproblem
      - alert: NodevigilConditionUnknown
        expr: max by (node, type) (nodevigil_condition{status="Unknown"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} cannot tell whether {{ $labels.type }} holds."
          runbook_url: docs/operating.md#nodevigilconditionunknown
      # Needs `metrics.workloadNames: true`. Without it no series has a `workload`, and this never fires.
      - alert: NodevigilWorkloadOOMKilled
        expr: |
          sum by (namespace, workload) (
            (nodevigil_workload_problems_total{reason="OOMKilling", workload!=""} unless nodevigil_workload_problems_total{reason="OOMKilling"} offset 1h)
            or increase(nodevigil_workload_problems_total{reason="OOMKilling", workload!=""}[1h])
          ) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.workload }} in {{ $labels.namespace }} keeps running out of memory."
          runbook_url: docs/operating.md#nodevigilworkloadoomkilled
      - alert: NodevigilGateClosed
        expr: min by (node, gate) (nodevigil_gate_open) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The gate {{ $labels.gate }} on {{ $labels.node }} has been closed for 15 minutes."
          runbook_url: docs/operating.md#nodevigilgateclosed
      - alert: NodevigilGateTimedOut
        expr: max by (node, gate) (nodevigil_gate_timed_out) == 1
        labels: {severity: warning}
        annotations:
          summary: "The gate {{ $labels.gate }} on {{ $labels.node }} has timed out."
          runbook_url: docs/operating.md#nodevigilgatetimedout
      - alert: NodevigilAgentDown
        expr: max by (node) (up{job="nodevigil"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} does not answer, so that node's conditions may be stale."
          runbook_url: docs/operating.md#nodevigilagentdown
      - alert: NodevigilDetectorDown
        expr: min by (node, detector) (nodevigil_detector_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The detector {{ $labels.detector }} on {{ $labels.node }} is blind."
          runbook_url: docs/operating.md#nodevigildetectordown
      - alert: NodevigilPodSourceNotReady
        expr: min by (node, source) (nodevigil_pod_source_ready) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} cannot read its pod source {{ $labels.source }}."
          runbook_url: docs/operating.md#nodevigilpodsourcenotready
      - alert: NodevigilApiRequestsFailing
        expr: sum by (node, code) (increase(nodevigil_api_requests_total{code!~"2..|404|409|410|422"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Requests of the agent on {{ $labels.node }} keep failing with {{ $labels.code }}."
          runbook_url: docs/operating.md#nodevigilapirequestsfailing
      - alert: NodevigilEventsDropped
        expr: |
          sum by (node, reason) (
            (nodevigil_events_dropped_total unless nodevigil_events_dropped_total offset 15m)
            or increase(nodevigil_events_dropped_total[15m])
          ) > 0
        labels: {severity: info}
        annotations:
          summary: "The agent on {{ $labels.node }} dropped {{ $labels.reason }} events."
          runbook_url: docs/operating.md#nodevigileventsdropped
      - alert: NodevigilLogRecordsLost
        expr: |
          sum by (node, detector) (
            (nodevigil_log_records_lost_total unless nodevigil_log_records_lost_total offset 15m)
            or increase(nodevigil_log_records_lost_total[15m])
          ) > 0
        labels: {severity: info}
        annotations:
          summary: "The detector {{ $labels.detector }} on {{ $labels.node }} missed log records."
          runbook_url: docs/operating.md#nodevigillogrecordslost
      - alert: NodevigilConfigReloadFailed
        expr: |
          sum by (node) (
            (nodevigil_config_reloads_total{result="failure"} unless nodevigil_config_reloads_total{result="failure"} offset 1h)
            or increase(nodevigil_config_reloads_total{result="failure"}[1h])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} refused a new config, and would not start with it."
          runbook_url: docs/operating.md#nodevigilconfigreloadfailed
