apiVersion: v1
kind: Service
metadata:
  name: wsbroker
  labels: {app.kubernetes.io/name: wsbroker}
spec:
  type: LoadBalancer
  # Keeps the client's address. Without it, the per-IP cap would count nodes.
  externalTrafficPolicy: Local
  selector: {app.kubernetes.io/name: wsbroker}
  ports:
    - {name: public, port: 443, targetPort: public}
