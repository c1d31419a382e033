{{- /* Templates, unlike files in a chart's crds folder, are brought up to date by an upgrade. */}}
{{- range include "berth.controllers" . | fromYaml }}
{{- range .crds }}
{{- range $path, $_ := $.Files.Glob (printf "definitions/*%s.yaml" .) }}
---
{{ $.Files.Get $path | replace "namespace: berth-system" (print "namespace: " (quote $.Release.Namespace)) }}
{{- end }}
{{- end }}
{{- end }}
