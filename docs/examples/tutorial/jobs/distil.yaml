# 16 H100s in one rack: all that language lends.
apiVersion: batch/v1
kind: Job
metadata:
  name: distil
  namespace: speech
  labels:
    kueue.x-k8s.io/queue-name: main
    kueue.x-k8s.io/max-exec-time-seconds: "21600"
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
      nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
      containers:
      - name: main
        image: busybox:1
        command: [sleep, infinity]
        resources:
          requests: {cpu: 32, memory: 256Gi}
          limits: {nvidia.com/gpu: 8}
