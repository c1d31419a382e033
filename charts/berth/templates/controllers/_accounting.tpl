{{- define "berth.controller.accounting" -}}
crds: [usagerecords.berth.dev]

rules:
- {apiGroups: [berth.dev], resources: [clusterusagerecords, usagerecords], verbs: [get, list, create, patch, delete]}
- {apiGroups: [berth.dev], resources: [queuepolicies], verbs: [list, watch]}
- {apiGroups: [berth.dev], resources: [queuepolicies/status], verbs: [patch]}
- {apiGroups: [kueue.x-k8s.io], resources: [localqueues, workloads], verbs: [list, watch]}
- {apiGroups: [""], resources: [namespaces, pods], verbs: [list, watch]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}

viewer:
- {apiGroups: [berth.dev], resources: [usagerecords], verbs: [get, list, watch]}

admin:
- {apiGroups: [berth.dev], resources: [clusterusagerecords], verbs: [get, list, watch]}
{{- end }}
