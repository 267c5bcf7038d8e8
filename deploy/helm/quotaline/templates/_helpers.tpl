{{/* Short enough for the suffix of the headless Service. */}}
{{- define "quotaline.name" -}}
{{- contains "quotaline" .Release.Name | ternary .Release.Name (print .Release.Name "-quotaline") | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{- define "quotaline.selector" -}}
app.kubernetes.io/name: quotaline
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "quotaline.labels" -}}
{{ include "quotaline.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "quotaline.variable" -}}
QUOTALINE_{{ . | replace "." "__" | upper }}
{{- end -}}

{{/* Adds the settings in .table to the dictionary .into, as text under their dotted keys. */}}
{{- define "quotaline.flatten" -}}
{{- range $name, $value := .table -}}
  {{- $key := print $.prefix $name -}}
  {{- if kindIs "map" $value -}}
    {{- include "quotaline.flatten" (dict "table" $value "prefix" (print $key ".") "into" $.into) -}}
  {{- else if kindIs "slice" $value -}}
    {{- $_ := set $.into $key (join "," $value) -}}
  {{- else if kindIs "string" $value -}}
    {{- $_ := set $.into $key $value -}}
  {{- else if not (kindIs "invalid" $value) -}}
    {{- $_ := set $.into $key (toJson $value) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- define "quotaline.env" -}}
{{- $settings := dict -}}
{{- include "quotaline.flatten" (dict "table" .Values.settings "prefix" "" "into" $settings) -}}
{{- if not (or (get $settings "valkey.url") (hasKey .Values.secrets "valkey.url")) -}}
  {{- fail "set settings.valkey.url: without Valkey, each pod would admit the whole of every limit" -}}
{{- end -}}
{{- range $key, $value := $settings }}
{{- if or (regexMatch "(password|token|webhook_url|otlp_headers)$" $key) (regexMatch "://.*(:.*@|[?&]pass(word)?=)" $value) }}
  {{- fail (printf "settings.%s holds a secret: put it in a Secret, and name that under `secrets`" $key) }}
{{- end }}
- name: {{ include "quotaline.variable" $key }}
  value: {{ $value | quote }}
{{- end }}
{{- range $key, $source := .Values.secrets }}
- name: {{ include "quotaline.variable" $key }}
  valueFrom:
    secretKeyRef:
      name: {{ required (printf "secrets: %s needs the name of a Secret" $key) $source.name | quote }}
      key: {{ required (printf "secrets: %s needs a key in its Secret" $key) $source.key | quote }}
{{- end }}
{{- end -}}

{{- define "quotaline.httpScheme" -}}
{{- dig "tls" "http" "cert" "" .Values.settings | empty | ternary "HTTP" "HTTPS" -}}
{{- end -}}

{{/* Not empty if there are admin tokens. Without any, the admin port stays on loopback. */}}
{{- define "quotaline.servesAdmin" -}}
{{- if or (dig "admin" "tokens" dict .Values.settings) (keys .Values.secrets | join " " | contains "admin.tokens.") }}yes{{ end -}}
{{- end -}}
