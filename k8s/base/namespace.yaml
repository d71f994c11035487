apiVersion: v1
kind: Namespace
metadata:
  name: plyfleet
  labels:
    pod-security.kubernetes.io/enforce: restricted
    # `enforce` refuses only pods. This says so when their Deployment is applied.
    pod-security.kubernetes.io/warn: restricted
