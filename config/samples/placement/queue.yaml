# For two nodes of 8 GPUs with the label pool=gpu: a team that has all 16, and a Job that takes 5 on each node.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: gpu
spec:
  nodeLabels: {pool: gpu}
---
apiVersion: v1
kind: Namespace
metadata:
  name: robotics
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: robotics
spec:
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: robotics}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: gpu
      resources:
      - {name: nvidia.com/gpu, nominalQuota: 16}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: main
  namespace: robotics
spec:
  clusterQueue: robotics
---
apiVersion: batch/v1
kind: Job
metadata:
  name: evaluate
  namespace: robotics
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
      - name: main
        image: busybox:1
        command: [sleep, infinity]
        resources:
          limits: {nvidia.com/gpu: 5}
