{{- /* The same as `berth run --install` registers. There is no caBundle: the manager owns it, so upgrades leave it. */}}
{{- $exempt := list "kube-system" .Release.Namespace }}
{{- $closed := (.Values.webhooks).closedNamespaces | default list }}
{{- range $closed }}
{{- if has . $exempt }}
{{- fail (printf "webhooks.closedNamespaces: %s cannot be closed, since Berth needs it in order to start" .) }}
{{- end }}
{{- end }}

{{- /*
Which requests each webhook of a foreign kind takes: by a label that they have, labels that they lack, and a file of
conditions/. A later webhook may add the queue label. The API server then calls again only those that it called before
and that still match, so the mutating `other` cannot select by that label.
*/}}
{{- define "berth.audiences" }}
template:
  mutate:
  - {name: attributed, condition: bears-on-submitter}
  - {name: other, condition: unreviewed}
job:
  mutate:
  - {name: attributed, condition: bears-on-submitter}
  - {name: queued, with: queue-name}
  - {name: other, condition: unreviewed}
  validate:
  - {name: queued, with: queue-name}
  - {name: other, without: [queue-name]}
pod:
  mutate:
  - {name: managed, with: managed}
  - {name: covered, with: podset, without: [managed]}
  - {name: queued, with: queue-name, without: [managed, podset]}
  - {name: other, without: [podset], condition: unreviewed}
  validate:
  - {name: managed, with: managed}
  - {name: covered, with: podset, without: [managed], condition: bears-on-quota}
  - {name: queued, with: queue-name, without: [managed, podset]}
  - {name: other, without: [managed, podset, queue-name]}
  - {name: resize, condition: uses-quota}
{{- end }}
{{- $byKind := include "berth.audiences" . | fromYaml }}

{{- $ownWrite := printf `request.userInfo.username == "system:serviceaccount:%s:berth" && has(request.options.fieldValidation) && request.options.fieldValidation == "Ignore"` .Release.Namespace }}
{{- $notOwnWrite := dict "name" "not-berths-own-write" "expression" (printf "!(%s)" $ownWrite) | toJson }}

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
{{- $audiences := list }}
{{- $sort := $hook.audiences | default (eq $hook.apiVersion "v1" | ternary "pod" "job") }}
{{- range $hook.foreign | default false | ternary (get (get $byKind $sort) $phase) (list (dict "name" "all")) }}
{{- $audiences = append $audiences . }}
{{- if and $closed (eq .name "other") }}{{ $audiences = append $audiences (merge (dict "name" "closed") .) }}{{ end }}
{{- end }}
{{- range $audiences }}
{{- $open := eq .name "other" }}
- name: {{ list $hook.plural $group .name "berth.dev" | compact | join "." }}
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: {{ if $open }}Ignore{{ else }}Fail{{ end }}
  timeoutSeconds: {{ if $open }}3{{ else }}10{{ end }}
  {{- if and (eq $phase "mutate") (ne $group "kueue.x-k8s.io") }}
  reinvocationPolicy: IfNeeded
  {{- end }}
  clientConfig:
    service:
      name: berth-webhook
      namespace: {{ $.Release.Namespace | quote }}
      path: /{{ $phase }}-{{ replace "." "-" $group }}-{{ base $hook.apiVersion }}-{{ lower $hook.kind }}
      port: 443
  matchConditions:
  - {{ $notOwnWrite }}
  {{- with .condition }}
  - {name: {{ . }}, expression: {{ $.Files.Get (printf "conditions/%s.cel" .) | trim | toJson }}}
  {{- end }}
  rules:
  - apiGroups: [{{ quote $group }}]
    apiVersions: [{{ base $hook.apiVersion | quote }}]
    {{- if eq .name "resize" }}
    resources: [pods/resize]
    operations: [UPDATE]
    {{- else }}
    resources: [{{ quote $hook.plural }}{{ if and $hook.status (eq $phase "validate") }}, {{ $hook.plural }}/status{{ end }}]
    operations: {{ get $hook $phase | toJson }}
    {{- end }}
    scope: "*"
  {{- if $hook.foreign }}
  namespaceSelector:
    matchExpressions:
    {{- if eq .name "closed" }}
    - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson $closed }}}
    {{- else }}
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ $open | ternary (concat $exempt $closed) $exempt | toJson }}}
    {{- end }}
  {{- if or .with .without }}
  objectSelector:
    matchExpressions:
    {{- with .with }}
    - {key: kueue.x-k8s.io/{{ . }}, operator: Exists}
    {{- end }}
    {{- range .without }}
    - {key: kueue.x-k8s.io/{{ . }}, operator: DoesNotExist}
    {{- end }}
  {{- else }}
  objectSelector: {}
  {{- end }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- if and $controllers.queue (eq $phase "validate") }}
- name: unqueued.berth.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Fail
  timeoutSeconds: 10
  clientConfig:
    service: {name: berth-webhook, namespace: {{ $.Release.Namespace | quote }}, path: /validate-unqueued, port: 443}
  matchConditions:
  - {{ $notOwnWrite }}
  {{- include "berth.unqueuedConditions" $ | trim | nindent 2 }}
  rules:
  - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], operations: [CREATE, UPDATE], scope: Namespaced}
  namespaceSelector:
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson $exempt }}}
  objectSelector:
    matchExpressions:
    - {key: kueue.x-k8s.io/queue-name, operator: Exists}
{{- end }}
{{- end }}
{{- end }}
