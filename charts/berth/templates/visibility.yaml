{{- if (.Values.visibility).enabled }}
{{- if not .Values.controllers.queue.enabled }}{{ fail "visibility.enabled needs controllers.queue" }}{{ end }}
{{- range $version, $priority := dict "v1beta1" 100 "v1beta2" 200 }}
---
# The manager fills in the caBundle.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: {{ $version }}.visibility.kueue.x-k8s.io
  labels: {{- include "berth.labels" $ | nindent 4 }}
spec:
  group: visibility.kueue.x-k8s.io
  version: {{ $version }}
  groupPriorityMinimum: 100
  versionPriority: {{ $priority }}
  service: {name: berth-webhook, namespace: {{ $.Release.Namespace | quote }}, port: 8082}
{{- end }}
{{- end }}
