# It needs all 8 GPUs, so the 4 that are idle are kept for it.
apiVersion: batch/v1
kind: Job
metadata:
  name: ensemble
  namespace: climate
  labels:
    kueue.x-k8s.io/queue-name: main
  annotations:
    berth.dev/expected-run-time: 12s
spec:
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
      - name: main
        image: busybox:1
        command: [sleep, "10"]
        resources:
          limits: {nvidia.com/gpu: 8}
