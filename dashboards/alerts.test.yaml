# promtool test rules alerts.test.yaml
#
# A test asks ALERTS for all that fires, so an alert that fires beside the expected one fails it. `count_over_time` shows that
# there was no break. In `values`, `stale` is a failed scrape.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: NodeProblem fires over a failed scrape and ends, and a blip of 3 minutes does not
    interval: 1m
    input_series:
      - &up {series: 'up{job="nodevigil", node="z"}', values: 1x600}
      - {series: 'nodevigil_condition{node="a", type="KernelDeadlock", status="True"}', values: 0x9 1x49 stale 1x119 0x60}
      - {series: 'nodevigil_condition{node="b", type="KernelDeadlock", status="True"}', values: 0x9 1x2 0x220}
    promql_expr_test:
      - expr: sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[9899s]))
        eval_time: 180m
        exp_samples:
          - {labels: '{alertname="NodevigilNodeProblem", node="a"}', value: 165}
      - {expr: 'sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[779s]))', eval_time: 13m}
      - {expr: 'sum by (alertname, node) (ALERTS{alertstate="firing"})', eval_time: 195m}
  - name: ConditionUnknown fires over a failed scrape and ends, and a blip of 3 minutes does not
    interval: 1m
    input_series:
      - *up
      - {series: 'nodevigil_condition{node="a", type="KernelDeadlock", status="Unknown"}', values: 0x9 1x49 stale 1x119 0x60}
      - {series: 'nodevigil_condition{node="b", type="KernelDeadlock", status="Unknown"}', values: 0x9 1x2 0x220}
    promql_expr_test:
      - expr: sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[9299s]))
        eval_time: 180m
        exp_samples:
          - {labels: '{alertname="NodevigilConditionUnknown", node="a"}', value: 155}
      - {expr: 'sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[779s]))', eval_time: 13m}
      - {expr: 'sum by (alertname, node) (ALERTS{alertstate="firing"})', eval_time: 195m}
  - name: ProblemGoingOn fires over a failed scrape and ends, and a blip of 3 minutes does not
    interval: 1m
    input_series:
      - *up
      - {series: 'nodevigil_problem_active{node="a", reason="MountHung"}', values: 0x9 1x49 stale 1x119 0x60}
      - {series: 'nodevigil_problem_active{node="b", reason="MountHung"}', values: 0x9 1x2 0x220}
    promql_expr_test:
      - expr: sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[9599s]))
        eval_time: 180m
        exp_samples:
          - {labels: '{alertname="NodevigilProblemGoingOn", node="a"}', value: 160}
      - {expr: 'sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[779s]))', eval_time: 13m}
      - {expr: 'sum by (alertname, node) (ALERTS{alertstate="firing"})', eval_time: 195m}
  - name: GateClosed fires over a failed scrape and ends, and a blip of 3 minutes does not
    interval: 1m
    input_series:
      - *up
      - {series: 'nodevigil_gate_open{node="a", gate="g"}', values: 1x9 0x49 stale 0x119 1x60}
      - {series: 'nodevigil_gate_open{node="b", gate="g"}', values: 1x9 0x2 1x220}
      - {series: 'nodevigil_condition{node="a", type="GateGClosed", status="True"}', values: 1x240}
      - {series: 'nodevigil_gate_open{node="shadow", gate="g"}', values: 0x240}
      - {series: 'nodevigil_shadow{node="shadow"}', values: 1x240}
    promql_expr_test:
      - expr: sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[9299s]))
        eval_time: 180m
        exp_samples:
          - {labels: '{alertname="NodevigilGateClosed", node="a"}', value: 155}
      - {expr: 'sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[779s]))', eval_time: 13m}
      - {expr: 'sum by (alertname, node) (ALERTS{alertstate="firing"})', eval_time: 195m}
  - name: GateOutOfSlots fires over a failed scrape and ends, and a blip of 3 minutes does not
    interval: 1m
    input_series:
      - *up
      - {series: 'nodevigil_gate_out_of_slots{node="a", gate="g"}', values: 0x9 1x49 stale 1x119 0x60}
      - {series: 'nodevigil_gate_out_of_slots{node="b", gate="g"}', values: 0x9 1x2 0x220}
    promql_expr_test:
      - expr: sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[8999s]))
        eval_time: 180m
        exp_samples:
          - {labels: '{alertname="NodevigilGateOutOfSlots", node="a"}', value: 150}
      - {expr: 'sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[779s]))', eval_time: 13m}
      - {expr: 'sum by (alertname, node) (ALERTS{alertstate="firing"})', eval_time: 195m}
  - name: GateTimedOut fires over a failed scrape and ends, and a blip of 3 minutes does not
    interval: 1m
    input_series:
      - *up
      - {series: 'nodevigil_gate_timed_out{node="a", gate="g"}', values: 0x9 1x49 stale 1x119 0x60}
      - {series: 'nodevigil_gate_timed_out{node="b", gate="g"}', values: 0x9 1x2 0x220}
    promql_expr_test:
      - expr: sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[9899s]))
        eval_time: 180m
        exp_samples:
          - {labels: '{alertname="NodevigilGateTimedOut", node="a"}', value: 165}
      - {expr: 'sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[779s]))', eval_time: 13m}
      - {expr: 'sum by (alertname, node) (ALERTS{alertstate="firing"})', eval_time: 195m}
  - name: DetectorDown fires over a failed scrape and ends, and a blip of 3 minutes does not
    interval: 1m
    input_series:
      - *up
      - {series: 'nodevigil_detector_up{node="a", detector="kernel"}', values: 1x9 0x49 stale 0x119 1x60}
      - {series: 'nodevigil_detector_up{node="b", detector="kernel"}', values: 1x9 0x2 1x220}
    promql_expr_test:
      - expr: sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[9599s]))
        eval_time: 180m
        exp_samples:
          - {labels: '{alertname="NodevigilDetectorDown", node="a"}', value: 160}
      - {expr: 'sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[779s]))', eval_time: 13m}
      - {expr: 'sum by (alertname, node) (ALERTS{alertstate="firing"})', eval_time: 195m}
  - name: PodSourceNotReady fires over a failed scrape and ends, and a blip of 3 minutes does not
    interval: 1m
    input_series:
      - *up
      - {series: 'nodevigil_pod_source_ready{node="a", source="api"}', values: 1x9 0x49 stale 0x119 1x60}
      - {series: 'nodevigil_pod_source_ready{node="b", source="api"}', values: 1x9 0x2 1x220}
      - {series: 'nodevigil_pod_source_up{node="a", source="api"}', values: 1x9 0x170 1x60}
    promql_expr_test:
      - expr: sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[9299s]))
        eval_time: 180m
        exp_samples:
          - {labels: '{alertname="NodevigilPodSourceNotReady", node="a"}', value: 155}
      - {expr: 'sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[779s]))', eval_time: 13m}
      - {expr: 'sum by (alertname, node) (ALERTS{alertstate="firing"})', eval_time: 195m}
  - name: PodSourceStale fires over a failed scrape and ends, and a blip of 3 minutes does not
    interval: 1m
    input_series:
      - *up
      - {series: 'nodevigil_pod_source_up{node="a", source="http"}', values: 1x9 0x49 stale 0x119 1x60}
      - {series: 'nodevigil_pod_source_up{node="b", source="http"}', values: 1x9 0x2 1x220}
    promql_expr_test:
      - expr: sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[9599s]))
        eval_time: 180m
        exp_samples:
          - {labels: '{alertname="NodevigilPodSourceStale", node="a"}', value: 160}
      - {expr: 'sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[779s]))', eval_time: 13m}
      - {expr: 'sum by (alertname, node) (ALERTS{alertstate="firing"})', eval_time: 195m}
  - name: ConfigReloadFailed fires over a failed scrape and ends, and a blip of 3 minutes does not
    interval: 1m
    input_series:
      - *up
      - {series: 'nodevigil_config_valid{node="a"}', values: 1x9 0x49 stale 0x119 1x60}
      - {series: 'nodevigil_config_valid{node="b"}', values: 1x9 0x2 1x220}
      - {series: 'nodevigil_config_reloads_total{node="b", result="failure"}', values: 0x9 1x230}
    promql_expr_test:
      - expr: sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[9899s]))
        eval_time: 180m
        exp_samples:
          - {labels: '{alertname="NodevigilConfigReloadFailed", node="a"}', value: 165}
      - {expr: 'sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[779s]))', eval_time: 13m}
      - {expr: 'sum by (alertname, node) (ALERTS{alertstate="firing"})', eval_time: 195m}
  - name: a problem with a condition gives one alert
    interval: 1m
    input_series:
      - *up
      - {series: 'nodevigil_condition{node="a", type="KernelDeadlock", status="True"}', values: 1x30}
      - {series: 'nodevigil_problem_active{node="a", reason="TaskHung"}', values: 1x30}
      - {series: 'problem_gauge{node="a", reason="TaskHung"}', values: 1x30}
    promql_expr_test:
      - expr: sum by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="NodevigilNodeProblem", node="a"}', value: 1}
  - name: a condition or a gate that is bad for 2 minutes in every 6 fires, and ends
    interval: 1m
    input_series:
      - *up
      - {series: 'nodevigil_condition{node="a", type="KernelDeadlock", status="True"}', values: 1 1 0x3 1 1 0x3 1 1 0x3 1 1 0x3 1 1 0x3 1 1 0x3 1 1 0x3 1 1 0x3 1 1 0x3 1 1 0x3 1 1 0x3 1 1 0x3 1 1 0x3 1 1 0x3 1 1 0x3 0x40}
      - {series: 'nodevigil_gate_open{node="a", gate="g"}', values: 0 0 1x3 0 0 1x3 0 0 1x3 0 0 1x3 0 0 1x3 0 0 1x3 0 0 1x3 0 0 1x3 0 0 1x3 0 0 1x3 0 0 1x3 0 0 1x3 0 0 1x3 0 0 1x3 0 0 1x3 1x40}
    promql_expr_test:
      - expr: sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[4199s]))
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="NodevigilNodeProblemFlapping", node="a"}', value: 70}
          - {labels: '{alertname="NodevigilGateFlapping", node="a"}', value: 70}
      - {expr: 'sum by (alertname, node) (ALERTS{alertstate="firing"})', eval_time: 100m}
  - name: five oopses, soft lockups or I/O errors an hour fire and end, and one does not
    interval: 1m
    input_series:
      - *up
      - {series: 'problem_counter{node="a", reason="KernelOops"}', values: 0x11 1x11 2x11 3x11 4x11 5x11 6x11 7x11 8x11 9x11 10x11 11x11 12x11 13x11 14x11 15x11 15x120}
      - {series: 'problem_counter{node="b", reason="SoftLockup"}', values: 0x11 1x11 2x11 3x11 4x11 5x11 6x11 7x11 8x11 9x11 10x11 11x11 12x11 13x11 14x11 15x11 15x120}
      - {series: 'problem_counter{node="c", reason="IOError"}', values: 0x11 1x11 2x11 3x11 4x11 5x11 6x11 7x11 8x11 9x11 10x11 11x11 12x11 13x11 14x11 15x11 15x120}
      - {series: 'problem_counter{node="d", reason="KernelOops"}', values: 0x9 1x300}
      - {series: 'problem_counter{node="e", reason="OOMKilling"}', values: 0+1x300}
    promql_expr_test:
      - expr: sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[7499s]))
        eval_time: 185m
        exp_samples:
          - {labels: '{alertname="NodevigilRepeatedFault", node="a"}', value: 125}
          - {labels: '{alertname="NodevigilRepeatedFault", node="b"}', value: 125}
          - {labels: '{alertname="NodevigilRepeatedFault", node="c"}', value: 125}
      - {expr: 'sum by (alertname, node) (ALERTS{alertstate="firing"})', eval_time: 210m}
  - name: five faults at once are counted over a restart of the agent
    interval: 1m
    input_series:
      - *up
      - {series: 'problem_counter{node="a", reason="IOError"}', values: 0x9 3x4 stale 0 2x120}
    promql_expr_test:
      - expr: sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[3179s]))
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="NodevigilRepeatedFault", node="a"}', value: 53}
      - {expr: 'sum by (alertname, node) (ALERTS{alertstate="firing"})', eval_time: 95m}
  - name: a crash fires, although its counter was 1 before it too
    interval: 1m
    input_series:
      - *up
      - {series: 'problem_counter{node="a", reason="KernelPanicked"}', values: 1x59 stale _x3 1x60}
      - {series: 'nodevigil_boot_time_seconds{node="a"}', values: -9000x59 stale _x3 3720x60}
      - {series: 'problem_counter{node="b", reason="NodeRebooted"}', values: 0x59 1x60}
    promql_expr_test:
      - {expr: 'sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[3539s]))', eval_time: 59m}
      - expr: sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[1559s]))
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="NodevigilNodeCrashed", node="a"}', value: 26}
      - {expr: 'sum by (alertname, node) (ALERTS{alertstate="firing"})', eval_time: 95m}
  - name: a small pool that is all sick fires, and one sick node of three does not
    interval: 1m
    input_series:
      - *up
      - {series: 'nodevigil_pool_info{node="a", pool="gpu"}', values: 1x19 stale 1x60}
      - {series: 'nodevigil_pool_info{node="b", pool="gpu"}', values: 1x19 stale 1x60}
      - {series: 'nodevigil_pool_info{node="c", pool="db"}', values: 1x19 stale 1x60}
      - {series: 'nodevigil_pool_info{node="d", pool="db"}', values: 1x19 stale 1x60}
      - {series: 'nodevigil_pool_info{node="e", pool="db"}', values: 1x19 stale 1x60}
      - {series: 'nodevigil_condition{node="a", type="GpuProblem", status="True"}', values: 1x19 stale 1x19 0x40}
      - {series: 'nodevigil_condition{node="b", type="DiskProblem", status="True"}', values: 1x19 stale 1x19 0x40}
      - {series: 'nodevigil_condition{node="c", type="GpuProblem", status="True"}', values: 1x19 stale 1x19 0x40}
    promql_expr_test:
      - expr: sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[2099s]))
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="NodevigilPoolProblem"}', value: 35}
          - {labels: '{alertname="NodevigilNodeProblem", node="a"}', value: 35}
          - {labels: '{alertname="NodevigilNodeProblem", node="b"}', value: 35}
          - {labels: '{alertname="NodevigilNodeProblem", node="c"}', value: 35}
      - {expr: 'sum by (alertname, node) (ALERTS{alertstate="firing"})', eval_time: 42m}
  - name: a fleet's problem needs three nodes
    interval: 1m
    input_series:
      - *up
      - {series: 'nodevigil_condition{node="a", type="KernelDeadlock", status="True"}', values: 1x40}
      - {series: 'nodevigil_condition{node="b", type="KernelDeadlock", status="True"}', values: 1x19 stale 1x20}
      - {series: 'nodevigil_condition{node="c", type="KernelDeadlock", status="True"}', values: 0x9 1x30}
    promql_expr_test:
      - expr: sum by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="NodevigilNodeProblem", node="a"}', value: 1}
          - {labels: '{alertname="NodevigilNodeProblem", node="b"}', value: 1}
      - expr: sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[1499s]))
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="NodevigilFleetProblem"}', value: 25}
          - {labels: '{alertname="NodevigilNodeProblem", node="a"}', value: 25}
          - {labels: '{alertname="NodevigilNodeProblem", node="b"}', value: 25}
          - {labels: '{alertname="NodevigilNodeProblem", node="c"}', value: 25}
  - name: three OOM kills fire over a restart of the agent, and a failed scrape does not count them again
    interval: 1m
    input_series:
      - *up
      - {series: 'nodevigil_workload_problems_total{node="a", reason="OOMKilling", namespace="shop", workload="web"}', values: _x9 1 2 3x19 stale _x3 1x100 stale 1x120}
      - {series: 'nodevigil_workload_problems_total{node="a", reason="OOMKilling", namespace="shop", workload="old"}', values: 2x79 9x99 stale 9x120}
      - {series: 'nodevigil_workload_problems_total{node="a", reason="OOMKilling", namespace="shop", workload="once"}', values: _x9 1x300}
    promql_expr_test:
      - expr: sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[3359s]))
        eval_time: 68m
        exp_samples:
          - {labels: '{alertname="NodevigilWorkloadOOMKilled"}', value: 56}
      - {expr: 'sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[8099s]))', eval_time: 290m}
  - name: all agents gone fires, and ends when one is back
    interval: 1m
    input_series:
      - {series: 'up{job="nodevigil", node="a"}', values: 1x9 stale _x58 1x20}
      - {series: 'nodevigil_condition{node="a", type="KernelDeadlock", status="True"}', values: 0x9 stale _x58 0x20}
    promql_expr_test:
      - expr: sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[2879s]))
        eval_time: 68m
        exp_samples:
          - {labels: '{alertname="NodevigilAgentsMissing"}', value: 48}
      - {expr: 'sum by (alertname, node) (ALERTS{alertstate="firing"})', eval_time: 71m}
  - name: an agent that does not answer fires, and one that restarts does not
    interval: 1m
    input_series:
      - *up
      - {series: 'up{job="nodevigil", node="a"}', values: 0x30 1x9}
      - {series: 'up{job="nodevigil", node="b"}', values: 1 0x2 1x40}
    promql_expr_test:
      - expr: sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[1199s]))
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="NodevigilAgentDown", node="a"}', value: 20}
      - {expr: 'sum by (alertname, node) (ALERTS{alertstate="firing"})', eval_time: 32m}
  - name: requests that keep failing fire, and lost races and a short outage do not
    interval: 1m
    input_series:
      - *up
      - {series: 'nodevigil_api_requests_total{node="a", code="403"}', values: 0+1x40 40x20}
      - {series: 'nodevigil_api_requests_total{node="b", code="409"}', values: 0+1x60}
      - {series: 'nodevigil_api_requests_total{node="c", code="0"}', values: 0+5x3 15x60}
    promql_expr_test:
      - expr: sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[1679s]))
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="NodevigilApiRequestsFailing", node="a"}', value: 28}
      - {expr: 'sum by (alertname, node) (ALERTS{alertstate="firing"})', eval_time: 55m}
  - name: dropped events and lost records are told once
    interval: 1m
    input_series:
      - *up
      - {series: 'nodevigil_events_dropped_total{node="a", reason="OOMKilling"}', values: 0x4 7x39 stale 7x40}
      - {series: 'nodevigil_log_records_lost_total{node="a", detector="kernel"}', values: 0x4 7x39 stale 7x40}
    promql_expr_test:
      - expr: sum by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="NodevigilEventsDropped", node="a"}', value: 1}
          - {labels: '{alertname="NodevigilLogRecordsLost", node="a"}', value: 1}
      - {expr: 'sum by (alertname, node) (count_over_time(ALERTS{alertstate="firing"}[3539s]))', eval_time: 80m}
  - name: a silence is told of in its last day, once for all nodes
    interval: 1m
    input_series:
      - *up
      - {series: 'nodevigil_silence_end_timestamp_seconds{node="a", reason="NvmeTimeout", source="config"}', values: 88200x60 999000x20}
      - {series: 'nodevigil_silence_end_timestamp_seconds{node="b", reason="NvmeTimeout", source="config"}', values: 88200x60 999000x20}
    promql_expr_test:
      - {expr: 'sum by (alertname, node) (ALERTS{alertstate="firing"})', eval_time: 30m}
      - expr: sum by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="NodevigilSilenceEnding"}', value: 1}
      - {expr: 'sum by (alertname, node) (ALERTS{alertstate="firing"})', eval_time: 65m}
  - name: the text stands alone on a pager
    interval: 1m
    input_series:
      - {series: 'nodevigil_condition{node="a", type="KernelDeadlock", status="True"}', values: 1x9}
    alert_rule_test:
      - alertname: NodevigilNodeProblem
        eval_time: 6m
        exp_alerts:
          - exp_labels: {node: a, type: KernelDeadlock, severity: warning}
            exp_annotations:
              summary: a has the condition KernelDeadlock.
              description: >-
                Run `nodevigil why a` for the cause, the workloads hit and the repair. Cordon the node if it must take no pods.
