# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: NodevigilNodeProblem fires for a problem that lasts, not for a blip or a closed gate
    interval: 1m
    input_series:
      - {series: 'nodevigil_condition{node="a", type="KernelDeadlock", status="True"}', values: 1x30}
      - {series: 'nodevigil_condition{node="b", type="KernelDeadlock", status="True"}', values: 0x5 1x2 0x30}
      - {series: 'nodevigil_condition{node="b", type="GateNetworkClosed", status="True"}', values: 1x30}
    alert_rule_test:
      - {alertname: NodevigilNodeProblem, eval_time: 4m}
      - alertname: NodevigilNodeProblem
        eval_time: 8m
        exp_alerts:
          - exp_labels: {node: a, type: KernelDeadlock, severity: warning}
            exp_annotations:
              summary: a has the condition KernelDeadlock.
              runbook_url: docs/operating.md#nodevigilnodeproblem
  - name: NodevigilFleetProblem needs three nodes with the same problem
    interval: 1m
    input_series:
      - {series: 'up{job="nodevigil", node="a"}', values: 1x30}
      - {series: 'up{job="nodevigil", node="b"}', values: 1x30}
      - {series: 'up{job="nodevigil", node="c"}', values: 1x30}
      - {series: 'nodevigil_condition{node="a", type="DiskProblem", status="True"}', values: 1x30}
      - {series: 'nodevigil_condition{node="b", type="DiskProblem", status="True"}', values: 1x30}
      - {series: 'nodevigil_condition{node="c", type="DiskProblem", status="True"}', values: 0x9 1x20}
    alert_rule_test:
      - {alertname: NodevigilFleetProblem, eval_time: 9m}
      - alertname: NodevigilFleetProblem
        eval_time: 16m
        exp_alerts:
          - exp_labels: {type: DiskProblem, severity: critical}
            exp_annotations:
              summary: Over a tenth of the nodes have the condition DiskProblem.
              runbook_url: docs/operating.md#nodevigilfleetproblem
  - name: NodevigilConditionUnknown waits out an agent's start
    interval: 1m
    input_series:
      - {series: 'nodevigil_condition{node="a", type="KubeletUnhealthy", status="Unknown"}', values: 1x30}
      - {series: 'nodevigil_condition{node="b", type="KubeletUnhealthy", status="Unknown"}', values: 1 0x30}
    alert_rule_test:
      - {alertname: NodevigilConditionUnknown, eval_time: 14m}
      - alertname: NodevigilConditionUnknown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {node: a, type: KubeletUnhealthy, severity: warning}
            exp_annotations:
              summary: The agent on a cannot tell whether KubeletUnhealthy holds.
              runbook_url: docs/operating.md#nodevigilconditionunknown
  - name: NodevigilWorkloadOOMKilled adds up kills on all nodes, each node's first included
    interval: 1m
    input_series:
      - {series: 'nodevigil_workload_problems_total{node="a", reason="OOMKilling", namespace="shop", workload="Deployment/web"}', values: 1x30}
      - {series: 'nodevigil_workload_problems_total{node="b", reason="OOMKilling", namespace="shop", workload="Deployment/web"}', values: _x5 1x25}
      - {series: 'nodevigil_workload_problems_total{node="c", reason="OOMKilling", namespace="shop", workload="Deployment/web"}', values: _x10 1x20}
      # From an agent that gives no names.
      - {series: 'nodevigil_workload_problems_total{node="d", reason="OOMKilling"}', values: 5+5x30}
    alert_rule_test:
      - {alertname: NodevigilWorkloadOOMKilled, eval_time: 9m}
      - alertname: NodevigilWorkloadOOMKilled
        eval_time: 11m
        exp_alerts:
          - exp_labels: {namespace: shop, workload: Deployment/web, severity: warning}
            exp_annotations:
              summary: Deployment/web in shop keeps running out of memory.
              runbook_url: docs/operating.md#nodevigilworkloadoomkilled
  - name: NodevigilGateClosed spares a node that is starting
    interval: 1m
    input_series:
      - {series: 'nodevigil_gate_open{node="a", gate="network"}', values: 0x30}
      - {series: 'nodevigil_gate_open{node="b", gate="network"}', values: 0x3 1x30}
    alert_rule_test:
      - {alertname: NodevigilGateClosed, eval_time: 14m}
      - alertname: NodevigilGateClosed
        eval_time: 16m
        exp_alerts:
          - exp_labels: {node: a, gate: network, severity: warning}
            exp_annotations:
              summary: The gate network on a has been closed for 15 minutes.
              runbook_url: docs/operating.md#nodevigilgateclosed
  - name: NodevigilGateTimedOut fires at once
    interval: 1m
    input_series:
      - {series: 'nodevigil_gate_timed_out{node="a", gate="network"}', values: 0x9 1x10}
    alert_rule_test:
      - {alertname: NodevigilGateTimedOut, eval_time: 9m}
      - alertname: NodevigilGateTimedOut
        eval_time: 10m
        exp_alerts:
          - exp_labels: {node: a, gate: network, severity: warning}
            exp_annotations:
              summary: The gate network on a has timed out.
              runbook_url: docs/operating.md#nodevigilgatetimedout
  - name: NodevigilAgentDown spares a restart and other jobs
    interval: 1m
    input_series:
      - {series: 'up{job="nodevigil", node="a"}', values: 0x30}
      - {series: 'up{job="nodevigil", node="b"}', values: 1x8 0x2 1x20}
      - {series: 'up{job="other", node="c"}', values: 0x30}
    alert_rule_test:
      - {alertname: NodevigilAgentDown, eval_time: 9m}
      - alertname: NodevigilAgentDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {node: a, severity: warning}
            exp_annotations:
              summary: The agent on a does not answer, so that node's conditions may be stale.
              runbook_url: docs/operating.md#nodevigilagentdown
  - name: NodevigilDetectorDown names the blind detector only
    interval: 1m
    input_series:
      - {series: 'nodevigil_detector_up{node="a", detector="kernel"}', values: 0x30}
      - {series: 'nodevigil_detector_up{node="a", detector="pids"}', values: 1x30}
    alert_rule_test:
      - {alertname: NodevigilDetectorDown, eval_time: 9m}
      - alertname: NodevigilDetectorDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {node: a, detector: kernel, severity: warning}
            exp_annotations:
              summary: The detector kernel on a is blind.
              runbook_url: docs/operating.md#nodevigildetectordown
  - name: NodevigilPodSourceNotReady names the unread source only
    interval: 1m
    input_series:
      - {series: 'nodevigil_pod_source_ready{node="a", source="api"}', values: 0x30}
      - {series: 'nodevigil_pod_source_ready{node="a", source="file"}', values: 1x30}
    alert_rule_test:
      - {alertname: NodevigilPodSourceNotReady, eval_time: 14m}
      - alertname: NodevigilPodSourceNotReady
        eval_time: 16m
        exp_alerts:
          - exp_labels: {node: a, source: api, severity: warning}
            exp_annotations:
              summary: The agent on a cannot read its pod source api.
              runbook_url: docs/operating.md#nodevigilpodsourcenotready
  - name: NodevigilApiRequestsFailing ignores lost races and a short outage
    interval: 1m
    input_series:
      - {series: 'nodevigil_api_requests_total{node="a", verb="patch", code="403"}', values: 0+1x30}
      - {series: 'nodevigil_api_requests_total{node="a", verb="patch", code="409"}', values: 0+1x30}
      - {series: 'nodevigil_api_requests_total{node="b", verb="patch", code="503"}', values: 0 5 9x30}
    alert_rule_test:
      - {alertname: NodevigilApiRequestsFailing, eval_time: 14m}
      - alertname: NodevigilApiRequestsFailing
        eval_time: 17m
        exp_alerts:
          - exp_labels: {node: a, code: "403", severity: warning}
            exp_annotations:
              summary: Requests of the agent on a keep failing with 403.
              runbook_url: docs/operating.md#nodevigilapirequestsfailing
  - name: NodevigilEventsDropped sees the first drop, and then ends
    interval: 1m
    input_series:
      - {series: 'nodevigil_events_dropped_total{node="a", reason="OOMKilling"}', values: _x5 4x40}
    alert_rule_test:
      - {alertname: NodevigilEventsDropped, eval_time: 25m}
      - alertname: NodevigilEventsDropped
        eval_time: 6m
        exp_alerts:
          - exp_labels: {node: a, reason: OOMKilling, severity: info}
            exp_annotations:
              summary: The agent on a dropped OOMKilling events.
              runbook_url: docs/operating.md#nodevigileventsdropped
  - name: NodevigilLogRecordsLost sees a loss, and then ends
    interval: 1m
    input_series:
      - {series: 'nodevigil_log_records_lost_total{node="a", detector="kernel"}', values: 0x19 70x30}
    alert_rule_test:
      - {alertname: NodevigilLogRecordsLost, eval_time: 40m}
      - alertname: NodevigilLogRecordsLost
        eval_time: 21m
        exp_alerts:
          - exp_labels: {node: a, detector: kernel, severity: info}
            exp_annotations:
              summary: The detector kernel on a missed log records.
              runbook_url: docs/operating.md#nodevigillogrecordslost
  - name: NodevigilConfigReloadFailed ignores reloads that succeed
    interval: 1m
    input_series:
      - {series: 'nodevigil_config_reloads_total{node="a", result="failure"}', values: 0x9 1x20}
      - {series: 'nodevigil_config_reloads_total{node="b", result="success"}', values: 0+1x30}
    alert_rule_test:
      - {alertname: NodevigilConfigReloadFailed, eval_time: 9m}
      - alertname: NodevigilConfigReloadFailed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {node: a, severity: warning}
            exp_annotations:
              summary: The agent on a refused a new config, and would not start with it.
              runbook_url: docs/operating.md#nodevigilconfigreloadfailed
