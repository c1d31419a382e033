{{- define "berth.controller.provisioning" -}}
{{- if not .Values.controllers.queue.enabled }}
{{- fail "controllers.provisioning needs controllers.queue; where Kueue stands in for that, it runs this check too" }}
{{- end }}
crds: [provisioningrequestconfigs.kueue.x-k8s.io]

rules:
- {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [list, watch, create, delete]}
- {apiGroups: [""], resources: [podtemplates], verbs: [get, create, patch, delete]}
- {apiGroups: [kueue.x-k8s.io], resources: [admissionchecks, provisioningrequestconfigs, resourceflavors, workloads], verbs: [list, watch]}
- {apiGroups: [kueue.x-k8s.io], resources: [admissionchecks/status, workloads/status], verbs: [patch]}
# Where owner references are checked, one that blocks deletion needs this.
- {apiGroups: [kueue.x-k8s.io], resources: [workloads/finalizers], verbs: [update]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}

viewer:
- {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [get, list, watch]}

admin:
- {apiGroups: [kueue.x-k8s.io], resources: [provisioningrequestconfigs], verbs: [get, list, watch, create, update, patch, delete]}
{{- end }}
