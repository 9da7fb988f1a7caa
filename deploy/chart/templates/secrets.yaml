{{- /* The cluster remembers its first password and secret, so these are made only once. */}}
{{- $name := .Release.Name }}
{{- $namespace := .Release.Namespace }}
{{- if not .Values.credentials.existingSecret }}
{{- $kept := (lookup "v1" "Secret" $namespace (include "tidegate.credentialsSecret" .)).data }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "tidegate.credentialsSecret" . }}
  labels:
    {{ include "tidegate.label" . }}
  annotations:
    helm.sh/resource-policy: keep
data:
  {{- $new := dict "admin-password" (randAlphaNum 32 | b64enc) "cluster-secret" (randAlphaNum 64 | b64enc) }}
  {{- $kept | default $new | toYaml | nindent 2 }}
{{- end }}
{{- if not .Values.tls.existingSecret }}
{{- $data := (lookup "v1" "Secret" $namespace (include "tidegate.tlsSecret" .)).data }}
{{- $domain := .Values.external.domain }}
{{- /* Clients trust the authority, so it stays when a new domain needs a new certificate. */}}
{{- if or (not $data) (ne (get $data "external-domain" | b64dec) $domain) }}
  {{- $authority := "" }}
  {{- if $data }}
    {{- $authority = buildCustomCert (get $data "ca.crt") (get $data "ca.key") }}
  {{- else }}
    {{- $authority = genCA (print $name " authority") 3650 }}
  {{- end }}
  {{- $hosts := list "localhost" $name (printf "%s.%s.svc" $name $namespace) (printf "*.%s-brokers.%s.svc" $name $namespace) }}
  {{- if $domain }}{{ $hosts = append $hosts (print "*." $domain) }}{{ end }}
  {{- $own := genSignedCert $name nil $hosts 3650 $authority }}
  {{- $data = dict
    "ca.crt" (b64enc $authority.Cert) "ca.key" (b64enc $authority.Key)
    "tls.crt" (b64enc $own.Cert) "tls.key" (b64enc $own.Key) "external-domain" (b64enc $domain) }}
{{- end }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ include "tidegate.tlsSecret" . }}
  labels:
    {{ include "tidegate.label" . }}
  annotations:
    helm.sh/resource-policy: keep
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
