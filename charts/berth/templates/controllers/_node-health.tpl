{{- define "berth.controller.node-health" -}}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
{{- end }}
