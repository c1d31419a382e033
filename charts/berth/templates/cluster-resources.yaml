{{- if include "berth.hasResources" . }}
{{- $switch := index .Values.controllers "cluster-resources" }}
{{- $files := dict }}
{{- if $switch.shippedTemplates }}
{{- $files = (.Files.Glob "resource-templates/*").AsConfig | fromYaml }}
{{- end }}
{{- range $name, $text := $switch.templates }}
{{- $_ := set $files $name $text }}
{{- end }}
# Not in the pod template, so that a change needs no restart. It is one object, so that templates and their values
# change together.
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-cluster-resources
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
data: {{- set $files "berth.conf" (include "berth.resourcesConfig" .) | toYaml | nindent 2 }}
{{- if (.Values.config).clusterResources }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-cluster-resources
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-cluster-resources
  labels: {{- include "berth.labels" . | nindent 4 }}
rules:
- {apiGroups: [""], resources: [namespaces], verbs: [get, list, create, patch]}
- {apiGroups: [""], resources: [serviceaccounts, resourcequotas], verbs: [get, list, create, patch, delete]}
- {apiGroups: [kueue.x-k8s.io], resources: [resourceflavors, clusterqueues, localqueues], verbs: [get, list, create, patch, delete]}
{{- range $switch.rules }}
- {{ toJson . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-cluster-resources
  labels: {{- include "berth.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-cluster-resources}
subjects:
- {kind: ServiceAccount, name: berth-cluster-resources, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- end }}
