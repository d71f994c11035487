# Serves your own models from a volume. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: own-models

resources:
  - ../../base
  - volume.yaml

components:
  # - ../../components/gpu
  # - ../../components/keda
  # - ../../components/monitoring
  # - ../../components/external-redis

configMapGenerator:
  - name: plyfleet
    behavior: merge
    literals:
      - PLYFLEET_MODEL=net=/models/net.onnx
      - PLYFLEET_REDIS=redis://redis.own-models.svc:6379  # redis.NAMESPACE.svc

secretGenerator:
  - name: plyfleet
    envs: [secrets.env]  # yours to write: redis-password=... and token=..., a line each
    options: {disableNameSuffixHash: true}

images:
  - {name: plyfleet, newName: plyfleet, newTag: latest}
  - {name: plyfleet-gpu, newName: plyfleet-gpu, newTag: latest}

patches:
  - path: mount.yaml
    target: {kind: Deployment, labelSelector: app.kubernetes.io/name=plyfleet}
  - path: triggers.yaml
    target: {kind: ScaledObject}
