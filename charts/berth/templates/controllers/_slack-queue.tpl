{{/* With no queue named, or without node-health, it stays idle, and needs nothing. */}}
{{- define "berth.controller.slack-queue" -}}
rules:
{{- with and (index .Values.controllers "node-health").enabled ((.Values.config).slackQueue).name }}
- {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues, resourceflavors], verbs: [list, watch]}
- {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues], resourceNames: [{{ quote . }}], verbs: [get, patch]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- end }}
{{- end }}
