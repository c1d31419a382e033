{{/* The kinds that can be wrapped without being listed in config.appwrapper.wrappableKinds, by API group. */}}
{{- define "berth.wrappableKinds" -}}
"": [configmaps, persistentvolumeclaims, pods, services]
apps: [deployments, statefulsets]
batch: [jobs]
jobset.x-k8s.io: [jobsets]
kubeflow.org: [pytorchjobs]
leaderworkerset.x-k8s.io: [leaderworkersets]
ray.io: [rayclusters, rayjobs]
scheduling.x-k8s.io: [podgroups]
trainer.kubeflow.org: [trainjobs]
{{- end }}

{{- define "berth.controller.appwrapper" -}}
{{- $config := (.Values.config).appwrapper | default dict }}
{{- $wrappable := include "berth.wrappableKinds" . | fromYaml }}
{{- range $config.wrappableKinds }}
{{- $group := include "berth.group" .apiVersion }}
{{- if has $group (list "rbac.authorization.k8s.io" "workload.codeflare.dev") }}
{{- fail (printf "config.appwrapper.wrappableKinds: the kinds of %s can never be wrapped" $group) }}
{{- end }}
{{- $_ := set $wrappable $group (append (get $wrappable $group | default list) .plural) }}
{{- end }}
crds: [workload.codeflare.dev]

rules:
- {apiGroups: [workload.codeflare.dev], resources: [appwrappers], verbs: [list, watch, patch]}
- {apiGroups: [workload.codeflare.dev], resources: [appwrappers/status], verbs: [patch]}
# Where owner references are checked, one that blocks the wrapper's deletion needs this.
- {apiGroups: [workload.codeflare.dev], resources: [appwrappers/finalizers], verbs: [update]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
# It stands by while the controller that it replaces holds this.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ (((.Values.config).leaderElection).rivals).appwrapper | default "f134c674.codeflare.dev" | toString | base | quote }}]
  verbs: [list, watch]
{{- if ne (toString $config.userRBACAdmissionCheck) "false" }}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end }}
{{- range $group, $resources := $wrappable }}
- {apiGroups: [{{ quote $group }}], resources: {{ toJson $resources }}, verbs: [get, list, watch, create, delete]}
{{- end }}

viewer:
- {apiGroups: [workload.codeflare.dev], resources: [appwrappers], verbs: [get, list, watch]}

user:
- {apiGroups: [workload.codeflare.dev], resources: [appwrappers], verbs: [create, update, patch, delete, deletecollection]}

webhooks:
- {apiVersion: workload.codeflare.dev/v1beta2, kind: AppWrapper, plural: appwrappers, mutate: [CREATE, UPDATE], validate: [CREATE, UPDATE]}
{{- end }}
