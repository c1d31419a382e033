# Helm values: queue Jobs, and no other kind.
config:
  queue:
    integrations:
      frameworks: [batch/job]
