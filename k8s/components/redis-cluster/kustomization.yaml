# Makes the fleet's Redis a Cluster of four primaries, each with a replica. Give PLYFLEET_REDIS a
# redis+cluster:// URL in the overlay. A fleet that has run on one server needs new volumes for it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - peers.yaml
  - join.yaml

patches:
  - path: servers.yaml
