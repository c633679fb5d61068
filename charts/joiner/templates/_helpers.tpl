{{/* The name of every object. A Service's name starts with a letter and has no dot; a release's need not. */}}
{{- define "joiner.name" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- ternary $name (printf "joiner-%s" $name) (hasPrefix "joiner" $name) -}}
{{- end }}

{{- define "joiner.selectorLabels" -}}
app.kubernetes.io/name: joiner
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Helm adds app.kubernetes.io/managed-by at install, so a rendered copy does not pass for a release. */}}
{{- define "joiner.clusterMetadata" -}}
name: {{ include "joiner.name" . | quote }}
labels:
  {{- include "joiner.selectorLabels" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "joiner.metadata" -}}
{{ include "joiner.clusterMetadata" . }}
namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "joiner.podLabels" -}}
{{- $own := include "joiner.selectorLabels" . | fromYaml -}}
{{- if eq .Values.azure.identity "workload" -}}
{{- $_ := set $own "azure.workload.identity/use" "true" -}}
{{- end -}}
{{- range $key, $value := .Values.podLabels -}}
{{- if hasKey $own $key -}}
{{- fail (printf "podLabels: the chart sets %s itself; remove it" $key) -}}
{{- end -}}
{{- $_ := set $own $key $value -}}
{{- end -}}
{{- toYaml $own -}}
{{- end }}

{{- define "joiner.image" -}}
{{- with .Values.image -}}
{{- if .digest -}}
{{- printf "%s@%s" .repository .digest -}}
{{- else -}}
{{- printf "%s:%s" .repository (.tag | default $.Chart.AppVersion) -}}
{{- end -}}
{{- end -}}
{{- end }}

{{/* A quoted argument or variable. The kubelet expands $(NAME) in both, and turns $$ into $. */}}
{{- define "joiner.literal" -}}
{{- toString . | replace "$" "$$" | quote -}}
{{- end }}

{{- define "joiner.devicePlugin.name" -}}
{{ include "joiner.name" . }}-device-plugin
{{- end }}

{{/* These differ from the controller's, whose Service and disruption budget must not select the plug-in. */}}
{{- define "joiner.devicePlugin.selectorLabels" -}}
app.kubernetes.io/name: joiner-device-plugin
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "joiner.devicePlugin.metadata" -}}
name: {{ include "joiner.devicePlugin.name" . | quote }}
labels:
  {{- include "joiner.devicePlugin.selectorLabels" . | nindent 2 }}
{{- end }}
