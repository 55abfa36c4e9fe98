# Alerts on nodevigil's metrics. The chart adds each one's `runbook_url`, given a base for it.
#
# - A state is read with last_over_time(), so that one failed scrape ends no alert.
# - A workload's series begins above 0, which increase() does not see. It is new if the hour before has no sample of it.
groups:
  - name: nodevigil
    rules:
      - alert: NodevigilNodeProblem
        expr: max by (node, type) (last_over_time(nodevigil_condition{status="True", type!~".*Gate.+Closed"}[3m])) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has the condition {{ $labels.type }}."
          description: >-
            Run `nodevigil why {{ $labels.node }}` for the cause, the workloads hit and the repair. Cordon the node if it
            must take no pods.
      - alert: NodevigilNodeProblemFlapping
        expr: |
          max by (node, type) (
            changes(nodevigil_condition{status="True", type!~".*Gate.+Closed"}[1h]) >= 6
            and changes(nodevigil_condition{status="True", type!~".*Gate.+Closed"}[13m]) > 0
          )
        labels: {severity: warning}
        annotations:
          summary: "The condition {{ $labels.type }} keeps coming and going on {{ $labels.node }}."
          description: >-
            Run `nodevigil why {{ $labels.node }}`, which shows each time. Treat the node as sick until the cause is
            found.
      - alert: NodevigilProblemGoingOn
        expr: |
          max by (node, reason) (last_over_time(nodevigil_problem_active{reason!="ManifestRefused"}[3m])) == 1
          unless on (node, reason) last_over_time(problem_gauge[3m]) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has the problem {{ $labels.reason }}."
          description: >-
            Run `nodevigil why {{ $labels.node }}` for what it is about, and `nodevigil explain {{ $labels.reason }}` for
            the repair. Silence the reason if it is known and harmless.
      - alert: NodevigilRepeatedFault
        expr: sum by (node, reason) (increase(problem_counter{reason=~"KernelOops|KernelBug|KernelWarning|SoftLockup|HardLockup|RcuStall|WorkqueueLockup|TaskHung|BadPage|IOError|AtaError|Nvme.+|Scsi.+|StorageControllerFault|Ext4Error|XfsError|BtrfsError|NicReset|NicFailed|UplinkFlapping|InfinibandPortFlapping|UnitRestarting|ClockJumped|CpuOverheated|IommuFault|GpuReset|NodeWasNotReady"}[65m])) > 4.5
        keep_firing_for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.reason }} keeps happening on {{ $labels.node }}."
          description: >-
            Run `nodevigil why {{ $labels.node }}` for the kernel's lines. A fault that repeats is seldom cured by
            waiting, so plan to drain the node.
      - alert: NodevigilNodeCrashed
        expr: |
          max by (node, reason) (
            increase(problem_counter{reason=~"KernelPanicked|UncleanReboot"}[30m]) > 0
            or last_over_time(problem_counter{reason=~"KernelPanicked|UncleanReboot"}[3m]) > 0
              and on (node) time() - last_over_time(nodevigil_boot_time_seconds[3m]) < 1800
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} came back from {{ $labels.reason }}."
          description: >-
            Run `nodevigil why {{ $labels.node }}` for the last things seen before it went down. Drain the node if it has
            done this before.
      - alert: NodevigilPoolProblem
        expr: |
          count by (pool) (
            max by (node, pool) (last_over_time(nodevigil_pool_info[3m]))
            and on (node) (last_over_time(nodevigil_condition{status="True", type!~".*Gate.+Closed"}[3m]) == 1)
          ) >= 2
          > count by (pool) (max by (node, pool) (last_over_time(nodevigil_pool_info[3m]))) / 2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Most nodes of the pool {{ $labels.pool }} are sick."
          description: >-
            Run `nodevigil status --all-nodes`, then `nodevigil why NODE` for one of them. Look for a cause that they
            share before you drain any, since their pods may have nowhere to go.
      - alert: NodevigilFleetProblem
        expr: |
          count by (type) (max by (node, type) (last_over_time(nodevigil_condition{status="True", type!~".*Gate.+Closed"}[3m])) == 1) >= 3
          > scalar(count(up{job="nodevigil"})) / 10
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over a tenth of the nodes have the condition {{ $labels.type }}."
          description: >-
            Run `nodevigil status --all-nodes`, then `nodevigil why NODE` for one of them. Look for a new node image, a
            config change or a shared server, and pause whatever replaces sick nodes.
      - alert: NodevigilConditionUnknown
        expr: max by (node, type) (last_over_time(nodevigil_condition{status="Unknown"}[3m])) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} cannot tell whether {{ $labels.type }} holds."
          description: >-
            Run `nodevigil why {{ $labels.node }}` for what it cannot read. A gate that needs this condition does not move
            meanwhile.
      # Needs `metrics.workloadNames: true`. Without it no series has a `workload`, and this never fires.
      - alert: NodevigilWorkloadOOMKilled
        expr: |
          sum by (namespace, workload) (
            (max_over_time(nodevigil_workload_problems_total{reason="OOMKilling", workload!=""}[1h])
              unless last_over_time(nodevigil_workload_problems_total{reason="OOMKilling", workload!=""}[1h] offset 1h))
            or increase(nodevigil_workload_problems_total{reason="OOMKilling", workload!=""}[1h])
          ) >= 3
        keep_firing_for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.workload }} in {{ $labels.namespace }} keeps running out of memory."
          description: >-
            The OOMKilling events of its pods say whose limit it was. Raise that limit or fix the leak. If it was a
            node's, run `nodevigil why NODE`.
      - alert: NodevigilGateClosed
        expr: min by (node, gate) (last_over_time(nodevigil_gate_open[3m]) unless on (node, instance) last_over_time(nodevigil_shadow[3m]) == 1) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The gate {{ $labels.gate }} on {{ $labels.node }} has been closed for 15 minutes."
          description: >-
            Run `nodevigil why {{ $labels.node }}` for what it waits for. To let the node in regardless, annotate it with
            nodevigil.io/override={{ $labels.gate }}=open.
      - alert: NodevigilGateFlapping
        expr: |
          max by (node, gate) (
            changes(nodevigil_gate_open[1h]) >= 6 and changes(nodevigil_gate_open[13m]) > 0
            unless on (node, instance) last_over_time(nodevigil_shadow[3m]) == 1
          )
        labels: {severity: warning}
        annotations:
          summary: "The gate {{ $labels.gate }} keeps closing and opening on {{ $labels.node }}."
          description: >-
            Run `nodevigil why {{ $labels.node }}` for the requirement that comes and goes. Repair that, or raise the
            gate's stableFor.
      - alert: NodevigilGateOutOfSlots
        expr: max by (node, gate) (last_over_time(nodevigil_gate_out_of_slots[3m])) == 1
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} fails the gate {{ $labels.gate }} and still takes pods, since maxNodes is reached."
          description: >-
            Run `nodevigil why {{ $labels.node }}`, which also says how many nodes share the fault. Repair or delete the
            tainted nodes to free their slots, or cordon this one.
      - alert: NodevigilGateTimedOut
        expr: max by (node, gate) (last_over_time(nodevigil_gate_timed_out[3m]) unless on (node, instance) last_over_time(nodevigil_shadow[3m]) == 1) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The gate {{ $labels.gate }} on {{ $labels.node }} has timed out."
          description: >-
            Run `nodevigil why {{ $labels.node }}` for what it waited for. If its timeout opened it, the node takes pods
            without that, so repair it or cordon the node.
      - alert: NodevigilAgentDown
        expr: max by (node) (up{job="nodevigil"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} does not answer, so that node's conditions may be stale."
          description: >-
            Run `nodevigil why {{ $labels.node }}`, which works without the agent. Check the node, then the agent's pod,
            then any firewall before its metrics port.
      - alert: NodevigilAgentsMissing
        expr: absent(up{job="nodevigil"} == 1) and absent(nodevigil_condition)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "No agent is scraped, so no other alert of nodevigil can fire."
          description: >-
            Run `nodevigil status --all-nodes`, then `nodevigil why NODE` for one of them. If the agents are silent, check
            their DaemonSet. If not, check the scrape config.
      - alert: NodevigilDetectorDown
        expr: min by (node, detector) (last_over_time(nodevigil_detector_up[3m])) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The detector {{ $labels.detector }} on {{ $labels.node }} is blind."
          description: >-
            Run `nodevigil why {{ $labels.node }}`, and `/nodevigil status` in the agent's pod for the error. Repair the
            path or the plugin, or disable a check that cannot work there.
      - alert: NodevigilPodSourceNotReady
        expr: min by (node, source) (last_over_time(nodevigil_pod_source_ready[3m])) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} cannot read its pod source {{ $labels.source }}."
          description: >-
            Run `nodevigil why {{ $labels.node }}`, and `/nodevigil status` in the agent's pod for the error. Until it is
            repaired, incidents may name no pod.
      - alert: NodevigilPodSourceStale
        expr: |
          min by (node, source) (last_over_time(nodevigil_pod_source_up[3m])) == 0
          unless on (node, source) last_over_time(nodevigil_pod_source_ready[3m]) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The pods that {{ $labels.node }} has from the source {{ $labels.source }} are stale."
          description: >-
            Run `nodevigil why {{ $labels.node }}`, and `/nodevigil status` in the agent's pod for the error. The kubelet
            is likely to miss changes to that source too.
      - alert: NodevigilApiRequestsFailing
        expr: sum by (node, code) (increase(nodevigil_api_requests_total{code!~"2..|404|409|410|422"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Requests of the agent on {{ $labels.node }} keep failing with {{ $labels.code }}."
          description: >-
            Run `nodevigil why {{ $labels.node }}` and read the agent's log. 0 is the network or TLS, 401 an expired
            token, 403 RBAC or a policy, and the rest an API server in trouble.
      - alert: NodevigilEventsDropped
        expr: sum by (node, reason) (increase(nodevigil_events_dropped_total[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: "The agent on {{ $labels.node }} dropped {{ $labels.reason }} events."
          description: >-
            Run `nodevigil why {{ $labels.node }}`, since the history still has them. Look for an outage of the API server
            or a quota on events.
      - alert: NodevigilLogRecordsLost
        expr: sum by (node, detector) (increase(nodevigil_log_records_lost_total[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: "The detector {{ $labels.detector }} on {{ $labels.node }} missed log records."
          description: >-
            Run `nodevigil why {{ $labels.node }}`. A fault may have gone unseen, so find what floods that log, or run
            `journalctl --verify`.
      - alert: NodevigilConfigReloadFailed
        expr: min by (node) (last_over_time(nodevigil_config_valid[3m])) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} refuses its config."
          description: >-
            Run `nodevigil why {{ $labels.node }}` or read the ConfigRefused event for the line, and correct it. The last
            good config stays in use, but a new node has none, so its gates wait.
      - alert: NodevigilSilenceEnding
        expr: count by (reason, source) (last_over_time(nodevigil_silence_end_timestamp_seconds[3m]) - time() < 86400)
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "A silence of {{ $labels.reason }} in the {{ $labels.source }} ends within a day."
          description: >-
            Run `nodevigil why NODE` and `nodevigil history --node NODE` to see whether it still happens. If so, repair it
            or move the silence's end.
