{{- if include "joiner.runsController" . -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "joiner.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "joiner.selectorLabels" . | nindent 4 }}
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
{{- end }}
