apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs:
      app.kubernetes.io/name: tidegate
    includeSelectors: true
resources:
  - statefulset.yaml
  - services.yaml
  - disruption-budget.yaml
  - network-policy.yaml
configMapGenerator:
  - name: tidegate
    files:
      - tidegate.toml
