# Opens the external listener, and no other port, to any address.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tidegate-external
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tidegate
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: external}]
