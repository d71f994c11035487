apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redis
spec:
  replicas: 8  # and SERVERS in join.yaml
  serviceName: redis-peers
  podManagementPolicy: Parallel
  # A rollout leaves each server time to copy its primary before the next one stops.
  minReadySeconds: 20
  template:
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: redis}
      containers:
        - name: redis
          args:
            - --cluster-enabled
            - "yes"
            - --cluster-announce-ip
            - $(POD_IP)
            - --cluster-node-timeout
            - "5000"
            # Or every shard would stop while one fails over.
            - --cluster-require-full-coverage
            - "no"
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {name: bus, containerPort: 16379}
          # A shard is sized for most of one core.
          resources:
            requests: {cpu: "1"}
