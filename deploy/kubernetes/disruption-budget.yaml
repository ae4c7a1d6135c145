apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: wsbroker
  labels: {app.kubernetes.io/name: wsbroker}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: wsbroker}
