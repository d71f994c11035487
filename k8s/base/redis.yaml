# It has no disruption budget: with one replica, a budget could only block a node's drain.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redis
  labels: {app.kubernetes.io/name: redis}
spec:
  replicas: 1
  serviceName: redis
  selector:
    matchLabels: {app.kubernetes.io/name: redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: redis}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:8.2-alpine
          # To Redis an empty password means none, so the shell refuses it.
          # Messages on their way in and out get twice MAXMEMORY, in the same unit.
          command:
            - sh
            - -c
            - >-
              exec redis-server --bind 0.0.0.0 --port 6379 --dir /data
              --appendonly yes --save "" --maxmemory "$MAXMEMORY" --maxmemory-policy noeviction
              --maxmemory-clients "$((2 * ${MAXMEMORY%%[a-zA-Z]*}))${MAXMEMORY##*[0-9]}"
              --requirepass "${REDISCLI_AUTH:?redis-password is empty in the Secret}"
              --masterauth "$REDISCLI_AUTH" "$@"
            - redis  # the shell's $0: any `args` follow it, as more options
          env:
            # A quarter of the limit: Redis holds several copies of a message as it passes through.
            - {name: MAXMEMORY, value: 512mb}
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: plyfleet, key: redis-password}
          ports:
            - {name: redis, containerPort: 6379}
          # Not a ping, which fails for as long as Redis is loading its file.
          livenessProbe:
            tcpSocket: {port: redis}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            exec:
              command: [redis-cli, -e, -p, "6379", ping]
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 2Gi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 4Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: redis
  labels: {app.kubernetes.io/name: redis}
spec:
  selector: {app.kubernetes.io/name: redis}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: redis
  labels: {app.kubernetes.io/name: redis}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: redis}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 6379
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: plyfleet}
        - podSelector:
            matchLabels: {plyfleet/redis-client: "true"}
