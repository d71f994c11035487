# For the keda component: two triggers for each model in PLYFLEET_MODEL. Which streams a model has
# depends on the Cluster's slots, and changes with them, so KEDA reads their sum from a gateway.
# targetValue is the unanswered requests for each worker. The URL has the overlay's namespace.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker
spec:
  triggers:
    - type: metrics-api
      metadata:
        url: http://gateway-metrics.sharded.svc:9100/metrics
        format: prometheus
        valueLocation: plyfleet_priority_backlog_requests{model="tablut",priority="normal"}
        targetValue: "32"
    # An actor keeps two large requests in flight, so this is up to a worker for each two actors.
    - type: metrics-api
      metadata:
        url: http://gateway-metrics.sharded.svc:9100/metrics
        format: prometheus
        valueLocation: plyfleet_priority_backlog_requests{model="tablut",priority="low"}
        targetValue: "4"
