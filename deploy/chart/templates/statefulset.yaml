{{- $name := .Release.Name }}
{{- $external := .Values.external }}
{{- $hasExternalTls := and $external.domain $external.tlsSecret -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels:
    {{ include "tidegate.label" . }}
spec:
  serviceName: {{ $name }}-brokers
  replicas: {{ .Values.replicas }}
  # No broker is ready before a quorum has formed, so they must all start together.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{ include "tidegate.label" . }}
  template:
    metadata:
      labels:
        {{ include "tidegate.label" . }}
        {{- range $key, $value := .Values.podLabels }}
        {{ toJson $key }}: {{ toJson $value }}
        {{- end }}
      annotations:
        # A change of the settings restarts the brokers, one at a time.
        checksum/settings: {{ include "tidegate.settings" . | sha256sum }}
    spec:
      # A Service named tidegate would otherwise set TIDEGATE_PORT and others.
      enableServiceLinks: false
      automountServiceAccountToken: false
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "serviceAccountName" "tolerations" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        {{- if .Values.ioUring }}
        seccompProfile: {type: Localhost, localhostProfile: tidegate-io-uring.json}
        {{- else }}
        seccompProfile: {type: RuntimeDefault}
        {{- end }}
      # A spread constraint would let two voters share a node where there are only two nodes.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{ include "tidegate.label" . }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{ include "tidegate.label" . }}
      containers:
        - name: tidegate
          image: {{ toJson .Values.image }}
          command: [tidegate, serve, --config, /etc/tidegate/tidegate.toml]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: BROKERS_DOMAIN
              value: {{ $name }}-brokers.$(POD_NAMESPACE).svc
            {{- with $external.domain }}
            - name: EXTERNAL_DOMAIN
              value: {{ toJson . }}
            {{- end }}
            - name: ADMIN_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ include "tidegate.credentialsSecret" . }}, key: admin-password}}
            - name: TIDEGATE_NODE_ID
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            # Kubernetes copies this label from the node.
            - name: TIDEGATE_BROKER_RACK
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}}
            - name: TIDEGATE_ADVERTISED_LISTENERS
              value: SASL_SSL://$(POD_NAME).$(BROKERS_DOMAIN):9092{{ if $external.domain }},EXTERNAL://$(POD_NAME).$(EXTERNAL_DOMAIN):9094{{ end }}
            - name: TIDEGATE_CLUSTER_ADVERTISE
              value: $(POD_NAME).$(BROKERS_DOMAIN):9093
            # The names under which the console and the schema registry answer.
            - name: TIDEGATE_ADMIN_ALLOWED_HOSTS
              value: {{ $name }},{{ $name }}.$(POD_NAMESPACE),{{ $name }}.$(POD_NAMESPACE).svc,{{ $name }}.$(POD_NAMESPACE).svc.cluster.local{{ range .Values.console.hosts }},{{ . }}{{ end }}
            - name: TIDEGATE_VOTERS
              value: {{ range until (min 3 .Values.replicas | int) }}{{ if . }},{{ end }}{{ . }}@{{ $name }}-{{ . }}.$(BROKERS_DOMAIN):9093{{ end }}
            - name: TIDEGATE_CLUSTER_SECRET
              valueFrom: {secretKeyRef: {name: {{ include "tidegate.credentialsSecret" . }}, key: cluster-secret}}
            - name: TIDEGATE_BOOTSTRAP_USERS
              value: admin:$(ADMIN_PASSWORD)
            {{- with .Values.remoteStorage.existingSecret }}
            - name: TIDEGATE_REMOTE_STORAGE_ACCESS_KEY
              valueFrom: {secretKeyRef: {name: {{ . }}, key: access-key, optional: true}}
            - name: TIDEGATE_REMOTE_STORAGE_SECRET_KEY
              valueFrom: {secretKeyRef: {name: {{ . }}, key: secret-key}}
            {{- end }}
            {{- with .Values.remoteStorage }}
            {{- if and .ambientCredentials (hasPrefix "az://" .url) }}
            - name: AZURE_STORAGE_ACCOUNT_NAME
              value: {{ required "ambient credentials on Azure need remoteStorage.azureAccount" .azureAccount | toJson }}
            {{- else if .azureAccount }}
              {{- fail "remoteStorage.azureAccount is for an az:// URL with remoteStorage.ambientCredentials" }}
            {{- end }}
            {{- end }}
            - name: OTEL_EXPORTER_OTLP_ENDPOINT
              {{- with .Values.tracing.endpoint }}
              value: {{ toJson . }}
              {{- else }}
              valueFrom: {configMapKeyRef: {name: {{ $name }}-tracing, key: endpoint, optional: true}}
              {{- end }}
            - name: OTEL_TRACES_SAMPLER
              value: parentbased_traceidratio
            - name: OTEL_TRACES_SAMPLER_ARG
              value: {{ quote .Values.tracing.sampleRatio }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: kafka, containerPort: 9092}
            - {name: cluster, containerPort: 9093}
            - {name: metrics, containerPort: 9464}
            - {name: admin, containerPort: 9644}
            {{- if $external.domain }}
            - {name: external, containerPort: 9094}
            {{- end }}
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
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /var/lib/tidegate}
            - {name: config, mountPath: /etc/tidegate, readOnly: true}
            - {name: tls, mountPath: /etc/tidegate-tls, readOnly: true}
            {{- if $hasExternalTls }}
            - {name: external-tls, mountPath: /etc/tidegate-external-tls, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        - name: tls
          secret:
            secretName: {{ include "tidegate.tlsSecret" . }}
            # The authority's own key stays out of the pods.
            items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}, {key: ca.crt, path: ca.crt}]
        {{- if $hasExternalTls }}
        - name: external-tls
          secret: {secretName: {{ $external.tlsSecret }}}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
        labels:
          {{ include "tidegate.label" . }}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ toJson . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.storage.size }}
