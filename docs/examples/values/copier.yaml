# Helm values: workflows whose raw containers have a larger copier.
controllers:
  workflow: {enabled: true}
config:
  workflow:
    pods:
      copier:
        image: REGISTRY/berth:0.1.0        # must be the manager's version
        resources: {cpu: "1", memory: 256Mi}
    storage: {url: "s3://ml/berth"}
