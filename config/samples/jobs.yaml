# For the queues of queues.yaml. vision has quota for two of its three Jobs, and speech has its own.
apiVersion: batch/v1
kind: Job
metadata:
  name: train-1
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: busybox:1
        command: [sleep, "5"]
        resources:
          requests: {cpu: 100m, memory: 32Mi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train-2
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: busybox:1
        command: [sleep, "5"]
        resources:
          requests: {cpu: 100m, memory: 32Mi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train-3
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: busybox:1
        command: [sleep, "5"]
        resources:
          requests: {cpu: 100m, memory: 32Mi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: transcribe
  namespace: speech
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: busybox:1
        command: [sleep, "5"]
        resources:
          requests: {cpu: 100m, memory: 32Mi}
