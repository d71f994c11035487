# Scales the workers on their backlog. It needs KEDA 2.13 or later, in the namespace keda.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - scaler.yaml
  - network-policy.yaml

# KEDA connects from its own namespace, so PLYFLEET_REDIS must give the host's name in full.
replacements:
  - source:
      kind: ConfigMap
      name: plyfleet
      fieldPath: data.PLYFLEET_REDIS
      options: {delimiter: /, index: 2}
    targets:
      - select: {kind: ConfigMap, name: keda}
        fieldPaths: [data.address]
