# It needs a whole node. Once `evaluate` has gone, 10 GPUs are free and no node has 8, so Berth moves one sweep.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  namespace: robotics
  labels:
    kueue.x-k8s.io/queue-name: main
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
          limits: {nvidia.com/gpu: 8}
