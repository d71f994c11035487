apiVersion: apps/v1
kind: Deployment
metadata:
  name: selfplay
  labels: {app.kubernetes.io/name: plyfleet, app.kubernetes.io/component: selfplay}
spec:
  # No `replicas`, so that applying this again does not undo `kubectl scale`.
  selector:
    matchLabels: {app.kubernetes.io/name: plyfleet, app.kubernetes.io/component: selfplay}
  template:
    metadata:
      labels: {app.kubernetes.io/name: plyfleet, app.kubernetes.io/component: selfplay}
    spec:
      containers:
        - name: plyfleet
          image: plyfleet
          args: [selfplay]
          env:
            - {name: PLYFLEET_MODEL, value: FIRST_MODEL}
          # Measured: 340 MiB, with 128 games at once.
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: "1", memory: 1Gi}
