# These fill what queue.yaml leaves of each node. Their label lets Berth restart them on another.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep-1
  namespace: robotics
  labels:
    kueue.x-k8s.io/queue-name: main
    berth.dev/movable: "true"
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
          limits: {nvidia.com/gpu: 3}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep-2
  namespace: robotics
  labels:
    kueue.x-k8s.io/queue-name: main
    berth.dev/movable: "true"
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
          limits: {nvidia.com/gpu: 3}
