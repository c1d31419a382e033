# 8 more A100s, which would take vision past its borrowingLimit.
apiVersion: batch/v1
kind: Job
metadata:
  name: ablation
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: main
    kueue.x-k8s.io/max-exec-time-seconds: "14400"
spec:
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      nodeSelector: {nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB}
      containers:
      - name: main
        image: busybox:1
        command: [sleep, infinity]
        resources:
          requests: {cpu: 32, memory: 256Gi}
          limits: {nvidia.com/gpu: 8}
