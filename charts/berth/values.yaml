# A controller that is switched off has no rights, webhooks or CRDs.
controllers:
  queue:
    enabled: true
  appwrapper:
    enabled: true
  node-health:
    enabled: true
  slack-queue:
    enabled: true
  accounting:
    enabled: true
  # For queues whose AdmissionCheck makes ProvisioningRequests.
  provisioning:
    enabled: false
  # For queues whose AdmissionCheck sends jobs to other clusters. It may read every Secret in Berth's own namespace.
  multikueue:
    enabled: false
    # For kubeconfigs with locationType Path: any source of a volume, which is at /etc/multikueue/kubeconfigs.
    kubeconfigs: {}
    # RBAC rules for the kinds of config.queue.multiKueue.externalFrameworks.
    rules: []
  elastic-batch:
    enabled: true
  # It needs a store, so set config.workflow.storage too.
  workflow:
    enabled: false
  # Idle, and without rights, until config.clusterResources is set.
  cluster-resources:
    enabled: true
    # The files of resource-templates/, which give each namespace its own queue in a shared cohort.
    shippedTemplates: true
    # Your own, by file name. One replaces the shipped file of the same name.
    templates: {}
    # RBAC rules for the further kinds that they make. They go to its own ServiceAccount, never to the manager's.
    rules: []

# The manager's configuration file. The pods restart when it changes, except in clusterResources.
# With flyteadmin.endpoint set, the Secret berth-flyteadmin, if you make one, is at /etc/berth/flyteadmin.
# With workflow.notifications.urlLocation set, the Secret berth-notifications is at /etc/berth/notifications.
config: {}

image:
  repository: berth
  # The chart's appVersion if empty. It may end in @sha256:DIGEST.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One replica leads. The others keep their caches warm, and all of them answer webhooks.
replicas: 2
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

log:
  # text or json.
  format: text
  # error, warn, info, debug or trace. Modules can have their own after it, each as MODULE=LEVEL.
  level: info

webhooks:
  # While no replica answers, jobs that would be queued are refused and the rest are let through.
  # In these namespaces all are refused.
  closedNamespaces: []

# Has cert-manager issue the webhook certificate, in place of the manager.
certManager:
  enabled: false
  # An issuer that fills in ca.crt, such as {kind: ClusterIssuer, name: internal}. If empty, the chart makes one.
  issuerRef: {}

# Kueue's visibility API, which `kueuectl` asks for positions. While no replica answers it, no namespace can be deleted.
visibility:
  enabled: false

# Serves the page of `berth ui` to visitors. Each brings a bearer token, and sees only what that may read.
ui:
  enabled: false
  replicas: 1
  # For each replica. Each visitor takes a copy of all that they may read.
  maxVisitors: 20
  tls:
    # Without it, tokens reach the pod in clear unless a service mesh encrypts them.
    enabled: true
    # A Secret with tls.crt and tls.key. If empty, each pod makes a self-signed certificate.
    secretName: ""
  resources:
    requests:
      cpu: 50m
      memory: 64Mi

metrics:
  # A scrape from outside the pod needs a bearer token that is bound to the ClusterRole berth-metrics-reader.
  authentication: true

# For the Prometheus Operator. It comes with such a token.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
# The alerts of monitoring/alerts.yaml, for the same.
prometheusRule:
  enabled: false
  labels: {}
  # The names of alerts to leave out.
  without: []
# The dashboard of monitoring/dashboard.json, as a ConfigMap that Grafana's sidecar finds by these labels.
grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

resources:
  requests:
    cpu: 100m
    memory: 192Mi
priorityClassName: ""
nodeSelector: {}
tolerations: []
# If empty, replicas prefer different nodes.
affinity: {}
topologySpreadConstraints: []
# For the manager's container and ServiceAccount, such as to give it a cloud's credentials for the workflows' store.
envFrom: []
serviceAccountAnnotations: {}
podAnnotations: {}
podLabels: {}
