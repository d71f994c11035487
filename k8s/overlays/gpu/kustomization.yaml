# A fleet that learns Tablut on GPUs: one for each worker, and two for the trainer.
# See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: gpu

resources:
  - ../../base

components:
  - ../../components/training
  - ../../components/gpu
  # - ../../components/keda
  # - ../../components/monitoring
  # - ../../components/external-redis

configMapGenerator:
  - name: plyfleet
    behavior: merge
    literals:
      - PLYFLEET_MODEL=tablut
      - PLYFLEET_REDIS=redis://redis.gpu.svc:6379  # redis.NAMESPACE.svc
      # A network and batches that are worth a GPU. They are a start, and have not been tuned.
      - PLYFLEET_BLOCKS=10
      - PLYFLEET_FILTERS=128
      - PLYFLEET_BATCH_SIZE=512
      - PLYFLEET_GAMES_AT_ONCE=1024

secretGenerator:
  - name: plyfleet
    envs: [secrets.env]  # yours to write: redis-password=... and token=..., a line each
    options: {disableNameSuffixHash: true}

images:
  - {name: plyfleet, newName: plyfleet, newTag: latest}
  - {name: plyfleet-gpu, newName: plyfleet-gpu, newTag: latest}

patches:
  - path: sizes.yaml
  - path: triggers.yaml
    target: {kind: ScaledObject}
