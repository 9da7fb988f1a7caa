{{- define "tidegate.label" -}}
app.kubernetes.io/name: {{ .Release.Name }}
{{- end }}

{{- define "tidegate.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (print .Release.Name "-tls") }}
{{- end }}

{{- define "tidegate.credentialsSecret" -}}
{{ .Values.credentials.existingSecret | default (print .Release.Name "-credentials") }}
{{- end }}

{{/* What is the same on every broker. The StatefulSet's variables add what differs. */}}
{{- define "tidegate.settings" -}}
{{- /* An empty host means every interface, in IPv4 and IPv6. */}}
{{- $all := dict
  "log.dirs" "/var/lib/tidegate/data"
  "logging.format" "json"
  "listeners" "SASL_SSL://:9092"
  "cluster.listen" ":9093"
  "metrics.listen" ":9464"
  "admin.listen" ":9644"
  "listener.security.protocol.map" "ADMIN:SASL_SSL,CLUSTER:SSL"
  "ssl.keystore.location" "/etc/tidegate-tls/tls.crt"
  "ssl.key.location" "/etc/tidegate-tls/tls.key"
  "ssl.truststore.location" "/etc/tidegate-tls/ca.crt"
  "acl.enable" true
  "super.users" "User:admin" }}
{{- $more := list }}
{{- if gt (int .Values.replicas) 1 }}
  {{- $more = append $more (dict "auto.create.topics.enable" false "default.replication.factor" 3 "min.insync.replicas" 2) }}
{{- end }}
{{- if .Values.external.domain }}
  {{- $more = append $more (dict
    "listeners" "SASL_SSL://:9092,EXTERNAL://:9094"
    "listener.security.protocol.map" "ADMIN:SASL_SSL,CLUSTER:SSL,EXTERNAL:SASL_SSL") }}
  {{- if .Values.external.tlsSecret }}
    {{- $more = append $more (dict
      "listener.name.external.ssl.keystore.location" "/etc/tidegate-external-tls/tls.crt"
      "listener.name.external.ssl.key.location" "/etc/tidegate-external-tls/tls.key") }}
  {{- end }}
{{- end }}
{{- with .Values.remoteStorage }}
  {{- if .url }}
    {{- if eq (empty .existingSecret) (not .ambientCredentials) }}
      {{- fail "remoteStorage.url needs either remoteStorage.existingSecret or remoteStorage.ambientCredentials" }}
    {{- end }}
    {{- $more = append $more (dict
      "remote.storage.url" .url
      "remote.storage.endpoint" .endpoint
      "remote.storage.region" .region
      "remote.storage.ambient.credentials" .ambientCredentials) }}
  {{- end }}
{{- end }}
{{- with .Values.oauth }}
  {{- if .issuer }}
    {{- $more = append $more (dict
      "sasl.enabled.mechanisms" "OAUTHBEARER,SCRAM-SHA-512,SCRAM-SHA-256,PLAIN"
      "sasl.oauthbearer.expected.issuer" .issuer
      "sasl.oauthbearer.expected.audience" (required "oauth.issuer needs oauth.audience" .audience)
      "sasl.oauthbearer.sub.claim.name" .userClaim) }}
  {{- end }}
{{- end }}
{{- if .Values.autoBalance }}{{ $more = append $more (dict "balance.auto.enable" true) }}{{ end }}
{{- if .Values.ioUring }}{{ $more = append $more (dict "io.backend" "uring") }}{{ end }}
{{- range list "node.id" "broker.rack" "advertised.listeners" "cluster.advertise" "admin.allowed.hosts" "controller.quorum.voters" "cluster.secret" "bootstrap.users" }}
  {{- if hasKey $.Values.settings . }}
    {{- fail (printf "the pods get %s from a variable, which would win over settings; use extraEnv, or console.hosts for more hosts" .) }}
  {{- end }}
{{- end }}
{{- range append $more .Values.settings }}
  {{- range $key, $value := . }}{{ $_ := set $all $key $value }}{{ end }}
{{- end }}
{{- range $key, $value := $all }}
{{ toJson $key }} = {{ toJson $value }}
{{- end }}
{{- end }}
