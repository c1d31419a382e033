{{- $kubeconfigs := and (.Values.controllers.multikueue).enabled (.Values.controllers.multikueue).kubeconfigs -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  # A Service leads to a pod a moment after the pod is ready, and until then its webhooks fail. `helm --wait` waits this out.
  minReadySeconds: 3
  # An old replica goes only once a new one is ready, so a wrong configuration leaves the old ones serving.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "berth.managerLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "berth.managerLabels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        # Here and not in a ConfigMap, so that a change replaces the pods and never reaches an old one that restarts.
        berth.dev/config: | {{- include "berth.config" . | nindent 10 }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: berth
      {{- include "berth.pod" . | nindent 6 }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints: {{ toJson . }}
      {{- end }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "berth.managerLabels" . | nindent 18 }}
        {{- end }}
      containers:
      - name: manager
        {{- include "berth.container" . | nindent 8 }}
        args:
        - run
        - --config=/etc/berth/config/berth.yaml
        - --controllers={{ include "berth.controllers" . | fromYaml | keys | sortAlpha | join "," }}
        {{- if not (include "berth.authenticatesScrapes" .) }}
        - --metrics-authentication=false
        {{- end }}
        {{- if (.Values.visibility).enabled }}
        - --visibility-bind-address=:8082
        {{- end }}
        - --log-format={{ .Values.log.format }}
        - {{ print "--log-level=" .Values.log.level | quote }}
        {{- with .Values.envFrom }}
        envFrom: {{ toJson . }}
        {{- end }}
        {{- if include "berth.hasResources" . }}
        env:
        # Not a flag, so that `berth resources sync` finds it too.
        - {name: BERTH_RESOURCES_CONFIG, value: /etc/berth/resources/berth.conf}
        {{- end }}
        ports:
        - {name: metrics, containerPort: 8080}
        - {name: webhooks, containerPort: 9443}
        {{- if (.Values.visibility).enabled }}
        - {name: visibility, containerPort: 8082}
        {{- end }}
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 2
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
          periodSeconds: 20
          timeoutSeconds: 5
        lifecycle:
          # It goes on answering until the Service has stopped sending it requests.
          preStop:
            sleep: {seconds: 5}
        volumeMounts:
        - {name: config, mountPath: /etc/berth/config, readOnly: true}
        {{- with include "berth.storeVolume" . | fromYaml }}
        - {name: store, mountPath: {{ trimPrefix "file://" .url | quote }}}
        {{- end }}
        {{- if include "berth.hasResources" . }}
        - {name: resources, mountPath: /etc/berth/resources, readOnly: true}
        - {name: resource-secrets, mountPath: /etc/berth/secrets, readOnly: true}
        {{- end }}
        {{- if ((.Values.config).flyteadmin).endpoint }}
        - {name: flyteadmin, mountPath: /etc/berth/flyteadmin, readOnly: true}
        {{- end }}
        {{- if include "berth.hasNotifications" . }}
        - {name: notifications, mountPath: /etc/berth/notifications, readOnly: true}
        {{- end }}
        {{- if $kubeconfigs }}
        - {name: kubeconfigs, mountPath: {{ (((.Values.config).queue).multiKueue).kubeconfigDirectory | default "/etc/multikueue/kubeconfigs" | quote }}, readOnly: true}
        {{- end }}
      volumes:
      {{- with $kubeconfigs }}
      - {{ merge (dict "name" "kubeconfigs") . | toJson }}
      {{- end }}
      {{- with include "berth.storeVolume" . | fromYaml }}
      - {{ merge (dict "name" "store") .volume | toJson }}
      {{- end }}
      {{- if include "berth.hasResources" . }}
      - name: resources
        configMap: {name: berth-cluster-resources}
      - name: resource-secrets
        secret: {secretName: berth-cluster-resources, optional: true}
      {{- end }}
      {{- if ((.Values.config).flyteadmin).endpoint }}
      - name: flyteadmin
        secret: {secretName: berth-flyteadmin, optional: true}
      {{- end }}
      {{- if include "berth.hasNotifications" . }}
      - name: notifications
        secret: {secretName: berth-notifications, optional: true}
      {{- end }}
      - name: config
        downwardAPI:
          items:
          - path: berth.yaml
            fieldRef: {fieldPath: "metadata.annotations['berth.dev/config']"}

{{- if (.Values.podDisruptionBudget).enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: berth
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "berth.managerLabels" . | nindent 6 }}
{{- end }}
