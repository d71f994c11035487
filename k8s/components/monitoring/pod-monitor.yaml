apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: plyfleet
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: plyfleet}
  podMetricsEndpoints:
    - {port: metrics, path: /metrics, interval: 15s}
