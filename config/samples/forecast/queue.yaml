# For one node of 8 GPUs with the label pool=climate: a team that has all 8, and a Job that takes 4 for up to an hour.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: climate
spec:
  nodeLabels: {pool: climate}
---
apiVersion: v1
kind: Namespace
metadata:
  name: climate
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: climate
  annotations:
    # After this wait, the oldest job gathers the quota that comes free.
    berth.dev/maximum-wait: 1s
spec:
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: climate}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: climate
      resources:
      - {name: nvidia.com/gpu, nominalQuota: 8}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: main
  namespace: climate
spec:
  clusterQueue: climate
---
apiVersion: batch/v1
kind: Job
metadata:
  name: spinup
  namespace: climate
  labels:
    kueue.x-k8s.io/queue-name: main
    kueue.x-k8s.io/max-exec-time-seconds: "3600"
spec:
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
      - name: main
        image: busybox:1
        command: [sleep, infinity]
        resources:
          limits: {nvidia.com/gpu: 4}
