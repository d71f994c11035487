apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
  labels: {app.kubernetes.io/name: plyfleet, app.kubernetes.io/component: gateway}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: plyfleet, app.kubernetes.io/component: gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: plyfleet, app.kubernetes.io/component: gateway}
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: gateway}
      containers:
        - name: plyfleet
          image: plyfleet
          args: [gateway, --host=0.0.0.0, --port=8000, --grpc-port=8001]
          env:
            - name: PLYFLEET_TOKEN
              valueFrom:
                secretKeyRef: {name: plyfleet, key: token}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
          lifecycle:
            # Go on accepting until the Service has stopped sending.
            preStop:
              exec:
                command: [sleep, "5"]
          # Measured: 70 MiB, and 200 once the dashboard's board is used. Forty of the largest
          # requests at once take it to 1,120.
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  selector: {app.kubernetes.io/name: plyfleet, app.kubernetes.io/component: gateway}
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
# One at a time. A minimum instead would block a node's drain whenever there is one replica.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gateway
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: plyfleet, app.kubernetes.io/component: gateway}
