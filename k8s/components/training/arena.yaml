apiVersion: apps/v1
kind: Deployment
metadata:
  name: arena
  labels: {app.kubernetes.io/name: plyfleet, app.kubernetes.io/component: arena}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: plyfleet, app.kubernetes.io/component: arena}
  template:
    metadata:
      labels: {app.kubernetes.io/name: plyfleet, app.kubernetes.io/component: arena}
    spec:
      containers:
        - name: plyfleet
          image: plyfleet
          # The share is of the CPU limit.
          args: [arena, --share=0.25]
          env:
            - {name: PLYFLEET_MODEL, value: FIRST_MODEL}
            - {name: PLYFLEET_DATA_DIR, value: /data}
          # Measured: 210 MiB.
          resources:
            requests: {cpu: 250m, memory: 384Mi}
            limits: {cpu: "1", memory: 768Mi}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: arena}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: arena
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
