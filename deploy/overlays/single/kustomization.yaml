# One broker. It grows into the three-broker overlay with its data.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - tidegate.yaml
