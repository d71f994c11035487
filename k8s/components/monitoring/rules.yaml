# Every gateway and worker reports the same figures from Redis, so those are taken with `max`.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: plyfleet
spec:
  groups:
    - name: plyfleet-serving
      rules:
        - alert: PlyfleetPodDown
          expr: up{container="plyfleet"} == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.pod }} does not answer scrapes"
        - alert: PlyfleetRedisUnreachable
          expr: max by (namespace) (plyfleet_redis_up) == 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "No gateway or worker in {{ $labels.namespace }} reaches Redis"
        - alert: PlyfleetNoWorker
          expr: max by (namespace, model) (plyfleet_workers) == 0
          for: 3m
          labels: {severity: critical}
          annotations:
            summary: "No worker serves {{ $labels.model }}"
        - alert: PlyfleetModelNotLoaded
          expr: plyfleet_serving == 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.pod }} does not serve {{ $labels.model }}; its log says why"
        - alert: PlyfleetRequestsFailing
          expr: |
            sum by (namespace, model)
              (rate(plyfleet_errors_total{code!~"bad_request|unknown_version"}[5m]))
            / sum by (namespace, model) (rate(plyfleet_requests_total[5m])) > 0.05
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "Over 5% of the requests to {{ $labels.model }} fail through no fault of theirs"
        # The gateway also turns away requests that no worker sees.
        - alert: PlyfleetGatewayFailing
          expr: |
            sum by (namespace) (rate(plyfleet_gateway_responses_total{status=~"429|5.."}[5m]))
            / sum by (namespace) (rate(plyfleet_gateway_responses_total[5m])) > 0.05
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "Over 5% of the gateway's responses in {{ $labels.namespace }} are 429 or 5xx"
        - alert: PlyfleetQueueSlow
          expr: |
            histogram_quantile(0.99,
              sum by (namespace, model, le) (rate(plyfleet_queue_wait_seconds_bucket[5m]))) > 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "Requests to {{ $labels.model }} wait over a second; add workers"
        # Beside a trainer every worker is often a version behind, but it does not stay on one.
        - alert: PlyfleetWorkerStale
          expr: |
            plyfleet_served_version != on (namespace, model) group_left ()
              max by (namespace, model) (plyfleet_current_version)
            and changes(plyfleet_served_version[5m]) == 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.pod }} does not take up the current version of {{ $labels.model }}"
    - name: plyfleet-training
      rules:
        - alert: PlyfleetNoTrainer
          expr: |
            max by (namespace, model) (plyfleet_backlog_episodes) > 0
            and max by (namespace, model) (plyfleet_trainers) == 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "Episodes of {{ $labels.model }} are waiting, and it has no trainer"
        - alert: PlyfleetTrainerStalled
          expr: |
            plyfleet_trainer_untrained_episodes >= plyfleet_trainer_episodes_per_round
            and rate(plyfleet_trainer_steps_total[10m]) == 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "The trainer of {{ $labels.model }} has a round's episodes, and takes no steps"
        - alert: PlyfleetRatingFalling
          expr: |
            max by (namespace, model) (plyfleet_elo_high)
            < max by (namespace, model) (max_over_time(plyfleet_elo_low[6h]))
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: "New versions of {{ $labels.model }} are clearly weaker than an earlier one"
