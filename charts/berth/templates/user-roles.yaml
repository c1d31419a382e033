{{- /* Roles for people. The chart binds none of them. */}}
{{- range list "user" "admin" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-{{ . }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
  annotations:
    # Deleted along with its parts, it can be made anew by the controller that fills it, and the uninstall then hangs.
    helm.sh/resource-policy: keep
aggregationRule:
  clusterRoleSelectors:
  - matchLabels: {berth.dev/aggregate-to-{{ . }}: "true"}
{{- end }}

{{- range $name, $needs := include "berth.controllers" . | fromYaml }}
{{- range $audience := list "viewer" "user" "admin" }}
{{- with get $needs $audience }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-{{ $name }}-{{ $audience }}
  labels:
    {{- include "berth.labels" $ | nindent 4 }}
    berth.dev/aggregate-to-admin: "true"
    {{- if ne $audience "admin" }}
    berth.dev/aggregate-to-user: "true"
    {{- end }}
    {{- if eq $audience "viewer" }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    {{- end }}
rules: {{- toYaml . | nindent 0 }}
{{- end }}
{{- end }}
{{- end }}
---
# With these a user can tell what became of a job, whichever controller ran it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-pods-user
  labels:
    {{- include "berth.labels" $ | nindent 4 }}
    berth.dev/aggregate-to-admin: "true"
    berth.dev/aggregate-to-user: "true"
rules:
- {apiGroups: ["", events.k8s.io], resources: [events], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
