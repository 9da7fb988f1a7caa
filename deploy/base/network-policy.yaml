# Nothing reaches a broker but what is listed here. Callers are chosen by expressions, because
# Kustomize would add the brokers' own label to any `matchLabels`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tidegate
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tidegate
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: cluster}]
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: tidegate
    - ports: [{port: kafka}]
      from:
        - podSelector:
            matchExpressions: [{key: tidegate-client, operator: In, values: ["true"]}]
        - namespaceSelector:
            matchExpressions: [{key: tidegate-client, operator: In, values: ["true"]}]
    - ports: [{port: admin}]
      from:
        - podSelector:
            matchExpressions: [{key: tidegate-admin, operator: In, values: ["true"]}]
        - namespaceSelector:
            matchExpressions: [{key: tidegate-admin, operator: In, values: ["true"]}]
    - ports: [{port: metrics}]
      from:
        - podSelector:
            matchExpressions: [{key: tidegate-metrics, operator: In, values: ["true"]}]
        - namespaceSelector:
            matchExpressions: [{key: tidegate-metrics, operator: In, values: ["true"]}]
