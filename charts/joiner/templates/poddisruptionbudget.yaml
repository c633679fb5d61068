{{- if include "joiner.runsController" . -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "joiner.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # A replica that crashes must not hold up an upgrade of the system pool.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "joiner.selectorLabels" . | nindent 6 }}
{{- end }}
