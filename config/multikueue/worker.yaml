# For each worker cluster: a queue, and the account under which the manager sends jobs to it.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: default
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: research
spec:
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [cpu, memory]
    flavors:
    - name: default
      resources:
      - {name: cpu, nominalQuota: 2}
      - {name: memory, nominalQuota: 4Gi}
---
# The namespace and the LocalQueue have the names that they have on the manager.
apiVersion: v1
kind: Namespace
metadata:
  name: research
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: main
  namespace: research
spec:
  clusterQueue: research
---
apiVersion: v1
kind: Namespace
metadata:
  name: multikueue
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: manager
  namespace: multikueue
---
# Kubernetes puts a token here. To revoke it, delete this Secret.
apiVersion: v1
kind: Secret
metadata:
  name: manager-token
  namespace: multikueue
  annotations: {kubernetes.io/service-account.name: manager}
type: kubernetes.io/service-account-token
---
# The manager watches its copies in all namespaces. A worker that hides a kind gets no job of that kind.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: multikueue-reader
rules:
- {apiGroups: [kueue.x-k8s.io], resources: [workloads, clusterqueues, localqueues], verbs: &read [get, list, watch]}
- {apiGroups: [""], resources: [pods], verbs: *read}
- {apiGroups: [apps], resources: [statefulsets], verbs: *read}
- {apiGroups: [batch], resources: [jobs], verbs: *read}
- {apiGroups: [inference.kubedl.io], resources: [elasticbatchjobs], verbs: *read}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: *read}
- {apiGroups: [kubeflow.org], resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs], verbs: *read}
- {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: *read}
- {apiGroups: [ray.io], resources: [rayclusters, rayjobs, rayservices], verbs: *read}
- {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: *read}
- {apiGroups: [workload.codeflare.dev], resources: [appwrappers], verbs: *read}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: multikueue-reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: multikueue-reader}
subjects:
- {kind: ServiceAccount, name: manager, namespace: multikueue}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: multikueue-writer
rules:
- {apiGroups: [kueue.x-k8s.io], resources: [workloads, workloads/status], verbs: &write [create, update, patch, delete]}
- {apiGroups: [""], resources: [pods], verbs: *write}
- {apiGroups: [apps], resources: [statefulsets], verbs: *write}
- {apiGroups: [batch], resources: [jobs], verbs: *write}
- {apiGroups: [inference.kubedl.io], resources: [elasticbatchjobs], verbs: *write}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: *write}
- {apiGroups: [kubeflow.org], resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs], verbs: *write}
- {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: *write}
- {apiGroups: [ray.io], resources: [rayclusters, rayjobs, rayservices], verbs: *write}
- {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: *write}
- {apiGroups: [workload.codeflare.dev], resources: [appwrappers], verbs: *write}
---
# One for each namespace that sends jobs. Whoever may create pods in every namespace controls the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: multikueue-writer
  namespace: research
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: multikueue-writer}
subjects:
- {kind: ServiceAccount, name: manager, namespace: multikueue}
