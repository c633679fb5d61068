{{- if include "joiner.runsController" . -}}
{{- $args := .Values.extraArgs | default list -}}
{{- $volumes := .Values.extraVolumes | default list -}}
{{- $mounts := .Values.extraVolumeMounts | default list -}}
{{- $hosted := not (include "joiner.inScaledCluster" .) -}}
{{- if $hosted -}}
{{- $args = concat (list "--kubeconfig=/etc/joiner/cluster/kubeconfig" "--exit-on-kubeconfig-change") $args -}}
{{- $volumes = prepend $volumes (dict "name" "kubeconfig" "secret" (dict "secretName" .Values.hosted.kubeconfigSecret)) -}}
{{- $mounts = prepend $mounts (dict "name" "kubeconfig" "mountPath" "/etc/joiner/cluster" "readOnly" true) -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "joiner.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    rollingUpdate:
      # A full system pool has no room for an extra pod, and Joiner cannot make any.
      maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "joiner.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "joiner.podLabels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- range $key, $value := . }}
        {{ $key | quote }}: {{ $value | quote }}
        {{- end }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "joiner.name" . | quote }}
      {{- if $hosted }}
      # It has no business with the hosting cluster, and must never take that for the one to scale.
      automountServiceAccountToken: false
      {{- end }}
      enableServiceLinks: false
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        {{- with .Values.supplementalGroups }}
        supplementalGroups: {{ toJson . }}
        {{- end }}
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: controller
          image: {{ include "joiner.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy | quote }}
          {{- with $args }}
          args:
            {{- range . }}
            - {{ include "joiner.literal" . }}
            {{- end }}
          {{- end }}
          env:
            {{- include "joiner.env" . | nindent 12 }}
          ports:
            - name: metrics
              containerPort: 8080
            - name: health
              containerPort: 8081
          livenessProbe:
            httpGet:
              path: /healthz
              port: health
            initialDelaySeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet:
              path: /readyz
              port: health
            timeoutSeconds: 10
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          # A bad setting is one log line, which kubectl describe then shows.
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with $mounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with $volumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        {{- include "joiner.affinity" . | nindent 8 }}
      # Unlike anti-affinity, this lets both replicas run on a system pool of one node.
      topologySpreadConstraints:
        {{- range $key, $otherwise := dict "kubernetes.io/hostname" "DoNotSchedule" "topology.kubernetes.io/zone" "ScheduleAnyway" }}
        - topologyKey: {{ $key }}
          whenUnsatisfiable: {{ $otherwise }}
          maxSkew: 1
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "joiner.selectorLabels" $ | nindent 14 }}
        {{- end }}
{{- end }}
