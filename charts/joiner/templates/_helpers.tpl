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

{{/* The value of --backends. */}}
{{- define "joiner.backends" -}}
{{- $names := compact (list (ternary "aks" "" .Values.azure.enabled) (ternary "libvirt" "" .Values.libvirt.enabled)) -}}
{{- join "," $names | required "no back end is on: set azure.enabled or libvirt.enabled to true" -}}
{{- end }}

{{/* These three are conditions: empty for false. */}}
{{- define "joiner.runsController" -}}
{{- if ne .Values.hosted.part "cluster" }}true{{ end -}}
{{- end }}

{{- define "joiner.inScaledCluster" -}}
{{- if ne .Values.hosted.part "controller" }}true{{ end -}}
{{- end }}

{{- define "joiner.workloadIdentity" -}}
{{- if and .Values.azure.enabled (eq .Values.azure.identity "workload") (include "joiner.runsController" .) }}true{{ end -}}
{{- end }}

{{/* What follows the metadata of a binding to the controller's service account. It takes the root, a role's kind and its name. */}}
{{- define "joiner.binding" -}}
{{- $root := index . 0 -}}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 1 }}
  name: {{ index . 2 | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "joiner.name" $root | quote }}
    namespace: {{ $root.Release.Namespace | quote }}
{{- end }}

{{/*
The user's affinity, with each term narrowed to nodes that Joiner did not start: on one of its own, it could drain itself.
A claim without a NodePool has only the second label. A hosting cluster has none of this controller's nodes.
*/}}
{{- define "joiner.affinity" -}}
{{- $affinity := deepCopy (.Values.affinity | default dict) -}}
{{- if include "joiner.inScaledCluster" . -}}
{{- $own := list (dict "key" "karpenter.sh/nodepool" "operator" "DoesNotExist") (dict "key" "joiner.dev/nodeclaim-uid" "operator" "DoesNotExist") -}}
{{- $node := $affinity.nodeAffinity | default dict -}}
{{- $terms := dig "requiredDuringSchedulingIgnoredDuringExecution" "nodeSelectorTerms" list $node | default (list dict) -}}
{{- range $terms -}}
{{- $_ := set . "matchExpressions" (concat (.matchExpressions | default list) $own) -}}
{{- end -}}
{{- $_ := set $node "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) -}}
{{- $_ := set $affinity "nodeAffinity" $node -}}
{{- end -}}
{{- toYaml $affinity -}}
{{- end }}

{{- define "joiner.podLabels" -}}
{{- $own := include "joiner.selectorLabels" . | fromYaml -}}
{{- if include "joiner.workloadIdentity" . -}}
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
