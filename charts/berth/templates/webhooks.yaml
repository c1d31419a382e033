{{- /* The same as `berth run --install` registers. There is no caBundle: the manager owns it, so upgrades leave it. */}}
{{- $exempt := list "kube-system" .Release.Namespace }}
{{- $closed := (.Values.webhooks).closedNamespaces | default list }}
{{- range $closed }}
{{- if has . $exempt }}
{{- fail (printf "webhooks.closedNamespaces: %s cannot be closed, since Berth needs it in order to start" .) }}
{{- end }}
{{- end }}

{{- /* A foreign kind has a webhook for each of these, and no request matches two. */}}
{{- $queued := dict "name" "queued" "label" "Exists" "operator" "NotIn" "namespaces" $exempt }}
{{- $other := dict "name" "other" "label" "DoesNotExist" "operator" "NotIn" "namespaces" (concat $exempt $closed) "open" true }}
{{- $foreign := list $queued $other }}
{{- with $closed }}
{{- $foreign = append $foreign (dict "name" "closed" "label" "DoesNotExist" "operator" "In" "namespaces" .) }}
{{- end }}

{{- if include "berth.hasWebhooks" . }}
{{- $controllers := include "berth.controllers" . | fromYaml }}
{{- /* A kind that is one controller's own, and a job to another, is reviewed once, as Berth's own. */}}
{{- $hooks := dict }}
{{- range $controllers }}
{{- range .webhooks }}
{{- $key := print .plural "." .apiVersion }}
{{- if not (and .foreign (hasKey $hooks $key)) }}{{ $_ := set $hooks $key . }}{{ end }}
{{- end }}
{{- end }}
{{- range $phase, $configuration := dict "mutate" "MutatingWebhookConfiguration" "validate" "ValidatingWebhookConfiguration" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $configuration }}
metadata:
  name: berth
  labels: {{- include "berth.labels" $ | nindent 4 }}
webhooks:
{{- range $hook := $hooks }}
{{- if get $hook $phase }}
{{- $group := include "berth.group" $hook.apiVersion }}
{{- range $hook.foreign | default false | ternary $foreign (list (dict "name" "all")) }}
- name: {{ list $hook.plural $group .name "berth.dev" | compact | join "." }}
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: {{ if .open }}Ignore{{ else }}Fail{{ end }}
  timeoutSeconds: {{ if .open }}3{{ else }}10{{ end }}
  clientConfig:
    service:
      name: berth-webhook
      namespace: {{ $.Release.Namespace | quote }}
      path: /{{ $phase }}-{{ replace "." "-" $group }}-{{ base $hook.apiVersion }}-{{ lower $hook.kind }}
      port: 443
  matchConditions:
  - name: not-berths-own-write
    expression: >-
      !(request.userInfo.username == "system:serviceaccount:{{ $.Release.Namespace }}:berth"
      && has(request.options.fieldValidation) && request.options.fieldValidation == "Ignore")
  rules:
  - apiGroups: [{{ quote $group }}]
    apiVersions: [{{ base $hook.apiVersion | quote }}]
    resources: [{{ quote $hook.plural }}{{ if $hook.status }}, {{ $hook.plural }}/status{{ end }}]
    operations: {{ get $hook $phase | toJson }}
    scope: "*"
  {{- if $hook.foreign }}
  namespaceSelector:
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: {{ .operator }}, values: {{ toJson .namespaces }}}
  objectSelector:
    matchExpressions:
    - {key: kueue.x-k8s.io/queue-name, operator: {{ .label }}}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
