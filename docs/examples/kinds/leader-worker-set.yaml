# Two replicas, each with its leader and its worker in one rack.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: serve
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    leaderTemplate:
      metadata:
        annotations:
          kueue.x-k8s.io/podset-required-topology: topology.kubernetes.io/rack
          kueue.x-k8s.io/podset-group-name: replica
      spec:
        containers:
        - {name: main, image: "busybox:1", command: [sleep, infinity], resources: {limits: {nvidia.com/gpu: 8}}}
    workerTemplate:
      metadata:
        annotations:
          kueue.x-k8s.io/podset-required-topology: topology.kubernetes.io/rack
          kueue.x-k8s.io/podset-group-name: replica
      spec:
        containers:
        - {name: main, image: "busybox:1", command: [sleep, infinity], resources: {limits: {nvidia.com/gpu: 8}}}
