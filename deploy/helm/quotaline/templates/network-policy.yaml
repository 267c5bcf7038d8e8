{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "quotaline.name" . }}
  labels: {{- include "quotaline.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "quotaline.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  {{- /* A rule with no peers would let everybody in, so an empty list gets no rule. */}}
  ingress:
  {{- with .Values.networkPolicy.callers }}
  - from: {{ toJson . }}
    ports: [{port: grpc}, {port: http}]
  {{- end }}
  {{- with .Values.networkPolicy.monitors }}
  - from: {{ toJson . }}
    ports: [{port: http}]
  {{- end }}
  {{- with .Values.networkPolicy.admins }}
  - from: {{ toJson . }}
    ports: [{port: admin}]
  {{- end }}
{{- end }}
