# Three brokers that clients outside the cluster reach with TLS and SASL. Set EXTERNAL_DOMAIN in
# statefulset.yaml, point tidegate-N.DOMAIN at each Service, and create the Secret
# tidegate-external-tls.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - tidegate.yaml
patches:
  - path: statefulset.yaml
