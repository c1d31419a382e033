{{- if include "berth.hasWebhooks" . }}
{{- if eq (include "berth.certificateSource" .) "SelfSigned" }}
# The manager fills it. It is here so that an uninstall removes the key.
apiVersion: v1
kind: Secret
metadata:
  name: berth-webhook-cert
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
{{- else if (.Values.certManager).enabled }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: berth-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  secretName: berth-webhook-cert
  dnsNames:
  - berth-webhook.{{ .Release.Namespace }}.svc
  issuerRef: {{ .Values.certManager.issuerRef | default (dict "kind" "Issuer" "name" "berth-ca") | toJson }}
{{- if not .Values.certManager.issuerRef }}
---
# An authority that outlives the certificates that it signs, so that a renewal changes no caBundle.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: berth-ca
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  secretName: berth-ca
  commonName: berth-ca
  isCA: true
  duration: 87600h0m0s
  privateKey: {rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: berth-self-signed}
{{- range $name, $spec := dict "berth-self-signed" "{selfSigned: {}}" "berth-ca" "{ca: {secretName: berth-ca}}" }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
spec: {{ $spec }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
