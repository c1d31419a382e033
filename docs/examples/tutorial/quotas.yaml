# Three teams that lend each other idle quota. Each GPU comes with 12 CPUs and 128Gi of memory.
apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata:
  name: lab
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: vision
spec:
  cohortName: lab
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: vision}
  preemption:
    reclaimWithinCohort: Any
    withinClusterQueue: LowerPriority
  resourceGroups:
  - coveredResources: [nvidia.com/gpu, cpu, memory]
    flavors:
    - name: a100
      resources:
      - {name: nvidia.com/gpu, nominalQuota: 16, borrowingLimit: 8}
      - {name: cpu, nominalQuota: 192, borrowingLimit: 96}
      - {name: memory, nominalQuota: 2048Gi, borrowingLimit: 1024Gi}
    - name: h100
      resources:
      - {name: nvidia.com/gpu, nominalQuota: 0}
      - {name: cpu, nominalQuota: 0}
      - {name: memory, nominalQuota: 0}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: main
  namespace: vision
spec:
  clusterQueue: vision
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: speech
spec:
  cohortName: lab
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: speech}
  preemption:
    reclaimWithinCohort: Any
    withinClusterQueue: LowerPriority
  resourceGroups:
  - coveredResources: [nvidia.com/gpu, cpu, memory]
    flavors:
    - name: a100
      resources:
      - {name: nvidia.com/gpu, nominalQuota: 16}
      - {name: cpu, nominalQuota: 192}
      - {name: memory, nominalQuota: 2048Gi}
    - name: h100
      resources:
      - {name: nvidia.com/gpu, nominalQuota: 0}
      - {name: cpu, nominalQuota: 0}
      - {name: memory, nominalQuota: 0}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: main
  namespace: speech
spec:
  clusterQueue: speech
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: language
spec:
  cohortName: lab
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: language}
  preemption:
    reclaimWithinCohort: Any
    withinClusterQueue: LowerPriority
  resourceGroups:
  - coveredResources: [nvidia.com/gpu, cpu, memory]
    flavors:
    - name: h100
      resources:
      - {name: nvidia.com/gpu, nominalQuota: 32, lendingLimit: 16}
      - {name: cpu, nominalQuota: 384, lendingLimit: 192}
      - {name: memory, nominalQuota: 4096Gi, lendingLimit: 2048Gi}
    - name: a100
      resources:
      - {name: nvidia.com/gpu, nominalQuota: 0}
      - {name: cpu, nominalQuota: 0}
      - {name: memory, nominalQuota: 0}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: main
  namespace: language
spec:
  clusterQueue: language
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: urgent
value: 100
