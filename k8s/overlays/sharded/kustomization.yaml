# A fleet that learns Tablut over four shards of a Redis Cluster. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sharded

resources:
  - ../../base
  - gateway-metrics.yaml

components:
  - ../../components/training
  - ../../components/redis-cluster
  # - ../../components/gpu
  # - ../../components/keda
  # - ../../components/monitoring
  # - ../../components/external-redis

configMapGenerator:
  - name: plyfleet
    behavior: merge
    literals:
      - PLYFLEET_MODEL=tablut
      - PLYFLEET_SHARDS=4
      - PLYFLEET_REDIS=redis+cluster://redis.sharded.svc:6379  # redis.NAMESPACE.svc

secretGenerator:
  - name: plyfleet
    envs: [secrets.env]  # yours to write: redis-password=... and token=..., a line each
    options: {disableNameSuffixHash: true}

images:
  - {name: plyfleet, newName: plyfleet, newTag: latest}
  - {name: plyfleet-gpu, newName: plyfleet-gpu, newTag: latest}

patches:
  - path: triggers.yaml
    target: {kind: ScaledObject}
