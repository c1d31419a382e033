{{- if (.Values.ui).enabled }}
{{- /* An upgrade that reuses an older release's values has none of the defaults. */}}
{{- $hasTls := ne (toString (.Values.ui.tls).enabled) "false" }}
{{- $secret := (.Values.ui.tls).secretName }}
{{- if and $secret (not $hasTls) }}{{ fail "ui.tls.secretName: has no effect without ui.tls.enabled" }}{{ end }}
{{- $scheme := ternary "https" "http" $hasTls }}
{{- $selector := dict "app.kubernetes.io/name" "berth" "app.kubernetes.io/component" "ui" }}
# It is bound to no role, and its pods get no token. They read only with their visitors' tokens.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-ui
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Service
metadata:
  name: berth-ui
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  selector: {{ toJson $selector }}
  ports:
  - {name: {{ $scheme }}, appProtocol: {{ $scheme }}, port: {{ ternary 443 80 $hasTls }}, targetPort: page}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-ui
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.ui.replicas | default 1 }}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ toJson $selector }}
    spec:
      serviceAccountName: berth-ui
      {{- include "berth.pod" . | nindent 6 }}
      containers:
      - name: ui
        {{- set (include "berth.container" . | fromYaml) "resources" (.Values.ui.resources | default dict) | toYaml | nindent 8 }}
        args:
        - ui
        - --share
        - --port=8443
        - --max-visitors={{ .Values.ui.maxVisitors | default 20 | int }}
        {{- if $secret }}
        - --tls-dir=/etc/berth/tls
        {{- else if not $hasTls }}
        - --plain-http
        {{- end }}
        - --log-format={{ .Values.log.format }}
        ports:
        - {name: page, containerPort: 8443}
        readinessProbe:
          httpGet: {path: /, port: page, scheme: {{ upper $scheme }}}
          periodSeconds: 2
          timeoutSeconds: 5
        volumeMounts:
        - {name: cluster, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
        {{- if $secret }}
        - {name: tls, mountPath: /etc/berth/tls, readOnly: true}
        {{- end }}
      volumes:
      # What a client needs to find and trust the API server, less the token.
      - name: cluster
        projected:
          sources:
          - configMap: {name: kube-root-ca.crt}
          - downwardAPI:
              items:
              - {path: namespace, fieldRef: {fieldPath: metadata.namespace}}
      {{- with $secret }}
      - name: tls
        secret: {secretName: {{ quote . }}}
      {{- end }}
{{- end }}
