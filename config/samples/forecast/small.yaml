# Both would fit in the idle GPUs. Only `plot` is sure to be gone by the time that `ensemble` can start.
apiVersion: batch/v1
kind: Job
metadata:
  name: archive
  namespace: climate
  labels:
    kueue.x-k8s.io/queue-name: main
    kueue.x-k8s.io/max-exec-time-seconds: "10800"
spec:
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
      - name: main
        image: busybox:1
        command: [sleep, "1"]
        resources:
          limits: {nvidia.com/gpu: 4}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: plot
  namespace: climate
  labels:
    kueue.x-k8s.io/queue-name: main
    kueue.x-k8s.io/max-exec-time-seconds: "600"
spec:
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
      - name: main
        image: busybox:1
        command: [sleep, "1"]
        resources:
          limits: {nvidia.com/gpu: 4}
