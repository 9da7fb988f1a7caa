apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  labels:
    {{ include "tidegate.label" . }}
data:
  tidegate.toml: |
    {{- include "tidegate.settings" . | trim | nindent 4 }}
