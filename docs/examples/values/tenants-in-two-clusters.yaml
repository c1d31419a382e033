# Helm values: tenants in this cluster and another, with the rights for templates that bind the role edit.
config:
  clusterResources:
    domains: [development, production]
    projects:
    - {name: vision, attributes: {production: {gpuQuota: "8"}}}
    customData:
      development: {gpuQuota: {value: "1"}}
    clusters:
    - {name: here}
    - {name: west, kubeconfig: /etc/berth/secrets/west, context: admin}   # context is optional
controllers:
  cluster-resources:
    rules:
    - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], verbs: [get, list, create, patch, delete]}
    - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [edit], verbs: [bind]}
