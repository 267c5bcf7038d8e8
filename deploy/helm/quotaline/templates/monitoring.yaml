{{- if .Values.serviceMonitor.enabled }}
{{- if and .Values.networkPolicy.enabled (not .Values.networkPolicy.monitors) }}
{{- fail "name Prometheus's pods or namespace in networkPolicy.monitors, so that it can scrape" }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "quotaline.name" . }}
  labels:
    {{- include "quotaline.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "quotaline.selector" . | nindent 6 }}
  endpoints:
  - port: http
    scheme: {{ include "quotaline.httpScheme" . | lower }}
    interval: {{ .Values.serviceMonitor.interval }}
{{- end }}
{{- if .Values.alerts.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "quotaline.name" . }}
  labels:
    {{- include "quotaline.labels" . | nindent 4 }}
    {{- with .Values.alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Values.alerts.rules | replace "docs/runbook.md" (print .Values.alerts.docsUrl "/runbook.md") | nindent 2 }}
{{- end }}
