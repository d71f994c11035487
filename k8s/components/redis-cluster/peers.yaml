apiVersion: v1
kind: Service
metadata:
  name: redis-peers
  labels: {app.kubernetes.io/name: redis}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: redis}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: redis-peers
  labels: {app.kubernetes.io/name: redis}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: redis}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 6379
        - port: 16379
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: redis}
---
# A drain never takes a primary together with its replica.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: redis
  labels: {app.kubernetes.io/name: redis}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: redis}
