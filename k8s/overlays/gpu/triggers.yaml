# For the keda component: two triggers for each model in PLYFLEET_MODEL. streamLength is the
# unanswered requests for each worker. Name no consumerGroup: KEDA would then count only the
# requests that workers have already taken.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker
spec:
  triggers:
    - type: redis-streams
      authenticationRef: {name: redis}
      metadata: {stream: "plyfleet:{tablut}:requests", streamLength: "256"}
    # An actor keeps two large requests in flight, so this is up to a GPU for each eight actors.
    - type: redis-streams
      authenticationRef: {name: redis}
      metadata: {stream: "plyfleet:{tablut}:requests:low", streamLength: "16"}
