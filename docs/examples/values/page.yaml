# Helm values: the chart serves the page.
ui:
  enabled: true
  tls:
    secretName: berth-ui-tls    # a Secret of type kubernetes.io/tls in Berth's namespace; omit it for a self-signed certificate
