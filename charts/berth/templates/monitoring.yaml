{{- if (.Values.prometheusRule).enabled }}
{{- $group := first (.Files.Get "monitoring/alerts.yaml" | fromYaml).groups }}
{{- $without := .Values.prometheusRule.without | default list }}
{{- $names := list }}
{{- $rules := list }}
{{- range $group.rules }}
{{- $names = append $names .alert }}
{{- if not (has .alert $without) }}{{ $rules = append $rules . }}{{ end }}
{{- end }}
{{- range $without }}
{{- if not (has . $names) }}{{ fail (printf "prometheusRule.without: %s is not one of %s" . (join ", " $names)) }}{{ end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: berth
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labelsWith" (list . .Values.prometheusRule.labels) | nindent 4 }}
spec:
  groups: {{- list (set $group "rules" $rules) | toYaml | nindent 2 }}
{{- end }}

{{- if (.Values.grafanaDashboard).enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labelsWith" (list . .Values.grafanaDashboard.labels) | nindent 4 }}
data:
  berth.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
