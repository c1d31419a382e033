{{- /*
The CRDs are kept, and must stop calling a conversion webhook that is gone. This runs after the manager has lost its
rights, so that it cannot put the webhook back. It runs with `queue` off too, which may once have been on.
*/}}
{{- define "berth.uninstallMetadata" -}}
name: berth-uninstall
labels: {{- include "berth.labels" . | nindent 2 }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "berth.uninstallMetadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "berth.uninstallMetadata" . | nindent 2 }}
rules:
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [berth]
  verbs: [get, delete]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: {{ include "berth.convertedCrds" . }}
  verbs: [get, patch]
# To lift the scheduling gate that nothing else would.
- {apiGroups: [""], resources: [pods], verbs: [get, list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "berth.uninstallMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-uninstall}
subjects:
- {kind: ServiceAccount, name: berth-uninstall, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "berth.uninstallMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "1"
  namespace: {{ .Release.Namespace | quote }}
spec:
  backoffLimit: 2
  template:
    spec:
      serviceAccountName: berth-uninstall
      restartPolicy: Never
      {{- include "berth.pod" . | nindent 6 }}
      containers:
      - name: uninstall
        {{- include "berth.container" . | nindent 8 }}
        args: [uninstall]
