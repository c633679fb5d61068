{{- if include "joiner.runsController" . }}
{{- $name := include "joiner.name" . }}
{{- with .Values.monitoring }}
{{- if .serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "joiner.monitoring.metadata" (list $ $name .serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "joiner.selectorLabels" $ | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .serviceMonitor.interval | quote }}
{{- end }}

{{- if .prometheusRule.enabled }}
{{- $rules := $.Files.Get "monitoring/alerts.yaml" }}
{{- /* Only the ServiceMonitor makes the job's name known. Narrowed to it, no other release's leader hides the lack of one here. */}}
{{- if .serviceMonitor.enabled }}
{{- $rules = replace `job!=""` (printf "namespace=%q, job=%q" $.Release.Namespace $name) $rules }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "joiner.monitoring.metadata" (list $ $name .prometheusRule.labels) | nindent 2 }}
spec:
  {{- fromYaml $rules | toYaml | nindent 2 }}
{{- end }}

{{- if .dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- /* Grafana's sidecar looks for this label unless it is told another. */}}
  {{- $labels := merge (dict) (.dashboard.labels | default dict) (dict "grafana_dashboard" "1") }}
  {{- include "joiner.monitoring.metadata" (list $ (printf "%s-dashboard" $name) $labels) | nindent 2 }}
data:
  joiner.json: |
    {{- $.Files.Get "monitoring/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
{{- end }}

{{- /* Takes the root context, a name and the user's labels. The chart's own labels win. */}}
{{- define "joiner.monitoring.metadata" -}}
{{- $metadata := include "joiner.metadata" (index . 0) | fromYaml -}}
{{- $_ := set $metadata "name" (index . 1) -}}
{{- $_ := merge $metadata.labels (index . 2 | default dict) -}}
{{- toYaml $metadata -}}
{{- end }}
