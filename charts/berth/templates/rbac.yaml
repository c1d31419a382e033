apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
  {{- with .Values.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
---
# Single objects are watched by name, so list and watch can be limited to it. A create cannot.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [berth], verbs: [get, list, watch, patch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
{{- if and (include "berth.hasResources" .) (.Values.config).clusterResources }}
- {apiGroups: [""], resources: [serviceaccounts], resourceNames: [berth-cluster-resources], verbs: [impersonate]}
{{- end }}
{{- if (.Values.controllers.multikueue).enabled }}
# The workers' kubeconfigs, whose names are not known in advance.
- {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
{{- end }}
{{- if include "berth.hasWebhooks" . }}
- {apiGroups: [""], resources: [secrets], resourceNames: [berth-webhook-cert], verbs: [list, watch]}
{{- if eq (include "berth.certificateSource" .) "SelfSigned" }}
- {apiGroups: [""], resources: [secrets], resourceNames: [berth-webhook-cert], verbs: [patch]}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
{{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth}
subjects:
- {kind: ServiceAccount, name: berth, namespace: {{ .Release.Namespace | quote }}}

{{- $roles := include "berth.controllers" . | fromYaml }}
{{- if include "berth.hasWebhooks" . }}
{{- $_ := set $roles "webhooks" (include "berth.webhookRights" . | fromYaml) }}
{{- end }}
{{- if or $roles.queue $roles.appwrapper $roles.workflow }}
{{- $_ := set $roles "rivals" (include "berth.takeoverRights" . | fromYaml) }}
{{- end }}
{{- if include "berth.authenticatesScrapes" . }}
{{- $_ := set $roles "metrics" (include "berth.metricsRights" . | fromYaml) }}
{{- end }}
{{- range $name, $needs := $roles }}
{{- if $needs.rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-{{ $name }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
rules: {{- toYaml $needs.rules | nindent 0 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-{{ $name }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-{{ $name }}}
subjects:
- {kind: ServiceAccount, name: berth, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}

{{- define "berth.takeoverRights" }}
rules:
# To tell a controller that Berth replaces from a tenant who has made a Lease of the same name.
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings, rolebindings], verbs: [list]}
- {apiGroups: [kueue.x-k8s.io], resources: [localqueues], verbs: [list]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- if .Values.controllers.workflow.enabled }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ (((.Values.config).leaderElection).rivals).flytepropeller | default "propeller-leader" | toString | base | quote }}]
  verbs: [list, watch]
{{- end }}
{{- end }}

{{- define "berth.metricsRights" }}
rules:
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end }}

{{- define "berth.webhookRights" }}
rules:
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [berth]
  verbs: [list, watch, patch]
{{- end }}
