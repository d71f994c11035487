# Leaves out the fleet's own Redis. Give your server's URL as PLYFLEET_REDIS in the overlay, and its
# password as redis-password in the Secret.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - target: {labelSelector: app.kubernetes.io/name=redis}
    patch: |
      $patch: delete
      apiVersion: v1
      kind: Any
      metadata:
        name: any
