{{- define "berth.controller.node-health" -}}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
# To report each flavor's hardware, once there are flavors.
- {apiGroups: [kueue.x-k8s.io], resources: [resourceflavors], verbs: [list, watch]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
{{- end }}
