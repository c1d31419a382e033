# 8 more H100s, which language does not lend.
apiVersion: batch/v1
kind: Job
metadata:
  name: align
  namespace: speech
  labels:
    kueue.x-k8s.io/queue-name: main
    kueue.x-k8s.io/max-exec-time-seconds: "3600"
spec:
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
      containers:
      - name: main
        image: busybox:1
        command: [sleep, infinity]
        resources:
          requests: {cpu: 32, memory: 256Gi}
          limits: {nvidia.com/gpu: 8}
