# The trainer spreads each batch over its GPUs, which must be on one node.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trainer
spec:
  template:
    spec:
      containers:
        - name: plyfleet
          resources:
            limits: {nvidia.com/gpu: 2}
---
# Four times the usual games at once.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: selfplay
spec:
  template:
    spec:
      containers:
        - name: plyfleet
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
