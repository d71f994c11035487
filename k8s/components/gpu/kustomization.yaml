# A GPU for each worker, and one for the trainer if `training` is listed before this component.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - path: pod.yaml
    target: {kind: Deployment, name: worker|trainer}
  # An old worker goes before a new one comes, so a rollout needs no spare GPU.
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: worker
      spec:
        strategy:
          rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    target: {kind: Deployment, name: worker}
