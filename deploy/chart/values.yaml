image: tidegate:0.1.0
imagePullSecrets: []

# 1, or at least 3. The first three are the voters. Each needs a node of its own.
replicas: 3
storage:
  size: 50Gi
  # Empty takes the cluster's default.
  className: ""
resources:
  requests: {cpu: 500m, memory: 1Gi}
  limits: {memory: 4Gi}
nodeSelector: {}
tolerations: []
# For a cloud identity. The pods get no token for Kubernetes' own API.
serviceAccountName: ""
podLabels: {}

# Each Secret is generated at the first install, and kept through upgrades and an uninstall.
tls:
  # Your own Secret, with tls.crt, tls.key and ca.crt.
  existingSecret: ""
credentials:
  # Your own Secret, with admin-password and cluster-secret.
  existingSecret: ""

networkPolicy:
  enabled: true

# A second listener on port 9094, with a Service for each broker. Setting the domain turns it on.
external:
  # Brokers advertise POD.DOMAIN.
  domain: ""
  # A TLS Secret for those names. Empty uses the brokers' own certificate.
  tlsSecret: ""
  annotations: {}

remoteStorage:
  url: ""
  endpoint: ""
  region: ""
  # A Secret with access-key and secret-key.
  existingSecret: ""
  ambientCredentials: false
  # With ambient credentials on Azure, the storage account's name.
  azureAccount: ""

oauth:
  issuer: ""
  audience: ""
  userClaim: sub

console:
  # More names under which the console and the schema registry answer, such as an ingress's.
  hosts: []

tracing:
  # Empty takes it from the ConfigMap RELEASE-tracing, if there is one.
  endpoint: ""
  sampleRatio: 0.01

# A PodMonitor and a PrometheusRule for the Prometheus operator.
monitoring:
  enabled: false
  labels: {}

# Moves replicas when a broker joins, is gone for long, or runs short of disk.
autoBalance: false

# Needs the seccomp profile tidegate-io-uring.json on every node.
ioUring: false

# More broker settings. They override the chart's, but for those that differ between pods or are
# secret. Override those with variables in extraEnv.
settings: {}
extraEnv: []
