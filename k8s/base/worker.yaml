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
          # A model gets threads for half of the CPU limit. The rest is for loading new versions.
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {cpu: "2", memory: 2Gi}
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
