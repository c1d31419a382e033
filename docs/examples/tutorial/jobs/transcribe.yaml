# 16 A100s in one rack: all of speech's own quota.
apiVersion: batch/v1
kind: Job
metadata:
  name: transcribe
  namespace: speech
  labels:
    kueue.x-k8s.io/queue-name: main
    kueue.x-k8s.io/max-exec-time-seconds: "7200"
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: topology.kubernetes.io/rack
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
