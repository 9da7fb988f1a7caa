# Three brokers on io_uring, which the default seccomp profiles block. First copy
# tidegate-io-uring.json to /var/lib/kubelet/seccomp/ on every node.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - tidegate.yaml
