# For KEDA. Not a port of the Service `gateway`, which may be exposed: metrics need no token.
apiVersion: v1
kind: Service
metadata:
  name: gateway-metrics
spec:
  selector: {app.kubernetes.io/name: plyfleet, app.kubernetes.io/component: gateway}
  ports:
    - {name: metrics, port: 9100, targetPort: metrics}
