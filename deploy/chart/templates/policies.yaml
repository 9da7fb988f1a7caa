apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{ include "tidegate.label" . }}
{{- if .Values.networkPolicy.enabled }}
---
# Nothing reaches a broker but what is listed here.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
spec:
  podSelector:
    matchLabels:
      {{ include "tidegate.label" . }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: cluster}]
      from:
        - podSelector:
            matchLabels:
              {{ include "tidegate.label" . }}
    {{- range $port, $label := dict "kafka" "client" "admin" "admin" "metrics" "metrics" }}
    - ports: [{port: {{ $port }}}]
      from:
        {{- range list "podSelector" "namespaceSelector" }}
        - {{ . }}:
            matchExpressions: [{key: tidegate-{{ $label }}, operator: In, values: ["true"]}]
        {{- end }}
    {{- end }}
{{- if .Values.external.domain }}
---
# Opens the external listener, and no other port, to any address.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-external
spec:
  podSelector:
    matchLabels:
      {{ include "tidegate.label" . }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: external}]
{{- end }}
{{- end }}
