apiVersion: apps/v1
kind: Deployment
metadata:
  name: trainer
  labels: {app.kubernetes.io/name: plyfleet, app.kubernetes.io/component: trainer}
spec:
  replicas: 1
  # A rolling update would start a second trainer, which waits for the first one's volume.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: plyfleet, app.kubernetes.io/component: trainer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: plyfleet, app.kubernetes.io/component: trainer}
    spec:
      containers:
        - name: plyfleet
          image: plyfleet
          args: [trainer]
          env:
            - {name: PLYFLEET_MODEL, value: FIRST_MODEL}
            - {name: PLYFLEET_DATA_DIR, value: /data}
          # Measured: 900 MiB in the first rounds. The replay window adds about 1 kB a position.
          resources:
            requests: {cpu: "1", memory: 1536Mi}
            limits: {cpu: "2", memory: 3Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: trainer}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: trainer
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
