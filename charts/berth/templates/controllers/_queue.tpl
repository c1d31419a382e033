{{/* The kinds of job that are switched on, by resource. A declaration takes the place of a kind that Berth knows. */}}
{{- define "berth.jobKinds" -}}
{{- $integrations := ((.Values.config).queue).integrations | default dict }}
{{- $kinds := dict }}
{{- $served := list }}
{{- range .Files.Get "job-kinds.yaml" | fromYamlArray }}
{{- $kind := . }}
{{- $served = append $served .framework }}
{{- range append (.neededBy | default list) .framework }}
{{- if or (not (or $kind.optional (kindIs "slice" $integrations.frameworks))) (has . ($integrations.frameworks | default list)) }}
{{- $_ := set $kinds (print $kind.plural "." (include "berth.group" $kind.apiVersion)) $kind }}
{{- end }}
{{- end }}
{{- end }}
{{- range $integrations.declarations }}
{{- $_ := set $kinds (print .plural "." (include "berth.group" .apiVersion)) (pick . "apiVersion" "kind" "plural") }}
{{- $served = append $served (print (include "berth.group" .apiVersion) "/" (lower .kind)) }}
{{- end }}
{{- range $integrations.frameworks }}
{{- if not (has . $served) }}
{{- fail (printf "config.queue.integrations.frameworks: %q is not one of %s" . (join ", " $served)) }}
{{- end }}
{{- end }}
{{- toYaml $kinds }}
{{- end }}

{{/* The match conditions of the webhook that refuses the queue label on other kinds. */}}
{{- define "berth.unqueuedConditions" -}}
{{- $integrations := ((.Values.config).queue).integrations | default dict }}
{{- $selfQueuing := list "flyte.lyft.com/FlyteWorkflow" "inference.kubedl.io/ElasticBatchJob" }}
{{- range $integrations.externalFrameworks }}
{{- $parts := splitn "." 3 . }}
{{- $selfQueuing = append $selfQueuing (print $parts._2 "/" $parts._0) }}
{{- end }}
{{- $resources := list }}
{{- $owners := $selfQueuing }}
{{- range include "berth.jobKinds" . | fromYaml }}
{{- $group := include "berth.group" .apiVersion }}
{{- if $group }}
{{- $owners = append $owners (print $group "/" .kind) }}
{{- end }}
{{- if or $group (not (kindIs "slice" $integrations.frameworks)) (has "pod" $integrations.frameworks) }}
{{- $resources = append $resources (print $group "/" (base .apiVersion) "/" .plural) }}
{{- end }}
{{- end }}
{{- range $name := list "starts-with-queue-label" "not-queued" "may-run-pods" "not-part-of-a-job" "template-not-queued" }}
{{- $expression := $.Files.Get (printf "conditions/%s.cel" $name) | trim }}
{{- range $word, $list := dict "QUEUED_RESOURCES" $resources "SELF_QUEUING_KINDS" $selfQueuing "OWNER_KINDS" $owners }}
{{- $expression = replace $word (uniq $list | sortAlpha | toJson) $expression }}
{{- end }}
- {name: {{ $name }}, expression: {{ toJson $expression }}}
{{- end }}
{{- end }}

{{- define "berth.controller.queue" -}}
{{- $jobs := include "berth.jobKinds" . | fromYaml }}
{{- /* Where owner references are checked, one that blocks a job's deletion needs the right to update its finalizers. */}}
{{- $suspendable := dict "" (list "get" "list" "watch" "patch" "delete") "finalizers" (list "update") }}
crds:
{{- range list "admissionchecks" "clusterqueues" "cohorts" "localqueues" "resourceflavors" "topologies" "workloadpriorityclasses" "workloads" }}
- {{ . }}.kueue.x-k8s.io
{{- end }}
- forecasts.berth.dev
- queuepolicies.berth.dev
- reservations.berth.dev

rules:
- apiGroups: [kueue.x-k8s.io]
  resources: [admissionchecks, clusterqueues, cohorts, localqueues, resourceflavors, topologies, workloads]
  verbs: [get, list, watch, patch]
- apiGroups: [kueue.x-k8s.io]
  resources: [clusterqueues/status, cohorts/status, localqueues/status, workloads/status]
  verbs: [patch]
- {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [create, delete]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloadpriorityclasses], verbs: [get, list, watch]}
- {apiGroups: [berth.dev], resources: [queuepolicies, reservations], verbs: [list, watch]}
- {apiGroups: [berth.dev], resources: [queuepolicies/status, reservations/status], verbs: [patch]}
- {apiGroups: [""], resources: [limitranges, namespaces, pods], verbs: [get, list, watch]}
# Where pods have room, and where their volumes are.
- {apiGroups: [""], resources: [nodes, persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
# Whether cluster-autoscaler or Karpenter runs.
- {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [list, watch]}
- {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [list, watch]}
{{- if kindIs "slice" (((.Values.config).queue).resources).deviceClassMappings }}
- {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceclaims, resourceclaimtemplates, resourceslices], verbs: [list, watch]}
{{- end }}
{{- if (.Values.visibility).enabled }}
# How to recognize the API server, and how it recognizes the manager.
- {apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [list, watch]}
- apiGroups: [apiregistration.k8s.io]
  resources: [apiservices]
  resourceNames: [v1beta1.visibility.kueue.x-k8s.io, v1beta2.visibility.kueue.x-k8s.io]
  verbs: [list, watch, patch]
{{- end }}
# It lifts a pod's gate, and stops one that its own controller does not. The status tells the pod why.
- {apiGroups: [""], resources: [pods], verbs: [patch, delete]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
# To follow a pod's chain of owners.
- {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get]}
# To tell a controller from a tenant, and to read the submitter that it acts for.
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
- {apiGroups: [batch], resources: [cronjobs], verbs: [get]}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get, list, watch]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
# It stands by while the controller that it replaces holds this.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ (((.Values.config).leaderElection).rivals).kueue | default "c1f6bfd2.kueue.x-k8s.io" | toString | base | quote }}]
  verbs: [list, watch]
{{- $converted := include "berth.convertedCrds" . | fromJsonArray }}
{{- if not (.Values.controllers.multikueue).enabled }}
{{- $converted = without $converted "multikueueclusters.kueue.x-k8s.io" }}
{{- end }}
# For the caBundle of their conversion webhook, and to record that no object is stored in the old version.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: {{ toJson $converted }}
  verbs: [get, list, watch, patch]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions/status]
  resourceNames: {{ toJson $converted }}
  verbs: [patch]
{{- range $job := $jobs }}
{{- range $subresource, $verbs := hasKey . "rights" | ternary .rights $suspendable }}
- apiGroups: [{{ include "berth.group" $job.apiVersion | quote }}]
  resources: [{{ list $job.plural $subresource | compact | join "/" | quote }}]
  verbs: {{ toJson $verbs }}
{{- end }}
{{- with .child }}
- {{ toJson . }}
{{- end }}
{{- end }}
# To see a kind appear.
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}

viewer:
- {apiGroups: [kueue.x-k8s.io], resources: [localqueues, workloads], verbs: [get, list, watch]}
# A question, which is never stored.
- {apiGroups: [berth.dev], resources: [forecasts], verbs: [create]}
{{- if (.Values.visibility).enabled }}
- {apiGroups: [visibility.kueue.x-k8s.io], resources: [clusterqueues/pendingworkloads, localqueues/pendingworkloads], verbs: [get]}
{{- end }}

user:
{{- range $jobs }}
- apiGroups: [{{ include "berth.group" .apiVersion | quote }}]
  resources: [{{ quote .plural }}]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
{{- end }}

admin:
# For `berth nodes`, and the figures of `berth status` and `berth why`.
- {apiGroups: [""], resources: [limitranges, namespaces, nodes], verbs: [get, list, watch]}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get, list, watch]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch]}
- apiGroups: [kueue.x-k8s.io]
  resources: [admissionchecks, clusterqueues, cohorts, localqueues, resourceflavors, topologies, workloadpriorityclasses, workloads]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
- apiGroups: [berth.dev]
  resources: [queuepolicies, reservations]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]

webhooks:
{{- $v := "kueue.x-k8s.io/v1beta2" }}
- {apiVersion: {{ $v }}, kind: AdmissionCheck, plural: admissionchecks, validate: [CREATE, UPDATE]}
- {apiVersion: {{ $v }}, kind: ClusterQueue, plural: clusterqueues, mutate: [CREATE], validate: [CREATE, UPDATE, DELETE]}
- {apiVersion: {{ $v }}, kind: Cohort, plural: cohorts, validate: [CREATE, UPDATE]}
- {apiVersion: berth.dev/v1alpha1, kind: Forecast, plural: forecasts, mutate: [CREATE]}
- {apiVersion: {{ $v }}, kind: LocalQueue, plural: localqueues, validate: [CREATE, UPDATE]}
- {apiVersion: {{ $v }}, kind: ResourceFlavor, plural: resourceflavors, mutate: [CREATE], validate: [CREATE, UPDATE]}
- {apiVersion: {{ $v }}, kind: Topology, plural: topologies, mutate: [CREATE], validate: [CREATE, UPDATE]}
- {apiVersion: {{ $v }}, kind: Workload, plural: workloads, mutate: [CREATE, UPDATE], validate: [CREATE, UPDATE], status: true}
- {apiVersion: berth.dev/v1alpha1, kind: QueuePolicy, plural: queuepolicies, validate: [CREATE, UPDATE]}
- {apiVersion: berth.dev/v1alpha1, kind: Reservation, plural: reservations, validate: [CREATE, UPDATE]}
{{- if hasKey $jobs "jobs.batch" }}
- {apiVersion: batch/v1, kind: CronJob, plural: cronjobs, foreign: true, audiences: template, mutate: [CREATE, UPDATE]}
{{- end }}
{{- if hasKey $jobs "pods." }}
- {apiVersion: apps/v1, kind: ReplicaSet, plural: replicasets, foreign: true, audiences: template, mutate: [CREATE, UPDATE]}
{{- end }}
- {apiVersion: v1, kind: Pod, plural: pods, foreign: true, mutate: [CREATE], validate: [CREATE, UPDATE]}
{{- range omit $jobs "pods." }}
- apiVersion: {{ quote .apiVersion }}
  kind: {{ quote .kind }}
  plural: {{ quote .plural }}
  foreign: true
  mutate: [CREATE, UPDATE]
  validate: [CREATE, UPDATE]
{{- end }}
{{- end }}
