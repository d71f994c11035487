apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: redis-from-keda
  labels: {app.kubernetes.io/name: redis}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: redis}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 6379
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: keda}
