# A Ray cluster that its autoscaler grows within the queue's quota.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: serve
  labels:
    kueue.x-k8s.io/queue-name: main
  annotations:
    kueue.x-k8s.io/elastic-job: "true"
spec:
  enableInTreeAutoscaling: true
  headGroupSpec:
    template:
      spec:
        containers:
        - {name: ray, image: "rayproject/ray:2.51.0", resources: {requests: {cpu: 2}}}
  workerGroupSpecs:
  - groupName: gpus
    replicas: 1
    minReplicas: 1
    maxReplicas: 4
    template:
      spec:
        containers:
        - {name: ray, image: "rayproject/ray:2.51.0", resources: {limits: {nvidia.com/gpu: 8}}}
