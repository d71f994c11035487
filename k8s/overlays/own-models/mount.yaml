# For every role, since each reads a game's file that PLYFLEET_GAME names.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      containers:
        - name: plyfleet
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
      volumes:
        # Not read-only here: these pods mount it first, and a new disk must then be formatted.
        - name: models
          persistentVolumeClaim: {claimName: models}
