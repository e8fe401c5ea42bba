# Prometheus alert rules. They expect each Natron process to be scraped under a job whose name starts with "natron".
groups:
  - name: natron
    rules:
      - alert: NatronDown
        expr: up{job=~"natron.*"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: NatronWorkIsStuck
        # Commands stay queued while they run, and an enrolment can take an hour. These two take moments.
        expr: min by (stream) (min_over_time(natron_queue_depth{stream=~"requests|facts"}[10m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The queue of {{ $labels.stream }} does not empty. Run `natron doctor`."
      - alert: NatronDeadLetters
        expr: max(natron_queue_depth{stream="dead_letters"}) > 0
        labels: {severity: warning}
        annotations:
          summary: No service could handle a message. See `natron dead-letters`.
      - alert: NatronMachinesFail
        expr: >-
          sum(increase(natron_machines_total{outcome="failed"}[30m]))
          / sum(increase(natron_machines_total[30m])) > 0.2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: More than a fifth of machines fail. See `natron jobs`.
      - alert: NatronThrottled
        expr: >-
          sum by (driver) (rate(natron_cloud_call_seconds_count{outcome="throttled"}[5m]))
          / sum by (driver) (rate(natron_cloud_call_seconds_count[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.driver }} throttles more than a tenth of calls."
      - alert: NatronFleetHalted
        expr: max by (fleet) (natron_fleet_status{status="halted"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The fleet {{ $labels.fleet }} repairs nothing. See `natron fleet show {{ $labels.fleet }}`."
      - alert: NatronFleetUnsettled
        expr: max by (fleet) (natron_fleet_status{status=~"converging|paused"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The fleet {{ $labels.fleet }} is not as declared. See `natron fleet show {{ $labels.fleet }}`."
