# Gives each broker a name. The names must resolve before the pods are ready, or no quorum forms.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-brokers
  labels:
    {{ include "tidegate.label" . }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{ include "tidegate.label" . }}
  ports:
    - {name: kafka, port: 9092, targetPort: kafka}
    - {name: cluster, port: 9093, targetPort: cluster}
    - {name: metrics, port: 9464, targetPort: metrics}
---
# For bootstrapping clients, and for admin calls, which any broker takes.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels:
    {{ include "tidegate.label" . }}
spec:
  selector:
    {{ include "tidegate.label" . }}
  ports:
    - {name: kafka, port: 9092, targetPort: kafka}
    - {name: admin, port: 9644, targetPort: admin}
{{- if .Values.external.domain }}
{{- range until (int .Values.replicas) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Release.Name }}-{{ . }}-external
  {{- with $.Values.external.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: LoadBalancer
  # A restarted broker leads some partitions before it is ready.
  publishNotReadyAddresses: true
  selector:
    statefulset.kubernetes.io/pod-name: {{ $.Release.Name }}-{{ . }}
  ports:
    - {name: external, port: 9094, targetPort: external}
{{- end }}
{{- end }}
