apiVersion: v1
kind: Service
metadata:
  name: berth-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  selector: {{- include "berth.managerLabels" . | nindent 4 }}
  ports:
  - {name: metrics, port: 8080, targetPort: metrics}

{{- if include "berth.hasWebhooks" . }}
---
apiVersion: v1
kind: Service
metadata:
  name: berth-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  selector: {{- include "berth.managerLabels" . | nindent 4 }}
  ports:
  - {name: https, port: 443, targetPort: 9443}
  {{- if (.Values.visibility).enabled }}
  - {name: visibility, port: 8082, targetPort: 8082}
  {{- end }}
{{- end }}

{{- if (.Values.serviceMonitor).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: berth
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labelsWith" (list . .Values.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: metrics}
  endpoints:
  - port: metrics
    # Or the `namespace` of a LocalQueue's series would give way to Berth's own.
    honorLabels: true
    {{- if include "berth.authenticatesScrapes" . }}
    authorization:
      credentials: {name: berth-metrics-reader, key: token}
    {{- end }}
    {{- with .Values.serviceMonitor.interval }}
    interval: {{ . }}
    {{- end }}
{{- end }}
