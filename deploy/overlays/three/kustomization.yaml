# Three voters, three replicas, and no topic that nobody asked for.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - tidegate.yaml
