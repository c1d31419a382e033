# Helm values: a namespace and a queue for each domain of one project.
config:
  clusterResources:
    domains: [development, production]
    projects:
    - {name: vision, attributes: {production: {gpuQuota: "8"}}}
    customData:
      development: {gpuQuota: {value: "1"}}
