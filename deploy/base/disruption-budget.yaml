apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tidegate
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: tidegate
