# Two pods that start together.
apiVersion: v1
kind: Pod
metadata:
  name: training-0
  labels:
    kueue.x-k8s.io/queue-name: main
    kueue.x-k8s.io/pod-group-name: training
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "2"
spec:
  restartPolicy: Never
  containers:
  - {name: main, image: "busybox:1", command: [sleep, "60"], resources: {limits: {nvidia.com/gpu: 8}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: training-1
  labels:
    kueue.x-k8s.io/queue-name: main
    kueue.x-k8s.io/pod-group-name: training
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "2"
spec:
  restartPolicy: Never
  containers:
  - {name: main, image: "busybox:1", command: [sleep, "60"], resources: {limits: {nvidia.com/gpu: 8}}}
