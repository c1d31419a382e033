# For the queues of the tutorial.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: main                 # the LocalQueue
    kueue.x-k8s.io/max-exec-time-seconds: "14400"   # it is stopped after 4 hours
  annotations:
    berth.dev/expected-run-time: 3h                 # for forecasts; not enforced
spec:
  template:
    spec:
      restartPolicy: Never
      nodeSelector: {nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB}   # leave it out for any model
      containers:
      - name: main
        image: busybox:1
        command: [sleep, infinity]
        resources:
          requests: {cpu: 32, memory: 256Gi}
          limits: {nvidia.com/gpu: 8}
