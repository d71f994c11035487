apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
  labels: {app.kubernetes.io/name: plyfleet, app.kubernetes.io/component: worker}
spec:
  # No `replicas`, so that applying this again undoes neither KEDA nor `kubectl scale`.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: plyfleet, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: plyfleet, app.kubernetes.io/component: worker}
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: worker}
      containers:
        - name: plyfleet
          image: plyfleet
          args: [worker]
          # A thread for each whole CPU of the limit. The half keeps it from being throttled while
          # a version loads. Measured: 170 MiB for Tablut, and 830 while a Keras file is converted.
          resources:
            requests: {cpu: "1", memory: 384Mi}
            limits: {cpu: 1500m, memory: 2Gi}
---
# One at a time. A minimum instead would block a node's drain whenever there is one replica.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: worker
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: plyfleet, app.kubernetes.io/component: worker}
