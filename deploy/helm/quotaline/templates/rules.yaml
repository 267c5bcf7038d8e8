{{- if not .Values.rulesConfigMap }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "quotaline.name" . }}
  labels: {{- include "quotaline.labels" . | nindent 4 }}
data: {{- toYaml .Values.rules | nindent 2 }}
{{- else if .Values.rules }}
{{- fail "give rules or rulesConfigMap, not both" }}
{{- end }}
