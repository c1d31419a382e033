# A configuration for `berth resources sync` or `berth run`, from the repository's root.
clusterResources:
  templatePath: charts/berth/resource-templates
  domains: [development, production]
  projects:
  - name: search
    attributes:
      production: {gpuQuota: "8"}
  templateData:
    cpuQuota: {value: "4"}
    memoryQuota: {value: 16Gi}
    gpuQuota: {value: "0"}
    podQuota: {value: "1000"}
  customData:
    development:
      podQuota: {value: "50"}
