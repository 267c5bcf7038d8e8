apiVersion: v1
kind: Service
metadata:
  name: {{ include "quotaline.name" . }}
  labels: {{- include "quotaline.labels" . | nindent 4 }}
spec:
  selector: {{- include "quotaline.selector" . | nindent 4 }}
  ports:
  - {name: grpc, port: 8081, targetPort: grpc, appProtocol: grpc}
  - {name: http, port: 8080, targetPort: http}
  {{- if include "quotaline.servesAdmin" . }}
  - {name: admin, port: 6070, targetPort: admin}
  {{- end }}
---
# An address for each pod, so that Envoy can spread its calls, and not just its connections.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "quotaline.name" . }}-headless
  labels: {{- include "quotaline.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "quotaline.selector" . | nindent 4 }}
  ports:
  - {name: grpc, port: 8081, targetPort: grpc, appProtocol: grpc}
