# Serving on CPUs: Redis, a worker and the gateway. It expects a Secret named plyfleet, with the
# keys redis-password and token, which each overlay makes from its own secrets.env.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: plyfleet

resources:
  - namespace.yaml
  - redis.yaml
  - worker.yaml
  - gateway.yaml

components:
  - role

# Every role's environment. The name gets a hash, so a change restarts the pods.
configMapGenerator:
  - name: plyfleet
    literals:
      - PLYFLEET_MODEL=tablut
      - PLYFLEET_REDIS=redis://redis:6379
      - PLYFLEET_LOG_FORMAT=json
      - PLYFLEET_METRICS_HOST=0.0.0.0
      - PLYFLEET_METRICS_PORT=9100
