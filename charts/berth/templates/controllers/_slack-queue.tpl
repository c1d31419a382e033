{{/* With no queue named it stays idle, and needs nothing. */}}
{{- define "berth.controller.slack-queue" -}}
rules:
{{- with ((.Values.config).slackQueue).name }}
{{- if not (index $.Values.controllers "node-health").enabled }}
{{- fail "config.slackQueue.name: has no effect without controllers.node-health.enabled" }}
{{- end }}
- {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues, resourceflavors], verbs: [list, watch]}
- {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues], resourceNames: [{{ quote . }}], verbs: [get, patch]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- end }}
{{- end }}
