apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker
spec:
  scaleTargetRef: {name: worker}
  # Never 0: with no worker the gateway answers 503 and queues nothing, so none would come back.
  minReplicaCount: 1
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # A backlog is read at one instant, and a new worker takes a while to be warm.
        scaleUp:
          stabilizationWindowSeconds: 30
          policies:
            - {type: Pods, value: 2, periodSeconds: 60}
        scaleDown:
          stabilizationWindowSeconds: 300
  # The triggers name the models, so they are in each overlay's triggers.yaml.
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: redis
spec:
  secretTargetRef:
    - {parameter: password, name: plyfleet, key: redis-password}
  configMapTargetRef:
    - {parameter: address, name: keda, key: address}
    - {parameter: username, name: keda, key: username}
    - {parameter: tls, name: keda, key: tls}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: keda
data:
  address: HOST_AND_PORT
  username: ""
  tls: disable
