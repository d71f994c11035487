# Forms the Cluster once all its servers are up and empty. After that it introduces them again
# whenever some are out of touch: they know each other by addresses, which a restart changes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: redis-join
  labels: {app.kubernetes.io/name: redis}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: redis-join}
  template:
    metadata:
      labels: {app.kubernetes.io/name: redis-join, plyfleet/redis-client: "true"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: join
          image: redis:8.2-alpine
          command:
            - sh
            - -c
            - |
              trap 'exit 0' TERM
              ask() { host=$1; shift; touch /tmp/alive; timeout 3 redis-cli -h "$host" -p 6379 "$@"; }
              while :; do
                all= fresh=0 members=
                for n in $(seq 0 $((SERVERS - 1))); do
                  ip=$(getent hosts "redis-$n.redis-peers" | cut -d ' ' -f 1)
                  [ -n "$ip" ] || continue
                  all="$all $ip"
                  case $(ask "$ip" cluster info) in
                    *cluster_slots_assigned:0*) fresh=$((fresh + 1)) ;;
                    *cluster_slots_assigned:*) members="$members $ip" ;;
                  esac
                done
                if [ $fresh = "$SERVERS" ]; then
                  redis-cli --cluster create $(printf '%s:6379 ' $all) --cluster-replicas 1 --cluster-yes
                fi
                whole=0
                for ip in $members; do
                  if [ "$(ask "$ip" cluster nodes | grep -v fail | grep -c ' connected')" -ge "$SERVERS" ]; then
                    whole=$((whole + 1))
                  else
                    for other in $all; do ask "$ip" cluster meet "$other" 6379 >/dev/null; done
                  fi
                done
                if [ $whole = "$SERVERS" ]; then touch /tmp/whole; else rm -f /tmp/whole; fi
                touch /tmp/alive
                sleep "$PERIOD" & wait
              done
          env:
            - {name: SERVERS, value: "8"}
            - {name: PERIOD, value: "5"}
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: plyfleet, key: redis-password}
          livenessProbe:
            exec:
              command: [sh, -c, "find /tmp/alive -mmin -3 | grep -q ."]
            timeoutSeconds: 5
            failureThreshold: 6
          # Ready while every server is in touch with all the others.
          readinessProbe:
            exec:
              command: [test, -e, /tmp/whole]
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 64Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
