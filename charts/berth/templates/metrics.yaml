{{- if include "berth.authenticatesScrapes" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-metrics-reader
  labels: {{- include "berth.labels" . | nindent 4 }}
rules:
- {nonResourceURLs: [/metrics], verbs: [get]}
{{- if (.Values.serviceMonitor).enabled }}
---
# The ServiceMonitor's own account. A scrape is plain HTTP, so its token must be good for nothing but metrics.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-metrics-reader
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: berth-metrics-reader
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
  annotations:
    kubernetes.io/service-account.name: berth-metrics-reader
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-metrics-reader
  labels: {{- include "berth.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-metrics-reader}
subjects:
- {kind: ServiceAccount, name: berth-metrics-reader, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- end }}
