# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: all is well for twenty minutes, and then nothing is
    interval: 1m
    input_series:
      - {series: 'up{job="natron",instance="a"}', values: 1x20 0x40}
      - {series: 'natron_queue_depth{stream="facts"}', values: 0x20 3x40}
      - {series: 'natron_queue_depth{stream="commands"}', values: 9x61}
      - {series: 'natron_queue_depth{stream="dead_letters"}', values: 0x20 1x40}
      - {series: 'natron_machines_total{outcome="ready"}', values: 0+1x61}
      - {series: 'natron_machines_total{outcome="failed"}', values: 0x20 1+1x40}
      - {series: 'natron_cloud_call_seconds_count{driver="ec2",outcome="ok"}', values: 0+60x61}
      - {series: 'natron_cloud_call_seconds_count{driver="ec2",outcome="throttled"}', values: 0+1x20 50+30x40}
      - {series: 'natron_fleet_status{fleet="web",status="halted"}', values: 0x20 1x40}
      - {series: 'natron_fleet_status{fleet="db",status="converging"}', values: 0x20 1x40}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="NatronDown"}', value: 1}
          - {labels: '{alertname="NatronWorkIsStuck"}', value: 1}
          - {labels: '{alertname="NatronDeadLetters"}', value: 1}
          - {labels: '{alertname="NatronMachinesFail"}', value: 1}
          - {labels: '{alertname="NatronThrottled"}', value: 1}
          - {labels: '{alertname="NatronFleetHalted"}', value: 1}
          - {labels: '{alertname="NatronFleetUnsettled"}', value: 1}
