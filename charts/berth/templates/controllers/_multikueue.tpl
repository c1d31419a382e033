{{- define "berth.controller.multikueue" -}}
{{- if not .Values.controllers.queue.enabled }}
{{- fail "controllers.multikueue needs controllers.queue; where Kueue stands in for that, it runs this check too" }}
{{- end }}
{{- $own := .Values.controllers.multikueue }}
{{- if and (((.Values.config).queue).multiKueue).externalFrameworks (not $own.rules) }}
{{- fail "controllers.multikueue.rules: must let the manager list and watch the kinds of multiKueue.externalFrameworks, and patch their status" }}
{{- end }}
crds: [multikueueclusters.kueue.x-k8s.io, multikueueconfigs.kueue.x-k8s.io]

rules:
- {apiGroups: [kueue.x-k8s.io], resources: [multikueueclusters], verbs: [list, watch, patch]}
- {apiGroups: [kueue.x-k8s.io], resources: [multikueueconfigs], verbs: [list, watch]}
- {apiGroups: [kueue.x-k8s.io], resources: [admissionchecks/status, multikueueclusters/status], verbs: [patch]}
# A job's status comes from its copy.
{{- range include "berth.jobKinds" . | fromYaml }}
{{- if not (has .kind (list "Deployment" "LeaderWorkerSet" "SparkApplication" "StatefulSet")) }}
- {apiGroups: [{{ include "berth.group" .apiVersion | quote }}], resources: [{{ .plural }}/status], verbs: [patch]}
{{- end }}
{{- if eq .kind "TrainJob" }}
# Trainer makes no JobSet here, so its pods are read from its runtime.
- {apiGroups: [trainer.kubeflow.org], resources: [clustertrainingruntimes, trainingruntimes], verbs: [get]}
{{- end }}
{{- end }}
{{- range $own.rules }}
- {{ toJson . }}
{{- end }}

viewer:
- {apiGroups: [kueue.x-k8s.io], resources: [multikueueclusters, multikueueconfigs], verbs: [get, list, watch]}

admin:
- {apiGroups: [kueue.x-k8s.io], resources: [multikueueclusters, multikueueconfigs], verbs: [create, update, patch, delete]}
{{- end }}
