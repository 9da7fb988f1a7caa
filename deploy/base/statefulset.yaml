apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tidegate
spec:
  serviceName: tidegate-brokers
  replicas: 1
  # No broker is ready before a quorum has formed, so they must all start together.
  podManagementPolicy: Parallel
  template:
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
        seccompProfile:
          type: RuntimeDefault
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
          image: tidegate:0.1.0
          command: [tidegate, serve, --config, /etc/tidegate/tidegate.toml]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: BROKERS_DOMAIN
              value: tidegate-brokers.$(POD_NAMESPACE).svc
            - name: ADMIN_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: tidegate-credentials
                  key: admin-password
            - name: TIDEGATE_NODE_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            - name: TIDEGATE_ADVERTISED_LISTENERS
              value: SASL_SSL://$(POD_NAME).$(BROKERS_DOMAIN):9092
            - name: TIDEGATE_CLUSTER_ADVERTISE
              value: $(POD_NAME).$(BROKERS_DOMAIN):9093
            # The names of the Service `tidegate`, for the console and the schema registry.
            - name: TIDEGATE_ADMIN_ALLOWED_HOSTS
              value: tidegate,tidegate.$(POD_NAMESPACE),tidegate.$(POD_NAMESPACE).svc,tidegate.$(POD_NAMESPACE).svc.cluster.local
            - name: TIDEGATE_VOTERS
              value: 0@tidegate-0.$(BROKERS_DOMAIN):9093
            - name: TIDEGATE_CLUSTER_SECRET
              valueFrom:
                secretKeyRef:
                  name: tidegate-credentials
                  key: cluster-secret
            - name: TIDEGATE_BOOTSTRAP_USERS
              value: admin:$(ADMIN_PASSWORD)
            # Tracing is off unless this ConfigMap exists.
            - name: OTEL_EXPORTER_OTLP_ENDPOINT
              valueFrom:
                configMapKeyRef:
                  name: tidegate-tracing
                  key: endpoint
                  optional: true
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
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 4Gi}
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
          configMap:
            name: tidegate
        - name: tls
          secret:
            secretName: tidegate-tls
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 50Gi
