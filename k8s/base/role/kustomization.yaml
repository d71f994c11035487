# What the pods of every role share. The base and the training component both apply it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - path: pod.yaml
    target: {kind: Deployment, labelSelector: app.kubernetes.io/name=plyfleet}
