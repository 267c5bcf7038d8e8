apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "quotaline.name" . }}
  labels: {{- include "quotaline.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "quotaline.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "quotaline.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {{- include "quotaline.selector" . | nindent 12 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: quotaline
        image: "{{ required "set image.repository to where you have pushed the image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        command: [quotaline, serve, --grpc, ":8081", --http, ":8080", --rules, /etc/quotaline/rules]
        env: {{- include "quotaline.env" . | trim | nindent 8 }}
        {{- if include "quotaline.servesAdmin" . }}
        - {name: QUOTALINE_LISTEN__ADMIN, value: ":6070"}
        {{- end }}
        ports:
        - {name: grpc, containerPort: 8081}
        - {name: http, containerPort: 8080}
        {{- if include "quotaline.servesAdmin" . }}
        - {name: admin, containerPort: 6070}
        {{- end }}
        {{- $scheme := include "quotaline.httpScheme" . }}
        startupProbe:
          httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
          periodSeconds: 1
          failureThreshold: 60
        readinessProbe:
          httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
          periodSeconds: 2
          timeoutSeconds: 2
        livenessProbe:
          httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
          timeoutSeconds: 5
        resources: {{ toJson .Values.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: rules, mountPath: /etc/quotaline/rules, readOnly: true}
        {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
      volumes:
      - name: rules
        configMap:
          name: {{ .Values.rulesConfigMap | default (include "quotaline.name" .) | quote }}
      {{- with .Values.extraVolumes }}{{ toYaml . | nindent 6 }}{{ end }}
