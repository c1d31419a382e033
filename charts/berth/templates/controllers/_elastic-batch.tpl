{{- define "berth.controller.elastic-batch" -}}
crds: [inference.kubedl.io]

rules:
# It creates jobs for a cronPolicy, and deletes them for a time to live.
- {apiGroups: [inference.kubedl.io], resources: [elasticbatchjobs], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [inference.kubedl.io], resources: [elasticbatchjobs/status], verbs: [patch]}
- {apiGroups: [inference.kubedl.io], resources: [elasticbatchjobs/finalizers], verbs: [update]}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [services], verbs: [list, watch, create]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list, watch, create, patch, delete]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads/status], verbs: [patch]}
- {apiGroups: [kueue.x-k8s.io], resources: [localqueues, resourceflavors, workloadpriorityclasses], verbs: [list, watch]}
- {apiGroups: [berth.dev], resources: [queuepolicies, reservations], verbs: [list, watch]}
# A pod is not created for a node that would not take it.
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}

viewer:
- {apiGroups: [inference.kubedl.io], resources: [elasticbatchjobs, elasticbatchjobs/scale], verbs: [get, list, watch]}

user:
- {apiGroups: [inference.kubedl.io], resources: [elasticbatchjobs], verbs: [create, update, patch, delete, deletecollection]}
- {apiGroups: [inference.kubedl.io], resources: [elasticbatchjobs/scale], verbs: [update, patch]}

webhooks:
- {apiVersion: inference.kubedl.io/v1alpha1, kind: ElasticBatchJob, plural: elasticbatchjobs, mutate: [CREATE, UPDATE], validate: [CREATE, UPDATE]}
{{- end }}
