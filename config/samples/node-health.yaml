# For the flavor of queues.yaml, and Berth with `slackQueue: {name: slack}`. A team's wrapper uses a GPU, and the slack
# queue lends the spare ones to the cohort.
apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata:
  name: gpus
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: slack
spec:
  cohortName: gpus
  # For the administrator's own work.
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: default}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: default
      resources:
      - {name: nvidia.com/gpu, nominalQuota: 6}
---
apiVersion: v1
kind: Namespace
metadata:
  name: language
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: language
spec:
  cohortName: gpus
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: language}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: default
      resources:
      - {name: nvidia.com/gpu, nominalQuota: 2}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: main
  namespace: language
spec:
  clusterQueue: language
---
apiVersion: workload.codeflare.dev/v1beta2
kind: AppWrapper
metadata:
  name: pretrain
  namespace: language
  labels:
    kueue.x-k8s.io/queue-name: main
  annotations:
    workload.codeflare.dev.appwrapper/retryPausePeriodDuration: 2s
spec:
  components:
  - template:
      apiVersion: batch/v1
      kind: Job
      metadata:
        name: pretrain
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
                limits: {nvidia.com/gpu: 1}
