{{/* The manager needs no right across the cluster: it acts as the account in cluster-resources.yaml. */}}
{{- define "berth.controller.cluster-resources" -}}
rules: []
{{- end }}

{{/* Not empty if the controller is switched on. */}}
{{- define "berth.hasResources" -}}
{{- if (index .Values.controllers "cluster-resources").enabled }}true{{ end }}
{{- end }}

{{/* The sections that the controller follows, with what the chart fills in. */}}
{{- define "berth.resourcesConfig" -}}
{{- $config := pick (deepCopy (.Values.config | default dict)) "clusterResources" "flyteadmin" }}
{{- if and .Values.controllers.workflow.enabled (ne (($config.clusterResources).projectsFrom | default "") "flyteadmin") }}
{{- $config = omit $config "flyteadmin" }}
{{- end }}
{{- with $section := $config.clusterResources }}
{{- range $key, $value := dict "templatePath" "/etc/berth/resources" "serviceAccount" (print $.Release.Namespace "/berth-cluster-resources") }}
{{- $_ := set $section $key (get $section $key | default $value) }}
{{- end }}
{{- if (index $.Values.controllers "cluster-resources").shippedTemplates }}
{{- $defaults := fromYaml "{cpuQuota: {value: '4'}, memoryQuota: {value: 16Gi}, gpuQuota: {value: '0'}, podQuota: {value: '1000'}}" }}
{{- $_ := set $section "templateData" (list $defaults ($section.templateData | default dict)) }}
{{- end }}
{{- end }}
{{- toYaml $config }}
{{- end }}
