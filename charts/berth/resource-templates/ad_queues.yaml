# The same for every namespace, so there is one.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: projects
---
# Projects borrow what the others leave idle, and take their own quota back when they need it.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: {{ namespace }}
spec:
  cohortName: projects
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: {{ namespace }}
  preemption:
    reclaimWithinCohort: Any
  resourceGroups:
  - coveredResources: [cpu, memory, nvidia.com/gpu]
    flavors:
    - name: projects
      resources:
      - {name: cpu, nominalQuota: "{{ cpuQuota }}"}
      - {name: memory, nominalQuota: "{{ memoryQuota }}"}
      - {name: nvidia.com/gpu, nominalQuota: "{{ gpuQuota }}"}
---
# Jobs that name no queue go to the one of this name.
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: default
spec:
  clusterQueue: {{ namespace }}
