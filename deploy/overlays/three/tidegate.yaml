# scripts/render-manifests writes this file from deploy/chart.
---
# Source: tidegate/templates/policies.yaml
# Nothing reaches a broker but what is listed here.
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
    - ports: [{port: admin}]
      from:
        - podSelector:
            matchExpressions: [{key: tidegate-admin, operator: In, values: ["true"]}]
        - namespaceSelector:
            matchExpressions: [{key: tidegate-admin, operator: In, values: ["true"]}]
    - ports: [{port: kafka}]
      from:
        - podSelector:
            matchExpressions: [{key: tidegate-client, operator: In, values: ["true"]}]
        - namespaceSelector:
            matchExpressions: [{key: tidegate-client, operator: In, values: ["true"]}]
    - ports: [{port: metrics}]
      from:
        - podSelector:
            matchExpressions: [{key: tidegate-metrics, operator: In, values: ["true"]}]
        - namespaceSelector:
            matchExpressions: [{key: tidegate-metrics, operator: In, values: ["true"]}]

---
# Source: tidegate/templates/policies.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tidegate
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: tidegate
---
# Source: tidegate/templates/config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: tidegate
  labels:
    app.kubernetes.io/name: tidegate
data:
  tidegate.toml: |
    "acl.enable" = true
    "admin.listen" = ":9644"
    "auto.create.topics.enable" = false
    "cluster.listen" = ":9093"
    "default.replication.factor" = 3
    "listener.security.protocol.map" = "ADMIN:SASL_SSL,CLUSTER:SSL"
    "listeners" = "SASL_SSL://:9092"
    "log.dirs" = "/var/lib/tidegate/data"
    "logging.format" = "json"
    "metrics.listen" = ":9464"
    "min.insync.replicas" = 2
    "ssl.key.location" = "/etc/tidegate-tls/tls.key"
    "ssl.keystore.location" = "/etc/tidegate-tls/tls.crt"
    "ssl.truststore.location" = "/etc/tidegate-tls/ca.crt"
    "super.users" = "User:admin"

---
# Source: tidegate/templates/services.yaml
# Gives each broker a name. The names must resolve before the pods are ready, or no quorum forms.
apiVersion: v1
kind: Service
metadata:
  name: tidegate-brokers
  labels:
    app.kubernetes.io/name: tidegate
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: tidegate
  ports:
    - {name: kafka, port: 9092, targetPort: kafka}
    - {name: cluster, port: 9093, targetPort: cluster}
    - {name: metrics, port: 9464, targetPort: metrics}
---
# Source: tidegate/templates/services.yaml
# For bootstrapping clients, and for admin calls, which any broker takes.
apiVersion: v1
kind: Service
metadata:
  name: tidegate
  labels:
    app.kubernetes.io/name: tidegate
spec:
  selector:
    app.kubernetes.io/name: tidegate
  ports:
    - {name: kafka, port: 9092, targetPort: kafka}
    - {name: admin, port: 9644, targetPort: admin}

---
# Source: tidegate/templates/statefulset.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tidegate
  labels:
    app.kubernetes.io/name: tidegate
spec:
  serviceName: tidegate-brokers
  replicas: 3
  # No broker is ready before a quorum has formed, so they must all start together.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: tidegate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tidegate
      annotations:
        # A change of the settings restarts the brokers, one at a time.
        checksum/settings: b48a6c06bcd022c251020308c82109d65d988833ee8daac4692bc0bb4943b8a9
    spec:
      # A Service named tidegate would otherwise set TIDEGATE_PORT and others.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      # A spread constraint would let two voters share a node where there are only two nodes.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: tidegate
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tidegate
      containers:
        - name: tidegate
          image: "tidegate:0.1.0"
          command: [tidegate, serve, --config, /etc/tidegate/tidegate.toml]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: BROKERS_DOMAIN
              value: tidegate-brokers.$(POD_NAMESPACE).svc
            - name: ADMIN_PASSWORD
              valueFrom: {secretKeyRef: {name: tidegate-credentials, key: admin-password}}
            - name: TIDEGATE_NODE_ID
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            # Kubernetes copies this label from the node.
            - name: TIDEGATE_BROKER_RACK
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}}
            - name: TIDEGATE_ADVERTISED_LISTENERS
              value: SASL_SSL://$(POD_NAME).$(BROKERS_DOMAIN):9092
            - name: TIDEGATE_CLUSTER_ADVERTISE
              value: $(POD_NAME).$(BROKERS_DOMAIN):9093
            # The names under which the console and the schema registry answer.
            - name: TIDEGATE_ADMIN_ALLOWED_HOSTS
              value: tidegate,tidegate.$(POD_NAMESPACE),tidegate.$(POD_NAMESPACE).svc,tidegate.$(POD_NAMESPACE).svc.cluster.local
            - name: TIDEGATE_VOTERS
              value: 0@tidegate-0.$(BROKERS_DOMAIN):9093,1@tidegate-1.$(BROKERS_DOMAIN):9093,2@tidegate-2.$(BROKERS_DOMAIN):9093
            - name: TIDEGATE_CLUSTER_SECRET
              valueFrom: {secretKeyRef: {name: tidegate-credentials, key: cluster-secret}}
            - name: TIDEGATE_BOOTSTRAP_USERS
              value: admin:$(ADMIN_PASSWORD)
            - name: OTEL_EXPORTER_OTLP_ENDPOINT
              valueFrom: {configMapKeyRef: {name: tidegate-tracing, key: endpoint, optional: true}}
            - name: OTEL_TRACES_SAMPLER
              value: parentbased_traceidratio
            - name: OTEL_TRACES_SAMPLER_ARG
              value: "0.01"
          ports:
            - {name: kafka, containerPort: 9092}
            - {name: cluster, containerPort: 9093}
            - {name: metrics, containerPort: 9464}
            - {name: admin, containerPort: 9644}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Fails until the broker is back in every ISR, which paces a rolling restart.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          resources: {"limits":{"memory":"4Gi"},"requests":{"cpu":"500m","memory":"1Gi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /var/lib/tidegate}
            - {name: config, mountPath: /etc/tidegate, readOnly: true}
            - {name: tls, mountPath: /etc/tidegate-tls, readOnly: true}
      volumes:
        - name: config
          configMap: {name: tidegate}
        - name: tls
          secret:
            secretName: tidegate-tls
            # The authority's own key stays out of the pods.
            items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}, {key: ca.crt, path: ca.crt}]
  volumeClaimTemplates:
    - metadata:
        name: data
        labels:
          app.kubernetes.io/name: tidegate
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 50Gi
