{{- /* NVIDIA's plug-in reads the entry that a node's label nvidia.com/device-plugin.config names. There is one for each value that Joiner can set. */ -}}
{{- $namespaces := .Values.devicePlugin.configNamespaces | default list -}}
{{- if .Values.devicePlugin.enabled -}}
{{- $namespaces = append $namespaces .Release.Namespace -}}
{{- end -}}
{{- if include "joiner.inScaledCluster" . -}}
{{- range uniq $namespaces }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "joiner.devicePlugin.metadata" $ | nindent 2 }}
  namespace: {{ quote . }}
data:
  default: |
    version: v1
  mig-single: |
    version: v1
    flags: {migStrategy: single}
  {{- range untilStep 2 65 1 }}
  time-slices-{{ . }}: |
    version: v1
    sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: {{ . }}}]}}
  {{- end }}
{{- end }}
{{- end }}
