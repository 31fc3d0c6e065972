groups:
  - name: attendant
    rules:
      - alert: AttendantDown
        expr: up{job="attendant"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, or refuses the metrics key"

      - alert: AttendantFailing
        expr: |
          sum by (instance) (rate(attendant_errors_total{type=~"server_error|unavailable_error|timeout_error"}[5m]))
            / sum by (instance) (rate(attendant_requests_total{route!~"/health/.*|/metrics"}[5m])) > 0.02
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail through no fault of theirs"

      - alert: AttendantOverloaded
        expr: |
          sum by (instance) (rate(attendant_errors_total{code="queue_full"}[5m]))
            / sum by (instance) (rate(attendant_requests_total{route!~"/health/.*|/metrics"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests find the queue full; add replicas"

      - alert: AttendantModelHasNoReplica
        expr: attendant_forwarded_requests > 0 and attendant_replicas == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Requests wait for {{ $labels.model }}, and no replica of it starts"

      - alert: AttendantLosingReplicas
        expr: rate(attendant_retries_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Replicas of {{ $labels.model }} keep dying; look for a lack of memory"

      - alert: AttendantSlowFirstToken
        expr: |
          histogram_quantile(0.95, rate(attendant_first_token_seconds_bucket[5m])) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} takes {{ $value | humanizeDuration }} to its first token at p95"
