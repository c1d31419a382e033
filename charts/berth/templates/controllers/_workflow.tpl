{{- define "berth.controller.workflow" -}}
{{- $storage := ((.Values.config).workflow).storage | default dict }}
{{- if not $storage.url }}
{{- fail "config.workflow.storage.url: choose a store for workflows: file:///FOLDER with a volume, or s3://BUCKET" }}
{{- else if ne (hasPrefix "file://" $storage.url) (not (empty $storage.volume)) }}
{{- fail "config.workflow.storage.volume: a file:// store needs one, and no other store has one" }}
{{- end }}
crds: [flyte.lyft.com, workflownotifications.berth.dev, workflowpackages.berth.dev, workflowschedules.berth.dev]

rules:
# It creates the runs of schedules, and deletes those that completed long ago.
- {apiGroups: [flyte.lyft.com], resources: [flyteworkflows], verbs: [get, list, watch, create, patch, delete]}
# For the launch plans that dynamic tasks call.
- {apiGroups: [berth.dev], resources: [workflowpackages], verbs: [get, list]}
- {apiGroups: [berth.dev], resources: [workflowschedules], verbs: [list, watch]}
- {apiGroups: [berth.dev], resources: [workflowschedules/status], verbs: [patch]}
{{- if include "berth.hasNotifications" . }}
- {apiGroups: [berth.dev], resources: [workflownotifications], verbs: [list, watch, create, delete]}
{{- end }}
- {apiGroups: [flyte.lyft.com], resources: [flyteworkflows/finalizers], verbs: [update]}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [podtemplates], verbs: [get]}
# For the history, which does not hold up the deletion of a namespace.
- {apiGroups: [""], resources: [pods/log, namespaces], verbs: [get]}
# Retention keeps what these refer to.
- {apiGroups: [berth.dev], resources: [workflowpackages, workflowschedules], verbs: [list]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list, watch, create, patch, delete]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads/status], verbs: [patch]}
- {apiGroups: [kueue.x-k8s.io], resources: [localqueues, resourceflavors, workloadpriorityclasses], verbs: [list, watch]}
- {apiGroups: [berth.dev], resources: [queuepolicies, reservations], verbs: [list, watch]}
# A pod is not created for a node that would not take it.
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
# What distributed tasks run as.
{{- $kinds := dict "pytorch" "pytorchjobs.kubeflow.org" "tensorflow" "tfjobs.kubeflow.org" "mpi" "mpijobs.kubeflow.org" "ray" "rayjobs.ray.io" "spark" "sparkapplications.sparkoperator.k8s.io" }}
{{- $types := .Values.config.workflow.distributedTypes }}
{{- range kindIs "slice" $types | ternary $types (keys $kinds | sortAlpha) }}
{{- if not (hasKey $kinds (toString .)) }}
{{- fail (printf "config.workflow.distributedTypes: %q is not one of %s" (toString .) (keys $kinds | sortAlpha | join ", ")) }}
{{- end }}
{{- $name := get $kinds . | splitn "." 2 }}
- {apiGroups: [{{ $name._1 }}], resources: [{{ $name._0 }}], verbs: [get, list, watch, create, delete]}
{{- end }}

viewer:
- {apiGroups: [flyte.lyft.com], resources: [flyteworkflows], verbs: [get, list, watch]}
- {apiGroups: [berth.dev], resources: [workflownotifications, workflowpackages, workflowschedules], verbs: [get, list, watch]}

user:
- {apiGroups: [berth.dev], resources: [workflowpackages], verbs: [create, delete, deletecollection]}
- {apiGroups: [berth.dev], resources: [workflowschedules], verbs: [create, update, patch, delete, deletecollection]}
- {apiGroups: [flyte.lyft.com], resources: [flyteworkflows], verbs: [create, update, patch, delete, deletecollection]}
{{- if .Values.controllers.queue.enabled }}

# It records the submitter.
webhooks:
- {apiVersion: flyte.lyft.com/v1alpha1, kind: FlyteWorkflow, plural: flyteworkflows, foreign: true, mutate: [CREATE, UPDATE]}
- {apiVersion: berth.dev/v1alpha1, kind: WorkflowSchedule, plural: workflowschedules, mutate: [CREATE, UPDATE]}
{{- end }}
{{- end }}

{{/* Not empty if the manager sends notifications. */}}
{{- define "berth.hasNotifications" -}}
{{- if (((.Values.config).workflow).notifications).urlLocation }}true{{ end }}
{{- end }}

{{/* The store's settings, if it is a volume that the manager must mount. */}}
{{- define "berth.storeVolume" -}}
{{- include "berth.refuseCredentials" . }}
{{- $storage := ((.Values.config).workflow).storage | default dict }}
{{- if .Values.controllers.workflow.enabled }}
{{- if $storage.volume }}{{ toYaml $storage }}{{ end }}
{{- else if $storage.url }}
{{- fail "config.workflow.storage: has no effect without controllers.workflow.enabled" }}
{{- end }}
{{- end }}

{{/* The configuration goes into an annotation of the manager's pods. The manager refuses the same things. */}}
{{- define "berth.refuseCredentials" -}}
{{- $workflow := (.Values.config).workflow | default dict }}
{{- if not (hasPrefix "/" (($workflow.notifications).urlLocation | default "/")) }}
{{- fail "config.workflow.notifications.urlLocation: must be an absolute path, since a URL holds a credential; put it in the Secret berth-notifications, which is at /etc/berth/notifications" }}
{{- end }}
{{- $forManager := "put it in a Secret as the cloud's variable, such as AWS_SECRET_ACCESS_KEY, and name that Secret in envFrom" }}
{{- $forTasks := "put it in a Secret in each team's namespace, and refer to that from the PodTemplate of pods.defaultPodTemplateName" }}
{{- $forVolume := "put it in a Secret, and name that in the volume's secretRef or nodePublishSecretRef" }}
{{- $places := list
  (list "workflow.storage" (pick ($workflow.storage | default dict) "url") $forManager)
  (list "workflow.storage.options" ($workflow.storage).options $forManager)
  (list "workflow.storage.volume.flexVolume.options" ((($workflow.storage).volume).flexVolume).options $forVolume)
  (list "workflow.storage.volume.csi.volumeAttributes" ((($workflow.storage).volume).csi).volumeAttributes $forVolume)
  (list "workflow.pods.defaultEnv" ($workflow.pods).defaultEnv $forTasks)
  (list "flyteadmin" (.Values.config).flyteadmin "put it in the Secret berth-flyteadmin, and set clientSecretLocation") }}
{{- range $index, $prefix := ($workflow.flyteadmin).storePrefixes }}
{{- $places = append $places (list (printf "workflow.flyteadmin.storePrefixes[%d]" $index) $prefix $forManager) }}
{{- end }}
{{- $names := "(^|_)((ACCESS|ACCOUNT|API|ENCRYPTION|MASTER|PRIVATE|SAS|SECRET|STORAGE)_KEY|ACCESS_KEY_ID|APIKEY|CONNECTION_STRING|CUSTOMER_KEY_BASE64|PASS|(CLIENT)?SECRET|TOKEN)$|(PASS(WORD|WD|PHRASE)|_PWD)$" }}
{{- range $place := $places }}
{{- range $name, $value := index $place 1 }}
{{- $isNamed := and (regexMatch $names (upper $name)) (not (regexMatch "(?i)^(|0|1|true|false)$|^[<[]" (toString $value))) }}
{{- if or $isNamed (regexMatch "://([^/]*:[^/]*@|.*[?&]sig=)" (toString $value)) }}
{{- fail (printf "config.%s.%s: holds a credential; %s" (index $place 0) $name (index $place 2)) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
