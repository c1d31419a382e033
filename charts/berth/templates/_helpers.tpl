{{/*
What each controller that is switched on needs, by name. `controllers/_NAME.tpl` defines "berth.controller.NAME" as YAML
with any of these keys, and every other template works from them:

  crds       the API groups whose files in definitions/ it installs
  rules      the manager's rights
  viewer     rights to read, which also join Kubernetes' own view, edit and admin roles
  user       further rights for berth-user
  admin      further rights for berth-admin
  webhooks   kinds, each with apiVersion, kind, plural, the operations to `mutate` and to `validate`, `status` if that
             subresource is reviewed too, and `foreign` if the kind is not Berth's own
*/}}
{{- define "berth.controllers" -}}
{{- $all := dict }}
{{- range $name, $switch := .Values.controllers }}
{{- if $switch.enabled }}
{{- $needs := include (print "berth.controller." $name) $ | fromYaml }}
{{- with $needs.Error }}{{ fail (printf "controllers/_%s.tpl: %s" $name .) }}{{ end }}
{{- $_ := set $all $name $needs }}
{{- end }}
{{- end }}
{{- toYaml $all }}
{{- end }}

{{/* Not empty if a controller has webhooks. */}}
{{- define "berth.hasWebhooks" -}}
{{- range include "berth.controllers" . | fromYaml }}{{ if .webhooks }}true{{ end }}{{ end }}
{{- end }}

{{/* Not empty unless it is switched off. An upgrade that reuses an older release's values has no such key. */}}
{{- define "berth.authenticatesScrapes" -}}
{{- if ne (toString (.Values.metrics).authentication) "false" }}true{{ end }}
{{- end }}

{{/* SelfSigned or External. */}}
{{- define "berth.certificateSource" -}}
{{- $source := ((.Values.config).webhook).certificate }}
{{- if not (.Values.certManager).enabled }}
{{- if (.Values.certManager).issuerRef }}{{ fail "certManager.issuerRef: has no effect without certManager.enabled" }}{{ end }}
{{- $source | default "SelfSigned" }}
{{- else if eq (toString $source) "SelfSigned" }}
{{- fail "config.webhook.certificate: cannot be SelfSigned with certManager.enabled" }}
{{- else }}
{{- "External" }}
{{- end }}
{{- end }}

{{- define "berth.config" -}}
{{- $config := omit (deepCopy (.Values.config | default dict)) "clusterResources" }}
{{- if not .Values.controllers.workflow.enabled }}
{{- $config = omit $config "flyteadmin" }}
{{- else }}
{{- $copier := dict "image" (include "berth.image" .) "imagePullPolicy" .Values.image.pullPolicy }}
{{- $config = merge $config (dict "workflow" (dict "pods" (dict "copier" $copier))) }}
{{- end }}
{{- $webhook := set ($config.webhook | default dict) "certificate" (include "berth.certificateSource" .) }}
{{- toYaml (set $config "webhook" $webhook) }}
{{- end }}

{{/* The CRDs whose conversion the manager serves. */}}
{{- define "berth.convertedCrds" -}}
{{- $names := list }}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
{{- if contains "name: berth-webhook" ($.Files.Get $path) }}
{{- $names = append $names (base $path | trimSuffix ".yaml") }}
{{- end }}
{{- end }}
{{- toJson $names }}
{{- end }}

{{/* The API group of an apiVersion. */}}
{{- define "berth.group" -}}
{{- if contains "/" . }}{{ dir . }}{{ end }}
{{- end }}

{{- define "berth.labels" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes the root and further labels. */}}
{{- define "berth.labelsWith" -}}
{{- merge dict (last . | default dict) (include "berth.labels" (first .) | fromYaml) | toYaml }}
{{- end }}

{{- define "berth.managerLabels" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/component: manager
{{- end }}

{{/* What the manager's pods and the uninstall pod share. */}}
{{- define "berth.pod" -}}
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
enableServiceLinks: false
{{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
{{- with get $.Values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "berth.image" -}}
{{- printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) }}
{{- end }}

{{- define "berth.container" -}}
image: {{ include "berth.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {{ toJson (.Values.resources | default dict) }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
