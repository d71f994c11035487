apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: models
spec:
  # Workers on several nodes share it. On a cluster of one node, ReadWriteOnce will do.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
