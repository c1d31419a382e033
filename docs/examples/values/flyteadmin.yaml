# Helm values: workflows in FlytePropeller's place.
controllers:
  workflow: {enabled: true}
config:
  flyteadmin:
    endpoint: flyte.example.com:443
    clientId: flytepropeller
    clientSecretLocation: /etc/berth/flyteadmin/client_secret
  workflow:
    storage: {url: "s3://flyte/berth"}
    flyteadmin:
      storePrefixes:
      - {url: "s3://flyte/metadata/vision/production", namespaces: [vision-production]}         # inputs
      - {url: "s3://flyte/metadata/admin/vision/production", namespaces: [vision-production]}   # closures
