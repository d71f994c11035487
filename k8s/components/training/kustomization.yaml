# A trainer, self-play and an arena, for the first model in PLYFLEET_MODEL.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - trainer.yaml
  - selfplay.yaml
  - arena.yaml

components:
  - ../../base/role

replacements:
  - source:
      kind: ConfigMap
      name: plyfleet
      fieldPath: data.PLYFLEET_MODEL
      options: {delimiter: " ", index: 0}
    targets:
      - select:
          kind: Deployment
          labelSelector: app.kubernetes.io/component in (trainer, selfplay, arena)
        fieldPaths:
          - spec.template.spec.containers.0.env.[name=PLYFLEET_MODEL].value
